"""Puts one tool call to the rules in turn, and settles what follows from their findings."""

import dataclasses
from collections.abc import Callable

from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.agents.agy.hooks import Payload
from agyd.governor.case import Case, Finding
from agyd.governor.facts import Facts
from agyd.governor.profiles import PROFILES
from agyd.governor.rules import compression, protection, reads, waiting, window
from agyd.governor.state import State, after_check, after_user_input, before_call
from agyd.governor.verdict import Session, Verdict
from agyd.protocol.policy import GovernorSettings, RuleName

STRIKE_LIMIT = 5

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
    payload: Payload, session: Session, settings: GovernorSettings, state: State, now: float
) -> tuple[Verdict, State]:
    """Decide a PreToolUse call. This reads the disk and may run RTK, so call it off the event loop."""
    call = tools.normalise(payload)
    state = after_user_input(state, payload.last_user_input, session.profile)
    state = before_call(state, call, payload.step_idx, PROFILES[session.profile], now)
    case = Case(call, session, settings, state, Facts(payload, session), now)
    verdict, strike = _consult_rules(case)
    state = _remember(case, verdict)
    if strike:
        verdict, state = _strike(case, verdict, state)
    if verdict.decision == "ask" and session.worker:
        reason = f"{verdict.reason} No user is here to ask, so the call is denied and your launcher is told."
        verdict = replace(verdict, decision="deny", reason=reason, tell_launcher=True)
    return verdict, state


def _consult_rules(case: Case) -> tuple[Verdict, bool]:
    """The verdict, and whether it is a strike."""
    original = case.call
    found: dict[RuleName, Finding] = {}
    observed: tuple[RuleName, ...] = ()
    for name, rule in RULES.items():
        mode = case.settings.rules.get(name, "on")
        if mode == "off" or (finding := rule(case)) is None:
            continue
        if mode == "observe":
            observed += (name,)
        elif finding.decision in ("deny", "ask"):
            refusal = Verdict(decision=finding.decision, rules=(name,), observed=observed, reason=finding.reason)
            return refusal, finding.strike
        else:
            found[name] = finding
            case = dataclasses.replace(case, call=finding.call or case.call, hold=finding.hold or case.hold)
    verdict = Verdict(
        decision="hold" if case.hold else "rewrite" if found else "pass",
        rules=tuple(found),
        observed=observed,
        reason=" ".join(finding.reason for finding in found.values()),
        changes=tools.changes(original, case.call),
        hold=case.hold,
        saved_bytes=sum(finding.saved_bytes for finding in found.values()),
    )
    return verdict, False


def _remember(case: Case, verdict: Verdict) -> State:
    read = reads.read_digest(case)
    same_reads = case.state.same_reads + 1 if read == case.state.last_read else 1
    state = replace(case.state, last_read=read, same_reads=same_reads if read else 0)
    # Only a check that was due moves the clock. A held one does so when its hold ends.
    if verdict.decision in ("pass", "rewrite") and "polling" not in verdict.observed:
        for task in waiting.polled_tasks(case):
            state = after_check(state, task, case.policy, case.now)
    return state


def _strike(case: Case, verdict: Verdict, state: State) -> tuple[Verdict, State]:
    """The breaker: an agent that keeps on after being told to stop is the user's business."""
    state = replace(state, strikes=state.strikes + 1, struck_at=case.now)
    mode = case.settings.rules.get("breaker", "on")
    if state.strikes < STRIKE_LIMIT or mode == "off":
        return verdict, state
    if mode == "observe":
        verdict = replace(verdict, observed=(*verdict.observed, "breaker"))
    else:
        reason = f"The agent seems stuck in a loop: {state.strikes} calls were refused. {verdict.reason}"
        verdict = replace(verdict, decision="ask", rules=(*verdict.rules, "breaker"), reason=reason)
    return verdict, replace(state, strikes=0) if case.policy.forgiving else state
