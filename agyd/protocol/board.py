"""These requests and replies are about boards, which turn a plan into commits that have passed its gate."""

from typing import Annotated, Literal

import msgspec

from agyd.protocol.base import MAX_MESSAGE_BYTES, Access, Reply, Request, Seconds
from agyd.protocol.confinement import Refusal

TaskState = Literal["waiting", "working", "queued", "landing", "landed", "parked", "dropped"]
# `held` is a stop that the board made itself, for a fault that is no task's. `run` takes up all of them.
BoardState = Literal["running", "ended", "held", "stopped"]
Activity = Literal["writing", "reviewing", "testing", "waiting", "parked", "finished"]
# Why a task is parked.
Cause = Literal[
    "attempts",
    "budget",
    "denied_edit",
    "hold",
    "hook",
    "interrupted",
    "lost_tests",
    "manual",
    "no_change",
    "not_source",
    "protected",
    "question",
    "secret",
    "trouble",
    "unfinished",
    "unreviewed",
    "unsteady",
    "weakened_check",
]


class PlannedTask(msgspec.Struct, frozen=True):
    id: str
    title: str
    wave: int  # From 1. A task waits only for tasks of earlier waves.
    after: list[str]
    check: str | None
    manual: bool


class Counts(msgspec.Struct, frozen=True):
    """How many tests ended each way in one run of the gate."""

    passed: int
    failed: int
    skipped: int


class Finding(msgspec.Struct, frozen=True):
    """One thing that a trial has shown about a plan."""

    kind: str  # Such as "gate_fails" or "already_passes".
    text: str
    task: str = ""  # The one whose check it is about.
    is_fault: bool = False  # The plan cannot succeed as it is.
    log: str | None = None


class PlanTrial(msgspec.Struct, frozen=True):
    """What running a plan's commands on its base has shown."""

    commit: str
    findings: list[Finding]  # Faults come first.
    gate_seconds: float  # The set-up included. It is 0 if the plan has neither.
    tests: Counts | None
    chain: list[str]  # The longest run of tasks in which each waits for the one before.
    least_seconds: float  # What the board would take if its authors took no time.

    @property
    def has_faults(self) -> bool:
        return any(finding.is_fault for finding in self.findings)


class PlanOutline(Reply, frozen=True):
    """A plan that can be run. Its tasks are in the order in which they could start."""

    name: str
    gate: str | None
    setup: str | None
    workers: int
    budget: int | None
    tasks: list[PlannedTask]
    warnings: list[str]
    protect: dict[str, int] = {}  # How many committed files each pattern matches. It is empty outside a repository.
    budget_usd: float | None = None
    trial: PlanTrial | None = None  # If one was asked for.


class Diffstat(msgspec.Struct, frozen=True):
    """How many files a change touches, and how many lines it adds and removes."""

    files: int
    added: int
    removed: int


class BoardTask(Reply, frozen=True):
    id: str
    title: str
    state: TaskState
    reason: str = ""  # Why it is in that state, in words.
    cause: Cause | None = None
    next_step: str = ""  # For one that needs a person.
    after: list[str] = []
    worker: str | None = None
    worktree: str | None = None  # Where its work is, for as long as that is kept.
    log: str | None = None  # The file with the whole output of the command that failed last.
    commit: str | None = None  # The latest that it has landed.
    attempts: int = 0
    tokens: int = 0
    seconds: float = 0  # From its first start until it landed or was parked, or until now.
    warnings: list[str] = []  # Why it is worth a look, gravest first.
    report: str = ""  # What its author said last.
    commits: list[str] = []  # All that it has landed, oldest first. Each revision adds one.
    added: bool = False  # The board added it, and the plan does not have it.
    attention: int = 0  # How much it needs a reader. Read the highest first; 0 means that nothing stands out.
    concerns: list[str] = []  # The kinds of evidence behind that, gravest first, such as "unproven" or "caveat".
    proof: Literal["proven", "unproven"] | None = None  # Whether its check or its tests fail without each commit.
    tests: Counts | None = None  # The gate's, on its latest commit. None if the gate ran no test that can be counted.
    base_tests: Counts | None = None  # The same, on the commit before.
    diffstat: Diffstat | None = None
    cost_usd: float | None = None  # At the API's prices. None if any of it is unknown.
    known_cost_usd: float = 0  # The part that is known.


class Evidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing that the board's own code saw when it judged a commit. It is stored, so a new field needs a default."""

    kind: str  # What was looked at, such as "gate" or "test edits".
    summary: str  # A sentence for the report.
    is_warning: bool = False  # The report shows it, although it did not stop the task.
    is_failure: bool = False
    command: str | None = None
    log: str | None = None  # The file with the command's output.
    tests: Counts | None = None
    base_tests: Counts | None = None
    names: list[str] = []  # The tests that it is about.
    diffstat: Diffstat | None = None


