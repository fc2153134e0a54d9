"""These tables list the states of a worker and of a turn, and every change between them. `Store` makes no other.

What holds throughout:
- A stopped worker and an ended turn never change again.
- Only an active worker takes a prompt, starts a turn or changes conversation.
- A turn is `running` once. It may have several segments, each with one prompt to one process.
"""

from collections.abc import Mapping
from typing import Literal, TypeVar

WorkerState = Literal["active", "handed_off", "stopping", "stopped"]
WorkerEvent = Literal["prompt", "start_turn", "move", "hand_off", "reclaim", "stop", "finish_stop"]
TurnState = Literal["queued", "running", "succeeded", "failed"]
TurnEvent = Literal["start", "next_segment", "succeed", "fail"]
# What a running turn is at: the prompt, the hand-over note, or a move that waits for the old process to end.
Phase = Literal["work", "note", "roll_over", "fall_back"]

WORKER: Mapping[WorkerState, Mapping[WorkerEvent, WorkerState]] = {
    "active": {
        "prompt": "active",
        "start_turn": "active",
        "move": "active",
        "hand_off": "handed_off",
        "stop": "stopping",
    },
    "handed_off": {"hand_off": "handed_off", "reclaim": "active", "stop": "stopping"},
    "stopping": {"stop": "stopping", "finish_stop": "stopped"},
    "stopped": {},
}
TURN: Mapping[TurnState, Mapping[TurnEvent, TurnState]] = {
    "queued": {"start": "running", "fail": "failed"},
    "running": {"next_segment": "running", "succeed": "succeeded", "fail": "failed"},
    "succeeded": {},
    "failed": {},
}
# What a caller is told when the table refuses a request of theirs.
REFUSALS: Mapping[WorkerState, str] = {
    "active": "{name} is not handed off, so it can be prompted as it is.",
    "handed_off": "{name} is handed off. Take it back with `agyctl reclaim {name}`.",
    "stopping": "{name} is being stopped. Launch another worker; `agyctl stop {name}` prints how to resume this one.",
    "stopped": "{name} has been stopped. Launch another worker.",
}

S = TypeVar("S", WorkerState, TurnState)
E = TypeVar("E", WorkerEvent, TurnEvent)


def after(table: Mapping[S, Mapping[E, S]], state: S, event: E) -> S | None:
    """Return the state that the event leads to, or None if it may not happen."""
    return table[state].get(event)
