"""The workers that a plan calls for. Pure."""

from msgspec.structs import replace

from agyd.board import prompts
from agyd.plans.model import Plan, TaskSpec, digest
from agyd.protocol.workers import Launch

REVIEW = "`review`"
_LONGEST_NAME = 60  # It leaves room for a number.


def author(board: str, plan: Plan, spec: TaskSpec, folder: str) -> Launch:
    agent, model = plan.agent_for(spec)
    return Launch(
        f"{board}-{spec.id}"[:_LONGEST_NAME],
        folder,
        model,
        with_=agent,
        brief=prompts.brief(plan),
        turn_timeout=plan.options.turn_timeout,
        roll_over=plan.options.roll_over,
    )


def reviewer(board: str, plan: Plan, id: str, agent: str, folder: str) -> Launch:
    name = f"{board}-{id}"[: _LONGEST_NAME - len("-review")]
    return Launch(f"{name}-review", folder, with_=agent, turn_timeout=plan.options.turn_timeout)


def terms_of(request: Launch) -> str:
    """When these change, a task's worker is replaced."""
    return digest(request.with_, request.model, request.brief, request.turn_timeout, request.roll_over)


def samples(plan: Plan) -> dict[str, Launch]:
    """One launch of each kind that it will need, by what calls for it. A budget needs an agent that counts tokens."""
    kinds = {(plan.agent_for(spec), bool(spec.budget)): spec for spec in reversed(plan.tasks) if not spec.manual}
    found = {
        f"task {spec.id}": replace(author("board", plan, spec, "."), budget=spec.budget or plan.options.budget)
        for spec in reversed(kinds.values())
    }
    if agent := plan.options.review:
        found[REVIEW] = replace(reviewer("board", plan, "any", agent, "."), budget=plan.options.budget)
    return found
