"""Reads the task list at a path, whichever tool wrote it."""

import contextlib
import re
from collections.abc import Callable
from pathlib import Path

from agyctl.importers import backlog, beads, checklist, github, ralph, spec_kit, task_master
from agyctl.importers.reading import load_json, read_text
from agyd.plans.markdown import lines_of
from agyd.plans.task_list import TaskList
from agyd.protocol.errors import BadInput, BadUsage

_READERS: dict[str, Callable[[str, Path], TaskList]] = {
    "spec-kit": spec_kit.read,
    "markdown": checklist.read,
    "ralphex": checklist.read,
    "github": github.read,
    "beads": beads.read,
    "ralph": ralph.read,
    "task-master": task_master.read,
    "backlog": backlog.read,
}
_WHAT_TO_GIVE = (
    "Give a Markdown task list, the JSON of `gh issue list`, Beads' issues.jsonl, Ralph's prd.json, "
    "Task Master's tasks.json or Backlog.md's folder."
)


def read(path: Path, format: str | None = None, tag: str | None = None) -> TaskList:
    """Read a file or a folder. With no `format`, it is recognised from the content."""
    if path.is_dir():
        if format not in (None, "backlog") or not (folder := backlog.folder_in(path)):
            raise BadInput(f"{path} is a folder, and contains no backlog. {_WHAT_TO_GIVE}")
        _refuse(tag)
        return backlog.read_folder(folder)
    text = read_text(path)
    if not (format := format or _recognised(text, path)):
        raise BadInput(f"{path} is no task list that agyd knows. {_WHAT_TO_GIVE}")
    if format == "task-master":
        return task_master.read(text, path, tag)
    _refuse(tag)
    return _READERS[format](text, path)


def _refuse(tag: str | None) -> None:
    if tag is not None:
        raise BadUsage("--tag is for Task Master's tasks.json. Leave it out.")


def _recognised(text: str, path: Path) -> str | None:
    if path.suffix == ".jsonl":
        return "beads"
    if path.suffix != ".json" and not re.match(r"\s*(\{|\[\s*\{|\[]\s*$)", text):
        if backlog.recognises(text):
            return "backlog"
        lines = lines_of(text)
        return "spec-kit" if spec_kit.recognises(lines) and not checklist.has_task_headings(lines) else "markdown"
    with contextlib.suppress(BadInput):
        match load_json(text.lstrip().partition("\n")[0], path):
            case {"issue_type": _} | {"_type": _}:
                return "beads"
    match whole := load_json(text, path):
        case {"userStories": _}:
            return "ralph"
        case [] | [{"number": _}, *_] | {"number": _, "title": _}:
            return "github"
        case [{"title": _}, *_]:
            raise BadInput(f"{path} has no issue numbers. Use `gh issue list --json number,title,body,state`.")
    return "task-master" if task_master.tags_in(whole) else None
