"""This module answers one client: it reads frames, and sends each handler's replies back."""

import asyncio
import contextlib
import dataclasses
import logging
import math
import os
import socket
import time
from collections.abc import Awaitable, Callable, Iterator
from typing import NamedTuple, TypeVar

import anyio
import anyio.lowlevel
import msgspec

from agyd import __version__
from agyd.cli import parsing
from agyd.cli.invocation import Invocation, Screen, Shown
from agyd.coordination.hooks import Hooks
from agyd.core.calls import HANDED_OVER, Call, Caller, Routes, answer
from agyd.core.wakeups import Wakeup
from agyd.protocol import frames
from agyd.protocol.base import Reply, Request, time_limit
from agyd.protocol.errors import AgydError, ProtocolError
from agyd.protocol.frames import Do, Instruction
from agyd.system import os_api, sockets

log = logging.getLogger(__name__)

F = TypeVar("F")

_greeting = msgspec.msgpack.Decoder(frames.Greeting)


Admit = Callable[[Caller], Caller]  # Turns what a client claims into who the daemon takes it to be, or refuses it.


class Services(NamedTuple):
    """What a connection needs from the rest of the daemon."""

    routes: Routes
    hooks: Hooks
    identify: Callable[[Caller], str]
    check_ledger: Callable[[], None]


async def serve(client: socket.socket, services: Services, admit: Admit) -> None:
    """Answer one client until it leaves. Its faults, and the daemon's own bugs, end this connection and no other."""
    with client:
        pid, uid = os_api.peer_of(client)
        if uid != os.getuid():
            return
        try:
            # When the client goes, whatever is waiting on its behalf is cancelled.
            with anyio.CancelScope() as scope, _incoming(client, scope.cancel) as next_body:
                connection = Connection(client, pid, next_body, services, admit)
                while await connection.answer_next():
                    pass
        except* ConnectionError:
            pass
        except* Exception:
            log.exception("a connection failed")


@contextlib.contextmanager
def _incoming(client: socket.socket, gone: Callable[[], None]) -> Iterator[Callable[[], Awaitable[bytes]]]:
    """Yield a function that waits for the next frame's body, and call `gone` when the client leaves.

    It reads in a callback of the loop, because a task and a stream would cost more than most calls do.
    """
    loop, buffer, arrived = asyncio.get_running_loop(), frames.FrameBuffer(frames.MAX_CLIENT_FRAME), Wakeup()

    def read() -> None:
        try:
            data = client.recv(65_536)
        except BlockingIOError:
            return
        except OSError:
            data = b""
        buffer.feed(data)
        arrived.notify()
        if not data or len(buffer) > 2 * frames.MAX_CLIENT_FRAME:  # No client of ours sends ahead.
            loop.remove_reader(client.fileno())
            gone()

    async def next_frame() -> bytes:
        while (body := buffer.pop()) is None:
            await arrived.wait()
        return body

    loop.add_reader(client.fileno(), read)
    try:
        yield next_frame
    finally:
        loop.remove_reader(client.fileno())


