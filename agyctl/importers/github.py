"""Reads the JSON of `gh issue list`. Issues run side by side, unless one says that it depends on another."""

import re
from pathlib import Path

import msgspec

from agyctl.importers.reading import load_json, shaped, status_of
from agyd.plans.markdown import lines_of, text_of
from agyd.plans.task_list import Task, TaskList, paragraphs, titled

_DEFAULT_LIMIT = 30  # Of `gh issue list`.
_NOT_READY = ("blocked", "wontfix", "duplicate", "invalid", "question")
_REFERENCES = r"\b[\s:*_]*((?:(?:issues?|and|\[[ x]]|[\s,&*-])*+(?:#|https://\S{1,200}/issues/)\d+)+)"
_DEPENDS = re.compile(rf"(?<!not )\b(?:depends on|blocked by|requires|needs|after|dependencies){_REFERENCES}", re.I)
_BLOCKS = re.compile(rf"\bblocks{_REFERENCES}", re.I)


class _Label(msgspec.Struct):
    name: str


class _Comment(msgspec.Struct):
    body: str = ""


class _Reference(msgspec.Struct):
    number: int


class _Page(msgspec.Struct):
    nodes: list[_Reference] = []


class _Issue(msgspec.Struct, rename="camel"):
    number: int
    title: str
    body: str | None = None
    state: str = "open"
    url: str = ""
    labels: list[_Label | str] = []
    comments: list[_Comment] | int = 0  # GitHub's own API gives only their number.
    blocked_by: list[_Reference] | _Page = []


def read(text: str, path: Path) -> TaskList:
    """Read the issues, oldest first."""
    whole = load_json(text, path)
    issues = shaped(whole if isinstance(whole, list) else [whole], list[_Issue], path)
    tasks = {issue.number: _task(issue) for issue in sorted(issues, key=lambda issue: issue.number)}
    notes = []
    if all(issue.body is None for issue in issues):
        notes.append("The issues have only titles. List them with `--json number,title,body,state`.")
    if len(issues) == _DEFAULT_LIMIT:
        notes.append(f"`gh issue list` stops at {_DEFAULT_LIMIT} issues. If there are more, give it --limit.")
    return TaskList(linked(tasks, {issue.number: issue.body or "" for issue in issues}), notes=notes)


def linked(tasks: dict[int, Task], texts: dict[int, str]) -> list[Task]:
    """Return the tasks, each waiting also for the issues whose texts say that they block it. Both are by number."""
    for number, text in texts.items():
        for blocked in filter(None, map(tasks.get, _numbers(_BLOCKS, text))):
            blocked.after.append(f"issue-{number}")
    return list(tasks.values())


def awaited_in(text: str) -> list[int]:
    """Return the issues that an issue's text says that it waits for."""
    return _numbers(_DEPENDS, text)


def task_of(number: int, title: str, body: str, blockers: list[int], labels: list[str], done: bool = False) -> Task:
    """Return the task for an issue. It is manual if a label says that the issue is not ready."""
    doubts = [each for each in map(status_of, labels) if each in _NOT_READY and not (each == "blocked" and blockers)]
    manual = f"it is labelled {doubts[0]}" if doubts else ""
    return Task(f"issue-{number}", title, body, [f"issue-{each}" for each in blockers], done, manual)


def _numbers(pattern: re.Pattern[str], text: str) -> list[int]:
    prose = text_of(line for line in lines_of(text) if not line.is_code)
    return [int(number) for found in pattern.findall(prose) for number in re.findall(r"(?:#|issues/)(\d{1,9})", found)]


def _task(issue: _Issue) -> Task:
    comments = [each.body for each in issue.comments] if isinstance(issue.comments, list) else []
    body = paragraphs(text_of(lines_of(issue.body or "")), *(titled("Comment", each) for each in comments), issue.url)
    blockers = issue.blocked_by.nodes if isinstance(issue.blocked_by, _Page) else issue.blocked_by
    after = [*(each.number for each in blockers), *awaited_in(issue.body or "")]
    labels = [each if isinstance(each, str) else each.name for each in issue.labels]
    return task_of(issue.number, issue.title, body, after, labels, done=status_of(issue.state) != "open")
