"""This module reads the optional config.toml. docs/reference/settings.md explains each key."""

import shlex
import tomllib
from pathlib import Path
from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import inspect

from agyd.protocol.errors import BadInput
from agyd.protocol.policy import GovernorSettings
from agyd.text import did_you_mean, parse_budget, parse_count, parse_duration

T = TypeVar("T")

Seconds = Annotated[float, msgspec.Meta(ge=0, le=365 * 86_400)]
AgentName = Annotated[str, msgspec.Meta(pattern=r"^[A-Za-z0-9][\w.-]{0,63}$")]  # It goes into lists and commands.
Count = Annotated[int, msgspec.Meta(ge=1)]
Rate = Annotated[float, msgspec.Meta(ge=0, le=10**6, extra={"rate": True})]  # With `extra`, text is no duration.


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class WorkerSettings(_Table, frozen=True):
    """Holds the `[workers]` table."""

    max_running_turns: Count = 8
    max_depth: Count = 2
    turn_timeout: Seconds = 7200
    idle_timeout: Seconds = 300
    early_starts: Annotated[int, msgspec.Meta(ge=0)] = 4
    start_gap: Seconds = 0.5
    start_timeout: Seconds = 60
    init_wait: Seconds = 8
    exit_grace: Seconds = 5
    confine: bool = True
    read: list[str] = []  # These four widen confinement, as the fields of `Widening` do.
    write: list[str] = []
    sockets: list[str] = []
    env: list[str] = []


class MeshSettings(_Table, frozen=True):
    """Holds the `[mesh]` table."""

    bridge: bool = True
    wake_limit: Count = 20
    wake_window: Seconds = 1800
    knock_after: Seconds = 30
    collision_window: Seconds = 120
    missed_wake_after: Seconds = 20


class AgentSettings(_Table, frozen=True):
    """Holds one `[agents.NAME]` table."""

    command: Annotated[list[str], msgspec.Meta(min_length=1)]
    read: list[str] = []  # What its own process needs when it is confined. Its commands get none of it.
    write: list[str] = []


class Price(_Table, frozen=True):
    """Holds one `[prices.MODEL]` table, in dollars for a million tokens."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None  # These two cost as much as `input`, unless they are given.
    cache_write: Rate | None = None


class Settings(_Table, frozen=True):
    """Holds the whole file."""

    retention_days: Count = 30
    message_retention_days: Annotated[int, msgspec.Meta(ge=0)] = 0  # 0 keeps them for ever.
    notify: str = ""
    stay_awake: bool = True
    workers: WorkerSettings = msgspec.field(default_factory=WorkerSettings)
    mesh: MeshSettings = msgspec.field(default_factory=MeshSettings)
    governor: GovernorSettings = msgspec.field(default_factory=GovernorSettings)
    agents: dict[AgentName, AgentSettings] = {}
    prices: dict[str, Price] = {}


def convert_table(table: dict[str, Any], kind: type[T]) -> T:
    """Check what a person wrote against `kind`. Its faults are ValueErrors that name the key.

    Text stands for a float as a duration, for an int as a count, and for a list named `command` as a shell's words.
    """
    return msgspec.convert(_spelt_out(table, inspect.type_info(kind), ""), kind)


def _spelt_out(value: Any, kind: inspect.Type, key: str) -> Any:
    match kind, value:
        case inspect.StructType(), dict():
            fields = {field.encode_name: field.type for field in kind.fields}
            return {name: _member(name, each, fields, key) for name, each in value.items()}
        case inspect.DictType(key_type=inspect.LiteralType(values=names)), dict():
            fields = dict.fromkeys(map(str, names), kind.value_type)
            return {name: _member(name, each, fields, key) for name, each in value.items()}
        case inspect.DictType(), dict():
            return {name: _spelt_out(each, kind.value_type, f"{key}.{name}") for name, each in value.items()}
        case inspect.ListType(), list():
            return [_spelt_out(each, kind.item_type, f"{key}[{at}]") for at, each in enumerate(value)]
        case inspect.UnionType(types=(only, inspect.NoneType())), _:
            return _spelt_out(value, only, key)
        case _, str():
            try:
                return _from_text(value, kind, key)
            except ValueError as error:
                raise ValueError(f"at `{key}`, {str(error).rstrip('.')}") from None
    return value


def _member(name: str, value: Any, fields: dict[str, inspect.Type], table: str) -> Any:
    key = f"{table}.{name}" if table else name
    if name not in fields:
        offer = did_you_mean(name, fields) or f" The keys there are {', '.join(fields)}"
        raise ValueError(f"there is no key `{key[:200]}`.{offer}")
    return _spelt_out(value, fields[name], key)


def _from_text(text: str, kind: inspect.Type, key: str) -> Any:
    match kind:
        case inspect.FloatType():
            return parse_duration(text)
        case inspect.IntType():
            return parse_count(text)
        case inspect.UnionType(types=(_, inspect.Metadata(extra={"dollars": True}), *_)):
            return parse_budget(text)
        case inspect.ListType() if key.endswith(".command"):
            return shlex.split(text)
    return text


def load_settings(path: Path) -> Settings:
    """Return the settings in the file, or the defaults if there is none. A fault in it raises BadInput."""
    try:
        return convert_table(tomllib.loads(path.read_text("utf-8-sig")), Settings)
    except FileNotFoundError:
        return Settings()
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, ValueError) as error:
        stop = "" if str(error).endswith(("?", ".")) else "."
        raise BadInput(f"cannot use {path}: {error}{stop} Correct the file or remove it.") from None
