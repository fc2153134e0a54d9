"""This module says what a confined agy needs of the user's home.

Its login may be in the keyring or in a file, and it is signed out under another HOME. So its own process keeps the
real home and the session bus, and reads all of ~/.gemini. Only its commands get the private home.
"""

from pathlib import Path

from agyd.agents.agy import workspaces
from agyd.core.paths import Paths, home_of
from agyd.core.sandbox import AgentAccess
from agyd.system.environment import Env


def needs(env: Env, folder: Path) -> AgentAccess:
    """`folder` is the worker's own, which has the workspace that holds agyd's hooks."""
    gemini = home_of(env) / ".gemini"
    data, hooks = gemini / "antigravity-cli", folder / "hooks"
    shown = ["antigravity-cli/brain", "antigravity-cli/bin", "antigravity/bin", "config/plugins", "config/skills"]
    return AgentAccess(
        read=[str(gemini)],
        write=[str(data), str(gemini / "antigravity/bin")],  # It unpacks a program of its own into the second.
        shown=[str(hooks), *(str(gemini / name) for name in shown)],
        made=[str(data / "brain")],
        # To resume a conversation, it makes again each workspace that an earlier worker gave it and that has gone.
        new_folders=[str(each) for each in (Paths.of(env).state, folder.parents[1], *workspaces.link_places(env))],
        notes=[str(data / "brain"), str(data / "scratch")],
        logins=[f"{place}/*{word}*" for place in (gemini, data) for word in ("token", "oauth", "cred")],
        watched=[str(data / "settings.json")],
        links={".gemini/antigravity-cli/brain": str(data / "brain")},
        keeps_session=True,
    )
