"""What a board tells people: what to do about a task, and its notices."""

import shlex
from collections import Counter
from collections.abc import Iterable, Sequence

from agyd.board.model.board import BoardRow
from agyd.board.model.command_failure import CommandFailure
from agyd.board.model.states import Landed
from agyd.board.model.task import Task
from agyd.protocol.board import Cause, Criterion
from agyd.protocol.spending import Budget, Spend, at_api_prices, in_words
from agyd.text import duration, listed, one_line, plural

_LINES_SHOWN = 8
_ITEMS_SHOWN = 5
_NEXT_STEPS: dict[Cause, str] = {
    "attempts": "Advise it with `{board} answer {task} TEXT`, or `retry` or `drop` it.",
    "budget": "Raise its `budget` in the plan and run that again, or `{board} drop {task}`.",
    "denied_edit": "If it is whole without that edit, `{board} approve {task}`.",
    "hold": "Look it over, then `{board} approve {task}`, or `answer` with what to change.",
    "hook": "Advise it with `{board} answer {task} TEXT`, or `approve` it despite the hook.",
    "interrupted": "Let it go on with `{board} retry {task}`.",
    "lost_tests": "Allow that with `{board} approve {task}`, or `answer` with what to keep.",
    "manual": "When it is done, say so with `{board} answer {task} TEXT`.",
    "no_change": "Advise it with `{board} answer {task} TEXT`, or `approve` it if no change is needed.",
    "not_source": "Allow that with `{board} approve {task}`, or `retry` to have it taken out.",
    "protected": "Allow that with `{board} approve {task}`, or `retry` to have it undone.",
    "question": "Reply with `{board} answer {task} TEXT`.",
    "secret": "Have it taken out with `{board} retry {task}`, or `approve` it if it is no secret.",
    "trouble": "Put that right, then `{board} retry {task}`.",
    "unfinished": "Advise it with `{board} answer {task} TEXT`, or `approve` what it has done, or `drop` it.",
    "unreviewed": "Have it reviewed again with `{board} retry {task}`, or `approve` it yourself.",
    "unsteady": "Advise it with `{board} answer {task} TEXT`, or `approve` it as it is.",
    "weakened_check": "Allow that with `{board} approve {task}`, or `retry` to have it undone.",
}
_AFTER_A_DENIAL = " The governor denied its edit to {paths}. Your `{board} answer {task} yes` lets it edit benchmarks."


def next_step(row: BoardRow, task: Task) -> str:
    """Return what a person can do about a parked task, or nothing for any other."""
    if not task.cause:
        return ""
    advice = _NEXT_STEPS[task.cause] + (_AFTER_A_DENIAL if task.denied_edits else "")
    return advice.format(board="agyctl board", task=f"{row.name}/{task.id}", paths=listed(task.denied_edits, 3))


def how_to_go_on(row: BoardRow) -> str:
    """Return the command that runs a held or stopped board again."""
    if row.path.endswith("/-"):
        return "`agyctl board run -`, given the plan again, goes on from where it stood."
    return f"`agyctl board run {shlex.quote(row.path)}` goes on from where it stood."


def flaky(failure: CommandFailure, *, failures: int, runs: int) -> str:
    return f"flaky: {failure.summary} in {failures} of {runs} runs. Its output is in {failure.result.log}"


def flaky_base(commit: str, failure: CommandFailure) -> str:
    return (
        f"The {failure.name} is flaky with no task's change in it, so no author is blamed for that. On {commit[:10]}, "
        f"{failure.summary}, and also passed. Its output is in {failure.result.log}"
    )


def red_base(called: str, commit: str, failure: CommandFailure) -> str:
    """Explain that the gate fails with no task's change. `called` is what the user knows the commit as."""
    last = "".join(f"\n  {one_line(line)}" for line in failure.result.tail.splitlines()[-_LINES_SHOWN:])
    remedy = "Fix that and commit it" if called == "HEAD" else "Fix what has broken"
    return (
        f"{called} is already red: {failure.summary} on {commit[:10]}, with no task's change in it. "
        f"{remedy}, or correct the plan. If making it pass is a task's job, give that task `fixes_gate: yes`. "
        f"The output is in {failure.result.log}{', and ends:' if last else '.'}{last}"
    )


def over_budget(budget: Budget | None) -> str:
    return f"its budget of {in_words(budget)} is used up. Raise `budget` in the plan."


def taken_off(row: BoardRow) -> str:
    ids = listed(row.taken_off)
    return f"{row.branch} no longer has the commits of {ids}, which are not run again. --fresh forgets them."


def parked(row: BoardRow, task: Task) -> str:
    return f"Board {row.name}: {task.id} is parked: {task.reason}\n{next_step(row, task)}"


def no_host_is_up(row: BoardRow, reasons: Iterable[str]) -> str:
    return (
        f"Board {row.name} waits, since all its hosts are down: {'; '.join(dict.fromkeys(reasons))}.\n"
        "It goes on by itself when one is back. See `agyctl hub status`, or add `here` to `hosts` and run it again."
    )


def halted(row: BoardRow, tasks: Iterable[Task], criteria: Sequence[Criterion], spent: Spend) -> str:
    """Return the notice that a board has ended or is paused. It is short, so that it reads well on a phone."""
    planned = [task for task in tasks if not task.removed]
    counts = Counter(task.state.name for task in planned)
    tally = ", ".join(f"{count:,} {state}" for state, count in counts.most_common())
    if criteria:
        tally += f", {sum(each.verdict == 'met' for each in criteria)} of {len(criteria)} criteria met"
    needs = [f"{task.id}: {one_line(task.reason, 120)}" for task in planned if task.cause]
    landed = [one_line(task.spec.title, 60) for task in planned if isinstance(task.state, Landed)]
    is_paused = row.state == "held"
    lines = [
        f"Board {row.name} is paused ({tally}): {row.reason}" if is_paused else f"Board {row.name} has ended: {tally}.",
        *filter(None, [row.base_problem]),
        *_short_list("Needs you", needs),
        *_short_list("Landed", landed),
        f"Spent: {at_api_prices(spent)}, {plural(spent.tokens, 'token')}, {duration(row.seconds)}",
        how_to_go_on(row) if is_paused else f"The report: agyctl board status {row.name}",
    ]
    return "\n".join(lines)


def _short_list(title: str, items: list[str]) -> list[str]:
    rest = [f"and {len(items) - _ITEMS_SHOWN:,} more"] * (len(items) > _ITEMS_SHOWN)
    return [f"{title}:", *(f"- {item}" for item in [*items[:_ITEMS_SHOWN], *rest])] if items else []
