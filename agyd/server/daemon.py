"""This module builds the daemon's services, and runs them in one tree of tasks until a signal ends it."""

import contextlib
import functools
import logging
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator

import anyio
import anyio.abc

from agyd import __version__
from agyd.agents.prices import Prices
from agyd.bridge.service import Bridge
from agyd.coordination.board_secrets import BoardSecrets
from agyd.coordination.board_services import BoardServices
from agyd.coordination.board_workers import BoardWorkers
from agyd.coordination.confined_callers import ConfinedCallers, unless_confined
from agyd.coordination.door import WorkerDoor
from agyd.coordination.hooks import Hooks
from agyd.coordination.observer import MeshObserver
from agyd.coordination.overview import Overviews
from agyd.coordination.prompts import Prompts
from agyd.coordination.retention import expire_old_records
from agyd.coordination.staying_awake import StayingAwake
from agyd.coordination.tool_call_guard import ToolCallGuard
from agyd.coordination.worker_access import WorkersOnMesh
from agyd.core.calls import Call, routes_of
from agyd.core.paths import Paths
from agyd.core.settings import Settings, load_settings
from agyd.core.wakeups import Wakeups
from agyd.governor.report import Reports
from agyd.governor.service import Governor
from agyd.hosts.local_services import LocalServices
from agyd.hosts.service import Hosts
from agyd.ledger import Ledger, reserve
from agyd.mesh.doors import Door
from agyd.mesh.service import Mesh, Outlets
from agyd.mesh.threads import Mirror
from agyd.protocol import daemon
from agyd.protocol.errors import AgydError
from agyd.server import connection, listener
from agyd.server.connection import Services
from agyd.server.lock import Lock
from agyd.server.routes import with_bridge, with_worktree_pruning, within_budgets, without_launches_by_boards
from agyd.server.worker_sockets import WorkerSockets
from agyd.starter import REBIND_SIGNAL
from agyd.workers.context import WorkerContext
from agyd.workers.service import Workers

log = logging.getLogger(__name__)


async def run(paths: Paths, lock: Lock, ready: Callable[[], None], *, logs_to_file: bool) -> bool:
    """Serve until SIGTERM or SIGINT, and return whether the cause was that the ledger was deleted."""
    settings = load_settings(paths.config)
    with (
        anyio.open_signal_receiver(signal.SIGTERM, signal.SIGINT, signal.SIGHUP, REBIND_SIGNAL) as signals,
        contextlib.ExitStack() as starting,
    ):
        starting.enter_context(reserve.released(paths.reserve))
        with contextlib.closing(Ledger(paths.ledger)) as ledger:
            ledger.on_loss.append(lambda: signal.raise_signal(signal.SIGTERM))
            inherited = listener.from_systemd()
            control = inherited or listener.bind(paths)
            paths.stop_marker.unlink(missing_ok=True)
            async with anyio.create_task_group() as tasks:
                agyd = Daemon(paths, lock, settings, ledger, tasks, logs_to_file)
                agyd.start()
                agyd.listen(control)
                for problem in agyd.problems():
                    log.warning("%s", problem)
                starting.close()
                ready()
                listener.notify_systemd("READY=1")
                log.info("agyd %s is listening at %s", __version__, paths.socket)
                async for number in signals:
                    if number != REBIND_SIGNAL:
                        break
                    agyd.listen_again_if_deleted()
                listener.notify_systemd("STOPPING=1")
                await agyd.stop(remove_socket=inherited is None)
                tasks.cancel_scope.cancel()
    log.info("agyd has stopped")
    return ledger.lost


