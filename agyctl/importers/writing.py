"""From a task list to the Markdown of a plan. The board's own parser is the judge of what is written."""

import contextlib
import dataclasses
import graphlib
import json
import re
import shlex
from collections.abc import Sequence
from typing import NamedTuple

from agyctl.importers.markdown import below_level_two
from agyctl.importers.tasks import Task, TaskList, paragraphs
from agyd.plans import parser
from agyd.protocol.errors import BadInput
from agyd.text import one_line, plural, printable

_ID_CHARACTERS = 50
_NO_GATE = '# gate = "pytest -q"  # Must pass on every commit that lands. Without one, nothing is verified.'
_ASK_FOR_GATE = "The list names no check command, so the plan verifies nothing. Give --gate COMMAND, or edit `gate`."


class Imported(NamedTuple):
    plan: str
    summary: str
    notes: list[str]


def write(found: TaskList, source: str, gate: str | None = None) -> Imported:
    notes, finished = [*found.notes], sum(task.done for task in found.tasks)
    if (count := len(found.tasks) - finished) == 0:
        raise BadInput(f"{source} has no open task, and {finished:,} finished. There is nothing to import.")
    if count > parser.MAX_TASKS:
        raise BadInput(f"{source} has {count:,} open tasks, and a plan takes {parser.MAX_TASKS:,}. Split it.")
    tasks = _without_cycles(_open_tasks(found.tasks, notes), notes)
    notes += [f"{task.id} is marked `manual: yes`, since {task.manual}." for task in tasks if task.manual]
    gate = gate or _all_of(found.checks)
    options = f"gate = {json.dumps(printable(gate), ensure_ascii=False)}" if gate else _NO_GATE
    plan = paragraphs(f"+++\n{options}\n+++", _brief(found.brief), *map(_section, tasks)) + "\n"
    parser.parse(plan, f"the plan made from {source}")
    summary = f"Imported {plural(len(tasks), 'task')}" + f", and left out {finished:,} finished" * bool(finished)
    return Imported(plan, f"{summary}.", [one_line(each, 400) for each in notes] + [_ASK_FOR_GATE] * (not gate))


def _all_of(commands: Sequence[str]) -> str:
    """Each in a shell of its own if its `||`, `cd` or comment could otherwise reach the next."""
    reaches = re.compile(r"[;|&#]|^(cd|exit|exec)\b")
    return " && ".join(
        f"sh -c {shlex.quote(each)}" if commands[1:] and reaches.search(each) else each for each in commands
    )


def _open_tasks(given: Sequence[Task], notes: list[str]) -> list[Task]:
    """With ids that a plan takes. An edge to an id that is used twice leads to the nearest before, or else to all."""
    taken: set[str] = set()
    tasks: list[Task] = []
    holders: dict[str, list[int]] = {task.id.strip().lower(): [] for task in given}
    for task in (each for each in given if not each.done):
        id = stem = _plain_id(task.id)
        twice = 1
        while id.lower() in taken:
            id = f"{stem}-{(twice := twice + 1)}"
        if twice > 1:
            notes.append(f"The id {task.id} is used more than once, so one task is now {id}.")
        taken.add(id.lower())
        holders[task.id.strip().lower()].append(len(tasks))
        tasks.append(dataclasses.replace(task, id=id))
    for at, task in enumerate(tasks):
        wanted, task.after = dict.fromkeys(task.after), []
        for id in wanted:
            if (places := holders.get(id.strip().lower())) is None:
                notes.append(f"{task.id} waits for {id}, which is not in the list, so that edge is left out.")
            else:
                task.after += [tasks[each].id for each in [each for each in places if each < at][-1:] or places]
    return tasks


def _plain_id(id: str) -> str:
    words = re.findall(r"[A-Za-z0-9]+(?:[._](?!lock)[A-Za-z0-9]+)*", id)
    return "-".join(words)[:_ID_CHARACTERS].rstrip(".-") or "task"


def _without_cycles(tasks: list[Task], notes: list[str]) -> list[Task]:
    """Tasks that wait for each other can only land together."""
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


def _section(task: Task) -> str:
    title = one_line(task.title, 2000).rstrip("# ") or task.id
    keys = [f"after: {', '.join(task.after)}"] * bool(task.after) + ["manual: yes"] * bool(task.manual)
    return paragraphs("\n".join([f"## {task.id}: {title}", *keys]), _as_prose(below_level_two(task.body), "## a: A"))


def _brief(text: str) -> str:
    title, _, rest = text.partition("\n") if text.startswith("# ") else ("", "", text)
    return paragraphs(printable(title), _as_prose(below_level_two(rest), ""))


def _as_prose(text: str, under: str) -> str:
    """Quoted if the parser would take any of it for a key, an option or a task, or if it would hide the next task."""
    text = paragraphs(printable(text))
    with contextlib.suppress(BadInput):
        trial = parser.parse(f'+++\ngate = "true"\n+++\n\n{under}\n\n{text}\n\n## z: Z', "")
        if not trial.warnings and (trial.tasks[0].body if under else trial.brief) == text:
            return text
    return "\n".join(f"> {line}".rstrip() for line in text.split("\n"))
