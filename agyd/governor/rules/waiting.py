"""These rules make an agent wait for background work without spending a model request on each look."""

import math
import os

from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.governor.case import Case, Finding
from agyd.governor.rules.window import is_instant
from agyd.governor.shell import inline
from agyd.governor.shell.command import Command, seconds
from agyd.governor.state import digest
from agyd.governor.verdict import Hold

SHORTEST_WATCHDOG = 30
LONGEST_SLEEP = 10
_FASTEST_PACE = 2  # Seconds that a model takes over a request, at the least.
_FREE_LOOKS = 5  # At one task, with no work between them.
_MOST_LOGS = 4  # Of one call: each costs a look through the transcript.
_FILLERS = ("echo", "printf", "true", ":", "date", "cd", "wait", "exit", "set", "seq")
_PROCESS_LISTERS = ("ps", "pgrep", "jobs", "rg")


def polled_tasks(case: Case) -> list[str]:
    """Return the tasks that the call looks at, by status or by log, and that are not known to have ended."""
    if isinstance(case.call, tools.CheckTask):
        tasks = [case.call.task]
    else:
        internals = [case.facts.internal(shown.path) for shown in case.shown if case.facts.files.exists(shown.path)]
        tasks = list(dict.fromkeys(internal.task for internal in internals if internal and internal.task))
    return [task for task in tasks[:_MOST_LOGS] if not case.has_ended(task)]


def look_at(case: Case, task: str) -> str:
    """Return a key that two looks at a task share if they ask the same, however long each sleeps first."""
    question: object = None
    match call := case.call:
        case tools.Run() if script := case.facts.script(call):
            question = [_question_of(command) for command in script.commands if _slept(command) is None]
        case tools.Read() | tools.Search():
            question = replace(call, path="")
    return f"{task} {digest(question)}"


def _question_of(command: Command) -> list[str]:
    """Return what a command asks. Every `tail` asks what is new, however many lines it takes."""
    return ["tail"] if command.program == "tail" else command.argv


def is_fresh_look(case: Case, task: str) -> bool:
    """Return whether the call asks something new of the task. Only so many do, or varying a poll would make it free."""
    earlier = [look for look in case.state.looks if look.startswith(f"{task} ")]
    return len(earlier) < _FREE_LOOKS and look_at(case, task) not in earlier


def is_work(case: Case) -> bool:
    """Return whether a call does more than wait and look at tasks.

    After work, a task may have something new to show.
    """
    match case.call:
        case tools.CheckTask() | tools.Timer() | tools.Other("manage_task"):
            return False
        case tools.Run() if script := case.facts.script(case.call):
            writes = any(changed.path != os.devnull for changed in case.changed)
            return writes or not all(map(_is_idle, script.commands))
    return not polled_tasks(case)


def _is_idle(command: Command) -> bool:
    return is_instant(command) or command.program in _PROCESS_LISTERS or _slept(command) is not None


def polling(case: Case) -> Finding | None:
    """Hold a worker's look at a task until it is due, or deny the same from an interactive session."""
    for task in polled_tasks(case):
        curve = case.state.curve(task, case.policy)
        due = curve.due(case.now)
        is_new = case.policy.repeats_only and (is_fresh_look(case, task) or is_work(case))
        if due <= case.now or is_new:
            continue
        wait = math.ceil(due - case.now)
        if case.session.worker:
            hold = Hold(task, due, pace=max(case.now - curve.last_at, _FASTEST_PACE))
            return Finding("hold", f"Delayed until {task} ends, for at most {wait} s.", hold=hold, spared_requests=1)
        return Finding(
            "deny",
            f"Too soon to check on {task}. End your turn and wait: agy wakes you when it finishes. "
            f"The next check is allowed in {wait} s; you can kill the task or send it input at any time.",
            strike=True,
        )
    return None


def timers(case: Case) -> Finding | None:
    """Raise a timer that would wake the agent to check on a task too soon."""
    call = case.call
    if not isinstance(call, tools.Timer) or call.task is None:
        return None
    shortest = max(SHORTEST_WATCHDOG, case.state.curve(call.task, case.policy).gap)
    if call.seconds >= shortest or case.has_ended(call.task):
        return None
    reason = f"The timer on {call.task} was raised from {call.seconds} s to {shortest} s."
    return Finding("rewrite", reason, replace(call, seconds=shortest))


def follow(case: Case) -> Finding | None:
    """Deny a command that would follow a task's log for ever."""
    internals = [case.facts.internal(shown.path) for shown in case.shown if shown.forever]
    if not any(internal and internal.kind == "log" for internal in internals):
        return None
    # In `strict`, even one look may be refused.
    once = " To see the log once, use `tail -n 50`." if case.policy.repeats_only else ""
    return Finding(
        "deny",
        "Following a task's log never ends, even when the task does. End your turn and wait: agy wakes you "
        f"when the task finishes.{once}",
    )


def sleep(case: Case) -> Finding | None:
    """Deny a command that does nothing but sleep for long."""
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
        total += slept if waits or not command.surroundings.background else 0
    if not total > LONGEST_SLEEP:
        return None
    return Finding(
        "deny",
        "A long sleep only becomes one more background task. If you are waiting for a task, end your turn: "
        "agy wakes you when it finishes. For a timer, use the `schedule` tool.",
    )


def _slept(command: Command) -> float | None:
    """Return how long a command sleeps, or None if it does real work."""
    if command.program in _FILLERS:
        return 0
    slept = inline.sleep(command)
    if command.program == "sleep":
        slept = sum(seconds(arg) or 0 for arg in command.args)
    return slept and min(slept * command.surroundings.times, command.surroundings.time_limit or math.inf)
