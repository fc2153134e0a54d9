"""What a board knows of its plan's criteria. It is stored as JSON, so a new field needs a default."""

from collections.abc import Mapping
from typing import Literal

import msgspec
from msgspec.structs import replace

from agyd.board.model.replies import tagged
from agyd.board.model.states import Dropped, Landed
from agyd.board.model.task import Task, WorkerRef
from agyd.core.credentials import hidden
from agyd.plans.criteria import criteria_in
from agyd.plans.model import Plan, digest
from agyd.protocol.board import Criterion
from agyd.protocol.spending import Spend
from agyd.text import one_line

_LONGEST_EVIDENCE = 1500


class Verdict(msgspec.Struct, frozen=True, omit_defaults=True):
    """What an acceptor says of one criterion."""

    criterion: int
    verdict: Literal["met", "unmet", "untried"]
    evidence: str
    same_fault_as: int | None = None


class Visit(msgspec.Struct, frozen=True, omit_defaults=True):
    """An acceptor that has been assigned, and how far it has got."""

    worker: WorkerRef
    work: str  # A hash of what it is trying.
    turn: int = 0
    prompts: int = 0


class Acceptance(msgspec.Struct, frozen=True, omit_defaults=True):
    """The acceptor that is at work, and the verdicts of the last one that finished."""

    visit: Visit | None = None
    past_spend: Spend = Spend()
    criteria_hash: str = ""  # The criteria that the rest is about.
    work: str = ""  # A hash of the work that the verdicts are about.
    verdicts: list[Verdict] = []
    rounds: int = 0
    has_added_repairs: bool = False  # For these verdicts.

    def with_verdicts(self, plan: Plan, work: str, verdicts: list[Verdict]) -> "Acceptance":
        """Return the record at the end of a round. Other criteria begin the count of rounds again."""
        criteria_hash = digest(criteria_in(plan.brief))
        rounds = 1 + self.rounds * (criteria_hash == self.criteria_hash)
        return replace(
            self, criteria_hash=criteria_hash, work=work, verdicts=verdicts, rounds=rounds, has_added_repairs=False
        )

    def run_again(self) -> "Acceptance":
        """Return the record once the plan is run again, when what could not be tried gets another chance."""
        return replace(self, work="") if any(each.verdict == "untried" for each in self.verdicts) else self

    def repairs_due(self, plan: Plan) -> list[list[Verdict]]:
        """Return the unmet verdicts, one list for each fault, if a round is left in which to try their repairs."""
        if self.has_added_repairs or self.rounds >= plan.options.accept_rounds:
            return []
        first_of: dict[int | None, int] = {}
        faults: dict[int, list[Verdict]] = {}
        for each in (each for each in self.verdicts if each.verdict == "unmet"):
            first_of[each.criterion] = first_of.get(each.same_fault_as, each.criterion)
            faults.setdefault(first_of[each.criterion], []).append(each)
        return list(faults.values())

    def is_due(self, plan: Plan, tasks: Mapping[str, Task]) -> bool:
        """Return whether all has landed, and there is a round to run or a repair to add."""
        settled = (
            isinstance(task.state, Landed) or task.removed or (task.added and isinstance(task.state, Dropped))
            for task in tasks.values()
        )
        if not (plan.options.accept and all(settled)):
            return False
        return self.work != hash_of_work(plan, tasks) or bool(self.repairs_due(plan))

    def criteria(self, plan: Plan, tasks: Mapping[str, Task]) -> list[Criterion]:
        """Return each criterion with its verdict. One that was met is pending again once the work has changed."""
        if not plan.options.accept:
            return []
        texts, is_current = criteria_in(plan.brief), self.work == hash_of_work(plan, tasks)
        verdicts = {each.criterion: each for each in self.verdicts if self.criteria_hash == digest(texts)}
        found = []
        for number, text in enumerate(texts, 1):
            owners = [task.id for task in tasks.values() if number in task.spec.meets and not task.removed]
            if (said := verdicts.get(number)) and (is_current or said.verdict == "unmet"):
                found.append(Criterion(number, text, said.verdict, said.evidence, owners))
            else:
                found.append(Criterion(number, text, tasks=owners))
        return found


def hash_of_work(plan: Plan, tasks: Mapping[str, Task]) -> str:
    """Return a hash that changes with the criteria, and whenever a task lands or is reverted."""
    landed = sorted((task.id, task.commits) for task in tasks.values() if task.is_on_branch)
    return digest(criteria_in(plan.brief), landed)


def verdicts_in(reply: str, count: int) -> list[Verdict]:
    """Read one verdict for each of `count` criteria, or raise a `ValueError` that says what is wrong."""
    if not (text := tagged(reply, "verdicts")):
        raise ValueError("there is no list between `<verdicts>` and `</verdicts>`")
    verdicts = sorted(msgspec.json.decode(text, type=list[Verdict], strict=False), key=lambda each: each.criterion)
    if [each.criterion for each in verdicts] != list(range(1, count + 1)):
        raise ValueError(f"there must be one for each criterion, from 1 to {count}")
    if bare := [each.criterion for each in verdicts if not each.evidence.strip()]:
        raise ValueError(f"criterion {bare[0]} has no evidence")
    return [replace(each, evidence=one_line(hidden(each.evidence), _LONGEST_EVIDENCE)) for each in verdicts]
