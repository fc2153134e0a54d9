"""Seeing that every landed task's check still passes on the tip, and finding the task that broke one.

Each check runs once here, and a few more times only if it fails. So the runs grow in step with the number of tasks.
"""

import contextlib
from collections import defaultdict
from collections.abc import AsyncIterator, Callable

import anyio

from agyd.board.context import BoardContext
from agyd.board.model import base_texts, prompts
from agyd.board.model.command_failure import CommandFailure
from agyd.board.model.events.landing import BrokeEarlierWork
from agyd.board.model.states import Landed
from agyd.board.model.task import Task
from agyd.board.verify.commands import CommandsResult, run_commands, test_commit
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.protocol.board import Evidence
from agyd.text import listed


async def check_landed_tasks_again(context: BoardContext) -> None:
    """Run on the tip each check that has not passed there, and send back the tasks that broke any."""
    if due := await _due(context, tip := context.store.row.tip):
        async with _checks_on(context, tip) as checks:
            await checks.run(due)


async def failing_on_tip(context: BoardContext) -> list[tuple[Task, CommandFailure]]:
    """Return the landed tasks whose checks fail on the present tip. Nobody is blamed, and nothing is sent back."""
    if not (due := await _due(context, tip := context.store.row.tip)):
        return []
    async with _checks_on(context, tip) as checks:
        return [each for each in await checks.failures(due) if not await checks.is_outdated(each[0])]


async def is_any_left_out(context: BoardContext) -> bool:
    """Return whether work on the branch has a check that has neither run on the tip nor been seen to fail there.

    The last steps leave out the check of a task that is being revised, and that revision may yet be dropped.
    """
    tip = context.store.row.tip
    for tasks in (await _tasks_by_check(context, tip, lambda task: task.is_on_branch)).values():
        if not await _is_result_known(context, tasks, tip):
            return True
    return False


async def _is_result_known(context: BoardContext, tasks: list[Task], tip: str) -> bool:
    """Return whether the check that these tasks share has run on the tip, or last ran on the branch and failed."""
    runs = _runs(context, tasks)
    if any(commit == tip for commit, _ in runs):
        return True
    for commit, run in reversed(runs):
        if await in_thread(context.repository.contains, commit, tip):  # A revision that did not land says nothing.
            return run.is_failure
    return False


async def _due(context: BoardContext, tip: str) -> dict[str, list[Task]]:
    """Map each check that has not passed on the tip to the landed tasks that have it."""
    landed = await _tasks_by_check(context, tip, lambda task: isinstance(task.state, Landed))
    return {check: tasks for check, tasks in landed.items() if not _has_passed_on(context, tasks, tip)}


async def _tasks_by_check(context: BoardContext, tip: str, is_wanted: Callable[[Task], bool]) -> dict[str, list[Task]]:
    """Group the plan's tasks by their checks. Leave out those whose every commit someone has taken off the branch."""
    taken_off = [task for task in context.store.tasks.values() if task.id in context.store.row.taken_off]
    commits = [commit for task in taken_off for commit in task.commits]
    missing = await in_thread(context.repository.not_copied, commits, tip) if commits else set()
    gone = {task.id for task in taken_off if missing.issuperset(task.commits)}
    tasks_by_check = defaultdict[str, list[Task]](list)
    for task in context.store.tasks.values():
        if is_wanted(task) and task.spec.check and not task.removed and task.id not in gone:
            tasks_by_check[task.spec.check].append(task)
    return tasks_by_check


@contextlib.asynccontextmanager
async def _checks_on(context: BoardContext, tip: str) -> AsyncIterator["_EarlierChecks"]:
    async with context.checking_again:
        worktree = context.spare_worktree("last-checks")
        try:
            yield _EarlierChecks(context, worktree, tip)
        finally:
            with anyio.CancelScope(shield=True):
                await in_thread(worktree.remove)


def _has_passed_on(context: BoardContext, tasks: list[Task], tip: str) -> bool:
    """Return whether the check that these tasks share has passed on the tip."""
    return any(commit == tip and not run.is_failure for commit, run in _runs(context, tasks))


def _runs(context: BoardContext, tasks: list[Task]) -> list[tuple[str, Evidence]]:
    """Return each run of the check that these tasks share, with its commit, oldest first."""
    judged = sorted((each for task in tasks for each in context.store.verifications(task.id)), key=lambda each: each.at)
    return [(each.commit_id, run) for each in judged for run in each.evidence if run.command == tasks[0].spec.check]


