"""This module writes a task list as the Markdown of a plan. The parser is the judge of what is written."""

import dataclasses
import graphlib
import json
import re
from collections.abc import Sequence
from typing import NamedTuple

from agyd.plans import parser
from agyd.plans.markdown import below_level_two
from agyd.plans.references import TaskNames, words_of
from agyd.plans.task_list import Task, TaskList, paragraphs
from agyd.protocol.errors import BadInput
from agyd.text import one_line, plural, printable

_ID_CHARACTERS = 50
_NO_GATE = '# gate = "pytest -q"  # Must pass on every commit that lands. The plan cannot run without one.'
_ASK_FOR_GATE = "The list names no check command, so the plan cannot run yet. Give --gate COMMAND, or edit `gate`."
_QUOTED = "From the task list:"  # Without a sentence of its own, a quote of keys would be refused.
_ANY_GATE = "true"
_LAST_ID = "z" * (_ID_CHARACTERS + 1)  # It is longer than any that `_plain_id` gives.


class WrittenPlan(NamedTuple):
    """Holds a plan's text, with what to tell the person who asked for it."""

    plan: str
    summary: str
    notes: list[str]


def write(found: TaskList, source: str, gate: str | None = None) -> WrittenPlan:
    """Write the list's open tasks as a plan. Raise `BadInput` if there is none, or if the gate is no command."""
    notes, finished = [*found.notes], sum(task.done for task in found.tasks)
    if (count := len(found.tasks) - finished) == 0:
        raise BadInput(f"{source} has no open task, and {finished:,} finished. There is nothing to import.")
    if count > parser.MAX_TASKS:
        raise BadInput(f"{source} has {count:,} open tasks, and a plan takes {parser.MAX_TASKS:,}. Split it.")
    tasks = _without_cycles(_open_tasks(found.tasks, notes), notes)
    notes += [f"{task.id} is marked `manual: yes`, since {task.manual}." for task in tasks if task.manual]
    gate = gate or _all_of(found.checks)
    names = TaskNames(task.id for task in tasks)
    text = paragraphs(_brief(found.brief, names), *(_section(task, names) for task in tasks))
    option = f"gate = {json.dumps(printable(gate or _ANY_GATE), ensure_ascii=False)}"
    parser.parse(f"+++\n{option}\n+++\n\n{text}\n", f"the plan made from {source}")
    plan = f"+++\n{option if gate else _NO_GATE}\n+++\n\n{text}\n"
    summary = f"Imported {plural(len(tasks), 'task')}" + f", and left out {finished:,} finished" * bool(finished)
    return WrittenPlan(plan, f"{summary}.", [one_line(each, 400) for each in notes] + [_ASK_FOR_GATE] * (not gate))


def _all_of(commands: Sequence[str]) -> str:
    """Join commands. Each gets a subshell if its `||`, `cd` or comment could otherwise reach the next."""
    reaches = re.compile(r"[;|&#]|^(cd|exit|exec)\b")
    if len(commands) > 1 and any(map(reaches.search, commands)):
        return " && ".join(f"(\n{each}\n)" if "#" in each else f"( {each} )" for each in commands)
    return " && ".join(commands)


def _open_tasks(given: Sequence[Task], notes: list[str]) -> list[Task]:
    """Return the open tasks, with ids that a plan takes.

    An edge to an id that is used twice leads to the nearest before it, or else to all of them.
    """
    taken: set[str] = set()
    tasks: list[Task] = []
    places_of: dict[str, list[int]] = {task.id.strip().lower(): [] for task in given}
    for task in (each for each in given if not each.done):
        id = stem = _plain_id(task.id)
        uses = 1
        while id.lower() in taken:
            id = f"{stem}-{(uses := uses + 1)}"
        if uses > 1:
            notes.append(f"The id {task.id} is used more than once, so one task is now {id}.")
        taken.add(id.lower())
        places_of[task.id.strip().lower()].append(len(tasks))
        tasks.append(dataclasses.replace(task, id=id))
    for at, task in enumerate(tasks):
        wanted, task.after = dict.fromkeys(task.after), []
        for id in wanted:
            if (places := places_of.get(id.strip().lower())) is None:
                notes.append(f"{task.id} waits for {id}, which is not in the list, so that edge is left out.")
            else:
                task.after += [tasks[each].id for each in [each for each in places if each < at][-1:] or places]
    return tasks


def _plain_id(id: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+(?:[._](?!lock)[A-Za-z0-9]+)*", id)
    return "-".join(words)[:_ID_CHARACTERS].rstrip(".-") or "task"


def _without_cycles(tasks: list[Task], notes: list[str]) -> list[Task]:
    """Join tasks that wait for each other, since they can only land together."""
    while True:
        for task in tasks:
            task.after = [id for id in dict.fromkeys(task.after) if id != task.id]
        try:
            graphlib.TopologicalSorter({task.id: task.after for task in tasks}).prepare()
            return tasks
        except graphlib.CycleError as error:
            cycle = set(error.args[1])
        first, *rest = members = [task for task in tasks if task.id in cycle]
        notes.append(f"{', '.join(task.id for task in members)} wait for each other, so they are one task, {first.id}.")
        parts = [paragraphs(f"### With {task.id}: {one_line(task.title)}", task.body) for task in rest]
        first.body, first.after = paragraphs(first.body, *parts), [id for task in members for id in task.after]
        first.manual = next((task.manual for task in members if task.manual), "")
        tasks = [task for task in tasks if task is first or task.id not in cycle]
        for task in tasks:
            task.after = [first.id if id in cycle else id for id in task.after]


def _section(task: Task, names: TaskNames) -> str:
    keys = [f"after: {', '.join(task.after)}"] if task.after else []
    if task.manual:
        keys.append("manual: yes")
    title, body = one_line(task.title, 2000).rstrip("# ") or task.id, below_level_two(task.body)
    if not _is_prose(f"## {task.id}: {title}", "", names, task.id):
        title, body = task.id, paragraphs(title, body)
    return paragraphs("\n".join([f"## {task.id}: {title}", *keys]), _as_prose(body, names, task.id))


def _brief(text: str, names: TaskNames) -> str:
    title, _, rest = text.partition("\n") if text.startswith("# ") else ("", "", text)
    return _as_prose(paragraphs(title, below_level_two(rest)), names, None)


def _as_prose(text: str, names: TaskNames, id: str | None) -> str:
    """Return a task's text, or the brief if there is no id. It is quoted if the parser would find more in it."""
    text = paragraphs(printable(text))
    if not text or _is_prose(f"## {id}: Title" if id else "", text, names, id):
        return text
    return "\n".join(f"> {line}".rstrip() for line in [_QUOTED, "", *text.split("\n")])


def _is_prose(heading: str, text: str, names: TaskNames, id: str | None) -> bool:
    """Try a text in a small plan, with the tasks that it names. None of it may be a key, or hide the next task."""
    named = dict.fromkeys(names.find(word) for word in words_of(f"{heading} {text}"))
    others = "".join(f"## {each}: Title\n" for each in named if each and each != id)
    try:
        trial = parser.parse(f'+++\ngate = "{_ANY_GATE}"\n+++\n\n{heading}\n\n{text}\n\n{others}## {_LAST_ID}: Title')
    except BadInput:
        return False
    return (trial.tasks[0].body if id else trial.brief) == text and trial.tasks[-1].id == _LAST_ID
