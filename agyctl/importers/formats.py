"""From a path to its task list, whichever tool wrote it."""

import contextlib
from collections.abc import Callable
from pathlib import Path

from agyctl.importers import backlog, beads, ralph, ralphex, spec_kit, task_master
from agyctl.importers.reading import load_json, read_text
from agyd.plans.markdown import lines_of
from agyd.plans.task_list import TaskList
from agyd.protocol.errors import BadInput, BadUsage

_READERS: dict[str, Callable[[str, Path], TaskList]] = {
    "spec-kit": spec_kit.read,
    "ralphex": ralphex.read,
    "beads": beads.read,
    "ralph": ralph.read,
    "task-master": task_master.read,
    "backlog": backlog.read,
}
_WHAT_TO_GIVE = (
    "Give Spec Kit's tasks.md, a ralphex plan, Beads' issues.jsonl, Ralph's prd.json, "
    "Task Master's tasks.json or Backlog.md's folder."
)


def read(path: Path, format: str | None = None, tag: str | None = None) -> TaskList:
    if path.is_dir():
        if format not in (None, "backlog") or not (folder := backlog.folder_in(path)):
            raise BadInput(f"{path} is a folder, and holds no backlog. {_WHAT_TO_GIVE}")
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
    if path.suffix != ".json" and not text.lstrip().startswith("{"):
        if backlog.recognises(text):
            return "backlog"
        lines = lines_of(text)
        return "ralphex" if ralphex.recognises(lines) else "spec-kit" if spec_kit.recognises(lines) else None
    with contextlib.suppress(BadInput):
        match load_json(text.lstrip().partition("\n")[0], path):
            case {"issue_type": _} | {"_type": _}:
                return "beads"
    match whole := load_json(text, path):
        case {"userStories": _}:
            return "ralph"
    return "task-master" if task_master.tags_in(whole) else None
