"""Direct messages: storing them, the receipt, and waiting for the answer."""

import math
import time
from collections.abc import Callable
from typing import Any, Protocol

import msgspec

from agyd.core import message_text
from agyd.core.calls import Call, Origin
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.breaker import LoopBreaker
from agyd.mesh.delivery import Delivery, mailbox_topic, seconds_until
from agyd.mesh.directory import Directory
from agyd.mesh.doors import HELD, REFUSED, UNCONFIRMED, turn_door
from agyd.mesh.questions import Questions
from agyd.mesh.worker_access import WorkerAccess
from agyd.protocol.base import DAEMON, USER, Address, check_message
from agyd.protocol.errors import BadInput, Conflict, NotFound, TimedOut
from agyd.protocol.mesh import Message, Priority, Receipt, Send
from agyd.protocol.workers import Turn

MESSAGES = "messages"  # The wake-up topic for any new message or post.
BLOCKED = "blocked"  # The wake-up topic for a session that may have begun to wait for an answer.
LAUNCHER = "launcher"


class StoredMessage(msgspec.Struct, tag="Stored", frozen=True):
    id: int
    sender: str
    recipient: str
    held_until: float = 0
    behind: bool = False  # It cannot go through at once, so its sender is not kept waiting for that.
    note: str = ""


class RemoteMail(Protocol):
    """The way to the other hosts of a hub."""

    def forward(self, message: Message, asked: Send | None, *, wakes: bool) -> None:
        """Called in the transaction that stores it."""

    async def receipt(self, stored: StoredMessage) -> Receipt: ...

    async def turn_started_by(self, prompt: StoredMessage, timeout: float, call: Call) -> Turn | None:
        """If its host has taken it as a prompt: that turn, once it has ended or the time is up."""


def receipt_for(stored: StoredMessage, door: str | None, why_queued: str) -> Receipt:
    if door in UNCONFIRMED or (door and door.startswith((HELD, REFUSED))):
        return Receipt(stored.id, stored.recipient, "written", UNCONFIRMED.get(door, door), note=stored.note)
    if door:
        return Receipt(stored.id, stored.recipient, "delivered", door, note=stored.note)
    why = held_by_breaker(stored.held_until) if stored.held_until else why_queued
    return Receipt(stored.id, stored.recipient, "queued", why, note=stored.note)


def held_by_breaker(until: float) -> str:
    return f"the loop breaker lets it wake nobody until {time.strftime('%H:%M:%S', time.localtime(until))}"


