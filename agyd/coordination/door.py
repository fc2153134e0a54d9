"""This module delivers mail to a worker, by starting a turn with it."""

from agyd.core import message_text
from agyd.ledger import Ledger
from agyd.mesh.directory import Identity
from agyd.mesh.doors import ClaimedMail, Closed, turn_door
from agyd.workers.service import Workers


class WorkerDoor:
    """Implements the mesh's `Door` for workers."""

    def __init__(self, ledger: Ledger, workers: Workers) -> None:
        self._ledger = ledger
        self._workers = workers

    def serves(self, peer: Identity) -> bool:
        return peer.kind == "worker"

    def closed(self, peer: Identity, urgent: bool) -> Closed | None:
        worker = self._workers.records.require(peer.name)
        if worker.state != "active":
            return Closed("it is no longer running as a worker")
        if hold := self._workers.hold_on(worker):
            return Closed(hold.why, hold.until)
        if self._workers.records.open_turns(worker.id) and not urgent:
            return Closed("it is working, and gets it at its next model call or after its turn")
        return None

    async def deliver(self, peer: Identity, claimed: ClaimedMail) -> None:
        prompt, sender = message_text.pushed(claimed.mail), claimed.mail.messages[-1].sender
        with self._ledger.transaction():
            worker = self._workers.records.require(peer.name)
            claimed.confirm(turn_door(self._workers.queue_mail(worker, prompt, sender, urgent=claimed.urgent)))
