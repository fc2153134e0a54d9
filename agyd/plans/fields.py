"""This module checks the options and task keys that a plan sets, each against its field in `model.py`."""

import functools
import re
from collections.abc import Callable
from typing import Any, Literal

import msgspec
from msgspec import inspect

from agyd.core.commands import syntax_error
from agyd.core.settings import convert_table
from agyd.plans.findings import Findings
from agyd.plans.model import Options, TaskSpec
from agyd.protocol.hub import HOST_NAME
from agyd.text import parse_deadline, parse_percentage

Kind = Literal["command", "list", "yes/no", "number", "text"]

_ANSWERS = {"yes": True, "true": True, "on": True, "no": False, "false": False, "off": False}
_NOT_KEYS = {"id": "", "title": "", "body": ""}
_READERS: dict[str, Callable[[str], object]] = {"deadline": parse_deadline, "reserve": parse_percentage}
_CONTROL_CHARACTER = re.compile(r"[\x00-\x08\x0b-\x1f]")
_syntax_error = functools.lru_cache(maxsize=256)(syntax_error)  # Many tasks share a check.


def _kind_of(type: inspect.Type) -> Kind:
    match type:
        case inspect.UnionType():
            return _kind_of(type.types[0])
        case inspect.Metadata():
            return "command" if "command" in (type.extra or {}) else _kind_of(type.type)
        case inspect.CollectionType():
            return "list"
        case inspect.BoolType():
            return "yes/no"
        case inspect.IntType() | inspect.FloatType():
            return "number"
    return "text"


def _kinds_of(record: type[Options | TaskSpec]) -> dict[str, Kind]:
    fields = [field for field in msgspec.structs.fields(record) if field.name not in _NOT_KEYS]
    return {field.encode_name: _kind_of(inspect.type_info(field.type)) for field in fields}


OPTIONS = _kinds_of(Options)
TASK_KEYS = _kinds_of(TaskSpec)
ALL_KEYS = OPTIONS | TASK_KEYS  # A key that both have is of the same kind in each.


def value_of(text: str, kind: Kind) -> Any:
    """Turn typed text into a value of that kind. Counts and durations stay text, which `convert_table` reads."""
    if kind == "command":
        return text
    if kind == "list":
        inner = text[1:-1] if re.fullmatch(r"\[.*]", text, re.S) else text
        return [_unquoted(item) for item in re.split(r"[,\n]|(?<=`) (?:and )?(?=`)", inner) if item.strip()]
    text = _unquoted(text)
    return _ANSWERS.get(text.lower().rstrip("."), text) if kind == "yes/no" else text


def _unquoted(text: str) -> str:
    found = re.fullmatch(r"([`\"'])(.*)\1\.?", text.strip())
    return found[2] if found else text.strip()


def objection(record: type[Options | TaskSpec], key: str, value: Any) -> str | None:
    """Say why the key cannot have this value, or return None if it can."""
    try:
        convert_table({key: value, **(_NOT_KEYS if record is TaskSpec else {})}, record)
        if key in _READERS:
            _READERS[key](value)
    except ValueError as error:
        cause = str(error).removeprefix(f"at `{key}`, ").partition(" - at `")[0].replace(" | null", "").rstrip(".")
        cause = "it is empty" if "matching regex" in cause and not str(value).strip(" []'") else cause
        return f"`{key}` cannot be {value!r}: {cause}. Correct it, or leave it out."
    if value and ALL_KEYS[key] == "command":
        if found := _CONTROL_CHARACTER.search(value):
            return f"`{key}` contains the control character {found[0]!r}. Keep a backslash by using 'single quotes'."
        if all(line.lstrip().startswith("#") for line in value.strip().split("\n")):
            return f"`{key}` is only a comment, so it would always pass. Give it a command."
        if problem := _syntax_error(value):
            return f"bash cannot parse `{key}`: {problem.rstrip('.')}. Give the command alone, as you would type it."
    if key == "protect" and any(".." in pattern.split("/") for pattern in value):
        return "a protected path cannot contain `..`. Give it from the top folder."
    if key == "hosts" and (wrong := [host for host in value if not re.fullmatch(HOST_NAME, host.lower())]):
        return f"{wrong[0]!r} cannot be a host. Write them as `hosts = {{here = 2, box = 6}}`."
    return None


class Values:
    """Holds the plan's options, or one task's keys, and refuses one that is wrong or is given twice."""

    def __init__(self, record: type[Options | TaskSpec], findings: Findings) -> None:
        self.record = record
        self.kinds = OPTIONS if record is Options else TASK_KEYS
        self.given: dict[str, Any] = {}
        self.line_of: dict[str, int] = {}
        self._findings = findings

    def set(self, at: int, key: str, value: Any) -> None:
        first = self.line_of.setdefault(key, at)
        if first != at and self.given.get(key) != value:
            remedy = "Join the commands with `&&`." if self.kinds[key] == "command" else "Give it once."
            self._findings.refuse(at, f"`{key}` is already given on line {first + 1}. {remedy}")
        elif problem := objection(self.record, key, value):
            self._findings.refuse(at, problem)
        else:
            self.given[key] = value

    def extend(self, at: int, key: str, items: list[str]) -> None:
        """Add to a list that may be given on several lines."""
        self.line_of.setdefault(key, at)
        self.given[key] = list(dict.fromkeys([*self.given.get(key, []), *items]))
