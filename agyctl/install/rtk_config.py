"""This module switches flags in the `[hooks]` table of RTK's settings, and keeps the file's comments."""

import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import msgspec

from agyd.core.paths import apps_settings, home_of
from agyd.governor import rtk
from agyd.governor.files import Files
from agyd.governor.verdict import Session

# Without it, RTK tells the model to install RTK's own hook.
QUIET = "suppress_hook_warning"


def find_rtk(env: Mapping[str, str]) -> str | None:
    return rtk.find(Session(path=env.get("PATH", "")), Files())


def config_file(env: Mapping[str, str]) -> Path:
    return apps_settings(home_of(env), env.get("XDG_CONFIG_HOME", "")) / "rtk/config.toml"


def present(text: str) -> list[str]:
    """Return the flags that the file sets. One that the user has set to false counts, and so is left alone."""
    return list(msgspec.convert(tomllib.loads(text).get("hooks", {}), dict[str, Any]))


def add(text: str, flags: Sequence[str]) -> str:
    import tomlkit

    config = tomlkit.parse(text)
    if "hooks" not in config:
        config["hooks"] = tomlkit.table()
    config["hooks"].update(dict.fromkeys(flags, True))
    return config.as_string()


def remove(text: str, flags: Sequence[str]) -> str:
    import tomlkit

    config = tomlkit.parse(text)
    hooks = config.get("hooks", {})
    for flag in flags:
        if hooks.get(flag) is True:
            del hooks[flag]
    if "hooks" in config and not hooks and not hooks.as_string().strip():
        del config["hooks"]
    return config.as_string()
