"""This module says what a confined Claude Code needs of the user's home.

It renews its login by a rename in its folder. With only that file linked or copied, it would spend the refresh token
and leave the user signed out. So its process may write the whole folder, and its commands and file tools may not.
"""

import os
from pathlib import Path

from agyd.agents.claude.user_settings import data_folder
from agyd.core.paths import home_of
from agyd.core.sandbox import AgentAccess
from agyd.protocol.confinement import Confinement
from agyd.system.environment import Env

_SHOWN = ("shell-snapshots", "session-env", "projects", "skills", "plugins", "hooks", "commands", "agents", "local")
_WATCHED = ("settings.json", "settings.local.json", "CLAUDE.md", "hooks", "rules", "skills", "commands", "agents")
_STATE = ".claude.json"  # The user's sessions replace it often, which would void a rule for it, so it is copied.


def needs(env: Env, confinement: Confinement) -> AgentAccess:
    data = data_folder(env)
    own_temporary = {} if "/tmp" in confinement.shared_temporary else {"CLAUDE_CODE_TMPDIR": confinement.temporary}
    return AgentAccess(
        write=[str(data)],
        made=[str(data / name) for name in ("shell-snapshots", "session-env", "projects")],
        shown=[str(data / name) for name in _SHOWN],
        watched=[str(data / name) for name in _WATCHED],
        links={".claude": str(data), _STATE: f"{confinement.agent_folder}/{_STATE}"},
        copies={_STATE: str(home_of(env) / _STATE)},
        env={"DISABLE_AUTOUPDATER": "1", **own_temporary},
        shell_prefix="CLAUDE_CODE_SHELL_PREFIX",
    )


def denied(env: Env, confinement: Confinement) -> list[str]:
    """Return the rules that keep its file tools, which run in its own process, out of its folder and its login."""
    data, copies = os.path.realpath(data_folder(env)), confinement.agent_folder
    is_allowed = any(Path(each).is_relative_to(data) for each in confinement.writable)
    edits = [copies] if is_allowed else [copies, data]
    reads = [f"{copies}/**", f"{data}/.credentials.json", f"{data}/{_STATE}", f"{data}/backups/**"]
    return [*(f"Edit(/{folder}/**)" for folder in edits), *(f"Read(/{pattern})" for pattern in reads)]
