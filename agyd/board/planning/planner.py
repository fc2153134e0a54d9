"""One conversation with a planner: its questions, its plan, and the faults that go back to it."""

import secrets
from collections.abc import Awaitable, Callable
from typing import NamedTuple

from msgspec.structs import replace

from agyd.board import reports
from agyd.board.interfaces import WorkerPool
from agyd.board.model.blame import blame_for, failure_of
from agyd.board.model.task import WorkerRef
from agyd.board.planning import drafts, judging, prompts
from agyd.board.planning.scratch import Scratch
from agyd.board.planning.trial import Base, Progress, try_plan
from agyd.board.turn_follower import outcome_of
from agyd.core.threads import in_thread
from agyd.git.checkouts import Checkout
from agyd.plans.criteria import criteria_in
from agyd.plans.model import Options, Plan, board_name
from agyd.protocol.errors import BadInput, Conflict
from agyd.protocol.planning import DraftPlan, Proposal
from agyd.protocol.spending import Spend
from agyd.protocol.workers import Launch, Worker
from agyd.text import one_line, plural

_MOST_REPLIES = 4  # The first plan, and three corrections.
_NO_PLAN = "Your reply had no plan."


class Asker(NamedTuple):
    """What the planner's conversation needs from the request that began it."""

    progress: Progress
    ask: Callable[[list[str]], Awaitable[list[str]]]
    load: Callable[[str], Awaitable[Plan]]  # Reads a plan as `board check` does, or raises `BadInput`.


class Planner:
    """Has a plan written in a clone of the repository, and has code judge each draft in another."""

    def __init__(
        self, request: DraftPlan, old: Plan | None, scratch: Scratch, base: Base, pool: WorkerPool, asker: Asker
    ) -> None:
        self._request = request
        self._old = old
        self._scratch = scratch
        self._base = base
        self._pool = pool
        self._asker = asker
        self._tokens_shown = 0

    async def propose(self, launch: Launch) -> Proposal:
        """Return the first plan that has no fault or, failing that, the last. Raise `Conflict` if there is none."""
        worker = await self._launch(launch)
        reply, proposal = await self._first_reply(worker), None
        for number in range(1, _MOST_REPLIES + 1):
            if text := drafts.plan_in(reply):
                proposal = await self._judge(text, launch.with_)
            faults = proposal.faults if text and proposal else [_NO_PLAN]
            if not faults or number == _MOST_REPLIES:
                break
            await self._asker.progress(f"Sending {plural(len(faults), 'fault')} back: {one_line(faults[0], 160)}")
            try:
                reply = await self._say(worker, prompts.with_faults(faults))
            except Conflict as error:
                if proposal is None:
                    raise
                proposal = replace(proposal, cautions=[*proposal.cautions, f"Its faults were not mended: {error}"])
                break
        if proposal is None:
            raise Conflict(f"the planner gave no plan. Say more of the goal. It said: {one_line(reply, 500)}")
        spent = self._pool.status(worker).worker
        text = drafts.with_faults(proposal.text, proposal.faults)
        return replace(proposal, text=text, **Spend.of(spent).as_fields())

    async def _launch(self, launch: Launch) -> WorkerRef:
        scratch = self._scratch
        copy = Checkout(scratch.repository, scratch.path("planner", "copy"))
        await in_thread(copy.replace_with, self._base.commit)
        worker = await self._pool.launch(
            replace(launch, cwd=copy.path), scratch.key, await scratch.caller(), scratch.confinement_of(copy.path)
        )
        await self._asker.progress(f"The worker {worker.name} is reading the repository. Ctrl-C stops it.")
        return worker

    async def _first_reply(self, worker: WorkerRef) -> str:
        """Give the planner its goal, and the user's answers if it has questions."""
        request = self._request
        if request.current is None:
            prompt = prompts.for_goal(request.text, may_ask=request.may_ask)
        else:
            prompt = prompts.for_revision(drafts.without_faults(request.current), request.text, may_ask=request.may_ask)
        reply = await self._say(worker, prompt)
        if drafts.plan_in(reply) or not (questions := drafts.questions_in(reply)):
            return reply
        answers = await self._asker.ask(questions) if request.may_ask else [""] * len(questions)
        return await self._say(worker, prompts.with_answers(questions, answers))

    async def _say(self, worker: WorkerRef, text: str) -> str:
        """Return the planner's reply to a prompt, or raise `Conflict` if its turn fails."""

        async def on_change(now: Worker) -> None:
            if now.standing == "quota":
                raise Conflict(f"{now.name} is {now.note}. Try again then, or choose another agent with --with.")
            if now.tokens > self._tokens_shown:
                self._tokens_shown = now.tokens
                doing = f", {one_line(now.tool, 100)}" if now.tool else ""
                await self._asker.progress(f"Planning: {now.tokens:,} tokens{doing}")

        id = self._pool.prompt(worker, secrets.token_hex(16), text, await self._scratch.caller())
        turn = await outcome_of(self._pool, worker, id, on_change)
        await self._pool.end_commands(worker)  # A server of its own could answer for the gate.
        if turn.reason == "budget_exceeded":
            raise Conflict("the planner has used up its budget. Give it more with --budget.")
        if blame_for(turn) != "nobody":
            raise Conflict(f"{failure_of(turn)}. Check that `{turn.agent}` works, and try again.")
        return turn.reply

    async def _judge(self, text: str, agent: str) -> Proposal:
        asked = self._old.options if self._old else Options(with_=agent, accept=agent)
        if self._request.current is None:
            text = drafts.with_options(text, {"accept": agent} | ({} if agent == Options().with_ else {"with": agent}))
        text = drafts.closing(text, self._request.closes)
        try:
            plan = await self._asker.load(text)
        except BadInput as error:
            return Proposal(text, str(error).splitlines(), [], [], None)
        trial = await try_plan(self._scratch, plan, self._base, self._asker.progress)
        faults, cautions = judging.faults_in(plan, trial, self._old), judging.cautions_about(plan, asked, self._old)
        outline = replace(reports.outline(board_name(self._request.plan), plan, {}), trial=trial)
        return Proposal(text, faults, cautions, criteria_in(plan.brief), outline)
