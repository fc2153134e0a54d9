"""The candidates in the merge queue: which still count, and what becomes of one that fails. Pure."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

from msgspec.structs import replace

from agyd.board import prompts, rules
from agyd.board.diffs import listed
from agyd.board.records import Task
from agyd.board.seams import Failure


class Rejection(NamedTuple):
    """Why no commit could be built for a task."""

    kind: Literal["conflict", "no_change", "protected", "unmergeable"]
    details: list[str]


class Candidate(NamedTuple):
    id: str
    terms: object  # What it was built from and is tested by.
    parent: str
    commit: str  # The parent itself, if it adds nothing.
    passed: bool | None = None
    rejection: Rejection | None = None

    @property
    def is_decided(self) -> bool:
        return self.passed is not None

    def rejected(self, rejection: Rejection) -> "Candidate":
        return self._replace(passed=False, rejection=rejection)


def terms_of(task: Task) -> object:
    return task.work, task.spec.check, task.reverting, task.queued_at


def end_of(line: Sequence[Candidate], tip: str) -> str:
    """What the next candidate is built on: the tip as it will be if all that have not failed land."""
    return next((each.commit for each in reversed(line) if each.passed is not False), tip)


def sound(line: Sequence[Candidate], tip: str, tasks: rules.Tasks) -> list[Candidate]:
    """Less those that are no longer wanted, and those that were built on one that will not land."""
    kept: list[Candidate] = []
    for each in line:
        task = tasks[each.id]
        if task.state == "landing" and terms_of(task) == each.terms and each.parent == end_of(kept, tip):
            kept.append(each)
    return kept


def turned_away(task: Task, why: Rejection | Failure, parent: str, limit: int, now: float) -> Task:
    if isinstance(why, Failure):
        task = replace(task, log=why.result.log)
        return rules.sent_back(task, prompts.summary(why), prompts.failed(task, why), limit, now)
    match why.kind:
        case "no_change":
            return rules.unchanged(task, now)
        case "protected":
            return rules.trespassed(task, why.details, parent, now)
        case "conflict":
            reason = f"it conflicts with what has landed, in {listed(why.details)}"
            return rules.sent_back(task, reason, prompts.conflicted(task.spec, why.details), limit, now)
    reason = f"git cannot merge it: {why.details[0]}"
    return (
        rules.sent_back(task, reason, "", limit, now) if task.reverting else rules.parked(task, "trouble", reason, now)
    )
