"""The merge queue. It moves a board's branch only to a commit that has just passed.

Whatever disturbs it, be it a crash, a stop, an edit to the gate or a branch that someone has moved, it gives up its
candidates and begins again from what the ledger and git say.
"""

import dataclasses

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.board.context import BoardContext
from agyd.board.landing import candidates
from agyd.board.landing.base import BaseFollower
from agyd.board.landing.branch import BoardBranch
from agyd.board.landing.candidates import Candidate
from agyd.board.model import prompts, scheduling
from agyd.board.model.events import landing
from agyd.board.model.events.base import Event
from agyd.board.model.states import Change, Landing, Queued, Revert
from agyd.board.model.task import Task
from agyd.board.verify import contents, readers, sequence
from agyd.board.verify.interface import Amend, AskPerson, AskReviewer, Objection, Pass, Revise, Submission, Verdict
from agyd.board.verify.memory import Memory
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.git.runner import GitError
from agyd.protocol.board import Evidence
from agyd.text import listed, one_line

_MOST_BYPRODUCTS = 200


@dataclasses.dataclass(eq=False)
class GateRun:
    """The building and verifying of one candidate, and what has come of it."""

    candidate: Candidate
    outcome: Event | None = None  # What is to happen to its task once it is first in line. None while it is running.
    evidence: list[Evidence] = dataclasses.field(default_factory=list)
    may_be_the_base: bool = False
    gate_hash: str = ""  # Of the commands that it is verified with.
    scope: anyio.CancelScope = dataclasses.field(default_factory=anyio.CancelScope)


