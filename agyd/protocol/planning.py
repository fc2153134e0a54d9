"""These requests and replies are about having a planner write a plan."""

from agyd.protocol.base import Access, Note, Reply, Request
from agyd.protocol.board import PlanOutline
from agyd.protocol.spending import Budget

MOST_QUESTIONS = 5
DEFAULT_BUDGET = 3_000_000  # Tokens.


class Proposal(Reply, frozen=True):
    """A plan as a planner left it, and what code has found in it. Nothing has been saved or started."""

    text: str
    faults: list[str]  # It is ready to run if there are none.
    cautions: list[str]  # What it would allow, or sets, that the user did not ask for.
    criteria: list[str]
    outline: PlanOutline | None  # With its trial. None if it cannot be read.
    tokens: int = 0
    cost_usd: float | None = None  # At the API's prices. None if any of it is unknown.
    known_cost_usd: float = 0  # The part that is known.


class PlannerQuestions(Reply, frozen=True):
    """Progress that the planner waits on, until `AnswerPlanner` is called with this key."""

    key: str
    questions: list[str]


class DraftPlan(Request[Proposal], frozen=True):
    """Have a planner write a plan for a goal, and try that plan. The planner is stopped if the caller goes."""

    text: str  # The goal or, with `current`, the change that is wanted.
    plan: str = "plan.md"  # The path at which the caller will save it.
    current: str | None = None  # The text of a plan to revise.
    with_: str | None = None  # By default the plan's agent, or agy.
    model: str | None = None
    budget: Budget | None = None
    may_ask: bool = False  # The caller will answer `PlannerQuestions`.
    unconfined: bool = False
    closes: list[int] = []  # The issues that the goal comes from. The plan's pull request will close them.

    access = Access(confined="no")


class AnswerPlanner(Request[Note], frozen=True):
    """Answer a planner's questions, in their order. An empty answer leaves the choice to the planner."""

    key: str
    answers: list[str]

    access = Access(confined="no")
