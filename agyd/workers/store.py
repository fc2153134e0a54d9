"""This module makes every write to workers and turns, with one method for each change, checked against `states.py`."""

import contextlib
import time
from collections.abc import Sequence

import msgspec

from agyd.core.wakeups import Wakeups
from agyd.git.snapshots import Snapshot
from agyd.git.worktrees import Worktree
from agyd.ledger import Ledger, as_json
from agyd.protocol.base import USER
from agyd.protocol.errors import Conflict, StorageError
from agyd.protocol.spending import Budget, Spend
from agyd.protocol.workers import Event, Move, Reason, Turn
from agyd.text import clip
from agyd.workers import states
from agyd.workers.billing import Bill
from agyd.workers.outcome import Outcome
from agyd.workers.records import DAMAGED, Records, Setup, TurnOrigin, TurnRow, WorkerRow
from agyd.workers.states import Phase, TurnEvent, WorkerEvent

_EVENT_BYTES = 512 * 1024
_ERRORS_KEPT = 10
_FILES_KEPT = 1000
_UNKNOWN_PAST: dict[str, object] = {"agy_total": None, "reported_cost_usd": None, "errors": None}
_COSTS = {"cost_usd", "known_cost_usd", "reported_cost_usd"}
_COUNTS = {"tokens", "agy_total", "context", "first_context", "errors", "reported_model", *_COSTS}  # From an agent.


