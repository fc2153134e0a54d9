"""This module does what `linux` does, without /proc, pidfds, memfds, inotify or a subreaper. macOS uses it."""

import contextlib
import os
import sys
import tempfile
import threading
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

import psutil

from agyd.system.environment import pack
from agyd.system.process import Process

if TYPE_CHECKING:
    from agyd.system.watching import FolderWatch

_LONGEST_ADDRESS = 103
_umask_lock = threading.Lock()


def process(pid: int) -> Process | None:
    if pid <= 0:  # On macOS, 0 is the kernel and its own parent.
        return None
    with contextlib.suppress(psutil.Error), (found := psutil.Process(pid)).oneshot():
        if found.status() not in (psutil.STATUS_ZOMBIE, psutil.STATUS_DEAD):
            # The public `create_time` moves when the clock is set.
            started = found._proc.create_time(monotonic=True)  # type: ignore[attr-defined]
            ticks = round(started * 1_000_000) // 10_000
            return Process(pid, found.ppid(), found.name(), ticks, str(ticks))
    return None


def processes() -> list[Process]:
    return [found for pid in psutil.pids() if (found := process(pid))]


def arguments(pid: int) -> list[str]:
    with contextlib.suppress(psutil.Error):
        return psutil.Process(pid).cmdline() if pid > 0 else []
    return []


def environment(pid: int) -> bytes:
    """Return the process's packed environment. macOS hides that of its own programs, such as /bin/sh."""
    with contextlib.suppress(psutil.Error):
        if pid > 0 and (variables := psutil.Process(pid).environ()):
            return pack(variables) + b"\0"
    return b""


class _Adoption:
    """Recognises our orphans, which go to pid 1: by having seen them, by a marker, or by a session they share."""

    def __init__(self) -> None:
        self.marker: bytes | None = None
        self.seen: set[tuple[int, str]] = set()
        self.children: set[int] = set()

    def begin(self, name: str, value: str) -> None:
        self.marker = os.fsencode(f"\0{name}={value}\0")

    def note(self, found: list[Process]) -> None:
        if self.marker:
            self.seen.update((each.pid, each.birth) for each in found)
            self.children.update(each.pid for each in found if each.parent == os.getpid())

    def orphans(self, everyone: list[Process]) -> set[Process]:
        if not self.marker or not (own := process(os.getpid())):
            return set()
        self.seen &= {(each.pid, each.birth) for each in everyone}
        younger = {each: _session(each) for each in everyone if each.ticks >= own.ticks and each.pid != own.pid}
        known = [e for e in younger if (e.pid, e.birth) in self.seen or self.marker in b"\0" + environment(e.pid)]
        # A session's number may be used again once it is empty. A child's is kept until we reap that.
        sessions = {younger[each] for each in known} | self.children
        pids = {each.pid for each in younger}
        return {each for each, session in younger.items() if session in sessions and each.parent not in pids}


def _session(member: Process) -> int:
    with contextlib.suppress(OSError):
        return os.getsid(member.pid)
    return -member.pid


_adoption = _Adoption()
adopt_orphans, orphans, note_descendants = _adoption.begin, _adoption.orphans, _adoption.note


if sys.platform == "darwin":
    from agyd.system.darwin import exit_descriptor as _on_exit
    from agyd.system.darwin import sync_data as sync_data
else:

    @contextlib.contextmanager
    def _on_exit(pid: int) -> Iterator[int]:
        """Yield a descriptor that a polling thread makes readable, since there is neither a kqueue nor a pidfd."""
        watched, given_up = process(pid), threading.Event()
        ended, alive = os.pipe()

        def look() -> None:
            pause = 0.001
            while watched and (now := process(pid)) and now.birth == watched.birth and not given_up.wait(pause):
                pause = min(pause * 1.5, 0.1)
            os.close(alive)

        threading.Thread(target=look, daemon=True).start()
        try:
            yield ended
        finally:
            given_up.set()
            os.close(ended)

    def sync_data(descriptor: int) -> None:
        os.fsync(descriptor)


@contextlib.contextmanager
def exit_descriptor(pid: int) -> Iterator[int]:
    """Yield a descriptor that is readable once the process has ended. A bare kqueue refuses one that has already."""
    with contextlib.ExitStack() as stack:
        try:
            ended = stack.enter_context(_on_exit(pid))
        except ProcessLookupError:
            ended = None
        if ended is None or process(pid) is None:
            ended, closed = os.pipe()
            os.close(closed)
            stack.callback(os.close, ended)
        yield ended


def has_private_network() -> bool:
    return False


def open_files(pid: int) -> set[str]:
    with contextlib.suppress(psutil.Error):
        return {each.path for each in psutil.Process(pid).open_files()}
    return set()


def has_deleted_file_open(pid: int, path: Path) -> bool:
    """Return False, since psutil lists only files that have a name."""
    return False


def give_back_large_blocks() -> None:
    """Do nothing, since only glibc needs telling."""


def umask() -> int:
    """Return the umask, which can be read only by setting it. A file that another thread makes just then is private."""
    with _umask_lock:
        os.umask(mask := os.umask(0o077))
    return mask


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    if len(bytes(path)) <= _LONGEST_ADDRESS:
        yield str(path)
        return
    with tempfile.TemporaryDirectory(prefix="agyd-", dir="/tmp") as private:  # TMPDIR is itself long on macOS.
        os.symlink(path.parent, f"{private}/to")
        yield f"{private}/to/{path.name}"


def memory_file() -> TextIO:
    """Open a file that has no name, though it may touch the disk."""
    return tempfile.TemporaryFile("w+")


def watch_folders(folders: Sequence[Path], *, opens: bool = False) -> "FolderWatch":
    from agyd.system.watching import FolderWatch  # A keeper watches none.

    return FolderWatch(folders, opens=opens)
