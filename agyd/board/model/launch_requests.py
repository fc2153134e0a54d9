"""The workers that a plan calls for, and what their folders need."""

from msgspec.structs import replace

from agyd.board.model import prompts
from agyd.board.model.task import Task
from agyd.plans.model import Plan, TaskSpec, digest
from agyd.protocol.confinement import Widening
from agyd.protocol.sites import FolderOptions
from agyd.protocol.spending import Budget
from agyd.protocol.workers import Launch
from agyd.text import parse_percentage

REVIEW, ACCEPT = "`review`", "`accept`"
ALWAYS_HERE = (REVIEW, ACCEPT)  # Only authors work on other hosts.
_LONGEST_NAME = 60  # It leaves room for a number.


def for_author(board: str, plan: Plan, task: Task) -> Launch:
    """Return the launch of a task's author. Its workspace fills in the folder."""
    spec, briefing = task.spec, task.briefing
    agent, model = plan.agent_for(spec)
    resumes = briefing.resumes and briefing.agent == agent.partition(",")[0].strip()
    request = Launch(
        f"{board}-{spec.id}"[:_LONGEST_NAME],
        ".",
        model,
        plan.options.effort if agent == plan.options.with_ else None,
        conversation=briefing.conversation if resumes else None,
        with_=agent,
        brief=prompts.brief(plan),
        turn_timeout=plan.options.turn_timeout,
        roll_over=plan.options.roll_over,
        allow_benchmark_edits=task.may_edit_benchmarks,
    )
    return within_reserve(plan, request)


def for_reviewer(board: str, plan: Plan, id: str, agent: str, folder: str) -> Launch:
    """Return the launch of a task's reviewer."""
    name = f"{board}-{id}"[: _LONGEST_NAME - len("-review")]
    model, effort = plan.options.review_model, plan.options.review_effort
    request = Launch(f"{name}-review", folder, model, effort, with_=agent, turn_timeout=plan.options.turn_timeout)
    return within_reserve(plan, request)


def within_reserve(plan: Plan, request: Launch) -> Launch:
    """Return the launch with the plan's limits on quota, which every worker of a board is given."""
    return replace(request, reserve=parse_percentage(plan.options.reserve), overage=plan.options.overage)


def for_acceptor(board: str, plan: Plan, folder: str) -> Launch:
    """Return the launch of the agent that tries the plan's criteria."""
    agent = plan.options.accept or plan.options.with_
    request = Launch(f"{board}-acceptor", folder, with_=agent, turn_timeout=plan.options.turn_timeout)
    return within_reserve(plan, request)


def folder_options(plan: Plan, *, is_confined: bool) -> FolderOptions:
    """Return the plan's options that reach an author's folder, on whichever host that is."""
    return FolderOptions(plan.options.setup, plan.options.check_timeout, plan.options.widening if is_confined else None)


def hash_of(request: Launch, allowed: Widening | None = None) -> str:
    """Return a hash of what a worker was launched with. When it changes, the worker is replaced."""
    facts = request.with_, request.model, request.brief, request.turn_timeout, request.roll_over
    rights = [*([] if allowed is None else [allowed]), *(["benchmarks"] if request.allow_benchmark_edits else [])]
    limits = request.effort, request.reserve, request.overage
    return digest(*facts, *rights, *(limits if any(limits) else ()))  # The defaults add nothing, so stored hashes hold.


def samples(plan: Plan) -> dict[str, Launch]:
    """Return one launch of each kind that the plan will need, by what calls for it, so that each can be validated."""
    kinds: dict[object, TaskSpec] = {}
    for spec in plan.tasks:
        if not spec.manual:
            kinds.setdefault((plan.agent_for(spec), type(spec.budget)), spec)
    found = {
        f"task {spec.id}": _with_budget(for_author("board", plan, Task(spec)), spec.budget, plan.options.budget)
        for spec in kinds.values()
    }
    if agent := plan.options.review:
        budgets = plan.options.budget, *(spec.budget for spec in kinds.values())
        found[REVIEW] = _with_budget(for_reviewer("board", plan, "any", agent, "."), *budgets)
    if plan.options.accept:
        found[ACCEPT] = _with_budget(for_acceptor("board", plan, "."), plan.options.budget)
    return found


def _with_budget(sample: Launch, *budgets: Budget | None) -> Launch:
    """Give a sample the budget that is hardest to keep, so that it is refused if that cannot be done.

    Real launches have none, since the board enforces budgets itself.
    """
    return replace(sample, budget=max(filter(None, budgets), key=lambda each: isinstance(each, str), default=None))
