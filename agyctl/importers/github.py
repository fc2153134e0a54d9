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
    for issue in issues:
        for blocked in filter(None, map(tasks.get, _numbers(_BLOCKS, issue))):
            blocked.after.append(f"issue-{issue.number}")
    notes = []
    if all(issue.body is None for issue in issues):
        notes.append("The issues have only titles. List them with `--json number,title,body,state`.")
    if len(issues) == _DEFAULT_LIMIT:
        notes.append(f"`gh issue list` stops at {_DEFAULT_LIMIT} issues. If there are more, give it --limit.")
    return TaskList(list(tasks.values()), notes=notes)


def _numbers(pattern: re.Pattern[str], issue: _Issue) -> list[int]:
    prose = text_of(line for line in lines_of(issue.body or "") if not line.is_code)
    return [int(number) for found in pattern.findall(prose) for number in re.findall(r"(?:#|issues/)(\d{1,9})", found)]


def _task(issue: _Issue) -> Task:
    comments = [each.body for each in issue.comments] if isinstance(issue.comments, list) else []
    body = paragraphs(text_of(lines_of(issue.body or "")), *(titled("Comment", each) for each in comments), issue.url)
    blockers = issue.blocked_by.nodes if isinstance(issue.blocked_by, _Page) else issue.blocked_by
    after = [f"issue-{number}" for number in (*(each.number for each in blockers), *_numbers(_DEPENDS, issue))]
    labels = [status_of(each if isinstance(each, str) else each.name) for each in issue.labels]
    doubts = [label for label in labels if label in _NOT_READY and not (label == "blocked" and after)]
    manual = f"it is labelled {doubts[0]}" if doubts else ""
    return Task(f"issue-{issue.number}", issue.title, body, after, status_of(issue.state) != "open", manual)
