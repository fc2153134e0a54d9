"""This module notices when the files that an agent reads at start-up have changed since it started.

The agents read each other's files in part, so one list serves them all. A needless entry costs only a restart.
"""

import hashlib
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

from agyd.core.paths import home_of
from agyd.system.environment import Env

_INSTRUCTIONS = ("AGENTS.md", "AGENTS.override.md", "CLAUDE.md", "CLAUDE.local.md", "GEMINI.md")
_SETTINGS = ("settings.json", "settings.local.json", "config.toml", "hooks.json", "mcp_config.json")
_AGENT_FOLDERS = (".agent", ".agents", ".claude", ".codex", ".gemini", ".gemini/config")
_AGENT_FOLDER_VARIABLES = ("CLAUDE_CONFIG_DIR", "CODEX_HOME")
_IN_AGENT_FOLDERS = ("rules/**/*", "agents/*", "commands/*", "workflows/*", "skills/*/SKILL.md")
_IMPORT = re.compile(rb"(?<!\S)@(\S*[^\s.,;:)])")  # As in "See @docs/style.md."
_MOST_FILES, _MOST_BYTES = 1000, 1024 * 1024


def fingerprint(folders: Sequence[str], env: Env) -> dict[Path, str]:
    """Map each instruction or settings file that applies in these folders to a hash of its contents. This blocks."""
    hashes: dict[Path, str] = {}
    pending = list(_candidates(folders, env))
    while pending and len(hashes) < _MOST_FILES:
        if (path := pending.pop(0)) in hashes or not os.path.isfile(path):
            continue
        with suppress(OSError), path.open("rb") as file:
            text = file.read(_MOST_BYTES)
            hashes[path] = hashlib.sha256(text).hexdigest()
            if path.suffix == ".md":
                pending += [_imported(os.fsdecode(name), path, env) for name in _IMPORT.findall(text)]
    return hashes


def _candidates(folders: Sequence[str], env: Env) -> Iterator[Path]:
    """Yield the paths at which agents look: in each folder, in those above it, and in the user's own settings."""
    above = [each for folder in folders for each in (Path(folder), *Path(folder).parents)]
    roots = list(dict.fromkeys([*above, home_of(env)]))
    agent_folders = [root / name for root in roots for name in _AGENT_FOLDERS]
    agent_folders += [Path(env[name]) for name in _AGENT_FOLDER_VARIABLES if env.get(name)]
    for root in roots:
        yield from (root / name for name in (*_INSTRUCTIONS, ".mcp.json"))
    for folder in filter(os.path.isdir, agent_folders):
        yield from (folder / name for name in (*_INSTRUCTIONS, *_SETTINGS))
        for pattern in _IN_AGENT_FOLDERS:
            with suppress(OSError):
                yield from sorted(folder.glob(pattern))


def _imported(name: str, importer: Path, env: Env) -> Path:
    path = home_of(env) / name[2:] if name.startswith("~/") else importer.parent / name
    return Path(os.path.normpath(path))
