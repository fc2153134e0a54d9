"""A driver is the task that owns one worker. Handlers write their wishes to the ledger, and it carries them out.

It keeps nothing that the ledger and the journal cannot give back, so picking up after a crash, or after a
full disk, is the same as starting.
"""

import contextlib
import logging
import math
import time

import anyio

from agyd.protocol.errors import StorageError
from agyd.workers import cleanup, turn_policy
from agyd.workers.attempt import Attempt, TurnClock
from agyd.workers.context import WorkerContext
from agyd.workers.process import AgentProcess
from agyd.workers.records import WorkerRow
from agyd.workers.turn_runner import TurnRunner

log = logging.getLogger(__name__)

_RETRY_AFTER = 1
_RECHECK_HOLD = 60  # A reset is a wall-clock time, and timers stand still while a laptop sleeps.
_RECHECK_COMMANDS = 60


class Driver:
    """Runs one worker's turns in order, closes its agent when it is idle, and clears up when it is stopped.

    After an error it waits a moment and starts again from the ledger.
    """

    def __init__(self, context: WorkerContext, worker_id: int, *, is_new: bool) -> None:
        self._context = context
        self._is_new = is_new
        self._id = worker_id
        self._announced: object = None
        self._clock: TurnClock | None = None
        self.process: AgentProcess | None = None
        self.runner: TurnRunner | None = None
        self.trouble = ""

    @property
    def _worker(self) -> WorkerRow:
        return self._context.store.worker(self._id)

    @property
    def attempt(self) -> Attempt | None:
        return self.runner.attempt if self.runner else None

    async def serve(self) -> None:
        """Drive the worker until it has been stopped."""
        with self._context.wakeups.listen(("driver", self._id)) as self._wakeup:
            while True:
                try:
                    async with anyio.create_task_group() as tasks:
                        self.process = AgentProcess(self._context, self._worker, self._wakeup, tasks)
                        await self._work(self.process)
                    break
                except* Exception as errors:
                    self.runner = None
                    self._context.limiter.leave_queue(self._id)  # Or its trouble would hold up those behind it.
                    self._note_trouble(errors.exceptions[0])
                with contextlib.suppress(StorageError):
                    self._force_stop_if_due()
                await anyio.sleep(_RETRY_AFTER)

    def _note_trouble(self, error: BaseException) -> None:
        if self.trouble != str(error):
            expected = isinstance(error, StorageError | OSError)
            log.error("worker %d will try again: %s", self._id, error, exc_info=None if expected else error)
        self.trouble = str(error)
        self._context.store.notify_watchers(self._id)

    def _force_stop_if_due(self) -> None:
        """End an agent whose turn is overdue or cancelled, even though nothing can be recorded."""
        store = self._context.store
        if turn := store.running_turn(self._id):
            if time.monotonic() >= self._clock_of(turn).deadline:
                store.remember_to_end(turn, "timeout")
            if store.cancel_of(turn) and self.process:
                self.process.halt()

    def _clock_of(self, turn: int) -> TurnClock:
        """Return the turn's clock. A turn that this driver did not start has been running since the ledger says."""
        if self._clock is None or self._clock.turn != turn:
            elapsed = self._context.store.seconds_running(turn)
            self._clock = TurnClock(turn, self._worker.setup.turn_timeout, elapsed)
        return self._clock

    async def _work(self, process: AgentProcess) -> None:
        context = self._context
        if self._is_new:
            self._is_new = False
            await process.start_early()
        close_at = time.monotonic() + context.settings.idle_timeout
        while True:
            if running := context.store.running_turn(self._id):
                context.limiter.occupy(self._id)
                self.runner = TurnRunner(context, process, self._wakeup, self._clock_of(running), self._announce)
                await self.runner.run()
                context.limiter.leave(self._id)
                self.runner, self.trouble = None, ""
                close_at = time.monotonic() + context.settings.idle_timeout
                continue
            if context.store.open_turns(self._id) and self._worker.state == "active":
                await context.check_reserve(self._worker)
            await process.catch_up()
            self._announce()
            worker, now, queued = self._worker, time.monotonic(), context.store.open_turns(self._id)
            hold = context.hold_on(worker, time.time()) if queued else None
            may_start = bool(queued) and not hold and worker.state == "active"
            if now >= close_at and not may_start and process.runs_commands():
                close_at = now + _RECHECK_COMMANDS  # The agent would take a dev server down with it.
            if process.run and (process.run.closing or worker.state != "active" or (now >= close_at and not may_start)):
                await process.retire()
            elif worker.state == "stopping":
                context.limiter.leave(self._id)
                return await cleanup.finish_stop(context, worker, self._announce)
            elif may_start and context.limiter.admit(self._id):
                self._start(worker, queued[0], process)
            else:
                if not may_start:
                    context.limiter.leave(self._id)
                self.trouble = ""
                reset_in = min(hold.until - time.time(), _RECHECK_HOLD) if hold and hold.until else math.inf
                await self._wakeup.wait(min(close_at - now if process.run and close_at > now else math.inf, reset_in))

    def _start(self, worker: WorkerRow, id: int, process: AgentProcess) -> None:
        runs_commands = worker.setup.roll_over is not None and process.runs_commands()
        phase = turn_policy.first_phase(self._context.store.turn_row(id), worker, runs_commands=runs_commands)
        self._context.store.start_turn(worker.id, id, phase)
        self._clock = TurnClock(id, worker.setup.turn_timeout)

    def _announce(self) -> None:
        """Tell the rest of the daemon who this worker is now, if that has changed."""
        worker, keeper = self._worker, self.process.run.keeper if self.process and self.process.run else None
        busy = bool(self._context.store.open_turns(self._id))
        held = self._context.hold_on(worker, time.time()) is not None
        if (facts := (worker.state, worker.conversation, keeper, busy, held)) != self._announced:
            with self._context.ledger.transaction():
                self._context.observer.worker_changed(worker, keeper, busy)
            self._announced = facts
