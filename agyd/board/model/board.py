"""A board's own record, apart from its tasks. It is stored as JSON, so a new field needs a default."""

from collections.abc import Sequence

import msgspec
from msgspec.structs import replace

from agyd.protocol.board import BoardState
from agyd.protocol.confinement import Refusal, Widening

_MOST_REFUSED_TASKS, _MOST_REFUSALS = 20, 5


def branch_of(board: str) -> str:
    """Return the name of the branch on which that board lands its tasks."""
    return f"agyd-board/{board}"


class BoardRow(msgspec.Struct, frozen=True, omit_defaults=True):
    """Which plan a board runs in which repository, whether it is running, and what is known of its branch."""

    key: str  # A random word that names the board's folder, its environment and its processes.
    name: str
    repository: str
    path: str  # The plan's file.
    owner: str  # The session that ran it last.
    base: str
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
    allowed: Widening | None = None  # All that the plan and the settings allow here, or None if it is unconfined.
    refused: dict[str, list[Refusal]] = {}  # By task or command.

    @property
    def branch(self) -> str:
        return branch_of(self.name)

    @property
    def marker(self) -> str:
        """The word in the environment of the board's commands by which they are found after a crash."""
        return f"board-{self.key}"

    @property
    def tip(self) -> str:
        """The commit that authors build on."""
        return self.last_passing_commit or self.base

    def with_refusals(self, who: str, refused: Sequence[Refusal]) -> "BoardRow":
        """Return the record with these refusals added. It keeps the first few, of the first few tasks."""
        if not refused or (who not in self.refused and len(self.refused) >= _MOST_REFUSED_TASKS):
            return self
        merged = list(dict.fromkeys([*self.refused.get(who, []), *refused]))
        return replace(self, refused={**self.refused, who: merged[:_MOST_REFUSALS]})

    def halted(self, state: BoardState, reason: str, now: float) -> "BoardRow":
        """Return the record of this board once it has stopped running."""
        seconds = self.seconds + now - (self.since or now)
        return replace(self, state=state, reason=reason, seconds=seconds, since=None, told_of_no_hosts=False)

    def reopened(self, now: float) -> "BoardRow":
        """Return the record once a person has helped a task. A stopped or held board still waits to be run."""
        return replace(self, state="running", since=now, ready=False) if self.state == "ended" else self
