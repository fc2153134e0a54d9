"""This module handles the requests that interrupt, resume, stop or hand off a worker and its turns."""

import dataclasses
import time
from collections.abc import Callable, Mapping, Sequence

from msgspec.structs import replace

from agyd.agents import registry
from agyd.core.calls import Call, Caller, Origin
from agyd.core.threads import in_thread
from agyd.protocol import workers as wire
from agyd.protocol.base import DAEMON, USER
from agyd.protocol.errors import BadInput, BadUsage, Conflict, StorageError
from agyd.system import os_api
from agyd.system.environment import pack, without_forge_tokens, without_session
from agyd.workers import turns
from agyd.workers.context import WorkerContext
from agyd.workers.driver import Driver
from agyd.workers.launch import Launcher, check_closed
from agyd.workers.queries import WorkerQueries
from agyd.workers.records import WorkerRow
from agyd.workers.turn_runner import resume_command

_FORCE_STOP_TIME = 5  # Beyond an agent's own grace.


def is_owner(worker: WorkerRow, session: str) -> bool:
    """Return whether this session is the user or the worker's launcher."""
    return session.lower() in (USER, worker.launcher.lower())


class WorkerCommands:
    """Handles each request that changes a worker.

    A handler writes the wish to the ledger, and then waits for the worker's driver to carry it out.
    """

    def __init__(
        self, context: WorkerContext, drivers: Mapping[int, Driver], queries: WorkerQueries, launcher: Launcher
    ) -> None:
        self._context = context
        self._ledger = context.ledger
        self._store = context.store
        self._sets = context.sets
        self._drivers = drivers
        self._queries = queries
        self._launcher = launcher

    async def interrupt(self, request: wire.Interrupt, call: Origin) -> wire.Interrupted:
        worker = self._sets.require(request.name, call)
        if request.turn is not None:
            self._store.pick_turn(worker, request.turn, started=False)
        # With none running, one that was sent a moment ago counts as `working`, though it has not started.
        chosen = next((id for id in self._store.open_turns(worker.id) if request.turn in (None, id)), None)
        is_running = chosen is not None and chosen == self._store.running_turn(worker.id)

        def cancel() -> wire.Interrupted:
            if is_running:
                turns.cancel_running(self._context, worker, "interrupted", call.session)
            elif chosen:
                turns.cancel_queued(self._context, chosen, "interrupted", call.session)
            return wire.Interrupted(worker.name, chosen)

        try:
            done = self._ledger.once(call.id, wire.Interrupted, cancel)
            if turn := done.turn:
                await self._until(worker.id, lambda now: self._has_released(now, turn))
            await self._ledger.synced()
        except StorageError as error:
            raise await self._force_stop([worker] * is_running, "interrupted", call, error) from error
        return done

    def _has_released(self, worker: WorkerRow, turn_id: int) -> bool:
        """Return whether the turn is over and, if it failed, the process that ran it has gone or is meant to stay."""
        turn, driver = self._store.turn_row(turn_id), self._drivers.get(worker.id)
        run = driver.process.run if driver and driver.process else None
        stays = run is not None and not run.closing  # The turn was over already, and a command of its own goes on.
        is_free = stays or not turn.run or turn.run != worker.run
        return turn.state == "succeeded" or (turn.state == "failed" and is_free)

    async def cancel(self, request: wire.Cancel, call: Origin) -> wire.Cancelled:
        if request.all == (request.turn is not None):
            raise BadUsage("name one turn, or give --all. `agyctl turns` lists them.")

        def remove() -> wire.Cancelled:
            worker = self._sets.require(request.name, call)
            queued = self._queued(worker)
            if request.turn is not None and request.turn not in queued:
                turn = self._store.turn_row(self._store.pick_turn(worker, request.turn, started=False))
                if turn.state == "running":
                    advice = f"End it with `agyctl interrupt {worker.name} --turn {turn.id}`."
                    raise Conflict(f"{worker.name} turn {turn.id} is running. {advice}")
                raise Conflict(f"{worker.name} turn {turn.id} has {turn.state} already, so it is not in the queue.")
            chosen = [id for id in queued if request.turn in (None, id)]
            for id in chosen:
                turns.cancel_queued(self._context, id, "cancelled", call.session)
            return wire.Cancelled(worker.name, chosen)

        return await self._ledger.accept(call.id, wire.Cancelled, remove)

    def _queued(self, worker: WorkerRow) -> list[int]:
        running = self._store.running_turn(worker.id)
        return [id for id in self._store.open_turns(worker.id) if id != running]

    async def resume(self, request: wire.Resume, call: Call) -> wire.Resumed:
        def release() -> wire.Resumed:
            workers = self._sets.workers(call) if request.name is None else [self._sets.require(request.name, call)]
            resumed, still_held = [], {}
            for worker in workers:
                if worker.held_by:
                    self._store.note_accepted(worker.held_by)
                if self.supply_environment(worker, call) | bool(worker.held_by):
                    self._store.pause_queue(worker.id, None)
                    resumed.append(worker.name)
                if self._context.environments.of(worker.folder) is None:
                    owners = " or ".join(dict.fromkeys([worker.launcher, USER]))
                    still_held[worker.name] = f"after a reboot only {owners} can resume it, and you are {call.session}"
                elif why := self._queries.why_held(self._store.worker(worker.id)):
                    still_held[worker.name] = why
            return wire.Resumed(resumed, still_held)

        return await self._ledger.accept(call.id, wire.Resumed, release)

    def supply_environment(self, worker: WorkerRow, call: Origin) -> bool:
        """Return whether a worker whose environment was lost in a reboot has now been given the caller's.

        Only its launcher or the user can supply one.
        """
        if is_wanted := self._context.environments.of(worker.folder) is None and is_owner(worker, call.session):
            self._keep_environment(worker, call.caller)
        return is_wanted

    def _keep_environment(self, worker: WorkerRow, caller: Caller) -> None:
        if worker.launcher == DAEMON:  # A board's worker gets no forge's token, whoever supplies its environment.
            caller = dataclasses.replace(caller, packed_env=pack(without_forge_tokens(caller.env)))
        self._context.environments.keep(worker.folder, caller)

    async def stop(self, request: wire.Stop, call: Origin) -> wire.Released:
        def begin() -> int:
            return self._begin_stop(self._sets.require(request.name, call), request.discard, call)

        try:
            return await self._stopped(self._ledger.once(call.id, int, begin))
        except StorageError as error:
            raise await self._force_stop([self._sets.require(request.name, call)], "stopped", call, error) from error

    async def stop_many(self, request: wire.StopMany, call: Call) -> wire.Stopped:
        if request.all == bool(request.names):
            raise BadUsage("name the workers, or give --all.")

        def chosen() -> list[WorkerRow]:
            if request.all:  # A worker that says so means the others.
                return [each for each in self._sets.workers(call) if each.name.lower() != call.session.lower()]
            named = [self._sets.require(name, call) for name in request.names]
            return list({each.id: each for each in named}.values())

        def begin() -> list[int]:
            return [self._begin_stop(worker, request.discard, call) for worker in chosen()]

        try:
            return wire.Stopped([await self._stopped(id) for id in self._ledger.once(call.id, list[int], begin)])
        except StorageError as error:
            raise await self._force_stop(chosen(), "stopped", call, error) from error

    def _begin_stop(self, worker: WorkerRow, discard: bool, call: Origin) -> int:
        self._store.begin_stop(worker.id, discard=discard)
        turns.cancel_running(self._context, worker, "stopped", call.session)
        for turn in self._queued(worker):
            turns.cancel_queued(self._context, turn, "stopped", call.session)
        return worker.id

    async def _stopped(self, id: int) -> wire.Released:
        return await self._released(await self._until(id, lambda worker: worker.state == "stopped"))

    async def _until(self, id: int, reached: Callable[[WorkerRow], bool]) -> WorkerRow:
        """Wait until the worker reaches a state, but raise `StorageError` if its driver keeps failing."""
        give_up_at = time.monotonic() + _FORCE_STOP_TIME

        def is_over(worker: WorkerRow) -> bool:
            if (driver := self._drivers.get(id)) and driver.trouble and time.monotonic() > give_up_at:
                raise StorageError(driver.trouble)
            return reached(worker)

        return await self._queries.until(id, is_over)

    async def _force_stop(
        self, workers: Sequence[WorkerRow], reason: wire.Reason, call: Origin, error: StorageError
    ) -> StorageError:
        """End their agents though nothing can be recorded, and return the error that says so."""
        pids = []
        for worker in workers:
            if turn := self._store.running_turn(worker.id):
                self._store.remember_to_end(turn, reason, call.session)
            if (driver := self._drivers.get(worker.id)) and driver.process and driver.process.run:
                driver.process.halt()
                pids.append(driver.process.run.agent_pid)
        for pid in filter(None, pids):
            await in_thread(os_api.wait_for_exit, pid, self._context.settings.exit_grace + _FORCE_STOP_TIME)
        if not pids:
            return error
        names = ", ".join(worker.name for worker in workers)
        return StorageError(f"the agent of {names} has been ended, but that cannot be recorded yet: {error}")

    async def handoff(self, request: wire.Handoff, call: Call) -> wire.Released:
        def begin() -> int:
            worker = self._sets.require(request.name, call)
            self._store.hand_off(worker.id)
            if worker.conversation is None and (moves := self._store.moves(worker.id)):
                before = f" To look at the old one: `{moves[-1].command}`." if moves[-1].command else ""
                raise Conflict(f"{worker.name} is between conversations. Prompt it first, to open the new one.{before}")
            if worker.conversation is None:
                raise Conflict(f"{worker.name} has no conversation yet. Prompt it first, or just run `{worker.agent}`.")
            if resume_command(worker) is None:
                raise Conflict(
                    f"agyd knows no command that resumes a conversation of {worker.agent}. Prompt it instead."
                )
            turns.cancel_running(self._context, worker, "interrupted", call.session)
            return worker.id

        id = self._ledger.once(call.id, int, begin)
        worker = await self._until(id, lambda now: now.run is None and not self._store.running_turn(id))
        return await self._released(worker)

    async def _released(self, worker: WorkerRow) -> wire.Released:
        await self._ledger.synced()
        return wire.Released(
            worker.name,
            worker.setup.cwd,
            worker.conversation,
            resume_command(worker),
            worker.parting_note,
            worker.agent,
            self._store.moves(worker.id),
        )

    async def reclaim(self, request: wire.Reclaim, call: Call) -> wire.Worker:
        before = self._sets.require(request.name, call)
        programs = await self._launcher.find_programs(before.setup.agents or [before.agent], call.caller, before.setup)

        def take_back() -> int:
            worker = self._sets.require(request.name, call)
            self._store.reclaim(worker.id, replace(worker.setup, programs=programs))
            self._context.observer.check_free(worker.name, worker.conversation)
            check_closed(worker.agent, worker.conversation, call.caller.env)
            self._keep_environment(worker, call.caller)
            self._context.observer.worker_changed(self._store.worker(worker.id), None, False)
            return worker.id

        return await self._changed(self._ledger.once(call.id, int, take_back))

    async def set_budget(self, request: wire.SetBudget, call: Call) -> wire.Worker:
        worker = self._sets.require(request.name, call)
        if call.session.lower() == worker.name.lower():
            raise Conflict(f"a worker cannot change its own budget. Ask {worker.launcher} to.")
        if why := self._context.why_uncounted(worker, request.tokens):
            raise Conflict(f"{why}.")
        await self._context.check_budget(request.tokens, worker.agent, worker.options.model)
        launched = (each for each in self._store.workers() if each.launcher.lower() == worker.name.lower())
        if request.tokens and (unlimited := ", ".join(each.name for each in launched if not each.budget)):
            raise Conflict(
                f"{worker.name} has launched {unlimited}, which its budget would not cover. "
                "Give each a budget first, or stop it."
            )
        self._store.set_budget(worker.id, request.tokens or None)
        return await self._changed(worker.id)

    async def _changed(self, id: int) -> wire.Worker:
        await self._ledger.synced()
        return self._queries.describe(self._store.worker(id))

    async def read_quota(self, request: wire.ReadQuota, call: Call) -> wire.Quota:
        now, quotas = time.time(), self._context.quotas
        for_windows = self._context.waits_for_windows(now)
        holds, reported = [*self._store.holds(now), *for_windows], quotas.reported(now)
        if request.release:
            quotas.release(each.models for each in holds)
            self._store.release_quota()
            await self._ledger.synced()
            return wire.Quota([], [], released=holds)
        try:
            configured = {name: each.command for name, each in self._context.agents.items()}
            asked = await registry.quota_left(configured, without_session(call.caller.env), call.caller.cwd)
        except BadInput as problem:
            if not (holds or reported):
                raise
            return wire.Quota(reported, holds, problem=str(problem))
        return wire.Quota([*asked, *reported], holds)
