"""Stores the user's drafts and marks of what they have read, in one file for each task.

They are in the state folder and not in a browser, so that they outlast the port and are the same on a phone.
"""

import contextlib
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated

import msgspec

from agyctl.web.changes import Stretch
from agyd.core.paths import private_folder
from agyd.protocol.errors import StorageError
from agyd.system.files import write_atomically

Name = Annotated[str, msgspec.Meta(pattern=r"\A[A-Za-z0-9][A-Za-z0-9._-]{0,99}\Z")]  # It is safe as a file's name.


class Comment(msgspec.Struct, frozen=True):
    """What the user has written about one line."""

    path: str
    line: int
    is_removed: bool
    quoted: str  # The line itself.
    text: str


class Notes(msgspec.Struct, omit_defaults=True):
    """What the user has read of one task, and has written to its author but not sent. It is stored."""

    message: str = ""
    comments: dict[str, Comment] = {}  # By their lines' keys.
    marks: dict[str, Stretch] = {}  # By their keys.
    read_commits: list[str] | None = None  # What the task had landed when all of it was last marked as read.

    def in_order(self) -> list[tuple[str, Comment]]:
        """Return the comments with their keys, by file and line."""
        return sorted(self.comments.items(), key=lambda each: (each[1].path, each[1].line))

    def for_author(self) -> str:
        """Return the message and the comments as one text."""
        parts = [self.message.strip()]
        for _, each in self.in_order():
            where = f"{each.path}, on what was line {each.line}" if each.is_removed else f"{each.path}:{each.line}"
            parts.append(f"{where}\n> {each.quoted}\n{each.text.strip()}")
        return "\n\n".join(filter(None, parts))


class NoteStore:
    """Reads and writes `Notes`, by a board's key and a task's id. Several threads may share one."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._lock = threading.Lock()

    def of_board(self, board: str) -> dict[str, Notes]:
        """Return the notes of each task that has any."""
        return {file.stem: self.of_task(board, file.stem) for file in (self._folder / board).glob("*.json")}

    def of_task(self, board: str, task: str) -> Notes:
        file = self._file(board, task)
        try:
            return msgspec.json.decode(file.read_bytes(), type=Notes)
        except FileNotFoundError:
            return Notes()
        except (OSError, msgspec.DecodeError) as error:
            raise StorageError(f"cannot read your drafts in {file}: {error}. Move that file away.") from None

    @contextlib.contextmanager
    def changing(self, board: str, task: str) -> Iterator[Notes]:
        """Yield a task's notes, and store them afterwards unless an error is raised."""
        file = self._file(board, task)
        with self._lock:
            yield (notes := self.of_task(board, task))
            try:
                private_folder(file.parent)
                write_atomically(file, msgspec.json.encode(notes))
            except OSError as error:
                raise StorageError(f"cannot save your drafts in {file}: {error.strerror}. Put that right.") from None

    def _file(self, board: str, task: str) -> Path:
        return self._folder / board / f"{task}.json"
