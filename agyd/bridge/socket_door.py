"""Writes mail to the socket of an agent-peer listener or a Claude Code session."""

import time
from collections.abc import Callable

import msgspec

from agyd.bridge import agent_peer, claude, lenient_json
from agyd.bridge.claude_mail import ClaudeMail
from agyd.bridge.endpoints import PeerEndpoints
from agyd.bridge.foreign_peers import ForeignPeers
from agyd.bridge.registry import Record
from agyd.core.threads import in_thread
from agyd.ledger import Ledger
from agyd.mesh.directory import Identity
from agyd.mesh.doors import ClaimedMail, Closed, DoorFailed
from agyd.mesh.mailboxes import SOCKET, Mailboxes
from agyd.protocol.base import DAEMON
from agyd.protocol.mesh import Message


class SocketDoor:
    """Writes each message in its recipient's dialect, from its sender's endpoint, no faster than it is taken."""

    def __init__(
        self,
        ledger: Ledger,
        mailboxes: Mailboxes,
        foreign_peers: ForeignPeers,
        endpoints: PeerEndpoints,
        claude_mail: ClaudeMail,
        push_text: Callable[[Message, Identity], str],
    ) -> None:
        self._ledger = ledger
        self._mailboxes = mailboxes
        self._foreign_peers = foreign_peers
        self._endpoints = endpoints
        self._claude_mail = claude_mail
        self._push_text = push_text

    def serves(self, peer: Identity) -> bool:
        return peer.is_foreign_and_alive

    def closed(self, peer: Identity, urgent: bool) -> Closed | None:
        if self._foreign_peers.entry_of(peer.name) is None:
            return Closed("its record has not been read yet")
        if self._claude_mail.is_left_over(peer):
            return Closed("what its earlier session had not read goes first")
        return self._foreign_peers.limiter_of(peer.name).closed(time.time(), can_wait=peer.busy and not urgent)

    async def deliver(self, peer: Identity, claimed: ClaimedMail) -> None:
        if (entry := self._foreign_peers.entry_of(peer.name)) is None:
            raise DoorFailed("its record has gone")
        token = await in_thread(entry.token)
        if token is None and entry.record.managed_by_agent_peer:
            raise DoorFailed(f"its key {entry.key} cannot be read, and it takes nothing without")
        auth = lenient_json.line({"type": "auth", "token": token}) if token else b""
        await self._ledger.synced()
        limiter, is_claude = self._foreign_peers.limiter_of(peer.name), entry.record.kind == "claude"
        for message in claimed.mail.messages:
            if self.closed(peer, claimed.urgent):
                return
            text = self._push_text(message, peer) if message.thread else message.text
            if is_claude and limiter.is_repeat(message.sender, text) and not limiter.drops[message.id]:
                text = claude.repeated(text, message.id)
            text = claude.tried_again(text, limiter.drops[message.id])
            try:
                await self._write(msgspec.structs.replace(message, text=text), entry.record, auth)
            except OSError as error:
                raise DoorFailed(f"cannot write to {entry.record.socket}: {str(error) or 'it does not read'}") from None
            limiter.wrote(time.time())
            # One by one, since each has a connection of its own, and a later one may fail.
            if is_claude:
                self._claude_mail.wrote(message, peer, entry.record)
            else:
                self._mailboxes.mark_read(peer.name, [message.id], SOCKET)

    async def _write(self, message: Message, to: Record, auth: bytes) -> None:
        endpoint = await self._endpoints.of(message.sender)
        sender = DAEMON if message.sender == DAEMON else endpoint.listing.name
        if to.managed_by_agent_peer:
            frame = agent_peer.frame(message, sender, to)
        else:
            hop_chain = self._ledger.value("SELECT chain FROM hop_chains WHERE message = ?", message.reply_to)
            frame = claude.frame(message, sender, str(endpoint.socket), hop_chain)
        await endpoint.holder.write(to.socket, auth + lenient_json.line(frame))
