"""What a board may ask of the workers. They are launched in agyd's own name, so no launcher hears of their turns."""

from collections.abc import Callable, Hashable
from pathlib import Path

from msgspec.structs import replace

from agyd.board.interfaces import R
from agyd.board.model.task import WorkerRef
from agyd.coordination.prompts import Prompts
from agyd.core.calls import Caller, Origin
from agyd.core.settings import WorkerSettings
from agyd.core.wakeups import Wakeups
from agyd.hosts.local_services import HOSTS
from agyd.hosts.service import Hosts
from agyd.ledger import Ledger
from agyd.mesh.direct import BLOCKED, MESSAGES
from agyd.mesh.service import Mesh
from agyd.plans.model import digest
from agyd.protocol.base import DAEMON, USER, Request
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import Conflict
from agyd.protocol.hub import HERE
from agyd.protocol.sites import WorkerStatus
from agyd.protocol.spending import NOTHING, Spend
from agyd.protocol.workers import Cancel, Interrupt, Launch, Stop, Turn, Worker
from agyd.text import numbered
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers

_LATER_TURNS = 10  # How far back to look for a turn in which a person carried on the board's.


class BoardWorkers:
    """Gives the board the `WorkerPool` that it needs, out of the workers and the mesh."""

    def __init__(self, ledger: Ledger, wakeups: Wakeups, workers: Workers, mesh: Mesh, prompts: Prompts) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._workers = workers
        self._records = workers.records
        self._mesh = mesh
        self._prompts = prompts

    @property
    def settings(self) -> WorkerSettings:
        return self._workers.settings

    def could_have_written(self, path: str, at: float) -> str | None:
        return self._records.could_have_written(path, at)

    async def validate(self, request: Launch, caller: Caller | None) -> None:
        await self._workers.validate(request, caller)

    async def launch(self, request: Launch, key: str, caller: Caller, confinement: Confinement | None) -> WorkerRef:
        request, origin = replace(request, unconfined=confinement is None), Origin.named(DAEMON, caller, key)
        names = numbered(request.name)
        while True:
            name = next(name for name in names if self._is_free(name))
            try:
                id = await self._workers.create(replace(request, name=name), origin, confinement)
            except Conflict:
                if self._is_free(name):  # Otherwise someone took it meanwhile.
                    raise
            else:
                return WorkerRef(id, self._records.worker(id).name)

    def find(self, key: str, folder: str = "") -> WorkerRef | None:
        there = (each for each in self._records.workers() if (each.setup.cwd, each.launcher) == (folder, DAEMON))
        row = self._workers.launched_by(Origin.named(DAEMON, key=key)) or next(there, None)
        return WorkerRef(row.id, row.name) if row else None

    def _is_free(self, name: str) -> bool:
        session = self._mesh.directory.named(name)
        return not (self._workers.has_name(name) or (session and session.alive))

    def _live(self, worker: WorkerRef) -> WorkerRow | None:
        row = self._records.named(worker.name)
        return row if row and row.id == worker.id else None

    def prompt(self, worker: WorkerRef, key: str, text: str, caller: Caller) -> int:
        def queue() -> int:
            row = self._records.worker(worker.id)
            is_answer = self._mesh.question_from(row.name) and self._records.running_turn(row.id)
            session = USER if is_answer else DAEMON  # Only the user's answer can reach a turn that is running.
            return self._prompts.prompt(row, text, Origin.named(session, caller)).id

        return self._ledger.once(bytes.fromhex(key), int, queue)

    def tell(self, worker: WorkerRef, turn: int, text: str) -> None:
        if turn in self._records.open_turns(worker.id):
            self._workers.tell_in_turn(turn, text)

    def status(self, worker: WorkerRef, turn: int | None = None) -> WorkerStatus:
        if row := self._live(worker):
            now = replace(self._workers.queries.describe(row), draft="")
        else:
            stopped = self._records.find(worker.id)
            now = Worker(worker.name, "gone", **(Spend.of(stopped) if stopped else NOTHING).as_fields())
        status = WorkerStatus(now, is_blocked=row is not None and self._mesh.direct.is_blocked(worker.name))
        spending = Spend.of(now), now.uncounted
        stamp = digest(
            status.is_busy, status.is_blocked, now.state, now.standing, now.held_until, now.question, spending
        )
        return replace(
            status, stamp=stamp, outcome=self._outcome(worker, turn) if turn and not status.is_busy else None
        )

    def _outcome(self, worker: WorkerRef, turn: int) -> Turn | None:
        """Return that turn, or a later one in which a person carried it on, or None if the worker is long forgotten."""
        if self._records.find(worker.id) is None:
            return None
        finished = self._records.finished_turns(worker.id, _LATER_TURNS)
        later = (each for each in finished if each.id > turn and each.sender == USER)
        return replace(max(later, key=lambda each: each.id, default=None) or self._records.turn(turn), prompt="")

    async def watch(self, worker: WorkerRef, turn: int | None, seen: str) -> WorkerStatus:
        with self._wakeups.listen(self.changes_of(worker), MESSAGES, BLOCKED) as wakeup:
            while (status := self.status(worker, turn)).stamp == seen:
                await wakeup.wait()
        return status

    def latest_answer(self, worker: WorkerRef) -> str:
        return self._mesh.questions.latest_answer_to(worker.name)

    async def interrupt(self, worker: WorkerRef) -> None:
        while self._live(worker) and self._records.open_turns(worker.id):
            await self._workers.commands.cancel(Cancel(worker.name, all=True), Origin.named(DAEMON))
            if self._live(worker):
                await self._workers.commands.interrupt(Interrupt(worker.name), Origin.named(DAEMON))

    def changes_of(self, worker: WorkerRef) -> Hashable:
        return "worker", worker.id

    def turn_from_agents_mail(self, worker: WorkerRef) -> int | None:
        turns = map(self._records.turn_row, self._records.open_turns(worker.id) if self._live(worker) else [])
        return next((each.id for each in turns if each.origin == "mail" and each.sender != USER), None)

    async def end_turn(self, worker: WorkerRef, turn: int) -> None:
        await self._workers.commands.interrupt(Interrupt(worker.name, turn=turn), Origin.named(DAEMON))

    async def end_commands(self, worker: WorkerRef) -> None:
        if row := self._live(worker):
            await self._workers.end_commands(row)

    async def stop(self, worker: WorkerRef) -> None:
        if self._live(worker):
            await self._workers.commands.stop(Stop(worker.name), Origin.named(DAEMON))

    def belongs_to_a_board(self, session: str) -> bool:
        row = self._records.named(session)
        for _ in range(row.depth - 1 if row else 0):
            row = row and self._records.named(row.launcher)
        return row is not None and row.launcher == DAEMON


class BoardHosts:
    """Gives the board the `OtherHosts` that it needs. `hosts` finds the service that is built after the boards."""

    changes: Hashable = HOSTS

    def __init__(self, hosts: Callable[[], Hosts]) -> None:
        self._hosts = hosts

    async def ask(self, host: str, request: Request[R], key: str = "") -> R:
        return await self._hosts().ask(host, request, Origin.named(DAEMON, key=key))

    def own_name(self) -> str:
        return self._hosts().own_name

    def why_down(self, host: str) -> str:
        return "" if host == HERE else self._hosts().why_down(host)

    async def send_file(self, source: Path, host: str, name: str) -> None:
        await self._hosts().send_file(source, host, name, Origin.named(DAEMON))

    async def fetch_file(self, host: str, name: str, target: Path) -> None:
        await self._hosts().fetch_file(host, name, target, Origin.named(DAEMON))
