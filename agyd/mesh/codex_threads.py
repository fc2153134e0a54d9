"""Finds out whether a Codex thread is open, and in which process.

Codex runs the threads of all its terminals in one server, which outlives them. That keeps a lock file for each
thread that it has loaded, and removes it about a minute after the thread's terminal has quit. A process that is
killed leaves the file behind, and a running server may then just open it.
"""

import functools
import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from agyd.system import environment, os_api


@functools.lru_cache(256)
def locks_folder(pid: int, birth: str | None) -> Path:
    """Return the folder in which that Codex keeps its thread locks.

    `birth` keeps a pid that is used again from being found in the cache.
    """
    return locks_folder_in(environment.unpack(os_api.environment(pid)))


def locks_folder_in(env: Mapping[str, str]) -> Path:
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME", "/"), ".codex"), "thread-writer-locks")


def is_open(thread: str, pid: int, birth: str | None) -> bool:
    """Return whether the thread is loaded. A Codex that keeps no such files is taken at its process's word."""
    folder = locks_folder(pid, birth)
    return os.path.exists(folder / f"{thread}.lock") or not os.path.isdir(folder)


def moved(last_in: Mapping[str, int | None], folders: Iterable[Path]) -> dict[str, os_api.Process]:
    """Return those of the threads that are open in another process than the one given. This blocks."""
    locks = {
        os.path.realpath(lock): thread
        for folder in folders
        for thread, pid in last_in.items()
        if os.path.exists(lock := folder / f"{thread}.lock")
        and not (pid and os.path.realpath(lock) in os_api.open_files(pid))
    }
    codexes = [each for each in os_api.processes() if _is_a_persons_codex(each)] if locks else []
    return {locks[path]: each for each in codexes for path in os_api.open_files(each.pid) & locks.keys()}


def _is_a_persons_codex(process: os_api.Process) -> bool:
    """Return whether this is a Codex and no worker's, which still has its thread for a moment after a handoff."""
    return "codex" in process.name and environment.RUN_MARKER not in environment.unpack(os_api.environment(process.pid))
