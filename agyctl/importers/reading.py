"""Reads the files and the JSON of other tools, for every format's reader."""

import json
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from agyd.protocol.errors import BadInput

T = TypeVar("T")

Priority = Annotated[float, msgspec.Meta(ge=-1e9)]  # The bound refuses NaN, which cannot be sorted.

_MAX_BYTES = 64 * 1024 * 1024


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
    """Parse JSON. Numbers stay text, since the ids 4.1 and 4.10 differ. A null is left out."""

    def without_nulls(table: dict[str, Any]) -> dict[str, Any]:
        return {key: value for key, value in table.items() if value is not None}

    try:
        return json.loads(text, parse_int=str, parse_float=str, object_hook=without_nulls)
    except json.JSONDecodeError as error:
        raise BadInput(f"{path}:{first_line + error.lineno - 1}: this is not JSON: {error.msg}. Correct it.") from None
    except RecursionError:
        raise BadInput(f"{path} is nested too deeply to be a task list.") from None


def shaped(value: object, kind: type[T], where: object) -> T:
    """Convert loose data to a record, or raise `BadInput` that says where it does not fit."""
    try:
        return msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        raise BadInput(f"{where}: {error}. Correct it, or name the format with --from.") from None


def status_of(text: str) -> str:
    """Return a status in one spelling, so that `In_Progress` is `in-progress`."""
    return text.strip().lower().replace("_", "-")
