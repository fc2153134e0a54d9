"""Gets items from this ledger into another host's: each once and in order, whatever becomes of the hub.

An item stays in the outbox until its host says that it has stored it. That host keeps the number of the last one
that it took, so it knows a repeat and a gap. After a gap, a silence, or a new connection or leader, all is sent again.
"""

import dataclasses
import logging
import os
import time
from collections.abc import Callable

import anyio
import anyio.abc
import msgspec

from agyd.core.backoff import Backoff
from agyd.core.wakeups import Wakeups
from agyd.hosts import frames
from agyd.hosts.link import Link, host_topic
from agyd.ledger import Ledger
from agyd.protocol.errors import StorageError

log = logging.getLogger(__name__)

_PACKET_BYTES = 256 * 1024
_FIRST_SILENCE, _LAST_SILENCE = 2, 60


class _Row(msgspec.Struct):
    number: int
    item: bytes


@dataclasses.dataclass
class HostQueue:
    """Tracks how far one host's items have been sent, and which confirmation that host is owed."""

    epoch: bytes
    round: int = dataclasses.field(default_factory=time.time_ns)
    sent: int = 0  # In this round.
    confirmation: frames.Taken | None = None
    is_taking: bool = False  # What that adds to the outbox waits, and goes along with the confirmation.
    silence: Backoff = dataclasses.field(default_factory=lambda: Backoff(_FIRST_SILENCE, _LAST_SILENCE))
    heard_at: float = 0
    scope: anyio.CancelScope = dataclasses.field(default_factory=anyio.CancelScope)

    def start_again(self) -> None:
        self.round, self.sent = self.round + 1, 0


def known_hosts(ledger: Ledger) -> set[str]:
    """Return the other hosts that belonged to the hub when this machine last heard from it."""
    return set(ledger.column("SELECT name FROM hosts"))


