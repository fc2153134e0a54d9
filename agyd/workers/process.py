"""A worker's current agy process: starting it, copying its journal into the ledger, and retiring it."""

import secrets
from pathlib import Path

import anyio
import anyio.abc
import anyio.lowlevel
import anyio.to_thread

from agyd.agents.agy import command, plugin
from agyd.core.bells import Bell
from agyd.core.places import home_of
from agyd.system.environment import NAME_VARIABLES, RUN_MARKER
from agyd.workers.journal import Kind
from agyd.workers.keeper import Orders
from agyd.workers.progress import Progress
from agyd.workers.records import WorkerRow
from agyd.workers.run import Run, journal_path
from agyd.workers.shop import Shop


class AgyProcess:
    def __init__(self, shop: Shop, worker: WorkerRow, bell: Bell, tasks: anyio.abc.TaskGroup) -> None:
        """Picks up the process that an earlier daemon left, if there is one."""
        self._shop = shop
        self._worker_id = worker.id
        self._bell = bell
        self._tasks = tasks
        self._exited = False
        self.recorded = worker.position  # The ledger has the events up to here.
        self.run = Run(Path(worker.folder), worker.run) if worker.run else None
        if self.run:
            tasks.start_soon(self.run.listen, bell)

    async def start(self, worker: WorkerRow) -> Run:
        # Recorded first, so that a crash cannot leave a keeper that the ledger does not know.
        id = secrets.token_hex(8)
        orders = await anyio.to_thread.run_sync(self._orders, worker, id)
        self._shop.ledger.update("workers", worker.id, run=id, position=0)
        self.recorded, self._exited = 0, False
        try:
            self.run = await Run.start(Path(worker.folder), id, orders, self._shop.places.state)
        except OSError:
            self._let_go()
            raise
        self._tasks.start_soon(self.run.listen, self._bell)
        return self.run

    def _orders(self, worker: WorkerRow, run: str) -> Orders:
        inherited = self._shop.environments.of(worker)
        assert inherited
        setup, settings = worker.setup, self._shop.settings
        folders = [setup.cwd, *setup.add_dirs]
        if not plugin.plugin_is_active(home_of(inherited.env)):
            folders.append(str(plugin.write_hooks_workspace(Path(worker.folder, "hooks"))))
        argv = command.headless(
            setup.program,
            folders=folders,
            conversation=worker.conversation,
            skip_permissions=setup.skips_permissions,
            turn_timeout=setup.turn_timeout,
            model=setup.model,
            effort=setup.effort,
            agent=setup.agent,
            extra=setup.agy_args,
        )
        own = {**dict.fromkeys(NAME_VARIABLES, worker.name), RUN_MARKER: run, "PWD": setup.cwd}
        return Orders(
            argv=argv,
            cwd=setup.cwd,
            env={**inherited.env, **own},
            umask=inherited.umask,
            journal=str(journal_path(Path(worker.folder), run)),
            grace=settings.exit_grace,
            orphan_timeout=max(settings.idle_timeout, 60),
        )

    def absorb(self, progress: Progress, position: int) -> int:
        """Fold the next records into `progress`, and return the new position.

        After a restart a turn is folded again from its start; events that the ledger has are not added twice.
        """
        assert self.run
        records, events = self.run.records(position), []
        for record in records:
            happened = progress.take(record)
            if record.end > self.recorded:
                events += happened
            if record.kind == Kind.PID:
                self.run.note_agy(int(record.data))
            self.run.closing |= record.kind == Kind.CLOSING
            self._exited |= record.kind == Kind.EXIT
        if not records:
            return position
        position = records[-1].end
        if events or progress.result:
            with self._shop.ledger.transaction():
                self._shop.store.add_events(self._worker_id, events)
                self._shop.ledger.update("workers", self._worker_id, position=position)
        self.recorded = max(self.recorded, position)
        self._shop.bells.ring(("worker", self._worker_id))
        return position

    async def catch_up(self) -> None:
        """Record whatever has happened between turns, and let go of a process that has ended."""
        while self.run:
            gone, position = not self.run.connected, self.recorded
            if self.absorb(Progress(), position) != position:
                await anyio.lowlevel.checkpoint()
                continue
            if gone:
                await self.run.clear_up(sweep=not self._exited)
                self._let_go()
            return

    def _let_go(self) -> None:
        self._shop.ledger.update("workers", self._worker_id, run=None, position=0)
        self.run = None
        self._shop.bells.ring(("worker", self._worker_id))

    async def retire(self) -> None:
        """Returns once agy and all its descendants have ended."""
        if self.run:
            await self.run.close()
        await self.catch_up()
        while self.run:
            await self._bell.wait()
            await self.catch_up()