class MergeQueue:
    """Verifies each finished task on top of the board's branch, and moves the branch when it passes.

    Candidates are built on each other so that several gates can run at once. An outcome counts only once its candidate
    is first in line, so that its parent is the branch's tip. If one fails, those behind it are built again.
    """

    def __init__(self, context: BoardContext) -> None:
        self._context = context
        self._store = context.store
        self._repository = context.repository
        self._branch = BoardBranch(context)
        self._line: list[GateRun] = []
        self._worktrees_in_use: set[int] = set()

    async def serve(self) -> None:
        """Land tasks for as long as the board runs or a revert or a sync is wanted."""
        await self._recover()
        while self._is_wanted():
            await self._land_while_conditions_hold()
            await self._recover()
        for worktree in self._context.gate_worktrees():
            await in_thread(worktree.remove)
        await self._context.remove_unused_homes()

    def _is_wanted(self) -> bool:
        return scheduling.has_landing_to_do(self._store.row, self._store.tasks)

    def _conditions(self) -> object:
        """Return all that the verdicts in the line depend on, apart from the tasks and the branch."""
        options, row = self._store.plan.options, self._store.row
        of_the_branch = row.start, row.follows, bool(self._store.tasks.fixes)
        return options.gate_hash, options.protect, options.hooks, options.review, row.state == "running", of_the_branch

    async def _land_while_conditions_hold(self) -> None:
        conditions = self._conditions()
        await self._store.during(lambda: self._is_wanted() and self._conditions() == conditions, self._land)

    async def _recover(self) -> None:
        """Settle every task that is landing. Git says whether the branch had moved to a commit that had passed."""
        self._line, self._worktrees_in_use = [], set()
        for task in [task for task in self._store.tasks.active() if isinstance(task.state, Landing)]:
            commit = task.passed_commit
            has_landed = await in_thread(self._repository.has_landed, commit) if commit else False
            if commit and has_landed:
                self._record_landing(task.id, commit)
            else:
                self._store.offer(task.id, landing.Requeued())

    def _record_landing(self, id: str, tip: str, gate_hash: str = "") -> None:
        store, merged = self._store, self._store.tasks[id].merges
        row = store.row.with_base(merged) if merged else store.row
        with store.transaction():
            store.apply(id, landing.BranchMoved())
            store.put_row(replace(row, last_passing_commit=tip, passed_gate_hash=gate_hash or row.passed_gate_hash))

    async def _land(self) -> None:
        """Land one task after another. Return only if the branch or the base has moved, or is to be checked again."""
        tip = await self._branch.tip()
        if tip and not self._branch.has_passed(tip) and (revert := self._next_in_queue(reverts_only=True)):
            await self._land_on_unproven_tip(revert, tip)
            return
        base = BaseFollower(self._context)
        if tip and not (tip := await base.catch_up(tip)):
            return
        if tip := await self._branch.make_ready(tip):
            base.end_sync()
        may_look = False  # A task that has waited through one look lands before the next, however busy the base is.
        async with anyio.create_task_group() as runs:
            runs.start_soon(self._branch.try_plan)
            with self._store.listen() as wakeup:
                while tip and self._store.row.ready:
                    self._cancel_invalid_runs(tip)
                    if self._line and self._line[0].outcome:
                        tip = await self._conclude(self._line.pop(0), tip)
                    elif base.is_due and not self._line:
                        break
                    elif not base.is_due and self._has_free_gate() and (task := self._next_in_queue()):
                        if may_look and await base.has_moved():
                            continue
                        if not self._line and await self._branch.tip() != tip:
                            break
                        await self._begin(task.id, tip, runs)
                    else:
                        await wakeup.wait()
                    may_look = True
            runs.cancel_scope.cancel()

    async def _land_on_unproven_tip(self, revert: Task, tip: str) -> None:
        """Try a revert by itself, without asking that the gate pass before it. It may be what makes the gate pass."""
        async with anyio.create_task_group() as runs:
            await self._begin(revert.id, tip, runs)
        for run in self._line:
            run.may_be_the_base = False
            await self._conclude(run, tip)

    def _has_free_gate(self) -> bool:
        return len(self._worktrees_in_use) < self._store.plan.options.gates

    def _free_worktree(self) -> int:
        return min(set(range(len(self._worktrees_in_use) + 1)) - self._worktrees_in_use)

    def _next_in_queue(self, *, reverts_only: bool = False) -> Task | None:
        takes_changes = self._store.row.state == "running" and not reverts_only
        queued = {
            task.id: task.state.queued_at
            for task in self._store.tasks.active()
            if isinstance(task.state, Queued) and (takes_changes or task.is_reverting)
            if not self._store.tasks.awaits_a_fix(task)
        }
        return self._store.tasks[min(queued, key=queued.__getitem__)] if queued else None

    def _cancel_invalid_runs(self, tip: str) -> None:
        valid = candidates.still_valid([run.candidate for run in self._line], tip, self._store.tasks)
        for run in [run for run in self._line if run.candidate not in valid]:
            run.scope.cancel()
            self._line.remove(run)
            self._store.offer(run.candidate.id, landing.Requeued())

    async def _begin(self, id: str, tip: str, runs: anyio.abc.TaskGroup) -> None:
        """Build the task's candidate at the end of the line, and start verifying it."""
        self._store.offer(id, landing.LandingBegan())
        task = self._store.tasks[id]
        if not isinstance(task.state, Landing):  # A person has taken it out of the queue.
            return
        request, number = task.state.request, self._free_worktree()
        parent = candidates.next_parent([run.candidate for run in self._line], tip)
        candidate = Candidate(id, candidates.source_of(task), parent, parent)
        worktree = self._context.gate_worktree(number)
        built = await self._build(task, request, parent, worktree)
        if isinstance(built, Event):
            candidate.may_land = False
            self._line.append(GateRun(candidate, outcome=built))
            return
        candidate.commit = built
        candidate.may_land = not readers.awaits_a_reader(task, request, self._store.plan.options)
        self._line.append(run := GateRun(candidate, gate_hash=self._store.plan.options.gate_hash))
        self._worktrees_in_use.add(number)
        runs.start_soon(self._verify, run, Submission(self._context, task, request, parent, built, worktree), number)

    async def _build(self, task: Task, request: Change | Revert, parent: str, worktree: GateWorktree) -> str | Event:
        """Return the commit that carries out the request on `parent`, or the event that says why there is none."""
        message = prompts.commit_message(self._store.row.name, task)
        try:
            if isinstance(request, Revert):
                commit, conflicts = await in_thread(worktree.build_revert, parent, task.commits, message)
            elif task.work is None:  # A manual task has no work.
                return parent
            else:
                commit, conflicts = await in_thread(
                    worktree.build, parent, task.work, message, task=task.id, merged=task.merges
                )
        except GitError as error:
            return landing.BuildFailed(f"git cannot merge it: {one_line(str(error), 500)}")
        if conflicts:
            reason = f"it conflicts with what has landed, in {listed(conflicts)}"
            return landing.SentBack(reason, prompts.conflicted(task.spec, conflicts), self._store.plan.options.attempts)
        if commit is None:
            return parent if isinstance(request, Change) and request.is_approved else landing.FoundEmpty()
        return commit

    async def _verify(self, run: GateRun, submission: Submission, worktree_number: int) -> None:
        with run.scope:
            try:
                while isinstance(verdict := await sequence.verify(submission), Amend):
                    submission, run.candidate.commit = submission.amended(verdict), verdict.commit
                    self._store.notify()  # Whatever is built on the old commit must be built again.
                outcome = await self._event_for(verdict, submission)
            except GitError as error:  # The rest of the board goes on, unless git fails without this change too.
                verdict = contents.unusable(submission, error)
                outcome = await self._event_for(verdict, submission)
            run.outcome, run.evidence = outcome, submission.evidence
            run.may_be_the_base = isinstance(verdict, Revise) and verdict.may_be_the_base
            run.candidate.may_land = isinstance(verdict, Pass)
        self._worktrees_in_use.discard(worktree_number)
        self._store.notify()

    async def _event_for(self, verdict: Verdict, submission: Submission) -> Event:
        match verdict:
            case Revise(reason, message):
                return landing.SentBack(reason, message, submission.options.attempts)
            case Objection(cause, reason, message):
                return landing.Objected(cause, reason, message)
            case AskPerson(cause, reason, message):
                return landing.Referred(cause, reason, message)
            case AskReviewer():
                return landing.ReviewWanted()
        has_run_commands = any(each.log for each in submission.evidence)
        byproducts = await in_thread(submission.worktree.list_byproducts) if has_run_commands else []
        commit = None if submission.commit == submission.parent else submission.commit
        return landing.Passed(commit, byproducts[:_MOST_BYPRODUCTS])

    async def _conclude(self, run: GateRun, tip: str) -> str | None:
        """Act on the outcome of the first in line. Return the branch's tip then, or None if it was moved."""
        store, candidate = self._store, run.candidate
        # A gate can turn red with no change at all, as when a service or a disk fails.
        if run.may_be_the_base and not store.tasks.fixes:
            await store.until(self._has_free_gate)
            habits = await Memory(self._context).habits()
            await self._branch.require_pass(tip, self._context.gate_worktree(self._free_worktree()), store.row.branch)
            if await Memory(self._context).habits() != habits:  # The base has proved flaky, so the task is tried again.
                return None
        if not (run.outcome and candidates.still_valid([candidate], tip, store.tasks)):
            return None
        with store.transaction():
            if run.evidence:
                store.add_evidence(candidate.id, candidate.commit, run.evidence)
            store.apply(candidate.id, run.outcome)
        if not isinstance(run.outcome, landing.Passed):
            return tip
        if candidate.commit != tip:
            await store.synced()  # Or after a power cut, the task would be queued again with its commit on the branch.
            if not await in_thread(self._repository.move_branch, tip, candidate.commit):
                return None
        self._record_landing(candidate.id, candidate.commit, run.gate_hash)
        return candidate.commit
