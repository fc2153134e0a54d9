"""These functions show boards as text."""

import time
from collections import Counter
from collections.abc import Iterator

from agyd.cli.invocation import Screen, Shown, section, table
from agyd.cli.show_plan import MOST_ROWS, findings, more_than_shown, timing, warnings
from agyd.cli.show_turns import refused
from agyd.protocol.base import Note
from agyd.protocol.board import Board, Boards, BoardTask
from agyd.protocol.spending import at_api_prices, cost, tokens_and_cost
from agyd.text import clock, duration, one_line, printable

_COLOURS = {
    "landed": "green",
    "parked": "yellow",
    "dropped": "red",
    "met": "green",
    "unmet": "red",
    "untried": "yellow",
}


def started(board: Board, screen: Screen) -> Shown:
    if not board.moving:
        return outcome(board, screen)
    return Shown(f"{headline(board)}\nSee `agyctl board status {board.name}`.", warnings(board.warnings))


def progress(news: Board | BoardTask | Note, screen: Screen) -> Shown:
    if isinstance(news, Board):
        parting = f"The board goes on. See `agyctl board status {news.name}`, or end it with `agyctl board stop`."
        opening = "\n".join(filter(None, [f"{headline(news)} Ctrl-C leaves it running.", warnings(news.warnings)]))
        return Shown(err=opening if screen.shows_progress else "", if_interrupted=parting)
    if not screen.shows_progress:
        return Shown()
    if isinstance(news, Note):
        return Shown(err=f"{time.strftime('%H:%M:%S')} {printable(news.text)}")
    detail = news.commit[:10] if news.commit and news.state == "landed" else one_line(news.reason, 160)
    state = screen.style(f"{news.state:8}", fg=_COLOURS.get(news.state))
    return Shown(err=f"{time.strftime('%H:%M:%S')} {state} {news.id}{': ' if detail else ''}{detail}")


def outcome(board: Board, screen: Screen) -> Shown:
    return report(board, screen)._replace(code=124 if board.moving else 0 if board.is_done else 3)


def report(board: Board, screen: Screen) -> Shown:
    return Shown("\n\n".join(filter(None, _sections(board, screen))))


def state_of(board: Board) -> str:
    return "paused" if board.state == "held" else board.state


def tally(board: Board) -> str:
    counts = Counter(task.state for task in board.tasks)
    landed = f"{counts.pop('landed', 0):,} of {len(board.tasks):,} landed"
    facts = [landed, *(f"{count:,} {state}" for state, count in counts.items())]
    if board.criteria:
        facts.append(f"{sum(each.verdict == 'met' for each in board.criteria)} of {len(board.criteria)} criteria met")
    return ", ".join(facts)


def headline(board: Board) -> str:
    state = "has ended" if board.state == "ended" else f"is {state_of(board)}"
    until = f", with a deadline of {clock(board.deadline)}" if board.deadline else ""
    return f"Board {board.name} {state}{until}: {tally(board)}."


def _sections(board: Board, screen: Screen) -> Iterator[str]:
    def among(*states: str) -> list[BoardTask]:
        return [task for task in board.tasks if task.state in states]

    def of_tasks(title: str, tasks: list[BoardTask], body: str) -> str:
        return section(title, body + more_than_shown(tasks), screen) if tasks else ""

    of_budget = f" of {board.budget:,}" if board.budget else ""
    spent = f"{board.tokens:,}{of_budget} tokens, {at_api_prices(board, board.budget_usd)}"
    yield f"{headline(board)} {spent}, {duration(board.seconds)}."
    yield printable(
        "\n".join(filter(None, [f"Why: {board.reason}" if board.next_step else board.reason, board.next_step]))
    )
    yield printable(board.base_problem)
    parked, landed = among("parked"), among("landed")
    yield of_tasks("Needs you", parked, printable("\n".join(map(_needs, parked[:MOST_ROWS]))))
    yield _criteria(board, screen)
    flagged = sorted((task for task in board.tasks if task.warnings), key=lambda task: -task.attention)
    yield of_tasks("Worth a look", flagged, printable("\n".join(map(_flags, flagged[:MOST_ROWS]))))
    yield _refusals(board, screen)
    yield "" if board.confined else "This board is unconfined: its workers and commands can do all that you can."
    yield warnings(board.warnings)
    yield _trial(board)
    heads = ("TASK", "COMMIT", "PROOF", "TESTS", "DIFF", "ATTEMPTS", "TOKENS", "COST", "TIME", "TITLE")
    yield of_tasks("Landed", landed, table(heads, list(map(_landed_row, landed[:MOST_ROWS])), screen))
    if any(task.commit for task in landed) and not any(task.tests for task in landed):
        yield "The gate ran no test that agyd could count."
    rest = [*among("working", "queued", "landing"), *among("dropped"), *among("waiting")]
    notes = [(task.id, task.state, _note(task)) for task in rest[:MOST_ROWS]]
    yield of_tasks("Not landed", rest, table(("TASK", "STATE", "NOTE"), notes, screen))
    if any(task.commit for task in landed):
        yield printable(_where_the_work_is(board))


