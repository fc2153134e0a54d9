"""Starts a holder, borrows its pid for sockets, and reaps it."""

import contextlib
import errno
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path
from typing import NamedTuple

import anyio

from agyd.bridge import relaying_holder
from agyd.bridge.relaying_holder import ACCEPT, LISTEN, PEER, WRITTEN
from agyd.core import native_client
from agyd.core.threads import in_thread
from agyd.system import PORTABLE, os_api, sockets

_IN_PYTHON = [sys.executable, "-I", "-S", str(Path(__file__).with_name("holder_program.py"))]
_RELAY = [sys.executable, "-E", "-P", "-m", relaying_holder.__name__]
_PATIENCE, _WRITING_TIME = 10, 5


class PeerConnection(NamedTuple):
    connection: socket.socket
    pid: int  # Of the other product's process, as is `uid`.
    uid: int


class Holder:
    """Has a child process listen and connect for the daemon, so that other products see that child's pid."""

    def __init__(self, child: subprocess.Popen[bytes], channel: socket.socket) -> None:
        if (process := os_api.process(child.pid)) is None:
            raise ProcessLookupError(errno.ESRCH, "a holder ended as it started")
        self.process = process
        self._child = child
        self._channel = channel
        self._lock = anyio.Lock()

    async def listen(self, listener: socket.socket, path: Path) -> None:
        path.unlink(missing_ok=True)  # It is named for this pid, so whoever left it is dead.
        listener.bind(str(path))
        path.chmod(0o600)
        await self._lend(listener, LISTEN)

    async def accept(self, listener: socket.socket) -> PeerConnection:
        connection = await sockets.accept(listener)
        return PeerConnection(connection, *os_api.peer_of(connection))

    async def stop_listening(self, path: Path) -> None:
        """Refuse new connections. On return, those that were made have been accepted or are in the listener's queue."""
        with contextlib.suppress(OSError):
            path.unlink()

    async def write(self, path: str, data: bytes) -> None:
        """Write to a socket on a connection of its own, and return once the listener has taken it all."""
        link = await self._connect(os.fsencode(path))
        with link.connection, anyio.fail_after(_WRITING_TIME):
            if link.uid != os.getuid():
                raise PermissionError("another user listens there")
            await self._send(link.connection, data)

    async def _connect(self, path: bytes) -> PeerConnection:
        with socket.socket(socket.AF_UNIX) as connection:
            await self._lend(connection, path)
            return PeerConnection(connection.dup(), *os_api.peer_of(connection))

    async def _send(self, connection: socket.socket, data: bytes) -> None:
        await sockets.send(connection, data)

    async def _lend(self, lent: socket.socket, request: bytes) -> None:
        lent.setblocking(False)
        async with self._lock:
            answer = b""
            try:
                with anyio.move_on_after(_PATIENCE), contextlib.suppress(anyio.ClosedResourceError):
                    socket.send_fds(self._channel, [request], [lent.fileno()])
                    answer = await sockets.receive(self._channel)
            finally:
                if not answer:  # A late answer would be taken for the next request's.
                    self._child.kill()
        if code := answer[0] if answer else errno.ESRCH:
            raise OSError(code, os.strerror(code))

    async def ended(self) -> None:
        with contextlib.suppress(OSError), os_api.exit_descriptor(self.process.pid) as descriptor:
            await anyio.wait_readable(descriptor)


class Relay(Holder):
    """Drives a holder that keeps the real connections and relays their bytes, as macOS requires."""

    async def accept(self, listener: socket.socket) -> PeerConnection:
        while True:
            try:
                return await self._open(ACCEPT)
            except OSError:  # Out of descriptors, or the holder has ended and is about to be replaced.
                await anyio.sleep(0.5)

    async def stop_listening(self, path: Path) -> None:
        """Be the last to connect, and wait to be hung up on. The relay may have accepted one and not yet said so."""
        with contextlib.suppress(OSError), socket.socket(socket.AF_UNIX) as last:
            last.setblocking(False)
            try:
                last.connect(str(path))
            finally:
                await super().stop_listening(path)
            last.shutdown(socket.SHUT_WR)
            await sockets.receive(last)

    async def _connect(self, path: bytes) -> PeerConnection:
        with anyio.fail_after(_PATIENCE):
            return await self._open(path)

    async def _open(self, request: bytes) -> PeerConnection:
        ours, theirs = socket.socketpair()
        with ours:
            with theirs:
                await self._lend(theirs, request)
            ours.setblocking(False)
            if len(peer := await sockets.receive(ours, PEER.size)) < PEER.size:
                raise ConnectionResetError
            return PeerConnection(ours.dup(), *PEER.unpack(peer))

    async def _send(self, connection: socket.socket, data: bytes) -> None:
        await sockets.send(connection, data)
        connection.shutdown(socket.SHUT_WR)
        if await sockets.receive(connection) != WRITTEN:
            raise ConnectionResetError("it closed the connection")


def _program() -> list[str]:
    if PORTABLE:
        return _RELAY
    return [native, "--holder"] if (native := native_client.native()) else _IN_PYTHON


@contextlib.asynccontextmanager
async def holder() -> AsyncIterator[Holder]:
    ours, theirs = socket.socketpair()

    def start() -> subprocess.Popen[bytes]:
        with theirs:
            argv, quiet = _program(), subprocess.DEVNULL
            return subprocess.Popen(argv, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, start_new_session=True)

    with ours, theirs:
        ours.setblocking(False)
        child = await in_thread(start)
        try:
            yield (Relay if PORTABLE else Holder)(child, ours)
        finally:
            anyio.notify_closing(ours)
            child.kill()
            with anyio.CancelScope(shield=True):
                await in_thread(child.wait)
