"""A task's record: its state, and the facts that outlast any one state.

Only `transitions.apply` makes a changed copy of one. It is stored as JSON, so a new field needs a default.
"""

from typing import Literal

import msgspec

from agyd.board.model.states import Dropped, Landed, Landing, Parked, Queued, Revert, State, Step, Waiting, Working
from agyd.plans.model import TaskSpec
from agyd.protocol.board import Cause
from agyd.protocol.hub import HERE
from agyd.protocol.spending import NOTHING, Spend

Role = Literal["author", "reviewer"]


class WorkerRef(msgspec.Struct, frozen=True, omit_defaults=True):
    """A worker that the board launches. Its name does not identify it, since another may take that once it stops."""

    id: int  # Its id in this machine's ledger. It is 0 until it has been launched, and for one on another host.
    name: str
    launch_hash: str = msgspec.field(default="", name="terms")  # When the plan gives another, the worker is replaced.
    host: str = HERE
    key: str = msgspec.field(default="", name="site")  # Launching twice with one key gives one worker.
    # The rest is only for a worker on another host.
    last_fetched_commit: str | None = msgspec.field(default=None, name="safe")
    spent: Spend = NOTHING  # As its host last reported it.

    @property
    def is_remote(self) -> bool:
        return self.host != HERE


class Workers(msgspec.Struct, frozen=True, omit_defaults=True):
    """The workers that a task has now, and what its earlier ones spent."""

    author: WorkerRef | None = None
    reviewer: WorkerRef | None = None
    launches: int = 0
    past: Spend = NOTHING

    def in_role(self, role: Role) -> WorkerRef | None:
        return self.author if role == "author" else self.reviewer

    @property
    def current(self) -> list[WorkerRef]:
        return [worker for worker in (self.author, self.reviewer) if worker]


class Attempts(msgspec.Struct, frozen=True, omit_defaults=True):
    """How often a task has been tried. An attempt lasts until its work is judged, and may take several turns."""

    made: int = 0
    before_retry: int = 0  # Those made before a person last helped the task. They do not count against its limit.
    is_open: bool = False  # The next prompt goes on with an attempt that has been counted.
    interrupted_turns: int = 0  # Turns in a row that were cut short through no fault of the author.
    objections: list[Cause] = []  # Those for which its author has been sent back, which happens once for each.


class Briefing(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a task's author has been told, and what its next prompt must say."""

    prompted_text_hash: str = ""  # Which text of the task it has read.
    conversation: str | None = None  # The conversation in which it read that.
    agent: str = ""  # The agent that has that conversation.
    resumes: bool = False  # Its next worker is to take up that conversation.
    message: str = ""  # Why it was sent back, or an answer. This is kept until a turn has been through it.
    conflicts: list[str] = []  # The paths that conflicted when what had landed was merged into its folder.
    was_cut_short: bool = False
    was_asked_for_status: bool = False


class Folder(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a task is written."""

    host: str = HERE  # Its author's host.
    path: str | None = None  # The folder on this machine, from when it is ready until it is removed.
    needs_merge: bool = False  # It is to get what has landed before its author goes on.
    has_unfetched_work: bool = False  # Its author's host may have work that this machine lacks.
    byproducts: list[str] = []  # The names of the ignored files that the plan's commands make.


class Cleanup(msgspec.Struct, frozen=True, omit_defaults=True):
    """The clearing up that a task is still owed, and what had to be kept."""

    needs_interrupt: bool = False  # Its workers' turns are to be ended now.
    needs_removal: bool = False  # Its workers and folders are to be removed once it has finished.
    workspaces_to_close: list[WorkerRef] = []  # Its earlier authors on other hosts.
    why_kept: str = ""  # Why its folder outlives it.
    kept_elsewhere: list[str] = []  # What other hosts have kept, in words.


class BaseMerge(msgspec.Struct, frozen=True):
    """A merge of the board's base that needs an author."""

    commit: str  # The base's.
    start: str  # Git's own merge, with its conflicts, from which the author starts.


class Task(msgspec.Struct, frozen=True, omit_defaults=True):
    """All that the board knows of one task."""

    spec: TaskSpec
    state: State = Waiting()
    removed: bool = False  # The plan no longer has it.
    added: bool = False  # The board added it, and the plan never had it.
    started_at: float | None = None
    ended_at: float | None = None
    attempts: Attempts = Attempts()
    workers: Workers = Workers()
    briefing: Briefing = Briefing()
    folder: Folder = Folder()
    cleanup: Cleanup = Cleanup()
    report: str = ""  # What its author said last.
    description: str = ""  # What its author has said of the whole change, for the commit message.
    work: str | None = None  # The commit that held all of its author's files when they were last collected.
    commits: list[str] = []  # Those that it has on the branch, oldest first.
    must_keep: list[str] = []  # The ids of the tasks whose checks it broke. It must pass those too.
    denied_edits: list[str] = []  # The files that the governor has kept its author from changing.
    may_edit_benchmarks: bool = False  # The user has answered such a denial with a yes.
    merge: BaseMerge | None = None  # The board added it to finish this merge.

    @property
    def id(self) -> str:
        return self.spec.id

    @property
    def step(self) -> Step | None:
        """The step that it is at or will go on from. A task has none from the merge queue onwards."""
        return self.state.step if isinstance(self.state, Waiting | Working | Parked | Dropped) else None

    @property
    def cause(self) -> Cause | None:
        return self.state.cause if isinstance(self.state, Parked) else None

    @property
    def reason(self) -> str:
        return "" if isinstance(self.state, Queued | Landing) else self.state.reason

    @property
    def is_in_queue(self) -> bool:
        return isinstance(self.state, Queued | Landing)

    @property
    def is_finished(self) -> bool:
        return isinstance(self.state, Landed | Dropped)

    @property
    def is_reverting(self) -> bool:
        """Whether a revert of it is in the merge queue."""
        return isinstance(self.state, Queued | Landing) and isinstance(self.state.request, Revert)

    @property
    def is_on_branch(self) -> bool:
        """Whether it has landed and has not been undone. That holds during a revision, and while a revert is queued."""
        return isinstance(self.state, Landed) or bool(self.commits)

    @property
    def commit(self) -> str | None:
        """The latest commit that it has landed."""
        return self.commits[-1] if self.commits else None

    @property
    def merges(self) -> str | None:
        """The commit of the base that its landing is to bring in. A revision of a merge is a change like any other."""
        return self.merge.commit if self.merge and not self.commits else None

    @property
    def is_awaited_fix(self) -> bool:
        """Whether it is to make the gate pass, so that the others wait for it."""
        return self.spec.fixes_gate and not (self.is_finished or self.commits)

    @property
    def passed_commit(self) -> str | None:
        """The commit that the branch is being moved to. Until that is settled, nothing may take the task back."""
        return self.state.passed_commit if isinstance(self.state, Landing) else None