class Connection:
    """Reads a client's frames, runs the handler for each request, and replies in the form that the client takes."""

    def __init__(
        self,
        client: socket.socket,
        pid: int,
        next_body: Callable[[], Awaitable[bytes]],
        services: Services,
        admit: Admit,
    ) -> None:
        self._socket = client
        self._pid = pid
        self._next_body = next_body
        self._services = services
        self._admit = admit

    async def expect(self, kind: type[F]) -> F:
        """Return the next frame, or raise `ProtocolError` if it is of another kind."""
        if not isinstance(frame := frames.decode(frames.from_client, await self._next_body()), kind):
            raise ProtocolError(f"expected a {kind.__name__} frame. Use agyctl or its Python client.")
        return frame

    async def send(self, *outgoing: Instruction | frames.Item | frames.End) -> None:
        await sockets.send(self._socket, b"".join(map(frames.encode, outgoing)))

    async def answer_next(self) -> bool:
        """Answer one opening frame, and return whether the connection can take another."""
        greeting = None
        try:
            body = await self._next_body()
            greeting = frames.decode(_greeting, body)
            spoken = frames.CALL_VERSION if greeting.tag == frames.Call.__struct_config__.tag else frames.VERSION
            if greeting.version != spoken:
                raise ProtocolError(
                    f"the running daemon ({__version__}) speaks protocol {spoken}, and this client "
                    f"speaks {greeting.version}. Run `agyctl daemon restart`; running turns go on."
                )
            match frames.decode(frames.from_client, body):
                case frames.Call() as call:
                    await self._call(call)
                    return True
                case frames.Command() as command:
                    await self._command(command)
                case frames.Hook() as hook:
                    await self._hook(hook)
        except ProtocolError as error:
            is_thin = greeting is not None and greeting.tag == frames.Command.__struct_config__.tag
            await self.send(*(_failure(error) if is_thin else [frames.End(error.code, str(error))]))
        return False

    async def _run(self, request: Request[Reply], call: Call) -> Reply | None:
        if (handler := self._services.routes.get(type(request))) is None:
            raise ProtocolError(
                f"the running daemon ({__version__}) does not serve {type(request).__name__}. "
                "If agyd was upgraded, run `agyctl daemon restart`."
            )
        self._services.check_ledger()
        return await answer(handler, request, call)

    def _began(self, opening: frames.Call | frames.Command) -> float:
        return time.monotonic() - opening.elapsed_ms / 1000

    async def _call(self, opening: frames.Call) -> None:
        claimed = Caller(
            self._pid,
            _text(opening.cwd),
            opening.env,
            opening.umask,
            opening.conversation,
            transient=opening.for_agent,
            is_agent=opening.for_agent,
        )
        try:
            caller, began = self._admit(claimed), self._began(opening)
            call = _TypedCall(opening.id, caller, self._services.identify, began, opening.bookmark, self)
            reply = await self._run(opening.request, call)
        except AgydError as error:
            await self.send(frames.End(error.code, str(error)))
        else:
            await self.send(*([frames.Item(reply)] if reply else []), frames.End())

    async def _command(self, opening: frames.Command) -> None:
        claimed = Caller(self._pid, _text(opening.cwd), opening.env, opening.umask)
        try:
            if (invocation := parsing.parse(opening.argv)) is None:
                await self.send(Instruction(Do.RUN_LOCALLY))
                return
            caller = self._admit(claimed)
            if invocation.text_from is not None:
                await self.send(Instruction(Do.SEND_INPUT, invocation.text_from.encode()))
                invocation = parsing.with_text(invocation, (await self.expect(frames.Input)).data)
            screen = Screen.of(opening.terminals, claimed.env)
            began = self._began(opening)
            call = _CommandCall(
                opening.id, caller, self._services.identify, began, opening.bookmark, self, invocation, screen
            )
            if limit := time_limit(invocation.request):
                await self.send(Instruction(Do.KEEP_WAITING, b"%d" % math.ceil(limit * 1000)))
            reply = await self._run(parsing.for_screen(invocation.request, screen), call)
        except AgydError as error:
            await self.send(*_failure(error, opening.argv))
        else:
            await self.send(*(call.show(reply) if reply else []), Instruction(Do.EXIT, b"%d" % call.exit_code))

    async def _hook(self, opening: frames.Hook) -> None:
        """Answer a hook. On a fault the connection just ends, and the shim lets the call through."""
        with contextlib.suppress(AgydError):
            self._services.check_ledger()
            caller = self._admit(Caller(self._pid, "", opening.env))
            await self._services.hooks.handle(_text(opening.event), opening.payload, caller, _Shim(self))


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _failure(error: AgydError, argv: bytes = b"") -> list[Instruction]:
    shown = parsing.show_error(error, _text(argv).split("\0"))
    return [*_printing(shown), Instruction(Do.EXIT, b"%d" % shown.code)]


def _printing(shown: Shown) -> list[Instruction]:
    texts = (Do.PRINT_IF_INTERRUPTED, shown.if_interrupted), (Do.PRINT, shown.out), (Do.PRINT_ERROR, shown.err)
    return [Instruction(do, f"{text}\n".encode()) for do, text in texts if text]


@dataclasses.dataclass
class _TypedCall(Call):
    """A call from the Python client, which takes the replies as they are."""

    connection: Connection

    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        await self.connection.send(frames.Item(reply, interim, bookmark=bookmark))
        await anyio.lowlevel.checkpoint()

    async def hand_over(self, reply: Reply) -> None:
        await self.connection.send(frames.Item(reply, confirm=True, bookmark=HANDED_OVER))
        await self.connection.expect(frames.Confirm)


@dataclasses.dataclass
class _CommandCall(Call):
    """A call from agyctl, which is sent each reply as text to print."""

    connection: Connection
    invocation: Invocation
    screen: Screen
    exit_code: int = 0

    def show(self, reply: Reply, *, interim: bool = False) -> list[Instruction]:
        """Return the instructions that print a reply, and remember the exit code of a final one."""
        shown = self.invocation.render(reply, self.screen, interim=interim)
        if not interim:
            self.exit_code = shown.code
        return _printing(shown)

    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        marks = [Instruction(Do.BOOKMARK, b"%d" % bookmark)] if bookmark else []
        await self.connection.send(*self.show(reply, interim=interim), *marks)
        await anyio.lowlevel.checkpoint()

    async def hand_over(self, reply: Reply) -> None:
        mark = Instruction(Do.BOOKMARK, b"%d" % HANDED_OVER)
        await self.connection.send(*self.show(reply), mark, Instruction(Do.CONFIRM))
        await self.connection.expect(frames.Confirm)


class _Shim:
    """Lets a hook's handler talk to the shim that the agent is running."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def answer(self, output: bytes) -> None:
        await self._connection.send(Instruction(Do.PRINT, output))
        await self._connection.expect(frames.Confirm)

    async def keep_waiting(self) -> None:
        await self._connection.send(Instruction(Do.KEEP_WAITING))
