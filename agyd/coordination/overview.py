"""This module gathers what `agyctl top` shows, and sends it again whenever it changes."""

import math
import time

import anyio
from msgspec.structs import replace

from agyd.coordination.board_services import BoardServices
from agyd.core.calls import Call
from agyd.core.wakeups import EVERYTHING, Wakeups
from agyd.governor.report import recent_decisions
from agyd.ledger import Ledger
from agyd.mesh.service import Mesh
from agyd.protocol.board import Board
from agyd.protocol.daemon import Overview, WatchTeam
from agyd.protocol.spending import Spend
from agyd.protocol.workers import Totals, Turn, Worker
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers

_AT_MOST_EVERY = 0.2
_LATEST = 30
_CHARACTERS = 2000


class Overviews:
    """Answers `WatchTeam` from the workers, the mesh, the governor and the boards."""

    def __init__(self, ledger: Ledger, wakeups: Wakeups, workers: Workers, mesh: Mesh, boards: BoardServices) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._workers = workers
        self._mesh = mesh
        self._board_services = boards
        self._summed: tuple[object, Totals] = (None, Totals())

    async def watch(self, request: WatchTeam, call: Call) -> None:
        sent = None
        with self._wakeups.listen(EVERYTHING) as wakeup:
            while True:
                if (overview := self._overview(request.worker)) != sent:
                    await call.emit(sent := overview)
                hold_ends = self._next_end_of_a_hold()  # No wake-up comes for that.
                await anyio.sleep(_AT_MOST_EVERY)
                await wakeup.wait(hold_ends - time.time())

    def _next_end_of_a_hold(self) -> float:
        return min((hold.until or math.inf for hold in self._workers.records.holds(time.time())), default=math.inf)

    def _overview(self, chosen: str | None) -> Overview:
        mesh, workers, boards = self._mesh, self._workers.records.workers(), self._board_services.boards
        everyone = mesh.peers()
        described = [self._describe(worker, chosen) for worker in workers]
        return Overview(
            workers=described,
            peers=everyone.peers,
            messages=[replace(each, text=each.text[:_CHARACTERS]) for each in mesh.history.latest(_LATEST)],
            decisions=recent_decisions(self._ledger, _LATEST),
            turn=self._turn(chosen) if chosen else None,
            repositories={worker.name: worker.setup.worktree.repository for worker in workers if worker.setup.worktree},
            unread_for_user=everyone.unread_for_user,
            totals=self._totals(workers, described),
            boards=[_without_reports(board) for board in boards.of_note()] if boards else [],
        )

    def _describe(self, worker: WorkerRow, chosen: str | None) -> Worker:
        described = self._workers.queries.describe(worker)
        return described if worker.name == chosen else replace(described, draft="")

    def _totals(self, workers: list[WorkerRow], described: list[Worker]) -> Totals:
        """Return the totals of all turns. Summing reads every turn, so it is redone only after a change."""
        ends = self._ledger.column("SELECT min(id) FROM turns UNION ALL SELECT max(id) FROM turns")
        state = ends, list(map(Spend.of, workers)), [(each.turn, each.queued) for each in described]
        if state != self._summed[0]:
            self._summed = state, self._workers.records.totals()
        running = (attempt.spend for attempt in map(self._workers.attempt_of, workers) if attempt)
        return replace(self._summed[1], **sum(running, Spend.of(self._summed[1])).as_fields())

    def _turn(self, name: str) -> Turn | None:
        records = self._workers.records
        if not ((worker := records.named(name)) and (id := records.turn_in_view(worker.id))):
            return None
        turn = records.turn(id)
        events = [replace(each, text=each.text[:_CHARACTERS]) for each in records.last_events_of_turn(id, _LATEST)]
        return replace(turn, prompt=turn.prompt[:_CHARACTERS], reply=turn.reply[:_CHARACTERS], events=events)


def _without_reports(board: Board) -> Board:
    return replace(board, tasks=[replace(task, report="") for task in board.tasks])
