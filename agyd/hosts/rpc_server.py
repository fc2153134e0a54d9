"""Carries out another host's request, with this machine's own handlers, environment and sign-in."""

import dataclasses
import hashlib
import logging
import os
import time
from collections.abc import Awaitable, Callable

import anyio
import anyio.abc

from agyd.core.calls import Call, Caller
from agyd.core.sandbox.variables import SWITCH
from agyd.core.wakeups import Wakeup
from agyd.hosts import frames
from agyd.hosts.link import Link
from agyd.hosts.rpc_client import PULSE
from agyd.protocol import frames as local
from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import AgydError, Conflict, ProtocolError
from agyd.system import environment

log = logging.getLogger(__name__)

Run = Callable[[Request[Reply], Call], Awaitable[Reply | None]]

_PART_BYTES = 512 * 1024
_LEASE = 6 * PULSE
_MOST_CALLS = 256  # Of one host, at once.
_request = frames.decoder(local.AnyRequest)


def caller_at(host: str, name: str, cwd: str = "", depth: int = 0) -> Caller:
    """Return the caller that stands for a name on another host.

    It never passes for anyone local, and brings nothing of its own machine's environment.
    """
    env = {name: value for name, value in os.environ.items() if name != SWITCH}  # Only the caller may ask for that.
    return Caller(0, cwd, environment.pack(env), remote_name=f"{name}@{host}", depth=depth)


def name_of(caller: Caller) -> str:
    return caller.remote_name


@dataclasses.dataclass(eq=False)
class _RemoteCall(Call):
    """A call from another host, whose replies go back through the link."""

    link: Link
    host: str
    attempt: bytes
    sent: int = 0
    passed_on: int = 0
    went_on: Wakeup = dataclasses.field(default_factory=Wakeup)
    lease: anyio.CancelScope = dataclasses.field(default_factory=anyio.CancelScope)
    ended: anyio.Event = dataclasses.field(default_factory=anyio.Event)

    async def send(self, *outgoing: local.Item | local.End) -> None:
        """Send frames a part at a time, so that a caller who does not read costs no memory anywhere."""
        data = b"".join(map(local.encode, outgoing))
        # The odd part comes first, so that the last reply ends in the same part as the `End` behind it.
        for end in range(len(data) % _PART_BYTES or _PART_BYTES, len(data) + 1, _PART_BYTES):
            self.sent += 1
            self.link.tell(self.host, frames.Part(self.attempt, self.sent, data[max(end - _PART_BYTES, 0) : end]))
            is_last = end == len(data) and isinstance(outgoing[-1], local.End)
            while self.passed_on < self.sent and not is_last:
                await self.went_on.wait()

    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        await self.send(local.Item(reply, interim, bookmark=bookmark))

    async def hand_over(self, reply: Reply) -> None:
        await self.send(local.Item(reply, confirm=True))


class RpcServer:
    """Runs other hosts' calls, each in a task that ends when its caller hangs up or falls silent."""

    def __init__(self, link: Link, run: Run, tasks: anyio.abc.TaskGroup) -> None:
        self._link = link
        self._run = run
        self._tasks = tasks
        self._calls: dict[tuple[str, bytes], _RemoteCall] = {}

    def heard(self, host: str, frame: frames.Ask | frames.GoOn | frames.HangUp) -> None:
        call = self._calls.get((host, frame.attempt))
        if isinstance(frame, frames.Ask):
            if call is None:
                self._begin(host, frame)
        elif isinstance(frame, frames.HangUp):
            if call:
                call.lease.cancel()
        elif call is None or call.lease.cancel_called:
            self._link.tell(host, frames.Part(frame.attempt, None))
        else:
            call.lease.deadline = anyio.current_time() + _LEASE
            if frame.number > call.passed_on:
                call.passed_on = frame.number
                call.went_on.notify()
            else:
                self._link.tell(host, frames.Part(frame.attempt, call.sent))

    def cut_off(self, host: str) -> None:
        for call in self._calls.values():
            if call.host == host:
                call.lease.cancel()

    def _begin(self, host: str, ask: frames.Ask) -> None:
        id = hashlib.sha256(f"{host}@".encode() + ask.id).digest()[:16]
        caller = caller_at(host, ask.caller, os.path.expanduser("~"), ask.depth)
        began = time.monotonic() - ask.elapsed_ms / 1000
        call = _RemoteCall(id, caller, name_of, began, ask.bookmark, self._link, host, ask.attempt)
        call.lease.deadline = anyio.current_time() + _LEASE
        theirs = [each for each in self._calls.values() if each.host == host]
        self._calls[host, ask.attempt] = call
        self._tasks.start_soon(self._serve, call, ask, theirs)

    async def _serve(self, call: _RemoteCall, ask: frames.Ask, others: list[_RemoteCall]) -> None:
        try:
            with call.lease:
                try:
                    if len(others) >= _MOST_CALLS:
                        raise Conflict(f"{call.host} has {_MOST_CALLS} calls open. Try again when some have ended.")
                    for earlier in others:
                        if earlier.id == call.id:  # A launch, for one, goes on to its end all the same.
                            earlier.lease.cancel()
                            await earlier.ended.wait()
                    reply = await self._run(_request_in(ask), call)
                except AgydError as error:
                    await call.send(local.End(error.code, str(error)))
                else:
                    await call.send(*([local.Item(reply)] if reply else []), local.End())
        except Exception:
            log.exception("a call from %s failed", call.host)
        finally:
            del self._calls[call.host, call.attempt]
            call.ended.set()


def _request_in(ask: frames.Ask) -> Request[Reply]:
    try:
        request: Request[Reply] = frames.decode(ask.request, _request)
    except ProtocolError as error:
        raise ProtocolError(f"{error} Run the same version on both machines.") from None
    return request
