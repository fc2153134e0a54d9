"""This module answers one client: it reads frames, and sends each handler's replies back."""

import contextlib
import dataclasses
import logging
import math
import os
import socket
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import anyio
import anyio.lowlevel
import msgspec

from agyd import __version__
from agyd.cli import parsing
from agyd.cli.invocation import Invocation, Screen, Shown
from agyd.coordination.hooks import Hooks
from agyd.core.calls import Call, Caller, Routes, answer
from agyd.protocol import frames
from agyd.protocol.base import Reply, Request, time_limit
from agyd.protocol.errors import AgydError, ProtocolError, StorageError
from agyd.protocol.frames import Do, Instruction
from agyd.server.incoming import incoming
from agyd.system import os_api, sockets

log = logging.getLogger(__name__)

F = TypeVar("F")

_greeting = msgspec.msgpack.Decoder(frames.Greeting)


class Services(NamedTuple):
    routes: Routes
    hooks: Hooks
    identify: Callable[[Caller], str]
    check_ledger: Callable[[], None]


class Connection:
    def __init__(self, client: socket.socket, services: Services) -> None:
        self._socket = client
        self._services = services

    async def serve(self) -> None:
        """A client's faults, and our own bugs, end this connection and nothing else."""
        with self._socket:
            self._pid, uid = os_api.peer_of(self._socket)
            if uid != os.getuid():
                return
            try:
                # When the client goes, whatever is waiting on its behalf is cancelled.
                with anyio.CancelScope() as scope, incoming(self._socket, scope.cancel) as self._next_body:
                    while await self._answer_next():
                        pass
            except* ConnectionError:
                pass
            except* Exception:
                log.exception("a connection failed")

    async def expect(self, kind: type[F]) -> F:
        """Return the next frame, or raise `ProtocolError` if it is of another kind."""
        if not isinstance(frame := frames.decode(frames.from_client, await self._next_body()), kind):
            raise ProtocolError(f"expected a {kind.__name__} frame. Use agyctl or its Python client.")
        return frame

    async def send(self, *outgoing: Instruction | frames.Item | frames.End) -> None:
        await sockets.send(self._socket, b"".join(map(frames.encode, outgoing)))

    async def _answer_next(self) -> bool:
        """Whether the connection can take another call."""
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
        caller = Caller(self._pid, _text(opening.cwd), opening.env, opening.umask, opening.conversation)
        caller.transient = caller.is_agent = opening.for_agent
        call = _TypedCall(opening.id, caller, self._services.identify, self._began(opening), opening.bookmark, self)
        try:
            reply = await self._run(opening.request, call)
        except AgydError as error:
            await self.send(frames.End(error.code, str(error)))
        else:
            await self.send(*([frames.Item(reply)] if reply else []), frames.End())

    async def _command(self, opening: frames.Command) -> None:
        caller = Caller(self._pid, _text(opening.cwd), opening.env, opening.umask)
        try:
            if (plan := parsing.parse(opening.argv)) is None:
                await self.send(Instruction(Do.RUN_LOCALLY))
                return
            if plan.text_from is not None:
                await self.send(Instruction(Do.SEND_INPUT, plan.text_from.encode()))
                plan = parsing.with_text(plan, (await self.expect(frames.Input)).data)
            screen = Screen.of(opening.terminals, caller.env)
            began = self._began(opening) if opening.elapsed_ms else time.monotonic()
            call = _CommandCall(
                opening.id, caller, self._services.identify, began, opening.bookmark, self, plan, screen
            )
            if limit := time_limit(plan.request):
                await self.send(Instruction(Do.KEEP_WAITING, b"%d" % math.ceil(limit * 1000)))
            reply = await self._run(parsing.for_screen(plan.request, screen), call)
        except AgydError as error:
            await self.send(*_failure(error, opening.argv))
        else:
            await self.send(*(call.show(reply) if reply else []), Instruction(Do.EXIT, b"%d" % call.exit_code))

    async def _hook(self, opening: frames.Hook) -> None:
        """On a fault the connection just ends, and the shim lets the call through."""
        with contextlib.suppress(StorageError):
            self._services.check_ledger()
            caller = Caller(self._pid, "", opening.env)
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
        await self.connection.send(frames.Item(reply, confirm=True))
        await self.connection.expect(frames.Confirm)


@dataclasses.dataclass
class _CommandCall(Call):
    """A call from agyctl, which is sent each reply as text to print."""

    connection: Connection
    plan: Invocation
    screen: Screen
    exit_code: int = 0

    def show(self, reply: Reply, *, interim: bool = False) -> list[Instruction]:
        """Return the instructions that print a reply, and remember the exit code of a final one."""
        shown = self.plan.render(reply, self.screen, interim=interim)
        if not interim:
            self.exit_code = shown.code
        return _printing(shown)

    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        marks = [Instruction(Do.BOOKMARK, b"%d" % bookmark)] if bookmark else []
        await self.connection.send(*self.show(reply, interim=interim), *marks)
        await anyio.lowlevel.checkpoint()

    async def hand_over(self, reply: Reply) -> None:
        await self.connection.send(*self.show(reply), Instruction(Do.CONFIRM))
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
