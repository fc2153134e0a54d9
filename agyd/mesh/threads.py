"""Keeps threads: posts in order, a cursor for each member, and pushes for mentions."""

import contextlib
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import anyio
import anyio.lowlevel
import msgspec

from agyd.core import message_text
from agyd.core.calls import HANDED_OVER, Call
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.breaker import LoopBreaker
from agyd.mesh.delivery import Delivery, seconds_until
from agyd.mesh.direct import MESSAGES, held_by_breaker, sender_of
from agyd.mesh.directory import Directory
from agyd.mesh.mailboxes import POSTS, messages_in, one_batch
from agyd.mesh.mentions import Member, Mentions, mentions_in, pushes
from agyd.mesh.questions import is_fyi
from agyd.mesh.worker_access import WorkerAccess
from agyd.protocol.base import USER, Address, check_message, check_safe
from agyd.protocol.errors import BadUsage, Conflict, StorageError, TimedOut
from agyd.protocol.mesh import LeaveThread, Left, Mail, Message, Post, ReadThread, Receipt
from agyd.text import one_line

_SCAN_CHARACTERS = 100_000
_NOBODY = Mentions(frozenset(), everyone=False)


class _Backlog(NamedTuple):
    mail: Mail
    through: int  # The cursor once it has been handed over.


class Mirror(Protocol):
    """Keeps another product's copy of the threads."""

    def changed(self, thread: str, post: int | None = None) -> None:
        """Note a change, in the transaction that adds the post or changes a member."""

    async def catch_up(self, thread: str, reader: str | None = None) -> None:
        """Take in what the copy has gained, so that it comes before what happens next."""

    async def in_turn(self, thread: str, store: Callable[[], object]) -> None:
        """Store a post while nobody else can add to the copy. If that cannot be had soon, it may store nothing."""


