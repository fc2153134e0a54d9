"""This module reads workers, turns and events from the ledger. `store.py` writes them."""

import contextlib
import functools
import os
import time
from pathlib import Path
from typing import Literal, NoReturn, get_args

import msgspec

from agyd.agents.dialogue import Options
from agyd.core import sandbox
from agyd.core.sandbox import refusals
from agyd.git.snapshots import Snapshot
from agyd.git.worktrees import Worktree
from agyd.ledger import Ledger, Reader
from agyd.protocol.base import USER
from agyd.protocol.confinement import Confinement, Refusal
from agyd.protocol.errors import NotFound, StorageError
from agyd.protocol.policy import Profile
from agyd.protocol.spending import NOTHING, Budget, Spend, Unit
from agyd.protocol.workers import Event, EventType, ModelCall, Move, QuotaHold, Reason, Totals, Turn
from agyd.text import did_you_mean, one_line
from agyd.workers.outcome import next_step
from agyd.workers.states import Phase, TurnState, WorkerState

TurnOrigin = Literal["prompt", "mail", "roll_over"]
_PAGE_EVENTS, _PAGE_BYTES = 100, 512 * 1024
_MOVES_SHOWN = 20
_CALLS_SHOWN = 1000
_NAME_OR_SUFFIXED = "name BETWEEN ?1 AND ?1 || '.'"  # A dot sorts just after a hyphen.
_MAY_BE_CONFINEMENT = ("start_failed", "signed_out")
_FILE_CLOCK_LAG = 0.02  # A file's times come from a clock that moves in ticks.
DAMAGED = "its record in the ledger was damaged"
_FAR_FUTURE = 10**10  # Later times cannot be shown.


class Setup(msgspec.Struct, frozen=True):
    """Holds what `launch` decided about a worker."""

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
    programs: dict[str, list[str]] = {}  # By agent, in the order of `--with`. If empty, it is agy at `program`.
    brief: str = ""
    holds_on_failure: bool = False
    roll_over: int | None = None
    confinement: Confinement | None = None  # None for a worker that may do all that the user can.
    reserve: float = 0
    allows_overage: bool = True

    @property
    def standing_orders(self) -> str:
        """What the worker is told at the start of each conversation."""
        rule = refusals.rule(self.confinement) if self.confinement else ""
        return "\n\n".join(filter(None, [rule, self.brief]))

    @property
    def folder_confinement(self) -> Confinement | None:
        """What confines git in its folder. A worktree has that even if the agent has a sandbox of its own instead."""
        return self.worktree.confinement if self.worktree else self.confinement

    @property
    def agents(self) -> list[str]:
        return list(self.programs)

    def program_of(self, agent: str) -> list[str]:
        return self.programs.get(agent, [self.program])

    def options_of(self, agent: str) -> Options:
        """Return the options for one of the worker's agents.

        Only the first gets the model and the extra arguments, which would mean nothing to another.
        """
        shared = Options(self.cwd, self.skips_permissions, self.add_dirs, self.turn_timeout)
        if agent in self.agents[1:]:
            return shared
        return shared._replace(model=self.model, effort=self.effort, persona=self.agent, extra=self.agy_args)


class WorkerRow(msgspec.Struct, frozen=True):
    """Holds one row of the `workers` table. The migrations explain its columns."""

    id: int
    name: str
    launcher: str
    depth: int
    folder: str
    setup: Setup
    state: WorkerState
    conversation: str | None
    tokens: int
    agy_total: int | None
    cost_usd: float | None
    known_cost_usd: float
    reported_cost_usd: float | None
    budget: Budget | None
    run: str | None
    position: int
    parting_note: str
    agent: str
    reported_model: str | None
    context: int
    first_context: int | None
    opening: str | None
    unproven: bool
    errors: list[str] | None
    held_by: int | None
    cwd_inode: str | None
    discard: bool

    @property
    def options(self) -> Options:
        return self.setup.options_of(self.agent)

    def is_over_budget(self, running: Spend = NOTHING) -> bool:
        return self.budget is not None and (Spend.of(self) + running).reaches(self.budget)


