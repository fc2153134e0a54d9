"""What is known of a board and its tasks. It is stored as JSON, so a new field needs a default."""

from typing import Literal

import msgspec

from agyd.plans.model import TaskSpec
from agyd.protocol.board import BoardState, Cause, TaskState
from agyd.protocol.hub import HERE

Role = Literal["author", "reviewer"]


def branch_of(board: str) -> str:
    return f"agyd-board/{board}"


class Hand(msgspec.Struct, frozen=True):
    """A worker that the board has launched. Once it is stopped, another may take its name."""

    id: int
    name: str
    terms: str = ""  # What it was launched for. When that changes it is replaced.
    # The rest is for one on another host, which is known by its site and has no id here.
    host: str = HERE
    site: str = ""
    safe: str | None = None  # Its site's latest commit that this machine has too.
    tokens: int = 0  # As last heard.


class Outgoing(msgspec.Struct, frozen=True):
    """A prompt for another host. However often it is sent with this key, it starts one turn."""

    key: str
    text: str


class Task(msgspec.Struct, frozen=True, omit_defaults=True):
    spec: TaskSpec
    state: TaskState = "waiting"
    reason: str = ""
    cause: Cause | None = None
    removed: bool = False  # The plan no longer has it.
    started_at: float | None = None
    ended_at: float | None = None
    attempts: int = 0
    forgiven: int = 0  # Attempts made before a person last helped it.
    mid_attempt: bool = False  # Its next prompt goes on with an attempt that has been counted.
    setbacks: int = 0  # Turns in a row that were cut short through no fault of its own.

    worktree: str | None = None  # Set once it is ready for an author.
    untidy: bool = False  # It may have workers or worktrees, which are to be cleared away once it is finished.
    warming: bool = False  # It is next in line, and its author is yet to be launched.
    kept: str = ""  # Why that outlives the task.
    author: Hand | None = None
    reviewer: Hand | None = None
    hires: int = 0
    tokens: int = 0  # Of the workers that it no longer has.
    told: str = ""  # Which text of the task its author has read, and in which conversation.
    conversation: str | None = None
    message: str = ""  # For its author, until a turn has been through it.
    behind: bool = False  # Its worktree is to get what has landed, before its author goes on.
    cut_short: bool = False
    turn: int | None = None  # Its author's turn, until the board has acted on the outcome.
    review: int | None = None  # Likewise its reviewer's.
    reminded: bool = False  # Its reviewer has been asked again for a verdict.
    pausing: bool = False  # Its workers' turns are still to be interrupted.
    report: str = ""
    written: bool = False  # Its author has finished, so the worktree can be collected.
    approved: bool = False

    host: str = HERE
    outgoing: Outgoing | None = None
    abroad: bool = False  # Its author's site may have work that its worktree lacks.
    bare: bool = False  # The set-up has been run on another host, and not here.
    left: list[Hand] = []  # Its earlier authors on other hosts, whose sites are yet to be closed.
    remarks: list[str] = []  # What those hosts have kept.

    work: str | None = None  # The commit that holds all that its author left.
    queued_at: float = 0
    reverting: bool = False
    candidate: str | None = None  # It has passed, and the branch may have moved to it already.
    commit: str | None = None
    log: str | None = None
    flags: list[str] = []  # What its diff does to the tests.
    flakes: list[str] = []
    byproducts: list[str] = []  # The names of the ignored files that the set-up and the checks make.

    @property
    def id(self) -> str:
        return self.spec.id

    def hand(self, role: Role) -> Hand | None:
        return self.author if role == "author" else self.reviewer

    @property
    def hands(self) -> list[Hand]:
        return [hand for hand in (self.author, self.reviewer) if hand]


class BoardRow(msgspec.Struct, frozen=True, omit_defaults=True):
    key: str  # Random. It names the board's folder, its environment and its processes.
    name: str
    repository: str
    path: str
    owner: str
    base: str
    state: BoardState = "stopped"
    reason: str = ""
    start: str | None = None  # A commit of the user's for the branch to move up to, once it has passed.
    green: str | None = None  # The latest tip of its branch on which a gate has passed.
    proven: str = ""  # Which gate and set-up those were. Empty if they have failed on it since.
    ready: bool = False  # The branch was last seen at `green`, so tasks may start from there.
    hostless: bool = False  # The user has been told that all its hosts are down.
    ran_at: float = 0
    seconds: float = 0  # Spent running, before `since`.
    since: float | None = None
    warnings: list[str] = []

    @property
    def branch(self) -> str:
        return branch_of(self.name)

    @property
    def marker(self) -> str:
        return f"board-{self.key}"
