"""When each task was written, tested and kept waiting, as its history tells. Pure."""

from collections.abc import Iterable

import msgspec

from agyd.protocol.board import Activity, Phase

# Every other position is one of the author's steps.
_ACTIVITY_AT: dict[str, Activity] = {
    "waiting": "waiting",
    "queued": "waiting",
    "reviewing": "reviewing",
    "landing": "testing",
    "parked": "parked",
    "landed": "finished",
    "dropped": "finished",
}


class Move(msgspec.Struct, frozen=True):
    """Where an event left a task, as `transitions.position_of` says."""

    task_id: str
    at: float
    position: str


def phases_of(moves: Iterable[Move]) -> dict[str, list[Phase]]:
    """Return the phases of each task. They begin when it first does something other than wait."""
    phases: dict[str, list[Phase]] = {}
    for move in moves:
        activity, so_far = _ACTIVITY_AT.get(move.position, "writing"), phases.get(move.task_id)
        if activity != (so_far[-1].activity if so_far else "waiting"):
            phases.setdefault(move.task_id, []).append(Phase(activity, move.at))
    return phases
