"""Reads any Markdown task list, such as ralphex's, Kiro's, OpenSpec's or a plain checklist.

What counts as a task is the first of these that the file has:

1. A heading such as `## Task 2`. Deeper headings are its parts.
2. A checkbox, with those nested or numbered below it. Boxes numbered 2.1 and 2.2 with no box 2 belong to their heading.
3. A numbered heading.
4. An item of a list.

All other text goes in the brief, and a note names any of it that looks like work.
"""

import dataclasses
import itertools
import re
from pathlib import Path

from agyd.plans.markdown import Line, lines_of, open_boxes_note, text_of
from agyd.plans.task_list import Task, TaskList, one_after_another, paragraphs
from agyd.protocol.errors import BadInput
from agyd.text import one_line

_TASK_HEADING = re.compile(
    r"(?:\[[ x]]|\W)*(?:Task|Iteration)[ -]#?(?P<number>[A-Z]{0,3}-?\d[\w.-]*?|[A-Z](?=:))(?:[\s:.)]*\s|[:.]?$|:)"
    r"[-\u2013\u2014\s]*(?P<title>.*)",
    re.I,
)
_NUMBERED = re.compile(
    r"[*_ ]*(?:(?:Step|Phase|Stage|Part|Milestone)\s+)?(?P<number>\d{1,4}(?:\.\d{1,4})*)(?:[.:)](?!\d)|\s|$)"
    r"[-\u2013\u2014*\s]*(?P<title>.*)",
    re.I,
)
_ITEM = re.compile(r"\s*(?:[-*+]|\d+[.)])\s+(?:\[[ xX]]\s+)?(.*)")
_MARKED_DONE = re.compile(r"\u2705|\[x]|^~~.*~~$|[(\[](done|completed?)[)\]]", re.I)
_ABOUT_BOXES = re.compile(r"\[[ xX]]")
_CHECKPOINT = re.compile(r"(final )?checkpoint\b", re.I)
_DEPENDS = re.compile(r"\b(?:depends on|blocked by|dependencies|after:)\W*((?:tasks?|and|[\d\s,.#&])+)", re.I)
_DO_YOUR_TASK = "Do all the steps of your task. Other workers do the other tasks, so leave the task list unedited."


@dataclasses.dataclass
class _Part:
    """Holds the lines of one task, from `start` up to `end`."""

    start: int
    end: int
    number: str
    title: str
    under: str = ""  # The heading of its section, if the list has several.


def read(text: str, path: Path) -> TaskList:
    """Read the list as tasks that run one after another."""
    lines = lines_of(text)
    parts = _under_task_headings(lines) or _from_boxes(lines)
    notes = []
    if not parts and (parts := _under_headings(lines, _NUMBERED) or _from_items(lines)):
        notes.append("The file has no checkboxes or `Task` headings, so check that each of these is a task.")
    if not parts:
        raise BadInput(
            f"{path} has no task list: no checkboxes, list items or `## Task 1` headings. "
            f"To have a plan written from its text, run `agyctl board plan --file {path}`."
        )
    in_tasks = {at for part in parts for at in range(part.start, part.end)}
    shared = {at: line for at, line in enumerate(lines) if at not in in_tasks}
    tasks = [_task(part, lines, place, notes) for place, part in enumerate(parts, 1)]
    tasks = _in_order(_with_checkpoints_joined(tasks, notes))
    notes += open_boxes_note(shared, "They are only in the brief, which every worker reads.")
    notes += _passed_over(shared, parts, lines)
    brief = paragraphs(text_of(_without_empty_headings(list(shared.values()))), _DO_YOUR_TASK)
    return TaskList(tasks, brief, _validation_commands(list(shared.values())), notes)


def has_task_headings(lines: list[Line]) -> bool:
    return any(_TASK_HEADING.match(line.heading) for line in lines)


def _section_end(lines: list[Line], start: int) -> int:
    """Return where the section under this heading ends, at the next heading that is no deeper."""
    return next((at for at in range(start + 1, len(lines)) if 0 < lines[at].level <= lines[start].level), len(lines))


def _under_headings(lines: list[Line], pattern: re.Pattern[str]) -> list[_Part]:
    parts: list[_Part] = []
    for at, line in enumerate(lines):
        if (not parts or at >= parts[-1].end) and (found := pattern.match(line.heading)):
            parts.append(_Part(at, _section_end(lines, at), found["number"], found["title"]))
    return parts


def _under_task_headings(lines: list[Line]) -> list[_Part]:
    """Find the `Task` headings. A section of open boxes among them is a task too, whatever it is called."""
    parts = _under_headings(lines, _TASK_HEADING)
    for part, following in list(itertools.pairwise(parts)):
        at = part.end
        while at < following.start and (end := _section_end(lines, at)) <= following.start:
            if any(line.box and not line.box.ticked for line in lines[at:end]):
                parts.append(_Part(at, end, f"{part.number}-extra", lines[at].heading))
            at = end
    return sorted(parts, key=lambda part: part.start)


def _item_end(lines: list[Line], start: int) -> int:
    """Return where a list item ends. It holds what is indented below it, and lines that only wrap."""
    for at in range(start + 1, len(lines)):
        line = lines[at]
        begins_another = line.box or _ITEM.match(line.text) or not lines[at - 1].text.strip()
        is_inner_code = line.is_code and lines[at - 1].is_code
        is_outside = line.text.strip() and line.indent <= lines[start].indent and not is_inner_code
        if line.level or (is_outside and begins_another):
            return at
    return len(lines)


