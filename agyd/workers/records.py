"""Reading workers, turns and events from the ledger. `store.py` writes them."""

from typing import Literal

import msgspec

from agyd.core.git import Snapshot, Worktree
from agyd.ledger import Ledger
from agyd.protocol.errors import NotFound
from agyd.protocol.policy import Profile
from agyd.protocol.workers import Event, EventType, QuotaHold, Reason, Turn
from agyd.text import did_you_mean, one_line
from agyd.workers.progress import next_step

EVENT_PAGE = 100


class Setup(msgspec.Struct, frozen=True):
    """What `launch` decided."""

    program: str
    cwd: str
    turn_timeout: float
    skips_permissions: bool
    add_dirs: list[str] = []
    model: str | None = None
    effort: str | None = None
    agent: str | None = None
    agy_args: list[str] = []
    profile: Profile | None = None
    allow_benchmark_edits: bool = False
    worktree: Worktree | None = None


class WorkerRow(msgspec.Struct, frozen=True):
    id: int
    name: str
    launcher: str
    depth: int
    folder: str
    setup: Setup
    state: Literal["active", "handed_off", "stopping", "stopped"]
    conversation: str | None
    tokens: int
    agy_total: int | None
    budget: int | None
    run: str | None
    position: int
    parting_note: str

    def is_over_budget(self, running_tokens: int = 0) -> bool:
        return self.budget is not None and self.tokens + running_tokens >= self.budget


class TurnRow(msgspec.Struct, frozen=True):
    id: int
    origin: Literal["prompt", "mail"]
    sender: str
    state: Literal["queued", "running", "succeeded", "failed"]
    notify: bool
    run: str | None
    position: int
    retried: bool
    cancel: Reason | None
    cancelled_by: str | None
    snapshot: Snapshot | None
    prompt: str


class Records:
    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def worker(self, id: int) -> WorkerRow:
        found = self._ledger.one(WorkerRow, "SELECT * FROM workers WHERE id = ?", id)
        assert found
        return found

    def workers(self) -> list[WorkerRow]:
        return self._ledger.all(WorkerRow, "SELECT * FROM workers WHERE state != 'stopped' ORDER BY name")

    def named(self, name: str) -> WorkerRow | None:
        return self._ledger.one(WorkerRow, "SELECT * FROM workers WHERE name = ? AND state != 'stopped'", name)

    def require(self, name: str) -> WorkerRow:
        if found := self.named(name):
            return found
        hint = did_you_mean(name, (worker.name for worker in self.workers()))
        raise NotFound(f"no worker is named {one_line(name, 80)!r}.{hint or ' `agyctl status` lists them.'}")

    def holding(self, conversation: str) -> WorkerRow | None:
        sql = "SELECT * FROM workers WHERE conversation = ? AND state != 'stopped'"
        return self._ledger.one(WorkerRow, sql, conversation)

    def turn_row(self, id: int) -> TurnRow:
        found = self._ledger.one(TurnRow, "SELECT * FROM turns WHERE id = ?", id)
        assert found
        return found

    def cancel_of(self, turn: int) -> Reason | None:
        reason: Reason | None = self._ledger.value("SELECT cancel FROM turns WHERE id = ?", turn)
        return reason

    def open_turns(self, worker: int) -> list[int]:
        """In the order in which they run."""
        return self._ledger.column(
            "SELECT id FROM turns INDEXED BY open_turns WHERE worker_id = ? AND ended_at IS NULL"
            " ORDER BY state = 'running' DESC, urgent DESC, id",
            worker,
        )

    def running_turn(self, worker: int) -> int | None:
        sql = "SELECT id FROM turns INDEXED BY open_turns WHERE worker_id = ? AND ended_at IS NULL AND state = ?"
        return next(iter(self._ledger.column(sql, worker, "running")), None)

    def turn(self, id: int) -> Turn:
        sql = "SELECT turns.*, name AS worker FROM turns JOIN workers ON workers.id = worker_id WHERE turns.id = ?"
        turn = self._ledger.one(Turn, sql, id)
        assert turn
        return msgspec.structs.replace(turn, next_step=next_step(turn.reason, turn.worker)) if turn.reason else turn

    def turn_in_view(self, worker: int) -> int | None:
        """The one that is running or about to, or else the latest."""
        latest = "SELECT max(id) FROM turns WHERE worker_id = ?"
        return next(iter(self.open_turns(worker) or self._ledger.column(latest, worker)), None)

    def pick_turn(self, worker: WorkerRow, given: int | None, *, started: bool) -> int:
        """The given turn, or else the latest that a prompt asked for; if `started`, one that has, where any has."""
        if given is not None:
            if self._ledger.value("SELECT 1 FROM turns WHERE id = ? AND worker_id = ?", given, worker.id):
                return given
            raise NotFound(f"{worker.name} has no turn {given}. Leave out --turn for its latest.")
        latest = "SELECT id FROM turns WHERE worker_id = ? AND origin = 'prompt' {} ORDER BY id DESC LIMIT 1"
        for condition in ("AND state != 'queued'", "") if started else ("",):
            if found := self._ledger.value(latest.format(condition), worker.id):
                return int(found)
        raise NotFound(
            f"{worker.name} has not been prompted yet. Use `agyctl send {worker.name} TEXT`, "
            "or --turn for a turn that mail started."
        )

    def events_of_turn(self, turn: int, after: int = 0) -> list[Event]:
        return self._events("turn = ? AND id > ?", turn, after)

    def last_events_of_turn(self, turn: int, count: int) -> list[Event]:
        before = self._ledger.value(
            "SELECT id FROM events WHERE turn = ? ORDER BY id DESC LIMIT 1 OFFSET ?", turn, count
        )
        return self.events_of_turn(turn, before or 0)

    def events_of_worker(self, worker: int, kind: EventType | None, after: int) -> list[Event]:
        return self._events("worker_id = ? AND type = coalesce(?, type) AND id > ?", worker, kind, after)

    def _events(self, condition: str, *values: object) -> list[Event]:
        """One page."""
        sql = f"SELECT json_set(event, '$.id', id) FROM events WHERE {condition} ORDER BY id LIMIT {EVENT_PAGE}"
        return [msgspec.json.decode(each, type=Event) for each in self._ledger.column(sql, *values)]

    def event_before_last(self, worker: int, kind: EventType | None, count: int) -> int:
        sql = "SELECT id FROM events WHERE worker_id = ? AND type = coalesce(?, type) ORDER BY id DESC LIMIT 1 OFFSET ?"
        return self._ledger.value(sql, worker, kind, count) or 0

    def holds(self, now: float) -> list[QuotaHold]:
        return self._ledger.all(QuotaHold, "SELECT * FROM quota_holds WHERE until IS NULL OR until > ?", now)
