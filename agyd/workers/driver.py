"""The task that owns one worker. Handlers write what they want to the ledger; this makes it so.

It keeps nothing that the ledger and the journal cannot give back, so picking up after a crash, or after a
full disk, is the same as starting.
"""

import contextlib
import logging
import math
import os
import shutil
import time
from pathlib import Path

import anyio
import anyio.to_thread

from agyd.core import git
from agyd.ledger import as_json
from agyd.protocol.errors import StorageError
from agyd.workers import turns
from agyd.workers.attempt import Attempt
from agyd.workers.process import AgyProcess
from agyd.workers.progress import Outcome, Progress, judge
from agyd.workers.records import WorkerRow
from agyd.workers.shop import Shop

log = logging.getLogger(__name__)

_RETRY_AFTER = 1
_RECHECK_HOLD = 60  # A reset is a wall-clock time, and timers stand still while a laptop sleeps.


class Driver:
    def __init__(self, shop: Shop, worker_id: int) -> None:
        self._shop = shop
        self._id = worker_id
        self._announced: object = None
        self.agy: AgyProcess | None = None
        self.attempt: Attempt | None = None
        self.trouble = ""

    @property
    def _worker(self) -> WorkerRow:
        return self._shop.store.worker(self._id)

    async def serve(self) -> None:
        """Returns once the worker has been stopped."""
        with self._shop.bells.listen(("orders", self._id)) as self._bell:
            while True:
                try:
                    async with anyio.create_task_group() as tasks:
                        self.agy, self.attempt = AgyProcess(self._shop, self._worker, self._bell, tasks), None
                        await self._work(self.agy)
                    break
                except* Exception as errors:
                    self._note_trouble(errors.exceptions[0])
                await anyio.sleep(_RETRY_AFTER)

    def _note_trouble(self, error: BaseException) -> None:
        if self.trouble != str(error):
            expected = isinstance(error, StorageError | OSError)
            log.error("worker %d will try again: %s", self._id, error, exc_info=None if expected else error)
        self.trouble = str(error)
        self._shop.bells.ring(("worker", self._id))

    async def _work(self, agy: AgyProcess) -> None:
        shop, idle_since = self._shop, time.monotonic()
        while True:
            if running := shop.store.running_turn(self._id):
                shop.gate.occupy(self._id)
                await self._play(agy, running)
                shop.gate.leave(self._id)
                idle_since, self.trouble = time.monotonic(), ""
                continue
            await agy.catch_up()
            self._announce()
            worker, now = self._worker, time.monotonic()
            close_in = idle_since + shop.settings.idle_timeout - now if agy.run else math.inf
            queued = shop.store.open_turns(self._id)
            hold = shop.hold_on(worker, time.time()) if queued else None
            may_start = bool(queued) and not hold and worker.state == "active"
            if agy.run and (agy.run.closing or worker.state != "active" or (close_in <= 0 and not may_start)):
                await agy.retire()
            elif worker.state == "stopping":
                await self._wind_up(worker)
                return
            elif may_start and shop.gate.admit(self._id):
                shop.ledger.update("turns", queued[0], state="running", started_at=time.time())
            else:
                if not may_start:
                    shop.gate.leave(self._id)
                self.trouble = ""
                reset_in = min(hold.until - time.time(), _RECHECK_HOLD) if hold and hold.until else math.inf
                await self._bell.wait(min(close_in if close_in > 0 else math.inf, reset_in))

    def _announce(self) -> None:
        """Tell the rest of the daemon who this worker is now, if that has changed."""
        worker, keeper = self._worker, self.agy.run.keeper if self.agy and self.agy.run else None
        busy = bool(self._shop.store.open_turns(self._id))
        held = self._shop.hold_on(worker, time.time()) is not None
        if (facts := (worker.state, worker.conversation, keeper, busy, held)) != self._announced:
            with self._shop.ledger.transaction():
                self._shop.observer.worker_changed(worker, keeper, busy)
            self._announced = facts

    async def _play(self, agy: AgyProcess, turn_id: int) -> None:
        shop = self._shop
        while True:
            outcome, progress = await self._try(agy, turn_id)
            turn = shop.store.turn_row(turn_id)
            if outcome.reason and agy.run:
                # After a failure agy may stay or go, and a prompt given to one that is going would be wasted.
                await agy.run.close()
            if not turns.deserves_another_try(turn, progress, outcome):
                break
            shop.ledger.update("turns", turn_id, run=None, retried=turn.retried or outcome.reason == "signed_out")
            self.attempt = None
            await agy.retire()
        if outcome.reason == "lost":
            await agy.catch_up()  # Ends the orphans, which may still be changing files.
        changed = None
        if turn.snapshot and (inherited := shop.environments.of(self._worker)):
            changed = await anyio.to_thread.run_sync(git.changed_since, turn.snapshot, inherited.env)
        turns.finish(shop, self._worker, turn_id, outcome, progress, changed)
        self.attempt = None
        await shop.ledger.synced()

    async def _try(self, agy: AgyProcess, turn_id: int) -> tuple[Outcome, Progress]:
        shop = self._shop
        if shop.store.turn_row(turn_id).run is None and (refusal := await self._prepare(agy, turn_id)):
            return refusal, Progress(turn_id)
        turn = shop.store.turn_row(turn_id)
        if agy.run is None or agy.run.id != turn.run:
            return judge(Progress(turn_id), turn.cancel), Progress(turn_id)
        await shop.ledger.synced()  # Not even a power cut may forget that the prompt could have been given.
        attempt = self.attempt = Attempt(shop, self._worker, turn, agy, self._bell)
        await attempt.follow(agy.run, self._announce)
        return judge(attempt.progress, shop.store.cancel_of(turn_id)), attempt.progress

    async def _prepare(self, agy: AgyProcess, turn_id: int) -> Outcome | None:
        """Bind the turn to a process that can take it, or say why not."""
        shop, worker = self._shop, self._worker
        self._announce()
        if (inherited := shop.environments.of(worker)) is None:
            return Outcome("lost", "the machine restarted before it began")
        if shop.store.turn_row(turn_id).snapshot is None and (root := git.root_of(worker.setup.cwd)):
            before = await anyio.to_thread.run_sync(git.snapshot, root, inherited.env)
            shop.ledger.update("turns", turn_id, snapshot=as_json(before))
        is_unused = agy.recorded == 0  # Started just before a crash, so no turn has checked its conversation.
        await agy.catch_up()
        if agy.run and (agy.run.closing or is_unused):
            await agy.retire()
        if agy.run is None:
            start_at = shop.gate.book_start(time.monotonic())
            while (wait := start_at - time.monotonic()) > 0 and not shop.store.cancel_of(turn_id):
                await self._bell.wait(wait)
        if cancel := shop.store.cancel_of(turn_id):
            return Outcome(cancel)
        try:
            run = agy.run or await agy.start(worker)
        except OSError as error:
            return Outcome("start_failed", f"cannot start a keeper: {error}")
        shop.ledger.update("turns", turn_id, run=run.id, position=agy.recorded)
        return None

    async def _wind_up(self, worker: WorkerRow) -> None:
        shop, note = self._shop, ""
        shop.gate.leave(self._id)
        if worktree := worker.setup.worktree:
            inherited = shop.environments.of(worker)
            env = inherited.env if inherited else dict(os.environ)
            guests = turns.others_in(shop, worker, worktree.path)
            note = await anyio.to_thread.run_sync(git.retire_worktree, worktree, guests, env)
        await anyio.to_thread.run_sync(remove_folder, Path(worker.folder))
        shop.environments.forget(worker.folder)
        with shop.ledger.transaction():
            shop.ledger.update("workers", self._id, state="stopped", at=time.time(), parting_note=note)
            self._announce()
        shop.bells.ring(("worker", self._id))
        log.info("stopped %s", worker.name)


def remove_folder(folder: Path) -> None:
    """Its parent, which bears the worker's name, goes too unless it holds something else, such as a worktree."""
    shutil.rmtree(folder, ignore_errors=True)
    with contextlib.suppress(OSError):
        folder.parent.rmdir()
