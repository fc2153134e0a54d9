"""This is the typed Python client, blocking and async. Both start the daemon on first use and survive its restart."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import AsyncGenerator, Callable, Generator, Mapping
from typing import Self, TypeVar, cast

import anyio

from agyctl import entry
from agyctl.exchange import CONFIRM, ClientContext, Exchange
from agyctl.methods import AwaitedMethods, BlockingMethods
from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import DaemonUnreachable
from agyd.system import os_api, sockets

R = TypeVar("R", bound=Reply)

_CHUNK = 65_536


class _BaseClient:
    """Keeps the connections that the blocking and the async client both need."""

    def __init__(
        self,
        env: Mapping[str, str] | None = None,
        cwd: str | os.PathLike[str] | None = None,
        *,
        conversation: str | None = None,
        for_agent: bool = False,
        autostart: bool = True,
    ) -> None:
        """`env` and `cwd` default to this process's. They choose the daemon, and are what workers get.

        With `for_agent`, the caller is the agent that started this process, and never `user`.
        """
        self._context = ClientContext(env, cwd, conversation, for_agent)
        self._autostart = autostart
        self._idle: list[socket.socket] = []
        self._path = b""  # Of the socket that it last connected to.

    def close(self) -> None:
        """Close its idle connections. Workers go on, and the client can be used again."""
        while self._idle:
            self._idle.pop().close()

    def _take_idle(self) -> socket.socket | None:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        return None

    def _connect(self) -> socket.socket:
        for _ in range(20):
            path, daemon = self._context.paths.socket, socket.socket(socket.AF_UNIX)
            daemon.settimeout(entry.PATIENCE)
            try:
                daemon.connect(str(path))
            except OSError as error:
                daemon.close()
                if not (self._autostart and isinstance(error, FileNotFoundError | ConnectionRefusedError)):
                    raise DaemonUnreachable(
                        f"cannot reach agyd at {path}: {error}. Run `agyctl daemon start`."
                    ) from None
                self._start_daemon()
                continue
            if os_api.peer_of(daemon)[1] == os.getuid():
                self._path = bytes(path)
                return daemon
            daemon.close()
            raise DaemonUnreachable(f"the socket {path} is another user's. Set AGYD_SOCKET to a path of your own.")
        raise DaemonUnreachable("the daemon keeps dying. Run `agyd` in a terminal to see why.")

    def _start_daemon(self) -> None:
        """Start the daemon through a process of its own, so that it is no child of the caller's."""
        started = subprocess.run(
            entry.START_DAEMON, env=self._context.env, stdin=subprocess.DEVNULL, capture_output=True, text=True
        )
        if started.returncode:
            raise DaemonUnreachable(started.stderr.strip().removeprefix("agyd: "))

    def _release(self, daemon: socket.socket, exchange: Exchange) -> None:
        if exchange.ended:
            self._idle.append(daemon)
        else:
            daemon.close()


class Client(_BaseClient, BlockingMethods):
    """Drives a team through the daemon, which it starts if need be. Several threads may share one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, request: Request[R]) -> R:
        """Return the request's reply, or raise an `AgydError` if it is refused."""
        return list(self.stream(request))[-1]

    def stream(
        self, request: Request[R], on_progress: Callable[[Reply], None] = lambda news: None
    ) -> Generator[R, None, None]:
        """Yield each reply as it comes. Mail counts as read only once the loop asks for what follows it."""
        exchange = Exchange(self._context, request)
        while not exchange.ended:
            idle = self._take_idle()
            daemon = idle or self._connect()
            try:
                daemon.sendall(exchange.opening())
                while not exchange.ended:
                    for item in exchange.feed(entry.receive_or_probe(daemon, _CHUNK, self._path, *exchange.timing)):
                        if item.interim:
                            on_progress(item.reply)
                        else:
                            yield cast(R, item.reply)
                        if item.confirm:
                            daemon.sendall(CONFIRM)
            except TimeoutError:
                raise DaemonUnreachable(entry.FROZEN) from None
            except ConnectionError:
                self.close()
                exchange.note_loss(was_idle=idle is not None)
            finally:
                self._release(daemon, exchange)


class AsyncClient(_BaseClient, AwaitedMethods):
    """Works as `Client` does, but is awaited.

    Several tasks may share one. Cancelling a call ends its wait, and never the turn.
    """

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def call(self, request: Request[R]) -> R:
        """Return the request's reply, or raise an `AgydError` if it is refused."""
        return [reply async for reply in self.stream(request)][-1]

    async def stream(self, request: Request[R]) -> AsyncGenerator[R, None]:
        """Yield each reply as it comes. Mail counts as read only once the loop asks for what follows it."""
        exchange = Exchange(self._context, request)
        while not exchange.ended:
            idle = self._take_idle()
            daemon = idle or await self._connect_in_thread()
            try:
                daemon.setblocking(False)
                with anyio.fail_after(entry.PATIENCE):
                    await sockets.send(daemon, exchange.opening())
                while not exchange.ended:
                    for item in exchange.feed(await self._receive_or_probe(daemon, *exchange.timing)):
                        if not item.interim:
                            yield cast(R, item.reply)
                        if item.confirm:
                            await sockets.send(daemon, CONFIRM)
            except TimeoutError:
                raise DaemonUnreachable(entry.FROZEN) from None
            except ConnectionError:
                self.close()
                exchange.note_loss(was_idle=idle is not None)
            finally:
                self._release(daemon, exchange)

    async def _receive_or_probe(self, daemon: socket.socket, began: float, limit: float) -> bytes:
        """Receive the next bytes, and probe a silent daemon as `entry.receive_or_probe` does."""
        while True:
            quiet, patience = entry.probe_timing(time.monotonic() - began, limit)
            if await sockets.readable_within(daemon.fileno(), quiet):
                return await sockets.receive(daemon)
            with contextlib.closing(entry.probe(self._path)) as asked:
                answered = await sockets.readable_within(asked.fileno(), patience)
            if not answered and not await sockets.readable_within(daemon.fileno(), entry.QUIET):
                raise TimeoutError

    async def _connect_in_thread(self) -> socket.socket:
        """Connect without blocking the loop. A socket that comes after its caller was cancelled is closed."""
        import asyncio  # Not at the top, where the blocking client and the local commands would pay for it.

        def close_unclaimed(connecting: asyncio.Future[socket.socket]) -> None:
            if not connecting.exception():
                connecting.result().close()

        connecting = asyncio.get_running_loop().run_in_executor(None, self._connect)
        try:
            return await asyncio.shield(connecting)
        except asyncio.CancelledError:
            connecting.add_done_callback(close_unclaimed)
            raise