class Daemon:
    """Builds every service, and starts and stops them.

    Each service is whole once it is built. Where two need each other, the earlier one is given a function that finds
    the later one, and does not call it before `start`.
    """

    def __init__(
        self,
        paths: Paths,
        lock: Lock,
        settings: Settings,
        ledger: Ledger,
        tasks: anyio.abc.TaskGroup,
        logs_to_file: bool,
    ) -> None:
        self._paths = paths
        self._lock = lock
        self._settings = settings
        self._ledger = ledger
        self._tasks = tasks
        self._logs_to_file = logs_to_file
        self._started_at = time.time()
        self._accepting = anyio.CancelScope()
        wakeups = Wakeups()
        governor = Governor(ledger, wakeups, settings.governor)
        outlets = Outlets(self._doors, lambda: self._hosts.outgoing_mail(), self._mirror)
        access = WorkersOnMesh(lambda: self._workers)
        self._mesh = mesh = Mesh(ledger, wakeups, paths, settings.mesh, access, outlets, tasks)
        self._bridge = Bridge(ledger, wakeups, mesh, tasks) if settings.mesh.bridge else None

        guard = ToolCallGuard(lambda: self._workers, mesh, governor, settings.mesh.collision_window)
        self._worker_sockets = WorkerSockets(paths, self._serve_worker, tasks)
        observer = MeshObserver(mesh, on_change=self._worker_sockets.follow)
        prices = Prices(settings.prices)
        context = WorkerContext(ledger, wakeups, paths, settings.workers, settings.agents, observer, guard, prices)
        self._workers: Workers = Workers(context, tasks)
        workers = self._workers
        self._worker_door = WorkerDoor(ledger, workers)
        prompts = Prompts(ledger, workers, mesh)

        board_workers = BoardWorkers(ledger, wakeups, workers, mesh, prompts)
        self._awake = StayingAwake(wakeups, self._is_busy, is_wanted=settings.stay_awake)
        self._board_services = boards = BoardServices(
            ledger, wakeups, paths, board_workers, lambda: self._hosts, mesh.direct.tell, self._awake.cautions, tasks
        )

        routes = boards.routes() | routes_of(
            self,
            workers,
            workers.queries,
            workers.commands,
            prompts,
            mesh,
            mesh.threads,
            mesh.history,
            Reports(ledger, governor, lambda name: mesh.directory.named(name) is not None),
            Overviews(ledger, wakeups, workers, mesh, boards),
        )
        secrets = BoardSecrets(workers.records)
        routes = secrets.hide_in_replies(with_worktree_pruning(with_bridge(routes, self._bridge), workers))
        services = LocalServices(ledger, wakeups, mesh, prompts.accept, paths.hub / "files", routes)
        self._hosts: Hosts = Hosts(paths, services, tasks)
        hooks = Hooks(workers, mesh, governor, guard, settings.mesh, tasks)
        self._confined = ConfinedCallers(workers, mesh.history, context.environments)
        for_clients = self._confined.guard(within_budgets(secrets.hide_in_mail(self._hosts.routes()), workers))
        for_clients = without_launches_by_boards(for_clients, board_workers.belongs_to_a_board)
        self._services = Services(for_clients, hooks, mesh.directory.name_of, ledger.check_not_lost)

    def _doors(self) -> Iterator[Door]:
        """Yield the doors by which mail can reach a peer. The first that serves the peer is used."""
        if to_other_hosts := self._hosts.outgoing_mail():
            yield to_other_hosts
        yield self._worker_door
        yield self._mesh.agy_door
        if self._bridge:
            yield from self._bridge.doors

    def _is_busy(self) -> bool:
        boards = self._board_services.boards
        return self._workers.is_busy or (boards is not None and boards.is_moving)

    def _mirror(self) -> Mirror | None:
        return self._bridge.threads if self._bridge else None

    def start(self) -> None:
        """Take over what an earlier daemon left, and start the tasks that run for as long as this one does."""
        self._hosts.start()
        self._workers.start()
        for worker in self._workers.records.workers():
            with contextlib.suppress(AgydError, OSError):  # The worker's driver meets it again, and reports it.
                self._worker_sockets.follow(worker)
        if self._bridge:
            self._bridge.start()
        self._mesh.recover()
        self._board_services.start()
        self._tasks.start_soon(self._awake.serve)
        self._tasks.start_soon(expire_old_records, self._ledger, self._workers, self._mesh, self._settings)
        self._tasks.start_soon(self._mesh.notifier.follow, self._settings.notify)

    def listen(self, control: socket.socket) -> None:
        """Accept clients on the main socket, in place of any that the daemon listened on before."""
        self._accepting.cancel()
        self._accepting = anyio.CancelScope()
        self._inode = listener.inode_of(self._paths.socket)
        self._lock.note_socket()
        self._tasks.start_soon(listener.accept_clients, control, self._accepting, self._serve_user, self._tasks)

    async def _serve_user(self, client: socket.socket) -> None:
        await connection.serve(client, self._services, unless_confined)

    async def _serve_worker(self, client: socket.socket, name: str) -> None:
        await connection.serve(client, self._services, functools.partial(self._confined.caller_for, name))

    def _socket_is_ours(self) -> bool:
        return listener.inode_of(self._paths.socket) == self._inode

    def listen_again_if_deleted(self) -> None:
        """Bind each socket again that has been deleted, as when a logout clears the runtime folder."""
        try:
            self._ledger.check_not_lost()
            if not self._socket_is_ours():
                self.listen(listener.bind(self._paths))
                self._workers.save_environments_again()
                if boards := self._board_services.boards:
                    boards.save_environments_again()
                log.warning("the socket had gone, and is now at %s", self._paths.socket)
            self._worker_sockets.listen_again_if_deleted()
        except (AgydError, OSError) as error:
            log.error("%s", error)

    async def stop(self, *, remove_socket: bool) -> None:
        """Stop accepting clients. Running turns go on under their keepers."""
        self._accepting.cancel()
        self._worker_sockets.close(for_good=self._paths.stop_marker.exists())
        if remove_socket and self._socket_is_ours():
            self._paths.socket.unlink()
        if self._paths.stop_marker.exists():  # No daemon is coming to use the warm processes.
            with anyio.move_on_after(self._settings.workers.exit_grace + 3):
                await self._workers.close_idle()
        if self._bridge:
            await self._bridge.stop()

    def problems(self) -> list[str]:
        """Collect the standing problems that `daemon status` and `doctor` show."""
        found = self._ledger.problems() + self._mesh.notifier.problems()
        found += self._bridge.problems() if self._bridge else []
        found += self._hosts.problems() + self._workers.problems()
        return found + (boards.problems() if (boards := self._board_services.boards) else [])

    async def describe(self, request: daemon.DescribeDaemon, call: Call) -> daemon.DaemonInfo:
        return daemon.DaemonInfo(
            pid=os.getpid(),
            version=__version__,
            started_at=self._started_at,
            socket=str(self._paths.socket),
            ledger=str(self._paths.ledger),
            log=str(self._paths.log) if self._logs_to_file else None,
            workers=len(self._workers.records.workers()),
            problems=self.problems(),
            ledger_backups=list(map(str, self._ledger.backups())),
        )
