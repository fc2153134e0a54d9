"""Answers the requests of the review page that change nothing. Each answer is a piece of HTML."""

import os
import re
import time
from collections import Counter
from typing import Annotated

import msgspec

from agyctl.client import Client
from agyctl.web import changes, patches, timeline
from agyctl.web.notes import Name, NoteStore
from agyctl.web.reading_order import Entry, sections_of
from agyctl.web.rendering import render
from agyd.core import credentials
from agyd.protocol.board import ReadTimeline, TaskDetail, Verification, WatchBoard
from agyd.protocol.errors import NotFound

Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 31)]
Rows = Annotated[int, msgspec.Meta(ge=1, le=1 << 31)]
Commit = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{40,64}\^?\Z")]

_LONGEST_WATCH = 20  # Seconds. Time and cost move on without any event.
_LINES_OPEN_AT_FIRST = 2000
_LOG_BYTES = 200_000
_COLOUR_CODE = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


class Watch(msgspec.Struct):
    board: Name
    seen: str


class BoardPage(msgspec.Struct):
    board: Name | None = None
    rows: Rows = 50


class OfTask(msgspec.Struct):
    """Names a task, by its board's key and its id."""

    board: Name
    task: Name

    @property
    def name(self) -> str:
        return f"{self.board}/{self.task}"


class TaskPage(OfTask):
    whole: bool = False
    rows: Rows = 200


class Lines(OfTask):
    old: Commit
    new: Commit
    file: str
    start: Count = 0
    stop: Count | None = None


class Log(OfTask):
    log: str


class Turn(OfTask):
    worker: str
    turn: Count
    after: Count = 0


class Views:
    """Renders the two screens, and the parts of a task's screen that are loaded only when they are opened."""

    def __init__(self, agyd: Client, notes: NoteStore) -> None:
        self._agyd = agyd
        self._notes = notes

    def watch(self, asked: Watch) -> str:
        """Return once the board is no longer as it was seen, or a while has passed."""
        self._agyd.call(WatchBoard(asked.board, asked.seen, _LONGEST_WATCH))
        return ""

    def board(self, asked: BoardPage) -> str:
        watched = self._agyd.call(WatchBoard(asked.board))
        board = self._agyd.read_board(key := watched.board.key)
        phases = self._agyd.call(ReadTimeline(key)).phases
        return render(
            "board",
            watched=watched,
            board=board,
            counts=Counter(task.state for task in board.tasks),
            sections=sections_of(board, self._notes.of_board(key)),
            chart=timeline.chart_of(phases, time.time() if board.moving else None, asked.rows),
            started=len(phases),
            rows=asked.rows,
        )

    def task(self, asked: TaskPage) -> str:
        watched = self._agyd.call(WatchBoard(asked.board))
        board, notes = self._agyd.read_board(key := watched.board.key), self._notes.of_board(key)
        detail = self._agyd.show_task(f"{key}/{asked.task}")
        entry = Entry(detail.task, self._notes.of_task(key, detail.task.id))
        files = changes.files_of(detail.repository, detail.spans, entry.notes.marks, whole=asked.whole)
        return render(
            "task",
            watched=watched,
            board=board,
            detail=detail,
            entry=entry,
            following=sections_of(board, notes).after(detail.task.id),
            files=files,
            opened=_open_at_first(files, whole=asked.whole),
            current=_current_evidence(detail),
            whole=asked.whole,
            rows=asked.rows,
        )

    def lines(self, asked: Lines) -> str:
        repository = self._agyd.call(WatchBoard(asked.board)).board.repository
        if (change := changes.between(repository, asked.old, asked.new).get(asked.file)) is None:
            raise NotFound("this change has no such file. Reload the page.")
        comments = self._notes.of_task(asked.board, asked.task).comments
        pieces = patches.patch_of(repository, change).part(asked.start, asked.stop, comments)
        return render("lines", asked=asked, change=change, pieces=list(pieces), comments=comments)

    def log(self, asked: Log) -> str:
        """Show the end of a log, which must be one that the task's evidence names."""
        judged = self._agyd.show_task(asked.name).evidence
        if asked.log not in {each.log for verification in judged for each in verification.evidence}:
            raise NotFound(f"{asked.task} has no such log. Reload the page.")
        try:
            with open(asked.log, "rb") as file:
                skipped = file.seek(max(os.fstat(file.fileno()).st_size - _LOG_BYTES, 0))
                text = file.read(_LOG_BYTES).decode(errors="replace")
        except OSError as error:
            raise NotFound(f"cannot read this log: {error.strerror}. A board keeps only its latest logs.") from None
        return render("log", path=asked.log, text=credentials.hidden(_COLOUR_CODE.sub("", text)), skipped=skipped)

    def turn(self, asked: Turn) -> str:
        return render("turn", asked=asked, turn=self._agyd.read_turn(asked.worker, asked.turn, asked.after))


def _open_at_first(files: list[changes.File], *, whole: bool) -> set[str]:
    """Return the keys of the files to unfold: those still to be read, until they make a long page."""
    keys, room = set(), _LINES_OPEN_AT_FIRST
    for file in files:
        if room > 0 and (whole or not file.is_read):
            keys.add(file.whole.key)
            room -= file.shown.added + file.shown.removed
    return keys


def _current_evidence(detail: TaskDetail) -> list[Verification]:
    """Return the evidence for any work that has not landed and for each commit that has, latest first."""
    landed = {each.commit_id: each for each in detail.evidence if each.commit_id in detail.task.commits}
    is_all_landed = detail.task.state == "landed" and not detail.task.reason
    unlanded = [each for each in detail.evidence[-1:] if each.commit_id not in landed and not is_all_landed]
    return [*landed.values(), *unlanded][::-1]
