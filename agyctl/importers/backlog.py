"""Reads a Backlog.md project, which is a folder with a Markdown file for each task."""

import re
from pathlib import Path
from typing import TypeVar

import msgspec
import yaml

from agyctl.importers.reading import read_text, shaped
from agyd.plans.markdown import lines_of, text_of
from agyd.plans.task_list import Task, TaskList
from agyd.protocol.errors import BadInput

T = TypeVar("T", bound=msgspec.Struct)

_FRONT_MATTER = re.compile(r"\s*---[ \t]*\n(.*?)^---[ \t]*$(.*)", re.S | re.M)
_MARKER = re.compile(r"^[ \t]*<!-- [A-Z_:]+:(?:BEGIN|END) -->[ \t]*\n?", re.M)
_TOP_KEY = re.compile(r"^(?=[\w-]+:)", re.M)


class _Front(msgspec.Struct):
    id: str
    title: str
    status: str = ""
    dependencies: list[str] | str = ""


class _Config(msgspec.Struct):
    statuses: list[str] = []


def recognises(text: str) -> bool:
    found = _FRONT_MATTER.match(text)
    return bool(found and re.search(r"^id:", found[1], re.M))


def folder_in(path: Path) -> Path | None:
    """Find the backlog's own folder, from the project's, that folder itself, or its `tasks`."""
    places = (path / "backlog", path / ".backlog", path, *[path.absolute().parent] * (path.absolute().name == "tasks"))
    return next((each for each in places if (each / "tasks").is_dir()), None)


def read_folder(folder: Path) -> TaskList:
    """Read every task of a backlog, the completed ones included."""
    config = next(
        (each for each in (folder / "config.yml", folder.absolute().parent / "backlog.config.yml") if each.is_file()),
        None,
    )
    statuses = _yaml(read_text(config), _Config, config).statuses if config else []
    done = (statuses or ["Done"])[-1]
    tasks, notes = [], []
    for path in sorted([*folder.glob("tasks/*.md"), *folder.glob("completed/*.md")], key=_in_natural_order):
        if _FRONT_MATTER.match(text := read_text(path)):
            tasks.append(task := _task(text, path, done))
            task.done |= path.parent.name == "completed"
        elif path.name.lower() != "readme.md":
            notes.append(f"{path} has no front matter, so it is left out.")
    by_number = {_number(task.id): task.id for task in tasks}
    known = {task.id.lower() for task in tasks}
    for task in tasks:  # After a change of `task_prefix`, edges keep the old one.
        task.after = [id if id.lower() in known else by_number.get(_number(id), id) for id in task.after]
    return TaskList(tasks, notes=notes)


def read(text: str, path: Path) -> TaskList:
    """Read one task, with those that it waits for."""
    wanted = _task(text, path, "Done")
    if not (path.absolute().parent.name == "tasks" and (folder := folder_in(path.parent))):
        return TaskList([wanted])
    everything = read_folder(folder).tasks
    named, needed = {task.id.lower(): task for task in everything}, [wanted.id.lower()]
    for id in needed:
        if id in named and not named[id].done:
            needed += {each.lower() for each in named[id].after}.difference(needed)
    note = f"This is {wanted.id} with what it waits for. For every task, import the folder {folder}."
    return TaskList([task for task in everything if task.id.lower() in needed], notes=[note])


def _task(text: str, path: Path, done: str) -> Task:
    if not (found := _FRONT_MATTER.match(text)):
        raise BadInput(f"{path} has no front matter. A Backlog.md task begins with `---`, its id and its title.")
    front = _yaml(found[1], _Front, path)
    after = front.dependencies if isinstance(front.dependencies, list) else re.findall(r"[^\s,]+", front.dependencies)
    body = text_of(lines_of(_MARKER.sub("", found[2])))
    after = [id for id in after if id not in ("null", "~")]
    return Task(front.id, front.title, body, after, front.status.strip().lower() == done.strip().lower())


def _yaml(text: str, kind: type[T], path: Path) -> T:
    """Read only the keys that are used, since others may hold a bare @name. Every value stays text, as 7.10 must."""
    used = "".join(part for part in _TOP_KEY.split(text) if part.partition(":")[0] in kind.__struct_fields__)
    try:
        return shaped(yaml.load(used, yaml.BaseLoader) or {}, kind, path)
    except (yaml.YAMLError, RecursionError) as error:
        cause = getattr(error, "problem", None) or error
        raise BadInput(f"{path} is not valid YAML: {cause}. Put a title with `:` or `@` in quotes.") from None


def _number(id: str) -> tuple[str, ...]:
    return tuple(part.lstrip("0") for part in re.findall(r"\d+", id)) or (id,)


def _in_natural_order(path: Path) -> tuple[list[int], Path]:
    return [int(part) for part in re.findall(r"\d+", path.name.partition(" ")[0])], path
