"""The commits in the merge queue, and which of them can still land. Pure."""

import dataclasses
from collections.abc import Mapping, Sequence

from agyd.board.model.states import Landing
from agyd.board.model.task import Task


@dataclasses.dataclass(eq=False)
class Candidate:
    """The commit that would land for one task. It is built on the candidates ahead of it, as if they had landed."""

    id: str  # Its task's.
    source: object  # What `source_of` said of its task when it was built.
    parent: str
    commit: str  # The parent itself, if it adds nothing.
    may_land: bool = True  # Once this is false, nothing is built on it.


def source_of(task: Task) -> object:
    """Return all that a task's candidate is built from and judged by, or None if the task is not landing."""
    if not isinstance(task.state, Landing):
        return None
    return task.work, task.spec.check, task.spec.hold, task.spec.changes_tests, task.state.request, task.state.queued_at


def next_parent(line: Sequence[Candidate], tip: str) -> str:
    """Return what the next candidate is built on: the tip as it will be if every candidate that may land does."""
    return next((each.commit for each in reversed(line) if each.may_land), tip)


def still_valid(line: Sequence[Candidate], tip: str, tasks: Mapping[str, Task]) -> list[Candidate]:
    """Return the candidates that are still wanted and are built on commits that can still land."""
    kept: list[Candidate] = []
    for each in line:
        if source_of(tasks[each.id]) == each.source and each.parent == next_parent(kept, tip):
            kept.append(each)
    return kept
