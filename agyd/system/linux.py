"""Every Linux-only call: /proc, pidfds, subreapers, peer credentials and inotify."""

import contextlib
import fcntl
import functools
import os
import select
import signal
import socket
import struct
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple, TextIO

_PIDFD_OPEN = 434  # The system call's number, which glibc had no name for until 2.36.
_MFD_CLOEXEC = 1
_PR_SET_CHILD_SUBREAPER = 36
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3
_FLOCK = struct.Struct("hhqqi4x")


class Process(NamedTuple):
    pid: int
    parent: int
    name: str
    ticks: int  # When it started, in clock ticks since boot.

    @property
    def birth(self) -> str:
        """Tells this process from every other that has had, or will have, its pid."""
        return f"{_boot_id()}:{self.ticks}"


@functools.cache
def _libc() -> Any:
    """None in a Python that was built without ctypes."""
    with contextlib.suppress(ImportError):
        import ctypes

        return ctypes.CDLL(None, use_errno=True)
    return None


def _new_descriptor(libc_call: str, *arguments: int | bytes) -> int:
    """For the calls that `os` lacks in a Python built against old system headers, as conda-forge's and uv's are."""
    import ctypes

    if (descriptor := getattr(_libc(), libc_call)(*arguments)) < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(descriptor)


@functools.cache
def _boot_id() -> str:
    return Path("/proc/sys/kernel/random/boot_id").read_text().strip()


def _read(pid: int, entry: str) -> bytes:
    """Empty when the process is gone or not ours. Running out of descriptors is not a death, and raises."""
    try:
        with open(f"/proc/{pid}/{entry}", "rb", buffering=0) as file:
            return file.read()
    except (FileNotFoundError, ProcessLookupError, PermissionError):
        return b""


def process(pid: int) -> Process | None:
    """The live process with this pid. A zombie is not one."""
    head, _, tail = _read(pid, "stat").rpartition(b") ")
    fields = tail.split()
    if not fields or fields[0] in b"ZX":
        return None
    return Process(pid, int(fields[1]), head.partition(b"(")[2].decode(errors="replace"), int(fields[19]))


def is_alive(pid: int | None, birth: str | None) -> bool:
    found = process(pid) if pid else None
    return found is not None and found.birth == birth


def arguments(pid: int) -> list[str]:
    return os.fsdecode(_read(pid, "cmdline")).split("\0")[:-1]


def environment(pid: int) -> bytes:
    """As the process was started with it."""
    return _read(pid, "environ")


def has_variable(pid: int, name: str, value: str) -> bool:
    """Whether the process was started with this in its environment."""
    return os.fsencode(f"\0{name}={value}\0") in b"\0" + environment(pid)


def lineage(pid: int) -> Iterator[Process]:
    """The process, its parent, and so on up."""
    while found := process(pid):
        yield found
        pid = found.parent


def processes() -> list[Process]:
    return [found for entry in os.listdir("/proc") if entry.isdigit() and (found := process(int(entry)))]


def descendants(pid: int, spare: Callable[[Process], bool]) -> list[Process]:
    """Everything below `pid`, less the spared processes and everything below those."""
    children = defaultdict(list)
    for each in processes():
        children[each.parent].append(each)
    found, parents = [], [pid]
    while parents:
        for child in children[parents.pop()]:
            if not spare(child):
                found.append(child)
                parents.append(child.pid)
    return found


def end_all(find: Callable[[], list[Process]], grace: float = 1) -> None:
    """Terminate, then kill, until `find` comes back empty, since the dying may still fork."""
    for ending in (signal.SIGTERM, *[signal.SIGKILL] * 10):
        if not (victims := find()):
            return
        for victim in victims:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.kill(victim.pid, ending)
        deadline = time.monotonic() + grace
        for victim in victims:
            wait_for_exit(victim.pid, deadline - time.monotonic())


@contextlib.contextmanager
def exit_descriptor(pid: int) -> Iterator[int]:
    """A descriptor that becomes readable when the process ends. Raises ProcessLookupError if it has."""
    descriptor = os.pidfd_open(pid) if hasattr(os, "pidfd_open") else _new_descriptor("syscall", _PIDFD_OPEN, pid, 0)
    try:
        yield descriptor
    finally:
        os.close(descriptor)


