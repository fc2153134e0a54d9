"""Gets stored mail to its recipient, through one door at a time.

Mail is pulled by `wait` and by hooks, and pushed through a `Door` by one task for each recipient
with mail on its way. Whichever it is claims the mailbox first, and nothing is read until it confirms.
"""

import contextlib
import logging
import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

import anyio.abc

from agyd.core import message_text
from agyd.core.backoff import Backoff
from agyd.core.calls import Call
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.directory import Directory, Identity
from agyd.mesh.doors import ClaimedMail, Door, DoorFailed, NoticeDoor
from agyd.mesh.mailboxes import Mailboxes, one_batch
from agyd.protocol.base import USER
from agyd.protocol.errors import Conflict, StorageError, TimedOut
from agyd.protocol.mesh import Mail

log = logging.getLogger(__name__)

_FIRST_RETRY, _LAST_RETRY = 5, 300
_RECHECK = 60  # Due times are by the wall clock, which may be stepped.
_RECEIPT_WAIT, _DOOR_RECEIPT_WAIT = 0.5, 12
_NOTICE_GAP = 60  # Each notice costs a turn, so the next one waits this long for the last to be acted on.


class _Notice(NamedTuple):
    """Records the latest notice that a session has been given, and has not yet acted on."""

    pid: int | None
    oldest: int  # Of the unread messages. Once that one has been read, the notice is spent.
    unread: int
    at: float


def mailbox_topic(name: str) -> tuple[str, str]:
    return "mail", name.lower()


