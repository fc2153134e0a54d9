"""What a verifier is given, and what it may answer."""

import contextlib
import dataclasses
import os
from collections.abc import AsyncIterator, Awaitable, Callable
from pathlib import Path

import anyio

from agyd.board.context import BoardContext
from agyd.board.model.states import Change, Revert
from agyd.board.model.task import Task
from agyd.board.suite.changes import SuiteChange, read_change
from agyd.board.suite.results import Results
from agyd.board.verify import diffs
from agyd.board.verify.commands import Commands, CommandsResult, gate_commands
from agyd.board.verify.memory import Memory
from agyd.core.threads import in_thread
from agyd.git.changed_files import ChangedFiles
from agyd.git.checkouts import GateWorktree
from agyd.git.runner import readable
from agyd.plans.model import Options, digest
from agyd.protocol.board import Cause, Evidence


@dataclasses.dataclass
class Submission:
    """The very commit that would land for a task, and the means to examine it."""

    context: BoardContext
    task: Task
    request: Change | Revert
    parent: str  # What the branch will be at just before it. For a merge of the base, see `sides`.
    commit: str  # The parent itself, if the task needs no commit.
    worktree: GateWorktree  # A throwaway one, which no other submission is using.
    evidence: list[Evidence] = dataclasses.field(default_factory=list)  # Verifiers add what they see.
    is_checked_out: bool = False  # Whether `worktree` is a fresh clone of `commit`, in which nothing has run.
    runs: list[CommandsResult] = dataclasses.field(default_factory=list)  # Of `commands`, on `commit`.
    # For a merge of the base, its two parents. `parent` is then git's own merge of them, in which `conflicts` conflict.
    sides: list[str] = dataclasses.field(default_factory=list)
    conflicts: list[str] = dataclasses.field(default_factory=list)
    is_amended: bool = False  # Whether a verifier made `commit`, in place of the one that was built.
    _files: ChangedFiles | None = None
    _changes: list[diffs.FileChange] | None = None
    _suite_change: SuiteChange | None = None

    @property
    def options(self) -> Options:
        return self.context.store.plan.options

    @property
    def parents(self) -> list[str]:
        """The commit's parents in git. The first is the board's branch."""
        return self.sides or [self.parent]

    @property
    def has_parent_passed(self) -> bool:
        """Whether the gate is meant to pass on the parent, so that a failure there would be news."""
        return not (self.task.merges or self.task.is_awaited_fix)

    @property
    def label(self) -> str:
        """How the names of its logs begin."""
        return f"{self.task.id}-{self.commit[:10]}"

    @property
    def commands(self) -> Commands:
        """The commands that the commit must pass."""
        commands, tasks = gate_commands(self.options), self.context.store.tasks
        if isinstance(self.request, Change):
            kept = [id for id in self.task.must_keep if tasks[id].is_on_branch]
            commands += [("check", self.task.spec.check), *((f"check of {id}", tasks[id].spec.check) for id in kept)]
        return commands

    def add_run(self, run: CommandsResult) -> None:
        self.runs.append(run)
        self.evidence += run.evidence

    def amended(self, verdict: "Amend") -> "Submission":
        """Return the submission of the commit that takes this one's place."""
        facts = self.context, self.task, self.request, self.parents[0], verdict.commit, self.worktree
        return Submission(*facts, evidence=[verdict.evidence], is_amended=True)

    async def files(self) -> ChangedFiles:
        """Return the files that the commit changes. They are listed once for all verifiers."""
        if self._files is None:
            repository, clone = self.context.repository, Path(self.worktree.path)
            self._files = await in_thread(ChangedFiles, repository, self.parent, self.commit, clone)
        return self._files

    async def changes(self) -> list[diffs.FileChange]:
        """Return what the commit does to each text file. The patch is read once for all verifiers."""
        if self._changes is None:
            self._changes = await in_thread(diffs.changes_in, (await self.files()).patch_lines())
        return self._changes

    async def suite_change(self) -> SuiteChange:
        """Return what the commit does to the tests and to the scripts that run them."""
        if self._suite_change is None:
            checks = {spec.check for spec in self.context.store.plan.tasks if spec.check}
            commands = self.options.gate, self.task.spec.check, checks
            self._suite_change = await in_thread(read_change, await self.files(), *commands)
        return self._suite_change

    async def fingerprint(self) -> str:
        """Return a hash that is the same each time that this task brings these same files."""
        return digest(self.task.id, [(readable(file.path), file.new) for file in (await self.files()).differences])

    async def base_results(self) -> Results | None:
        """Return the tests that the gate ran on the parent. If that is still being verified, this waits for them."""
        store, memory = self.context.store, Memory(self.context)
        if self.sides:  # Either side may have removed tests.
            ours, theirs = [await memory.results_on(side) for side in self.sides]
            return ours.shared_with(theirs) if ours and theirs else None
        if not (self.runs[0].tests or await memory.results_on(store.row.tip)):  # This gate reports none.
            return None
        with store.listen() as wakeup:
            while True:
                has_landed = store.row.tip == self.parent
                if (results := await memory.results_on(self.parent)) or has_landed:
                    return results
                await wakeup.wait()

    @contextlib.asynccontextmanager
    async def spare_worktree(self) -> AsyncIterator[GateWorktree]:
        """Lend a second worktree, so that the first keeps what the commands left in it."""
        worktree = self.context.spare_worktree(f"spare-{os.path.basename(self.worktree.path)}")
        try:
            yield worktree
        finally:
            with anyio.CancelScope(shield=True):
                await in_thread(worktree.remove)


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


@dataclasses.dataclass(frozen=True)
class Amend:
    """This commit is to land in place of the one that was submitted, and is judged from the start."""

    commit: str
    evidence: Evidence  # It says why.


Verdict = Pass | Amend | Revise | Objection | AskPerson | AskReviewer
Verifier = Callable[[Submission], Awaitable[Verdict]]
