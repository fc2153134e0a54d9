"""Reads Task Master's tasks.json. Subtasks are steps of one change, so they stay inside their task."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from agyctl.importers.reading import load_json, read_text, shaped, status_of
from agyd.plans.task_list import Task, TaskList, paragraphs, titled
from agyd.protocol.errors import BadInput
from agyd.text import one_line

_FIRST_ID_OF_NO_SIBLING = 100


class _Item(msgspec.Struct, rename="camel"):
    id: str
    title: str
    description: str = ""
    details: str = ""
    test_strategy: str = ""
    status: str = "pending"
    dependencies: list[str] = []
    subtasks: "list[_Item]" = []

    @property
    def done(self) -> bool:
        return status_of(self.status) in ("done", "completed", "cancelled")


class _Tag(msgspec.Struct):
    tasks: list[_Item]


class _State(msgspec.Struct, rename="camel"):
    current_tag: str = "master"


def tags_in(whole: object) -> dict[str, Any]:
    """Return the file's task lists by their tags. An old file has no tags, and counts as `master`."""
    if not isinstance(whole, dict):
        return {}
    if isinstance(whole.get("tasks"), list):
        return {"master": whole}
    return {name: tag for name, tag in whole.items() if isinstance(tag, dict) and "tasks" in tag}


def read(text: str, path: Path, tag: str | None = None) -> TaskList:
    tags = tags_in(load_json(text, path))
    tag = tag or (next(iter(tags)) if len(tags) == 1 else _current_tag(path))
    if tag not in tags:
        raise BadInput(f"{path} has no tag {tag!r}. Give --tag one of its own: {one_line(', '.join(tags)) or 'none'}.")
    items = shaped(tags[tag], _Tag, f"{path}, tag {tag}").tasks
    finished = {f"{item.id}.{part.id}" for item in items for part in item.subtasks if part.done}
    notes = [
        f"task-{item.id} is {item.status}, so it is left out although it has open subtasks."
        for item in items
        if item.done and status_of(item.status) != "cancelled" and not all(part.done for part in item.subtasks)
    ]
    if len(tags) > 1:
        notes.append(f"This is the tag {tag}. --tag takes another: {', '.join(each for each in tags if each != tag)}.")
    tasks = [_task(item, finished) for item in items]
    waiting = {task.id for task in tasks if not task.done}
    for item, task in zip(items, tasks, strict=True):
        status = status_of(item.status)
        if status in ("deferred", "review") or (status == "blocked" and waiting.isdisjoint(task.after)):
            task.manual = f"its status is {status}"
    return TaskList(tasks, notes=notes)


def _current_tag(path: Path) -> str:
    state = path.absolute().parent.parent / "state.json"
    return shaped(load_json(read_text(state), state) if state.is_file() else {}, _State, state).current_tag


def _task(item: _Item, finished: set[str]) -> Task:
    steps = [
        paragraphs(f"### Step {part.id}: {one_line(part.title)}", _text(part))
        for part in item.subtasks
        if not part.done
    ]
    done = titled("Already done", [part.title for part in item.subtasks if part.done])
    after = [f"task-{id.partition('.')[0]}" for id in map(str.strip, _needs(item)) if id not in finished]
    return Task(f"task-{item.id.strip()}", item.title, paragraphs(_text(item), done, *steps), after, item.done)


def _text(item: _Item) -> str:
    return paragraphs(item.description, item.details, item.test_strategy and f"How to test it: {item.test_strategy}")


def _needs(item: _Item) -> Iterator[str]:
    yield from item.dependencies
    for part in item.subtasks:
        if not part.done:
            yield from (id for id in part.dependencies if not _is_sibling(id))


def _is_sibling(id: str) -> bool:
    return id.isdecimal() and float(id) < _FIRST_ID_OF_NO_SIBLING
