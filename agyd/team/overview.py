"""Everything at a glance, sent again whenever it changes: what `agyctl top` shows."""

import math
import time

import anyio
from msgspec.structs import replace

from agyd.core.bells import EVERYTHING, Bells
from agyd.core.calls import Call
from agyd.governor.report import recent_decisions
from agyd.ledger import Ledger
from agyd.mesh.service import Mesh
from agyd.protocol.daemon import Overview, WatchTeam
from agyd.protocol.workers import Reason, Turn, Worker
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers

_AT_MOST_EVERY = 0.2
_LATEST = 30
_CHARACTERS = 2000


class Overviews:
    def __init__(self, ledger: Ledger, bells: Bells, workers: Workers, mesh: Mesh) -> None:
        self._ledger = ledger
        self._bells = bells
        self._workers = workers
        self._mesh = mesh

    async def watch(self, request: WatchTeam, call: Call) -> None:
        sent = None
        with self._bells.listen(EVERYTHING) as bell:
            while True:
                if (overview := self._overview(request.worker)) != sent:
                    await call.emit(sent := overview)
                hold_ends = self._next_end_of_a_hold()  # No bell rings for that.
                await anyio.sleep(_AT_MOST_EVERY)
                await bell.wait(hold_ends - time.time())

    def _next_end_of_a_hold(self) -> float:
        return min((hold.until or math.inf for hold in self._workers.records.holds(time.time())), default=math.inf)

    def _overview(self, chosen: str | None) -> Overview:
        mesh, workers = self._mesh, self._workers.records.workers()
        everyone = mesh.peers()
        return Overview(
            workers=[self._describe(worker, chosen) for worker in workers],
            peers=everyone.peers,
            messages=[replace(each, text=each.text[:_CHARACTERS]) for each in mesh.history.latest(_LATEST)],
            decisions=recent_decisions(self._ledger, _LATEST),
            turn=self._turn(chosen) if chosen else None,
            failures={worker.name: reason for worker in workers if (reason := self._failure(worker))},
            repositories={worker.name: worker.setup.worktree.repository for worker in workers if worker.setup.worktree},
            unread_for_user=everyone.unread_for_user,
        )

    def _describe(self, worker: WorkerRow, chosen: str | None) -> Worker:
        described = self._workers.watching.describe(worker)
        return described if worker.name == chosen else replace(described, draft="")

    def _failure(self, worker: WorkerRow) -> Reason | None:
        turn = self._workers.records.turn_in_view(worker.id)
        reason: Reason | None = self._ledger.value("SELECT reason FROM turns WHERE id = ?", turn)
        return reason

    def _turn(self, name: str) -> Turn | None:
        records = self._workers.records
        if not ((worker := records.named(name)) and (id := records.turn_in_view(worker.id))):
            return None
        turn = records.turn(id)
        events = [replace(each, text=each.text[:_CHARACTERS]) for each in records.last_events_of_turn(id, _LATEST)]
        return replace(turn, prompt=turn.prompt[:_CHARACTERS], reply=turn.reply[:_CHARACTERS], events=events)
