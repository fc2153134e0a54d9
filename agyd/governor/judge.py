"""This module puts one tool call to the rules in turn, and settles what follows from their findings."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.agents.agy.hooks import Payload
from agyd.governor.budget import OverBudget
from agyd.governor.case import Case, Finding
from agyd.governor.facts import Facts
from agyd.governor.files import GENERATED
from agyd.governor.profiles import PROFILES
from agyd.governor.rules import compression, protection, reads, waiting, window
from agyd.governor.state import State, after_check, after_cut, after_look, after_user_input, before_call
from agyd.governor.verdict import Decision, ObservedVerdict, Saving, Session, Verdict
from agyd.protocol.policy import GovernorSettings, RuleName

STRIKE_LIMIT = 5
_MOST_EDITS = 10  # Of one call: each may become a notice.

# In order. The first to deny or ask ends the matter; rewrites add up.
RULES: dict[RuleName, Callable[[Case], Finding | None]] = {
    "internal-state": protection.internal_state,
    "benchmarks": protection.benchmarks,
    "follow": waiting.follow,
    "sleep": waiting.sleep,
    "polling": waiting.polling,
    "repeats": reads.repeats,
    "timers": waiting.timers,
    "rtk": compression.rtk,
    "native-tools": reads.native_tools,
    "reads": reads.reads,
    "window": window.window,
}


def judge(
    payload: Payload, session: Session, settings: GovernorSettings, state: State, now: float, facts: Facts | None = None
) -> tuple[Verdict, State]:
    """Decide a PreToolUse call. This reads the disk and may run RTK, so call it off the event loop."""
    call = tools.normalise(payload)
    state = after_user_input(state, payload.last_user_input, session.profile)
    state = before_call(state, call, payload.step_idx, PROFILES[session.profile], now)
    case = Case(call, session, settings, state, facts or Facts(payload, session), now)
    try:
        verdict, acted = _consult_rules(case)
        state = _remember(case, verdict, acted)
    except OverBudget:
        return Verdict(), state
    if any(finding.strike for finding in acted):
        verdict, state = _strike(case, verdict, state)
    if verdict.decision == "ask" and session.worker:
        reason = f"{verdict.reason} No user is here to ask, so the call is denied and your launcher is told."
        verdict = replace(verdict, decision="deny", reason=reason, tell_launcher=True)
    return verdict, state


def _consult_rules(case: Case) -> tuple[Verdict, list[Finding]]:
    """Return the verdict, and the findings that make it up."""
    original, edits = case.call, _edits(case)
    found: dict[RuleName, Finding] = {}
    observed: dict[RuleName, Finding] = {}
    for name, rule in RULES.items():
        if (mode := case.mode(name)) == "off" or (finding := rule(case)) is None:
            continue
        if mode == "observe":
            observed[name] = finding
        elif finding.decision in ("deny", "ask"):
            found, case = {name: finding}, dataclasses.replace(case, call=original, hold=None)
            break
        else:
            found[name] = finding
            case = dataclasses.replace(case, call=finding.call or case.call, hold=finding.hold or case.hold)
    decision, reason, saving = _combine([*found.values()])
    verdict = Verdict(
        decision=decision,
        rules=tuple(found),
        observed=tuple(observed),
        reason=reason,
        changes=tools.changes(original, case.call),
        hold=case.hold,
        # What a hold spares is known only when it ends.
        saving=replace(saving, requests=0) if case.hold else saving,
        would=ObservedVerdict(*_combine([*observed.values()])) if observed else None,
        edits=edits,
        guarded_file=next((each.guarded_file for each in found.values()), ""),
    )
    return verdict, [*found.values()]


def _combine(findings: list[Finding]) -> tuple[Decision, str, Saving]:
    """Return the decision, reason and saving that findings come to together, less the cost of telling the model."""
    for each in findings:
        if each.decision in ("deny", "ask"):
            # The model needs another request to try again, unless the call was one that it should not repeat.
            return each.decision, each.reason, Saving(each.saved_bytes - len(each.reason), 0 if each.strike else -1)
    decisions = {each.decision for each in findings}
    notices = sum(len(each.reason) for each in findings if each.cut)
    saving = Saving(-notices - tools.REWRITE_NOTICE_BYTES * ("rewrite" in decisions))
    return (
        "hold" if "hold" in decisions else "rewrite" if "rewrite" in decisions else "pass",
        " ".join(each.reason for each in findings).strip(),
        sum((Saving(each.saved_bytes, each.spared_requests) for each in findings), saving),
    )


def _edits(case: Case) -> tuple[str, ...]:
    """Return the files that the call changes. Of all that a command writes, only the project's own files count."""
    paths = [changed.path for changed in case.changed if changed.how != "touch"]
    if isinstance(case.call, tools.Run):
        paths = [
            path
            for path in paths
            for root in case.facts.workspaces
            if path.startswith(f"{root}/") and GENERATED.isdisjoint(path[len(root) :].split("/"))
        ]
    return tuple(dict.fromkeys(paths))[:_MOST_EDITS]


def _remember(case: Case, verdict: Verdict, acted: list[Finding]) -> State:
    """Return the conversation's state with this call's reads and looks at tasks added."""
    read = reads.read_digest(case)
    same_reads = case.state.same_reads + 1 if read == case.state.last_read else 1
    state = replace(case.state, last_read=read, same_reads=same_reads if read else 0)
    if any(finding.cut for finding in acted):
        state = after_cut(state, case.shown[0].path)
    if "follow" in verdict.rules or (state.looks and waiting.is_work(case)):  # The first advises one look.
        state = replace(state, looks=())
    # Only a check that was due moves the clock. A held one does so when its hold ends.
    if verdict.decision in ("pass", "rewrite") and "polling" not in verdict.observed:
        for task in waiting.polled_tasks(case):
            state = _after_permitted_look(case, state, task)
    return state


def _after_permitted_look(case: Case, state: State, task: str) -> State:
    look = waiting.look_at(case, task)
    curve = state.curves.get(task)
    is_fresh = not state.looks or waiting.is_fresh_look(case, task)
    if case.policy.repeats_only and curve and is_fresh:  # It is no poll, so the backoff does not grow.
        state = replace(state, curves={**state.curves, task: replace(curve, last_at=case.now)})
    else:
        state = after_check(state, task, case.policy, case.now)
    return after_look(state, look)


def _strike(case: Case, verdict: Verdict, state: State) -> tuple[Verdict, State]:
    """Count a strike, and ask the user if the agent has kept on too long after being told to stop."""
    state = replace(state, strikes=state.strikes + 1, struck_at=case.now)
    mode = case.mode("breaker")
    if state.strikes < STRIKE_LIMIT or mode == "off":
        return verdict, state
    if mode == "observe":
        verdict = replace(verdict, observed=(*verdict.observed, "breaker"))
    else:
        reason = f"The agent seems stuck in a loop: {state.strikes} calls were refused. {verdict.reason}"
        verdict = replace(verdict, decision="ask", rules=(*verdict.rules, "breaker"), reason=reason)
    return verdict, replace(state, strikes=0) if case.policy.forgiving else state
