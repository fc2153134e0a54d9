"""These functions find what an agent has left running. The keeper uses them, so they load no third-party package."""

import contextlib
import os

from agyd.system import markers, os_api
from agyd.system.environment import RUN_MARKER, unpack
from agyd.system.os_api import Process


def commands_below(pid: int, agent: int) -> list[Process]:
    """Return the descendants of `pid` that belong to the agent's commands, as opposed to its helpers.

    An agent runs each command in a new session, and keeps helpers such as MCP servers in its own.
    """
    found = []
    for each in markers.find_descendants(pid):
        with contextlib.suppress(ProcessLookupError):
            if os.getsid(each.pid) != agent:
                found.append(each)
    return found


def commands_of(prefix: str, agent: int | None) -> list[Process]:
    """Return what the runs with this prefix have running, apart from the live agent, its helpers and its hooks."""
    own = set()
    if agent:
        commands = set(commands_below(agent, agent))
        own = {agent, *(each.pid for each in markers.find_descendants(agent) if each not in commands)}
    return [each for each in markers.find_marked(RUN_MARKER, prefix) if each.pid not in own]


def is_server(process: Process) -> bool:
    """Return whether the process listens on a network port."""
    import psutil  # Here, since the keeper never asks.

    with contextlib.suppress(psutil.Error):
        return any(each.status == psutil.CONN_LISTEN for each in psutil.Process(process.pid).net_connections())
    return False


def run_of(pid: int) -> str:
    """Return the id of the run that a process was started under, or "" if it has none."""
    return unpack(os_api.environment(pid)).get(RUN_MARKER, "")
