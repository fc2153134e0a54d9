"""A ralphex plan: tasks under third-level headings, done one after another."""

import re
from pathlib import Path

from agyd.plans.markdown import Line, lines_of, text_of
from agyd.plans.task_list import Task, TaskList, one_after_another

_TASK = re.compile(r"(?:Task|Iteration)\s+([^:]+):(.*)", re.I)
_ABOUT_BOXES = re.compile(r"\[[ xX]]")
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+(?:\[[ xX]]\s+)?(.*)")


def _task_heading(line: Line) -> re.Match[str] | None:
    return _TASK.match(line.heading) if line.level == 3 else None


def recognises(lines: list[Line]) -> bool:
    return any(map(_task_heading, lines))


def read(text: str, path: Path) -> TaskList:
    shared: list[Line] = []
    sections: list[tuple[re.Match[str], list[Line]]] = []
    current = shared
    for line in lines_of(text):
        if heading := _task_heading(line):
            sections.append((heading, current := []))
            continue
        if line.level in (1, 2):
            current = shared
        current.append(line)
    tasks = [Task(f"task-{each[1].strip()}", each[2], text_of(body), done=_is_done(body)) for each, body in sections]
    one_after_another(tasks)
    return TaskList(tasks, text_of(shared), _validation_commands(shared))


def _is_done(body: list[Line]) -> bool:
    boxes = [line.box for line in body if line.box]
    counted = [box for box in boxes if box.ticked or not _ABOUT_BOXES.search(box.text)]
    return bool(counted) and all(box.ticked for box in counted)


def _validation_commands(lines: list[Line]) -> list[str]:
    """A list item's code span, or the whole item if it has none; and the lines of a code fence."""
    commands: list[str] = []
    inside = False
    for line in lines:
        text = line.text.strip()
        if line.level:
            inside = line.heading.lower().startswith("validation commands")
        elif inside and line.is_code and text and not text.startswith(("```", "~~~", "#")):
            continued = commands.pop().removesuffix("\\") if commands and commands[-1].endswith("\\") else ""
            commands.append(continued + text.removeprefix("$ "))
        elif inside and not line.is_comment and (item := _ITEM.match(text)):
            commands.append(code[1] if (code := re.search(r"`([^`]+)`", item[1])) else item[1])
    return commands
