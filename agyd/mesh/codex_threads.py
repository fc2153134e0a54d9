"""Whether a Codex thread is open, which its process does not say.

Codex runs the threads of all its terminals in one server, which outlives them. That keeps a lock file for each
thread that it has loaded, and removes it about a minute after the thread's terminal has quit.
"""

import functools
import os
from pathlib import Path

from agyd.system import environment, kernel


@functools.lru_cache(256)
def locks_folder(pid: int, birth: str | None) -> Path:
    """`birth` keeps a pid that is used again from being found in the cache."""
    env = environment.unpack(kernel.environment(pid))
    return Path(env.get("CODEX_HOME") or Path(env.get("HOME", "/"), ".codex"), "thread-writer-locks")


def is_open(thread: str, pid: int, birth: str | None) -> bool:
    """A Codex that keeps no such files is taken at its process's word."""
    folder = locks_folder(pid, birth)
    return os.path.exists(folder / f"{thread}.lock") or not os.path.isdir(folder)
