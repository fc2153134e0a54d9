"""This module finds agents by name."""

from collections.abc import Collection, Mapping, Sequence

from agyd.agents.acp.agent import AcpAgent
from agyd.agents.acp.gemini import Gemini
from agyd.agents.acp.opencode import OpenCode
from agyd.agents.agy import quota
from agyd.agents.agy.agent import Agy
from agyd.agents.base import Agent
from agyd.agents.claude.agent import Claude
from agyd.agents.codex.agent import Codex
from agyd.protocol.errors import BadInput
from agyd.protocol.workers import QuotaBucket
from agyd.system.environment import Env
from agyd.text import did_you_mean, one_line

BUILT_IN: dict[str, type[Agent]] = {
    "agy": Agy,
    "claude": Claude,
    "codex": Codex,
    "gemini": Gemini,
    "opencode": OpenCode,
}


def agent_named(name: str) -> Agent:
    """Return the built-in agent of that name, or else a generic one for a name that the settings add."""
    return BUILT_IN.get(name, AcpAgent)(name)


async def quota_left(configured: Mapping[str, Sequence[str]], env: Env, cwd: str) -> list[QuotaBucket]:
    """Return what is left of agy's quota, as only agy can say without spending any. Raises BadInput."""
    return await quota.read(configured.get("agy", []), env, cwd)


def names_in(listed: str, configured: Collection[str]) -> list[str]:
    """Return the agents that `--with` names, in order. `configured` are those that the settings add."""
    names, known = [name.strip() for name in listed.split(",")], list(dict.fromkeys([*BUILT_IN, *configured]))
    for name in names:
        if name not in known:
            raise BadInput(
                f"no agent is called {one_line(name, 80)!r}.{did_you_mean(name, known)} "
                f"Choose from {', '.join(known)}, or add [agents.NAME] to config.toml and run `agyctl daemon restart`."
            )
    return list(dict.fromkeys(names))
