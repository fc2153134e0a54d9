"""Waiting for background work without spending a model request on each look."""

import math

from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.governor.case import Case, Finding
from agyd.governor.shell import inline
from agyd.governor.shell.command import Command, seconds
from agyd.governor.verdict import Hold

SHORTEST_WATCHDOG = 30
LONGEST_SLEEP = 10
_MOST_LOGS = 4  # Of one call: each costs a look through the transcript.
_FILLERS = ("echo", "printf", "true", ":", "date", "cd", "wait", "exit", "set", "seq")


def polled_tasks(case: Case) -> list[str]:
    """The tasks that the call looks at, by status or by log, and that are not known to have ended."""
    if isinstance(case.call, tools.CheckTask):
        tasks = [case.call.task]
    else:
        internals = [case.facts.internal(shown.path) for shown in case.shown if case.facts.files.exists(shown.path)]
        tasks = list(dict.fromkeys(internal.task for internal in internals if internal and internal.task))
    return [task for task in tasks[:_MOST_LOGS] if not case.has_ended(task)]


def polling(case: Case) -> Finding | None:
    for task in polled_tasks(case):
        due = case.state.curve(task, case.policy).due(case.now)
        if due <= case.now:
            continue
        wait = math.ceil(due - case.now)
        if case.session.worker:
            return Finding("hold", f"Held until {task} ends, for at most {wait} s.", hold=Hold(task, due))
        return Finding(
            "deny",
            f"Too soon to check on {task}. End your turn and wait: agy wakes you when it finishes. "
            f"The next check is allowed in {wait} s; you can kill the task or send it input at any time.",
            strike=True,
        )
    return None


def timers(case: Case) -> Finding | None:
    call = case.call
    if not isinstance(call, tools.Timer) or call.task is None:
        return None
    shortest = max(SHORTEST_WATCHDOG, case.state.curve(call.task, case.policy).gap)
    if call.seconds >= shortest or case.has_ended(call.task):
        return None
    reason = f"The timer on {call.task} was raised from {call.seconds} s to {shortest} s."
    return Finding("rewrite", reason, replace(call, seconds=shortest))


def follow(case: Case) -> Finding | None:
    internals = [case.facts.internal(shown.path) for shown in case.shown if shown.forever]
    if not any(internal and internal.kind == "log" for internal in internals):
        return None
    return Finding(
        "deny",
        "Following a task's log never ends, even when the task does. End your turn and wait: agy wakes you "
        "when the task finishes. To see the log once, use `tail -n 50`.",
    )


def sleep(case: Case) -> Finding | None:
    call = case.call
    if not isinstance(call, tools.Run):
        return None
    if case.policy.deny_empty_commands and not call.command.strip():
        return Finding("deny", "The command is empty. Give one to run.")
    script = case.facts.script(call)
    if script is None or call.daemon or any(path != "/dev/null" for path in script.redirected_to):
        return None
    waits = any(command.program == "wait" for command in script.commands)
    total = 0.0
    for command in script.commands:
        if (slept := _slept(command)) is None:
            return None
        total += slept if waits or not command.setting.background else 0
    if not total > LONGEST_SLEEP:
        return None
    return Finding(
        "deny",
        "A long sleep only becomes one more background task. If you are waiting for a task, end your turn: "
        "agy wakes you when it finishes. For a timer, use the `schedule` tool.",
    )


def _slept(command: Command) -> float | None:
    """How long a command sleeps, or None if it does real work."""
    if command.program in _FILLERS:
        return 0
    slept = inline.sleep(command)
    if command.program == "sleep":
        slept = sum(seconds(arg) or 0 for arg in command.args)
    return slept and min(slept * command.setting.times, command.setting.time_limit or math.inf)
