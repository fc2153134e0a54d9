"""A board makes these requests of another host that works on its tasks. No client can make them.

None has a `timeout`, so each lasts for as long as the host answers, and no longer.
"""

from typing import Annotated

import msgspec

from agyd.protocol.base import Access, Note, Reply, Request
from agyd.protocol.confinement import Widening
from agyd.protocol.workers import Launch, Turn, Worker

Commit = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{40,64}\Z")]
Digest = Annotated[str, msgspec.Meta(pattern=r"\A[0-9a-f]{16}\Z")]


class Site(msgspec.Struct, frozen=True):
    """Names one workspace on another host. A task that is given out again gets a new site."""

    repository: Digest  # Sites of one repository share their objects.
    id: Digest


class Commits(Reply, frozen=True):
    commits: list[Commit] = []


class FolderOptions(msgspec.Struct, frozen=True):
    """The options of a plan that reach an author's folder, on whichever host that is."""

    setup: str | None = None
    command_timeout: float = 0
    widening: Widening | None = None  # As the plan writes it, or None if the board is unconfined.


class Preparation(msgspec.Struct, frozen=True):
    """What a workspace must be like before its author's next turn."""

    commit: Commit  # What the folder starts from, or is to have merged into it.
    launch: Launch
    options: FolderOptions
    may_hold_work: bool  # An author may have written there, so the folder must not be made afresh.
    needs_merge: bool
    has_begun: bool  # An author has been at the task, so its own change may be why the set-up fails.


class WorkerStatus(Reply, frozen=True, tag="sitenews"):
    """All that a board needs to know of one of its workers."""

    worker: Worker = msgspec.field(name="author")
    is_blocked: bool = False  # Its running turn is waiting for an answer.
    outcome: Turn | None = None  # How the turn that was asked about ended, once the worker is idle.
    stamp: str = ""  # A hash that changes with whatever a board acts on.

    @property
    def is_busy(self) -> bool:
        return self.worker.turn is not None or self.worker.queued > 0


class Collected(Reply, frozen=True):
    work: Commit
    is_bundled: bool  # Otherwise the board's machine has it already.


class Prompted(Reply, frozen=True):
    turn: int


class VetSite(Request[Note], frozen=True):
    """Raise whatever error these launches would raise, and launch nothing."""

    launches: list[Launch]
    confined: bool = False  # If so, the reply has text if that host's settings turn confinement off.

    access = Access(confined="no", other_hosts="only")


class OpenSite(Request[Commits], frozen=True):
    """Make the host's copy of the repository, or add a bundle to it. The reply has commits that a bundle can omit."""

    site: Site
    is_sha256: bool
    sent: Commit | None = None  # The tip of a bundle that has been sent for it.

    access = Access(confined="no", other_hosts="only")


class PrepareSite(Request[WorkerStatus], frozen=True):
    """Make the workspace ready for its author's next turn."""

    site: Site
    preparation: Preparation

    access = Access(confined="no", other_hosts="only")


class PromptSite(Request[Prompted], frozen=True):
    """Prompt the author, once however often the call is retried."""

    site: Site
    text: str

    access = Access(confined="no", other_hosts="only")


class WatchSite(Request[WorkerStatus], frozen=True):
    """Return the author's status once its stamp is not `seen`. With `interrupt`, end its turns and return it then."""

    site: Site
    turn: int | None
    seen: str = ""
    interrupt: bool = False

    access = Access(confined="no", other_hosts="only")


class TellSite(Request[Note], frozen=True):
    """Show the author a text in the middle of this turn."""

    site: Site
    turn: int
    text: str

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
