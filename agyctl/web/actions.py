"""Carries out what the user does on the review page. Each answer is a sentence for the page to show, or is empty."""

from typing import Literal

import msgspec

from agyctl.client import Client
from agyctl.web import changes
from agyctl.web.notes import Comment, Name, Notes, NoteStore
from agyctl.web.reading_order import Entry
from agyctl.web.rendering import render
from agyctl.web.views import OfTask
from agyd.cli.show_board import why_stalled
from agyd.protocol import board as wire
from agyd.protocol.errors import BadInput, Conflict

Verb = Literal["approve", "retry", "drop", "revert"]

_REQUESTS: dict[Verb, type[wire.ApproveTask | wire.RetryTask | wire.DropTask | wire.RevertTask]] = {
    "approve": wire.ApproveTask,
    "retry": wire.RetryTask,
    "drop": wire.DropTask,
    "revert": wire.RevertTask,
}
_DONE: dict[Verb, str] = {
    "approve": "Approved `{}`. It lands once it passes.",
    "retry": "`{}` has a new set of attempts.",
    "drop": "Dropped `{}`. Its work is kept.",
    "revert": "Reverted `{}`.",
}


class Stop(msgspec.Struct):
    board: Name


class Draft(OfTask):
    """The message to an author or, with a line's `key`, a comment. An empty text deletes it."""

    text: str
    key: str = ""
    path: str = ""
    line: int = 0
    is_removed: bool = False
    quoted: str = ""


class OfSeenTask(OfTask):
    seen: str  # The task's stamp when the page showed it.


class Mark(OfSeenTask):
    file: str | None = None  # The key of one. By default it is all of them.
    is_read: bool = True


class Steer(OfSeenTask):
    verb: Verb


class Actions:
    """Saves drafts and marks, and passes the user's decisions on to the daemon."""

    def __init__(self, agyd: Client, notes: NoteStore) -> None:
        self._agyd = agyd
        self._notes = notes

    def save_draft(self, asked: Draft) -> str:
        with self._notes.changing(asked.board, asked.task) as notes:
            if not asked.key:
                notes.message = asked.text
            elif asked.text.strip():
                notes.comments[asked.key] = Comment(asked.path, asked.line, asked.is_removed, asked.quoted, asked.text)
            else:
                notes.comments.pop(asked.key, None)
        return ""

    def mark(self, asked: Mark) -> str:
        detail = self._as_seen(asked)
        with self._notes.changing(asked.board, asked.task) as notes:
            _mark(notes, detail, asked.file, is_read=asked.is_read)
        return ""

    def send(self, asked: OfSeenTask) -> str:
        """Send the drafts: as an answer if the task is parked and no line has a comment, and else as a revision."""
        detail, sent = self._as_seen(asked), self._notes.of_task(asked.board, asked.task)
        if not (text := sent.for_author()):
            raise BadInput("there is nothing to send. Write a message, or comment on a line.")
        is_answer = detail.task.state == "parked" and not sent.comments
        task = self._agyd.call((wire.AnswerTask if is_answer else wire.ReviseTask)(asked.name, text))
        with self._notes.changing(asked.board, asked.task) as notes:  # What was written meanwhile stays.
            notes.message = "" if notes.message == sent.message else notes.message
            notes.comments = {key: each for key, each in notes.comments.items() if each != sent.comments.get(key)}
            if not is_answer:
                _mark(notes, detail, None, is_read=True)
        return _outcome("Answered `{}`." if is_answer else "Sent `{}` back to its author.", task)

    def steer(self, asked: Steer) -> str:
        self._as_seen(asked)
        task = self._agyd.call(_REQUESTS[asked.verb](asked.name))
        if asked.verb == "revert" and task.state != "dropped":
            raise Conflict(f"`{task.id}` is not reverted: {task.reason}")
        return _outcome(_DONE[asked.verb], task)

    def stop(self, asked: Stop) -> str:
        board = self._agyd.call(wire.WatchBoard(asked.board)).board
        with Client(cwd=board.repository, autostart=False) as there:  # A board is stopped only from its repository.
            there.stop_board(board.key)
        return render("message", text=f"Stopped `{board.name}`. Its work is kept.")

    def _as_seen(self, asked: OfSeenTask) -> wire.TaskDetail:
        """Return the task, or raise `Conflict` if it is no longer as the page showed it."""
        detail = self._agyd.show_task(asked.name)
        if Entry(detail.task, Notes()).stamp != asked.seen:
            raise Conflict(f"`{asked.task}` has changed since the page showed it, so nothing was done. Look again.")
        return detail


def _mark(notes: Notes, detail: wire.TaskDetail, key: str | None, *, is_read: bool) -> None:
    """Mark one file or all of them. The task is read once they all are."""
    files = changes.files_of(detail.repository, detail.spans, notes.marks, whole=False)
    for stretch in (each.whole for each in files if key in (None, each.whole.key)):
        if is_read:
            notes.marks[stretch.key] = stretch
        else:
            notes.marks.pop(stretch.key, None)
    if not is_read:
        notes.read_commits = None
    elif all(each.is_read or key in (None, each.whole.key) for each in files):
        notes.read_commits = detail.task.commits


def _outcome(sentence: str, task: wire.BoardTask) -> str:
    return render("message", text=f"{sentence.format(task.id)} {why_stalled(task)}".rstrip())
