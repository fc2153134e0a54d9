"""A board's own record, apart from its tasks. It is stored as JSON, so a new field needs a default."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from agyd.board.model.acceptance import Acceptance
from agyd.board.model.deadlines import Deadline
from agyd.board.model.trial import Observations
from agyd.git.bases import BaseBranch
from agyd.protocol.board import BoardState
from agyd.protocol.confinement import Refusal, Widening

_MOST_REFUSED_TASKS, _MOST_REFUSALS = 20, 5
_MOST_CALLS = 50


def branch_of(board: str) -> str:
    """Return the name of the branch on which that board lands its tasks."""
    return f"agyd-board/{board}"


class PullRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    """A board's latest pull request, and what has come back from it."""

    repository: str  # Its address on the forge.
    number: int
    url: str
    commit: str  # The one that was pushed last.
    calls: list[str] = []  # The ids of the latest calls that have published it, so that a retry opens no other.
    rounds: int = 0
    taken: list[str] = []  # The keys of the comments and failed checks that have gone to authors.

    def with_call(self, id: str) -> "PullRecord":
        return self if id in self.calls else replace(self, calls=[*self.calls, id][-_MOST_CALLS:])


class BoardRow(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which plan a board runs in which repository, whether it is running, and what is known of its branch."""

    key: str  # A random word that names the board's folder, its environment and its processes.
    name: str
    repository: str
    path: str  # The plan's file.
    owner: str  # The session that ran it last.
    base: str  # The commit that it started from, or the latest of its base that it has taken since.
    state: BoardState = "stopped"
    reason: str = ""
    start: str | None = None  # A commit of the user's for the branch to move up to, once the gate has passed on it.
    last_passing_commit: str | None = msgspec.field(default=None, name="green")
    passed_gate_hash: str = msgspec.field(default="", name="proven")  # Empty if the gate has failed there since.
    ready: bool = False  # The branch was last seen at `last_passing_commit`, so tasks may start from there.
    told_of_no_hosts: bool = msgspec.field(default=False, name="hostless")
    ran_at: float = 0
    seconds: float = 0  # The time that it spent running before `since`.
    since: float | None = None
    warnings: list[str] = []
    taken_off: list[str] = []  # The ids of the landed tasks whose commits someone has taken off the branch.
    allowed: Widening | None = None  # All that the plan and the settings allow here, or None if it is unconfined.
    refused: dict[str, list[Refusal]] = {}  # By task or command.
    follows: BaseBranch | None = None  # Its base. A board that was started on a detached HEAD may have none.
    taken: str = ""  # The same as `base`, once that is known to be a commit of the branch that it follows.
    base_problem: str = ""  # Why it does not have all of the base, with the remedy.
    red_base: tuple[str, str] | None = None  # A hash of the last test that the base failed, and what was said of it.
    sync_wanted_at: float | None = None  # Someone waits for the merge queue to look at the base.
    is_reopened_by_sync: bool = False  # It had ended, and runs again only for what the base has brought.
    ended_on: str = ""  # The tip at the time that it ended, unless its last steps left a check out.
    trial: Observations | None = None  # From the last time that the gate was run on the base.
    acceptance: Acceptance = Acceptance()
    pull: PullRecord | None = None
    deadline: Deadline | None = None

    @property
    def branch(self) -> str:
        return branch_of(self.name)

    @property
    def is_wrapping_up(self) -> bool:
        """Whether its deadline is so near that no author may start a turn."""
        return self.deadline is not None and self.deadline.is_near

    @property
    def marker(self) -> str:
        """The word in the environment of the board's commands by which they are found after a crash."""
        return f"board-{self.key}"

    @property
    def tip(self) -> str:
        """The commit that authors build on."""
        return self.last_passing_commit or self.base

    @property
    def has_ended_on_tip(self) -> bool:
        """Whether it has ended, and its last steps checked all of the present tip. A revert moves that without them."""
        return self.state == "ended" and self.ended_on == self.tip

    def with_refusals(self, who: str, refused: Sequence[Refusal]) -> "BoardRow":
        """Return the record with these refusals added. It keeps the first few, of the first few tasks."""
        if not refused or (who not in self.refused and len(self.refused) >= _MOST_REFUSED_TASKS):
            return self
        merged = list(dict.fromkeys([*self.refused.get(who, []), *refused]))
        return replace(self, refused={**self.refused, who: merged[:_MOST_REFUSALS]})

    def with_base(self, commit: str) -> "BoardRow":
        """Return the record once the branch has the base up to this commit."""
        return replace(self, base=commit, taken=commit, base_problem="", red_base=None)

    def following(self, base: BaseBranch | None) -> "BoardRow":
        """Return the record of a board that follows this base from now on."""
        return self if base == self.follows else replace(self, follows=base, taken="", base_problem="", red_base=None)

    def halted(self, state: BoardState, reason: str, now: float) -> "BoardRow":
        """Return the record of this board once it has stopped running."""
        seconds = self.seconds + now - (self.since or now)
        row = replace(self, state=state, reason=reason, seconds=seconds, since=None)
        return replace(row, told_of_no_hosts=False, is_reopened_by_sync=False, ended_on="")

    def reopened(self, now: float) -> "BoardRow":
        """Return the record once a person has helped a task. A stopped or held board still waits to be run."""
        if self.state != "ended":
            return self
        deadline = self.deadline if self.deadline and now < self.deadline.wrap_up_at else None
        return replace(self, state="running", since=now, ready=False, deadline=deadline)

    def reopened_by_sync(self, now: float) -> "BoardRow":
        """Return the record once the base has brought something that an ended board must look at."""
        return replace(self.reopened(now), is_reopened_by_sync=True) if self.state == "ended" else self
