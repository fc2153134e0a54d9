"""The requests that come before a board: checking a plan, trying it, and having one written."""

import contextlib
import secrets

import anyio
import anyio.abc
from anyio.streams.memory import MemoryObjectSendStream
from msgspec.structs import replace

from agyd.board import confining, plan_loading, reports
from agyd.board.interfaces import OtherHosts, WorkerPool
from agyd.board.model.board import branch_of
from agyd.board.planning import scratch
from agyd.board.planning.planner import Asker, Planner
from agyd.board.planning.trial import Base, Progress, try_plan
from agyd.core.calls import Call
from agyd.core.environments import inherited_from
from agyd.core.paths import Paths
from agyd.core.threads import in_thread
from agyd.git import repository
from agyd.git.runner import root_of
from agyd.ledger import Ledger
from agyd.plans.model import Options, Plan, board_name
from agyd.protocol.base import Note, check_message
from agyd.protocol.board import CheckPlan, PlanOutline
from agyd.protocol.errors import BadInput, Conflict, NotFound
from agyd.protocol.planning import DEFAULT_BUDGET, AnswerPlanner, DraftPlan, PlannerQuestions, Proposal
from agyd.protocol.workers import Launch


class Planning:
    """Answers the requests about plans that have no board yet. None of them outlives its caller."""

    def __init__(
        self, ledger: Ledger, paths: Paths, pool: WorkerPool, hosts: OtherHosts, tasks: anyio.abc.TaskGroup
    ) -> None:
        self._ledger = ledger
        self._paths = paths
        self._pool = pool
        self._hosts = hosts
        self._tasks = tasks
        self._waiting: dict[str, MemoryObjectSendStream[list[str]]] = {}  # For answers, by their questions' key.

    def start(self) -> None:
        """Clear away what an earlier daemon was in the middle of."""
        for left in scratch.left_over(self._paths, self._pool):
            self._tasks.start_soon(left.clear_after_crash)

    async def check(self, request: CheckPlan, call: Call) -> PlanOutline:
        plan = await plan_loading.load(request, call.caller, self._pool, self._hosts)
        plan, protected = await in_thread(plan_loading.with_protected_counts, plan, call.caller)
        outline = reports.outline(board_name(request.plan), plan, protected)
        if not request.trial:
            return outline
        clones, base = await self._prepare(request, plan, call)
        async with clones.opened(self._tasks):
            return replace(outline, trial=await try_plan(clones, plan, base, _progress_of(call)))

    async def draft(self, request: DraftPlan, call: Call) -> Proposal:
        if self._ledger.recall(call.id, bool):
            raise Conflict("the daemon restarted, so the planner was stopped. Run the command again.")
        if self._pool.belongs_to_a_board(call.session):
            raise Conflict("a board's worker cannot start a planner. Ask with `agyctl send user 'your question?'`.")
        if not request.text.strip():
            raise BadInput("the goal is empty. Give some text, `-` for stdin, or --file.")
        check_message(request.text)
        check = CheckPlan(request.plan, unconfined=request.unconfined)

        async def load(text: str) -> Plan:
            return await plan_loading.load(replace(check, text=text), call.caller, self._pool, self._hosts)

        old = None
        with contextlib.suppress(BadInput):  # The revision may be meant to mend it.
            old = await load(request.current) if request.current else None
        launch = await self._launch_for(request, old.options if old else Options(), call)
        # What is allowed comes from the user's own plan, and never from a draft.
        clones, base = await self._prepare(check, old or Plan(Options(), "", []), call)
        await self._ledger.accept(call.id, bool, lambda: True)
        async with clones.opened(self._tasks):
            asker = Asker(_progress_of(call), lambda questions: self._ask(questions, call), load)
            return await Planner(request, old, clones, base, self._pool, asker).propose(launch)

    async def answer(self, request: AnswerPlanner, call: Call) -> Note:
        if (waiting := self._waiting.pop(request.key, None)) is None:
            raise NotFound("no planner is waiting for these answers. Run `agyctl board plan` again.")
        waiting.send_nowait(request.answers)
        return Note("The planner has your answers.")

    async def _ask(self, questions: list[str], call: Call) -> list[str]:
        key = secrets.token_hex(8)
        sender, receiver = anyio.create_memory_object_stream[list[str]](1)
        with sender, receiver:
            self._waiting[key] = sender
            try:
                await call.emit(PlannerQuestions(key, questions), interim=True)
                return [*await receiver.receive(), *[""] * len(questions)][: len(questions)]
            finally:
                self._waiting.pop(key, None)

    async def _launch_for(self, request: DraftPlan, options: Options, call: Call) -> Launch:
        """Return the planner's launch. It has the default budget, unless its agent cannot count tokens."""
        launch = Launch("planner", ".", request.model, budget=request.budget, with_=request.with_ or options.with_)
        await self._pool.validate(launch, call.caller)
        with contextlib.suppress(BadInput):
            await self._pool.validate(limited := replace(launch, budget=request.budget or DEFAULT_BUDGET), None)
            return limited
        return launch

    async def _prepare(self, request: CheckPlan, plan: Plan, call: Call) -> tuple[scratch.Scratch, Base]:
        """Find where the plan would be run, and what it would be allowed there."""
        caller, file = call.caller, str(call.caller.path(request.plan))
        branch = branch_of(board_name(request.plan))
        start = await in_thread(repository.start_from, caller.cwd, caller.env, file, branch, plan.options.base, False)
        allowed = await confining.allowed_for(request, plan, caller, self._pool, self._paths, start.top)
        clones = scratch.Scratch(
            self._paths, self._pool, secrets.token_hex(4), start.top, inherited_from(caller), allowed
        )
        return clones, Base(start.head, str(root_of(caller.cwd) or start.top), file)


def _progress_of(call: Call) -> Progress:
    return lambda text: call.emit(Note(text), interim=True)
