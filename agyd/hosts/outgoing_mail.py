"""Sends letters and posts to other hosts, and records what is heard of them afterwards."""

import os
import time
from collections import Counter

import anyio.lowlevel
import msgspec

from agyd.core.calls import Call
from agyd.core.wakeups import Wakeups
from agyd.hosts import frames, qualified_names
from agyd.hosts.link import ANSWER_TIME, Link, host_topic
from agyd.hosts.outbox import Outbox
from agyd.hosts.rpc_client import RpcClient
from agyd.ledger import Ledger
from agyd.mesh.delivery import mailbox_topic
from agyd.mesh.direct import MESSAGES, StoredMessage, receipt_for, sender_of
from agyd.mesh.directory import Identity
from agyd.mesh.doors import REFUSED, ClaimedMail, Closed, turn_door
from agyd.mesh.mailboxes import LOG, messages_in
from agyd.mesh.service import Mesh
from agyd.protocol.base import DAEMON, USER, Address, check_message, check_safe
from agyd.protocol.errors import HostUnreachable, error_for
from agyd.protocol.mesh import Message, Post, Receipt, Send
from agyd.protocol.workers import Turn, WaitForTurn
from agyd.text import clip, one_line

_fate = frames.decoder(frames.Fate)


class OutgoingMail:
    """Puts mail for other hosts in the outbox, and gives its receipts.

    It is the mesh's `RemoteMail`, and its door for the posts that call someone on another host.
    """

    def __init__(
        self, ledger: Ledger, wakeups: Wakeups, mesh: Mesh, link: Link, outbox: Outbox, rpc_client: RpcClient
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._mesh = mesh
        self._mailboxes = mesh.delivery.mailboxes
        self._link = link
        self._outbox = outbox
        self._rpc_client = rpc_client
        self._watched = Counter[int]()  # Their senders are waiting for the receipt, and need no notice of a bounce.

    def forward(self, message: Message, to: Address, asked: Send | None, *, wakes: bool) -> None:
        here, sender = self._link.here, message.sender
        heard = sorted(self._mesh.breaker.heard_by(sender).items(), key=lambda pair: -pair[1])[: frames.MAX_HEARD]
        sql = "SELECT key FROM crossings WHERE message = ? AND host = ?"
        letter = frames.Letter(
            self._new_crossing(message.id, to.host),
            sender,
            to.name,
            qualified_names.advice_from(message.text, here) if sender == DAEMON else message.text,
            clip(message.sender_cwd, 1000),
            message.priority,
            reply_to=(message.reply_to and self._ledger.value(sql, message.reply_to, to.host)) or None,
            is_mail=asked is None or asked.sender is not None,
            from_worker=self._mesh.workers.launcher_of(sender) is not None,
            notify=bool(asked and asked.notify),
            is_awaited=bool(asked and asked.await_reply is not None),
            wakes=wakes,
            heard={qualified_names.at(name, here): tick for name, tick in heard},
        )
        self._outbox.add(to.host, letter)

    def _new_crossing(self, message: int, host: str) -> bytes:
        self._ledger.insert("crossings", message=message, host=host, key=(key := os.urandom(12)), is_ours=True)
        return key

    def forward_post(self, thread: Address, sender: str, text: str, cwd: str) -> int:
        cwd = clip(cwd, 1000)
        id = self._mailboxes.add_message(Message(0, time.time(), sender, text, thread=str(thread), sender_cwd=cwd))
        key = self._new_crossing(id, thread.host)
        self._outbox.add(thread.host, frames.Posting(key, sender, thread.name, text, cwd))
        self._wakeups.notify(MESSAGES)
        return id

    async def post(self, request: Post, call: Call) -> Receipt:
        """Post in another host's thread. The copy that is kept here gets its number from the thread's own host."""
        thread = Address.of(request.thread)
        check_safe(thread.name, "thread id")
        check_message(request.text)

        def accept() -> StoredMessage:
            self._mesh.directory.find(request.thread)
            sender, note = sender_of(self._mesh.directory, call, request.sender)
            id = self.forward_post(thread, sender, request.text, call.caller.cwd)
            return StoredMessage(id, sender, str(thread), note=note)

        return await self.receipt(await self._ledger.accept(call.id, StoredMessage, accept))

    async def receipt(self, stored: StoredMessage) -> Receipt:
        """Return a message's receipt, after a moment for it to get there if its host is up."""
        host, began = stored.to.host, time.monotonic()
        self._watched[stored.id] += 1
        try:
            with self._wakeups.listen(("fate", stored.id), host_topic(host)) as wakeup:
                while True:
                    fate = self._fate_of(stored.id)
                    left = began + (fate.patience if fate else 2 * ANSWER_TIME) - time.monotonic()
                    if left <= 0 or self._link.is_up(host) is False:
                        break
                    await wakeup.wait(left)
        finally:
            self._watched -= Counter([stored.id])
        if fate is None:
            if self._link.is_up(host) is not False:  # Let the next sender be spared the wait, until it speaks again.
                self._link.mark(host, False)
                self._link.greet(host)
            return receipt_for(stored, None, f"{self._link.why_down(host)}; it is kept until {host} has it")
        detail = qualified_names.advice_from(fate.detail, host)
        if fate.error:
            raise error_for(fate.error, f"on {host}, {detail}")
        if fate.seq:
            note = " ".join(filter(None, [stored.note, fate.note]))
            return Receipt(stored.id, stored.recipient, "posted", detail, seq=fate.seq, note=note)
        if fate.turn:
            return Receipt(fate.turn, stored.recipient, "queued", detail, turn=fate.turn)
        return receipt_for(stored, fate.door, detail)

    def _fate_of(self, message: int) -> frames.Fate | None:
        stored = self._ledger.value("SELECT fate FROM crossings WHERE message = ?", message)
        return frames.decode(stored, _fate) if stored else None

    async def turn_started_by(self, prompt: StoredMessage, timeout: float, call: Call) -> Turn | None:
        if not ((fate := self._fate_of(prompt.id)) and fate.turn):
            return None
        worker = prompt.to
        try:
            ended = await self._rpc_client.ask(worker.host, WaitForTurn([worker.name], timeout, fate.turn), call)
        except HostUnreachable:
            raise HostUnreachable(
                f"{worker} has the prompt as turn {fate.turn}, and {self._link.why_down(worker.host)}. "
                f"Wait for it with `agyctl wait-for-turn {worker} --turn {fate.turn}`."
            ) from None
        return ended.turns[0]

    def note_fate(self, host: str, fate: frames.Fate) -> None:
        ours = "SELECT message FROM crossings WHERE host = ? AND key = ? AND is_ours"
        if not (message := next(messages_in(self._ledger, f"{LOG} WHERE id = ({ours})", host, fate.key), None)):
            return
        self._ledger.write("UPDATE crossings SET fate = ? WHERE message = ?", msgspec.msgpack.encode(fate), message.id)
        why = qualified_names.advice_from(fate.detail, host)
        door = f"{REFUSED}{why}" if fate.error else turn_door(fate.turn) if fate.turn else fate.door
        if message.recipient:
            self._mailboxes.set_door(message.recipient, message.id, door)
        elif fate.seq:
            self._mailboxes.number_post(message.id, fate.seq)
        if (fate.error or fate.note) and message.id not in self._watched and message.sender != DAEMON:
            what = f"Your message {message.id} to {message.recipient or message.thread}"
            outcome = f"came back: {why}" if fate.error else f"was posted. {fate.note}"
            self.tell(host, message.sender, f"{what} {outcome}\nIts text: agyctl inbox --id {message.id}")
        self._wakeups.notify(("fate", message.id), mailbox_topic(message.sender))

    def tell(self, host: str, name: str, text: str) -> None:
        """Give a notice that another host has caused. A worker that is closed to that host gets none of its words."""
        if self._mesh.directory.blocks_remote_sender(f"{DAEMON}@{host}", name):
            self._mesh.direct.tell(name, f"Something that you sent has not reached everyone on {host}.", wake=False)
        else:
            self._mesh.direct.tell(name, text)

    def give_up_on(self, host: str, why: str) -> None:
        """Forget a host that is gone.

        Its unconfirmed mail goes back to the senders, and its workers here become the user's.
        """
        for key in self._ledger.column("SELECT key FROM crossings WHERE host = ? AND is_ours AND fate IS NULL", host):
            detail = f"{why}, and never confirmed that it had this."
            self.note_fate(host, frames.Fate(key, detail=detail, error=HostUnreachable.code))
        self._mailboxes.refuse_all_for_host(host, f"{REFUSED}{one_line(why)} before it was known to be read")
        self._mesh.threads.forget_host(host)
        for launcher in map(Address.of, self._mesh.workers.launchers()):
            if launcher.host == host and launcher.name != DAEMON:  # A board's authors are closed by that board.
                self._mesh.workers.renamed(str(launcher), USER)

    def serves(self, peer: Identity) -> bool:
        return bool(peer.host)

    def closed(self, peer: Identity, urgent: bool) -> Closed | None:
        return None

    async def deliver(self, peer: Identity, claimed: ClaimedMail) -> None:
        to = Address.of(peer.name)
        with self._ledger.transaction():
            for post in claimed.mail.messages:
                if post.thread:
                    sender = qualified_names.at(post.sender, self._link.here)
                    self._outbox.add(
                        to.host, frames.Pushed(to.name, post.thread, post.seq or 0, post.at, sender, post.text)
                    )
            claimed.confirm(f"passed on to {to.host}")
        await anyio.lowlevel.checkpoint()
