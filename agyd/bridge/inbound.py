"""Takes the frames that arrive at an endpoint, in either dialect. Nothing is ever written back."""

import logging
import os
import secrets
import socket
import time
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

import anyio
import msgspec

from agyd.bridge import agent_peer, claude, lenient_json
from agyd.bridge.claude_mail import ClaudeMail
from agyd.bridge.endpoints import PeerEndpoint
from agyd.bridge.folders import Folders
from agyd.bridge.foreign_peers import ForeignPeers
from agyd.bridge.holders import PeerConnection
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.delivery import mailbox_topic
from agyd.mesh.doors import REFUSED
from agyd.mesh.service import Mesh
from agyd.protocol.base import DAEMON
from agyd.protocol.errors import StorageError
from agyd.protocol.mesh import Message
from agyd.system import sockets
from agyd.text import one_line

log = logging.getLogger(__name__)

_MAX_LINE = 8 * 1024 * 1024  # A million characters, each escaped.
_SILENCE = 30
_RETRY_AFTER = 5


class _Body(msgspec.Struct):
    content: str


class Frame(msgspec.Struct):
    type: str
    token: str = ""
    sender: str | None = msgspec.field(default=None, name="from")
    from_cwd: str | None = None
    message: _Body | None = None
    priority: str | None = None
    action: str | None = None
    status: str = ""
    status_detail: str | None = None
    orig_msg_id: str = ""
    drop_reason: str | None = None
    dropped_msg_ids: list[str] = []


