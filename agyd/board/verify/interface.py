"""What a verifier is given, and what it may answer."""

import dataclasses
from collections.abc import Awaitable, Callable

from agyd.board.context import BoardContext
from agyd.board.model.states import Change, Revert
from agyd.board.model.task import Task
from agyd.board.verify import diffs
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.plans.model import Options
from agyd.protocol.board import Cause, Evidence


@dataclasses.dataclass
class Submission:
    """The very commit that would land for a task, and the means to examine it."""

    context: BoardContext
    task: Task
    request: Change | Revert
    parent: str  # What the branch will be at just before it.
    commit: str  # The parent itself, if the task needs no commit.
    worktree: GateWorktree  # A throwaway one, which no other submission is using.
    evidence: list[Evidence] = dataclasses.field(default_factory=list)  # Verifiers add what they see.
    is_checked_out: bool = False  # Whether `worktree` is a fresh clone of `commit`, in which nothing has run.
    _changes: list[diffs.FileChange] | None = None

    @property
    def options(self) -> Options:
        return self.context.store.plan.options

    async def changes(self) -> list[diffs.FileChange]:
        """Return what the commit does to each text file. The patch is read once for all verifiers."""
        if self._changes is None:
            patch = self.context.repository.patch_lines(self.parent, self.commit)
            self._changes = await in_thread(diffs.changes_in, patch)
        return self._changes


@dataclasses.dataclass(frozen=True)
class Pass:
    """The verifier has no objection."""


@dataclasses.dataclass(frozen=True)
class Revise:
    """The author must change something, at the cost of an attempt."""

    reason: str  # For the report, such as "it left conflict markers in a.py".
    message: str  # For the author.
    may_be_the_base: bool = False  # The gate is run again without the change before the author is blamed.


@dataclasses.dataclass(frozen=True)
class AskPerson:
    """The task parks for a person to decide."""

    cause: Cause
    reason: str  # For the report.
    message: str = ""  # For the author, if the person sends the task back.


@dataclasses.dataclass(frozen=True)
class Objection:
    """The commit does something that never lands unasked.

    The author is sent back once. If it does the same again, the task parks, and `approve` sets this objection aside.
    """

    cause: Cause
    reason: str  # For the report.
    message: str  # For the author.


@dataclasses.dataclass(frozen=True)
class AskReviewer:
    """A reviewer must read the work before it can land."""


Verdict = Pass | Revise | Objection | AskPerson | AskReviewer
Verifier = Callable[[Submission], Awaitable[Verdict]]
