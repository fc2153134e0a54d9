"""This module says what a confined Gemini CLI or OpenCode needs of the user's home."""

from pathlib import Path

from agyd.core.paths import home_of, xdg_folder
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.system.environment import Env

_GEMINI_WRITES = ("tmp", "history")
_GEMINI_SHOWN = ("tmp", "extensions", "skills", "commands", "agents", "policies", "hooks")


def gemini_folder(env: Env) -> Path:
    return Path(env.get("GEMINI_CLI_HOME") or home_of(env), ".gemini")


def gemini_needs(env: Env, confinement: Confinement) -> AgentAccess:
    """It gets copies of its settings and login. Google's refresh token outlasts its use, so the user's stays good."""
    data, shared_skills = gemini_folder(env), str(home_of(env) / ".agents")
    files = [path.name for path in data.glob("*") if path.is_file()]
    copies = {f".gemini/{name}": str(data / name) for name in (*files, *_GEMINI_WRITES, *_GEMINI_SHOWN)}
    return AgentAccess(
        write=[str(data / name) for name in _GEMINI_WRITES],
        shown=[shared_skills, *(str(data / name) for name in _GEMINI_SHOWN)],
        copies={**copies, ".agents": shared_skills},
        env={"GEMINI_CLI_HOME": confinement.agent_folder, "GEMINI_SANDBOX": "false"},
    )


def opencode_needs(env: Env) -> AgentAccess:
    home = home_of(env)
    data = str((xdg_folder(env, "XDG_DATA_HOME") or home / ".local/share") / "opencode")
    settings = str((xdg_folder(env, "XDG_CONFIG_HOME") or home / ".config") / "opencode")
    return AgentAccess(
        read=[settings],
        write=[data],
        made=[f"{data}/tool-output"],
        shown=[f"{data}/tool-output"],
        links={".local/share/opencode": data, ".config/opencode": settings},
    )
