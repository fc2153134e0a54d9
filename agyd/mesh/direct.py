"""Stores direct messages, gives their receipts, and waits for their answers."""

import math
import time
from collections.abc import Callable
from typing import Protocol

import msgspec

from agyd.core import message_text
from agyd.core.calls import HANDED_OVER, Call, Origin
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.breaker import LoopBreaker
from agyd.mesh.delivery import Delivery, mailbox_topic, seconds_until
from agyd.mesh.directory import Directory
from agyd.mesh.doors import HELD, REFUSED, turn_door, turn_of
from agyd.mesh.mailboxes import SOCKET
from agyd.mesh.questions import Questions, reads_as_question
from agyd.mesh.worker_access import WorkerAccess
from agyd.protocol.base import DAEMON, MAX_MESSAGE_BYTES, USER, Address, check_message
from agyd.protocol.errors import BadInput, Conflict, NotFound, TimedOut
from agyd.protocol.mesh import Message, Priority, Receipt, Send
from agyd.protocol.workers import Turn
from agyd.text import clip

MESSAGES = "messages"  # The wake-up topic for any new message or post.
BLOCKED = "blocked"  # The wake-up topic for a session that may have begun to wait for an answer.
LAUNCHER = "launcher"
_HAS_RECEIPT = HANDED_OVER + 1  # The bookmark of a client that is waiting for the answer.
_NOT_PROVEN = "its socket took it, which does not prove that it was read"


class StoredMessage(msgspec.Struct, tag="Stored", frozen=True):
    """Holds what is needed to give a message's receipt, even to a call that is sent again."""

    id: int
    sender: str
    recipient: str
    held_until: float = 0
    behind: bool = False  # It cannot go through at once, so its sender is not kept waiting for that.
    note: str = ""

    @property
    def to(self) -> Address:
        return Address.of(self.recipient)


class RemoteMail(Protocol):
    """Carries mail to the other hosts of a hub."""

    def forward(self, message: Message, to: Address, asked: Send | None, *, wakes: bool) -> None:
        """Queue a message for its recipient's host, in the transaction that stores it."""

    def forward_post(self, thread: Address, sender: str, text: str, cwd: str) -> int:
        """Store a post and queue it for its thread's host, in the caller's transaction. Return its id."""

    async def receipt(self, stored: StoredMessage) -> Receipt: ...

    async def turn_started_by(self, prompt: StoredMessage, timeout: float, call: Call) -> Turn | None:
        """Return the turn that a prompt became on its host, once it has ended or the time is up.

        Return None for mail.
        """


def receipt_for(stored: StoredMessage, door: str | None, why_queued: str) -> Receipt:
    if door == SOCKET:
        return Receipt(stored.id, stored.recipient, "written", _NOT_PROVEN, note=stored.note)
    if door and door.startswith((HELD, REFUSED)):
        return Receipt(stored.id, stored.recipient, "written", door, note=stored.note)
    if door:
        return Receipt(stored.id, stored.recipient, "delivered", door, note=stored.note)
    why = held_by_breaker(stored.held_until) if stored.held_until else why_queued
    return Receipt(stored.id, stored.recipient, "queued", why, note=stored.note)


def held_by_breaker(until: float) -> str:
    return f"the loop breaker lets it wake nobody until {time.strftime('%H:%M:%S', time.localtime(until))}"