class Store(Records):
    """Writes workers and turns to the ledger, and wakes whoever waits for the change.

    The wake-up ("driver", id) goes to a worker's driver, and ("worker", id) to whoever is watching that worker.
    """

    def __init__(self, ledger: Ledger, wakeups: Wakeups) -> None:
        super().__init__(ledger)
        self._wakeups = wakeups
        self._unrecorded: dict[int, tuple[Reason, str | None]] = {}  # Turns to end, for when nothing can be written.

    def wake(self, worker: int) -> None:
        """Wake the worker's driver and its watchers."""
        self._wakeups.notify(("driver", worker), ("worker", worker))

    def notify_watchers(self, worker: int) -> None:
        self._wakeups.notify(("worker", worker))

    def _change_worker(self, id: int, event: WorkerEvent, **columns: object) -> None:
        worker = self.worker(id)
        if (state := states.after(states.WORKER, worker.state, event)) is None:
            raise Conflict(states.REFUSALS[worker.state].format(name=worker.name))
        if columns or state != worker.state:
            self._ledger.update("workers", id, state=state, **columns)
            self.launcher_of.cache_clear()
        self.wake(id)

    def _change_turn(self, id: int, event: TurnEvent, **columns: object) -> None:
        before = self._ledger.value("SELECT state FROM turns WHERE id = ?", id)
        if (state := states.after(states.TURN, before, event)) is None:
            raise AssertionError(f"turn {id} is {before}, and cannot {event}")
        self._ledger.update("turns", id, state=state, **columns)

    def repair(self) -> None:
        """Repair damaged rows before any driver starts.

        A damaged count is reset. Other damage ends that turn, or stops that worker.
        """
        ledger, blank = self._ledger, {"name": "", "launcher": USER, "depth": 1, "folder": "/nonexistent"}
        with ledger.transaction():
            setup = as_json(Setup("", "/", 0, skips_permissions=False))
            workers = ledger.repair(WorkerRow, "workers", "state != 'stopped'", **blank, setup=setup)
            unusable = {id for id, columns in workers.items() if columns - _COUNTS}
            lost = {turn for id in unusable for turn in self.open_turns(id)}
            for kind in (TurnRow, Turn):
                turns = ledger.repair(
                    kind, "turns", "ended_at IS NULL", origin="prompt", sender="", prompt="", queued_at=0
                )
                lost |= {id for id, columns in turns.items() if columns - _COUNTS}
            for id in lost:
                # An agent that may be at work on it becomes a stray, and is ended.
                sql = (
                    "UPDATE workers SET run = NULL WHERE id = (SELECT worker_id FROM turns WHERE id = ? AND started_at)"
                )
                ledger.write(sql, id)
                ledger.update("turns", id, state="failed", reason="lost", detail=DAMAGED, ended_at=time.time())
            for id in unusable:
                ledger.update("workers", id, state="stopping", run=None, discard=False)

    # A worker's life

    def add_worker(
        self,
        name: str,
        launcher: str,
        depth: int,
        folder: str,
        setup: Setup,
        adopted: str | None,
        budget: Budget | None,
    ) -> int:
        self.forget_worktree(folder)
        self.launcher_of.cache_clear()
        return self._ledger.insert(
            "workers",
            name=name,
            launcher=launcher,
            depth=depth,
            folder=folder,
            setup=as_json(setup),
            budget=budget,
            cost_usd=0,
            agent=setup.agents[0],
            **_in_conversation(adopted, setup.standing_orders),
        )

    def hand_off(self, id: int) -> None:
        self._change_worker(id, "hand_off")

    def reclaim(self, id: int, setup: Setup) -> None:
        """Make a handed-off worker active again.

        The agent's running total is forgotten, or the next turn would be charged for what the person used meanwhile.
        """
        self._change_worker(id, "reclaim", setup=as_json(setup), **_UNKNOWN_PAST, unproven=False)

    def begin_stop(self, id: int, *, discard: bool) -> None:
        self._change_worker(id, "stop", discard=discard or self.worker(id).discard)

    def finish_stop(self, id: int, note: str) -> None:
        self._change_worker(id, "finish_stop", at=time.time(), parting_note=note)

    def move(self, id: int, move: Move, opening: str) -> None:
        """Move a worker that has no process running to a new conversation."""
        assert self.worker(id).run is None
        self._change_worker(id, "move", agent=move.to_agent, reported_model=None, **_in_conversation(None, opening))
        self._ledger.insert("moves", worker_id=id, **msgspec.structs.asdict(move))

    def set_budget(self, id: int, budget: Budget | None) -> None:
        self._ledger.update("workers", id, budget=budget)
        self.wake(id)

    def pause_queue(self, id: int, failed_turn: int | None) -> None:
        """Pause the worker's queue on account of this turn, or with None let it go on."""
        self._ledger.update("workers", id, held_by=failed_turn)
        self.wake(id)

    def rename_session(self, old: str, new: str) -> None:
        self._ledger.write("UPDATE workers SET launcher = ? WHERE launcher = ?", new, old)
        self.launcher_of.cache_clear()
        self._ledger.write("UPDATE turns SET sender = ? WHERE sender = ? AND ended_at IS NULL", new, old)

    # Its process and conversation

    def set_run(self, id: int, run: str | None, cwd_inode: str | None = None) -> None:
        self._ledger.update("workers", id, run=run, position=0, cwd_inode=cwd_inode)
        self.notify_watchers(id)

    def set_conversation(self, id: int, conversation: str | None) -> None:
        self._ledger.update("workers", id, conversation=conversation)

    def set_reported_model(self, id: int, model: str) -> None:
        self._ledger.update("workers", id, reported_model=model)

    def add_events(self, id: int, events: Sequence[Event], position: int | None = None) -> None:
        """Store a worker's events. `position` is how far into the journal they bring the ledger."""
        with self._ledger.transaction():
            for event in events:
                stored = _storable(event)
                self._ledger.insert(
                    "events", worker_id=id, turn=event.turn, at=event.ts, type=event.event, event=stored
                )
            if position is not None:
                self._ledger.update("workers", id, position=position)
        self.notify_watchers(id)

    def set_context(self, id: int, first: int, latest: int) -> None:
        """Record the size of the conversation's first model call, and of its latest."""
        self._ledger.update("workers", id, first_context=first, context=latest)

    def charge(self, turn: TurnRow, bill: Bill, error: str, *, spoke: bool) -> None:
        """Record what a segment spent, and what it showed of the conversation."""
        worker = self.worker(turn.worker_id)
        errors = [*(each for each in worker.errors or [] if each != error), *filter(None, [error])][-_ERRORS_KEPT:]
        self._ledger.update(
            "workers",
            worker.id,
            **(Spend.of(worker) + bill.spend).as_fields(),
            agy_total=bill.total_tokens,
            reported_cost_usd=bill.total_cost_usd,
            errors=as_json(errors if spoke or worker.errors is not None else None),
            **({"opening": None, "unproven": False} if spoke else {}),
        )
        self._ledger.update("turns", turn.id, **(Spend.of(self.turn_row(turn.id)) + bill.spend).as_fields())
        for number, (call, cost) in enumerate(bill.calls):
            model, counts = call.model and clip(call.model, 200), (call.input, call.cached_input, call.cache_write)
            values = turn.id, turn.segment, number, model, *counts, call.output, call.cost_usd, cost
            self._ledger.write("REPLACE INTO model_calls VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)", *values)

    def note_reporting(self, agent: str, spend: Spend) -> None:
        """Record whether the agent gave any figures with an answer. Tokens are enough for money, given a price."""
        sql = "INSERT INTO reporting VALUES (?1, ?2, ?3) ON CONFLICT (agent) DO UPDATE"
        sql += " SET tokens = tokens OR ?2, money = money OR ?3"
        self._ledger.write(sql, agent, bool(spend.tokens), bool(spend.tokens or spend.known_cost_usd))

    # A turn's life

    def queue_turn(self, id: int, origin: TurnOrigin, sender: str, prompt: str, *, urgent: bool, notify: bool) -> int:
        self._change_worker(id, "prompt")
        return self._ledger.insert(
            "turns",
            worker_id=id,
            origin=origin,
            sender=sender,
            prompt=prompt,
            urgent=urgent,
            notify=notify,
            queued_at=time.time(),
            cost_usd=0,
            agent=self.worker(id).agent,
        )

    def start_turn(self, id: int, turn: int, phase: Phase) -> None:
        self._change_worker(id, "start_turn")
        self._change_turn(turn, "start", started_at=time.time(), started_monotonic=time.monotonic(), phase=phase)

    def set_snapshot(self, turn: int, snapshot: Snapshot | None) -> None:
        self._ledger.update("turns", turn, snapshot=as_json(snapshot))

    def bind_turn(self, turn: int, run: str, position: int, mark: int | None) -> None:
        """Record that this run may be given the turn's prompt from now on.

        `mark` is where the segment begins in the transcript, or None if there is no conversation yet.
        """
        self._ledger.update("turns", turn, run=run, position=position, mark=mark or 0, begins_conversation=mark is None)

    def unbind_turn(self, turn: int, *, retried: bool) -> None:
        """Free the turn for another run. Call it only when the last one certainly did nothing with the prompt."""
        self._ledger.update("turns", turn, run=None, retried=retried)

    def note_wrapping_up(self, turn: int) -> None:
        self._ledger.update("turns", turn, wrapping_up=True)

    def next_segment(self, turn: TurnRow, phase: Phase, *, begun: bool, note: str = "") -> None:
        self._change_turn(
            turn.id,
            "next_segment",
            leg=turn.segment + 1,
            phase=phase,
            begun=begun,
            note=note,
            run=None,
            wrapping_up=False,
        )

    def ask_to_end(self, turn: TurnRow, reason: Reason, by: str | None) -> None:
        sql = "UPDATE turns SET cancel = ?, cancelled_by = ? WHERE id = ? AND cancel IS NULL"
        self._ledger.write(sql, reason, by, turn.id)
        self.wake(turn.worker_id)

    def remember_to_end(self, turn: int, reason: Reason, by: str | None = None) -> None:
        """Do what `ask_to_end` does in memory only, so that it cannot fail. The turn's end records it."""
        self._unrecorded.setdefault(turn, (reason, by))

    def cancel_of(self, turn: int) -> Reason | None:
        return super().cancel_of(turn) or self._unrecorded.get(turn, (None,))[0]

    def turn_row(self, id: int) -> TurnRow:
        turn = super().turn_row(id)
        if turn.cancel or turn.state != "running" or id not in self._unrecorded:
            return turn
        return msgspec.structs.replace(turn, cancel=self._unrecorded[id][0], cancelled_by=self._unrecorded[id][1])

    def end_turn(self, turn: TurnRow, outcome: Outcome, changed: list[str] | None, shared_with: list[str]) -> None:
        worker = self.worker(turn.worker_id)
        self._change_turn(
            turn.id,
            "fail" if outcome.reason else "succeed",
            ended_at=time.time(),
            reason=outcome.reason,
            detail=outcome.detail,
            reply=outcome.reply,
            cancel=turn.cancel,
            cancelled_by=turn.cancelled_by,
            changed_files=as_json(changed and changed[:_FILES_KEPT]),
            changed_files_left_out=len((changed or [])[_FILES_KEPT:]),
            shared_with=as_json(shared_with),
            snapshot=None,
            note="",
            agent=worker.agent,
            conversation_id=worker.conversation if turn.started_at else None,
        )
        self.wake(worker.id)

    def note_reported(self, failed_turns: Sequence[int]) -> None:
        """Record that a caller has been shown these failures, so that no wait for a later prompt reports them."""
        sql = "UPDATE turns SET reported_after = (SELECT max(id) FROM turns) WHERE id = ? AND reported_after IS NULL"
        with contextlib.suppress(StorageError):  # They are then only reported once more.
            for turn in failed_turns:
                self._ledger.write(sql, turn)

    def note_accepted(self, failed_turn: int) -> None:
        """Record that no wait is to report this failure again, even for a prompt that was queued before it."""
        self._ledger.update("turns", failed_turn, reported_after=0)

    # What outlasts a worker

    def hold_quota(self, group: str, until: float | None) -> None:
        self._ledger.write("INSERT OR REPLACE INTO quota_holds VALUES (?, ?)", group, until)
        self._wake_everyone()

    def release_quota(self) -> None:
        self._ledger.write("DELETE FROM quota_holds")
        self._wake_everyone()

    def _wake_everyone(self) -> None:
        for worker in self.workers():
            self.wake(worker.id)

    def note_worktree(self, folder: str, worker: str, worktree: Worktree, *, kept: bool) -> None:
        sql = "INSERT OR REPLACE INTO loose_worktrees VALUES (?, ?, ?, ?)"
        self._ledger.write(sql, folder, worker, as_json(worktree), kept)

    def forget_worktree(self, folder: str) -> None:
        self._ledger.write("DELETE FROM loose_worktrees WHERE folder = ?", folder)


def _in_conversation(adopted: str | None, opening: str) -> dict[str, object]:
    """Return the columns for a conversation that the worker has not spoken in.

    An adopted one has a past that is unknown.
    """
    empty = {"agy_total": 0, "reported_cost_usd": 0, "errors": "[]", "first_context": None}
    past = {**_UNKNOWN_PAST, "first_context": 0} if adopted else empty
    return {"conversation": adopted, "opening": opening, "unproven": not adopted, "context": 0, **past}


def _storable(event: Event) -> str:
    """Encode an event, and leave out its tool's arguments and its extra fields if they are too large to keep."""
    try:
        if len(stored := as_json(event)) <= _EVENT_BYTES:
            return stored
    except (ValueError, OverflowError, RecursionError):
        pass
    return as_json(msgspec.structs.replace(event, tool_input=None, extra={"left_out": "too large to keep"}))
