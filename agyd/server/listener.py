"""This module opens the daemon's listening sockets, or takes the main one from systemd."""

import contextlib
import os
import socket
from collections.abc import Callable, Coroutine
from pathlib import Path

import anyio
import anyio.abc

from agyd.core.paths import Paths, private_folder
from agyd.protocol.errors import Conflict, StorageError
from agyd.system.sockets import accept, answers

_SYSTEMD_DESCRIPTOR = 3


def from_systemd() -> socket.socket | None:
    """Return the listening socket that systemd passed to this process, if it passed one."""
    pid, count = os.environ.pop("LISTEN_PID", None), os.environ.pop("LISTEN_FDS", None)
    if pid != str(os.getpid()) or count != "1":
        return None
    listener = socket.socket(fileno=_SYSTEMD_DESCRIPTOR)
    listener.set_inheritable(False)
    listener.setblocking(False)
    return listener


def notify_systemd(state: str) -> None:
    """Tell systemd of the daemon's state, if systemd started it."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            manager.sendto(state.encode(), "\0" + address[1:] if address[0] == "@" else address)


def bind(paths: Paths) -> socket.socket:
    """Listen at `paths.socket`, and replace a stale socket that is there.

    The caller holds the daemon's lock, so a socket that does not answer is stale.
    """
    path = paths.socket
    if path.parent == paths.runtime or not path.parent.exists():
        private_folder(path.parent)
    if path.is_symlink() and not paths.named_socket:  # A starter's, to where this folder's daemon listened.
        path.unlink()
    if answers(path):
        raise Conflict(f"a daemon with another state folder is listening at {path}. Stop it, or set AGYD_SOCKET.")
    if path.exists() and not path.is_socket() and path.stat().st_size:
        raise StorageError(f"{path} is not a socket, and was left alone. Move it, or set AGYD_SOCKET.")
    path.unlink(missing_ok=True)
    listener = socket.socket(socket.AF_UNIX)
    try:
        listener.bind(str(path))
    except OSError as error:
        listener.close()
        raise StorageError(f"cannot listen at {path}: {error}. Set AGYD_SOCKET to a short path of your own.") from None
    path.chmod(0o600)
    listener.listen(4096)
    listener.setblocking(False)
    return listener


async def accept_clients(
    listening: socket.socket,
    until_cancelled: anyio.CancelScope,
    serve: Callable[[socket.socket], Coroutine[None, None, None]],
    tasks: anyio.abc.TaskGroup,
) -> None:
    """Serve each client in a task of its own, which goes on after the socket is closed."""
    with listening, until_cancelled:
        while True:
            tasks.start_soon(serve, await accept(listening))


def inode_of(path: Path) -> int | None:
    with contextlib.suppress(OSError):
        return path.lstat().st_ino
    return None
