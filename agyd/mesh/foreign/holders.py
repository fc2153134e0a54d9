"""The daemon's side of a holder: starting it, borrowing its pid, and reaping it."""

import contextlib
import errno
import os
import socket
import subprocess
import sys
from collections.abc import AsyncIterator
from pathlib import Path

import anyio
import anyio.to_thread

from agyd.system import kernel, sockets

_PROGRAM = [sys.executable, "-I", "-S", str(Path(__file__).with_name("holder_program.py"))]
_PATIENCE = 10


class Holder:
    def __init__(self, child: subprocess.Popen[bytes], channel: socket.socket) -> None:
        if (process := kernel.process(child.pid)) is None:
            raise ProcessLookupError(errno.ESRCH, "a holder ended as it started")
        self.process = process
        self._child = child
        self._channel = channel
        self._turn = anyio.Lock()

    async def listen(self, listener: socket.socket, path: Path) -> None:
        path.unlink(missing_ok=True)  # It is named for this pid, so whoever left it is dead.
        listener.bind(str(path))
        path.chmod(0o600)
        await self._lend(listener, b"\0")

    async def connect(self, connection: socket.socket, path: str) -> None:
        await self._lend(connection, os.fsencode(path))

    async def _lend(self, lent: socket.socket, request: bytes) -> None:
        lent.setblocking(False)
        async with self._turn:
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
        with contextlib.suppress(OSError), kernel.exit_descriptor(self.process.pid) as descriptor:
            await anyio.wait_readable(descriptor)


@contextlib.asynccontextmanager
async def holder() -> AsyncIterator[Holder]:
    ours, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)

    def start() -> subprocess.Popen[bytes]:
        with theirs:
            quiet = subprocess.DEVNULL
            return subprocess.Popen(_PROGRAM, stdin=theirs.fileno(), stdout=quiet, stderr=quiet, start_new_session=True)

    with ours, theirs:
        ours.setblocking(False)
        child = await anyio.to_thread.run_sync(start)
        try:
            yield Holder(child, ours)
        finally:
            anyio.notify_closing(ours)
            child.kill()
            with anyio.CancelScope(shield=True):
                await anyio.to_thread.run_sync(child.wait)
