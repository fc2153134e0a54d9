"""Takes from a Python on Linux what it would lack on macOS. A .pth file has every process of a run load this.

psutil and watchdog may still use /proc and inotify, as they would use sysctl and kqueue. So may the few functions
of `agyd.system.linux` that have a twin in `darwin`, and agent-peer, which knows that it is on Linux.
"""

import errno
import os
import select
import socket
import sys

LONGEST_ADDRESS = 103
APPLES_OWN = ("/bin/", "/usr/bin/", "/sbin/", "/usr/sbin/")
ALLOWED = ("pid_namespace", "is_confined", "own_cgroup")  # The last does without its file, as it must on macOS.
MISSING = {
    os: "pidfd_open memfd_create pipe2 fdatasync eventfd posix_fallocate O_PATH O_TMPFILE sched_getaffinity",
    socket: "SOCK_NONBLOCK SOCK_CLOEXEC",
    select: "epoll",
}


def is_exempt(frame):
    while frame:
        module = frame.f_globals.get("__name__", "")
        if module.startswith(("psutil", "watchdog", "agent_peer")) or frame.f_code.co_name in ALLOWED:
            return True
        frame = frame.f_back
    return False


def refuse(event, arguments):
    if event in ("open", "os.listdir", "os.scandir", "os.readlink") and not isinstance(arguments[0], int | None):
        if os.fsdecode(arguments[0]).startswith("/proc") and not is_exempt(sys._getframe()):
            raise AssertionError(f"macOS has no {arguments[0]}")  # An OSError might be taken for a process's end.
    elif event in ("socket.bind", "socket.connect") and isinstance(arguments[1], str | bytes):
        if len(address := os.fsencode(arguments[1])) > LONGEST_ADDRESS:
            raise OSError("AF_UNIX path too long")
        assert not address.startswith((b"/proc", b"\0")), f"macOS has no {address}"
    elif event == "socket.__new__" and arguments[2] == socket.SOCK_SEQPACKET:
        raise OSError(errno.EPROTONOSUPPORT, "macOS has no SOCK_SEQPACKET")
    elif event == "ctypes.dlsym" and arguments[1] in ("prctl", "syscall", "memfd_create", "mallopt"):
        raise AttributeError(f"macOS has no {arguments[1]}")


def readlink(path, real=os.readlink, **how):
    refuse("os.readlink", [path])
    return real(path, **how)


def hide_environments():
    import psutil

    shown = psutil.Process.environ
    psutil.Process.environ = lambda process: {} if is_apples(process.exe()) else shown(process)


def is_apples(program):
    return program.startswith(APPLES_OWN) and "python" not in program


for module, names in MISSING.items():
    for name in names.split():
        vars(module).pop(name, None)
sys.modules["inotify_simple"] = None
sys.addaudithook(refuse)
os.readlink = readlink
if {"--detached", "agyd.workers.keeper"} & {*sys.orig_argv}:  # The tests must still find all that they have to end.
    hide_environments()
