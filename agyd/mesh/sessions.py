"""Finds the long-lived process, the conversation and the project that a caller belongs to."""

import itertools
import os
import re
from pathlib import Path
from typing import NamedTuple

from agyd.agents.agy.agentapi import CONVERSATION_VARIABLE
from agyd.core.calls import Caller
from agyd.protocol.mesh import Kind
from agyd.system import os_api

_SHELLS = {"sh", "bash", "dash", "zsh", "ksh", "fish"}
_WRAPPERS = {"env", "nice", "nohup", "setsid", "stdbuf", "strace", "sudo", "time", "timeout", "uv", "uvx", "xargs"}


class Conversation(NamedTuple):
    id: str
    kind: Kind


def conversation_of(caller: Caller) -> Conversation | None:
    if id := caller.conversation or caller.env.get(CONVERSATION_VARIABLE):
        return Conversation(id, "agy")
    if id := caller.env.get("CODEX_THREAD_ID"):
        return Conversation(id, "codex")
    return None


def is_one_project(folder: str, other: str) -> bool:
    """Return whether two folders are the same, or lie in one git checkout."""
    return folder == other or (bool(folder and other) and _project_of(folder) == _project_of(other))


def _project_of(folder: str) -> Path:
    real = Path(os.path.realpath(folder))
    above = (each for each in (real, *real.parents) if each != Path.home())  # A home can be a checkout of settings.
    return next((each for each in above if os.path.exists(each / ".git")), real)


def lineage(pid: int) -> list[os_api.Process]:
    """Return a process and its ancestors below the daemon, which may itself have been started inside some session."""
    return list(itertools.takewhile(lambda each: each.pid != os.getpid(), os_api.lineage(pid)))


def owner_of(caller: Caller) -> os_api.Process | None:
    """Return the nearest process that is not there just to run this one call."""
    line = lineage(caller.pid)[caller.transient :]
    for process, parent in itertools.zip_longest(line, line[1:]):
        if parent is None or parent.pid == 1 or not _only_runs_the_call(process, parent):
            return process
    return None


def _only_runs_the_call(process: os_api.Process, parent: os_api.Process) -> bool:
    if process.name in _WRAPPERS:
        return True
    argv = os_api.arguments(process.pid)
    if not argv or os.path.basename(argv[0]).lstrip("-") not in _SHELLS:
        return False
    is_subshell = argv == os_api.arguments(parent.pid)
    return is_subshell or any(re.fullmatch(r"-[a-z]*c[a-z]*", flag) for flag in argv[1:5])
