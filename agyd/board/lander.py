"""The merge queue. Nothing else moves a board's branch, and this moves it only to a commit that has just passed.

Candidates are tested side by side, each built on those ahead of it, and land in that order. A verdict counts only once
its candidate's parent is the tip. Whatever else happens, be it a crash, a stop, an edit to the gate or a branch that
someone has moved, the line is given up and begun again from what the ledger and git say.
"""

import dataclasses
import time

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.board import line, notices, prompts, rules
from agyd.board.kit import Held, Kit, blocking
from agyd.board.line import Candidate, Rejection
from agyd.board.records import Task
from agyd.board.seams import Failure
from agyd.git.checkouts import GateWorktree
from agyd.git.runner import GitError
from agyd.text import one_line

_MOST_BYPRODUCTS = 200


@dataclasses.dataclass
class _Result:
    failure: Failure | None = None
    flake: Failure | None = None
    byproducts: list[str] = dataclasses.field(default_factory=list)


@dataclasses.dataclass(eq=False)
class _Trial:
    candidate: Candidate
    scope: anyio.CancelScope = dataclasses.field(default_factory=anyio.CancelScope)
    result: _Result = dataclasses.field(default_factory=_Result)


class Lander:
    def __init__(self, kit: Kit) -> None:
        self._kit = kit
        self._sheet = kit.sheet
        self._repository = kit.repository
        self._line: list[_Trial] = []
        self._in_use: set[int] = set()  # The numbers of scratch worktrees.

    def _is_wanted(self) -> bool:
        return rules.has_landing_to_do(self._sheet.row, self._sheet.tasks)

    def _terms(self) -> object:
        options, row = self._sheet.plan.options, self._sheet.row
        return options.proof, options.protect, row.state == "running", row.start

    async def serve(self) -> None:
        await self._settle()
        while self._is_wanted():
            terms = self._terms()
            await self._sheet.during(lambda: self._is_wanted() and self._terms() == terms, self._land)  # noqa: B023
            await self._settle()
        for scratch in self._kit.scratches():
            await blocking(scratch.remove)

    async def _settle(self) -> None:
        """A candidate is recorded before the branch moves, so the branch's history says whether it has landed."""
        self._line, self._in_use = [], set()
        for id in [task.id for task in self._sheet.tasks.values() if task.state == "landing"]:
            commit = self._sheet.tasks[id].candidate
            has_landed = await blocking(self._repository.has_landed, commit) if commit else False
            if commit and has_landed:
                self._note_landed(id, commit)
            elif self._sheet.tasks[id].state == "landing":
                self._sheet.put(rules.requeued(self._sheet.tasks[id]))

    def _note_landed(self, id: str, tip: str) -> None:
        with self._sheet.change():
            self._sheet.put(rules.landed(self._sheet.tasks[id], time.time()))
            self._sheet.put_row(replace(self._sheet.row, green=tip))

    async def _land(self) -> None:
        """Returns only when the branch is not where it was, or is to be looked at again."""
        if (tip := await self._verified_tip()) is None:
            return
        async with anyio.create_task_group() as trials:
            with self._sheet.listen() as wakeup:
                while tip and self._sheet.row.ready:
                    self._drop_unsound(tip)
                    if self._line and self._line[0].candidate.is_decided:
                        tip = await self._conclude(self._line.pop(0), tip)
                    elif len(self._in_use) < self._sheet.plan.options.gates and (task := self._next()):
                        tip = await self._begin(task.id, tip, trials)
                    else:
                        await wakeup.wait()
            trials.cancel_scope.cancel()

    async def _verified_tip(self) -> str | None:
        """No author starts, and none is blamed, until the gate has passed on what they build on."""
        sheet, row, terms, proof = self._sheet, self._sheet.row, self._terms(), self._sheet.plan.options.proof
        start = row.start if row.state == "running" else None
        old, checked_out_in = await blocking(self._repository.tip)
        if checked_out_in:
            raise Held(
                f"{row.branch} is checked out in {checked_out_in}, where moving it would change your files. "
                "Run `git switch --detach` there."
            )
        if start and old and not await blocking(self._repository.contains, old, start):
            start = None  # More has landed since.
        if (tip := start or old) is None:
            raise Held(f"the branch {row.branch} was deleted. Its last tip was {(row.green or row.base)[:10]}.")
        if (tip, proof) != (row.green, row.proven):
            await self._require_green(tip, self._kit.scratch(0), "HEAD" if start else row.branch)
        if tip != old and not await blocking(self._repository.move_branch, old, tip):
            return None
        commits = {task.id: task.commit for task in sheet.tasks.values() if task.commit}
        if commits and tip != row.green and (lost := await blocking(self._repository.outside, commits.values(), tip)):
            sheet.warn(notices.not_on_branch(row, [id for id, commit in commits.items() if commit in lost]))
        if self._terms() != terms:
            return None
        sheet.put_row(replace(sheet.row, green=tip, proven=proof, ready=True, start=None, base=start or row.base))
        return tip

    async def _require_green(self, commit: str, scratch: GateWorktree, called: str) -> None:
        result = await self._test(commit, None, scratch, f"base-{commit[:10]}")
        if result.failure:
            self._sheet.put_row(replace(self._sheet.row, ready=False, proven=""))
            raise Held(notices.red_base(called, commit, result.failure))
        if result.flake:
            self._sheet.warn(f"On {called} at {commit[:10]}, {notices.flaky(result.flake)}")

    def _next(self) -> Task | None:
        queued = (task for task in self._sheet.tasks.values() if task.state == "queued")
        mine = (task for task in queued if rules.may_land(self._sheet.row, task))
        return min(mine, key=lambda task: task.queued_at, default=None)

    def _drop_unsound(self, tip: str) -> None:
        sound = line.sound([trial.candidate for trial in self._line], tip, self._sheet.tasks)
        for trial in [trial for trial in self._line if trial.candidate not in sound]:
            trial.scope.cancel()
            self._line.remove(trial)
            if (task := self._sheet.tasks[trial.candidate.id]).state == "landing":
                self._sheet.put(rules.requeued(task))

    async def _begin(self, id: str, tip: str, trials: anyio.abc.TaskGroup) -> str | None:
        """Returns the tip, or None if it has moved."""
        self._sheet.note(id, state="landing")
        task, parent = self._sheet.tasks[id], line.end_of([trial.candidate for trial in self._line], tip)
        if not self._line and await blocking(self._repository.tip) != (tip, ""):
            return None
        number = self._free_scratch()
        self._line.append(trial := _Trial(await self._build(task, parent, self._kit.scratch(number))))
        if not trial.candidate.is_decided:
            self._in_use.add(number)
            trials.start_soon(self._try, trial, task, number)
        return tip

    async def _build(self, task: Task, parent: str, scratch: GateWorktree) -> Candidate:
        blank = Candidate(task.id, line.terms_of(task), parent, parent)
        if (source := task.commit if task.reverting else task.work) is None:
            return blank
        message = prompts.commit_message(self._sheet.row.name, task)
        await blocking(scratch.replace_with, parent)
        try:
            commit, conflicts = await blocking(scratch.build, parent, source, message, revert=task.reverting)
        except GitError as error:
            return blank.rejected(Rejection("unmergeable", [one_line(str(error), 500)]))
        if conflicts:
            return blank.rejected(Rejection("conflict", conflicts))
        if commit is None:
            return blank if task.approved and not task.reverting else blank.rejected(Rejection("no_change", []))
        protect = [] if task.approved or task.reverting else self._sheet.plan.options.protect
        if touched := await blocking(self._repository.touched, parent, commit, protect):
            return blank.rejected(Rejection("protected", touched))
        return blank._replace(commit=commit)

    async def _try(self, trial: _Trial, task: Task, number: int) -> None:
        commit, check = trial.candidate.commit, None if task.reverting else task.spec.check
        with trial.scope:
            trial.result = await self._test(commit, check, self._kit.scratch(number), f"{task.id}-{commit[:10]}")
            trial.candidate = trial.candidate._replace(passed=trial.result.failure is None)
        self._in_use.discard(number)
        self._sheet.notify()

    async def _test(self, commit: str, check: str | None, scratch: GateWorktree, label: str) -> _Result:
        first = await self._run_steps(commit, check, scratch, label)
        if first.failure is None:
            return first
        second = await self._run_steps(commit, check, scratch, f"{label}-again")
        return second if second.failure else dataclasses.replace(second, flake=first.failure)

    async def _run_steps(self, commit: str, check: str | None, scratch: GateWorktree, label: str) -> _Result:
        options = self._sheet.plan.options
        named = (("set-up", options.setup), ("gate", options.gate), ("check", check))
        steps = [(step, command) for step, command in named if command]
        for n, (step, command) in enumerate(steps):
            await blocking(scratch.undo_edits if n else scratch.replace_with, commit)
            if failure := await self._kit.run(step, command, scratch, label):
                return _Result(failure)
        return _Result(byproducts=(await blocking(scratch.ignored_names))[:_MOST_BYPRODUCTS] if steps else [])

    async def _conclude(self, trial: _Trial, tip: str) -> str | None:
        """For the first in the line. Returns the tip, or None if someone else has moved it."""
        sheet, candidate, result = self._sheet, trial.candidate, trial.result
        if result.failure and result.failure.step != "check":
            await self._check_tip_again(tip)
        if not line.sound([candidate], tip, sheet.tasks):
            return None
        task, limit = sheet.tasks[candidate.id], sheet.plan.options.attempts
        if why := candidate.rejection or result.failure:
            sheet.put(line.turned_away(task, why, tip, limit, time.time()))
            return tip
        flakes = [*task.flakes, notices.flaky(result.flake)] if result.flake else task.flakes
        commit = None if candidate.commit == tip else candidate.commit
        sheet.note(task.id, flakes=flakes[-3:], byproducts=result.byproducts, candidate=commit)
        if commit:
            await sheet.synced()
            if not await blocking(self._repository.move_branch, tip, commit):
                return None
        self._note_landed(task.id, candidate.commit)
        return candidate.commit

    async def _check_tip_again(self, tip: str) -> None:
        """A gate can turn red with no change at all, as when a service or a disk fails."""
        await self._sheet.until(lambda: len(self._in_use) < self._sheet.plan.options.gates)
        await self._require_green(tip, self._kit.scratch(self._free_scratch()), self._sheet.row.branch)

    def _free_scratch(self) -> int:
        return min(set(range(len(self._in_use) + 1)) - self._in_use)
