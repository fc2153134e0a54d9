"""This module starts a worker's current process, copies its journal into the ledger, and retires it."""

import logging
import os
import secrets
import time
from collections.abc import Callable, Sequence
from pathlib import Path

import anyio
import anyio.abc
import anyio.lowlevel

from agyd.agents import instructions
from agyd.agents.base import Start
from agyd.agents.dialogue import PromptContext, Write
from agyd.agents.registry import agent_named
from agyd.core import project
from agyd.core.paths import START_PIPE, private_folder
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeup
from agyd.git import records as clone_records
from agyd.protocol.errors import AgydError, Conflict
from agyd.protocol.workers import Event
from agyd.system.environment import NAME_VARIABLES, RUN_MARKER
from agyd.workers import confining, force_stop, refusals
from agyd.workers.context import WorkerContext
from agyd.workers.journal import Kind, Record
from agyd.workers.keeper import KeeperConfig
from agyd.workers.keeper_connection import KeeperConnection, journal_path
from agyd.workers.progress import Progress
from agyd.workers.records import WorkerRow

log = logging.getLogger(__name__)


def run_prefix(worker: WorkerRow) -> str:
    """Return the prefix of all the worker's run ids, by which `stop` finds what any of them left running."""
    return Path(worker.folder).name


def inode_of(folder: str) -> str:
    return str(os.stat(folder).st_ino)


def _in_own_copy(worker: WorkerRow, env: dict[str, str]) -> dict[str, str]:
    """Redirect the environment of a worker that works in a clone, so that it leads there and not to the checkout."""
    clone = clone_records.clone_around(Path(worker.setup.cwd))
    checkout = clone and clone_records.load(clone).checkout
    return project.isolate(env, checkout, str(clone)) if checkout else env


