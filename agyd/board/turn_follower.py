"""Following a worker's turn to its end."""

from collections.abc import Awaitable, Callable

import anyio

from agyd.board.context import BoardContext, BoardFault
from agyd.board.interfaces import WorkerPool
from agyd.board.model.blame import blame_for, failure_of
from agyd.board.model.events.authoring import TurnAbandoned, TurnCutShort
from agyd.board.model.events.scheduling import Blocked, Delayed
from agyd.board.model.task import Role, WorkerRef
from agyd.protocol.errors import Conflict
from agyd.protocol.sites import WorkerStatus
from agyd.protocol.workers import Turn, Worker
from agyd.text import one_line

# It takes a turn and the stamp last seen, as `Workspace.watch` does.
Watch = Callable[[int, str], Awaitable[WorkerStatus]]

_NEED_A_PERSON = ("handed_off", "held", "over_budget", "reboot")


async def outcome_of(
    pool: WorkerPool, worker: WorkerRef, turn: int, on_change: Callable[[Worker], Awaitable[None]]
) -> Turn:
    """Return how the turn of a worker that has no task ends. Raise `Conflict` if it cannot end without a person."""
    seen = ""
    while (status := await pool.watch(worker, turn, seen)).is_busy:
        now, seen = status.worker, status.stamp
        if now.question and status.is_blocked:
            raise Conflict(f"{now.name} waits for an answer, which nobody can give it: {one_line(now.question, 500)}")
        if now.standing in _NEED_A_PERSON or (now.standing == "quota" and now.held_until is None):
            raise Conflict(f"{now.name} cannot go on: {now.note}.")
        await on_change(now)
    if status.outcome is None:
        raise Conflict(f"{worker.name} was stopped before it had answered.")
    return status.outcome


class TurnFollower:
    """Watches the turn of one of a task's workers, and deals with all that can befall a turn whoever's it is."""

    def __init__(self, context: BoardContext, id: str, role: Role) -> None:
        self._context = context
        self._store = context.store
        self._id = id
        self._role = role

    async def wait(self, watch: Watch, turn: int) -> WorkerStatus | None:
        """Return the worker's status once it is idle or waits for an answer, or None if the task has had to stop."""
        seen = ""
        while True:
            status = await watch(turn, seen)
            worker, seen = status.worker, status.stamp
            if not status.is_busy or (worker.question and status.is_blocked):
                return status
            self._context.check_counted(self._id, worker)
            if worker.standing == "quota" and worker.held_until is None:
                raise BoardFault(f"{worker.name} is {worker.note}.")
            if worker.standing in _NEED_A_PERSON:
                self._store.offer(self._id, Blocked("trouble", f"{worker.name} cannot go on: {worker.note}"))
                return None
            if not self._context.budgets.enforce(self._id):
                return None
            self._store.apply(self._id, Delayed(worker.note if worker.standing == "quota" else ""))

    async def outcome_that_counts(self, status: WorkerStatus) -> Turn | None:
        """Return the idle worker's turn if it succeeded or failed by its own fault. Otherwise apply its event."""
        if (turn := status.outcome) is None:
            self._store.offer(self._id, TurnAbandoned())
            return None
        self._context.note_refusals(self._id, turn.refused)
        blame = blame_for(turn)
        if blame in ("nobody", "author"):
            return turn
        # A worker that has done nothing loses nothing, and the next is launched with the next run's environment.
        if turn.reason == "conversation_lost" or (blame == "machine" and not status.worker.tokens):
            await self._context.release_worker(self._id, self._role)
        if blame == "machine":
            self._store.offer(self._id, TurnAbandoned())
            otherwise = " If it does, try --unconfined." if self._store.row.allowed is not None else ""
            raise BoardFault(f"{failure_of(turn)}. Check that `{turn.agent}` starts and is signed in.{otherwise}")
        if turn.reason == "rate_limited":
            await anyio.sleep(2 ** self._store.tasks[self._id].attempts.interrupted_turns)
        self._store.offer(self._id, TurnCutShort(failure_of(turn), by_a_person=blame == "person"))
        return None
