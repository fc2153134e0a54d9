"""What a board may ask of the workers. They are launched in agyd's own name, so no launcher hears of their turns."""

import hashlib
import itertools
import secrets
import time
from collections.abc import Callable, Hashable
from pathlib import Path

from msgspec.structs import replace

from agyd.board.records import Hand
from agyd.board.seams import R
from agyd.coordination.prompts import Prompts
from agyd.core.calls import Call, Caller
from agyd.core.wakeups import Wakeups
from agyd.hosts.local_services import HOSTS
from agyd.hosts.service import Hosts
from agyd.mesh.direct import BLOCKED, MESSAGES
from agyd.mesh.service import Mesh
from agyd.protocol.base import DAEMON, USER, Reply, Request
from agyd.protocol.errors import Conflict
from agyd.protocol.hub import HERE
from agyd.protocol.workers import Cancel, Interrupt, Launch, Stop, Turn, Worker
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers


class _OwnCall(Call):
    """A call that has no client."""

    async def emit(self, reply: Reply, *, interim: bool = False, bookmark: int = 0) -> None:
        pass

    async def hand_over(self, reply: Reply) -> None:
        pass


def _call(caller: Caller | None = None, key: str = "", session: str = DAEMON) -> Call:
    id = hashlib.sha256(key.encode()).digest()[:16] if key else secrets.token_bytes(16)
    return _OwnCall(id, caller or Caller(0, "/", b""), lambda _: session, time.monotonic(), 0)


class BoardWorkers:
    """The board's `WorkerPool`."""

    def __init__(self, wakeups: Wakeups, workers: Workers, mesh: Mesh, prompts: Prompts) -> None:
        self._wakeups = wakeups
        self._workers = workers
        self._records = workers.records
        self._mesh = mesh
        self._prompts = prompts

    async def vet(self, request: Launch, caller: Caller | None) -> None:
        await self._workers.vet(request, caller)

    async def launch(self, request: Launch, key: str, caller: Caller) -> Hand:
        names = itertools.chain([request.name], (f"{request.name}-{n}" for n in itertools.count(2)))
        while True:
            name = next(name for name in names if self._is_free(name))
            try:
                id = await self._workers.create(replace(request, name=name), _call(caller, key))
            except Conflict:
                if self._is_free(name):  # Otherwise someone took it meanwhile.
                    raise
            else:
                return Hand(id, self._records.worker(id).name)

    def find(self, key: str, folder: str) -> Hand | None:
        there = (each for each in self._records.workers() if (each.setup.cwd, each.launcher) == (folder, DAEMON))
        worker = self._workers.launched_by(_call(key=key)) or next(there, None)
        return Hand(worker.id, worker.name) if worker else None

    def _is_free(self, name: str) -> bool:
        session = self._mesh.directory.named(name)
        return not (self._workers.has_name(name) or (session and session.alive))

    def _live(self, hand: Hand) -> WorkerRow | None:
        worker = self._records.named(hand.name)
        return worker if worker and worker.id == hand.id else None

    def prompt(self, hand: Hand, text: str, caller: Caller) -> int:
        worker = self._records.worker(hand.id)
        is_answer = self._mesh.question_from(worker.name) and self._records.running_turn(hand.id)
        session = USER if is_answer else DAEMON  # Only the user's answer can reach a turn that is running.
        return self._prompts.prompt(worker, text, _call(caller, session=session)).id

    def look(self, hand: Hand) -> Worker:
        if worker := self._live(hand):
            return self._workers.queries.describe(worker)
        stopped = self._records.find(hand.id)
        return Worker(hand.name, "gone", tokens=stopped.tokens if stopped else 0)

    def is_blocked(self, hand: Hand) -> bool:
        return self._mesh.direct.is_blocked(hand.name)

    def outcome(self, hand: Hand, turn: int) -> Turn | None:
        if self._records.find(hand.id) is None:
            return None
        later = (each for each in self._records.finished_turns(hand.id, 10) if each.id > turn and each.sender == USER)
        return max(later, key=lambda each: each.id, default=None) or self._records.turn(turn)

    async def until(self, hand: Hand, reached: Callable[[Worker], bool]) -> Worker:
        with self._wakeups.listen(("worker", hand.id), MESSAGES, BLOCKED) as wakeup:
            while not reached(worker := self.look(hand)):
                await wakeup.wait()
        return worker

    async def interrupt(self, hand: Hand) -> None:
        while self._live(hand) and self._records.open_turns(hand.id):
            await self._workers.commands.cancel(Cancel(hand.name, all=True), _call())
            if self._live(hand):
                await self._workers.commands.interrupt(Interrupt(hand.name), _call())

    async def stop(self, hand: Hand) -> None:
        if self._live(hand):
            await self._workers.commands.stop(Stop(hand.name), _call())

    def has_hired(self, session: str) -> bool:
        worker = self._records.named(session)
        for _ in range(worker.depth - 1 if worker else 0):
            worker = worker and self._records.named(worker.launcher)
        return worker is not None and worker.launcher == DAEMON


class BoardHosts:
    """The board's `OtherHosts`. `hosts` is built after the boards, whose requests it must know."""

    changes: Hashable = HOSTS

    def __init__(self, hosts: Callable[[], Hosts]) -> None:
        self._hosts = hosts

    async def ask(self, host: str, request: Request[R], key: str = "") -> R:
        return await self._hosts().ask(host, request, _call(key=key))

    def own_name(self) -> str:
        return self._hosts().own_name

    def why_down(self, host: str) -> str:
        return "" if host == HERE else self._hosts().why_down(host)

    async def send_file(self, source: Path, host: str, name: str) -> None:
        await self._hosts().send_file(source, host, name, _call())

    async def fetch_file(self, host: str, name: str, target: Path) -> None:
        await self._hosts().fetch_file(host, name, target, _call())
