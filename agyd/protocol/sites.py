"""What a board asks of another host that works on its tasks. Only daemons make these requests.

None has a `timeout`, so each lasts for as long as the host answers, and no longer.
"""

from typing import Annotated

import msgspec

from agyd.protocol.base import Access, Note, Reply, Request
from agyd.protocol.workers import Launch, Turn, Worker

Commit = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{40,64}\Z")]
Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Site(msgspec.Struct, frozen=True):
    """One worktree and its one worker. A task that is given out again gets a new site."""

    repository: Digest  # Sites of one repository share their objects.
    id: Digest


class Commits(Reply, frozen=True):
    commits: list[Commit] = []


class SiteNews(Reply, frozen=True):
    author: Worker
    is_blocked: bool = False
    outcome: Turn | None = None  # Once the author is idle.
    stamp: str = ""  # Changes with whatever a board acts on.


class Collected(Reply, frozen=True):
    work: Commit
    is_bundled: bool  # Otherwise the board's machine has it already.


class Prompted(Reply, frozen=True):
    turn: int


class VetSite(Request[Note], frozen=True):
    """Raise what these launches would."""

    launches: list[Launch]

    access = Access(confined="no", other_hosts="only")


class OpenSite(Request[Commits], frozen=True):
    """The reply has commits that the host holds already, which a bundle can leave out."""

    site: Site
    is_sha256: bool
    sent: Commit | None = None  # The tip of a bundle that has been sent for it.

    access = Access(confined="no", other_hosts="only")


class PrepareSite(Request[SiteNews], frozen=True):
    """Bring its worktree up to a commit, and see that it has its worker."""

    site: Site
    commit: Commit
    launch: Launch
    setup: str | None
    setup_limit: float
    is_begun: bool  # Then an author's own change may be why the set-up fails, and the lander will say so.

    access = Access(confined="no", other_hosts="only")


class PromptSite(Request[Prompted], frozen=True):
    site: Site
    text: str

    access = Access(confined="no", other_hosts="only")


class WatchSite(Request[SiteNews], frozen=True):
    """Answered once the news has another stamp than `seen`. With `interrupt`, its turns are ended first."""

    site: Site
    turn: int | None
    seen: str = ""
    interrupt: bool = False

    access = Access(confined="no", other_hosts="only")


class CollectSite(Request[Collected], frozen=True):
    """Commit what its author has left. Whatever that adds to `since` is put in a bundle, to be fetched."""

    site: Site
    since: Commit

    access = Access(confined="no", other_hosts="only")


class CloseSite(Request[Note], frozen=True):
    """Stop its worker. Its worktree goes if it holds no more than `safe`, and otherwise the reply says where it is."""

    site: Site
    safe: Commit | None
    byproducts: list[str] = []

    access = Access(confined="no", other_hosts="only")
