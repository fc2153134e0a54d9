"""Keeps this host's connection to the hub, and tracks the other hosts through it.

Nobody announces a death. A host is up from any frame of its, and down once the server says that nobody is there
to take one of ours.
"""

import base64
import contextlib
import dataclasses
import functools
import json
import logging
import time
from collections.abc import Awaitable, Callable, Iterable
from typing import Any, Protocol

import anyio
import anyio.abc
import msgspec
from anyio.streams.memory import MemoryObjectReceiveStream
from nats.aio.client import Client
from nats.aio.msg import Msg

from agyd import __version__
from agyd.core.backoff import Backoff
from agyd.core.wakeups import Wakeup, Wakeups
from agyd.hosts import broker, frames, pulling
from agyd.hosts.local_services import HOSTS
from agyd.protocol.errors import AgydError, HostUnreachable, ProtocolError, first_of
from agyd.text import one_line

log = logging.getLogger(__name__)

ANSWER_TIME = 5  # How long a host that is up may take to say so.
_FIRST_RETRY, _LAST_RETRY = 0.05, 10
_QUEUED_FRAMES = 1024  # Past that they are dropped, which a call survives.
_STORE_TIME = 120  # nats-py needs a limit. `broker.move_on_if_unanswered` gives up sooner.
_TAKE_OVER_TIME = 1  # A server says that it leads before it listens.

_envelope = frames.decoder(frames.Envelope)
_live, _packet, _members = frames.decoder(frames.Live), frames.decoder(frames.Packet), frames.decoder(frames.Members)


def host_topic(host: str) -> tuple[str, str]:
    return "host", host


@dataclasses.dataclass
class Presence:
    """Holds what was last heard of another host."""

    up: bool | None = None  # None while that is being found out.
    version: str | None = None
    allows_workers: bool | None = None
    problem: str = ""  # Why it is no use though it is there.


class ReconnectPauses:
    """Spaces out the tries to connect.

    Failed tries and lost connections count apart, so that an outage that is over does not slow the next return.
    """

    def __init__(self) -> None:
        self._failed = Backoff(_FIRST_RETRY, _LAST_RETRY)
        self._lost = Backoff(_FIRST_RETRY, _LAST_RETRY)

    def after_try(self, connected_at: float | None) -> float:
        """Return how long to pause after a try that connected at that time, or not at all."""
        if connected_at is None:
            return self._failed.failed()
        self._failed.reset()
        if time.monotonic() - connected_at > 3 * _LAST_RETRY:
            self._lost.reset()
        return self._lost.failed()


class Listener(Protocol):
    """Receives what the link hears."""

    def members_are(self, hosts: set[str]) -> None: ...

    def send_again(self, host: str) -> None:
        """Send a host's queue again, because the hub may have lost what it was given."""

    def heard(self, host: str, frame: frames.Live) -> None: ...

    async def take(self, host: str, packet: frames.Packet) -> bool:
        """Store a packet, and return whether the hub may forget it."""


