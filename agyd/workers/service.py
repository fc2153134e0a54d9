"""This module presents the workers to the rest of the daemon, and starts the drivers that run them."""

import contextlib
import logging
import time

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.agents.registry import agent_named
from agyd.core import sandbox
from agyd.core.calls import Call, Caller, Origin
from agyd.core.threads import in_thread
from agyd.protocol import workers as wire
from agyd.protocol.base import Note
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import Conflict, NotFound, StorageError
from agyd.protocol.spending import cost, in_words
from agyd.system import os_api
from agyd.system.environment import without_session
from agyd.system.os_api import Process
from agyd.workers import child_processes, cleanup, confining, force_stop, handover, turns
from agyd.workers.attempt import Attempt
from agyd.workers.commands import WorkerCommands, is_owner
from agyd.workers.context import Hold, WorkerContext
from agyd.workers.driver import Driver
from agyd.workers.keeper_connection import remove_old_journals
from agyd.workers.launch import Launcher
from agyd.workers.process import run_prefix
from agyd.workers.queries import WorkerQueries
from agyd.workers.records import Records, TurnOrigin, WorkerRow
from agyd.workers.refusals import Refusals
from agyd.workers.turn_runner import why_not_roll_over

log = logging.getLogger(__name__)


class Workers:
    """Launches workers, queues their turns and answers their hooks, for the rest of the daemon.

    Requests that read go to `queries`, and those that change a worker go to `commands`.
    """

    def __init__(self, context: WorkerContext, tasks: anyio.abc.TaskGroup) -> None:
        self._context = context
        self._store = context.store
        self._tasks = tasks
        self._drivers: dict[int, Driver] = {}
        self._launcher = Launcher(context)
        self._strays: list[str] = []
        self.records: Records = context.store
        self.sets = context.sets
        self.settings = context.settings
        self.refusals = Refusals(context)
        self.queries = WorkerQueries(context, self._drivers)
        self.commands = WorkerCommands(context, self._drivers, self.queries, self._launcher)

    def start(self) -> None:
        """Take over what an earlier daemon left."""
        with contextlib.suppress(StorageError):  # On a full disk, damaged rows stay passed over.
            self._store.repair()
        workers = self._store.workers()
        for worker in sorted(workers, key=lambda each: self._store.open_turns(each.id)):  # Oldest prompt first.
            if self._store.running_turn(worker.id):
                self._context.limiter.occupy(worker.id)
            elif self._store.open_turns(worker.id):
                self._context.limiter.join_queue(worker.id)
            self._drive(worker.id)
        self._tasks.start_soon(self._launcher.undo_unfinished)
        known_runs = {each.run or "" for each in workers}
        for keeper, children in force_stop.find_strays(self._context.paths.state, known_runs).items():
            self._end_stray(keeper, children[0])

    def _drive(self, id: int, *, is_new: bool = False) -> None:
        async def serve(driver: Driver) -> None:
            await driver.serve()
            del self._drivers[id]
            self._context.unpriced.pop(id, None)

        if id not in self._drivers:
            self._drivers[id] = Driver(self._context, id, is_new=is_new)
            self._tasks.start_soon(serve, self._drivers[id])

    def _end_stray(self, keeper: Process, agent: Process) -> None:
        """End an agent that the ledger does not know, since nobody could watch it, budget it or stop it."""
        force_stop.interrupt(keeper)
        force_stop.enforce_exit(keeper, self._context.settings.exit_grace, everything=True)
        self._strays.append(
            f"an agent (pid {agent.pid}) that the ledger does not know was interrupted. Its files are as it left them, "
            "and `agyctl transcript list` shows conversations to adopt. `agyctl daemon restart` clears this."
        )

    async def close_idle(self) -> None:
        """Close the idle agents, for `daemon stop`.

        Running turns go on under their keepers, and so do agents that run a command.
        """
        async with anyio.create_task_group() as closing:
            for id, driver in self._drivers.items():
                process = driver.process
                if process and process.run and not (self._store.running_turn(id) or process.runs_commands()):
                    process.close()
                    closing.start_soon(self.queries.until, id, lambda worker: worker.run is None)

    async def end_commands(self, worker: WorkerRow) -> None:
        """End whatever the worker's commands have left running, and leave its agent be.

        While it has a turn, which may be waiting in a command for an answer, only what listens on a port is ended.
        """
        process = self._drivers[worker.id].process
        run = process.run if process else None
        if run and not run.agent_pid:  # Its agent is only starting, and could not be told from a command.
            return

        def find() -> list[Process]:
            found = child_processes.commands_of(run_prefix(worker), run.agent_pid if run else None)
            return list(filter(child_processes.is_server, found)) if has_turn else found

        has_turn = bool(self._store.open_turns(worker.id))
        await in_thread(os_api.end_all, find)

    @property
    def is_busy(self) -> bool:
        """Whether any turn is running."""
        return self._context.limiter.is_in_use

    def problems(self) -> list[str]:
        return self._strays + sorted({driver.trouble for driver in self._drivers.values()} - {""})

    def save_environments_again(self) -> None:
        self._context.environments.save_again()

    async def remove_old_journals(self, before: float) -> None:
        for worker in self._store.workers():
            await in_thread(remove_old_journals, worker.folder, worker.run, before)

    async def prune_worktrees(self, call: Call, name: str | None, *, discard: bool) -> list[wire.LeftWorktree]:
        return await cleanup.prune(self._context, without_session(call.caller.env), name, discard=discard)

    async def validate(self, request: wire.Launch, caller: Caller | None) -> None:
        """Raise if this launch would be refused, without carrying it out."""
        await self._launcher.validate(request, caller)

    def has_name(self, name: str) -> bool:
        return self._launcher.is_launching(name) or self._store.named(name) is not None

    async def launch(self, request: wire.Launch, call: Call) -> wire.Worker:
        worker = self._store.worker(await self.create(request, call))
        return replace(self.queries.describe(worker), cautions=confining.cautions(self._context, worker))

    async def kill(self, request: wire.Kill, call: Call) -> Note:
        """End a process of the calling worker's. The kernel lets it signal only those of its present agent."""
        worker = self._store.named(call.session)

        def find() -> list[Process]:
            is_its_own = worker and child_processes.run_of(request.pid).startswith(run_prefix(worker))
            return [found] if is_its_own and (found := os_api.process(request.pid)) else []

        if not find():
            raise NotFound(f"{call.session} has no process {request.pid}. A worker can end only those that it started.")
        await in_thread(os_api.end_all, find)
        return Note(f"Ended {request.pid}")

    async def remove_unused_homes(self, keep_caches_for: float) -> None:
        await in_thread(sandbox.sweep, self._context.paths, keep_caches_for)

    def launched_by(self, call: Origin) -> WorkerRow | None:
        """Return the worker that an earlier try of this same call launched, if any."""
        return self._store.find(self._context.ledger.recall(call.id, int) or 0)

    async def create(self, request: wire.Launch, call: Origin, given: Confinement | None = None) -> int:
        """Launch a worker, once however often the call is retried, and return its id."""
        id = self._context.ledger.recall(call.id, int) or 0
        with anyio.CancelScope(shield=True):  # A client that leaves must not leave half a worker.
            if not id:
                id = await self._launcher.launch(request, call, given)
                self._drive(id, is_new=True)
                log.info("%s launched %s", call.session, request.name)
        await self._context.ledger.synced()
        return id

    # Prompts

    is_owner = staticmethod(is_owner)

    def hold_on(self, worker: WorkerRow) -> Hold | None:
        """Return why the worker may not start a turn now, or None if it may."""
        return self._context.hold_on(worker, time.time())

    def check_prompt(self, worker: WorkerRow, text: str) -> None:
        """Raise `BadInput` if any of the worker's agents would refuse the text, alone or after the brief."""
        for name in {worker.agent, *worker.setup.agents}:
            agent_named(name).check_prompt(text)
            if orders := worker.setup.standing_orders if worker.opening else worker.setup.brief:
                agent_named(name).check_prompt(f"{orders}\n\n{text}")

    def prompt(self, worker: WorkerRow, text: str, call: Origin, *, urgent: bool, notify: bool = False) -> int:
        """Queue a turn. The caller commits it once, and syncs."""
        self.check_prompt(worker, text)
        self._prepare_to_queue(worker, call)
        return turns.queue(self._context, worker, text, call.session, urgent=urgent, notify=notify)

    def _prepare_to_queue(self, worker: WorkerRow, call: Origin) -> None:
        """Raise if the worker's budget is used up, and replace an environment that it lost in a reboot."""
        if worker.state == "active" and worker.is_over_budget():
            used = f"{worker.tokens:,}" if isinstance(worker.budget, int) else cost(worker)
            raise Conflict(
                f"{worker.name} has used {used} of its budget of {in_words(worker.budget)}. "
                f"Raise it with `agyctl budget {worker.name} LIMIT`."
            )
        self.commands.supply_environment(worker, call)

    def supply_environment_for(self, turn: int, call: Origin) -> None:
        """Replace an environment that was lost after an earlier daemon had accepted this call's prompt."""
        worker = self._store.worker(self._store.owner_of(turn))
        if turn in self._store.open_turns(worker.id):
            with contextlib.suppress(OSError):  # The prompt stands, and the environment is in memory all the same.
                if not self.commands.supply_environment(worker, call):
                    return
            self._store.wake(worker.id)

    def queue_mail(
        self, worker: WorkerRow, text: str, sender: str, *, urgent: bool, origin: TurnOrigin = "mail"
    ) -> int:
        return turns.queue(self._context, worker, text, sender, origin, urgent=urgent)

    def end_running_turn(self, worker: WorkerRow, by: str) -> None:
        turns.cancel_running(self._context, worker, "interrupted", by)

    def rename_session(self, old: str, new: str) -> None:
        self._store.rename_session(old, new)

    def queue_roll_over(self, worker: WorkerRow, call: Call) -> int:
        """Queue a turn that only rolls over. The caller commits it once, and syncs."""
        is_idle = worker.state == "active" and not self._store.open_turns(worker.id)
        if is_idle and (why_not := why_not_roll_over(worker, self._drivers[worker.id].process)):
            raise Conflict(f"{worker.name} cannot roll over now: {why_not}.")
        self._prepare_to_queue(worker, call)
        return turns.queue(self._context, worker, handover.WRITE_NOTE, call.session, "roll_over")

    # What a worker's hooks ask and tell

    def running_as(self, run: str) -> WorkerRow | None:
        """Return the worker whose agent has this run marker, with its journal read up to the moment."""
        for id, driver in self._drivers.items():
            if driver.process and driver.process.run and driver.process.run.id == run:
                if driver.attempt and driver.attempt.catch_up():
                    self._store.wake(id)
                return self._store.worker(id)
        return None

    def attempt_of(self, worker: WorkerRow) -> Attempt | None:
        return driver.attempt if (driver := self._drivers.get(worker.id)) else None

    def record(self, worker: WorkerRow, event: wire.Event) -> None:
        self._store.add_events(worker.id, [event])

    def should_mail_wait(self, worker: WorkerRow) -> bool:
        """Return whether the worker's turn is being ended or is about to change conversation, and so gets no mail."""
        turn = (driver := self._drivers.get(worker.id)) and driver.runner and driver.runner.turn
        return bool(turn and (turn.phase != "work" or turn.wrapping_up or turn.cancel))

    def tell_in_turn(self, turn: int, text: str) -> None:
        """Keep the text for `wrap_up` to hand to this turn."""
        self._context.notices[turn] = text

    async def wrap_up(self, worker: WorkerRow, hook_pid: int) -> str | None:
        """Return what the worker must be told if it is time to end its turn or to roll over, and record it as told."""
        notices = self._context.notices
        if notices and (notice := notices.pop(self._store.running_turn(worker.id) or 0, "")):
            return notice
        if not ((attempt := self.attempt_of(worker)) and attempt.progress.turn and attempt.should_wrap_up(hook_pid)):
            return None
        self._store.note_wrapping_up(attempt.progress.turn)
        await self._context.ledger.synced()  # Or after a power cut its last remark could pass for the turn's answer.
        return handover.WRAP_UP
