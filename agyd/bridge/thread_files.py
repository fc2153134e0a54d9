"""Reads and writes agent-peer's thread files: posts, presence, cursors and locks. All but `pushed_to` block."""

import contextlib
import json
import os
import time
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from agyd.bridge import folders, lenient_json
from agyd.mesh.mentions import Mentions
from agyd.system import os_api
from agyd.system.files import finished_lines

_LOCK_PATIENCE, _EMPTY_FOR = 0.5, 2
_ACTIVE_FOR = 30
_HEAD_BYTES = 64
_PAGE_BYTES = 16 * 1024  # Few enough posts to store without holding up the daemon.

_Seq = Annotated[int, msgspec.Meta(ge=0, le=2**53)]


class Line(msgspec.Struct, omit_defaults=True):
    seq: _Seq
    ts: Annotated[float, msgspec.Meta(ge=0, le=2**33)] = 0
    sender: str = msgspec.field(default="", name="from")
    content: str = ""
    type: str | None = None
    agyd_id: _Seq | None = None  # Of the message that this is a copy of.


class ReadPosition(msgspec.Struct, frozen=True):
    """Records how far a thread's file has been read."""

    head: bytes = b""  # Its first bytes, which tell it from a new file of the same name.
    position: int = 0
    last_seq: int = 0


class Presence(msgspec.Struct, frozen=True):
    pid: object = None
    last_seen: float = 0
    left: bool = False
    follow_all: bool = False

    @property
    def is_reading(self) -> bool:
        return not isinstance(self.pid, int) or os_api.process(self.pid) is not None


class _Cursor(msgspec.Struct):
    last_seq: _Seq


def pushed_to(name: str, member: Presence | None, mentions: Mentions, now: float) -> bool:
    """Return whether a post is pushed to a member that has no reader running.

    An active one that was just there is taken to be coming back.
    """
    if member is None:
        return name.lower() in mentions.names
    if member.left:
        return member.follow_all or mentions.include(name)
    return now - member.last_seen > _ACTIVE_FOR and mentions.include(name)


class ThreadFiles(NamedTuple):
    """Reads and writes the files of one thread, under the locks that agent-peer uses."""

    root: Path
    thread: str

    def _path(self, suffix: str) -> Path:
        return self.root / "threads" / f"{self.thread}.{suffix}"

    def _cursor_path(self, name: str) -> Path:
        return self.root / "cursors" / f"thread.{self.thread}.{name}.json"

    def size(self) -> int:
        with contextlib.suppress(OSError):
            return self._path("jsonl").stat().st_size
        return 0

    def read(self, place: ReadPosition) -> tuple[list[Line], ReadPosition]:
        """Return the next page of whole lines. A file that has shrunk or been replaced is read from its start."""
        if not self._path("jsonl").is_file():
            return [], ReadPosition()
        with self._path("jsonl").open("rb") as file:
            head = file.read(_HEAD_BYTES)
            if not head.startswith(place.head) or self.size() < place.position:
                place = ReadPosition()
            file.seek(place.position)
            whole = list(finished_lines(file.readlines(_PAGE_BYTES)))
        lines = [line for raw in whole if (line := lenient_json.parse(raw, Line))]
        position = place.position + sum(map(len, whole))
        return lines, ReadPosition(head[:position], position, lines[-1].seq if lines else place.last_seq)

    @contextlib.contextmanager
    def turn(self) -> Iterator[None]:
        """Hold the lock for appending. A torn last line is ended first, so that it swallows no post."""
        with _locked(self._path("lock")):
            if size := self.size():
                with self._path("jsonl").open("a+b", buffering=0) as file:
                    if os.pread(file.fileno(), 1, size - 1) != b"\n":
                        file.write(b"\n")
            yield

    def append(self, lines: Sequence[Line]) -> None:
        """Append posts. The caller holds `turn`."""
        with self._path("jsonl").open("ab") as file:
            file.write(b"".join(lenient_json.line(msgspec.to_builtins(line)) for line in lines))

    def _presence(self) -> dict[str, object]:
        """Return the presence file's entries. agent-peer rewrites it in place, so it is read only under the lock."""
        with contextlib.suppress(FileNotFoundError):
            return lenient_json.parse(self._path("presence.json").read_bytes(), dict[str, object]) or {}
        return {}

    def exchange_presence(self, ours: Mapping[str, Presence]) -> dict[str, Presence]:
        """Enter agyd's members, and return everyone. An entry with a live reader of agent-peer's is left alone."""
        with _locked(self._path("lock.presence")):
            entries, everyone = self._presence(), {}
            for name, entry in entries.items():
                with contextlib.suppress(msgspec.ValidationError):
                    everyone[name] = msgspec.convert(entry, Presence)
            changed = {
                name: member
                for name, member in ours.items()
                if (old := everyone.get(name)) != member and (not old or old.pid == member.pid or not old.is_reading)
            }
            if changed:
                folders.replace(self._path("presence.json"), json.dumps(entries | msgspec.to_builtins(changed)))
        return everyone | changed

    def cursor(self, name: str) -> int:
        with contextlib.suppress(OSError):
            if found := lenient_json.parse(self._cursor_path(name).read_bytes(), _Cursor):
                return found.last_seq
        return 0

    def advance_cursor(self, name: str, seq: int) -> None:
        if seq > self.cursor(name):
            folders.replace(self._cursor_path(name), json.dumps({"last_seq": seq}))


@contextlib.contextmanager
def _locked(path: Path) -> Iterator[None]:
    """Hold one of agent-peer's pid-file locks.

    The caller sees to it that only one of the daemon's threads wants a lock at a time.
    """
    folders.make(path.parent)
    deadline = time.monotonic() + _LOCK_PATIENCE
    while True:
        try:
            lock = path.open("xb", buffering=0)
            break
        except FileExistsError:
            if time.monotonic() > deadline:
                raise TimeoutError(f"{path} is locked by a live process") from None
            if not _remove_if_stale(path):
                time.sleep(0.01)
    try:
        with lock:
            lock.write(b"%d" % os.getpid())
        yield
    finally:
        path.unlink(missing_ok=True)


def _remove_if_stale(path: Path) -> bool:
    with contextlib.suppress(FileNotFoundError):
        before, owner = path.stat(), path.read_bytes()[:20].strip()
        if not owner and time.time() - before.st_mtime < _EMPTY_FOR:
            return False
        if owner.isdigit() and int(owner) != os.getpid() and os_api.process(int(owner)):
            return False
        after = path.stat()  # Its owner may have let go and ended, and another taken it, since it was read.
        if (after.st_ino, after.st_mtime_ns) == (before.st_ino, before.st_mtime_ns):
            path.unlink()
    return True
