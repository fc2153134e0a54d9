"""This request publishes a board's work as a pull request."""

from typing import Annotated, Literal

import msgspec

from agyd.protocol.base import Access, Reply, Request, Seconds

ROUNDS = 5
EVERY = 30.0


class PullRequest(Reply, frozen=True):
    """A board's pull request."""

    board: str
    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    commit: str  # The one that was pushed last.
    change: Literal["opened", "updated", "none"]  # What this call has done to it.
    left_out: list[str]  # The ids of the tasks that have not landed, or whose commits were taken off the branch.
    rounds: int  # How often comments and failed checks have been sent back to authors.
    warnings: list[str] = []
    stopped_by: Literal["rounds", "board", "timeout"] | None = None  # What ended the following while it was open.
    next_step: str = ""


class PublishBoard(Request[PullRequest], frozen=True):
    """Push a board's branch, and open its pull request or update it."""

    board: str | None = None
    base: str | None = None  # The branch to merge into, such as "main" or "upstream/main". Default: the board's base.
    with_my_commits: bool = False  # Also publish commits that the board did not make, and that were never pushed.
    follow: bool = False  # Send reviews and failed checks back to authors, until it is merged or closed.
    rounds: Annotated[int, msgspec.Meta(ge=0, le=100)] = ROUNDS  # For the whole life of the pull request.
    every: Annotated[float, msgspec.Meta(ge=0.1, le=86_400)] = EVERY  # The seconds between looks at the forge.
    timeout: Seconds = 0

    access = Access(confined="no")