class Verification(msgspec.Struct, frozen=True):
    """All the evidence from one time that a commit was judged for a task."""

    commit_id: str
    at: float
    evidence: list[Evidence]


class Span(msgspec.Struct, frozen=True):
    """A change, as the two revisions that `git diff` takes."""

    base: str
    head: str


class ChangedFile(msgspec.Struct, frozen=True):
    """A file that a task changes, with its counts of lines. A binary file has none."""

    path: str
    added: int
    removed: int


class Happening(msgspec.Struct, frozen=True):
    """One entry in a task's history."""

    at: float
    position: str  # The task's state afterwards or, while it is working, its step.
    text: str  # Empty for the board's own bookkeeping.
    worker: str | None = None  # If its author took a turn, `ReadTurn` with these two gives it.
    turn: int | None = None


class TaskDetail(Reply, frozen=True):
    """All that is known of one task."""

    board: str
    repository: str
    task: BoardTask
    text: str
    check: str | None
    description: str  # Its author's report on the whole change.
    caveats: list[str]
    spans: list[Span]  # Each commit that it has landed, and then any work that has not.
    files: list[ChangedFile]
    file_count: int  # More than `files` has, if that is cut short.
    evidence: list[Verification]
    reviews: list[str]
    history: list[Happening]


class Diff(Reply, frozen=True):
    """The patch of a task or a board. `git diff` on the spans gives all of it."""

    repository: str
    spans: list[Span]
    patch: str
    is_cut_short: bool
    may_have_secrets: bool = False  # They are hidden in `patch`, and git would show them.


class Criterion(msgspec.Struct, frozen=True):
    """One of a plan's criteria, with its latest verdict. It is stored, so a new field needs a default."""

    number: int  # From 1.
    text: str
    verdict: Literal["pending", "met", "unmet", "untried"] = "pending"  # `untried`: the acceptor could not try it.
    evidence: str = ""  # What the acceptor ran and saw, in its own words.
    tasks: list[str] = []  # The ids of the tasks that are to meet it, repairs included.


class Board(Reply, frozen=True):
    name: str
    repository: str
    plan: str
    branch: str
    state: BoardState
    reason: str  # Why it is not moving, if no task says so.
    moving: bool  # Whether anything more will happen without a person.
    all_landed: bool
    tasks: list[BoardTask]  # In the plan's order.
    base: str  # The commit that it started from, or the latest of its base that it has taken since.
    next_step: str = ""  # For one that is held or stopped.
    tokens: int = 0
    budget: int | None = None
    seconds: float = 0
    warnings: list[str] = []
    confined: bool = False
    refused: dict[str, list[Refusal]] = {}  # By task or command, what confinement has refused since it was last run.
    criteria: list[Criterion] = []  # Empty unless the plan has `accept`.
    cost_usd: float | None = None  # At the API's prices. None if any of it is unknown.
    known_cost_usd: float = 0  # The part that is known.
    budget_usd: float | None = None
    follows: str | None = None  # Its base, such as "main" or "origin/main".
    base_problem: str = ""  # Why its branch does not have all of the base, with the remedy.
    tip: str = ""  # The latest commit of its branch. It is `base` if the base has all of the work.
    pull_request: str | None = None  # The address of its latest one.
    deadline: float | None = None  # When it will stop, if it is running.
    trial: PlanTrial | None = None  # What is known so far, from the last time that the gate was run on the base.

    @property
    def is_done(self) -> bool:
        """Whether every task has landed and every criterion is met."""
        return self.all_landed and all(each.verdict == "met" for each in self.criteria)


class Merged(Reply, frozen=True):
    """The user's branch has a board's work."""

    board: str
    branch: str
    commit: str  # The one that passed the gate.
    has_moved: bool  # False if the branch had that commit already.
    left_out: list[str]  # The ids of the tasks that have not landed, or whose commits were taken off the branch.


class Boards(Reply, frozen=True):
    """The one that was run last comes first."""

    boards: list[Board]


class Phase(msgspec.Struct, frozen=True, array_like=True):
    """What a task was doing from this time until its next phase. It is `finished` once landed or dropped."""

    activity: Activity
    since: float


class Timeline(Reply, frozen=True):
    """The phases of each task that has started, oldest first, by its id."""

    phases: dict[str, list[Phase]]


class BoardName(msgspec.Struct, frozen=True):
    """Names one board. Wherever a request takes a board's name, its key does too, and is never ambiguous."""

    key: str
    name: str
    repository: str


