"""Every pair of state and event, tried on the real store."""

import contextlib
import itertools
import typing

import pytest

from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.protocol.errors import Conflict
from agyd.protocol.workers import Move
from agyd.workers.outcome import Outcome
from agyd.workers.records import Setup
from agyd.workers.states import TurnEvent, TurnState, WorkerEvent, WorkerState
from agyd.workers.store import Store

SETUP = Setup("agy", "/", 0, True, programs={"agy": ["agy"]})
NO = None

# Written out apart from the tables in the source, so that a change to those has to be made twice.
WORKER_EVENTS = "prompt", "start_turn", "move", "hand_off", "reclaim", "stop", "finish_stop"
WORKER_GRID = {
    "active": ("active", "active", "active", "handed_off", NO, "stopping", NO),
    "handed_off": (NO, NO, NO, "handed_off", "active", "stopping", NO),
    "stopping": (NO, NO, NO, NO, NO, "stopping", "stopped"),
    "stopped": (NO, NO, NO, NO, NO, NO, NO),
}
TURN_EVENTS = "start", "next_segment", "succeed", "fail"
TURN_GRID = {
    "queued": ("running", NO, NO, "failed"),
    "running": (NO, "running", "succeeded", "failed"),
    "succeeded": (NO, NO, NO, NO),
    "failed": (NO, NO, NO, NO),
}


@pytest.fixture
def ledger(tmp_path):
    with contextlib.closing(Ledger(tmp_path / "ledger.db")) as opened:
        yield opened


def happen(store, event, worker, turn):
    {
        "prompt": lambda: store.queue_turn(worker, "prompt", "user", "hi", urgent=False, notify=False),
        "start_turn": lambda: store.start_turn(worker, turn, "work"),
        "move": lambda: store.move(worker, Move("roll_over", 0, turn, "agy", "agy", None, None), ""),
        "hand_off": lambda: store.hand_off(worker),
        "reclaim": lambda: store.reclaim(worker, SETUP),
        "stop": lambda: store.begin_stop(worker, discard=False),
        "finish_stop": lambda: store.finish_stop(worker, ""),
        "start": lambda: store.start_turn(worker, turn, "work"),
        "next_segment": lambda: store.next_segment(store.turn_row(turn), "note", begun=True),
        "succeed": lambda: store.end_turn(store.turn_row(turn), Outcome(None), None, []),
        "fail": lambda: store.end_turn(store.turn_row(turn), Outcome("crashed"), None, []),
    }[event]()


def walk(ledger, table, states, events, refusal):
    """For each state, where each event leads. One that is refused must have changed nothing."""
    store, names = Store(ledger, Wakeups()), itertools.count()

    def after(state, event):
        name = f"w{next(names)}"
        worker = store.add_worker(name, "user", 1, name, SETUP, None, None)
        turn = store.queue_turn(worker, "prompt", "user", "hi", urgent=False, notify=False)
        row = worker if table == "workers" else turn
        ledger.update(table, row, state=state)
        before = store.worker(worker), store.turn_row(turn), store.totals()
        try:
            happen(store, event, worker, turn)
        except refusal:
            assert (store.worker(worker), store.turn_row(turn), store.totals()) == before
            return NO
        return ledger.value(f"SELECT state FROM {table} WHERE id = ?", row)

    return {state: tuple(after(state, event) for event in events) for state in typing.get_args(states)}


async def test_every_event_in_every_state_of_a_worker(ledger):
    assert typing.get_args(WorkerEvent) == WORKER_EVENTS
    assert walk(ledger, "workers", WorkerState, WORKER_EVENTS, Conflict) == WORKER_GRID


async def test_every_event_in_every_state_of_a_turn(ledger):
    assert typing.get_args(TurnEvent) == TURN_EVENTS
    assert walk(ledger, "turns", TurnState, TURN_EVENTS, AssertionError) == TURN_GRID
