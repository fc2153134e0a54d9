"""`converse` and `send`: whether a text is a prompt or mail, and whose it is."""

import time

from msgspec.structs import replace

from agyd.core import letters
from agyd.core.calls import Call
from agyd.ledger import Ledger
from agyd.mesh.direct import Stored
from agyd.mesh.service import Mesh
from agyd.protocol.errors import BadUsage, Conflict
from agyd.protocol.mesh import Receipt, Send
from agyd.protocol.workers import Converse, Turn
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers

_Accepted = Receipt | Stored  # A turn, or a message.


class Prompts:
    def __init__(self, ledger: Ledger, workers: Workers, mesh: Mesh) -> None:
        self._ledger = ledger
        self._workers = workers
        self._mesh = mesh

    async def converse(self, request: Converse, call: Call) -> Turn:
        def accept() -> int:
            worker = self._workers.records.require(request.name)
            if call.session.lower() == worker.name.lower():
                raise Conflict(f"{worker.name} would be waiting for its own turn to end. Name another worker.")
            return self._prompt(worker, request.text, call, notify=False)

        id = await self._ledger.accept(call.id, int, accept)
        [turn] = await self._workers.watching.wait([id], call, request.timeout, live=request.live)
        return await self._workers.watching.with_events(turn) if request.with_events else turn

    async def send(self, request: Send, call: Call) -> Receipt:
        """To a worker, a prompt or mail; to anyone else, mail."""

        def accept() -> _Accepted:
            worker = self._prompted_by(request, call)
            if worker is None:
                if request.notify:
                    raise BadUsage("--notify is for a prompt to a worker, and this is mail. Use --await-reply.")
                return self._mesh.direct.accept(request, call)
            if held_until := self._mesh.direct.hold_for(call.session, worker.name):
                return self._mesh.direct.accept(request, call, held_until)
            turn = self._prompt(worker, request.text, call, notify=request.notify)
            return Receipt(turn, worker.name, "queued", self._workers.watching.why_held(worker), turn=turn)

        accepted = await self._ledger.accept(call.id, _Accepted, accept)
        if isinstance(accepted, Stored):
            return await self._mesh.direct.receipt(accepted, request, call)
        if request.await_reply is None:
            return accepted
        [turn] = await self._workers.watching.wait([accepted.id], call, request.await_reply)
        return replace(accepted, answer=turn)

    def _prompted_by(self, request: Send, call: Call) -> WorkerRow | None:
        """The worker for whom this is a prompt, if it is one."""
        if request.sender is not None or request.reply_to is not None:
            return None
        worker = self._workers.records.named(
            self._mesh.directory.find(request.to).name if request.to.isdigit() else request.to
        )
        if worker is None or self._workers.is_owner(worker, call.session):
            return worker
        return None if self._workers.records.named(call.session) or worker.state == "handed_off" else worker

    def _prompt(self, worker: WorkerRow, text: str, call: Call, *, notify: bool) -> int:
        self._workers.check_prompt(worker, text)
        urgent = letters.is_stop(text)
        if not self._workers.is_owner(worker, call.session):
            text = letters.peers_prompt(call.session, text, time.time())
        return self._workers.prompt(worker, text, call, urgent=urgent, notify=notify)
