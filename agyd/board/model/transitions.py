"""The task state machine. `apply` is the only function that changes a task, and `TABLE` says what it allows.

A task starts out waiting. Once its dependencies have landed and a worker slot is free, it works through four steps: its
folder is prepared, its author is prompted, the author writes, and the files are collected into a commit. It is then
queued. The merge queue builds the commit that would land and verifies it, and the task lands if that passes. If it
fails, the task waits to be written again. If the plan asks for a review, a task that has passed goes back for that one
more step, and is then queued again.

A task that needs a person is parked, and one that is given up is dropped. Only a person or an edit to the plan ends
either. A revert takes a landed task through the queue again: to dropped if it passes, and back to landed if not.
A revision takes it through all the steps again, to land one more commit. If that is given up, it is landed as before.

What holds throughout:
- A task's commits change only when the merge queue says what the branch holds.
- Once a commit has passed, nothing takes its task out of landing but the merge queue, which asks git what happened.
- An approval belongs to one collecting step and the queue entry that follows, so it never covers later work.
"""

from collections.abc import Iterable, Mapping
from typing import Literal, cast, get_args

from agyd.board.model.events import authoring, landing, resources, scheduling, steering
from agyd.board.model.events.base import Event
from agyd.board.model.states import Working
from agyd.board.model.task import Task
from agyd.protocol.errors import Conflict

# Where a task is: its state or, while it is working, its step.
Position = Literal[
    "waiting",
    "preparing",
    "prompting",
    "writing",
    "collecting",
    "reviewing",
    "queued",
    "landing",
    "landed",
    "parked",
    "dropped",
]
Moves = dict[Position, tuple[Position, ...]]

POSITIONS: tuple[Position, ...] = get_args(Position)
STEPS: tuple[Position, ...] = ("preparing", "prompting", "writing", "collecting", "reviewing")


def _from_each(sources: Iterable[Position], *targets: Position) -> Moves:
    return dict.fromkeys(sources, targets)


def _stays_or(sources: Iterable[Position], *targets: Position) -> Moves:
    return {source: (source, *targets) for source in sources}


_STAYS = _stays_or(POSITIONS)
_UNFINISHED = [each for each in POSITIONS if each not in ("landed", "dropped")]

# For each event: the positions in which it may happen, and the positions that it may lead to from each.
TABLE: Mapping[type[Event], Moves] = {
    scheduling.WarmUpBegan: {"waiting": ("waiting",)},
    scheduling.WarmUpEnded: {"waiting": ("waiting",)},
    scheduling.Started: {"waiting": (*STEPS, "parked")},
    scheduling.Delayed: _stays_or(STEPS),
    scheduling.Paused: _from_each(STEPS, "waiting"),
    scheduling.Blocked: _from_each(STEPS, "parked"),
    scheduling.BoardHalted: _STAYS | _from_each(STEPS, "waiting") | _stays_or(["queued", "landing"], "landed"),
    scheduling.Interrupted: _stays_or(["waiting", "queued", "landing", "landed", "parked", "dropped"]),
    scheduling.HostLost: _STAYS | _from_each(STEPS, "waiting"),
    authoring.Prompted: {"preparing": ("prompting",)},
    authoring.TurnStarted: {"prompting": ("writing",)},
    authoring.Asked: {"writing": ("parked",)},
    authoring.EditsDenied: _stays_or(["writing", "waiting", "parked", "dropped"]),
    authoring.TurnSucceeded: {"writing": ("collecting",)},
    authoring.StatusMissing: {"writing": ("preparing", "parked")},
    authoring.LeftUnfinished: {"writing": ("parked",)},
    authoring.WrappedUp: {"writing": ("preparing",)},
    authoring.TurnFailed: {"writing": ("waiting", "parked")},
    authoring.TurnCutShort: {"writing": ("preparing", "parked"), "reviewing": ("reviewing", "parked")},
    authoring.TurnAbandoned: {"writing": ("preparing",), "reviewing": ("reviewing",)},
    authoring.Collected: {"collecting": ("queued", "preparing")},
    authoring.ReviewStarted: {"reviewing": ("reviewing",)},
    authoring.ReviewApproved: {"reviewing": ("queued",)},
    authoring.ReviewRejected: {"reviewing": ("waiting", "parked")},
    authoring.ReviewFailed: {"reviewing": ("parked",)},
    landing.LandingBegan: {"queued": ("landing",)},
    landing.Requeued: {"landing": ("queued", "dropped")},
    landing.SentBack: {"landing": ("waiting", "parked", "landed")},
    landing.Referred: {"landing": ("parked",)},
    landing.Objected: {"landing": ("waiting", "parked", "landed")},
    landing.BrokeEarlierWork: {"landed": ("waiting", "parked")},
    landing.ReviewWanted: {"landing": ("waiting",)},
    landing.FoundEmpty: {"landing": ("parked", "dropped")},
    landing.BuildFailed: {"landing": ("parked", "landed")},
    landing.Passed: {"landing": ("landing",)},
    landing.BranchMoved: {"landing": ("landed", "dropped")},
    steering.Answered: {"parked": ("waiting", "queued")},
    steering.Revised: _from_each(["parked", "landed"], "waiting"),
    steering.AnsweredDirectly: {"parked": ("waiting",)},
    steering.QuestionLapsed: {"parked": ("parked",)},
    steering.OverBudgetWhileAsking: {"parked": ("parked",)},
    steering.Retried: _from_each(["parked", "dropped"], "waiting"),
    steering.Approved: {"parked": ("waiting", "queued")},
    steering.GivenUp: _from_each(_UNFINISHED, "dropped", "landed") | _stays_or(["dropped"]),
    steering.RevertRequested: {"landed": ("queued",)},
    steering.Edited: _STAYS
    | _stays_or([*STEPS, "queued", "landing"], "waiting")
    | _stays_or(["collecting"], "waiting", "preparing"),
    steering.Added: {"waiting": ("waiting",)},
    steering.Removed: _STAYS
    | _from_each(_UNFINISHED, "dropped", "landed")
    | _stays_or(["queued", "landing"], "dropped", "landed"),
    resources.WorkerAssigned: _STAYS,
    resources.WorkerSeen: _STAYS,
    resources.WorkerReleased: _STAYS,
    resources.ConversationLost: _STAYS,
    resources.FolderPrepared: _STAYS,
    resources.WorkFetched: _STAYS,
    resources.RemoteWorkspaceClosed: _STAYS,
    resources.CleanedUp: _STAYS,
}


def position_of(task: Task) -> Position:
    """Return where the task is in the table."""
    state = task.state
    return cast(Position, type(state.step).__name__.lower() if isinstance(state, Working) else state.name)


def allows(task: Task, event: Event) -> bool:
    """Return whether the table allows the event where the task is now."""
    return position_of(task) in TABLE[type(event)]


def apply(task: Task, event: Event, now: float) -> Task:
    """Return the task as it is after the event, or raise `Conflict` if the event may not happen to it."""
    if not allows(task, event):
        raise Conflict(event.refusal(task))
    changed = event.effect(task, now)
    before, after = position_of(task), position_of(changed)
    if after not in TABLE[type(event)][before]:
        raise AssertionError(f"{type(event).__name__} led from {before} to {after}, which the table does not have")
    return changed
