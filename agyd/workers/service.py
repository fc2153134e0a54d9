"""The workers' requests that change something, and the drivers that carry them out."""

import logging
import time

import anyio
import anyio.abc
import anyio.to_thread
import msgspec

from agyd.agents.agy import command, quota
from agyd.core.calls import Call
from agyd.ledger import as_json
from agyd.protocol import workers as wire
from agyd.protocol.base import USER
from agyd.protocol.errors import BadInput, Conflict
from agyd.system import programs
from agyd.system.environment import without_session
from agyd.text import one_line
from agyd.workers import launch, turns
from agyd.workers.driver import Driver
from agyd.workers.records import Records, WorkerRow
from agyd.workers.run import remove_old_journals
from agyd.workers.shop import Hold, Observer, Shop
from agyd.workers.watching import Watching

log = logging.getLogger(__name__)


class Workers:
    def __init__(self, shop: Shop, tasks: anyio.abc.TaskGroup) -> None:
        self._shop = shop
        self._store = shop.store
        self.records: Records = shop.store
        self._drivers: dict[int, Driver] = {}
        self.watching = Watching(shop, self._drivers)
        self._tasks = tasks

    def start(self, observer: Observer) -> None:
        """Take over the workers that an earlier daemon left."""
        self._shop.observer = observer
        for worker in self._store.workers():
            if self._store.running_turn(worker.id):
                self._shop.gate.occupy(worker.id)
            self._drive(worker.id)

    def _drive(self, id: int) -> None:
        async def serve(driver: Driver) -> None:
            await driver.serve()
            del self._drivers[id]

        if id not in self._drivers:
            self._drivers[id] = Driver(self._shop, id)
            self._tasks.start_soon(serve, self._drivers[id])

    async def close_idle(self) -> None:
        """For `daemon stop`. Running turns go on under their keepers."""
        async with anyio.create_task_group() as closing:
            for id, driver in self._drivers.items():
                if driver.agy and driver.agy.run and not self._store.running_turn(id):
                    await driver.agy.run.close()
                    closing.start_soon(self.watching.until, id, lambda worker: worker.run is None)

    def running_as(self, run: str) -> WorkerRow | None:
        """The worker whose agy has this run marker, with its journal read up to the moment."""
        for id, driver in self._drivers.items():
            if driver.agy and driver.agy.run and driver.agy.run.id == run:
                if driver.attempt and driver.attempt.catch_up():
                    self._shop.wake(id)
                return self._store.worker(id)
        return None

    def problems(self) -> list[str]:
        return sorted({driver.trouble for driver in self._drivers.values()} - {""})

    def hold_on(self, worker: WorkerRow) -> Hold | None:
        return self._shop.hold_on(worker, time.time())

    def record(self, worker: WorkerRow, event: wire.Event) -> None:
        self._store.add_events(worker.id, [event])
        self._shop.bells.ring(("worker", worker.id))

    def rename_session(self, old: str, new: str) -> None:
        self._store.rename_session(old, new)

    def save_environments_again(self) -> None:
        self._shop.environments.save_again()

    async def remove_old_journals(self, before: float) -> None:
        for worker in self._store.workers():
            await anyio.to_thread.run_sync(remove_old_journals, worker.folder, worker.run, before)

    def check_prompt(self, worker: WorkerRow, text: str) -> None:
        command.check_prompt(text)

    def queue_mail(self, worker: WorkerRow, text: str, sender: str, *, urgent: bool) -> int:
        return turns.queue(self._shop, worker, text, sender, "mail", urgent=urgent)

    def end_running_turn(self, worker: WorkerRow, by: str) -> None:
        turns.cancel_running(self._shop, worker, "interrupted", by)

    async def launch(self, request: wire.Launch, call: Call) -> wire.Worker:
        id = self._shop.ledger.recall(call.id, int) or 0
        with anyio.CancelScope(shield=True):  # A client that leaves must not leave half a worker.
            if not id:
                id = await launch.launch(self._shop, request, call)
                self._drive(id)
                log.info("%s launched %s", call.session, request.name)
        return await self._changed(id)

    def prompt(self, worker: WorkerRow, text: str, call: Call, *, urgent: bool, notify: bool = False) -> int:
        """Queue a turn. The caller commits it once, and syncs."""
        if worker.state == "handed_off":
            raise Conflict(f"{worker.name} is handed off. Take it back with `agyctl reclaim {worker.name}`.")
        if worker.state != "active":
            raise Conflict(f"{worker.name} is being stopped. Launch another worker.")
        if worker.is_over_budget():
            raise Conflict(
                f"{worker.name} has used {worker.tokens:,} of its budget of {worker.budget:,} tokens. "
                f"Raise it with `agyctl budget {worker.name} TOKENS`."
            )
        command.check_prompt(text)
        if self._shop.environments.of(worker) is None and self.is_owner(worker, call.session):
            self._shop.environments.keep(worker.folder, call.caller)
        return turns.queue(self._shop, worker, text, call.session, urgent=urgent, notify=notify)

    @staticmethod
    def is_owner(worker: WorkerRow, session: str) -> bool:
        return session.lower() in (USER, worker.launcher.lower())

    async def interrupt(self, request: wire.Interrupt, call: Call) -> wire.Interrupted:
        worker = self._store.require(request.name)

        def cancel() -> wire.Interrupted:
            turn = turns.cancel_running(self._shop, worker, "interrupted", call.session)
            # A turn that was sent a moment ago counts as `working`, though it has not started.
            if turn is None and (turn := next(iter(self._store.open_turns(worker.id)), None)):
                turns.cancel_queued(self._shop, worker, turn, "interrupted", call.session)
            return wire.Interrupted(worker.name, turn)

        done = self._shop.ledger.once(call.id, wire.Interrupted, cancel)
        if turn := done.turn:
            await self.watching.until(worker.id, lambda now: self._has_let_go(now, turn))
        await self._shop.ledger.synced()
        return done

    def _has_let_go(self, worker: WorkerRow, turn_id: int) -> bool:
        turn = self._store.turn_row(turn_id)
        return turn.state == "succeeded" or (turn.state == "failed" and (not turn.run or turn.run != worker.run))

    async def stop(self, request: wire.Stop, call: Call) -> wire.Released:
        def begin() -> int:
            worker = self._store.require(request.name)
            self._shop.ledger.update("workers", worker.id, state="stopping")
            running = turns.cancel_running(self._shop, worker, "stopped", call.session)
            for turn in self._store.open_turns(worker.id):
                if turn != running:
                    turns.cancel_queued(self._shop, worker, turn, "stopped", call.session)
            self._shop.wake(worker.id)
            return worker.id

        id = self._shop.ledger.once(call.id, int, begin)
        return await self._released(await self.watching.until(id, lambda worker: worker.state == "stopped"))

    async def handoff(self, request: wire.Handoff, call: Call) -> wire.Released:
        def begin() -> int:
            worker = self._store.require(request.name)
            if worker.state == "stopping":
                raise Conflict(f"{worker.name} is being stopped. `agyctl stop {worker.name}` prints how to resume it.")
            if worker.conversation is None:
                raise Conflict(f"{worker.name} has no conversation yet. Prompt it first, or just run `agy`.")
            self._shop.ledger.update("workers", worker.id, state="handed_off")
            turns.cancel_running(self._shop, worker, "interrupted", call.session)
            self._shop.wake(worker.id)
            return worker.id

        id = self._shop.ledger.once(call.id, int, begin)
        worker = await self.watching.until(id, lambda now: now.run is None and not self._store.running_turn(id))
        return await self._released(worker)

    async def _released(self, worker: WorkerRow) -> wire.Released:
        await self._shop.ledger.synced()
        resume = command.interactive(worker.conversation) if worker.conversation else None
        return wire.Released(worker.name, worker.setup.cwd, worker.conversation, resume, worker.parting_note)

    async def reclaim(self, request: wire.Reclaim, call: Call) -> wire.Worker:
        self._store.require(request.name)
        program = await launch.usable_agy(call.caller)

        def take_back() -> int:
            worker = self._store.require(request.name)
            if worker.state != "handed_off":
                raise Conflict(f"{worker.name} is not handed off, so it can be prompted as it is.")
            self._shop.observer.check_free(worker.name, worker.conversation)
            self._shop.environments.keep(worker.folder, call.caller)
            setup = as_json(msgspec.structs.replace(worker.setup, program=program))
            # What the person used meanwhile is in agy's total, and is not the next turn's.
            self._shop.ledger.update("workers", worker.id, state="active", setup=setup, agy_total=None)
            self._shop.observer.worker_changed(self._store.worker(worker.id), None, False)
            return worker.id

        return await self._changed(self._shop.ledger.once(call.id, int, take_back))

    async def set_budget(self, request: wire.SetBudget, call: Call) -> wire.Worker:
        worker = self._store.require(request.name)
        if call.session.lower() == worker.name.lower():
            raise Conflict(f"a worker cannot change its own budget. Ask {worker.launcher} to.")
        self._shop.ledger.update("workers", worker.id, budget=request.tokens or None)
        return await self._changed(worker.id)

    async def _changed(self, id: int) -> wire.Worker:
        self._shop.wake(id)
        await self._shop.ledger.synced()
        return self.watching.describe(self._store.worker(id))

    async def read_quota(self, request: wire.ReadQuota, call: Call) -> wire.Quota:
        holds = self._store.holds(time.time())
        if request.release:
            self._shop.ledger.write("DELETE FROM quota_holds")
            for id in self._drivers:
                self._shop.wake(id)
            await self._shop.ledger.synced()
            return wire.Quota([], [], released=holds)
        env = without_session(call.caller.env)
        answer = await programs.run([command.find(env, call.caller.cwd), *quota.USAGE_ARGUMENTS], env, timeout=30)
        if (buckets := quota.decode_usage(answer.stdout)) is not None:
            return wire.Quota(buckets, holds)
        problem = f"agy gave no quota figures ({one_line(answer.stderr or answer.stdout)}). Run `agy` to sign in."
        if not holds:
            raise BadInput(problem)
        return wire.Quota([], holds, problem=problem)
