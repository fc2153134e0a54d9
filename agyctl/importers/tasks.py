"""What every reader makes of its format, and the helpers that they share."""

import dataclasses
import itertools
import json
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from agyd.protocol.errors import BadInput

T = TypeVar("T")

Priority = Annotated[float, msgspec.Meta(ge=-1e9)]  # The bound refuses NaN, which cannot be sorted.

_MAX_BYTES = 64 * 1024 * 1024


@dataclasses.dataclass
class Task:
    id: str  # As the other tool spells it.
    title: str
    body: str = ""
    after: list[str] = dataclasses.field(default_factory=list)
    done: bool = False
    manual: str = ""  # Why no worker should start on it.


@dataclasses.dataclass
class TaskList:
    tasks: list[Task]  # Finished ones too, so that an edge to one is not taken for a mistake.
    brief: str = ""
    checks: list[str] = dataclasses.field(default_factory=list)
    notes: list[str] = dataclasses.field(default_factory=list)  # For the person, not for the plan.


def read_text(path: Path) -> str:
    try:
        with path.open(encoding="utf-8-sig") as file:
            text = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from None
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    if len(text) > _MAX_BYTES:
        raise BadInput(f"{path} is over the limit of 64 MiB. Export only the open tasks.")
    if "\0" in text:
        raise BadInput(f"{path} holds NUL bytes, as binary and UTF-16 files do. Save it as UTF-8 text.")
    return text


def load_json(text: str, path: Path, first_line: int = 1) -> Any:
    """Numbers stay text, since the ids 4.1 and 4.10 differ. A null is left out."""

    def without_nulls(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if value is not None}

    try:
        return json.loads(text, parse_int=str, parse_float=str, object_hook=without_nulls)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{first_line + error.lineno - 1}: this is not JSON: {error.msg}. Correct it.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to be a task list.") from None


def shaped(value: object, kind: type[T], where: object) -> T:
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{where}: {error}. Correct it, or name the format with --from.") from None


def status_of(text: str) -> str:
    return text.strip().lower().replace("_", "-")


def paragraphs(*texts: str) -> str:
    return "\n\n".join(text.strip("\n").rstrip() for text in texts if text.strip())


def titled(title: str, text: str | Sequence[str]) -> str:
    """A part of a task's text, or nothing if it is empty. Several texts become a list."""
    text = text if isinstance(text, str) else "\n".join(f"- {each}" for each in text)
    return paragraphs(f"### {title}", text) if text.strip() else ""


def one_after_another(tasks: Iterable[Task]) -> None:
    for earlier, later in itertools.pairwise(task for task in tasks if not task.done):
        later.after.append(earlier.id)
