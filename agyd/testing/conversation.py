"""This module keeps a conversation on disk: the counters that outlive a process, and its transcript."""

import fcntl
import json
import os
import time
import uuid
from contextlib import suppress
from pathlib import Path
from typing import Any

from agyd.testing.output import usage, warn
from agyd.testing.stand_in import DATA, Json, append_line


def timestamp(ahead: float = 0) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + ahead))


def brain_folder(conversation_id: str) -> Path:
    return Path.home() / DATA / "brain" / conversation_id


def transcript_path(conversation_id: str) -> Path:
    return brain_folder(conversation_id) / ".system_generated/logs/transcript_full.jsonl"


def choose_id(wanted: str, folder: Path) -> str:
    """Return the wanted id if the folder has its file. Otherwise, like agy, warn and return a new one."""
    if wanted and (folder / f"{wanted}.db").exists():
        return wanted
    if wanted:
        warn(f'warning: conversation "{wanted}" not found')
    return str(uuid.uuid4())


def announce_presence(conversation_id: str) -> None:
    """Lock the conversation's file until this process ends. Like agy, go on if another has the lock."""
    path = Path.home() / DATA / "presence" / f"{conversation_id}.lock"
    path.parent.mkdir(parents=True, exist_ok=True)
    with suppress(BlockingIOError):
        fcntl.flock(os.open(path, os.O_RDWR | os.O_CREAT, 0o600), fcntl.LOCK_EX | fcntl.LOCK_NB)


class Conversation:
    """Stores one conversation's step and token counts in agy's folder, and appends to its transcript."""

    def __init__(self, wanted_id: str) -> None:
        folder = Path.home() / DATA / "conversations"
        folder.mkdir(parents=True, exist_ok=True)
        self.id = choose_id(wanted_id, folder)
        self.just_resumed = self.id == wanted_id
        self.system_folder = brain_folder(self.id) / ".system_generated"
        self._file = folder / f"{self.id}.db"  # agy's name for it, though this one holds JSON.
        self._counts: Json = {"steps": 0, "turns": 0, "input": 0, "output": 0, "created": time.time()}
        if self.just_resumed:
            self._counts = json.loads(self._file.read_bytes())
        self.add()
        announce_presence(self.id)

    @property
    def steps(self) -> int:
        return int(self._counts["steps"])

    @property
    def old_error(self) -> str:
        """The model's latest failure, which agy reports again at the end of every later turn."""
        return str(self._counts.get("error", ""))

    @property
    def wants_status(self) -> bool:
        """Whether a prompt of this conversation has asked for replies to end with a status line."""
        return bool(self._counts.get("wants_status"))

    def note_status_wanted(self) -> None:
        self._counts["wants_status"] = True
        self.add()

    def remember(self, error: str) -> None:
        self._counts["error"] = error
        self.add()

    def add(self, **amounts: int) -> None:
        for name, amount in amounts.items():
            self._counts[name] += amount
        draft = self._file.with_suffix(f".{os.getpid()}")
        draft.write_text(json.dumps(self._counts))
        draft.replace(self._file)

    def next_index(self) -> int:
        self.add(steps=1)
        return self.steps - 1

    def totals(self) -> Json:
        """Return the fields of a result that count from the start of the conversation."""
        return {
            "duration_seconds": time.time() - self._counts["created"],
            "num_turns": self._counts["turns"],
            "usage": usage(self._counts["input"], self._counts["output"]),
        }

    def transcribe(self, index: int, source: str, kind: str, status: str = "DONE", **fields: Any) -> None:
        head = {"step_index": index, "source": source, "type": kind, "status": status}
        append_line(transcript_path(self.id), {**head, "created_at": timestamp(), **fields})