class DirectMessages:
    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        directory: Directory,
        delivery: Delivery,
        breaker: LoopBreaker,
        workers: WorkerAccess,
        questions: Questions,
        remote_mail: Callable[[], RemoteMail | None],
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._directory = directory
        self._delivery = delivery
        self._breaker = breaker
        self._workers = workers
        self._questions = questions
        self._awaiting: list[tuple[str, str]] = []  # Who is blocked on an answer from whom.
        self._remote_mail = remote_mail

    def hold_for(self, sender: str, recipient: str, *, asked: bool = False) -> float:
        """Count one wake-up. Returns until when it must wait, or 0 if it need not."""
        now = time.time()
        if USER in (sender, recipient):
            return 0
        if "@" in recipient or sender.lower() == (self._workers.launcher_of(recipient) or "").lower():
            self._breaker.trace(sender, [recipient], now)  # It is not held here, but a ring may pass through it.
            return 0
        pair = frozenset((sender.lower(), recipient.lower()))
        wake_at = self._breaker.wake_at(pair, sender, [recipient], now, asked=asked)
        return wake_at if wake_at > now else 0

    def is_blocked(self, name: str) -> bool:
        """Whether it is waiting for the user's answer, or for any mail."""
        return self._is_awaited(USER, name) or self._delivery.is_waiting(name)

    def began_to_wait(self, worker: str) -> None:
        self._questions.began_to_wait(worker)
        self._wakeups.notify(BLOCKED)

    def _is_awaited(self, sender: str, recipient: str) -> bool:
        return (recipient.lower(), sender.lower()) in self._awaiting

    def _hold_if_it_wakes(self, sender: str, recipient: str) -> float:
        if self._is_awaited(sender, recipient):
            return 0  # An answer that was asked for ends an exchange.
        if (
            "@" in recipient
            or self._delivery.is_waiting(recipient)
            or self._delivery.door_to(self._directory.named(recipient)) is None
        ):
            return self.hold_for(sender, recipient, asked=True)  # Its `wait` may be just about to begin.
        now = time.time()
        shares_a_wake_up = self._delivery.next_wake(recipient, now) <= now
        return 0 if shares_a_wake_up else self.hold_for(sender, recipient)

    def store(
        self,
        sender: str,
        recipient: str,
        text: str,
        *,
        cwd: str = "",
        priority: Priority = "next",
        reply_to: int | None = None,
        held_until: float = 0,
        asked: Send | None = None,
    ) -> StoredMessage:
        """The caller syncs before it tells anyone."""
        held_until, stop = held_until or self._hold_if_it_wakes(sender, recipient), message_text.is_stop(text)
        with self._ledger.transaction():
            if stop:
                self._workers.interrupt(recipient, sender)
            id = self._insert(
                sender,
                recipient,
                text,
                held_until,
                stop and not held_until,
                asked,
                sender_cwd=cwd,
                priority=priority,
                reply_to=reply_to,
            )
        return StoredMessage(
            id, sender, recipient, held_until, bool(held_until) or self._delivery.is_handing_over(recipient)
        )

    def answer(self, sender: str, worker: str, text: str, question: int, *, as_turn: int | None = None) -> int:
        """The user's answer: mail for the worker's running turn, or the record of one that is a turn already."""
        id = self._insert(sender, worker, text, 0, False, reply_to=question, is_prompt=True)
        if as_turn:
            self._delivery.mailboxes.mark_read(worker, [id], turn_door(as_turn))
        return id

    def tell(self, recipient: str, text: str, *, wake: bool = True) -> None:
        """A notice from agyd itself. Without `wake` it arrives with the recipient's next step."""
        self.notice_from(DAEMON, recipient, text, wake=wake)

    def notice_from(self, sender: str, recipient: str, text: str, *, wake: bool) -> int:
        with self._ledger.transaction():
            return self._insert(sender, self._reachable(recipient), text, 0 if wake else None, False)

    def _reachable(self, name: str) -> str:
        """For mail that somebody must get. What was a stopped worker's business is the user's."""
        is_cut_off = "@" in name and self._directory.named(name) is None
        if name.lower() == DAEMON or self._delivery.is_stopped(name) or is_cut_off:
            return USER
        self._directory.ensure(name, "")
        return name

    def _insert(
        self,
        sender: str,
        recipient: str,
        text: str,
        wake_at: float | None,
        urgent: bool,
        asked: Send | None = None,
        **more: Any,
    ) -> int:
        id = self._ledger.insert("messages", at=time.time(), sender=sender, recipient=recipient, text=text, **more)
        later = more.get("priority") == "later"
        self._wakeups.notify(MESSAGES)
        if "@" in recipient and not self._directory.named(recipient):  # Another product has kept an old address.
            self._ledger.insert("deliveries", message=id, recipient=recipient, door=f"{REFUSED}its host has gone")
            return id
        if "@" in recipient and (remote := self._remote_mail()):  # Its row says only whether it has been read.
            self._ledger.insert("deliveries", message=id, recipient=recipient, wake_at=None, show_at=math.inf)
            remote.forward(Message(id, 0, sender, text, recipient, **more), asked, wakes=wake_at is not None)
            return id
        self._ledger.insert("deliveries", message=id, recipient=recipient, wake_at=wake_at, urgent=urgent, later=later)
        self._delivery.schedule_delivery(recipient)
        return id

    def _recipient(self, to: str, sender: str) -> str:
        """A worker can always reach its launcher: by name, or as `launcher` while nobody is called that."""
        launcher = self._workers.launcher_of(sender)
        if launcher and (to.lower() == launcher.lower() or (to.lower() == LAUNCHER and not self._directory.named(to))):
            return self._reachable(launcher)
        if Address.of(to).name.lower() == DAEMON:
            raise BadInput("agyd's notices take no answer. Send to the worker or peer that one is about.")
        name = self._reachable(self._questions.user_of(sender)) if to.lower() == USER else self._directory.find(to).name
        if self._delivery.is_stopped(name):
            raise NotFound(
                f"the worker {name} has been stopped, so nothing was sent. Launch a worker, or name another."
            )
        return name

    def check_answerable(self, id: int) -> None:
        if not self._ledger.value("SELECT 1 FROM messages WHERE id = ?", id):
            raise NotFound(f"there is no message {id} to answer. `agyctl inbox` shows the ids.")

    def accept(self, request: Send, call: Origin, held_until: float = 0) -> StoredMessage:
        """Check and store a `send`. The caller commits it once."""
        check_message(request.text)
        if request.reply_to is not None:
            self.check_answerable(request.reply_to)
        sender, note = sender_of(self._directory, call, request.sender)
        recipient = self._recipient(request.to, sender)
        if request.await_reply is not None and self._is_awaited(sender, recipient):
            held_until = held_until or self.hold_for(sender, recipient, asked=True)  # A question for a question.
        stored = self.store(
            sender,
            recipient,
            request.text,
            cwd=call.caller.cwd,
            priority=request.priority,
            reply_to=request.reply_to,
            held_until=held_until,
            asked=request,
        )
        if recipient in (USER, self._questions.user_of(sender)):
            self._questions.sent_to_user(sender, stored.id, request.text, awaited=request.await_reply is not None)
        return msgspec.structs.replace(stored, note=note)

    async def receipt(self, stored: StoredMessage, request: Send, call: Call) -> Receipt | None:
        """None if it has been handed over already."""
        asker, peer = stored.sender, stored.recipient
        question = (asker.lower(), peer.lower())
        if request.await_reply is None:
            return await self._receipt(stored)
        self._awaiting.append(question)
        self._wakeups.notify(BLOCKED)
        try:
            receipt = await self._receipt(stored)
            if not (call.bookmark or receipt.turn):
                await call.emit(receipt, interim=True, bookmark=stored.id)
            answer = await self._answer(stored, request.await_reply, call)
            if isinstance(answer, Turn):
                return Receipt(answer.id, peer, "queued", turn=answer.id, answer=answer)
            if not answer.is_prompt:
                return msgspec.structs.replace(receipt, answer=answer)
            # Left unread like any other answer, it would be given to the worker again as a prompt.
            await call.hand_over(msgspec.structs.replace(receipt, answer=answer))
            if answer.door is None:
                self._delivery.mailboxes.mark_read(asker, [answer.id], "await-reply")
            return None
        finally:
            self._awaiting.remove(question)

    async def _receipt(self, stored: StoredMessage) -> Receipt:
        if "@" in stored.recipient and (remote := self._remote_mail()):
            return await remote.receipt(stored)
        return receipt_for(stored, *await self._delivery.outcome(stored.recipient, stored.id, behind=stored.behind))

    async def _answer(self, question: StoredMessage, timeout: float, call: Call) -> Message | Turn:
        said, mailboxes = "", self._delivery.mailboxes
        with self._wakeups.listen(mailbox_topic(question.sender)) as wakeup, self._workers.blocked(question.sender):
            while True:
                remote = self._remote_mail()
                if remote and (turn := await remote.turn_started_by(question, timeout, call)):
                    return turn
                answer, now = mailboxes.answer_to(question.id, question.sender, question.recipient), time.time()
                due = mailboxes.held_until(question.sender, answer.id) if answer else 0
                if answer and due <= now:
                    return answer
                door = mailboxes.door_of(question.recipient, question.id) or ""
                if door.startswith(REFUSED):
                    raise Conflict(f"message {question.id} to {question.recipient} is {door}")
                if door.startswith(HELD) and door != said:
                    said, held = door, Receipt(question.id, question.recipient, "written", door)
                    await call.emit(held, interim=True, bookmark=question.id)
                if (left := call.time_left(timeout)) <= 0:
                    raise TimedOut(
                        f"no answer from {question.recipient} within {timeout:g} s. Message {question.id} was "
                        "accepted, so do not send it again; a late answer arrives as ordinary mail."
                    )
                await wakeup.wait(min(left, seconds_until(due, now)))


def sender_of(directory: Directory, call: Origin, claimed: str | None) -> tuple[str, str]:
    """The sender's name, and a warning if nothing is listening under it."""
    sender = call.session if claimed is None else directory.name_of(call.caller, claimed)
    if directory.ensure(sender, call.caller.cwd):
        return sender, f"{sender} has not listened, so answers wait for `agyctl listen --name {sender}`."
    return sender, ""