def _from_boxes(lines: list[Line]) -> list[_Part]:
    parts: list[_Part] = []
    heading = None
    for at, line in enumerate(lines):
        heading = at if line.level else heading
        if not line.box or (parts and at < parts[-1].end):
            continue
        numbered = _NUMBERED.match(line.box.text)
        number, title = (numbered["number"], numbered["title"]) if numbered else ("", line.box.text)
        group = number.rpartition(".")[0]
        if group and parts and number.startswith(f"{parts[-1].number}."):
            parts[-1].end = _item_end(lines, at)
        elif group and heading is not None and _is_heading_of(lines[heading], group, parts, heading):
            named = _NUMBERED.match(lines[heading].heading)
            parts.append(_Part(heading, _section_end(lines, heading), group, named["title"] if named else group))
        else:
            under = lines[heading].heading if heading is not None else ""
            parts.append(_Part(at, _item_end(lines, at), number, title, under))
    if len({part.under for part in parts}) == 1:
        return [dataclasses.replace(part, under="") for part in parts]
    return parts


def _is_heading_of(heading: Line, number: str, parts: list[_Part], at: int) -> bool:
    """Return whether the heading has this number, and none of its section is in a task yet."""
    named = _NUMBERED.match(heading.heading)
    return bool(named and named["number"] == number) and not (parts and parts[-1].end > at)


def _from_items(lines: list[Line]) -> list[_Part]:
    """Take the items of the numbered lists, or of the other lists if there is none."""
    parts: list[_Part] = []
    for at, line in enumerate(lines):
        item = None if line.is_code or line.is_comment else _ITEM.match(line.text)
        if item and re.search(r"\w", item[1]) and not (parts and at < parts[-1].end):
            parts.append(_Part(at, _item_end(lines, at), "", item[1]))
    return [part for part in parts if lines[part.start].text.lstrip()[0].isdigit()] or parts


def _task(part: _Part, lines: list[Line], place: int, notes: list[str]) -> Task:
    first, *rest = lines[part.start : part.end]
    id = f"task-{part.number or place}"
    boxes = [line.box for line in (first, *rest) if line.box]
    still_open = [box for box in boxes if not box.ticked and not (first.level and _ABOUT_BOXES.search(box.text))]
    is_ticked = bool(first.box.ticked if first.box else _MARKED_DONE.search(first.heading or part.title))
    if is_ticked and still_open and all(box.is_optional for box in still_open):
        notes.append(f"{id} is ticked, so it is left out with its optional steps, which are open.")
        still_open = []
    elif is_ticked and still_open:
        notes.append(f"{id} is ticked but has open steps, so it is kept.")
    margin = min((line.indent for line in rest if line.text.strip()), default=0)
    body = text_of(line._replace(text=line.text.expandtabs(4)[margin:]) for line in rest)
    title = part.title.replace("**", "").strip()
    # The heading has room for only a short line, and its author must see all that the item says.
    body = paragraphs(f"Part of: {part.under}" if part.under else "", title if len(title) > 200 else "", body)
    is_done = not still_open and (is_ticked or any(box.ticked for box in boxes))
    return Task(id, one_line(title), body, done=is_done)


def _with_checkpoints_joined(tasks: list[Task], notes: list[str]) -> list[Task]:
    """Join each checkpoint with the open task before it, since by itself it would change nothing."""
    kept: list[Task] = []
    for task in tasks:
        if _CHECKPOINT.match(task.title) and not task.done and kept and not kept[-1].done:
            kept[-1].body = paragraphs(kept[-1].body, f"### Then: {task.title}", task.body)
            notes.append(f"{task.id} is a checkpoint, so it is the last step of {kept[-1].id}.")
        else:
            kept.append(task)
    return kept


def _in_order(tasks: list[Task]) -> list[Task]:
    """Chain the tasks in the file's order, but put one after any later task that it says it depends on."""
    ordered: list[Task] = []
    waiting: list[tuple[Task, set[str]]] = []
    to_come = {task.id for task in tasks if not task.done}
    for task in tasks:
        stated = " ".join(_DEPENDS.findall(f"{task.title}\n{task.body}"))
        waiting.append((task, {f"task-{number}" for number in re.findall(r"\d+(?:\.\d+)*", stated)} - {task.id}))
        while (ready := next((n for n, (_, needs) in enumerate(waiting) if not needs & to_come), None)) is not None:
            ordered.append(waiting.pop(ready)[0])
            to_come.discard(ordered[-1].id)
    ordered += [task for task, _ in waiting]  # They depend on each other.
    one_after_another(ordered)
    return ordered


def _passed_over(shared: dict[int, Line], parts: list[_Part], lines: list[Line]) -> list[str]:
    """Name what stands among the tasks in the same form as they do, but is none."""
    levels = {lines[part.start].level for part in parts}
    ends = {part.end for part in parts}
    notes = []
    for at, line in shared.items():
        is_among = parts[0].start < at < parts[-1].start
        is_heading = line.level in levels - {0} and (is_among or bool(_NUMBERED.match(line.heading)))
        is_item = 0 in levels and at in ends and not line.box and not line.is_code and _ITEM.match(line.text)
        if is_heading or is_item:
            notes.append(f"Line {at + 1} is not read as a task, so it is in the brief: {one_line(line.text, 80)}")
    return notes


def _without_empty_headings(lines: list[Line]) -> list[Line]:
    """Drop the headings whose sections held only tasks, but keep the title."""
    kept: list[Line] = []
    next_level = 1  # Of the next line with any text, or 0 if that is no heading.
    for line in reversed(lines):
        if line.level > 1 and 0 < next_level <= line.level:
            continue
        kept.append(line)
        next_level = line.level if line.text.strip("- ") else next_level
    return kept[::-1]


def _validation_commands(lines: list[Line]) -> list[str]:
    """Return ralphex's Validation Commands: each item's code span or whole text, and the lines of a code fence."""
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
