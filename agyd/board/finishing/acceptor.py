"""Having a fresh agent try the result against the plan's criteria, and adding a repair for each that is unmet."""

import secrets

from msgspec.structs import replace

from agyd.board.context import BoardContext, BoardFault
from agyd.board.model import acceptor_prompts, launch_requests, notices
from agyd.board.model.acceptance import Acceptance, Verdict, Visit, hash_of_work, verdicts_in
from agyd.board.model.blame import blame_for, failure_of
from agyd.board.model.task import WorkerRef
from agyd.board.store import BoardStore
from agyd.board.turn_follower import outcome_of
from agyd.board.verify.commands import run_afresh
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.plans.model import TaskSpec
from agyd.protocol.errors import BadInput, Conflict
from agyd.protocol.spending import Spend
from agyd.protocol.workers import Turn, Worker
from agyd.text import listed, one_line

_MOST_PROMPTS = 3


async def try_criteria(context: BoardContext) -> None:
    """Run a round of acceptance if all has landed and has not been tried. A restart picks its turn up again."""
    store = context.store
    if _has_only_merged_base(store):
        return
    work = hash_of_work(store.plan, store.tasks)
    if store.row.acceptance.is_due(store.plan, store.tasks) and store.row.acceptance.work != work:
        verdicts = await _Round(context, work).verdicts()
        _put(store, store.row.acceptance.with_verdicts(store.plan, work, verdicts))
    await dismiss(context)
    if store.row.acceptance.is_due(store.plan, store.tasks):
        with store.transaction():
            for unmet in store.row.acceptance.repairs_due(store.plan):
                _add_repair(store, unmet)
            _put(store, replace(store.row.acceptance, has_added_repairs=True))


def _has_only_merged_base(store: BoardStore) -> bool:
    """Return whether an ended board runs again for a sync that has needed no author, and so must spend nothing."""
    since = store.row.since or 0
    return store.row.is_reopened_by_sync and all((task.ended_at or 0) < since for task in store.tasks.values())


async def dismiss(context: BoardContext) -> None:
    """Stop the board's acceptor, if it has one, and remove its copy."""
    store, spent = context.store, Spend()
    if (visit := store.row.acceptance.visit) is None:
        return
    if launched := visit.worker if visit.worker.id else context.pool.find(visit.worker.key):
        await context.pool.stop(launched)
        spent = Spend.of(context.pool.status(launched).worker)
    await in_thread(_copy(context).remove)
    await context.remove_unused_homes()
    _put(store, replace(store.row.acceptance, visit=None, past_spend=store.row.acceptance.past_spend + spent))


def _copy(context: BoardContext) -> GateWorktree:
    return GateWorktree(context.repository, context.path("acceptor", "copy"))


def _put(store: BoardStore, acceptance: Acceptance) -> None:
    store.put_row(replace(store.row, acceptance=acceptance))


def _add_repair(store: BoardStore, unmet: list[Verdict]) -> None:
    plan, numbers = store.plan, [each.criterion for each in unmet]
    criteria = [each for each in store.criteria() if each.number in numbers]
    # With no gate, nothing else would be run on the repair.
    checks = (spec.check for spec in plan.tasks if spec.check and numbers[0] in spec.meets and not plan.options.gate)
    title, body = f"Meet this criterion: {one_line(criteria[0].text, 100)}", acceptor_prompts.for_repair(criteria)
    spec = TaskSpec(f"repair-{numbers[0]}", title, body, check=next(checks, None), meets=numbers)
    store.add_task(spec, f"the acceptor found criterion {listed(list(map(str, numbers)))} unmet")


class _Round:
    """One acceptor's try of one state of the work."""

    def __init__(self, context: BoardContext, work: str) -> None:
        self._context = context
        self._store = context.store
        self._work = work

    async def verdicts(self) -> list[Verdict]:
        """Return the acceptor's verdicts, or raise `BoardFault` if it gives none."""
        plan, visit = self._store.plan, self._store.row.acceptance.visit
        criteria = self._store.criteria()
        opening = acceptor_prompts.for_acceptor(plan, self._store.row.base, criteria)
        if not (visit and visit.turn and visit.work == self._work):
            await dismiss(self._context)
            visit = await self._prompt(await self._launch(), opening)
        while True:
            turn = await self._outcome(visit)
            try:
                return verdicts_in(turn.reply if turn.ok else "", len(criteria))
            except ValueError as error:
                problem = failure_of(turn) if turn.reason else one_line(str(error))
            if visit.prompts >= _MOST_PROMPTS or blame_for(turn) in ("machine", "person"):
                raise BoardFault(f"its acceptor gave no verdicts: {problem}.")
            visit = await self._prompt(visit, opening if turn.reason else acceptor_prompts.ask_again(problem))

    async def _launch(self) -> Visit:
        context, store, copy = self._context, self._store, _copy(self._context)
        self._check_budget()
        request = launch_requests.for_acceptor(store.row.name, store.plan, copy.path)
        visit = Visit(WorkerRef(0, request.name, key=secrets.token_hex(8)), self._work)
        _put(store, replace(store.row.acceptance, visit=visit))
        set_up = [("set-up", store.plan.options.setup)]
        if failure := (await run_afresh(context, copy, store.row.tip, set_up, "acceptor")).failure:
            raise BoardFault(f"for its acceptor, {failure.summary}. Its output is in {failure.result.log}.")
        try:
            worker = await context.pool.launch(
                request, visit.worker.key, await context.caller(), context.confinement_of(copy.path)
            )
        except (BadInput, Conflict) as error:
            raise BoardFault(f"no acceptor could be launched: {error}") from None
        return replace(visit, worker=worker)

    async def _prompt(self, visit: Visit, text: str) -> Visit:
        self._check_budget()
        caller = await self._context.caller()
        with self._store.transaction():
            turn = self._context.pool.prompt(visit.worker, secrets.token_hex(16), text, caller)
            visit = replace(visit, turn=turn, prompts=visit.prompts + 1)
            _put(self._store, replace(self._store.row.acceptance, visit=visit))
        return visit

    async def _outcome(self, visit: Visit) -> Turn:
        async def on_change(worker: Worker) -> None:
            self._check_budget()
            if why := self._context.budgets.why_uncounted(worker):
                raise BoardFault(why)

        try:
            turn = await outcome_of(self._context.pool, visit.worker, visit.turn, on_change)
        except Conflict as error:
            raise BoardFault(str(error)) from None
        self._context.note_refusals("the acceptor", turn.refused)
        return turn

    def _check_budget(self) -> None:
        if self._context.budgets.is_board_over():
            raise BoardFault(notices.over_budget(self._store.plan.options.budget))
