"""Reads Beads' issues.jsonl, a graph of issues, of which epics only hold others."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import msgspec

from agyctl.importers.reading import Priority, load_json, shaped, status_of
from agyd.plans.task_list import Task, TaskList, paragraphs, titled

_CONTAINERS = ("epic", "molecule")
_NOT_WORK = ("message", "event")
_BLOCKING = ("blocks", "waits-for", "conditional-blocks")


class _Edge(msgspec.Struct):
    depends_on_id: str
    type: str = "blocks"


class _Issue(msgspec.Struct):
    id: str
    title: str = ""
    status: str = "open"
    priority: Priority = 2
    issue_type: str = "task"
    description: str = ""
    design: str = ""
    acceptance_criteria: str = ""
    notes: str = ""
    dependencies: list[_Edge] = []

    def __post_init__(self) -> None:
        self.status, self.issue_type = status_of(self.status), status_of(self.issue_type)

    @property
    def is_open(self) -> bool:
        return self.status not in ("closed", "tombstone")

    def edges(self, *types: str) -> list[str]:
        return [edge.depends_on_id for edge in self.dependencies if status_of(edge.type) in types]


def read(text: str, path: Path) -> TaskList:
    records = [(at, load_json(line, path, at)) for at, line in enumerate(text.split("\n"), 1) if line.strip()]
    issues = [
        shaped(record, _Issue, f"{path}:{at}")
        for at, record in records
        if not isinstance(record, dict) or record.get("_type", "issue") == "issue"
    ]
    return _Graph(issues).task_list()


class _Graph:
    """Turns issues into tasks, giving each the blockers of the epics that hold it."""

    def __init__(self, issues: list[_Issue]) -> None:
        self._issues = sorted(issues, key=lambda issue: issue.priority)
        self._named = {issue.id: issue for issue in issues}
        self._children: dict[str, list[_Issue]] = defaultdict(list)
        for issue in self._issues:
            for parent in issue.edges("parent-child"):
                self._children[parent].append(issue)

    def task_list(self) -> TaskList:
        live = [issue for issue in self._issues if issue.is_open]
        work = [issue for issue in live if issue.issue_type not in (*_CONTAINERS, *_NOT_WORK, "gate")]
        tasks = [self._task(issue) for issue in work]
        awaited = {id for task in tasks for id in task.after}
        tasks += [self._task(issue) for issue in live if issue.issue_type == "gate" and issue.id in awaited]
        finished = [Task(issue.id, issue.title, done=True) for issue in self._issues if issue.status == "closed"]
        empty = [issue.id for issue in live if issue.issue_type in _CONTAINERS and not self._children[issue.id]]
        return TaskList(
            [*tasks, *finished], notes=[f"{id} is an epic with no tasks, so it is left out." for id in empty]
        )

    def _task(self, issue: _Issue) -> Task:
        _, *parents = line = self._with_ancestors(issue)
        after = [id for each in line for id in self._blockers(each) if id != issue.id]
        body = paragraphs(
            issue.description,
            titled("Design", issue.design),
            titled("Acceptance criteria", issue.acceptance_criteria),
            titled("Notes", issue.notes),
            *(titled(f"Part of {each.id}", paragraphs(each.title, each.description)) for each in parents[:1]),
        )
        return Task(issue.id, issue.title, body, after, manual=_why_manual(issue, parents, after))

    def _with_ancestors(self, issue: _Issue) -> list[_Issue]:
        found = [issue]
        for each in found:
            parents = filter(None, map(self._named.get, each.edges("parent-child")))
            found += [parent for parent in parents if parent not in found]
        return found

    def _blockers(self, issue: _Issue) -> Iterator[str]:
        """Yield what an issue waits for. To wait for a container is to wait for its contents and its blockers."""
        spawned = [child.id for id in issue.edges("waits-for") for child in self._children[id]]
        pending, seen = [*issue.edges(*_BLOCKING), *spawned], set()
        for id in pending:
            if id in seen:
                continue
            seen.add(id)
            if (blocker := self._named.get(id)) is None:
                yield id
            elif blocker.is_open and blocker.issue_type in _CONTAINERS:
                pending += [*blocker.edges(*_BLOCKING), *(child.id for child in self._children[id])]
            elif blocker.is_open and blocker.issue_type not in _NOT_WORK:
                yield id


def _why_manual(issue: _Issue, parents: list[_Issue], after: list[str]) -> str:
    if issue.issue_type == "gate":
        return "it is a gate"
    if failing := issue.edges("conditional-blocks"):
        return f"it is to run only if {failing[0]} fails"
    if issue.status in ("deferred", "pinned") or (issue.status == "blocked" and not after):
        return f"it is {issue.status}"
    return next((f"it is part of {each.id}, which is deferred" for each in parents if each.status == "deferred"), "")