def _where_the_work_is(board: Board) -> str:
    if board.follows and board.tip == board.base and not board.base_problem:
        return f"{board.follows} has all that is on {board.branch}."
    if board.pull_request:
        return f"The work is on {board.branch}, and its latest pull request is {board.pull_request}"
    return f"The work is on {board.branch} in {board.repository}. Take it with `agyctl board merge {board.name}`."


def _criteria(board: Board, screen: Screen) -> str:
    lines = [screen.style("Criteria", bold=True)]
    for each in board.criteria:
        verdict = screen.style(each.verdict, fg=_COLOURS.get(each.verdict))
        lines.append(f"  {each.number}. {verdict}: {one_line(each.text, 300)}")
        lines += [f"     {printable(each.evidence)}"] if each.evidence else []
    verdicts = {each.verdict for each in board.criteria if board.state == "ended" and board.all_landed}
    if "unmet" in verdicts:
        lines.append(
            "  For another repair, raise `accept_rounds` and run the plan again, or use `agyctl board revise`."
        )
    if "untried" in verdicts:
        lines.append("  Provide what was missing and run the plan again, or try it yourself.")
    return "\n".join(lines) if board.criteria else ""


def _trial(board: Board) -> str:
    """Show the trial's findings. Once a task has landed, the report tells of the gate's tests from that."""
    if board.trial is None:
        return ""
    has_commits = any(task.commit for task in board.tasks if task.state == "landed")
    found = findings([each for each in board.trial.findings if not (has_commits and each.kind == "no_tests")])
    return "\n".join(filter(None, [found, timing(board.trial) if board.moving else ""]))


def _refusals(board: Board, screen: Screen) -> str:
    lines = [
        f"{who}: {refused(each)}. To allow it, add to the plan: {one_line(each.line, 300)}"
        for who, refusals in board.refused.items()
        for each in refusals
    ]
    return section("Refused by confinement", "\n".join(lines[:MOST_ROWS]), screen)


def _landed_row(task: BoardTask) -> tuple[object, ...]:
    diff = f"+{task.diffstat.added:,} -{task.diffstat.removed:,}" if task.diffstat else "-"
    evidence = task.proof or "-", _tests(task), diff
    effort = task.attempts, f"{task.tokens:,}", cost(task), duration(task.seconds)
    return task.id, (task.commit or "-")[:10], *evidence, *effort, one_line(task.title, 60)


def _tests(task: BoardTask) -> str:
    """Say how many tests passed and were skipped, and how that has changed, as in `41 (+2), 3 skipped`."""
    if not (now := task.tests):
        return "-"
    before = task.base_tests or now
    passed = _with_change(now.passed, before.passed)
    return f"{passed}, {_with_change(now.skipped, before.skipped)} skipped" if now.skipped else passed


def _with_change(now: int, before: int) -> str:
    return f"{now:,}" if now == before else f"{now:,} ({now - before:+,})"


def _needs(task: BoardTask) -> str:
    facts = [task.next_step, task.log and f"Log: {task.log}", task.worktree and f"Work: {task.worktree}"]
    return "\n  ".join(filter(None, [f"{task.id} ({one_line(task.title, 60)}): {task.reason}", *facts]))


def _flags(task: BoardTask) -> str:
    return "\n".join(f"{task.id}: {warning}" for warning in task.warnings)


def _note(task: BoardTask) -> str:
    if task.state == "working":
        doing = f"{task.worker or 'setting up'}, attempt {max(task.attempts, 1)}, {tokens_and_cost(task)}"
        return f"{doing}: {task.reason}" if task.reason else doing
    return (
        f"{task.reason}; its work is in {task.worktree}" if task.state == "dropped" and task.worktree else task.reason
    )


def boards(reply: Boards, screen: Screen) -> Shown:
    if not reply.boards:
        return Shown(err="No board has been run. Start one with `agyctl board run PLAN`.")
    rows = [
        (each.name, state_of(each), tally(each), f"{each.tokens:,}", cost(each), each.repository)
        for each in reply.boards
    ]
    return Shown(table(("BOARD", "STATE", "TASKS", "TOKENS", "COST", "REPOSITORY"), rows, screen))


def steered(task: BoardTask, screen: Screen) -> Shown:
    note = "" if task.state == "working" else _note(task)
    goes_on = task.state == "waiting" and not note and not why_stalled(task)
    said = f"{task.id} goes on" if goes_on else f"{task.id} is {task.state}{': ' if note else ''}{note}"
    return Shown(printable(said), printable(why_stalled(task)))


def why_stalled(task: BoardTask) -> str:
    """Say that the board of a task that was just steered is not running, if that is so."""
    return f"Its board is not running. {task.next_step}" if task.next_step and task.state != "parked" else ""


def reverted(task: BoardTask, screen: Screen) -> Shown:
    if task.state == "dropped":
        return steered(task, screen)
    return Shown(err=printable(f"{task.id}: {task.reason}" + (f"\nLog: {task.log}" if task.log else "")), code=3)


def stopped(board: Board, screen: Screen) -> Shown:
    return Shown(printable("\n".join(filter(None, [headline(board), board.next_step]))))
