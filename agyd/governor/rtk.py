"""This module finds the RTK program, reads its settings and asks it to rewrite commands."""

import functools
import os
import shutil
import subprocess
import tomllib

import msgspec

from agyd.agents.reading import read_end
from agyd.core.paths import apps_settings
from agyd.governor.files import Files
from agyd.governor.verdict import Session

_TIMEOUT = 1.0  # The shim gives up on the daemon soon after.
_REWRITTEN = (0, 3)  # The two differ only in what Claude Code's permission rules say.


class _Hooks(msgspec.Struct):
    exclude_commands: list[str] = []


def find(session: Session, files: Files) -> str | None:
    """Return the `rtk` that agy's commands would run, if it is the real one. Another tool has the same name."""
    # A relative entry would have the daemon run a file from wherever it happens to be.
    folders = [folder for folder in session.path.split(os.pathsep) if os.path.isabs(folder)]
    program = shutil.which("rtk", path=os.pathsep.join(folders))
    try:
        return program if program and _is_real(program, files.version(program)) else None
    except (OSError, subprocess.TimeoutExpired):
        return None


def excluded_commands(session: Session) -> list[str]:
    """Return the commands that RTK's settings exclude. As for RTK itself, a malformed file gives the defaults."""
    text = read_end(f"{apps_settings(session.home, session.config_home)}/rtk/config.toml", 1 << 20)
    try:
        return msgspec.convert(tomllib.loads(text.decode("utf-8-sig")).get("hooks", {}), _Hooks).exclude_commands
    except ValueError:
        return []


def rewrite(program: str, command: str, cwd: str, session: Session) -> str:
    """Return the command as RTK would have it, or unchanged if RTK declines or fails."""
    given = {"PATH": session.path, "HOME": session.home, "XDG_CONFIG_HOME": session.config_home}
    try:
        return _ask(program, command, cwd, {name: value for name, value in given.items() if value})
    except (OSError, ValueError, subprocess.TimeoutExpired):
        return command


@functools.lru_cache(maxsize=16)
def _is_real(program: str, version: object) -> bool:
    """Return whether the program rewrites a command as RTK does.

    `version` is only there as a part of the cache's key. It runs with no home, so that none of the user's exclusions
    apply.
    """
    return _ask(program, "git status", "/", {"PATH": os.defpath, "HOME": os.devnull}) == "rtk git status"


def _ask(program: str, command: str, cwd: str, environment: dict[str, str]) -> str:
    done = subprocess.run(
        [program, "rewrite", "--", command],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        cwd=cwd,
        env={**environment, "RTK_TELEMETRY_DISABLED": "1"},
        timeout=_TIMEOUT,
    )
    answer = done.stdout.decode(errors="replace").strip()
    return answer if done.returncode in _REWRITTEN and answer else command
