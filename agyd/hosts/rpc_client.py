"""Makes a request of another host's daemon, as its own client would: with one id for every try.

Whatever a request changes is stored with that id, so a try after a lost connection carries nothing out twice.
"""

import contextlib
import math
import os
import time
from collections import deque
from collections.abc import Callable
from typing import TypeVar, cast

import anyio
import msgspec

from agyd import __version__
from agyd.core.calls import Call, Origin
from agyd.core.wakeups import Wakeups
from agyd.hosts import frames, qualified_names
from agyd.hosts.link import ANSWER_TIME, Link, Presence, host_topic
from agyd.hosts.outbox import Outbox
from agyd.ledger import Ledger
from agyd.protocol import frames as local
from agyd.protocol.base import Reply, Request, reply_to, time_limit
from agyd.protocol.errors import HostUnreachable, NotFound, ProtocolError, StorageError, error_for
from agyd.text import did_you_mean, one_line

R = TypeVar("R", bound=Reply)

PULSE = 5
_SILENCE = 3 * PULSE
_PATIENCE = 30  # For a host to come back, unless the request says how long to wait.


class _Lost(Exception):
    """This try will get no further."""


class RpcClient:
    """Sends requests to other hosts, passes on their replies, and tries again through an outage."""

    def __init__(
        self, ledger: Ledger, wakeups: Wakeups, link: Link, outbox: Outbox, depth: Callable[[str], int]
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._link = link
        self._outbox = outbox
        self._depth = depth
        self._parts: dict[tuple[str, bytes], deque[frames.Part]] = {}

    def heard(self, host: str, part: frames.Part) -> None:
        if (parts := self._parts.get((host, part.attempt))) is not None:
            parts.append(part)
            self._wakeups.notify(part.attempt)

    async def ask(self, host: str, request: Request[R], call: Origin, *, retries: bool = True) -> R:
        """Make a request that has one reply, and return that."""
        if (reply := await self.relay(host, request, call, retries=retries)) is None:
            raise ProtocolError(f"{host} gave no reply. Check that both machines run the same version of agyd.")
        return cast(R, reply)

    async def relay(self, host: str, request: Request[Reply], call: Origin, *, retries: bool = True) -> Reply | None:
        """Return the last reply. If `call` has a client, that is given the replies that come before.

        Without `retries`, which is for a request that only looks, it is tried once.
        """
        await self._link.look_for(host)
        if host not in self._link.hosts:
            hint = did_you_mean(host, self._link.hosts) or " `agyctl hub status` lists them."
            raise NotFound(f"no host is called {one_line(host, 80)!r}.{hint}")
        if not retries:
            with contextlib.suppress(_Lost):
                if self._link.is_up(host) or await self._link.reach(host):
                    return await self._try(host, request, call)
            raise HostUnreachable(f"{self._link.why_down(host)}. Try again when it is back.")
        # Asked afresh, so that it can be said that nothing was done: but not to a client that is trying again.
        began, patience = call.id + b"@" + host.encode(), min(call.time_left(time_limit(request)), _SILENCE)
        if not (await self._link.reach(host, max(patience, ANSWER_TIME)) or self._ledger.recall(began, bool)):
            raise HostUnreachable(f"{self._link.why_down(host)}, so nothing was done. Try again when it is back.")
        with contextlib.suppress(StorageError):  # A full disk here is no reason not to stop a worker there.
            self._ledger.once(began, bool, lambda: True)
        waits = hasattr(request, "timeout") or getattr(request, "follow", False)
        with anyio.move_on_after(max(call.time_left(time_limit(request)), 0) + ANSWER_TIME):
            while await self._until_up(host, math.inf if waits else _PATIENCE):
                with contextlib.suppress(_Lost):
                    return await self._try(host, request, call)
        raise HostUnreachable(
            f"{host} has stopped answering, and may have carried out the request. "
            "What it has begun goes on: look before you ask again."
        )

    async def _until_up(self, host: str, patience: float) -> bool:
        with anyio.move_on_after(patience), self._wakeups.listen(host_topic(host)) as wakeup:
            while host in self._link.hosts:
                with anyio.move_on_after(_SILENCE):
                    await self._outbox.drained(host)  # A prompt that was sent before must be there before.
                    if self._link.is_up(host):
                        return True
                if not await wakeup.wait(PULSE):
                    self._link.greet(host)
        return False

    async def _try(self, host: str, request: Request[Reply], call: Origin) -> Reply | None:
        attempt, link, seen = os.urandom(12), self._link, 0
        buffer, reply, is_handed_over = local.FrameBuffer(local.MAX_DAEMON_FRAME), None, False
        elapsed, packed = int((time.monotonic() - call.began) * 1000), msgspec.Raw(msgspec.msgpack.encode(request))
        client = call if isinstance(call, Call) else None
        bookmark = client.bookmark if client else 0
        ask = frames.Ask(attempt, call.id, call.session, packed, elapsed, bookmark, self._depth(call.session))
        self._parts[host, attempt] = deque(maxlen=8)
        try:
            link.tell(host, ask)
            while True:
                buffer.feed(await self._next_part(host, attempt, seen))
                arrived = [self._read(host, request, body) for body in iter(buffer.pop, None)]
                for frame in arrived:
                    if isinstance(frame, local.End):
                        del self._parts[host, attempt]
                        if frame.error:
                            said = qualified_names.advice_from(one_line(frame.message, 4000), host)
                            raise error_for(frame.error, f"on {host}, {said}")
                        return reply
                    shown = qualified_names.reply_from(frame.reply, host)
                    if client and frame.confirm:
                        await client.hand_over(shown)
                        is_handed_over = True
                    elif isinstance(arrived[-1], local.End):
                        reply = shown
                    elif client:
                        await client.emit(shown, interim=frame.interim, bookmark=frame.bookmark)
                        client.bookmark = frame.bookmark or client.bookmark
                link.tell(host, frames.GoOn(attempt, seen := seen + 1))
        except _Lost:
            if is_handed_over:  # Another try would wait for more.
                return None
            raise
        finally:
            if self._parts.pop((host, attempt), None) is not None:
                link.tell(host, frames.HangUp(attempt))

    def _read(self, host: str, request: Request[Reply], body: bytes) -> local.Item | local.End:
        with contextlib.suppress(ProtocolError):
            frame = local.decode(local.from_daemon, body)
            if isinstance(frame, local.End) or frame.interim or isinstance(frame.reply, reply_to(type(request))):
                return frame
        theirs = self._link.hosts.get(host, Presence()).version
        raise ProtocolError(
            f"{host} runs agyd {theirs}, and this machine's {__version__} cannot read its reply. Upgrade the older."
        )

    async def _next_part(self, host: str, attempt: bytes, seen: int) -> bytes:
        parts, heard_at = self._parts[host, attempt], time.monotonic()
        with self._wakeups.listen(attempt, host_topic(host)) as wakeup:
            while True:
                while parts:
                    part, heard_at = parts.popleft(), time.monotonic()
                    if part.number is None or part.number > seen + bool(part.data):
                        raise _Lost
                    if part.data:
                        return part.data
                if time.monotonic() - heard_at > _SILENCE:
                    self._link.mark(host, False)
                if not self._link.is_up(host):
                    raise _Lost
                await wakeup.wait(PULSE)
                if not parts:
                    self._link.tell(host, frames.GoOn(attempt, seen))