class DirectMessages:
    """Accepts messages between two names, counts the wake-ups that they cause, and matches answers to questions."""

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
        self._mailboxes = delivery.mailboxes
        self._breaker = breaker
        self._workers = workers
        self._questions = questions
        self._awaiting: list[StoredMessage] = []  # Their senders are blocked until they are answered.
        self._remote_mail = remote_mail

    def hold_for(self, sender: str, recipient: str, *, asked: bool = False) -> float:
        """Count one wake-up, and return until when it must wait, or 0 if it need not."""
        now = time.time()
        if USER in (sender, recipient):
            return 0
        if Address.of(recipient).host or sender.lower() == (self._workers.launcher_of(recipient) or "").lower():
            self._breaker.trace(sender, [recipient], now)  # It is not held here, but a ring may pass through it.
            return 0
        pair = frozenset((sender.lower(), recipient.lower()))
        wake_at = self._breaker.wake_at(pair, sender, [recipient], now, asked=asked)
        return wake_at if wake_at > now else 0

    def is_blocked(self, name: str) -> bool:
        """Return whether the session is waiting for the user's answer, or for any mail."""
        return self._is_awaited(USER, name) or self._delivery.is_waiting(name)

    def began_to_wait(self, worker: str) -> None:
        self._questions.began_to_wait(worker)
        self._wakeups.notify(BLOCKED)

    def _is_awaited(self, sender: str, recipient: str) -> bool:
        return self._awaited(recipient, sender) is not None

    def _awaited(self, asker: str, peer: str) -> StoredMessage | None:
        pair = asker.lower(), peer.lower()
        return next((each for each in self._awaiting if (each.sender.lower(), each.recipient.lower()) == pair), None)

    def open_question(self, worker: str, peer: str, since: float) -> int | None:
        """Return the id of what the worker has asked this peer since that time, if it still wants an answer."""
        if awaited := self._awaited(worker, peer):
            id = awaited.id
        elif (latest := self._mailboxes.latest_from(worker, peer, since)) is None:
            return None
        elif self._delivery.is_waiting(worker) or reads_as_question(latest.text):
            id = latest.id
        else:
            return None
        return None if self._mailboxes.answer_to(id, worker, peer) else id

    def answer_for(self, worker: str, message: Message, reply: str) -> None:
        """Send a turn's reply to the peer whose message started that turn, if the peer is still waiting for one."""
        is_awaited = any(each.id == message.id for each in self._awaiting)
        if is_awaited and not self._mailboxes.answer_to(message.id, message.sender, worker):
            self.store(worker, message.sender, reply, reply_to=message.id)

    def _pass_on_missed_reply(self, asked: StoredMessage) -> None:
        """Answer a call that has come back after a restart, if the turn that it started ended before it did."""
        message = None if asked.to.host else self._mailboxes.delivery(asked.recipient, asked.id)
        if message and (turn := turn_of(message.door)) and (reply := self._workers.reply_to_mail(turn)).strip():
            self.answer_for(asked.recipient, message, clip(reply, MAX_MESSAGE_BYTES))

    def _hold_if_it_wakes(self, sender: str, recipient: str) -> float:
        if self._is_awaited(sender, recipient):
            return 0  # An answer that was asked for ends an exchange.
        if (
            Address.of(recipient).host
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
        """Store a message and start it on its way. The caller syncs before it tells anyone."""
        held_until, stop = held_until or self._hold_if_it_wakes(sender, recipient), message_text.is_stop(text)
        with self._ledger.transaction():
            if stop:
                self._workers.interrupt(recipient, sender)
            message = Message(
                0, time.time(), sender, text, recipient, sender_cwd=cwd, priority=priority, reply_to=reply_to
            )
            id = self._insert(message, wake_at=held_until, urgent=stop and not held_until, asked=asked)
        return StoredMessage(
            id, sender, recipient, held_until, bool(held_until) or self._delivery.is_handing_over(recipient)
        )

    def answer(self, sender: str, worker: str, text: str, question: int, *, as_turn: int | None = None) -> int:
        """Store an answer to a worker's question. With `as_turn` it has become that turn, and so counts as read."""
        id = self._insert(Message(0, time.time(), sender, text, worker, reply_to=question, is_prompt=True), wake_at=0)
        if as_turn:
            self._mailboxes.mark_read(worker, [id], turn_door(as_turn))
        return id

    def tell(self, recipient: str, text: str, *, wake: bool = True) -> None:
        """Send a notice from agyd itself. Without `wake` it arrives with the recipient's next step."""
        self.notice_from(DAEMON, recipient, text, wake=wake)

    def notice_from(self, sender: str, recipient: str, text: str, *, wake: bool) -> int:
        with self._ledger.transaction():
            notice = Message(0, time.time(), sender, text, self._reachable(recipient))
            return self._insert(notice, wake_at=0 if wake else None)

    def _reachable(self, name: str) -> str:
        """Return who gets mail that somebody must get. What was a stopped worker's business is the user's."""
        is_cut_off = Address.of(name).host and self._directory.named(name) is None
        if name.lower() == DAEMON or self._delivery.is_stopped(name) or is_cut_off:
            return USER
        self._directory.ensure(name, "")
        return name

    def _insert(
        self, message: Message, *, wake_at: float | None, urgent: bool = False, asked: Send | None = None
    ) -> int:
        """Store a message, start it on its way, and return its id."""
        id, name = self._mailboxes.add_message(message), message.recipient or ""
        self._wakeups.notify(MESSAGES)
        if not (to := Address.of(name)).host:
            self._mailboxes.add_delivery(name, id, wake_at=wake_at, urgent=urgent, later=message.priority == "later")
            self._delivery.schedule_delivery(name)
            return id
        self._mailboxes.add_delivery(name, id, wake_at=None, show_at=math.inf)  # No door here takes it.
        if self._directory.named(name) and (remote := self._remote_mail()):
            remote.forward(msgspec.structs.replace(message, id=id), to, asked, wakes=wake_at is not None)
        else:  # Another product has kept an old address.
            self._mailboxes.mark_read(name, [id], f"{REFUSED}its host has gone")
        return id

    def _recipient(self, to: str, sender: str) -> str:
        """Return the name that `to` means for this sender.

        A worker can always reach its launcher: by name, or as `launcher` while nobody is called that.
        """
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
        """Return the receipt, with the answer if one is awaited, or None if it has been handed over already."""
        asker, peer = stored.sender, stored.recipient
        if request.await_reply is None:
            return await self._receipt(stored)
        self._awaiting.append(stored)
        self._wakeups.notify(BLOCKED)
        try:
            self._pass_on_missed_reply(stored)
            receipt = await self._receipt(stored)
            if not (call.bookmark or receipt.turn):
                await call.emit(receipt, interim=True, bookmark=_HAS_RECEIPT)
            answer = await self._answer(stored, request.await_reply, call)
            if isinstance(answer, Turn):
                return Receipt(answer.id, peer, "queued", turn=answer.id, answer=answer)
            if not answer.is_prompt:
                return msgspec.structs.replace(receipt, answer=answer)
            # Left unread like any other answer, it would be given to the worker again as a prompt.
            if call.bookmark != HANDED_OVER:
                await call.hand_over(msgspec.structs.replace(receipt, answer=answer))
            if answer.door is None:
                self._mailboxes.mark_read(asker, [answer.id], "await-reply")
            return None
        finally:
            self._awaiting.remove(stored)

    async def _receipt(self, stored: StoredMessage) -> Receipt:
        if stored.to.host and (remote := self._remote_mail()):
            return await remote.receipt(stored)
        return receipt_for(stored, *await self._delivery.outcome(stored.recipient, stored.id, behind=stored.behind))

    async def _answer(self, question: StoredMessage, timeout: float, call: Call) -> Message | Turn:
        said, mailboxes = "", self._mailboxes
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
                    await call.emit(held, interim=True, bookmark=_HAS_RECEIPT)
                if (left := call.time_left(timeout)) <= 0:
                    raise TimedOut(
                        f"no answer from {question.recipient} within {timeout:g} s. Message {question.id} was "
                        "accepted, so do not send it again; a late answer arrives as ordinary mail."
                    )
                await wakeup.wait(min(left, seconds_until(due, now)))


def sender_of(directory: Directory, call: Origin, claimed: str | None) -> tuple[str, str]:
    """Return the sender's name, and a warning if nothing is listening under it."""
    sender = call.session if claimed is None else directory.name_of(call.caller, claimed)
    if directory.ensure(sender, call.caller.cwd):
        return sender, f"{sender} has not listened, so answers wait for `agyctl listen --name {sender}`."
    return sender, ""
