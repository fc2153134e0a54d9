"""Having another agent read a task's change. Each review has a new worker, in a copy of the work."""

import time

from agyd.board import hiring, prompts, rules
from agyd.board.job import TaskJob
from agyd.board.kit import blocking
from agyd.board.records import Hand
from agyd.core.calls import Caller


class Review(TaskJob):
    async def begin(self, base: str, work: str, patch: str) -> None:
        sheet, copy = self._sheet, self._kit.review_copy(self._id)
        await self._kit.release(self._id, "reviewer")
        await blocking(copy.replace_with, work)
        caller = await self._kit.caller()
        if agent := sheet.plan.options.review:
            request = hiring.reviewer(sheet.row.name, sheet.plan, self._id, agent, copy.path)
            hand = await self._kit.hire(self._id, "reviewer", request, caller)
            self._ask(hand, prompts.for_reviewer(sheet.plan, self._task, base, patch), caller, again=False)

    async def follow(self, hand: Hand, id: int) -> None:
        if (turn := await self._follow("reviewer", hand, id)) is None:
            return
        lacks_verdict = rules.blame_for(turn) == "nobody" and prompts.approves(turn.reply) is None
        if lacks_verdict and not (self._task.reminded or self._is_over_budget()):
            self._ask(hand, prompts.ASK_FOR_VERDICT, await self._kit.caller(), again=True)
        else:
            self._decide(lambda task: rules.after_review(task, turn, self._limit, time.time()))

    def _ask(self, hand: Hand, text: str, caller: Caller, *, again: bool) -> None:
        with self._sheet.change():
            self._decide(lambda task: rules.in_review(task, self._kit.pool.prompt(hand, text, caller), again=again))
