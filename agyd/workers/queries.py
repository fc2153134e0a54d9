"""This module handles the requests about workers that only read or wait."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

import anyio.lowlevel
import msgspec
from msgspec.structs import replace

from agyd.core.calls import Call
from agyd.ledger import Reader
from agyd.protocol import workers as wire
from agyd.protocol.errors import NotFound
from agyd.protocol.spending import NOTHING, Spend, budget_fields
from agyd.text import plural
from agyd.workers.context import Hold, WorkerContext, fall_back_order
from agyd.workers.driver import Driver
from agyd.workers.outcome import next_step
from agyd.workers.records import WorkerRow, totals_of, turns_that_pause_queues

_DRAFT_CHARACTERS = 2000
_EVENT_BYTES = 1024 * 1024
_PHASES = {
    "note": "writing a hand-over note",
    "roll_over": "moving to a new conversation",
    "fall_back": "moving to another agent",
}
_MOST_TURNS = 1000
_TURN_SUMMARIES = """
    SELECT turns.id, name AS worker, origin, sender, substr(prompt, 1, 200) AS prompt, turns.state, queued_at,
        started_at, ended_at, substr(reply, 1, 200) AS reply, reason, substr(detail, 1, 500) AS detail, turns.tokens,
        turns.cost_usd, turns.known_cost_usd, changed_files, changed_files_left_out, shared_with,
        iif(ended_at, turns.agent, workers.agent) AS agent, conversation_id
    FROM turns JOIN workers ON workers.id = worker_id
