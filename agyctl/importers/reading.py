"""Reads the files and the JSON of other tools, for every format's reader."""

import json
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec

from agyd.protocol.base import decode_text
from agyd.protocol.errors import BadInput

T = TypeVar("T")

Priority = Annotated[float, msgspec.Meta(ge=-1e9)]  # The bound refuses NaN, which cannot be sorted.

_MAX_BYTES = 64 * 1024 * 1024


def read_text(path: Path) -> str:
    """Return a file's text, or raise `BadInput` with the reason why it cannot be read."""
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
    except OSError as error:
        raise BadInput(f"cannot read {path}: {error.strerror}. Check the path.") from None
    if len(data) > _MAX_BYTES:
        raise BadInput(f"{path} is over the limit of 64 MiB. Export only the open tasks.")
    return decode_text(data, str(path), _MAX_BYTES)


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