def readable_within(descriptor: int, seconds: float) -> bool:
    poller = select.poll()
    poller.register(descriptor, select.POLLIN)
    return bool(poller.poll(max(seconds, 0) * 1000))


def wait_for_exit(pid: int, timeout: float) -> bool:
    with contextlib.suppress(ProcessLookupError), exit_descriptor(pid) as descriptor:
        return readable_within(descriptor, timeout)
    return True


def become_subreaper() -> None:
    """Adopt orphaned descendants, so that none can escape by detaching."""
    if libc := _libc():
        libc.prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)


def give_back_large_blocks() -> None:
    """Or glibc keeps them for each thread that has freed one, such as Python's table of interned strings."""
    if mallopt := getattr(_libc(), "mallopt", None):  # musl has none, and needs none.
        mallopt(_M_MMAP_THRESHOLD, 512 * 1024)
        mallopt(_M_TRIM_THRESHOLD, 1024 * 1024)


def has_private_network() -> bool:
    """Whether this process was put in a network namespace that an ancestor is not in."""
    own = os.readlink("/proc/self/ns/net")
    for ancestor in lineage(os.getppid()):
        with contextlib.suppress(OSError):
            if os.readlink(f"/proc/{ancestor.pid}/ns/net") != own:
                return True
    return False


@functools.cache
def pid_namespace() -> str:
    return os.readlink("/proc/self/ns/pid")


@functools.cache
def pid_domain() -> str:
    """Names the machine and the namespace in which this process's pids hold."""
    machine = Path("/etc/machine-id")
    return f"linux:{machine.read_text().strip() if machine.exists() else ''}:{pid_namespace()}"


def umask() -> int:
    """Read without setting it, which another thread could notice."""
    return int(Path("/proc/self/status").read_bytes().partition(b"Umask:")[2].split()[0], 8)


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """The pid and uid at the other end of a Unix socket, as the kernel knows them."""
    pid, uid, _ = struct.unpack("iII", connection.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))
    return pid, uid


def lock_holder(path: Path) -> int | None:
    """The pid that holds a `lockf` lock on the file; 0 if it is in another pid namespace."""
    with contextlib.suppress(FileNotFoundError), path.open("rb") as file:
        kind, *_, pid = _FLOCK.unpack(fcntl.fcntl(file, fcntl.F_GETLK, _FLOCK.pack(fcntl.F_WRLCK, 0, 0, 0, 0)))
        return None if kind == fcntl.F_UNLCK else int(pid)
    return None


def has_deleted_file_open(pid: int, path: Path) -> bool:
    deleted = f"{os.path.realpath(path)} (deleted)"
    with contextlib.suppress(OSError):
        for entry in os.listdir(f"/proc/{pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(f"/proc/{pid}/fd/{entry}") == deleted:
                    return True
    return False


@contextlib.contextmanager
def short_path(path: Path) -> Iterator[str]:
    """Another name for `path` that fits in a socket address, however deep its folder is."""
    folder = os.open(path.parent, os.O_PATH | os.O_DIRECTORY)
    try:
        yield f"/proc/self/fd/{folder}/{path.name}"
    finally:
        os.close(folder)


def memory_file() -> TextIO:
    """A file that touches no disk, for handing secrets to a child."""
    if hasattr(os, "memfd_create"):
        return open(os.memfd_create("agyd"), "w+")
    return open(_new_descriptor("memfd_create", b"agyd", _MFD_CLOEXEC), "w+")


class FolderWatch:
    """A descriptor that becomes readable when something in the watched folders changes."""

    def __init__(self) -> None:
        from inotify_simple import INotify, flags

        self._inotify = INotify(nonblocking=True)
        self._mask = flags.CREATE | flags.MODIFY | flags.MOVED_TO | flags.MOVED_FROM | flags.DELETE
        self._folders: dict[int, Path] = {}

    def fileno(self) -> int:
        return int(self._inotify.fileno())

    def add(self, folder: Path) -> None:
        """Watch `folder` or, until it exists and is added again, its nearest ancestor."""
        nearest = next(each for each in (folder, *folder.parents) if each.is_dir())
        self._folders[self._inotify.add_watch(nearest, self._mask)] = nearest

    def changed(self) -> set[Path]:
        events = self._inotify.read(timeout=0)
        return {self._folders[event.wd] / event.name for event in events if event.wd in self._folders}

    def close(self) -> None:
        self._inotify.close()
