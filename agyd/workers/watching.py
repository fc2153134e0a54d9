"""The workers' requests that only look or wait."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import anyio.lowlevel
from msgspec.structs import replace

from agyd.core.calls import Call
from agyd.protocol import workers as wire
from agyd.protocol.errors import BadUsage
from agyd.workers.driver import Driver
from agyd.workers.records import WorkerRow
from agyd.workers.shop import Shop

_DRAFT_CHARACTERS = 2000


class Watching:
    def __init__(self, shop: Shop, drivers: Mapping[int, Driver]) -> None:
        self._shop = shop
        self._store = shop.store
        self._drivers = drivers

    def describe(self, worker: WorkerRow) -> wire.Worker:
        driver = self._drivers.get(worker.id)
        progress = driver.attempt.progress if driver and driver.attempt else None
        open_turns, running = self._store.open_turns(worker.id), self._store.running_turn(worker.id)
        working = running or (open_turns and worker.state == "active")
        return wire.Worker(
            name=worker.name,
            state="gone" if worker.state == "stopped" else "working" if working else "idle",
            note=self._note(worker),
            cwd=worker.setup.cwd,
            conversation_id=worker.conversation,
            model=worker.setup.model,
            launcher=worker.launcher,
            skips_permissions=worker.setup.skips_permissions,
            handed_off=worker.state == "handed_off",
            branch=worker.setup.worktree.branch if worker.setup.worktree else None,
            tokens=worker.tokens + (progress.step_tokens if progress else 0),
            budget=worker.budget,
            queued=len(open_turns) - bool(running),
            turn=running,
            turn_started_at=self._shop.ledger.value("SELECT started_at FROM turns WHERE id = ?", running),
            tool=next(reversed(progress.open_tools.values()), None) if progress else None,
            draft=progress.draft[-_DRAFT_CHARACTERS:] if progress else "",
            pid=driver.agy.run.agy_pid if driver and driver.agy and driver.agy.run else None,
        )

    def _note(self, worker: WorkerRow) -> str:
        driver = self._drivers.get(worker.id)
        if driver and driver.attempt and not driver.trouble:
            return driver.attempt.progress.note
        return self.why_held(worker)

    def why_held(self, worker: WorkerRow) -> str:
        """Why a queued turn would not start, apart from the turns ahead of it."""
        if (driver := self._drivers.get(worker.id)) and driver.trouble:
            return driver.trouble
        if worker.state == "handed_off":
            return f"handed off until `agyctl reclaim {worker.name}`"
        if worker.state == "active" and (hold := self._shop.hold_on(worker, time.time())):
            return hold.why
        if self._shop.gate.is_waiting(worker.id):
            return f"waiting for a place: {self._shop.settings.max_running_turns} turns may run at once"
        return ""

    async def status(self, request: wire.Status, call: Call) -> wire.Worker:
        worker = self._store.named(request.name)
        return self.describe(worker) if worker else wire.Worker(request.name, "gone")

    async def list_workers(self, request: wire.ListWorkers, call: Call) -> wire.Workers:
        return wire.Workers([self.describe(worker) for worker in self._store.workers()])

    async def until(self, id: int, reached: Callable[[WorkerRow], bool]) -> WorkerRow:
        with self._shop.bells.listen(("worker", id)) as bell:
            while not reached(worker := self._store.worker(id)):
                await bell.wait()
        return worker

    async def wait_for_turn(self, request: wire.WaitForTurn, call: Call) -> wire.Turns:
        names = request.names.split(",") if isinstance(request.names, str) else request.names
        if not names or (request.turn is not None and len(names) > 1):
            raise BadUsage("give one worker's name with --turn, or one or more without it.")

        def pick() -> list[int]:
            workers = (self._store.require(name.strip()) for name in names)
            return list(dict.fromkeys(self._store.pick_turn(each, request.turn, started=False) for each in workers))

        # Stored, so that a call which reconnects does not take a turn that was sent meanwhile.
        ids = self._shop.ledger.once(call.id, list[int], pick)
        return wire.Turns(await self.wait(ids, call, request.timeout, enough=1 if request.any else len(ids)))

    async def wait(
        self, ids: Sequence[int], call: Call, timeout: float, *, enough: int = 1, live: bool = False
    ) -> list[wire.Turn]:
        """Until enough of the turns have ended or the time is up. The client is told of each hold on the way."""
        owners = {id: self._shop.ledger.value("SELECT worker_id FROM turns WHERE id = ?", id) for id in ids}
        told: dict[int, str] = {}
        seen = call.bookmark
        with (
            self._awaiting(ids, call),
            self._shop.bells.listen(*(("worker", each) for each in owners.values())) as bell,
        ):
            while True:
                unfinished = [id for id in ids if id in self._store.open_turns(owners[id])]
                while live and (events := self._store.events_of_turn(ids[0], seen)):
                    seen = events[-1].id
                    await call.emit(wire.Events(events), interim=True, bookmark=seen)
                if len(ids) - len(unfinished) >= enough or call.time_left(timeout) <= 0:
                    break
                for id in unfinished:
                    if (why := self._why_waiting(id, owners[id])) != told.get(id):
                        told[id] = why
                        await call.emit(replace(self._store.turn(id), prompt="", detail=why), interim=True)
                await bell.wait(call.time_left(timeout))
            found = [self._as_it_stands(id, owners[id]) for id in ids]
            await self._shop.ledger.synced()
        return sorted(found, key=lambda turn: (not turn.ended, turn.ended_at or 0))

    def _why_waiting(self, turn: int, worker: int) -> str:
        if self._store.running_turn(worker) == turn:
            return self._drivers[worker].trouble
        return self.why_held(self._store.worker(worker))

    def _as_it_stands(self, id: int, worker: int) -> wire.Turn:
        turn = self._store.turn(id)
        return turn if turn.ended else replace(turn, detail=self._note(self._store.worker(worker)))

    @contextlib.contextmanager
    def _awaiting(self, ids: Sequence[int], call: Call) -> Iterator[None]:
        is_worker = self._store.named(call.session) is not None
        self._shop.awaited += Counter(ids)
        try:
            with self._shop.gate.lending_a_place() if is_worker else contextlib.nullcontext():
                yield
        finally:
            self._shop.awaited -= Counter(ids)

    async def with_events(self, turn: wire.Turn) -> wire.Turn:
        events: list[wire.Event] = []
        while page := self._store.events_of_turn(turn.id, events[-1].id if events else 0):
            events += page
            await anyio.lowlevel.checkpoint()
        return replace(turn, events=events)

    async def read_turn(self, request: wire.ReadTurn, call: Call) -> wire.Turn:
        worker = self._store.require(request.name)
        id = self._store.pick_turn(worker, request.turn, started=True)
        return await self.with_events(self._as_it_stands(id, worker.id))

    async def read_events(self, request: wire.ReadEvents, call: Call) -> None:
        id, seen = self._store.require(request.name).id, call.bookmark
        if request.last is not None and not seen:
            seen = self._store.event_before_last(id, request.event, request.last)
        await call.emit(wire.Events([]), bookmark=seen)
        with self._shop.bells.listen(("worker", id)) as bell:
            while True:
                while events := self._store.events_of_worker(id, request.event, seen):
                    seen = events[-1].id
                    await call.emit(wire.Events(events), bookmark=seen)
                if not request.follow or self._store.worker(id).state == "stopped":
                    return
                await bell.wait()
