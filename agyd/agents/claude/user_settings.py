"""This module reads what agyd needs to know of the user's own settings for Claude Code."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import msgspec

from agyd.agents.reading import read_end
from agyd.core.paths import home_of
from agyd.system.environment import Env

_LARGEST_FILE = 1 << 20


class _Settings(msgspec.Struct, rename="camel"):
    disable_all_hooks: Any = None
    hooks: Any = None
    enabled_plugins: Any = None


def data_folder(env: Env) -> Path:
    return Path(env.get("CLAUDE_CONFIG_DIR") or home_of(env) / ".claude")


def has_disabled_hooks(cwd: str, env: Env) -> bool:
    """Return whether the settings both turn hooks off and hold some, which turning hooks on would run."""
    files = list(_settings_files(cwd, env))
    is_off = any(each.disable_all_hooks for each in files)
    return is_off and any(each.hooks or each.enabled_plugins for each in files)


def _settings_files(cwd: str, env: Env) -> Iterator[_Settings]:
    folders = [data_folder(env), *(folder / ".claude" for folder in (Path(cwd), *Path(cwd).parents))]
    for folder in folders:
        for name in ("settings.json", "settings.local.json"):
            try:
                text = read_end(str(folder / name), _LARGEST_FILE).decode("utf-8-sig")
                yield msgspec.json.decode(text, type=_Settings)
            except (ValueError, RecursionError):
                continue  # Claude Code skips such a file too.