"""


class WorkerQueries:
    """Answers questions about workers and turns, from the ledger and from what the drivers know of running turns."""

    def __init__(self, context: WorkerContext, drivers: Mapping[int, Driver]) -> None:
        self._context = context
        self._store = context.store
        self._sets = context.sets
        self._drivers = drivers

    def describe(self, worker: WorkerRow) -> wire.Worker:
        """Return the worker as `agyctl status` shows it."""
        store, driver = self._store, self._drivers.get(worker.id)
        attempt = driver.attempt if driver else None
        progress, run = attempt.progress if attempt else None, driver.process.run if driver and driver.process else None
        open_turns, running = store.open_turns(worker.id), store.running_turn(worker.id)
        hold, question, failure = self._hold(worker), self._context.observer.question_of(worker), None
        working = running or (open_turns and (hold is None or hold.standing == "waiting_for_place"))
        if running and not (driver and driver.trouble):
            hold = None
        if not working:
            failure = store.last_failure(worker.id)
        standing = hold.standing if hold else "asking" if question else "failed" if failure else None
        return wire.Worker(
            name=worker.name,
            state="gone" if worker.state == "stopped" else "working" if working else "idle",
            note=hold.why if hold else self._doing(worker) or self._why_no_roll_over(worker),
            cwd=worker.setup.cwd,
            conversation_id=worker.conversation,
            model=worker.options.model,
            launcher=worker.launcher,
            skips_permissions=worker.setup.skips_permissions,
            handed_off=worker.state == "handed_off",
            branch=worker.setup.worktree.branch if worker.setup.worktree else None,
            **(Spend.of(worker) + (attempt.spend if attempt else NOTHING)).as_fields(),
            **budget_fields(worker.budget),
            uncounted=self._context.uncounted(worker.agent, worker.id),
            queued=len(open_turns) - bool(running),
            turn=running,
            turn_started_at=store.started_at(running),
            tool=attempt.tool if attempt else None,
            draft=progress.draft[-_DRAFT_CHARACTERS:] if progress else "",
            pid=run.agent_pid if run else None,
            standing=standing,
            question=question,
            failure=failure,
            held_until=hold.until if hold else None,
            agent=worker.agent,
            fall_backs=fall_back_order(worker),
            context_tokens=(progress.context if progress else 0) or worker.context,
            roll_over=worker.setup.roll_over,
            moves=store.moves(worker.id),
            confined=worker.setup.confinement is not None,
        )

    def _why_no_roll_over(self, worker: WorkerRow) -> str:
        """Return why the worker's roll-over size has no effect, or "" if it has."""
        if worker.setup.roll_over and not worker.context and not worker.unproven:
            latest = self._store.finished_turns(worker.id, 1)
            if latest and latest[0].state == "succeeded" and not latest[0].moves:
                return f"{worker.agent} does not report its conversation's size, so no roll-over size applies"
        return ""

    def _doing(self, worker: WorkerRow) -> str:
        if not ((driver := self._drivers.get(worker.id)) and driver.runner):
            return ""
        phase = driver.runner.phase
        return _PHASES.get(phase) or (driver.attempt.progress.note if driver.attempt else "")

    def _note(self, worker: WorkerRow) -> str:
        driver = self._drivers.get(worker.id)
        return self._doing(worker) if driver and driver.runner else self.why_held(worker)

    def _hold(self, worker: WorkerRow) -> Hold | None:
        if (driver := self._drivers.get(worker.id)) and driver.trouble:
            return Hold("trouble", driver.trouble)
        if worker.state == "handed_off":
            return Hold("handed_off", f"handed off until `agyctl reclaim {worker.name}`")
        if worker.state == "active" and (hold := self._context.hold_on(worker, time.time())):
            return hold
        if self._context.limiter.is_waiting(worker.id):
            why = f"waiting for a place: {plural(self._context.settings.max_running_turns, 'turn')} may run at once"
            return Hold("waiting_for_place", why)
        return None

    def why_held(self, worker: WorkerRow) -> str:
        """Return why a queued turn would not start, apart from the turns ahead of it, or ""."""
        return hold.why if (hold := self._hold(worker)) else ""

    async def status(self, request: wire.Status, call: Call) -> wire.Worker:
        try:
            return self.describe(self._sets.require(request.name, call))
        except NotFound:
            return wire.Worker(request.name, "gone")

    async def list_workers(self, request: wire.ListWorkers, call: Call) -> wire.Workers:
        return wire.Workers([self.describe(worker) for worker in self._sets.workers(call)])

    async def list_turns(self, request: wire.ListTurns, call: Call) -> wire.History:
        if request.name is not None:
            request = replace(request, name=self._sets.require_any(request.name, call).name)
        found = await self._context.ledger.scan(lambda reader: _read_history(request, reader))
        running = {each.attempt.progress.turn: each.attempt.spend for each in self._drivers.values() if each.attempt}
        so_far = {turn.id: running[turn.id] for turn in found.turns if turn.id in running and not turn.ended}
        turns = [replace(turn, **(Spend.of(turn) + so_far.get(turn.id, NOTHING)).as_fields()) for turn in found.turns]
        totals = replace(found.totals, **sum(so_far.values(), Spend.of(found.totals)).as_fields())
        return replace(found, turns=turns, totals=totals)

    async def until(self, id: int, reached: Callable[[WorkerRow], bool]) -> WorkerRow:
        """Wait until `reached` is true of the worker, and return it."""
        with self._context.wakeups.listen(("worker", id)) as wakeup:
            while not reached(worker := self._store.worker(id)):
                await wakeup.wait()
        return worker

    async def wait(
        self, ids: Sequence[int], call: Call, timeout: float, *, enough: int = 1, live: bool = False
    ) -> list[wire.Turn]:
        """Wait until enough of the turns have ended or the time is up, and return them all.

        The client is told of each hold on the way and, with `live`, of each event.
        """
        owners = {id: self._store.owner_of(id) for id in ids}
        told: dict[int, str] = {}
        seen = call.bookmark
        with (
            self._awaiting(ids, call),
            self._context.wakeups.listen(*(("worker", each) for each in owners.values())) as wakeup,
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
                await wakeup.wait(call.time_left(timeout))
            found = [self._as_it_stands(id, owners[id]) for id in ids]
            self._store.note_reported([turn.id for turn in found if turn.reason])
        await self._context.ledger.synced()  # A turn that fails from here on is not awaited, so its launcher is told.
        return sorted(found, key=lambda turn: (not turn.ended, turn.ended_at or 0))

    def or_failure_behind(self, turn: wire.Turn) -> wire.Turn:
        """Return the turn or, if its success would hide a failure of which its sender did not know, that failure."""
        if not (turn.ok and (failures := self._store.failures_behind(turn.id))):
            return turn
        self._store.note_reported(failures)
        first = self._store.turn(failures[0])
        others = f" {plural(len(failures) - 1, 'other turn')} failed too." if failures[1:] else ""
        advice = (
            f"{first.next_step}{others} Turn {turn.id} ran after it and succeeded: "
            f"see `agyctl read-turn {turn.worker} --turn {turn.id}`."
        )
        return replace(first, next_step=advice)

    def _why_waiting(self, turn: int, worker: int) -> str:
        if self._store.running_turn(worker) == turn:
            return self._drivers[worker].trouble
        return self.why_held(self._store.worker(worker))

    def _as_it_stands(self, id: int, worker: int) -> wire.Turn:
        turn = self._store.turn(id)
        return turn if turn.ended else replace(turn, detail=self._note(self._store.worker(worker)))

    @contextlib.contextmanager
    def _awaiting(self, ids: Sequence[int], call: Call) -> Iterator[None]:
        self._context.awaited += Counter(ids)
        try:
            with self.lending_a_place(call.session):
                yield
        finally:
            self._context.awaited -= Counter(ids)

    def lending_a_place(self, session: str) -> contextlib.AbstractContextManager[None]:
        """Let another turn run in this session's place while it is blocked, if it is a worker."""
        worker = self._store.named(session)
        return self._context.limiter.lending_a_place(worker.id) if worker else contextlib.nullcontext()

    async def with_events(self, turn: wire.Turn, after: int = 0) -> wire.Turn:
        """Return the turn with as many of its events as one reply holds."""
        events, size = list[wire.Event](), 0
        while page := self._store.events_of_turn(turn.id, after):
            if size >= _EVENT_BYTES:
                return replace(turn, events=events, more_after=after)
            events, size, after = events + page, size + len(msgspec.msgpack.encode(page)), page[-1].id
            await anyio.lowlevel.checkpoint()
        return replace(turn, events=events)

    async def read_turn(self, request: wire.ReadTurn, call: Call) -> wire.Turn:
        id = self._store.pick_turn(self._sets.require_any(request.name, call), request.turn, started=True)
        turn = self._as_it_stands(id, self._store.owner_of(id))
        self._store.note_reported([id] if turn.reason else [])
        return await self.with_events(replace(turn, calls=self._store.calls_in(id)), request.after)

    async def read_events(self, request: wire.ReadEvents, call: Call) -> None:
        id, seen = self._sets.require_any(request.name, call).id, call.bookmark
        if request.last is not None and not seen:
            seen = self._store.event_before_last(id, request.event, request.last)
        await call.emit(wire.Events([]), bookmark=seen)
        with self._context.wakeups.listen(("worker", id)) as wakeup:
            while True:
                while events := self._store.events_of_worker(id, request.event, seen):
                    seen = events[-1].id
                    await call.emit(wire.Events(events), bookmark=seen)
                if not request.follow or self._store.worker(id).state == "stopped":
                    return
                await wakeup.wait()


def _read_history(request: wire.ListTurns, reader: Reader) -> wire.History:
    """Return the turns that `agyctl turns` asks for, with totals. It may take long, so run it in `Ledger.scan`."""
    conditions, values = ["reason IS NOT NULL" if request.failed else "1"], list[object]()
    if request.name is not None:
        conditions.append("worker_id IN (SELECT id FROM workers WHERE name = ?)")
        values.append(request.name)
    if request.since is not None:
        conditions.append("(ended_at IS NULL OR ended_at >= ?)")
        values.append(time.time() - request.since)
    condition = " AND ".join(conditions)
    sql = f"{_TURN_SUMMARIES} WHERE {condition} ORDER BY turns.id DESC LIMIT ?"
    turns = reader.all(wire.Turn, sql, *values, min(request.last, _MOST_TURNS))[::-1]
    moves = reader.all(wire.Move, "SELECT * FROM moves WHERE turn >= ? ORDER BY id", turns[0].id) if turns else []
    totals, pausing = totals_of(reader, condition, *values), turns_that_pause_queues(reader)
    shown = [_with_advice_and_moves(turn, moves, pausing) for turn in turns]
    return wire.History(shown, totals, max(totals.turns - len(turns), 0))


def _with_advice_and_moves(turn: wire.Turn, moves: list[wire.Move], pausing: list[int]) -> wire.Turn:
    advice = next_step(turn, pauses_queue=turn.id in pausing)
    return replace(turn, next_step=advice, moves=[move for move in moves if move.turn == turn.id])
