"""Stores what other hosts have sent, as if its sender were here under the name `name@host`."""

import logging
import time

import msgspec

from agyd.core.calls import Origin
from agyd.core.wakeups import EVERYTHING, Wakeups
from agyd.hosts import frames, qualified_names, rpc_server
from agyd.hosts.local_services import Accept
from agyd.hosts.outbox import Outbox
from agyd.hosts.outgoing_mail import OutgoingMail
from agyd.ledger import Ledger
from agyd.mesh.direct import MESSAGES, StoredMessage, held_by_breaker
from agyd.mesh.doors import REFUSED
from agyd.mesh.mailboxes import RECEIPT_DOOR
from agyd.mesh.mentions import mentions_in
from agyd.mesh.service import Mesh
from agyd.protocol.base import DAEMON, USER, Address, check_message
from agyd.protocol.errors import AgydError, ProtocolError, StorageError
from agyd.protocol.mesh import Message, Receipt, Send
from agyd.text import one_line

log = logging.getLogger(__name__)

_LINE = 1000


class _Keyed(msgspec.Struct):
    key: frames.Key


class _News(msgspec.Struct):
    message: int
    host: str
    key: bytes
    door: str | None


_item, _keyed = frames.decoder(frames.Item), frames.decoder(_Keyed)


class IncomingMail:
    """Turns each item from another host into mail, a prompt or a post, and tells that host what becomes of it."""

    def __init__(
        self, ledger: Ledger, wakeups: Wakeups, mesh: Mesh, outbox: Outbox, mail: OutgoingMail, accept: Accept
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._mesh = mesh
        self._outbox = outbox
        self._mail = mail
        self._accept = accept

    def store(self, host: str, packed: msgspec.Raw) -> None:
        """Store one item. One that is refused bounces, and holds up none behind it."""
        try:
            with self._ledger.savepoint():
                match item := frames.decode(packed, _item):
                    case frames.Letter():
                        self._outbox.add(host, self._take_letter(host, item))
                    case frames.Posting():
                        self._outbox.add(host, self._take_posting(host, item))
                    case frames.Pushed():
                        self._take_pushed(host, item)
                    case frames.Fate():
                        self._mail.note_fate(host, item)
        except StorageError:
            raise
        except Exception as error:
            if not isinstance(error, AgydError):
                log.exception("an item from %s could not be stored", host)
            try:
                key = frames.decode(packed, _keyed).key
            except ProtocolError:
                log.warning("an item from %s is dropped: %s", host, error)
            else:
                code = error.code if isinstance(error, AgydError) else AgydError.code
                self._outbox.add(host, frames.Fate(key, detail=one_line(str(error), _LINE), error=code))

    def _take_letter(self, host: str, letter: frames.Letter) -> frames.Fate:
        mesh, caller = self._mesh, rpc_server.caller_at(host, letter.sender, letter.cwd)
        sender = caller.remote_name
        mesh.directory.check_open(sender, mesh.directory.find(letter.to).name if letter.to.isdigit() else letter.to)
        if letter.sender == DAEMON:
            if letter.to != USER and not mesh.directory.named(letter.to):
                return frames.Fate(letter.key, door=f"{REFUSED}nobody has that name")
            id = mesh.direct.notice_from(sender, letter.to, check_message(letter.text), wake=letter.wakes)
            return self._awaiting_door(host, letter.key, StoredMessage(id, sender, letter.to, behind=True))
        mesh.breaker.hear(
            sender, {mesh.directory.local(name): tick for name, tick in letter.heard.items()}, time.time()
        )
        is_launcher = sender.lower() == (mesh.workers.launcher_of(letter.to) or "").lower()
        is_mail = letter.is_mail or (letter.from_worker and not is_launcher)
        reply_to = self._ledger.value("SELECT message FROM crossings WHERE host = ? AND key = ?", host, letter.reply_to)
        awaited = 0 if letter.is_awaited else None
        request = Send(
            letter.to, letter.text, sender if is_mail else None, letter.priority, reply_to, awaited, letter.notify
        )
        stored = self._accept(request, Origin(letter.key, caller, rpc_server.name_of, time.monotonic()))
        if isinstance(stored, Receipt):
            return frames.Fate(letter.key, detail=one_line(stored.detail, _LINE), turn=stored.turn)
        return self._awaiting_door(host, letter.key, stored)

    def _awaiting_door(self, host: str, key: bytes, stored: StoredMessage) -> frames.Fate:
        sql = "INSERT OR IGNORE INTO crossings (message, host, key, is_ours) VALUES (?, ?, ?, 0)"
        self._ledger.write(sql, stored.id, host, key)
        why, patience = self._mesh.delivery.why_queued(stored.recipient)
        why = held_by_breaker(stored.held_until) if stored.held_until else why
        return frames.Fate(key, detail=one_line(why, _LINE), patience=0 if stored.behind else patience)

    def _take_posting(self, host: str, posting: frames.Posting) -> frames.Fate:
        receipt = self._mesh.threads.add(
            posting.thread, f"{posting.sender}@{host}", check_message(posting.text), posting.cwd
        )
        return frames.Fate(
            posting.key, detail=one_line(receipt.detail, _LINE), note=one_line(receipt.note, _LINE), seq=receipt.seq
        )

    def _take_pushed(self, host: str, pushed: frames.Pushed) -> None:
        mesh, thread = self._mesh, f"{pushed.thread}@{host}"
        post = self.copy_of(Message(0, pushed.at, pushed.sender, pushed.text, thread=thread, seq=pushed.seq))
        name = mesh.threads.in_reach(pushed.to.lower(), pushed.sender)
        if name:
            mesh.threads.push_too(post, thread, {name: 0})
        elif any(Address.of(each).name == pushed.to.lower() for each in mentions_in(pushed.text).names):
            why = mesh.threads.why_out_of_reach(pushed.to)
            missed = qualified_names.at(pushed.to, mesh.directory.here)
            self._mail.tell(
                host, mesh.directory.local(pushed.sender), f"Not called by your post in {thread}: @{missed} ({why})."
            )

    def copy_of(self, post: Message) -> Message:
        """Return a post of another host's thread under an id of this ledger's, and store it if it is new."""
        mailboxes = self._mesh.delivery.mailboxes
        same = "SELECT id FROM messages WHERE thread = ? AND seq = ? AND text = ?"
        with self._ledger.transaction():
            if (id := self._ledger.value(same, post.thread, post.seq, post.text)) is None:
                # That host may have a new ledger, whose numbers have begun again.
                mailboxes.free_number(post.thread or "", post.seq or 0)
                copy = Message(0, post.at, post.sender, post.text, thread=post.thread, seq=post.seq)
                id = mailboxes.add_message(copy)
                self._wakeups.notify(MESSAGES)
        return msgspec.structs.replace(post, id=id, is_prompt=False)

    async def report_deliveries(self) -> None:
        sql = (
            f"SELECT c.message, host, key, {RECEIPT_DOOR} AS door FROM crossings c INDEXED BY crossings_with_news"
            " JOIN deliveries d ON d.message = c.message WHERE is_news"
        )
        with self._wakeups.listen(EVERYTHING) as wakeup:
            while True:
                try:
                    if news := self._ledger.all(_News, sql):
                        with self._ledger.transaction():
                            for each in news:
                                self._ledger.write("UPDATE crossings SET is_news = 0 WHERE message = ?", each.message)
                                self._outbox.add(
                                    each.host, frames.Fate(each.key, each.door and one_line(each.door, _LINE))
                                )
                except StorageError as error:
                    log.warning("other hosts are not told what has been read: %s", error)
                await wakeup.wait()
