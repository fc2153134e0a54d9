"""Having another agent read a task's change, once that has passed the gate."""

import functools
import secrets

from msgspec.structs import replace

from agyd.board.context import BoardContext, BoardFault
from agyd.board.model import launch_requests, prompts, replies
from agyd.board.model.blame import blame_for, failure_of
from agyd.board.model.events.authoring import ReviewApproved, ReviewFailed, ReviewRejected, ReviewStarted
from agyd.board.model.events.resources import WorkerSeen
from agyd.board.model.states import Reviewing
from agyd.board.model.task import WorkerRef
from agyd.board.turn_follower import TurnFollower
from agyd.core.threads import in_thread
from agyd.protocol.errors import BadInput, Conflict
from agyd.protocol.workers import Turn
from agyd.text import clip, one_line

_REVIEW_BYTES = 8000


class Review:
    """The reviewing step of one task. Each review has a new worker, on this machine, in a copy of the work."""

    def __init__(self, context: BoardContext, id: str) -> None:
        self._context = context
        self._store = context.store
        self._id = id

    async def advance(self, step: Reviewing) -> None:
        """Start the review, or follow the one that is running until there is news."""
        reviewer = self._store.tasks[self._id].workers.reviewer
        if step.turn and reviewer:
            await self._follow(reviewer, step.turn, was_reminded=step.was_reminded)
        elif not (agent := self._store.plan.options.review):  # The plan no longer asks for one.
            self._store.apply(self._id, ReviewApproved(""))
        elif self._context.budgets.enforce(self._id):
            await self._begin(agent)

    async def _begin(self, agent: str) -> None:
        context, store = self._context, self._store
        copy, work = context.review_copy(self._id), store.tasks[self._id].work or store.row.tip
        await context.release_worker(self._id, "reviewer")
        await in_thread(copy.replace_with, work)
        base = await context.start_of(store.tasks[self._id], work)
        patch = await in_thread(context.repository.patch, base, work)

        request = launch_requests.for_reviewer(store.row.name, store.plan, self._id, agent, copy.path)
        assigned = await context.ensure_worker(self._id, "reviewer", request)
        try:
            launched = await context.pool.launch(
                request, assigned.key, await context.caller(), context.confinement_of(copy.path)
            )
        except (BadInput, Conflict) as error:
            raise BoardFault(f"no reviewer could be launched for {self._id}: {error}") from None
        reviewer = replace(assigned, id=launched.id, name=launched.name)
        store.apply(self._id, WorkerSeen("reviewer", reviewer))

        latest = store.verifications(self._id)[-1:]
        warnings = [each.summary for verification in latest for each in verification.evidence if each.is_warning]
        text = prompts.for_reviewer(store.plan, store.tasks[self._id], base, patch, warnings, store.history(self._id))
        await self._prompt(reviewer, text)

    async def _prompt(self, reviewer: WorkerRef, text: str, *, is_reminder: bool = False) -> None:
        caller = await self._context.caller()
        with self._store.transaction():
            turn = self._context.pool.prompt(reviewer, secrets.token_hex(16), text, caller)
            self._store.offer(self._id, ReviewStarted(turn, is_reminder))

    async def _follow(self, reviewer: WorkerRef, turn_id: int, *, was_reminded: bool) -> None:
        follower = TurnFollower(self._context, self._id, "reviewer")
        if (status := await follower.wait(functools.partial(self._context.pool.watch, reviewer), turn_id)) is None:
            return
        if status.is_busy:
            question = one_line(status.worker.question, 1000)
            self._store.offer(self._id, ReviewFailed(f"its reviewer gave no verdict, and asks: {question}"))
        elif turn := await follower.outcome_that_counts(status):
            await self._act_on(reviewer, turn, was_reminded=was_reminded)
            self._context.check_counted(self._id, status.worker)

    async def _act_on(self, reviewer: WorkerRef, turn: Turn, *, was_reminded: bool) -> None:
        store, review = self._store, clip(turn.reply, _REVIEW_BYTES)
        verdict = replies.approves(turn.reply) if turn.ok else None
        if verdict is True:
            store.offer(self._id, ReviewApproved(review))
        elif verdict is False:
            message = prompts.review_rejected(store.tasks[self._id].spec, review)
            store.offer(self._id, ReviewRejected(review, message, store.plan.options.attempts))
        elif was_reminded or blame_for(turn) != "nobody":
            store.offer(self._id, ReviewFailed(failure_of(turn) if turn.reason else "its reviewer gave no verdict"))
        elif self._context.budgets.enforce(self._id):
            await self._prompt(reviewer, prompts.ASK_FOR_VERDICT, is_reminder=True)