class Delivery:
    """Hands out each mailbox to one reader or door at a time, and keeps trying a door while mail is due."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        directory: Directory,
        doors: Callable[[], Iterable[Door]],
        is_turn_ending: Callable[[str], bool],
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self.mailboxes = Mailboxes(ledger)
        self._ledger = ledger
        self._doors = doors
        self._is_turn_ending = is_turn_ending
        self._wakeups = wakeups
        self._directory = directory
        self._tasks = tasks
        # All by name in lower case.
        self._waiting: set[str] = set()
        self._claimed: set[str] = set()
        self._delivering: set[str] = set()
        self._failures: dict[str, str] = {}
        self._notices: dict[str, _Notice] = {}
        self._reading: defaultdict[str, set[str]] = defaultdict(set)

    def is_waiting(self, name: str) -> bool:
        return name.lower() in self._waiting

    def is_stopped(self, name: str) -> bool:
        """Return whether mail for this name would be for a worker that is gone."""
        peer = self._directory.named(name)
        return peer is not None and peer.stopped and not self.is_waiting(name)

    def is_handing_over(self, name: str) -> bool:
        return name.lower() in self._claimed

    def reading(self, name: str) -> set[str]:
        return self._reading.get(name.lower(), set())

    @contextlib.contextmanager
    def reader_in(self, thread: str, name: str) -> Iterator[None]:
        """Record that a member is reading a thread. Meanwhile that thread's posts are not pushed to it."""
        key = name.lower()
        self._reading[key].add(thread)
        try:
            yield
        finally:
            self._reading[key].remove(thread)
            if not self._reading[key]:
                del self._reading[key]
            self.schedule_delivery(name)

    def door_to(self, peer: Identity | None) -> Door | None:
        return next((door for door in self._doors() if door.serves(peer)), None) if peer else None

    def next_wake(self, name: str, now: float) -> float:
        """Return when something unread is next allowed to wake the recipient: `now` at the earliest."""
        due = self.mailboxes.next_wake(name, self.reading(name))
        return math.inf if due is None else max(due, now)

    def schedule_delivery(self, name: str) -> None:
        """Have a recipient's mail looked at.

        Call it when there is new mail, or the recipient may have become reachable.
        """
        self._wakeups.notify(mailbox_topic(name))
        if name.lower() not in self._delivering and self.door_to(self._directory.named(name)):
            self._delivering.add(name.lower())
            self._tasks.start_soon(self._keep_delivering, name)

    @contextlib.contextmanager
    def claim(self, name: str, *, fit: int = message_text.ROOM, later: bool = True) -> Iterator[ClaimedMail | None]:
        """Reserve the next of a recipient's mail. Yield None if there is nothing to take, or another door has it."""
        key, now = name.lower(), time.time()
        unread = self.mailboxes.unread(name, self.reading(name), now, later=later)
        messages = (
            [] if key in self._claimed else message_text.those_that_fit(unread, fit) if fit else one_batch(unread)
        )
        del unread  # An unfinished query would hold its snapshot of the ledger open.
        if not messages:
            yield None
            return
        remaining = self.mailboxes.count_shown(name, self.reading(name), now, later=later) - len(messages)

        def confirm(door: str) -> None:
            self.mailboxes.mark_read(name, (message.id for message in messages), door)

        self._claimed.add(key)
        self._failures.pop(key, None)
        try:
            yield ClaimedMail(Mail(messages, remaining), self.mailboxes.has_urgent(name), confirm)
        finally:
            self._claimed.remove(key)
            self.schedule_delivery(name)

    def is_interrupted(self, name: str) -> bool:
        """Return whether this is a worker with an unread `[stop]`, or one whose turn has been asked to end.

        Any reader in that turn ends with it, so the mail has to start the next turn instead.
        """
        peer = self._directory.named(name)
        is_worker = peer is not None and peer.kind == "worker"
        return is_worker and (self.mailboxes.has_urgent(name) or self._is_turn_ending(name))

    async def wait(self, name: str, call: Call, timeout: float, fit: int) -> None:
        if self.is_waiting(name):
            raise Conflict(f"another `wait` is already running for {name}. Use its output, or end it first.")
        self._waiting.add(name.lower())
        self._wakeups.notify()  # Its status has changed.
        try:
            with self._directory.while_session_lasts(name), self._wakeups.listen(mailbox_topic(name)) as wakeup:
                awake = True  # Whoever has just called is, and so is given even mail that may wake nobody.
                while True:
                    due = self.next_wake(name, now := time.time())
                    if (awake or due <= now) and not self.is_interrupted(name):
                        with self.claim(name, fit=fit) as claimed:
                            if claimed:
                                await call.hand_over(claimed.mail)
                                claimed.confirm("wait")
                                return
                    if (left := call.time_left(timeout)) <= 0:
                        raise TimedOut(f"no message for {name} within {timeout:g} s.")
                    awake = False
                    await wakeup.wait(min(left, seconds_until(due, now)))
        finally:
            self._waiting.remove(name.lower())
            self.schedule_delivery(name)

    async def _keep_delivering(self, name: str) -> None:
        backoff = Backoff(_FIRST_RETRY, _LAST_RETRY)
        try:
            while True:
                try:
                    if (pause := await self._try_door(name)) is None:
                        return
                    backoff.reset()
                except Exception as error:
                    expected = isinstance(error, DoorFailed | StorageError | OSError)
                    log.warning("mail for %s stays queued: %s", name, error, exc_info=not expected)
                    self._failures[name.lower()] = str(error)
                    pause = backoff.failed()
                with self._wakeups.listen(mailbox_topic(name)) as wakeup:
                    await wakeup.wait(pause)
        finally:
            self._delivering.remove(name.lower())

    async def _try_door(self, name: str) -> float | None:
        """Try the door once. Return how long to wait, or None if only `schedule_delivery` can change anything."""
        peer, now = self._directory.named(name), time.time()
        door, due = self.door_to(peer), self.next_wake(name, now)
        if due == math.inf:
            self._notices.pop(name.lower(), None)
        if not (peer and door) or due == math.inf or (self.is_waiting(name) and not self.is_interrupted(name)):
            return None
        if due > now:
            return seconds_until(due, now)
        if closed := door.closed(peer, self.mailboxes.has_urgent(name)):
            return closed.until and min(closed.until - now, _RECHECK)
        if isinstance(door, NoticeDoor):
            return await self._announce(door, peer, now)
        with self.claim(name) as claimed:
            if claimed is None:
                return None
            await door.deliver(peer, claimed)
        return 0

    async def _announce(self, door: NoticeDoor, peer: Identity, now: float) -> float | None:
        """Tell a session of its mail, unless it has been told. Return what `_try_door` does.

        The mailbox is not claimed, because the session may come for its mail before the door has returned.
        """
        key, reading = peer.name.lower(), self.reading(peer.name)
        oldest = next(self.mailboxes.unread(key, reading, now, later=True), None)
        if oldest is None or self.is_handing_over(key):
            return None
        unread = self.mailboxes.count_shown(key, reading, now, later=True)
        if (last := self._notices.get(key)) and (last.pid, last.oldest) == (peer.pid, oldest.id):
            if unread <= last.unread:
                return None
            if last.at <= now < last.at + _NOTICE_GAP:
                return last.at + _NOTICE_GAP - now
        self._failures.pop(key, None)
        await self._ledger.synced()
        await door.announce(peer, message_text.mail_notice(peer.name, unread))
        self._notices[key] = _Notice(peer.pid, oldest.id, unread, now)
        self._wakeups.notify(mailbox_topic(key))
        return 0

    async def outcome(self, name: str, message: int, *, behind: bool) -> tuple[str | None, str]:
        """Return the door that took a new message, or else why it is queued, after a moment for it to go through."""
        began = time.monotonic()
        while (door := self.mailboxes.door_of(name, message)) is None:
            why, patience = self.why_queued(name)
            if behind or (left := began + patience - time.monotonic()) <= 0:
                return None, why
            with self._wakeups.listen(mailbox_topic(name)) as wakeup:
                await wakeup.wait(left)
        return door, ""

    def why_queued(self, name: str) -> tuple[str, float]:
        """Return why new mail is queued, and how soon that may change."""
        if self.is_waiting(name):
            return "its `wait` has not confirmed it yet", _RECEIPT_WAIT
        if name == USER:
            return "`agyctl wait` or `agyctl inbox` shows it", 0
        peer = self._directory.named(name)
        if peer is None or not self._directory.is_alive(peer):
            return "it is offline, and gets it when it is back", 0
        if (door := self.door_to(peer)) is None:
            return "it gets it from its next `agyctl wait`", 0
        if closed := door.closed(peer, self.mailboxes.has_urgent(name)):
            return closed.why, 0
        if failure := self._failures.get(name.lower()):
            return f"{failure}; agyd will try again", 0
        notice = self._notices.get(name.lower())
        if notice and notice.pid == peer.pid and self.mailboxes.door_of(name, notice.oldest) is None:
            return "it has been told that it has mail, and takes it at its next step", 0
        return "its delivery is not confirmed yet", _DOOR_RECEIPT_WAIT


def seconds_until(due: float, now: float) -> float:
    """Return the timeout for a wait that a wake-up can also end. What is due already waits for a wake-up alone."""
    return min(due - now, _RECHECK) if now < due < math.inf else math.inf
