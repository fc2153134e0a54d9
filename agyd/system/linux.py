"""This module holds every Linux-only call: /proc, pidfds, memfds, subreapers, peer credentials and inotify."""

import contextlib
import fcntl
import functools
import os
import re
import resource
import socket
import struct
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TextIO

from agyd.system.process import Process

assert sys.platform == "linux"

START_STAMP = re.compile("[0-9]+")

_PIDFD_OPEN = 434  # The system call's number, which glibc had no name for until 2.36.
_MFD_CLOEXEC = 1
_RLIMIT_LOCKS = 10
_UNMARKED = 0x61677965  # A limit on locks that is at least this high marks nothing.
_PR_SET_CHILD_SUBREAPER = 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FLOCK = struct.Struct("hhqqi4x")  # Type, whence, start, length, pid.


@functools.cache
def _libc() -> Any:
    """Return the C library, or None in a Python that was built without ctypes."""
    with contextlib.suppress(ImportError):
        import ctypes

        return ctypes.CDLL(None, use_errno=True)
    return None


def _new_descriptor(libc_call: str, *arguments: int | bytes) -> int:
    """Make a call that `os` lacks in a Python built against old system headers, as conda-forge's and uv's are."""
    import ctypes

    if (descriptor := getattr(_libc(), libc_call)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


@functools.cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _read(pid: int, entry: str) -> bytes:
    """Read a file in /proc/PID. It is empty if the process is gone or not ours, but a lack of descriptors raises."""
    try:
        with open(f"/proc/{pid}/{entry}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def process(pid: int) -> Process | None:
    """Return the live process with this pid, or None. A zombie is not live."""
    head, _, tail = _read(pid, "stat").rpartition(b") ")
    fields = tail.split()
    if not fields or fields[0] in b"ZX":
        return None
    name, ticks = head.partition(b"(")[2].decode(errors="replace"), int(fields[19])
    return Process(pid, int(fields[1]), name, ticks, f"{_boot_id()}:{ticks}")


def start_stamp(process: Process) -> str:
    """Return the process's start time as Claude Code records it."""
    return str(process.ticks)


def arguments(pid: int) -> list[str]:
    """Return the process's command line."""
    return os.fsdecode(_read(pid, "cmdline")).split("\0")[:-1]


def environment(pid: int) -> bytes:
    """Return the packed environment that the process was started with."""
    return _read(pid, "environ")


def processes() -> list[Process]:
    """Return every live process."""
    return [found for entry in os.listdir("/proc") if entry.isdigit() and (found := process(int(entry)))]


@contextlib.contextmanager
def exit_descriptor(pid: int) -> Iterator[int]:
    """Yield a descriptor that becomes readable when the process ends. One that was reaped raises ProcessLookupError."""
    descriptor = os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _new_descriptor("syscall", _PIDFD_OPEN, pid, 0)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def adopt_orphans(name: str, value: str) -> None:
    """Keep descendants below this process, however they detach. Linux needs no variable to know them by."""
    if libc := _libc():
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def orphans(everyone: list[Process]) -> set[Process]:
    """Return no orphans, since the kernel has made them our children."""
    return set()


def note_descendants(found: list[Process]) -> None:
    """Do nothing, since the kernel keeps track of descendants."""


def give_back_large_blocks() -> None:
    """Have glibc return large freed blocks to the system, or it keeps them for each thread that has freed one."""
    if mallopt := getattr(_libc(), "mallopt", None):  # musl has none, and needs none.
        mallopt(_M_MMAP_THRESHOLD, 512 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 1024 * 1024)


def has_private_network() -> bool:
    """Return whether this process was put in a network namespace that an ancestor is not in."""
    own = os.readlink("/proc/self/ns/net")
    pid = os.getppid()
    while ancestor := process(pid):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{pid}/ns/net") != own:
                return True
        pid = ancestor.parent
    return False


@functools.cache
def pid_namespace() -> str:
    return os.readlink("/proc/self/ns/pid")


@functools.cache
def pid_domain() -> str:
    """Return a name for the machine and the namespace in which this process's pids hold."""
    machine = Path("/etc/machine-id")
    return f"linux:{machine.read_text().strip() if machine.exists() else ''}:{pid_namespace()}"


def umask() -> int:
    """Return the umask without setting it, which another thread could notice."""
    return int(Path("/proc/self/status").read_bytes().partition(b"Umask:")[2].split()[0], 8)


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Return the pid and uid at the other end of a Unix socket, as the kernel knows them."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def confinement_mark() -> int:
    """Return the hard limit on file locks that marks a process as confined.

    Linux ignores that limit, every child inherits it, and none can raise it. The mark lies below this process's own
    limit, so that a daemon which is itself confined can still tell its workers from its user.
    """
    own = resource.getrlimit(_RLIMIT_LOCKS)[1]
    return (own if 0 <= own < _UNMARKED else _UNMARKED) - 1


def is_confined(pid: int) -> bool:
    """Return whether the process bears the mark. One that has gone cannot show otherwise, and counts as confined."""
    try:
        return 0 <= _hard_lock_limit(pid) <= confinement_mark()
    except (OSError, IndexError):
        return True


def _hard_lock_limit(pid: int) -> int:
    try:
        return resource.prlimit(pid, _RLIMIT_LOCKS)[1]
    except PermissionError:  # It runs under another of the user's groups, as after `newgrp`.
        hard = Path(f"/proc/{pid}/limits").read_text().partition("Max file locks")[2].split()[1]
        return int(hard) if hard.isdigit() else resource.RLIM_INFINITY


def conflicting_lock(descriptor: int) -> tuple[int, int]:
    """Return the type of the lock that another process holds on the file, and that process's pid."""
    kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)))
    return kind, pid


def open_files(pid: int) -> set[str]:
    """Return the paths of the files that the process has open."""
    found = set()
    with contextlib.suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                found.add(os.readlink(f"/proc/{pid}/fd/{entry}"))
    return found


def has_deleted_file_open(pid: int, path: Path) -> bool:
    return f"{os.path.realpath(path)} (deleted)" in open_files(pid)


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Yield another name for `path` that fits in a socket address, however deep its folder is."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def memory_file() -> TextIO:
    """Open a file that touches no disk, for handing secrets to a child."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("agyd"), "w+")
    return open(_new_descriptor("memfd_create", b"agyd", _MFD_CLOEXEC), "w+")


def sync_data(descriptor: int) -> None:
    os.fdatasync(descriptor)


class FolderWatch:
    """Offers a descriptor that becomes readable when something in the folders changes, or with `opens` is opened."""

    def __init__(self, folders: Sequence[Path], *, opens: bool = False) -> None:
        from inotify_simple import INotify, flags

        self._inotify = INotify(nonblocking=True)
        self._mask = flags.CREATE | flags.MODIFY | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE
        self._own_mask = self._mask | (flags.OPEN if opens else 0)
        self._folders = folders

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def rearm(self) -> None:
        """Prepare for the next wait. Until a folder exists, its nearest ancestor is watched."""
        self._inotify.read(timeout=0)
        for folder in self._folders:
            watched = None
            # It looks again, since a folder that came or went before the watch was set gives no event.
            while (nearest := next(each for each in (folder, *folder.parents) if each.is_dir())) != watched:
                with contextlib.suppress(FileNotFoundError):
                    self._inotify.add_watch(nearest, self._own_mask if nearest == folder else self._mask)
                    watched = nearest

    def close(self) -> None:
        self._inotify.close()


watch_folders = FolderWatch
