"""This module says what agyd asks of a forge. No text in its records has anything that the forge's page hides."""

from typing import Literal, NamedTuple, Protocol


class Pull(NamedTuple):
    """A pull request."""

    number: int
    url: str
    state: Literal["open", "merged", "closed"]
    head: str  # Its commit, if it is open. The forge may take a moment to notice a push.
    body: str  # Exactly as it was written, since it is only ever sent back.
    merge_commit: str | None  # The commit that a merged one left on its base.


class Place(NamedTuple):
    """A line of a file in a commit, or the whole file."""

    commit: str
    path: str
    line: int | None


class Comment(NamedTuple):
    """What somebody wrote in a review, or under an issue or a pull request. They may be anybody."""

    key: str  # Nothing else in the repository has it.
    author: str
    text: str
    review: int | None = None  # The review that it is part of.
    place: Place | None = None
    excerpt: str = ""  # The end of the diff that it is shown under.


class FailedCheck(NamedTuple):
    """A check or a status that has failed on a commit."""

    name: str
    summary: str
    log_url: str | None = None  # On the forge itself. Another CI service's is never used.


class Issue(NamedTuple):
    """An issue, which anybody may have written."""

    number: int
    url: str
    author: str
    title: str
    text: str
    is_open: bool
    labels: list[str]


class Forge(Protocol):
    """One repository on a forge. Whatever goes wrong raises `ForgeError`."""

    async def may_push(self, user: str) -> bool:
        """Return whether the user is known to be allowed to push."""

    async def issue(self, number: int) -> Issue: ...

    async def issues_labelled(self, label: str) -> list[Issue]:
        """Return the open issues that have the label. It is an error if there is no such label."""

    async def blockers(self, issue: int) -> list[int]:
        """Return the open issues of this repository that the issue is marked as waiting for."""

    async def comments(self, number: int) -> list[Comment]:
        """Return the conversation under an issue or a pull request, oldest first."""

    async def pull(self, number: int) -> Pull: ...

    async def pull_from(self, branch: str, state: Literal["open", "closed"]) -> Pull | None:
        """Return the latest pull request from this repository's own branch. Merged ones count as closed."""

    async def open_pull(self, branch: str, base: str, title: str, body: str) -> Pull: ...

    async def set_body(self, number: int, body: str) -> Pull: ...

    async def review_comments(self, number: int) -> list[Comment]:
        """Return the line comments of the reviews that stand, and the summaries of those that do not approve."""

    async def failed_checks(self, commit: str) -> list[FailedCheck]: ...

    async def log_of(self, check: FailedCheck) -> str:
        """Return the end of a failed check's log, or nothing if the forge does not have it."""