class _EarlierChecks:
    """One run of the landed tasks' checks on one tip."""

    def __init__(self, context: BoardContext, worktree: GateWorktree, tip: str) -> None:
        self._context = context
        self._store = context.store
        self._worktree = worktree
        self._tip = tip

    async def failures(self, due: dict[str, list[Task]]) -> list[tuple[Task, CommandFailure]]:
        """Run the checks and keep the evidence. Return each failure, with the last task that has that check."""
        # The checks share one clone and one set-up. One that fails is then tried by itself before anyone is blamed.
        await in_thread(self._worktree.replace_with, self._tip)
        await run_commands(self._context, self._worktree, self._tip, self._set_up(), f"last-{self._tip[:10]}")
        results = {}
        for check, tasks in due.items():
            await in_thread(self._worktree.undo_edits, self._tip)
            label = f"{tasks[0].id}-last-{self._tip[:10]}"
            results[check] = await run_commands(self._context, self._worktree, self._tip, [("check", check)], label)

        failures = []
        for check, tasks in due.items():
            result = await self._try(tasks[0], self._tip) if results[check].failure else results[check]
            for task in tasks:
                self._store.add_evidence(task.id, self._tip, result.evidence)
            if result.failure:
                failures.append((tasks[-1], result.failure))
        return failures

    async def is_outdated(self, owner: Task) -> bool:
        """Return whether the base has the task's work, and fails its check even so."""
        return await self._base_has_work_of(owner) and bool((await self._try(owner, self._store.row.base)).failure)

    async def run(self, due: dict[str, list[Task]]) -> None:
        """Run the checks, and send back the tasks that broke any."""
        broken: defaultdict[str, list[tuple[Task, CommandFailure]]] = defaultdict(list)
        broken_by_base = []
        for owner, failure in await self.failures(due):
            if culprit := await self._culprit(owner):
                broken[culprit].append((owner, failure))
            elif await self._base_has_work_of(owner):  # Then whoever changed the base had that work before them.
                self._store.warn(base_texts.outdated_check(owner.id, failure))
            else:
                broken_by_base.append((owner, failure))
        with self._store.transaction():
            for owner, failure in broken_by_base:
                reason, message = base_texts.broke_check(failure), prompts.broke_earlier_work(owner, [(owner, failure)])
                self._store.offer(owner.id, BrokeEarlierWork([], reason, message, limit=1, is_blameless=True))
            for id, failures in broken.items():
                self._send_back(self._store.tasks[id], failures)

    def _set_up(self) -> list[tuple[str, str | None]]:
        return [("set-up", self._store.plan.options.setup)]

    async def _try(self, task: Task, commit: str) -> CommandsResult:
        commands = [*self._set_up(), ("check", task.spec.check)]
        return await test_commit(self._context, self._worktree, commit, commands, f"{task.id}-last-{commit[:10]}-alone")

    async def _culprit(self, owner: Task) -> str | None:
        """Return the id of the task whose commit broke the owner's check, or None if the base did. Else the owner's."""
        passed = [each for each in self._store.verifications(owner.id) if not any(e.is_failure for e in each.evidence)]
        good = passed[-1].commit_id if passed else owner.commit or self._store.row.base
        if await self._base_has_work_of(owner):  # After a squash, `good` is not in the history.
            good = self._store.row.base
            if (await self._try(owner, good)).failure:
                return None
        later = await in_thread(self._context.repository.commits_after, good, self._tip)
        while len(later) > 1:  # The last of them is known to fail.
            middle = (len(later) - 1) // 2
            later = later[: middle + 1] if (await self._try(owner, later[middle])).failure else later[middle + 1 :]
        if later and await self._is_from_base(later[0]):
            return None
        authors = (task for task in self._store.tasks.values() if not set(later).isdisjoint(task.commits))
        culprit = next((task for task in authors if isinstance(task.state, Landed) and not task.removed), None)
        if culprit is None or (await self._try(owner, good)).failure:  # Then the check or the world has changed.
            return owner.id
        return culprit.id

    async def _is_from_base(self, commit: str) -> bool:
        """Return whether the commit is the base's own, or a merge of the base."""
        contains, base = self._context.repository.contains, self._store.row.base
        return await in_thread(contains, commit, base) or await in_thread(contains, f"{commit}^2", base)

    async def _base_has_work_of(self, task: Task) -> bool:
        if not task.commits:  # What its check looks at may be anywhere on the branch.
            return self._tip == self._store.row.taken
        return not await in_thread(self._context.repository.outside, task.commits, self._store.row.base)

    def _send_back(self, culprit: Task, failures: list[tuple[Task, CommandFailure]]) -> None:
        owners = [owner.id for owner, _ in failures]
        if owners == [culprit.id]:
            reason = f"its check no longer passes on the branch: {failures[0][1].summary}"
        else:
            reason = f"it broke what had landed in {listed(owners)}: {failures[0][1].summary}"
        message = prompts.broke_earlier_work(culprit, failures)
        self._store.offer(culprit.id, BrokeEarlierWork(owners, reason, message, self._store.plan.options.attempts))