class Threads:
    """Stores posts, pushes each to those whom it calls or answers, and serves the members who read a thread."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        directory: Directory,
        delivery: Delivery,
        breaker: LoopBreaker,
        workers: WorkerAccess,
        knock_after: float,
        mirror: Callable[[], Mirror | None],
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._directory = directory
        self._delivery = delivery
        self._mailboxes = delivery.mailboxes
        self._breaker = breaker
        self._workers = workers
        self._knock_after = knock_after
        self._quiet_until: dict[str, float] = {}
        self._mirror = mirror

    def members(self, thread: str) -> list[Member]:
        return self._ledger.all(Member, "SELECT * FROM members WHERE thread = ?", thread)

    def enrol(self, thread: str, name: str, **columns: object) -> None:
        with self._ledger.transaction():
            self._ledger.write("INSERT OR IGNORE INTO members (thread, name) VALUES (?, ?)", thread, name)
            for column, value in columns.items():
                self._ledger.write(
                    f"UPDATE members SET {column} = ? WHERE thread = ? AND name = ?", value, thread, name
                )
            if mirror := self._mirror():
                mirror.changed(thread)

    def forget(self, name: str) -> None:
        """Take a name out of every thread, so that whoever has it next is in none."""
        self._ledger.write("DELETE FROM members WHERE name = ?", name)
        self._ledger.write("DELETE FROM callers WHERE ? IN (called, caller)", name)

    def forget_host(self, host: str) -> None:
        """Take all of that host's names out of every thread."""
        self._ledger.write("DELETE FROM members WHERE lower(name) GLOB ?", f"*@{host}")
        self._ledger.write("DELETE FROM callers WHERE lower(called) GLOB ? OR lower(caller) GLOB ?", *[f"*@{host}"] * 2)

    async def post(self, request: Post, call: Call) -> Receipt:
        thread, text = check_safe(request.thread, "thread id"), check_message(request.text)

        def accept() -> Receipt:
            sender, note = sender_of(self._directory, call, request.sender)
            return self.add(thread, sender, text, call.caller.cwd, note)

        if len(text) > _SCAN_CHARACTERS:  # Scanned off the loop, and found in the cache afterwards.
            await in_thread(mentions_in, text)
        if mirror := self._mirror():
            await mirror.in_turn(thread, lambda: self._ledger.once(call.id, Receipt, accept))
        return await self._ledger.accept(call.id, Receipt, accept)

    def add(self, thread: str, sender: str, text: str, cwd: str, note: str = "", *, calls: bool = True) -> Receipt:
        """Store a post that has not come from the mirror. The caller commits it once, and syncs."""
        self.enrol(thread, sender)
        receipt = self.store(thread, sender, text, time.time(), cwd, note, calls=calls)
        if mirror := self._mirror():
            mirror.changed(thread, receipt.id)
        return receipt

    def store(
        self,
        thread: str,
        sender: str,
        text: str,
        at: float,
        cwd: str = "",
        note: str = "",
        *,
        wake: bool = True,
        calls: bool = True,
    ) -> Receipt:
        """Store a post and push it. Without `wake` it is pushed to nobody; without `calls` its mentions are ignored."""
        with self._ledger.transaction():
            seq = self._ledger.value("SELECT coalesce(max(seq), 0) + 1 FROM messages WHERE thread = ?", thread)
            post = Message(0, at, sender, text, thread=thread, seq=seq, sender_cwd=cwd)
            id = self._mailboxes.add_message(post)
            mentions = self._resolve_mentions(text, sender, thread) if wake and calls else _NOBODY
            detail = self._push_to_called(msgspec.structs.replace(post, id=id), thread, mentions) if wake else ""
        self._wakeups.notify(MESSAGES, ("thread", thread))
        note = " ".join(filter(None, [note, self._out_of_reach(mentions, sender)]))
        return Receipt(id, thread, "posted", one_line(detail), seq=seq, note=note)

    def is_unanswered(self, post: Message, name: str) -> bool:
        """Return whether a pushed post asks this member for an answer, and it has posted nothing there since."""
        since = "SELECT 1 FROM messages WHERE id > ? AND thread = ? AND sender = ?"
        if is_fyi(post.text) or self._ledger.value(since, post.id, post.thread, name):
            return False
        if Address.of(post.thread or "").host:  # Only that host keeps a record of who has called whom.
            mentions = mentions_in(post.text)
            return mentions.everyone or any(Address.of(each).name == name.lower() for each in mentions.names)
        called = "SELECT 1 FROM callers WHERE thread = ? AND called = ? AND caller = ?"
        return bool(self._ledger.value(called, post.thread, name, post.sender))

    def _push_to_called(self, post: Message, thread: str, mentions: Mentions) -> str:
        """Push a new post to those whom it calls or answers, and return what its receipt says of that."""
        members, sender = self.members(thread), post.sender
        callers = self._answered_by(sender, thread, mentions)
        wanted = pushes(
            mentions._replace(names=mentions.names.union(callers)), sender, members, time.time(), self._knock_after
        )
        # Another product's session is left to the mirror, unless it has joined on this side or has asked one of ours.
        poster = self._directory.named(sender)
        ours = {member.name.lower() for member in members}.union(() if poster and poster.address else callers)
        known = {name: show_at for each, show_at in wanted.items() if (name := self.in_reach(each, sender))}
        targets = {name: at for name, at in known.items() if name.lower() in ours or not self._is_foreign(name)}
        held_until = self._push(post, thread, targets, members)
        for name in known:
            if name.lower() in callers:
                self._mailboxes.mark_as_answer(name, post.id)
            if mentions.include(name):
                self._ledger.write("INSERT OR IGNORE INTO callers VALUES (?, ?, ?)", thread, name, sender)
        here = self._directory.here if Address.of(sender).host else ""
        called = sorted(str(Address.of(name).on(here)) for name in targets)
        return held_by_breaker(held_until) if held_until else f"calls {', '.join(called)}" if called else ""

    def _resolve_mentions(self, text: str, sender: str, thread: str) -> Mentions:
        """Return whom a text mentions, with their hosts.

        A name with no host is this machine's and any member's; failing those, that of the poster's host.
        """
        mentions = mentions_in(text)
        if not (self._directory.here and mentions.names):
            return mentions
        members = [Address.of(member.name.lower()) for member in self.members(thread)]
        remote = [member for member in members if member.host]
        names = set()
        for name in mentions.names:
            if Address.of(name).host or name == "all":
                names.add(self._directory.local(name))
                continue
            found = {str(each) for each in remote if each.name == name} | ({name} if self.in_reach(name) else set())
            if found or name.rstrip(".-") == name:  # Otherwise it ends a sentence, and is here without that too.
                names |= found or {str(Address(name, Address.of(sender).host))}
        return mentions._replace(names=frozenset(names))

    def _answered_by(self, sender: str, thread: str, mentions: Mentions) -> list[str]:
        """Return who has called the poster and now has an answer, and forget their calls.

        A post that turns to others is no answer yet.
        """
        is_for_others = any(self.in_reach(name) for name in mentions.names - {sender.lower()})
        theirs = "FROM callers WHERE thread = ? AND called = ?"
        waiting = self._ledger.column(f"SELECT lower(caller) {theirs}", thread, sender)
        answered = [name for name in waiting if mentions.include(name) or not is_for_others]
        for name in answered:
            self._ledger.write(f"DELETE {theirs} AND caller = ?", thread, sender, name)
        return answered

    def in_reach(self, name: str, sender: str = "") -> str | None:
        """Return the name as its holder spells it, if the sender's mail for it can ever arrive."""
        peer = None if self._directory.blocks_remote_sender(sender, name) else self._directory.named(name)
        return USER if name == USER else peer.name if peer and not self._delivery.is_stopped(name) else None

    def _is_foreign(self, name: str) -> bool:
        peer = self._directory.named(name)
        return peer is not None and peer.address is not None

    def _out_of_reach(self, mentions: Mentions, sender: str) -> str:
        reached = {name.rstrip(".-") for name in mentions.names if name == "all" or self.in_reach(name, sender)}
        missed = sorted({name.rstrip(".-") for name in mentions.names} - reached - {""})
        whys = (f"@{name} ({self.why_out_of_reach(name)})" for name in missed)
        return f"Not called: {one_line(', '.join(whys), 400)}. `agyctl list` shows who is here." if missed else ""

    def why_out_of_reach(self, name: str) -> str:
        if self._directory.named(name) is None:
            return "nobody has that name"
        return "stopped" if self._delivery.is_stopped(name) else "a worker, which other hosts may not wake"

    def push_too(self, post: Message, thread: str, targets: dict[str, float]) -> None:
        """Push a stored post to those that have not had it, each from the time given."""
        members = self.members(thread)
        had = {member.name.lower() for member in members if member.cursor >= (post.seq or 0)}
        sql = "SELECT 1 FROM deliveries WHERE recipient = ? AND message = ?"
        unaware = (name for name in targets if name.lower() not in had and not self._ledger.value(sql, name, post.id))
        if new := {
            name: targets[name] for name in unaware if not self._directory.blocks_remote_sender(post.sender, name)
        }:
            with self._ledger.transaction():
                self._push(post, thread, new, members)

    def _push(self, post: Message, thread: str, targets: dict[str, float], members: list[Member]) -> float:
        """Put a post in its targets' mailboxes, and return until when it may wake nobody, or 0."""
        held_until = self._count_wake_up(thread, post.sender, list(targets), members, time.time())
        for name, show_at in targets.items():
            exempt = post.sender.lower() == (self._workers.launcher_of(name) or "").lower()
            wake_at, urgent = 0 if exempt else held_until, False
            if message_text.is_stop(post.text):
                self._workers.interrupt(name, post.sender)
                show_at, urgent = 0, not wake_at
            self._mailboxes.add_delivery(name, post.id, show_at=show_at, wake_at=wake_at, urgent=urgent)
            self._delivery.schedule_delivery(name)
        return held_until

    def _count_wake_up(self, thread: str, sender: str, targets: list[str], members: list[Member], now: float) -> float:
        """Count a post's wake-up, and return until when it may wake nobody, or 0."""
        readers = [each.name for each in members if thread in self._delivery.reading(each.name) and each.name != sender]
        others = [name for name in targets if (self._workers.launcher_of(name) or "").lower() != sender.lower()]
        woken = [name for name in others if self._delivery.is_waiting(name)] + readers
        by_door = [name for name in others if name not in woken and self._delivery.door_to(self._directory.named(name))]
        wake_at = now
        if sender != USER and (woken or by_door):
            wake_at = self._breaker.wake_at(("thread", thread), sender, woken + by_door, now, asked=not by_door)
        if wake_at > now:
            self._quiet_until[thread] = wake_at
            return wake_at
        self._quiet_until.pop(thread, None)
        return 0

    async def leave(self, request: LeaveThread, call: Call) -> Left:
        thread, name = check_safe(request.thread, "thread id"), self._directory.name_of(call.caller, request.name)
        self.enrol(thread, name, active=False, follows=False)
        self._mailboxes.show_pushes_at(name, thread, 0)
        self._delivery.schedule_delivery(name)
        await self._ledger.synced()
        return Left(thread, name)

    async def read(self, request: ReadThread, call: Call) -> None:
        if call.bookmark == HANDED_OVER:  # More posts would take the place of what the client has.
            return
        thread, name = check_safe(request.thread, "thread id"), self._directory.reader_name(call.caller, request.name)
        is_of_interest = _filter(request, lambda post: self._is_for(post, thread, name))

        def is_wanted(post: Message) -> bool:
            return not self._directory.blocks_remote_sender(post.sender, name) and is_of_interest(post)

        if mirror := self._mirror():
            await mirror.catch_up(thread, name)
        if thread in self._delivery.reading(name):
            raise Conflict(f"another `thread {thread}` is already running for {name}. Use its output, or end it first.")
        self._directory.ensure(name, call.caller.cwd)
        self.enrol(thread, name, active=not request.timeout, **({"follows": True} if request.follow else {}))
        cursor = self._ledger.value("SELECT cursor FROM members WHERE thread = ? AND name = ?", thread, name)
        with self._while_reading(thread, name, active=not request.timeout):
            with self._directory.while_session_lasts(name), self._workers.blocked(name):
                await self._until_wanted(request, name, cursor, is_wanted, call)
            reading = await self._gather(request, name, cursor, is_wanted)
            await call.hand_over(reading.mail)
            with self._ledger.transaction():
                self.enrol(thread, name, cursor=reading.through)
                keep_urgent = self._delivery.is_interrupted(name)
                self._mailboxes.mark_pushes_read(name, thread, reading.through, keep_urgent=keep_urgent)

    def _is_for(self, post: Message, thread: str, name: str) -> bool:
        mentions = self._resolve_mentions(post.text, post.sender, thread)
        return mentions.include(name) or self._mailboxes.answers_a_call(name, post.id)

    @contextlib.contextmanager
    def _while_reading(self, thread: str, name: str, *, active: bool) -> Iterator[None]:
        with self._delivery.reader_in(thread, name):
            try:
                yield
            finally:
                with contextlib.suppress(StorageError):
                    self.enrol(thread, name, seen_at=time.time())
                    self._mailboxes.show_pushes_at(name, thread, time.time() + self._knock_after if active else 0)

    def _unread(self, thread: str, name: str, after: int) -> Iterator[Message]:
        sql = f"{POSTS} WHERE thread = ? AND seq > ? AND m.sender != ? ORDER BY seq"
        return messages_in(self._ledger, sql, thread, after, name)

    async def _until_wanted(
        self, request: ReadThread, name: str, after: int, is_wanted: Callable[[Message], bool], call: Call
    ) -> None:
        awake = True
        with self._wakeups.listen(("thread", request.thread)) as wakeup:
            while True:
                quiet_until, now = self._quiet_until.get(request.thread, 0), time.time()
                while (awake or quiet_until <= now) and (
                    posts := one_batch(self._unread(request.thread, name, after), _SCAN_CHARACTERS)
                ):
                    if any(map(is_wanted, posts)):
                        return
                    after = posts[-1].seq or 0
                    await anyio.lowlevel.checkpoint()
                if (left := call.time_left(request.timeout)) <= 0:
                    raise TimedOut(f"no new post in {request.thread} within {request.timeout:g} s.")
                awake = False
                await wakeup.wait(min(left, seconds_until(quiet_until, now)))

    async def _gather(
        self, request: ReadThread, name: str, cursor: int, is_wanted: Callable[[Message], bool]
    ) -> _Backlog:
        """Return as much of the backlog as one reply holds."""
        shown: list[Message] = []
        through = cursor
        while posts := one_batch(self._unread(request.thread, name, through), _SCAN_CHARACTERS):
            open_to = (post for post in posts if not self._directory.blocks_remote_sender(post.sender, name))
            candidates = shown + [post for post in open_to if request.context or is_wanted(post)]
            shown = message_text.those_that_fit(candidates, request.fit) if request.fit else one_batch(candidates)
            if len(shown) < len(candidates):
                through = shown[-1].seq or 0
                break
            through = posts[-1].seq or 0
            await anyio.lowlevel.checkpoint()
        count = "SELECT count(*) FROM messages WHERE thread = ? AND sender != ? AND seq > ? AND seq <= ?"
        passed = self._ledger.value(count, request.thread, name, cursor, through)
        remaining = self._ledger.value(count, request.thread, name, through, 2**62)
        return _Backlog(Mail(shown, remaining, not_shown=passed - len(shown)), through)


def _filter(request: ReadThread, is_for_reader: Callable[[Message], bool]) -> Callable[[Message], bool]:
    if not request.mention_only:
        if request.match is not None or request.context:
            raise BadUsage("--match and --context go with --mention-only. Add it, or leave them out.")
        return lambda post: True
    if request.timeout:
        raise BadUsage("--mention-only stays in the thread, and --timeout only peeks. Use one of them.")

    if request.match is None:
        return is_for_reader
    import re2  # It runs in linear time, so no pattern can hold up the daemon.

    options = re2.Options()
    options.case_sensitive, options.log_errors = False, False
    try:
        pattern = re2.compile(request.match, options)
    except re2.error as error:
        raise BadUsage(f"--match is not a regular expression: {one_line(str(error))}. Correct it.") from None
    return lambda post: is_for_reader(post) or pattern.search(post.text) is not None
