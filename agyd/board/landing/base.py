"""Bringing the base into the board's branch when it moves.

The branch only ever moves to a commit that has passed the gate. That is the base's own commit if the base has all of
the branch's work, and otherwise a merge of the two. Git says what has been taken, so any step can follow a crash.
"""

import time

import anyio
from msgspec.structs import replace

from agyd.board.context import BoardContext
from agyd.board.model import base_texts
from agyd.board.model.command_failure import CommandFailure
from agyd.board.model.events.steering import GivenUp, Removed
from agyd.board.model.states import Dropped
from agyd.board.model.task import BaseMerge, Task
from agyd.board.verify import flakes
from agyd.core.threads import in_thread
from agyd.git import bases
from agyd.git.runner import GitError
from agyd.plans.model import digest
from agyd.text import one_line

_QUICK_LOOK = 0.5  # Seconds.
_PAUSE_AFTER_SLOW_LOOK = 20  # Times as long as it took, so that a slow remote costs a twentieth of the night at most.


class BaseFollower:
    """Takes the base's new commits, or records why it cannot.

    The merge queue makes a new one each time that it begins, and calls `catch_up` before any candidate is in line. Once
    `is_due`, it lets its line run out and begins again.
    """

    def __init__(self, context: BoardContext) -> None:
        self._context = context
        self._store = context.store
        self._repository = context.repository
        self._worktree = context.gate_worktree(0)
        self._name = context.store.row.follows.name if context.store.row.follows else ""
        self._seen = ""  # Where the base was at the last look. Empty if it was missing.
        self._stamp: object = None  # Of a local base, at that look.
        self._next_look = 0.0  # At a remote one.
        self._dealt_with = ("", "")  # What `catch_up` saw, and how much of the base the branch then had.
        self._sync_served: float | None = None

    @property
    def _has_news(self) -> bool:
        row = self._store.row
        is_settled = not self._seen or (self._seen == row.taken and not row.base_problem)
        return not is_settled and (self._seen, row.base) != self._dealt_with

    @property
    def is_due(self) -> bool:
        """Whether a sync is wanted, or the last look found something new."""
        row = self._store.row
        return row.sync_wanted_at is not None or (row.state == "running" and self._has_news)

    async def has_moved(self) -> bool:
        """Look at the base of a running board, and return `is_due`. A remote that is slow to answer is seldom asked."""
        if self._store.row.state == "running" and anyio.current_time() >= self._next_look:
            await self._look()
        return self.is_due

    async def catch_up(self, tip: str) -> str | None:
        """Bring the base in, if it has moved. Return the branch's tip then, or None if someone else has moved that."""
        row = self._store.row
        is_running = row.state == "running"
        if (is_running and row.start) or not (is_running or row.sync_wanted_at):  # `start` is the base already.
            return tip
        self._sync_served = row.sync_wanted_at
        await self._look()
        new_tip: str | None = tip
        if self._has_news or (self._seen and tip != row.last_passing_commit):
            try:
                new_tip = await self._take_or_pass_over(self._seen, tip)
            except GitError as error:
                self._report(base_texts.unmergeable(self._name, self._seen, one_line(str(error), 500)))
        self._dealt_with = self._seen, self._store.row.base
        return new_tip

    def end_sync(self) -> None:
        """Tell whoever asked for a sync that it is over, unless they asked after `catch_up` had begun."""
        if self._sync_served and self._store.row.sync_wanted_at == self._sync_served:
            self._store.put_row(replace(self._store.row, sync_wanted_at=None))

    async def _look(self) -> None:
        row, began = self._store.row, anyio.current_time()
        if (base := row.follows) is None:
            self._report("")
            return
        stamp = None if base.remote else bases.stamp_of(self._repository.git_dir, base)
        if stamp and stamp == self._stamp:
            return
        try:
            self._seen = await in_thread(bases.latest, self._repository.git(), base, [self._seen, row.taken])
        except bases.BaseMissing as error:
            self._seen, self._dealt_with = "", ("", "")
            self._report(base_texts.missing(self._name, str(error)))
        self._stamp = stamp
        if base.remote and (took := anyio.current_time() - began) > _QUICK_LOOK:
            self._next_look = anyio.current_time() + took * _PAUSE_AFTER_SLOW_LOOK

    async def _take_or_pass_over(self, commit: str, tip: str) -> str | None:
        row, repository = self._store.row, self._repository
        await self._withdraw_tasks_outside(commit)
        has_commit = await in_thread(repository.contains, commit, tip)
        replaces_branch = not has_commit and await in_thread(repository.has_work_of, tip, commit)
        if not replaces_branch and await self._is_rewritten(commit, tip):
            self._report(base_texts.rewritten(self._name, row.taken, row.branch))
        elif has_commit:
            self._record(commit, tip)
        elif not replaces_branch and (task := self._task_in_charge_of(commit)):
            self._report(base_texts.left_to_task(self._name, task.id))
        elif row.red_base and row.red_base[0] == self._trial_of(commit):
            self._report(row.red_base[1])
        elif not replaces_branch:
            return await self._merge(commit, tip)
        elif (failure := await self._test(commit)) and not self._store.tasks.fixes:
            self._pass_over_red(commit, failure)
        else:
            await in_thread(repository.remember_merged, tip, commit)
            return await self._move(tip, commit, commit, has_passed=not failure)
        return tip

    async def _is_rewritten(self, commit: str, tip: str) -> bool:
        """Return whether the base has lost commits that the branch took from it. A merge would bring them back."""
        taken, contains = self._store.row.taken, self._repository.contains
        if taken in ("", commit) or await in_thread(contains, taken, commit):
            return False
        lost = await in_thread(self._repository.git().commits, [taken], [commit], "--no-merges", "--ignore-missing")
        own = {each for task in self._store.tasks.values() for each in task.commits}  # The user may undo a merge.
        return not own.issuperset(lost) and await in_thread(contains, taken, tip)

    async def _merge(self, commit: str, tip: str) -> str | None:
        """Move the branch to a merge of the base if that passes. If not, an author gets it, unless the base is red."""
        message = f"Merge {self._name} into {self._store.row.branch}\n"
        merged, conflicts = await in_thread(self._worktree.merge, tip, commit, message)
        failure = None if conflicts else await self._test(merged)
        if not conflicts and (not failure or self._store.tasks.fixes):
            return await self._move(tip, merged, commit, has_passed=not failure)
        if (own_failure := await self._test(commit)) and not await self._is_meant_to_be_red():
            self._pass_over_red(commit, own_failure)
        else:
            await self._add_task(commit, tip, merged, conflicts, failure)
        return tip

    async def _is_meant_to_be_red(self) -> bool:
        """Return whether the base lacks only a task's fix of the gate, which is on the branch or is yet to come."""
        if self._store.tasks.fixes:
            return True
        has_fix = any(task.spec.fixes_gate and task.is_on_branch for task in self._store.tasks.values())
        return has_fix and await self._test(self._store.row.base) is not None

    async def _test(self, commit: str) -> CommandFailure | None:
        return (await flakes.test_base(self._context, self._worktree, commit)).failure

    async def _move(self, old: str, new: str, commit: str, *, has_passed: bool) -> str | None:
        """Move the branch to `new`, which has the base's `commit`."""
        store, gate_hash = self._store, self._store.plan.options.gate_hash
        if not await in_thread(self._repository.move_branch, old, new):
            return None
        with store.transaction():
            store.put_row(replace(store.row, last_passing_commit=new, passed_gate_hash=gate_hash if has_passed else ""))
            self._record(commit, new)
        return new

    def _record(self, commit: str, tip: str) -> None:
        """Record that the branch has the base up to this commit. An ended board takes its last steps on a new merge."""
        store, row = self._store, self._store.row.with_base(commit)
        if row == store.row:
            return
        if commit not in (tip, store.row.base):
            row = row.reopened_by_sync(time.time())
        with store.transaction():
            for task in self._merge_tasks():
                self._withdraw(task, "the base has been merged without it")
            store.put_row(row)

    def _withdraw(self, task: Task, reason: str) -> None:
        with self._store.transaction():
            self._store.apply(task.id, GivenUp(reason))
            self._store.apply(task.id, Removed())

    def _report(self, problem: str) -> None:
        if problem != self._store.row.base_problem:
            self._store.put_row(replace(self._store.row, base_problem=problem))

    def _trial_of(self, commit: str) -> str:
        """Return a hash that changes when a red base is worth testing again."""
        return digest(commit, self._store.plan.options.gate_hash, self._store.tasks.fixes)

    def _pass_over_red(self, commit: str, failure: CommandFailure) -> None:
        problem = base_texts.red(self._name, commit, failure)
        self._store.put_row(replace(self._store.row, base_problem=problem, red_base=(self._trial_of(commit), problem)))

    def _merge_tasks(self) -> list[Task]:
        """Return the tasks that were added to merge the base, and have neither landed nor been withdrawn."""
        return [task for task in self._store.tasks.values() if task.merges and not task.removed]

    def _task_in_charge_of(self, commit: str) -> Task | None:
        """Return the task whose landing must come first. A dropped one stands only for its own commit."""
        tasks = (task for task in self._merge_tasks() if task.merges == commit or not isinstance(task.state, Dropped))
        return next(tasks, None)

    async def _withdraw_tasks_outside(self, commit: str) -> None:
        """Withdraw a task that would merge commits which the base no longer has."""
        for task in self._merge_tasks():
            if task.merges and not await in_thread(self._repository.contains, task.merges, commit):
                self._withdraw(task, "the base no longer has what it was to merge")

    async def _add_task(
        self, commit: str, tip: str, merged: str, conflicts: list[str], failure: CommandFailure | None
    ) -> None:
        """Add a task whose author starts from git's own merge, as if that were the work that it had done so far."""
        store, id = self._store, self._store.free_id("merge-base")
        await in_thread(self._repository.set_base, id, tip)
        await in_thread(self._repository.keep, id, merged)
        spec = base_texts.merge_task(id, self._name, commit, conflicts, failure)
        spec = replace(spec, fixes_gate=bool(store.tasks.fixes))  # Or it would wait for a fix that needs the base.
        with store.transaction():
            store.add_task(spec, base_texts.why_not_merged(self._name, conflicts, failure), BaseMerge(commit, merged))
            row = replace(store.row, base_problem=base_texts.left_to_task(self._name, id))
            store.put_row(row.reopened_by_sync(time.time()))
