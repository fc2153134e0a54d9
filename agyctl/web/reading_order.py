"""Sorts a board's tasks into the order in which they should be read. It does no I/O."""

from collections.abc import Mapping
from typing import Literal, NamedTuple

from agyctl.web.changes import short_hash
from agyctl.web.notes import Notes
from agyd.protocol.board import Board, BoardTask

_LABELS = {"old tests": "changed expectations", "test edits": "edits tests", "large": "large diff", "flake": "flaky"}
_STATES_IN_ORDER = ["landing", "queued", "working", "dropped", "waiting"]


class Entry(NamedTuple):
    """A task, with what the user has read of it and written about it."""

    task: BoardTask
    notes: Notes

    @property
    def reading(self) -> Literal["unread", "revised", "read"]:
        if self.notes.read_commits is None:
            return "unread"
        return "read" if self.notes.read_commits == self.task.commits else "revised"

    @property
    def labels(self) -> list[str]:
        """Its concerns in a word or two each, gravest first."""
        return [_LABELS.get(kind, kind.replace("_", " ")) for kind in self.task.concerns]

    @property
    def stamp(self) -> str:
        """Names the task as the user sees it, so that nothing is approved or marked that has changed since."""
        task = self.task
        return short_hash(repr((task.state, task.cause, task.reason, task.attempts, task.commits)))


class Sections(NamedTuple):
    """A board's tasks, as the first screen groups them."""

    parked: list[Entry]
    landed: list[Entry]
    others: list[Entry]

    @property
    def unread(self) -> list[Entry]:
        return [each for each in self.landed if each.reading != "read"]

    def after(self, id: str) -> BoardTask | None:
        """Return the task to turn to after this one, going round to any that was skipped."""
        waiting = [each.task for each in (*self.parked, *self.unread)]
        at = next((at for at, task in enumerate(waiting) if task.id == id), None)
        rest = [each.task for each in self.unread or self.parked] if at is None else waiting[at + 1 :] + waiting[:at]
        return rest[0] if rest else None


def sections_of(board: Board, notes: Mapping[str, Notes]) -> Sections:
    """Group the tasks. Of those that have landed, the unread come first, and among them the gravest."""
    entries = [Entry(task, notes.get(task.id) or Notes()) for task in board.tasks]
    landed = [each for each in entries if each.task.state == "landed"]
    others = [each for each in entries if each.task.state in _STATES_IN_ORDER]
    return Sections(
        [each for each in entries if each.task.state == "parked"],
        sorted(landed, key=lambda each: (each.reading == "read", -each.task.attention, each.task.proof == "proven")),
        sorted(others, key=lambda each: _STATES_IN_ORDER.index(each.task.state)),
    )
