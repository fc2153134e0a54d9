"""This module keeps a confined worker from reading, in another worker's turns, what it could not read itself."""

from msgspec.structs import replace

from agyd.core import sandbox
from agyd.core.calls import Call
from agyd.protocol.base import Address, Reply, Request
from agyd.protocol.errors import Conflict
from agyd.protocol.governor import GovernorReport
from agyd.protocol.workers import History, ListTurns, ReadEvents, ReadTurn, Turn, WaitForTurn, Worker
from agyd.protocol.workers import Workers as WorkerList
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers

_NOT_SHOWN = "(not shown to a confined worker)"


def has_launched(lead: WorkerRow, worker: WorkerRow) -> bool:
    """Return whether this lead launched the worker.

    The launcher's name is not enough. A worker that is older than the lead was launched by an earlier session with
    that name, and may have been allowed more.
    """
    return worker.launcher.lower() == lead.name.lower() and worker.id > lead.id and worker.setup.confinement is not None


class ConfinedReads:
    """Checks one call of a confined worker, and takes out of its reply what that worker may not see."""

    def __init__(self, workers: Workers, call: Call) -> None:
        self._workers = workers
        self._records = workers.records
        self._call = call
        self._reader = workers.records.require_any(call.caller.confined_as)

    def check(self, request: Request[Reply]) -> None:
        """Raise `Conflict` if the request is for turns that the caller may not read."""
        match request:
            case ReadTurn() | WaitForTurn():
                given = request.name if isinstance(request, ReadTurn) else request.names
                for name in given.split(",") if isinstance(given, str) else given:
                    self._check_turn(name.strip(), request.turn)
            case ReadEvents():
                self._check_turn(request.name, None)
            case ListTurns(name=str(name)) if Address.of(name).host:
                raise self._refusal(name)

    def _check_turn(self, name: str, turn: int | None) -> None:
        if Address.of(name).host:
            raise self._refusal(name)
        worker = self._workers.sets.require_any(name, self._call)
        if turn is not None:  # It may be that of an earlier worker with this name.
            worker = self._records.worker(self._records.owner_of(self._records.pick_turn(worker, turn, started=False)))
        if not self._may_read(worker):
            raise self._refusal(name)

    def _refusal(self, name: str) -> Conflict:
        return Conflict(
            f"{self._reader.name} is confined, and cannot read the turns of {name}, which can read more than it can. "
            f"Ask with `agyctl send {name} '...' --await-reply 10m`."
        )

    def shown(self, reply: Reply | None) -> Reply | None:
        """Return the reply without the words of those whose turns the caller may not read."""
        match reply:
            case Worker():
                return self._status(reply)
            case WorkerList():
                return replace(reply, workers=[self._status(each) for each in reply.workers])
            case History():
                return replace(reply, turns=[self._summary(each) for each in reply.turns])
            case GovernorReport():
                readable = (each for each in reply.recent if self._may_read(self._records.named(each.session)))
                return replace(reply, recent=list(readable))
        return reply

    def _status(self, worker: Worker) -> Worker:
        if self._may_read(self._records.last_named(worker.name)):
            return worker
        return replace(worker, draft="", question=worker.question and _NOT_SHOWN)

    def _summary(self, turn: Turn) -> Turn:
        if self._may_read(self._records.worker_of(turn)):
            return turn
        return replace(turn, prompt=_NOT_SHOWN, reply="", detail="", next_step="")

    def _may_read(self, worker: WorkerRow | None) -> bool:
        ours, theirs = self._reader.setup.confinement, worker.setup.confinement if worker else None
        if not (worker and ours and theirs):
            return False
        return has_launched(self._reader, worker) or sandbox.reads_no_more(theirs, ours)
