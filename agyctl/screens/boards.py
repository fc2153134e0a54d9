"""This module draws boards in `top`: a row for each, a row for each parked task, and the chosen one's pane."""

import os
from typing import NamedTuple

from rich.table import Table

from agyctl.screens import drawing
from agyctl.screens.drawing import BLUE, GREEN, GREY, RED, YELLOW, Row
from agyd.cli import show_board
from agyd.protocol.board import Board, BoardTask, TaskState
from agyd.protocol.spending import cost, cost_of_budget
from agyd.text import duration, one_line

_PARKED_ROWS, _TASK_LINES = 10, 100
# The pane keeps its end in view, so what matters most comes last.
_MARKS: dict[TaskState, tuple[str, str]] = {
    "landed": ("✓", GREEN),
    "dropped": ("✗", RED),
    "waiting": ("○", GREY),
    "queued": ("◇", BLUE),
    "landing": ("◆", BLUE),
    "working": ("●", ""),
    "parked": ("?", YELLOW),
}


class Entry(NamedTuple):
    """Names what one row stands for: a board, or one parked task of it."""

    board: Board
    task: BoardTask | None = None

    @property
    def address(self) -> str:
        return f"{self.board.name}/{self.task.id if self.task else ''}"


def entries(boards: list[Board]) -> dict[str, Entry]:
    """Map the name of each row to its entry. The name has a slash, so that it cannot be a session's."""
    found: dict[str, Entry] = {}
    for board in boards:
        place = ""
        while f"{place}{board.name}/" in found:
            place += f"{os.path.basename(board.repository)}:"
        parked = [task for task in board.tasks if task.state == "parked"][:_PARKED_ROWS]
        found |= {place + each.address: each for each in (Entry(board), *(Entry(board, task) for task in parked))}
    return found


def row(name: str, entry: Entry, age: float) -> Row:
    """Return an entry's row. `age` is how long ago the daemon described it."""
    board, task = entry
    if task:
        state = "asking" if task.cause == "question" else task.state
        return Row(name, "task", state, "", drawing.tokens(task.tokens), cost(task), "", task.reason)
    return Row(
        name,
        "board",
        show_board.state_of(board),
        duration(board.seconds + age * board.moving),
        drawing.tokens(board.tokens, board.budget),
        cost_of_budget(board, board.budget_usd),
        "",
        " · ".join(filter(None, [show_board.tally(board), board.reason])),
    )


def without_repeats(rows: list[Row], entries: dict[str, Entry]) -> list[Row]:
    """Return the rows without those of the authors whose tasks have rows of their own."""
    authors = {task.worker for _, task in entries.values() if task}
    return [row for row in rows if row.name not in authors]


def title(entry: Entry) -> str:
    board, task = entry
    return one_line(f"{task.id}: {task.title}" if task else f"{board.name}: {show_board.tally(board)}")


def body(entry: Entry) -> Table:
    board, task = entry
    if task:
        paths = [("·", f"{what}: {path}", GREY) for what, path in (("Work", task.worktree), ("Log", task.log)) if path]
        return drawing.marked([("?", task.reason, YELLOW), *paths, ("·", task.next_step, GREY)])
    tasks = sorted(board.tasks, key=lambda task: list(_MARKS).index(task.state))
    lines = [_line(task) for task in tasks[-_TASK_LINES:]]
    if len(tasks) > _TASK_LINES:
        lines.insert(0, ("·", f"`agyctl board status {board.name} --json` has every task.", GREY))
    if why := f"{board.reason}\n{board.next_step}".strip():
        lines.append(("◆", why, YELLOW))
    return drawing.marked(lines)


def _line(task: BoardTask) -> tuple[str, str, str]:
    mark, colour = _MARKS[task.state]
    commit = task.commit[:7] if task.commit and task.state == "landed" else ""
    facts = [
        f"{task.state} {commit}".strip(),
        f"attempt {task.attempts}" * (task.attempts > 1),
        task.reason,
        *task.warnings,
    ]
    return mark, f"{task.id}: {one_line(task.title, 60)} · {one_line(' · '.join(filter(None, facts)), 300)}", colour
