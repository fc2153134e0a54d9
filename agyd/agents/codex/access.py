"""This module says what a confined Codex needs of the user's home.

It renews its login by a rename in its folder, so its process may write all of that, and its commands may not.
"""

from pathlib import Path

from agyd.core.paths import home_of
from agyd.core.sandbox import AgentAccess
from agyd.system.environment import Env

# Its commands would have to read the snapshots, and those of the user's own sessions hold their variables.
ARGUMENTS = ("-c", "features.shell_snapshot=false")

_SHOWN = ("sessions", "skills", "plugins", "hooks", "tmp", "packages")
_WATCHED = ("config.toml", "hooks.json", "AGENTS.md", "AGENTS.override.md", "hooks", "rules", "skills", "prompts")


def data_folder(env: Env) -> Path:
    return Path(env.get("CODEX_HOME") or home_of(env) / ".codex")


def needs(env: Env) -> AgentAccess:
    data, shared_skills = data_folder(env), str(home_of(env) / ".agents")
    return AgentAccess(
        write=[str(data)],
        made=[str(data / name) for name in ("sessions", "tmp")],
        shown=[shared_skills, *(str(data / name) for name in _SHOWN)],
        watched=[str(data / name) for name in _WATCHED],
        links={".agents": shared_skills},
        env={"CODEX_HOME": str(data)},
    )