class Outbox:
    """Sends each host its items in packets until it confirms them, and takes and confirms that host's own."""

    def __init__(self, ledger: Ledger, wakeups: Wakeups, link: Link, tasks: anyio.abc.TaskGroup) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._link = link
        self._tasks = tasks
        self._queues: dict[str, HostQueue] = {}

    @property
    def hosts(self) -> set[str]:
        return known_hosts(self._ledger)

    def add_host(self, host: str) -> None:
        self._ledger.write("INSERT OR IGNORE INTO hosts (name, epoch) VALUES (?, ?)", host, os.urandom(8))
        if machine_id := self._link.machine_ids.get(host):
            self._ledger.write("UPDATE hosts SET machine_id = ? WHERE name = ?", machine_id, host)

    def is_replaced(self, host: str) -> bool:
        """Return whether the hub now gives this name to another machine than the one for which mail is kept."""
        known, current = self._machine_id(host), self._link.machine_ids.get(host)
        return bool(known and current and known != current)

    def _machine_id(self, host: str) -> bytes:
        return self._ledger.value("SELECT machine_id FROM hosts WHERE name = ?", host) or b""

    def remove_host(self, host: str) -> None:
        self._ledger.write("DELETE FROM hosts WHERE name = ?", host)
        if queue := self._queues.pop(host, None):
            queue.scope.cancel()

    def start_again(self, host: str) -> None:
        if queue := self._queues.pop(host, None):
            queue.scope.cancel()  # It may be waiting for an answer that will never come.
        self._queue_for(host).confirmation = queue.confirmation if queue else None

    def _queue_for(self, host: str) -> HostQueue:
        if host not in self._queues:
            queue = self._queues[host] = HostQueue(self._ledger.value("SELECT epoch FROM hosts WHERE name = ?", host))
            self._tasks.start_soon(self._keep_sending, host, queue)
        return self._queues[host]

    def add(self, host: str, item: frames.Item) -> None:
        """Queue an item, in the caller's transaction. Nothing is kept for a host that is no member any more."""
        # By the clock, or a ledger that is put back from a backup would use numbers that its host has taken.
        sql = "UPDATE hosts SET last_number = max(last_number + 1, ?) WHERE name = ?"
        if self._ledger.write(sql, time.time_ns() // 1000, host):
            number = self._ledger.value("SELECT last_number FROM hosts WHERE name = ?", host)
            self._ledger.insert("outbox", host=host, number=number, item=msgspec.msgpack.encode(item))
            if self._link.is_connected:
                self._queue_for(host)
            self._wakeups.notify(("outbox", host))

    def count(self, host: str) -> int:
        return int(self._ledger.value("SELECT count(*) FROM outbox WHERE host = ?", host))

    async def drained(self, host: str) -> None:
        """Wait until the host has what is queued for it now, or is down."""
        last = self._ledger.value("SELECT max(number) FROM outbox WHERE host = ?", host)
        with self._wakeups.listen(("taken", host), host_topic(host)) as wakeup:
            while last and self._link.is_up(host) and self._last_queued(host, last):
                await wakeup.wait()

    def _last_queued(self, host: str, at_most: int) -> int:
        sql = "SELECT max(number) FROM outbox WHERE host = ? AND number <= ?"
        return int(self._ledger.value(sql, host, at_most) or 0)

    async def _keep_sending(self, host: str, queue: HostQueue) -> None:
        with queue.scope, self._wakeups.listen(("outbox", host), host_topic(host)) as wakeup:
            while True:
                try:
                    await wakeup.wait(await self._send(host, queue))
                except StorageError as error:
                    log.warning("mail for %s stays queued: %s", host, error)
                    await anyio.sleep(_LAST_SILENCE)

    async def _send(self, host: str, queue: HostQueue) -> float:
        """Hand the hub all that it has not had, and return in how many seconds to look again."""
        while self._link.is_connected and not queue.is_taking and (packet := self._next_packet(host, queue)):
            if packet.entries:
                await self._ledger.synced()  # Or after a power cut, a new item could get a number that was taken.
            if not await self._link.store(host, packet):
                await anyio.sleep(0.2)  # Each new message wakes this, and the hub has no room for that either.
                return queue.silence.failed()
            if packet.entries and packet.round == queue.round:
                queue.sent, queue.heard_at = packet.entries[-1][0], time.monotonic()
            if queue.confirmation is packet.taken:
                queue.confirmation = None
        if self._link.is_up(host) is False or not self._last_queued(host, queue.sent):
            return float("inf")
        if (left := queue.heard_at + queue.silence.pause - time.monotonic()) > 0:
            return left
        queue.silence.failed()
        if await self._link.reach(host):
            queue.start_again()
        return 0

    def _next_packet(self, host: str, queue: HostQueue) -> frames.Packet | None:
        entries, size = list[tuple[int, msgspec.Raw]](), 0
        sql = (
            f"SELECT number, item FROM outbox WHERE host = ? AND number > ? ORDER BY number LIMIT {frames.MAX_ENTRIES}"
        )
        for row in self._ledger.each(_Row, sql, host, queue.sent):
            if (size := size + len(row.item)) > _PACKET_BYTES and entries:
                break
            entries.append((row.number, msgspec.Raw(row.item)))
        if not (entries or queue.confirmation):
            return None
        follows = self._last_queued(host, queue.sent)
        return frames.Packet(queue.epoch, queue.round, follows, entries, queue.confirmation, self._machine_id(host))

    async def take(self, host: str, packet: frames.Packet, store: Callable[[str, msgspec.Raw], None]) -> bool:
        """Store a packet's new items and sync, and return whether the hub may forget it.

        `store` runs in the transaction that moves the cursor.
        """
        queue = self._queue_for(host)
        if packet.taken and packet.taken.epoch == queue.epoch:
            self._forget_taken(host, queue, packet.taken)
        if not packet.entries:
            return True
        sql = "SELECT number FROM cursors WHERE host = ? AND epoch = ?"
        cursor = self._ledger.value(sql, host, packet.epoch) or 0
        has_gap, queue.is_taking = packet.follows > cursor, True
        try:
            with self._ledger.transaction():
                for number, item in [] if has_gap else packet.entries:
                    if number > cursor:
                        store(host, item)
                        cursor = number
                self._ledger.write("INSERT OR REPLACE INTO cursors VALUES (?, ?, ?)", host, packet.epoch, cursor)
            await self._ledger.synced()
            queue.confirmation = frames.Taken(packet.epoch, cursor, packet.round if has_gap else None)
        finally:
            queue.is_taking = False
            self._wakeups.notify(("outbox", host))
        # What is missing may be a packet that a killed daemon was given, and that the hub is about to offer again.
        return not has_gap or bool(self._link.is_up(host))

    def _forget_taken(self, host: str, queue: HostQueue, taken: frames.Taken) -> None:
        if self._ledger.write("DELETE FROM outbox WHERE host = ? AND number <= ?", host, taken.through):
            queue.heard_at = time.monotonic()
            queue.silence.reset()
        if taken.gap_in == queue.round:
            queue.start_again()
            self._wakeups.notify(("outbox", host))
        self._wakeups.notify(("taken", host))
