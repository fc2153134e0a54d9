"""Taking a task from its start to the queue, and clearing up after it."""

import time

from agyd.board import diffs, hiring, prompts, rules
from agyd.board.job import TaskJob
from agyd.board.kit import Held, blocking
from agyd.board.records import Hand, Task
from agyd.board.reviewing import Review
from agyd.board.seams import Failure
from agyd.core.calls import Caller
from agyd.git.checkouts import TaskWorktree
from agyd.git.runner import GitError
from agyd.protocol.workers import Worker
from agyd.text import one_line


class Authoring(TaskJob):
    @property
    def _place(self) -> TaskWorktree:
        return self._kit.workplace(self._id)

    @property
    def _green(self) -> str:
        return self._sheet.row.green or self._sheet.row.base

    async def warm(self) -> None:
        """The worktree is made again in the same folder when the task starts, so the agent's process can stay."""
        await blocking(self._place.replace_with, self._green)
        await self._hire(await self._kit.caller())
        self._sheet.note(self._id, warming=False)

    async def _hire(self, caller: Caller) -> Hand:
        request = hiring.author(self._sheet.row.name, self._sheet.plan, self._task.spec, self._place.path)
        return await self._kit.hire(self._id, "author", request, caller)

    async def work(self) -> None:
        while (task := self._task).state == "working":
            if task.turn and task.author:
                if turn := await self._follow("author", task.author, task.turn):
                    self._decide(lambda now: rules.after_turn(now, turn, self._limit, time.time()))
            elif task.review and task.reviewer:
                await Review(self._kit, self._id).follow(task.reviewer, task.review)
            elif task.worktree is None or not self._place.exists():
                await self._prepare()
            elif rules.is_written(task):
                await self._hand_in()
            elif self._may_spend():
                await self._prompt()

    async def _prepare(self) -> None:
        self._sheet.note(self._id, worktree=None)  # So that half of one is never taken for work.
        try:
            start = await blocking(self._kit.repository.kept, self._id) or self._green
            for label in (self._id, f"{self._id}-again"):
                await blocking(self._place.replace_with, start)
                if (failure := await self._set_up(label, [])) is None or start != self._green:
                    return self._sheet.note(self._id, worktree=self._place.path)
            await blocking(self._place.remove)
        except GitError as error:
            raise Held(f"git could not make a worktree for {self._id}: {one_line(str(error), 500)}") from None
        assert failure
        raise Held(
            f"in a new worktree for {self._id}, {prompts.summary(failure)}. Its output is in {failure.result.log}."
        )

    async def _set_up(self, label: str, authors_files: list[str]) -> Failure | None:
        if not (command := self._sheet.plan.options.setup):
            return None
        failure = await self._kit.run("set-up", command, self._place, label)
        await blocking(self._place.note_set_up, authors_files)
        return failure

    async def _prompt(self) -> None:
        conflicts = await blocking(self._place.catch_up, self._green) if self._task.behind else None
        if self._sheet.plan.options.setup and (conflicts is not None or self._task.bare):
            # If it fails now, the author's own change may be why, and the lander will say so.
            await self._set_up(self._id, await blocking(self._place.authors_files))
            self._sheet.note(self._id, bare=False)
        caller = await self._kit.caller()
        hand = await self._hire(caller)
        before = [self._sheet.tasks[id] for id in self._task.spec.after]
        text = prompts.for_author(self._task, before, self._pool.look(hand).conversation_id, conflicts or [])
        with self._sheet.change():
            self._decide(lambda task: rules.prompted(task, self._kit.pool.prompt(hand, text, caller)))

    async def _bring_home(self) -> None:
        """An author on this machine works in the task's own worktree."""

    async def _hand_in(self) -> None:
        repository, options, spec = self._kit.repository, self._sheet.plan.options, self._task.spec
        work = await blocking(self._place.collect)
        base = await blocking(repository.base_of, work, self._green)
        patch = await blocking(repository.patch, base, work)
        found = await blocking(diffs.findings, patch, filter(None, (options.gate, spec.check)))
        protected = await blocking(repository.touched, base, work, options.protect)
        self._sheet.note(self._id, work=work, flags=found.flags)
        self._decide(lambda task: rules.handed_in(task, found, protected, base, options, time.time()))
        if rules.is_written(self._task) and self._may_spend():
            await Review(self._kit, self._id).begin(base, work, patch)

    async def pause(self) -> None:
        """A turn that had ended by itself keeps its outcome."""
        for each in self._task.hands:
            await self._pool.interrupt(each)
        await self._bring_home()
        if not self._task.attempts:  # So that the next run's environment reaches it.
            await self._kit.release(self._id, "author")
        task = self._task
        hand, id = (task.reviewer, task.review) if task.review else (task.author, task.turn)
        turn = self._pool.outcome(hand, id) if hand and id else None
        is_cut = id is not None and (turn is None or rules.blame_for(turn) == "person")
        self._sheet.put(rules.rested(rules.cut_short(task) if is_cut else task))

    async def listen(self) -> None:
        """For the answer to a question, which may reach the worker by `send` instead of through the board."""

        def has_news(worker: Worker) -> bool:
            return not worker.question or (rules.is_busy(worker) and self._is_over_budget())

        hand = self._task.author
        worker = await self._pool.until(hand, has_news) if hand else Worker("", "gone")
        if self._task.cause == "question":
            with self._sheet.change():
                self._sheet.put(rules.after_question(self._task, worker))
                if self._task.state == "waiting":
                    self._sheet.put_row(rules.stirred(self._sheet.row, time.time()))

    async def tidy(self) -> None:
        await self._kit.release(self._id, "author")
        await self._kit.release(self._id, "reviewer")
        try:
            unlanded = await blocking(self._clear_away, self._task, self._green)
            kept = f"it holds what has not landed: {diffs.listed(unlanded, 3)}" if unlanded else ""
        except (GitError, OSError) as error:
            kept = f"git cannot tell what it holds ({one_line(str(error))})"
        worktree = self._task.worktree if kept else None
        self._sheet.note(self._id, untidy=False, kept=kept, worktree=worktree)

    def _clear_away(self, task: Task, tip: str) -> list[str]:
        if (copy := self._kit.review_copy(task.id)).exists():
            copy.remove()
        if task.worktree is None:
            self._place.remove()  # No author has been at work in it.
        landed = task.work if task.state == "landed" or task.reverting else None
        return self._place.retire(landed, tip, task.byproducts)
