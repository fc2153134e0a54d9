"""The optional config.toml. docs/configuration.md explains each key."""

import tomllib
from pathlib import Path
from typing import Annotated

import msgspec

from agyd.protocol.errors import BadInput
from agyd.protocol.policy import GovernorSettings

Seconds = Annotated[float, msgspec.Meta(ge=0, le=365 * 86_400)]
Count = Annotated[int, msgspec.Meta(ge=1)]


class _Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    pass


class WorkerSettings(_Table, frozen=True):
    max_running_turns: Count = 8
    max_depth: Count = 2
    turn_timeout: Seconds = 7200
    idle_timeout: Seconds = 300
    start_gap: Seconds = 0.5
    start_timeout: Seconds = 60
    init_wait: Seconds = 8
    exit_grace: Seconds = 5


class MeshSettings(_Table, frozen=True):
    bridge: bool = True
    wake_limit: Count = 20
    wake_window: Seconds = 1800
    knock_after: Seconds = 30
    collision_window: Seconds = 120
    missed_wake_after: Seconds = 20


class Settings(_Table, frozen=True):
    retention_days: Count = 30
    workers: WorkerSettings = msgspec.field(default_factory=WorkerSettings)
    mesh: MeshSettings = msgspec.field(default_factory=MeshSettings)
    governor: GovernorSettings = msgspec.field(default_factory=GovernorSettings)


def load_settings(path: Path) -> Settings:
    try:
        return msgspec.convert(tomllib.loads(path.read_text("utf-8-sig")), Settings)
    except FileNotFoundError:
        return Settings()
    except UnicodeDecodeError:
        raise BadInput(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except (OSError, tomllib.TOMLDecodeError, msgspec.ValidationError) as error:
        raise BadInput(f"cannot use {path}: {error}. Correct the file or remove it.") from None