class TurnRow(msgspec.Struct, frozen=True):
    """Holds the columns of the `turns` table that are needed to run a turn. The migrations explain them."""

    id: int
    worker_id: int
    origin: TurnOrigin
    sender: str
    state: TurnState
    urgent: bool
    notify: bool
    started_at: float | None
    run: str | None
    position: int
    retried: bool
    cancel: Reason | None
    cancelled_by: str | None
    snapshot: Snapshot | None
    prompt: str
    tokens: int
    cost_usd: float | None
    known_cost_usd: float
    segment: int = msgspec.field(name="leg")  # Counted from 0.
    phase: Phase
    begun: bool
    wrapping_up: bool
    note: str
    mark: int | None
    begins_conversation: bool

    @property
    def key(self) -> str:
        """The name of this segment's prompt. A keeper takes each name once."""
        return f"{self.id}.{self.segment}" if self.segment else str(self.id)


class LooseWorktree(msgspec.Struct, frozen=True):
    """Describes a worktree that no worker owns, because its launch is unfinished or its worker has stopped."""

    folder: str
    worker: str
    worktree: Worktree


class Records:
    """Offers every read of workers, turns, events and quota holds. Other packages get this, and cannot write."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self.launcher_of = functools.lru_cache(4096)(self._launcher_of)  # Every message asks three times.
        ledger.on_rollback.append(self.launcher_of.cache_clear)

    def worker(self, id: int) -> WorkerRow:
        found = self.find(id)
        return found or _damaged(f"worker {id}")

    def find(self, id: int) -> WorkerRow | None:
        """Return the worker with this id, or None once it has stopped and outlived its retention."""
        return self._ledger.one(WorkerRow, "SELECT * FROM workers WHERE id = ?", id)

    def workers(self) -> list[WorkerRow]:
        return self._ledger.all(WorkerRow, "SELECT * FROM workers WHERE state != 'stopped' ORDER BY name")

    def named(self, name: str) -> WorkerRow | None:
        return self._ledger.one(WorkerRow, "SELECT * FROM workers WHERE name = ? AND state != 'stopped'", name)

    def _launcher_of(self, name: str) -> str | None:
        found: str | None = self._ledger.value(
            "SELECT launcher FROM workers WHERE name = ? AND state != 'stopped'", name
        )
        return found

    def require(self, name: str) -> WorkerRow:
        """Return the live worker with this name, or raise `NotFound` with a hint."""
        if found := self.named(name):
            return found
        if stopped := self.last_named(name):
            raise NotFound(f"no worker is named {stopped.name!r} now. `agyctl turns {stopped.name}` shows what it did.")
        hint = did_you_mean(name, (worker.name for worker in self.workers()))
        raise NotFound(f"no worker is named {one_line(name, 80)!r}.{hint or ' `agyctl status` lists them.'}")

    def last_named(self, name: str) -> WorkerRow | None:
        """Return the worker that has this name, or had it last."""
        sql = "SELECT * FROM workers WHERE name = ? ORDER BY state = 'stopped', id DESC LIMIT 1"
        return self._ledger.one(WorkerRow, sql, name)

    def has_name_like(self, name: str) -> bool:
        """Return whether any worker has or had this name, with or without a suffix such as `-2`."""
        return bool(self._ledger.value(f"SELECT 1 FROM workers WHERE {_NAME_OR_SUFFIXED} LIMIT 1", name))

    def launched_as(self, name: str, set_folder: Path) -> str | None:
        """Return the unique name of the latest worker that was launched in this set under this name."""
        sql = f"""
            SELECT name FROM workers WHERE {_NAME_OR_SUFFIXED}
                AND substr(folder, 1, length(?2)) = ?2 AND instr(lower(substr(folder, length(?2))), lower(?3)) = 1
            ORDER BY id DESC LIMIT 1"""
        prefix = os.fsencode(os.path.join(set_folder, "")).decode(errors="replace")
        found: str | None = self._ledger.value(sql, name, prefix, f"/{name}/")
        return found

    def require_any(self, name: str) -> WorkerRow:
        """Return the worker that has this name or had it last, or raise `NotFound` with a hint."""
        return self.last_named(name) or self.require(name)

    def usual_model(self, agent: str) -> str | None:
        """Return the model that the agent last said it uses when it is given none."""
        model: str | None = self._ledger.value(
            "SELECT reported_model FROM workers WHERE agent = ? AND reported_model IS NOT NULL"
            " AND iif(json_valid(setup), json_extract(setup, '$.model') IS NULL, 0) ORDER BY id DESC LIMIT 1",
            agent,
        )
        return model

    def in_conversation(self, conversation: str) -> WorkerRow | None:
        """Return the live worker that has this conversation, if any."""
        sql = "SELECT * FROM workers WHERE conversation = ? AND state != 'stopped'"
        return self._ledger.one(WorkerRow, sql, conversation)

    def turn_row(self, id: int) -> TurnRow:
        found = self._ledger.one(TurnRow, "SELECT * FROM turns WHERE id = ?", id)
        return found or _damaged(f"turn {id}")

    def cancel_of(self, turn: int) -> Reason | None:
        """Return why the turn has been asked to end, if it has."""
        reason: Reason | None = self._ledger.value("SELECT cancel FROM turns WHERE id = ?", turn)
        return reason

    def open_turns(self, worker: int) -> list[int]:
        """Return the ids of the worker's unfinished turns, in the order in which they run."""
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
        if (turn := self._ledger.one(Turn, sql, id)) is None:
            name = self.worker(self.owner_of(id)).name
            turn = Turn(id, name, "prompt", "", "", "failed", 0, reason="lost", detail=DAMAGED)
        advice = next_step(turn, pauses_queue=turn.reason is not None and id in turns_that_pause_queues(self._ledger))
        if turn.reason in _MAY_BE_CONFINEMENT and self.worker(self.owner_of(id)).setup.confinement:
            advice += " If it works outside agyd, confinement may be the cause: try it with --unconfined."
        return msgspec.structs.replace(
            turn,
            next_step=advice,
            moves=self.moves(self.owner_of(id), id),
            refused=self.refused_in(id),
            denied_edits=self._denied_edits_in(id),
            branch_not_moved="".join(
                each.text for each in self._events("turn = ? AND type = 'branch_not_moved'", id)[-1:]
            ),
            changed_settings=[event.text for event in self._events("turn = ? AND type = 'settings_changed'", id)],
        )

    def calls_in(self, turn: int) -> list[ModelCall]:
        sql = "SELECT * FROM model_calls WHERE turn = ? ORDER BY leg, number LIMIT ?"
        return self._ledger.all(ModelCall, sql, turn, _CALLS_SHOWN)

    def never_reports(self, agent: str) -> list[Unit]:
        """Return the units in which the agent has never given a figure, though it has answered."""
        found = self._ledger.one(dict[str, int], "SELECT tokens, money FROM reporting WHERE agent = ?", agent) or {}
        return [unit for unit in get_args(Unit) if found.get(unit) == 0]

    def refused_in(self, turn: int) -> list[Refusal]:
        """List the first few things that confinement refused in the turn."""
        events = [event for event in self._events("turn = ? AND type = 'refusal'", turn) if event.extra]
        return list(dict.fromkeys(msgspec.convert(event.extra, Refusal) for event in events))[: refusals.MOST]

    def _denied_edits_in(self, turn: int) -> list[str]:
        events = self._events("turn = ? AND type = 'governor' AND instr(event, 'denied_edit')", turn)
        paths = (event.extra.get("denied_edit") for event in events if event.extra)
        return list(dict.fromkeys(filter(None, paths)))[: refusals.MOST]

    def could_have_written(self, path: str, at: float) -> str | None:
        """Return the name of a confined worker that had begun work by that time, and could then write this file."""
        sql = """
            SELECT * FROM workers WHERE (state != 'stopped' OR at >= ?)
                AND EXISTS (SELECT 1 FROM turns WHERE worker_id = workers.id AND started_at <= ?)"""
        for worker in self._ledger.all(WorkerRow, sql, at, at + _FILE_CLOCK_LAG):
            if worker.setup.confinement and sandbox.may_write(worker.setup.confinement, path):
                return worker.name
        return None

    def owner_of(self, turn: int) -> int:
        """Return the id of the worker whose turn this is."""
        return int(self._ledger.value("SELECT worker_id FROM turns WHERE id = ?", turn))

    def worker_of(self, turn: Turn) -> WorkerRow | None:
        """Return the worker whose turn this is, or None if it is another host's or has outlived its retention."""
        sql = "SELECT * FROM workers WHERE name = ? AND id = (SELECT worker_id FROM turns WHERE id = ?)"
        return self._ledger.one(WorkerRow, sql, turn.worker, turn.id)

    def started_at(self, turn: int | None) -> float | None:
        at: float | None = self._ledger.value("SELECT started_at FROM turns WHERE id = ?", turn)
        return at

    def seconds_running(self, turn: int) -> float:
        """Return how long ago the turn started, whatever the wall clock has done, and less any time asleep."""
        started = self._ledger.value("SELECT started_monotonic FROM turns WHERE id = ?", turn)
        if isinstance(started, float):
            return time.monotonic() - started
        return time.time() - (self.started_at(turn) or time.time())  # An earlier release started it.

    def failures_behind(self, turn: int) -> list[int]:
        """Return the worker's earlier prompts that failed, and of which no caller had been told when this was sent.

        A turn that the user or its own sender ended on purpose is no such failure.
        """
        sql = """
            SELECT id FROM turns WHERE worker_id = ?1 AND id < ?2 AND state = 'failed' AND origin = 'prompt'
                AND coalesce(reported_after, ?2) >= ?2
                AND NOT (reason IN ('cancelled', 'interrupted') AND coalesce(cancelled_by, '') IN (sender, ?3))
            ORDER BY id"""
        return self._ledger.column(sql, self.owner_of(turn), turn, USER)

    def last_failure(self, worker: int) -> Reason | None:
        """Return why the turn that ended last failed, if it did. A turn that never ran does not count."""
        reason: Reason | None = self._ledger.value(
            "SELECT reason FROM (SELECT reason, ended_at FROM turns WHERE worker_id = ? AND started_at AND ended_at"
            " ORDER BY id DESC LIMIT 10) ORDER BY ended_at DESC LIMIT 1",
            worker,
        )
        return reason

    def moves(self, worker: int, turn: int | None = None) -> list[Move]:
        """Return the worker's latest changes of conversation, or those in one turn, oldest first."""
        sql = "SELECT * FROM moves WHERE worker_id = ? AND turn = coalesce(?, turn) ORDER BY id DESC LIMIT ?"
        return self._ledger.all(Move, sql, worker, turn, _MOVES_SHOWN)[::-1]

    def count_moves(self, worker: int, turn: int, kind: str) -> int:
        sql = "SELECT count(*) FROM moves WHERE worker_id = ? AND turn = ? AND kind = ?"
        return int(self._ledger.value(sql, worker, turn, kind))

    def finished_turns(self, worker: int, count: int) -> list[Turn]:
        """Return the latest turns that ran and have ended, oldest first."""
        sql = "SELECT id FROM turns WHERE worker_id = ? AND started_at AND ended_at ORDER BY id DESC LIMIT ?"
        return [self.turn(id) for id in reversed(self._ledger.column(sql, worker, count))]

    def totals(self) -> Totals:
        """Return the totals over every turn that the ledger still has."""
        return totals_of(self._ledger, "1")

    def loose_worktrees(self, *, kept: bool) -> list[LooseWorktree]:
        """Return the worktrees that stopped workers left if `kept`, and otherwise those of unfinished launches."""
        return self._ledger.all(LooseWorktree, "SELECT * FROM loose_worktrees WHERE kept = ? ORDER BY rowid", kept)

    def turn_in_view(self, worker: int) -> int | None:
        """Return the turn that is running or about to, or else the latest."""
        latest = "SELECT max(id) FROM turns WHERE worker_id = ?"
        return next(iter(self.open_turns(worker) or self._ledger.column(latest, worker)), None)

    def pick_turn(self, worker: WorkerRow, given: int | None, *, started: bool) -> int:
        """Return the given turn, or else the latest that a prompt asked for, or else the latest that mail started.

        With `started`, one that has started is preferred.
        """
        if given is not None:
            sql = "SELECT 1 FROM turns JOIN workers ON workers.id = worker_id WHERE turns.id = ? AND name = ?"
            if self._ledger.value(sql, given, worker.name):
                return given
            raise NotFound(f"{worker.name} has no turn {given}. `agyctl turns {worker.name}` lists them.")
        latest = "SELECT id FROM turns WHERE worker_id = ? {} {} ORDER BY id DESC LIMIT 1"
        for origin in ("AND origin = 'prompt'", "AND origin = 'mail'"):
            for condition in ("AND started_at", "") if started else ("",):
                if found := self._ledger.value(latest.format(origin, condition), worker.id):
                    return int(found)
        raise NotFound(f"{worker.name} has not been prompted yet. Use `agyctl send {worker.name} TEXT`.")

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
        """Return one page of the events that match the condition."""
        page, size = [], 0
        sql = f"SELECT id, CAST(event AS BLOB) AS event FROM events WHERE {condition} ORDER BY id LIMIT {_PAGE_EVENTS}"
        for row in self._ledger.each(_StoredEvent, sql, *values):
            page.append(row.decoded())
            if (size := size + len(row.event)) >= _PAGE_BYTES:
                break
        return page

    def event_before_last(self, worker: int, kind: EventType | None, count: int) -> int:
        """Return the id after which the worker's last `count` events begin."""
        sql = "SELECT id FROM events WHERE worker_id = ? AND type = coalesce(?, type) ORDER BY id DESC LIMIT 1 OFFSET ?"
        return self._ledger.value(sql, worker, kind, count) or 0

    def holds(self, now: float) -> list[QuotaHold]:
        """Return the quotas that are used up and have yet to reset."""
        sql = "SELECT models, min(until, ?) AS until FROM quota_holds WHERE until IS NULL OR until > ?"
        return self._ledger.all(QuotaHold, sql, _FAR_FUTURE, now)


class _StoredEvent(msgspec.Struct):
    id: int
    event: bytes

    def decoded(self) -> Event:
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.structs.replace(msgspec.json.decode(self.event, type=Event), id=self.id)
        return Event(0, "unknown", self.id, text="(this event is damaged)")


def _damaged(what: str) -> NoReturn:
    raise StorageError(f"the ledger's record of {what} is damaged. `agyctl daemon restart` repairs those in use.")


def turns_that_pause_queues(reader: Reader) -> list[int]:
    """Return the ids of the failed turns for which a queue is paused."""
    return reader.column("SELECT held_by FROM workers WHERE state != 'stopped' AND held_by")


def totals_of(reader: Reader, condition: str, *values: object) -> Totals:
    sql = f"""
        SELECT count(*) AS turns, total(state = 'succeeded') AS succeeded, total(state = 'failed') AS failed,
            total(ended_at IS NULL) AS open, total(tokens) AS tokens, total(ended_at - started_at) AS seconds,
            iif(count(cost_usd) = count(*), round(total(cost_usd), 9), NULL) AS cost_usd,
            round(total(known_cost_usd), 9) AS known_cost_usd
        FROM turns WHERE {condition}"""
    return reader.one(Totals, sql, *values) or Totals()
