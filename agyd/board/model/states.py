"""The states of a task. Each holds only the fields that make sense in it.

A task that is not yet in the merge queue is at some *step* of being written. While it works, that is what is being
done now. While it waits, is parked or is dropped, that is where it will go on from.

All of this is stored as JSON, so a new field needs a default.
"""

from typing import ClassVar

import msgspec

from agyd.protocol.board import Cause, TaskState


class _Stored(msgspec.Struct, frozen=True, omit_defaults=True, tag_field="is", tag=str.lower):
    """A member of a union that is stored under its class's name."""


class Preparing(_Stored, frozen=True):
    """The author's folder and worker are to be made ready for a prompt."""


class Prompting(_Stored, frozen=True):
    """A prompt is on its way to the author. However often it is sent with this key, it starts one turn."""

    key: str
    text: str


class Writing(_Stored, frozen=True):
    """The author has this turn, and the board has yet to act on its outcome."""

    turn: int


class Collecting(_Stored, frozen=True):
    """What the author left in its folder is to be committed and queued."""

    is_approved: bool = False  # A person has said that it will do as it stands.
    waived: list[Cause] = []  # The objections that the person has seen, and set aside.


class Reviewing(_Stored, frozen=True):
    """The work has passed the gate, and a reviewer is to read it."""

    turn: int | None = None  # The reviewer's turn, once it has been prompted.
    was_reminded: bool = False  # Its first reply had no verdict.


Step = Preparing | Prompting | Writing | Collecting | Reviewing


class Change(_Stored, frozen=True):
    """A request to the merge queue to add the task's work to the branch."""

    is_approved: bool = False  # A person has said that it will do, despite `protect`, `hold` and `review`.
    waived: list[Cause] = []  # The objections that the person has seen, and set aside.
    is_reviewed: bool = False


class Revert(_Stored, frozen=True):
    """A request to the merge queue to undo all that the task has landed."""


class Waiting(_Stored, frozen=True):
    """The task waits for its dependencies, for a free worker, or for its board to be run."""

    name: ClassVar[TaskState] = "waiting"
    step: Step = Preparing()
    reason: str = ""  # Why it was sent back, if it was.
    is_warming: bool = False  # It is next to start, and its agent is being started ahead of time.


class Working(_Stored, frozen=True):
    """The task has one of the board's worker slots."""

    name: ClassVar[TaskState] = "working"
    step: Step
    reason: str = ""  # What is delaying it, such as a quota.


class Queued(_Stored, frozen=True):
    """The task waits its turn in the merge queue."""

    name: ClassVar[TaskState] = "queued"
    request: Change | Revert
    queued_at: float


class Landing(_Stored, frozen=True):
    """The merge queue is building and verifying the task's commit."""

    name: ClassVar[TaskState] = "landing"
    request: Change | Revert
    queued_at: float
    passed_commit: str | None = None  # It has passed, so the branch may have moved to it already.


class Landed(_Stored, frozen=True):
    """The task's work is on the board's branch."""

    name: ClassVar[TaskState] = "landed"
    reason: str = ""  # Why a revert or a revision came to nothing, if one did.


class Parked(_Stored, frozen=True):
    """The task needs a person."""

    name: ClassVar[TaskState] = "parked"
    cause: Cause
    reason: str
    step: Step = Preparing()
    waived: list[Cause] = []  # The objections to this same work that a person has set aside already.


class Dropped(_Stored, frozen=True):
    """The task was given up or reverted."""

    name: ClassVar[TaskState] = "dropped"
    reason: str
    step: Step = Preparing()


State = Waiting | Working | Queued | Landing | Landed | Parked | Dropped