class Inbound:
    """Stores other products' messages as mail, and applies Claude Code's receipts to the mail that it was sent."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        mesh: Mesh,
        foreign_peers: ForeignPeers,
        claude_mail: ClaudeMail,
        paths: Folders,
        take_push: Callable[[str, agent_peer.Push, str], Awaitable[bool]],
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._mesh = mesh
        self._foreign_peers = foreign_peers
        self._claude_mail = claude_mail
        self._folders = paths
        self._take_push = take_push

    async def serve(self, endpoint: PeerEndpoint, link: PeerConnection) -> None:
        """Read one connection to its end. A peer's faults, and our own bugs, end this connection and nothing else."""
        with link.connection:
            try:
                if link.uid == os.getuid():
                    await self._read(endpoint, link.connection, self._mesh.directory.name_in_lineage(link.pid))
            except Exception as error:
                expected = isinstance(error, OSError | StorageError)
                log.warning("a connection to %s was dropped: %s", endpoint.name, error, exc_info=not expected)

    async def _read(self, endpoint: PeerEndpoint, connection: socket.socket, connector: str | None) -> None:
        async with aclosing(_lines(connection)) as lines:
            async for line in lines:
                if (frame := lenient_json.parse(line, Frame)) is None:
                    log.warning("a line sent to %s is not a frame, and was skipped", endpoint.name)
                elif frame.type != "auth":
                    await self._until_stored(endpoint.name, frame, connector)
                elif not secrets.compare_digest(frame.token.encode(), endpoint.token.encode()):
                    raise PermissionError("its token is wrong")

    async def _until_stored(self, recipient: str, frame: Frame, connector: str | None) -> None:
        """Store a frame. The sender has gone and takes it for delivered, so a full disk is waited out."""
        while True:
            try:
                if frame.type == "user" and frame.message:
                    await self._take_message(recipient, frame, frame.message.content, connector)
                elif frame.action == "peer_message_status":
                    await self._take_receipt(frame)
                break
            except StorageError as error:
                log.warning("a message for %s is waiting to be stored: %s", recipient, error)
                await anyio.sleep(_RETRY_AFTER)
        await self._ledger.synced()

    async def _take_message(self, recipient: str, frame: Frame, content: str, connector: str | None) -> None:
        address = claude.socket_in(frame.sender or "")
        text, name, hop_chain = claude.unwrap(content) if address else claude.Unwrapped(content, frame.sender)
        if not text.strip():
            return
        if not address:
            self._folders.note_agent_peer_in_use()
        if (push := agent_peer.push_in(text)) and await self._take_push(recipient, push, text):
            return
        sender = await self._sender(name or "", address, connector)
        known = self._mesh.directory.named(sender)
        cwd = (frame.from_cwd or (known.cwd if known else ""))[:4096]
        with self._ledger.transaction():
            self._mesh.directory.ensure(sender, cwd)
            stored = self._mesh.direct.store(
                sender, recipient, text, cwd=cwd, priority="later" if frame.priority == "later" else "next"
            )
            if hop_chain:
                self._ledger.insert("hop_chains", message=stored.id, chain=hop_chain)

    async def _sender(self, claimed: str, address: str | None, connector: str | None) -> str:
        if connector and not address and connector.lower() == claimed.lower():
            return connector  # It really is that session, using agent-peer's command.
        if address and (worker := self._mesh.directory.named(connector or "")) and worker.kind == "worker":
            return worker.name  # Claude Code as a worker, using its own tool.
        if not (self._foreign_peers.name_at(address) if address else self._foreign_peers.name_for(claimed)):
            await self._foreign_peers.refresh()
        return (address and self._foreign_peers.name_at(address)) or self._foreign_peers.sender(claimed)

    async def _take_receipt(self, frame: Frame) -> None:
        if (fate := claude.fate(frame.status, frame.status_detail)) is None:
            return
        issuer = self._foreign_peers.last_name_at(claude.socket_in(frame.sender or "") or "")
        limiter = self._foreign_peers.limiter_of(issuer or "")
        lacked_room = claude.lacked_room(frame.status, frame.drop_reason)
        ended = claude.ended_first(frame.status, frame.drop_reason)
        if lacked_room or ended:
            limiter.dropped(time.time())
        for id in dict.fromkeys([*frame.dropped_msg_ids[:1000], frame.orig_msg_id]):
            message = self._ledger.one(Message, "SELECT * FROM messages WHERE id = ?", claude.message_id(id))
            if message and claude.wire_id(message) == id and (recipient := message.recipient or issuer):
                await self._until_noted(message, recipient)
                if lacked_room or (ended and not limiter.drops[message.id]):  # No session ends twice.
                    limiter.drops[message.id] += 1
                    self._claude_mail.dropped(message, recipient, ended=ended)
                else:
                    self._report(message, recipient, fate, news=frame.status != "delivered")

    async def _until_noted(self, message: Message, recipient: str) -> None:
        """Wait until the message is recorded as written.

        A receipt can overtake the door's own note that the message was written.
        """
        delivery = self._mesh.delivery
        with self._wakeups.listen(mailbox_topic(recipient)) as wakeup:
            while delivery.is_handing_over(recipient) and delivery.mailboxes.door_of(recipient, message.id) is None:
                await wakeup.wait()

    def _report(self, message: Message, recipient: str, fate: str, *, news: bool) -> None:
        mailboxes = self._mesh.delivery.mailboxes
        if mailboxes.door_of(recipient, message.id) in (None, fate):
            return
        notice = claude.notice(message, recipient, fate if news else f"delivered by {fate}")
        log.info("%s", one_line(notice, 400))
        with self._ledger.transaction():
            if fate.startswith(REFUSED):
                mailboxes.mark_read(recipient, [message.id], fate)
            else:  # Its transcript has the last word.
                mailboxes.set_door(recipient, message.id, fate)
            if message.sender != DAEMON:
                self._mesh.direct.tell(message.sender, notice, wake=news)


async def _lines(connection: socket.socket) -> AsyncGenerator[bytearray, None]:
    """Yield a connection's lines as bytes, so that no character is split. The last line needs no line end."""
    unfinished = bytearray()
    while True:
        data = b""
        with anyio.move_on_after(_SILENCE):
            data = await sockets.receive(connection)
        *ends, rest = (data or b"\n").split(b"\n")
        for end in ends:
            line, unfinished = unfinished + end, bytearray()
            if line.strip():
                yield line
        unfinished += rest
        if len(unfinished) > _MAX_LINE:
            raise ConnectionError("a frame is over the limit of 8 MiB")
        if not data:
            return
