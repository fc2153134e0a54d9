"""Writing mail to the socket of an agent-peer listener or a Claude Code session."""

import time
from collections.abc import Callable

import anyio
import anyio.to_thread
import msgspec

from agyd.ledger import Ledger
from agyd.mesh.directory import Identity
from agyd.mesh.doors import SOCKET, Closed, DoorFailed, Parcel
from agyd.mesh.foreign import agent_peer, claude, lenient
from agyd.mesh.foreign.census import Census
from agyd.mesh.foreign.fronts import Fronts
from agyd.mesh.foreign.registry import Record
from agyd.mesh.mailboxes import Mailboxes
from agyd.protocol.base import DAEMON
from agyd.protocol.mesh import Message


class SocketDoor:
    def __init__(
        self,
        ledger: Ledger,
        mailboxes: Mailboxes,
        census: Census,
        fronts: Fronts,
        push_text: Callable[[Message, Identity], str],
    ) -> None:
        self._ledger = ledger
        self._mailboxes = mailboxes
        self._census = census
        self._fronts = fronts
        self._push_text = push_text

    def serves(self, peer: Identity) -> bool:
        return peer.is_foreign_and_alive

    def closed(self, peer: Identity, urgent: bool) -> Closed | None:
        if self._census.entry_of(peer.name) is None:
            return Closed("its record has not been read yet")
        return self._census.pace_of(peer.name).closed(time.time(), can_wait=peer.busy and not urgent)

    async def deliver(self, peer: Identity, parcel: Parcel) -> None:
        if (entry := self._census.entry_of(peer.name)) is None:
            raise DoorFailed("its record has gone")
        token = await anyio.to_thread.run_sync(entry.token)
        if token is None and entry.record.managed_by_agent_peer:
            raise DoorFailed(f"its key {entry.key} cannot be read, and it takes nothing without")
        auth = lenient.line({"type": "auth", "token": token}) if token else b""
        await self._ledger.synced()
        pace = self._census.pace_of(peer.name)
        for message in parcel.mail.messages:
            if self.closed(peer, parcel.urgent):
                return
            text = self._push_text(message, peer) if message.thread else message.text
            text = claude.tried_again(text, pace.drops[message.id])
            try:
                await self._write(msgspec.structs.replace(message, text=text), entry.record, auth)
            except OSError as error:
                raise DoorFailed(f"cannot write to {entry.record.socket}: {str(error) or 'it does not read'}") from None
            pace.wrote(time.time())
            # One by one, since each has a connection of its own, and a later one may fail.
            self._mailboxes.mark_read(peer.name, [message.id], SOCKET)

    async def _write(self, message: Message, to: Record, auth: bytes) -> None:
        front = await self._fronts.of(message.sender)
        sender = DAEMON if message.sender == DAEMON else front.listing.name
        if to.managed_by_agent_peer:
            frame = agent_peer.frame(message, sender, to)
        else:
            hop_chain = self._ledger.value("SELECT chain FROM hop_chains WHERE message = ?", message.reply_to)
            frame = claude.frame(message, sender, str(front.socket), hop_chain)
        await front.holder.write(to.socket, auth + lenient.line(frame))
