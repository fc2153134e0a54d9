"""The typed Python client, blocking and async. Both start the daemon on first use and ride out a restart."""

import contextlib
import os
import socket
import subprocess
import sys
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Mapping
from typing import Any, Generic, ParamSpec, Self, TypeVar, cast, overload

from agyctl.exchange import CONFIRM, Exchange, Origin
from agyd.protocol import governor, mesh, workers
from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import DaemonUnreachable
from agyd.system import linux, sockets

P = ParamSpec("P")
R = TypeVar("R", bound=Reply)


class _Method(Generic[P, R]):
    """A method that takes a request's fields, so that each is declared once for both clients."""

    def __init__(self, request: Callable[P, Request[R]]) -> None:
        self._request = request

    @overload
    def __get__(self, client: None, owner: type) -> Self: ...
    @overload
    def __get__(self, client: "Client", owner: type) -> Callable[P, R]: ...
    @overload
    def __get__(self, client: "AsyncClient", owner: type) -> Callable[P, Awaitable[R]]: ...
    def __get__(self, client: "Client | AsyncClient | None", owner: type) -> Any:
        def method(*args: P.args, **kwargs: P.kwargs) -> object:
            assert client
            return client.call(self._request(*args, **kwargs))

        return self if client is None else method


class _BaseClient:
    launch = _Method(workers.Launch)
    converse = _Method(workers.Converse)
    wait_for_turn = _Method(workers.WaitForTurn)
    status = _Method(workers.Status)
    list_workers = _Method(workers.ListWorkers)
    read_turn = _Method(workers.ReadTurn)
    interrupt = _Method(workers.Interrupt)
    stop = _Method(workers.Stop)
    handoff = _Method(workers.Handoff)
    reclaim = _Method(workers.Reclaim)
    set_budget = _Method(workers.SetBudget)
    quota = _Method(workers.ReadQuota)
    listen = _Method(mesh.Listen)
    list_peers = _Method(mesh.ListPeers)
    prune = _Method(mesh.Prune)
    send = _Method(mesh.Send)
    wait = _Method(mesh.Wait)
    inbox = _Method(mesh.Inbox)
    post = _Method(mesh.Post)
    read_thread = _Method(mesh.ReadThread)
    leave_thread = _Method(mesh.LeaveThread)
    governor_report = _Method(governor.ReportGovernor)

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
        self._origin = Origin(env, cwd, conversation, for_agent)
        self._autostart = autostart
        self._idle: list[socket.socket] = []

    def close(self) -> None:
        while self._idle:
            self._idle.pop().close()

    def _take_idle(self) -> socket.socket | None:
        with contextlib.suppress(IndexError):
            return self._idle.pop()
        return None

    def _connect(self) -> socket.socket:
        path = self._origin.places.socket
        for _ in range(20):
            daemon = socket.socket(socket.AF_UNIX)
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
            if linux.peer_of(daemon)[1] == os.getuid():
                return daemon
            daemon.close()
            raise DaemonUnreachable(f"the socket {path} is another user's. Set AGYD_SOCKET to a path of your own.")
        raise DaemonUnreachable("the daemon keeps dying. Run `agyd` in a terminal to see why.")

    def _start_daemon(self) -> None:
        """Through a process of its own, so that the daemon is no child of the caller's."""
        argv = [sys.executable, "-E", "-P", "-m", "agyd", "--background"]
        started = subprocess.run(argv, env=self._origin.env, stdin=subprocess.DEVNULL, capture_output=True, text=True)
        if started.returncode:
            raise DaemonUnreachable(started.stderr.strip().removeprefix("agyd: "))

    def _release(self, daemon: socket.socket, exchange: Exchange) -> None:
        if exchange.ended:
            self._idle.append(daemon)
        else:
            daemon.close()


class Client(_BaseClient):
    """Several threads may share one."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def call(self, request: Request[R]) -> R:
        """The reply; an `AgydError` if the request is refused."""
        return list(self.stream(request))[-1]

    def stream(self, request: Request[R]) -> Generator[R, None, None]:
        """Each reply as it comes. Mail counts as read only once the loop asks for what follows it."""
        exchange = Exchange(self._origin, request)
        while not exchange.ended:
            idle = self._take_idle()
            daemon = idle or self._connect()
            try:
                daemon.sendall(exchange.opening())
                while not exchange.ended:
                    for item in exchange.feed(daemon.recv(65_536)):
                        if not item.interim:
                            yield cast(R, item.reply)
                        if item.confirm:
                            daemon.sendall(CONFIRM)
            except ConnectionError:
                self.close()
                exchange.note_loss(was_idle=idle is not None)
            finally:
                self._release(daemon, exchange)


class AsyncClient(_BaseClient):
    """Several tasks may share one. Cancelling a call ends its wait, and never the turn."""

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.close()

    async def call(self, request: Request[R]) -> R:
        """The reply; an `AgydError` if the request is refused."""
        return [reply async for reply in self.stream(request)][-1]

    async def stream(self, request: Request[R]) -> AsyncGenerator[R, None]:
        """Each reply as it comes. Mail counts as read only once the loop asks for what follows it."""
        exchange = Exchange(self._origin, request)
        while not exchange.ended:
            idle = self._take_idle()
            daemon = idle or await self._connect_in_thread()
            try:
                daemon.setblocking(False)
                await sockets.send(daemon, exchange.opening())
                while not exchange.ended:
                    for item in exchange.feed(await sockets.receive(daemon)):
                        if not item.interim:
                            yield cast(R, item.reply)
                        if item.confirm:
                            await sockets.send(daemon, CONFIRM)
            except ConnectionError:
                self.close()
                exchange.note_loss(was_idle=idle is not None)
            finally:
                self._release(daemon, exchange)

    async def _connect_in_thread(self) -> socket.socket:
        """A thread cannot be cancelled, so a socket that comes after its caller has gone is closed."""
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
