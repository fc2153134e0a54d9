"""This module holds all that only a Mac can run. It follows Apple's manuals; `agyctl doctor` tries each call."""

import contextlib
import errno
import fcntl
import os
import re
import select
import socket
import struct
import sys
import time
from collections.abc import Iterator

import psutil

from agyd.system.environment import CONFINED_MARKER
from agyd.system.process import Process

assert sys.platform == "darwin"

_SOL_LOCAL, _LOCAL_PEERCRED, _LOCAL_PEERPID = 0, 1, 2  # <sys/un.h>
_XUCRED = struct.Struct("4xI68x")  # <sys/ucred.h>: version, uid, groups.
_FLOCK = struct.Struct("qqihh")  # <sys/fcntl.h>: start, length, pid, type, whence.

START_STAMP = re.compile(r"\w{3} \w{3} [ \d]\d [\d:]{8} \d{4}")


def start_stamp(process: Process) -> str:
    """Return the start time as Claude Code and agent-peer record it: `ps -o lstart=` with LC_ALL=C and TZ=UTC."""
    return time.asctime(time.gmtime(process.ticks // 100))


def pid_domain() -> str:
    return "darwin"


pid_namespace = pid_domain


def peer_of(connection: socket.socket) -> tuple[int, int]:
    """Return the pid and uid at the other end of a Unix socket. The pid is its last user's, or 0 once closed."""
    (uid,) = _XUCRED.unpack(connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERCRED, _XUCRED.size))
    with contextlib.suppress(OSError):
        return connection.getsockopt(_SOL_LOCAL, _LOCAL_PEERPID), uid
    return 0, uid


def confinement_mark() -> int:
    raise OSError("only Linux marks a process by a limit")


def is_confined(pid: int) -> bool:
    """Return whether the process was started with the variable that marks a confined one."""
    with contextlib.suppress(psutil.Error):
        return CONFINED_MARKER in psutil.Process(pid).environ()
    return False


def conflicting_lock(descriptor: int) -> tuple[int, int]:
    """Return the type of the lock that another process holds on the file, and that process's pid."""
    _, _, pid, kind, _ = _FLOCK.unpack(fcntl.fcntl(descriptor, fcntl.F_GETLK, _FLOCK.pack(0, 0, 0, fcntl.F_WRLCK, 0)))
    return kind, pid


@contextlib.contextmanager
def exit_descriptor(pid: int) -> Iterator[int]:
    """Yield a kqueue that becomes readable when the process ends."""
    with contextlib.closing(select.kqueue()) as queue:
        queue.control([select.kevent(pid, select.KQ_FILTER_PROC, select.KQ_EV_ADD, select.KQ_NOTE_EXIT)], 0)
        yield queue.fileno()


def sync_data(descriptor: int) -> None:
    """Flush the file past the drive's cache. Some file systems offer only a plain fsync, which stops short of that."""
    try:
        fcntl.fcntl(descriptor, fcntl.F_FULLFSYNC)
    except OSError as error:
        if error.errno not in (errno.ENOTSUP, errno.ENOTTY, errno.EINVAL):
            raise
        os.fsync(descriptor)