class Link:
    """Connects and reconnects to the hub, sends frames, passes on those that arrive, and knows which hosts are up."""

    def __init__(
        self,
        wakeups: Wakeups,
        here: str,
        password: str,
        access: broker.Access,
        allows_workers: bool,
        last_known: Iterable[str] = (),
    ) -> None:
        self.here = here
        self.allows_workers = allows_workers
        self.hosts = {host: Presence() for host in sorted(last_known)}
        self.machine_ids: dict[str, bytes] = {}  # By host. An id is empty if the hub has given none.
        self.hub: str | None = None
        self.problem = ""  # Why it is not connected. Empty while the first try lasts.
        self._wakeups = wakeups
        self._password = password
        self._access = access
        self._client: Client | None = None
        self._connected_at: float | None = None  # None unless the latest try has connected.
        self._retry_now = Wakeup()
        self._is_between_tries = True
        self._session = anyio.CancelScope()
        self._outgoing, self._to_send = anyio.create_memory_object_stream[tuple[str, bytes]](_QUEUED_FRAMES)

    @property
    def is_connected(self) -> bool:
        return self._client is not None

    def is_up(self, host: str) -> bool | None:
        return self.hosts[host].up if host in self.hosts else False

    def why_down(self, host: str) -> str:
        if host not in self.hosts:
            return f"{host} is no longer a member of the hub"
        return self.problem or self.hosts[host].problem or f"{host} is offline"

    def mark(self, host: str, up: bool | None) -> None:
        if host in self.hosts and self.hosts[host].up != up:
            self.hosts[host].up = up
            self._wakeups.notify(HOSTS, host_topic(host))

    def tell(self, host: str, frame: frames.Live) -> None:
        """Send a live frame, which may not arrive."""
        data = frames.encode(frame)
        if self._client:
            with contextlib.suppress(anyio.WouldBlock):
                self._outgoing.send_nowait((host, data))

    def greet(self, host: str, *, is_answer: bool = False) -> None:
        self.tell(host, frames.Hello(self.allows_workers, is_answer))

    async def say_goodbye(self) -> bool:
        """Tell the hub that this host is leaving, and return whether its daemon was there to hear it."""
        if not (self.hub and await self.reach(self.hub) and (client := self._client)):
            return False
        with anyio.move_on_after(ANSWER_TIME), contextlib.suppress(*broker.FAULTS):
            await client.publish(f"live.{self.hub}.{self.here}", frames.encode(frames.Goodbye()))
            await client.flush()
            return True
        return False

    async def store(self, host: str, packet: frames.Packet) -> bool:
        """Give the hub a packet, and return whether it took it.

        It does not if that host's stream is full, missing or between leaders.
        """
        answer = None
        if client := self._client:
            async with broker.move_on_if_unanswered(client):
                with contextlib.suppress(*broker.FAULTS):
                    answer = await client.request(f"mail.{host}.{self.here}", frames.encode(packet), _STORE_TIME)
        return answer is not None and b'"error"' not in answer.data

    async def connect_now(self) -> bool:
        """Cut short the pause before the next try, and wait for that."""
        # A try that is under way may have begun before the hub was back, so its failure says nothing.
        for _ in range(1 if self._is_between_tries else 2):
            if not self._client:
                self._retry_now.notify()
                with self._wakeups.listen(self) as tried:
                    await tried.wait(2 * ANSWER_TIME)
        return self.is_connected

    async def look_for(self, host: str) -> None:
        """Connect now if the host is unknown, since it may have joined after the last connection."""
        if host and host not in self.hosts:
            await self.connect_now()

    async def reach(self, host: str, patience: float = ANSWER_TIME) -> bool:
        """Find out afresh whether a host is up."""
        if not await self.connect_now():
            return False
        with self._wakeups.listen(("hello", host)) as answered:
            self.greet(host)
            if not await answered.wait(patience):
                self.mark(host, False)
        return bool(self.is_up(host))

    def drop(self) -> None:
        """Connect anew, and so prepare the server again."""
        self._session.cancel()

    def change(self, access: broker.Access, allows_workers: bool) -> None:
        """Set, for the next connection, the hub's address and whether other hosts may use this one's workers."""
        self._access, self.allows_workers = access, allows_workers

    def forget_hosts(self) -> None:
        """Forget every host, so that no call goes on waiting for one."""
        before, self.hosts = self.hosts, {}
        self._wakeups.notify(HOSTS, *map(host_topic, before))

    def close(self) -> None:
        self._outgoing.close()
        self._to_send.close()

    async def run(self, listener: Listener, prepare: Callable[[], Awaitable[None]]) -> None:
        """Stay connected. It may be cancelled and run again. Calls that are open wait for that."""
        pauses, self.problem = ReconnectPauses(), ""
        for host in self.hosts:
            self.mark(host, None)
        while True:
            before, self._is_between_tries, self._connected_at = self.problem, False, None
            try:
                self._session, user = anyio.CancelScope(), broker.user_of(self.here)
                with self._session:
                    await prepare()
                    async with broker.connection(self._access, user, self._password) as client:
                        await self._use(client, listener)
            except* AgydError as errors:
                self.problem = str(first_of(errors)).rstrip(".")
            except* Exception:  # Nothing that a server says may end the daemon.
                log.exception("the connection to the hub failed")
                self.problem = "the connection to the hub has failed, as the daemon's log says"
            if self.problem != before:
                log.warning("%s", self.problem)
            for host in self.hosts:
                self.mark(host, False)
            self._wakeups.notify(self, HOSTS, *(("hello", host) for host in self.hosts))
            self._retry_now, self._is_between_tries = Wakeup(), True
            await self._retry_now.wait(pauses.after_try(self._connected_at))

    async def _use(self, client: Client, listener: Listener) -> None:
        gone, pulled = client.new_inbox(), client.new_inbox()
        async with contextlib.AsyncExitStack() as stack:
            live = await _subscribe(stack, client, f"live.{self.here}.*", f"{gone}.*", broker.MEMBERS)
            elections = await _subscribe(stack, client, f"{broker.STREAM_ELECTED}.*")
            stored = await _subscribe(stack, client, f"{pulled}.*")
            await self._ask(client, broker.consumer_api("INFO", self.here), {})
            record = await self._ask(client, broker.READ_MEMBERS, {"last_by_subj": broker.MEMBERS})
            self._take_members(base64.b64decode(record["message"]["data"]), listener)
            tasks = await stack.enter_async_context(anyio.create_task_group())
            stack.callback(setattr, self, "_client", None)
            self._client, self._connected_at, self.problem = client, time.monotonic(), ""
            log.info("connected to the hub as %s", self.here)
            for host in self.hosts:
                self.mark(host, None)
                self.greet(host)
                listener.send_again(host)
            self._wakeups.notify(self, HOSTS)
            tasks.start_soon(self._hear, live, gone, listener)
            tasks.start_soon(self._follow_leaders, elections, listener)
            take = functools.partial(self._take_stored, client, listener)
            tasks.start_soon(pulling.pull, client, self.here, pulled, stored, take)
            async for host, data in self._to_send:
                await client.publish(f"live.{host}.{self.here}", data, reply=f"{gone}.{host}")

    async def _ask(self, client: Client, subject: str, question: object) -> Any:
        answer = json.loads((await client.request(subject, json.dumps(question).encode(), 5)).data)
        if "error" in answer:
            why = one_line(str(answer["error"].get("description")))
            raise HostUnreachable(f"the hub's server is not set up ({why}); agyd on the hub's machine does that")
        return answer

    def _take_members(self, data: bytes, listener: Listener) -> None:
        members = frames.decode(frames.decode(data, _envelope).frame, _members)
        self.hub = members.hub
        self.set_members({host: members.machine_ids.get(host, b"") for host in members.hosts}, listener)

    def set_members(self, machine_ids: dict[str, bytes], listener: Listener) -> None:
        """Take the hub's list of hosts, each with the id of the machine that has that name now."""
        others = set(machine_ids) - {self.here}
        self.machine_ids = machine_ids
        listener.members_are(others)
        before, self.hosts = self.hosts, {host: self.hosts.get(host) or Presence() for host in sorted(others)}
        for host in others - set(before):
            self.greet(host)
        self._wakeups.notify(HOSTS, *map(host_topic, before))

    async def _hear(self, live: MemoryObjectReceiveStream[Msg], gone: str, listener: Listener) -> None:
        async for message in live:
            kind, _, host = message.subject.rpartition(".")
            if kind == gone:
                self.mark(host, False)
                self._wakeups.notify(("hello", host))
            elif message.subject == broker.MEMBERS:
                self._take_members(message.data, listener)
            elif kind == f"live.{self.here}" and (frame := self._open(host, message.data, _live)):
                if isinstance(frame, frames.Hello):
                    self.hosts[host].allows_workers = frame.allows_workers
                    if not frame.is_answer:
                        self.greet(host, is_answer=True)
                    self._wakeups.notify(("hello", host), host_topic(host))
                else:
                    listener.heard(host, frame)
                self.mark(host, True)

    async def _follow_leaders(self, elections: MemoryObjectReceiveStream[Msg], listener: Listener) -> None:
        """Send a host's queue again when its stream has a new leader.

        In a cluster, a stream's leader can fail with our packet unanswered, while our connection stays up.
        """

        async def follow(stream: str) -> None:
            await anyio.sleep(_TAKE_OVER_TIME)
            for host in self.hosts:
                if broker.stream_of(host) == stream:
                    listener.send_again(host)

        async with anyio.create_task_group() as tasks:
            async for message in elections:
                tasks.start_soon(follow, message.subject.rpartition(".")[2])

    def _open(self, host: str, data: bytes, decoder: msgspec.msgpack.Decoder[Any]) -> Any:
        """Decode a frame from a host, or return None if it is not to be used."""
        if (known := self.hosts.get(host)) is None:
            return None
        try:
            envelope = frames.decode(data, _envelope)
            known.version = one_line(envelope.version)
            if envelope.protocol == frames.PROTOCOL:
                known.problem = ""
                return frames.decode(envelope.frame, decoder)
        except ProtocolError as error:
            log.warning("a frame from %s is dropped: %s", host, error)
            return None
        if not known.problem:
            known.problem = f"{host} runs agyd {known.version}, which cannot talk to this machine's {__version__}"
            self.greet(host, is_answer=True)  # So that it can say the same.
        self.mark(host, False)
        self._wakeups.notify(("hello", host))
        return None

    async def _take_stored(self, client: Client, listener: Listener, message: Msg) -> None:
        """Take one packet from this host's stream, and acknowledge it."""
        # A member can have the server copy a message of its own here, but only under its own subject.
        kind, _, host = message.subject.rpartition(".")
        packet = self._open(host, message.data, _packet) if kind == f"mail.{self.here}" else None
        is_for_us = packet and packet.to in (b"", broker.machine_id(self._password))
        is_done = not (packet and is_for_us) or await listener.take(host, packet)
        if broker.is_ack_subject(message.reply, self.here) and (is_done or message.metadata.num_delivered > 2):
            await client.publish(message.reply, b"")


async def _subscribe(
    stack: contextlib.AsyncExitStack, client: Client, *subjects: str
) -> MemoryObjectReceiveStream[Msg]:
    """Return a stream of the messages on these subjects.

    nats-py calls back from tasks of its own, so all that it does there is to pass each message to ours.
    """
    passing, received = anyio.create_memory_object_stream[Msg](pulling.BATCH)

    async def pass_on(message: Msg) -> None:
        with contextlib.suppress(anyio.ClosedResourceError, anyio.BrokenResourceError):
            await passing.send(message)

    stack.enter_context(passing)
    for subject in subjects:
        await client.subscribe(subject, cb=pass_on, pending_bytes_limit=2 * pulling.BATCH * frames.MAX_FRAME)
    return stack.enter_context(received)