class BoardStamp(Reply, frozen=True):
    """Says which board was watched, and whether it has changed."""

    board: BoardName
    stamp: str  # It changes when the board or any of its tasks does.
    others: list[BoardName]  # The one that was run last comes first.


class CheckPlan(Request[PlanOutline], frozen=True):
    """Read a plan without running it. The error names every mistake, with its line."""

    plan: str  # The path of its file.
    text: str | None = None  # Used in place of what the file holds.
    trial: bool = False  # Run its set-up, gate and checks on the base too. That spends no tokens.
    unconfined: bool = False  # Let those commands do all that the user can.

    access = Access(confined="no")


class RunBoard(Request[Board], frozen=True):
    """Start a plan from HEAD or its `base`, or go on with it, and wait until nothing can move or the time is up."""

    plan: str  # The path of its file, whose stem names the board.
    text: str | None = None  # Used in place of what the file holds.
    detach: bool = False  # Do not wait.
    timeout: Seconds = 0
    fresh: bool = False  # Forget what an earlier board of this name has landed.
    unconfined: bool = False  # Let its workers and commands do all that the user can.
    deadline: str | None = None  # Such as "07:00" or "8h", in place of the plan's.

    access = Access(confined="no")


class ReadBoard(Request[Board], frozen=True):
    """A board's report: by default that of the one run last, in this repository if it has any."""

    board: str | None = None
    wait: bool = False  # Until nothing can move or the time is up.
    timeout: Seconds = 0

    access = Access(confined="no")


class WatchBoard(Request[BoardStamp], frozen=True):
    """Return a board's stamp as soon as that is not `seen`, or when the time is up."""

    board: str | None = None
    seen: str = ""
    timeout: Seconds = 0

    access = Access(confined="no")


class ReadTimeline(Request[Timeline], frozen=True):
    """Say when each of a board's tasks was written, tested and kept waiting."""

    board: str | None = None

    access = Access(confined="no")


class ListBoards(Request[Boards], frozen=True):
    """Describe every board."""

    access = Access(confined="no")


class StopBoard(Request[Board], frozen=True):
    """End a board's turns and checks, and keep its work. Running its plan again goes on."""

    board: str | None = None

    access = Access(confined="no")


class SyncBoard(Request[Board], frozen=True):
    """Bring a board's base into its branch, through the gate. `base_problem` says why, if that was not done."""

    board: str | None = None
    timeout: Seconds = 0  # It raises `TimedOut` after so long, and the sync goes on.

    access = Access(confined="no")


class MergeBoard(Request[Merged], frozen=True):
    """Sync a board, and fast-forward the user's branch to the commit that passed. Otherwise change nothing."""

    board: str | None = None
    timeout: Seconds = 0  # It raises `TimedOut` if the sync takes longer. That goes on, and nothing is merged.

    access = Access(confined="no")


class AnswerTask(Request[BoardTask], frozen=True):
    """Send a parked task's author an answer or advice. For a manual task, say that it is done."""

    task: str  # Its id, or BOARD/ID.
    text: str

    access = Access(confined="no")


class ReviseTask(Request[BoardTask], frozen=True):
    """Send a landed or parked task back to its author. What it changes is proven and lands as a further commit."""

    task: str
    text: str

    access = Access(confined="no")


class ShowTask(Request[TaskDetail], frozen=True):
    """Describe one task, with its author's report, its files, its evidence, its reviews and its history."""

    task: str

    access = Access(confined="no")


class DiffBoard(Request[Diff], frozen=True):
    """Return the patch of a task or, without one, of all that this repository's latest board has added."""

    task: str | None = None
    limit: Annotated[int, msgspec.Meta(ge=0, le=MAX_MESSAGE_BYTES)] = MAX_MESSAGE_BYTES  # Bytes of the patch.

    access = Access(confined="no")


class RetryTask(Request[BoardTask], frozen=True):
    """Give a parked or dropped task a new set of attempts."""

    task: str

    access = Access(confined="no")


class ApproveTask(Request[BoardTask], frozen=True):
    """Queue a parked task's worktree as it stands, despite `protect`, `hold` and `review`. It must pass the gate."""

    task: str

    access = Access(confined="no")


class DropTask(Request[BoardTask], frozen=True):
    """Give up a task that has not landed. Its work is kept, and its dependents wait."""

    task: str

    access = Access(confined="no")


class RevertTask(Request[BoardTask], frozen=True):
    """Undo all that a task has landed, with a commit that must pass the gate. It is `dropped` if that lands."""

    task: str

    access = Access(confined="no")