class AgentProcess:
    """Manages the one process, at most, that a worker's agent has at a time. `run` is None while there is none."""

    def __init__(self, context: WorkerContext, worker: WorkerRow, wakeup: Wakeup, tasks: anyio.abc.TaskGroup) -> None:
        """Pick up the process that an earlier daemon left, if there is one."""
        self._context = context
        self._worker_id = worker.id
        self._wakeup = wakeup
        self._tasks = tasks
        self._exited = False
        self._is_exit_enforced = False
        self._instructions: dict[Path, str] | None = None  # As they were when the agent was started early.
        self._started_with: dict[str, str] | None = None  # Unknown for a process that an earlier daemon started.
        self.recorded = worker.position  # The ledger has the events up to here.
        self.run = KeeperConnection(Path(worker.folder), worker.run) if worker.run else None
        if self.run:
            tasks.start_soon(self.run.serve, wakeup)

    @property
    def is_early(self) -> bool:
        """Whether the process started before its first turn. That turn reads the journal from the start."""
        return self._worker_id in self._context.started_early

    async def wait_to_start(self, is_wanted: Callable[[], bool]) -> None:
        """Wait for this worker's place in the sequence of agent starts, or until the start is no longer wanted."""
        start_at = self._context.limiter.reserve_start(time.monotonic())
        while (wait := start_at - time.monotonic()) > 0 and is_wanted():
            await self._wakeup.wait(wait)

    async def start_early(self) -> None:
        """Spare the first turn the agent's start-up. If that fails, the turn will meet the fault, and report it."""
        context, worker = self._context, self._context.store.worker(self._worker_id)
        has_room = len(context.started_early) < context.settings.early_starts
        if not has_room or not agent_named(worker.agent).starts_for_free or context.hold_on(worker, time.time()):
            return

        def is_wanted() -> bool:
            return context.store.worker(worker.id).state == "active"

        context.started_early.add(worker.id)
        try:
            await self.wait_to_start(is_wanted)
            self._instructions = await self._read_instructions(worker)
            if is_wanted():
                await self.start(worker)
        except (AgydError, OSError) as error:
            log.info("cannot start %s early: %s", worker.name, error)
        finally:
            if self.run is None:
                context.started_early.discard(worker.id)

    async def has_stale_instructions(self, worker: WorkerRow) -> bool:
        """Return whether the agent was started early, and a file that it read then has changed since."""
        return self.is_early and self._instructions != await self._read_instructions(worker)

    async def refresh_environment(self, worker: WorkerRow, env: dict[str, str]) -> bool:
        """Rebuild the files of a running agent's environment, as its clone may have been made afresh.

        Return whether the agent needs a new process, as it does when a set-up has made a virtual environment since.
        """
        if self.run is None:
            return False
        try:
            now = await in_thread(_in_own_copy, worker, env)
        except (Conflict, OSError):
            return True  # The next start reports it.
        return now is not env and self._started_with not in (None, now)

    async def _read_instructions(self, worker: WorkerRow) -> dict[Path, str]:
        folders, env = [worker.setup.cwd, *worker.setup.add_dirs], self._context.env_of(worker.folder)
        return await in_thread(instructions.fingerprint, folders, env)

    async def start(self, worker: WorkerRow) -> KeeperConnection:
        id = run_prefix(worker) + secrets.token_hex(4)
        inherited = self._context.environments.of(worker.folder)
        assert inherited
        config = await in_thread(self._keeper_config, worker, id, *inherited)
        config["argv"], config["env"] = await confining.wrap_agent(self._context, worker, config["argv"], config["env"])
        # Recorded first, so that a crash cannot leave a keeper that the ledger does not know.
        self._context.store.set_run(worker.id, id, inode_of(worker.setup.cwd))
        self.recorded, self._exited, self._is_exit_enforced = 0, False, False
        try:
            self.run = await KeeperConnection.start(Path(worker.folder), id, config, self._context.paths.state)
        except Exception:
            self._forget_run()
            raise
        self._tasks.start_soon(self.run.serve, self._wakeup)
        return self.run

    def _keeper_config(self, worker: WorkerRow, run: str, env: dict[str, str], umask: int) -> KeeperConfig:
        agent, settings = agent_named(worker.agent), self._context.settings
        if worker.conversation and agent.is_open(worker.conversation, env):
            raise Conflict(f"its conversation is open in another {agent.name}. Exit that one first")
        folder = private_folder(Path(worker.folder))
        env = self._started_with = _in_own_copy(worker, env)
        start = Start(worker.setup.program_of(agent.name), worker.options, worker.conversation, env, folder)
        command = agent.command(start._replace(confinement=worker.setup.confinement))
        own = {**dict.fromkeys(NAME_VARIABLES, worker.name), RUN_MARKER: run, "PWD": command.cwd}
        start_pipe = self._context.paths.worker_socket(worker.folder).with_name(START_PIPE)
        return KeeperConfig(
            argv=command.argv,
            cwd=command.cwd,
            env={**env, **command.env, **own},
            umask=umask,
            journal=str(journal_path(folder, run)),
            grace=settings.exit_grace,
            orphan_timeout=max(settings.idle_timeout, 60),
            start_pipe=str(start_pipe) if worker.setup.confinement else None,
        )

    def runs_commands(self) -> bool:
        return self.run is not None and not self.run.closing and self.run.runs_commands()

    def read_journal(self, progress: Progress, position: int, is_new: Callable[[Event], bool] = lambda _: True) -> int:
        """Fold the next records into `progress`, and return the new position.

        After a restart a turn is folded again from its start; events that the ledger has are not added twice.
        """
        assert self.run
        records, events = self.run.records(position), list[Event]()
        for record in records:
            happened = progress.take(record)
            if record.end > self.recorded:
                events += filter(is_new, happened)
            else:
                progress.edited.clear()
            self._note(record)
        self.run.write(progress.writes)
        progress.writes.clear()
        if not records:
            return position
        position = records[-1].end
        events += refusals.in_results(self._context, self._worker_id, events)
        if position > self.recorded and (events or progress.ended):
            self._context.store.add_events(self._worker_id, events, position)
        self.recorded = max(self.recorded, position)
        self._context.store.notify_watchers(self._worker_id)
        return position

    def _note(self, record: Record) -> None:
        assert self.run
        if record.kind == Kind.PID:
            self.run.note_agent(int(record.data))
        self.run.closing |= record.kind in (Kind.CLOSING, Kind.EXIT)  # The keeper outlives its last line a little.
        self._exited |= record.kind == Kind.EXIT

    async def catch_up(self) -> None:
        """Record whatever has happened between turns, and let go of a process that has ended."""
        if self.recorded == 0 and not self.is_early:
            self.close()  # Started just before a crash, so no turn has checked its conversation.
        while self.run:
            gone, position, worker = not self.run.connected, self.recorded, self._context.store.worker(self._worker_id)
            between_turns = agent_named(worker.agent).dialogue(PromptContext("", worker.options, worker.conversation))
            if self.is_early:
                for first in self.run.records(0)[:1]:
                    self._note(first)
            elif self.read_journal(Progress(worker.agent, between_turns), position) != position:
                await anyio.lowlevel.checkpoint()
                continue
            if gone:
                if said := self.run.keeper_stderr():
                    log.error("%s's keeper failed: %s", worker.name, said)
                await self.run.clear_up(sweep=not self._exited)
                self._forget_run()
            return

    def _forget_run(self) -> None:
        self._context.store.set_run(self._worker_id, None)
        self._context.started_early.discard(self._worker_id)
        self.run = None

    def close(self) -> None:
        """Ask the agent to end, and leave running the commands that were meant to last."""
        if self.run:
            self.run.close()
            self._enforce_exit(self.run, everything=False)

    def interrupt(self, in_words: Sequence[Write] = ()) -> None:
        """End the agent and all that it has started."""
        if self.run:
            self.run.interrupt(in_words)
            self._enforce_exit(self.run, everything=True)

    def _enforce_exit(self, run: KeeperConnection, *, everything: bool) -> None:
        if run.keeper and not self._is_exit_enforced:
            self._is_exit_enforced = True
            force_stop.enforce_exit(run.keeper, self._context.settings.exit_grace, everything=everything)

    def halt(self) -> None:
        """Do what `interrupt` does by signals alone, for when the connection to the keeper has been given up."""
        if self.run and self.run.keeper and not self._is_exit_enforced:
            force_stop.interrupt(self.run.keeper)
            self._enforce_exit(self.run, everything=True)

    async def retire(self) -> None:
        """Close the agent and wait until it has ended."""
        self.close()
        await self.catch_up()
        while self.run:
            await self._wakeup.wait()
            await self.catch_up()
