"""This module has launchd start the daemon at login, so that a hub or a board goes on without a first command."""

import os
import plistlib
import pwd
import sysconfig
from collections.abc import Mapping
from pathlib import Path
from subprocess import CompletedProcess

from agyctl import entry
from agyctl.install.report import Line
from agyd.core.paths import home_of
from agyd.protocol.errors import AgydError
from agyd.system.programs import run_blocking
from agyd.text import one_line

NAME, JOB = "launchd", "local.agyd"
_DOMAIN = f"gui/{os.getuid()}"
_PATH = "/opt/homebrew/bin:/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"
_PASSED_ON = ("XDG_STATE_HOME", "XDG_CONFIG_HOME", "XDG_RUNTIME_DIR", "AGYD_SOCKET")
_TIMEOUT = 30


def folder(env: Mapping[str, str]) -> Path:
    return home_of(env) / "Library/LaunchAgents"


def _plist(env: Mapping[str, str]) -> Path:
    return folder(env) / f"{JOB}.plist"


def files(env: Mapping[str, str]) -> dict[Path, bytes]:
    path = f"{sysconfig.get_path('scripts')}:{home_of(env)}/.local/bin:{_PATH}"
    job = {
        "Label": JOB,
        # The starter, not the daemon, which would be refused over and over if a client had started one first.
        "ProgramArguments": entry.START_DAEMON,
        "RunAtLoad": True,
        "AbandonProcessGroup": True,
        "ProcessType": "Interactive",  # Or launchd throttles it, and with it every hook and every worker's build.
        "EnvironmentVariables": {"PATH": path, **{name: env[name] for name in _PASSED_ON if env.get(name)}},
    }
    return {_plist(env): plistlib.dumps(job)}


def links(env: Mapping[str, str]) -> list[Path]:
    return []


def _ask(env: Mapping[str, str], *arguments: str) -> CompletedProcess[str]:
    return run_blocking(["launchctl", *arguments], env, _TIMEOUT)


def _tell(env: Mapping[str, str], *arguments: str) -> None:
    if (done := _ask(env, *arguments)).returncode:
        raise AgydError(f"`launchctl {' '.join(arguments)}` failed: {one_line(done.stderr)}")


def why_unusable(env: Mapping[str, str]) -> str:
    if _ask(env, "print", _DOMAIN).returncode:
        return "you are not logged in at the screen"
    theirs = _ask(env, "getenv", "HOME").stdout.strip() or pwd.getpwuid(os.getuid()).pw_dir
    return "" if Path(theirs) == home_of(env) else "launchd has another HOME"


def is_enabled(env: Mapping[str, str]) -> bool:
    return _ask(env, "print", f"{_DOMAIN}/{JOB}").returncode == 0


def enable(env: Mapping[str, str]) -> None:
    disable(env)  # It reads the file only as it loads it.
    _tell(env, "bootstrap", _DOMAIN, str(_plist(env)))


def disable(env: Mapping[str, str]) -> None:
    if is_enabled(env):
        _tell(env, "bootout", f"{_DOMAIN}/{JOB}")


def forget(env: Mapping[str, str]) -> None:
    """Do nothing, since `disable` has made launchd forget the job already."""


def caveats(env: Mapping[str, str]) -> list[Line]:
    text = "a daemon that was started at login may be denied Documents, Desktop and Downloads"
    return [Line("note", NAME, text, "`agyctl daemon restart` gives it your terminal's permissions.")]
