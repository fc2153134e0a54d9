"""The mesh's `Door` to a worker: mail starts a turn."""

from agyd.core import letters
from agyd.ledger import Ledger
from agyd.mesh.directory import Identity
from agyd.mesh.doors import Closed, Parcel, turn_door
from agyd.workers.service import Workers


class WorkerDoor:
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

    async def deliver(self, peer: Identity, parcel: Parcel) -> None:
        prompt, sender = letters.pushed(parcel.mail), parcel.mail.messages[-1].sender
        with self._ledger.transaction():
            worker = self._workers.records.require(peer.name)
            parcel.confirm(turn_door(self._workers.queue_mail(worker, prompt, sender, urgent=parcel.urgent)))
