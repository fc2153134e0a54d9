"""This module uses the user's systemd manager, where one runs and would start this environment's daemon."""

import os
import pwd
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from agyctl.install.report import Line
from agyd import starter
from agyd.core.paths import Paths, shipped
from agyd.protocol.errors import AgydError
from agyd.system.programs import run_blocking
from agyd.text import one_line

NAME, JOB = "systemd", "agyd.socket"
_SERVICE = "agyd.service"
_TIMEOUT = 30


def folder(env: Mapping[str, str]) -> Path:
    return Paths.of(env).config.parents[1] / "systemd/user"


def links(env: Mapping[str, str]) -> list[Path]:
    return [folder(env) / "sockets.target.wants" / JOB]


def files(env: Mapping[str, str]) -> dict[Path, bytes]:
    units = {name: (shipped("systemd") / name).read_text() for name in (_SERVICE, JOB)}
    units[_SERVICE] = re.sub(r"(?m)^(#.*\n)?ExecStart=.*", lambda _: exec_start(sys.executable), units[_SERVICE])
    return {folder(env) / name: os.fsencode(text) for name, text in units.items()}


def exec_start(python: str) -> str:
    escaped = python.translate(str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%", "$": "$$"}))
    # systemd takes these characters in an argument, but not in the name of the program.
    runner = "/usr/bin/env " if re.search("[\\\\\"'$\n]", python) else ""
    return f'ExecStart={runner}"{escaped}" -E -P -m agyd'


def why_unusable(env: Mapping[str, str]) -> str:
    paths, absent = Paths.of(env), "no user manager is running"
    if not (paths.runtime.parent / "systemd/private").exists():
        return absent
    shown = run_blocking(["systemctl", "--user", "show-environment"], env, _TIMEOUT)
    if shown.returncode:
        return absent
    theirs = {name: _unquoted(value) for name, _, value in (line.partition("=") for line in shown.stdout.splitlines())}
    theirs["HOME"] = theirs.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir
    if Paths.of(theirs) != paths or Path(theirs["HOME"]) != Path(env.get("HOME", theirs["HOME"])):
        return "the user manager has another HOME, other XDG folders or another AGYD_SOCKET"
    return ""


def _unquoted(value: str) -> str:
    """Undo the $'...' quoting with which systemctl prints a value that has odd characters."""
    if not value.startswith("$'"):
        return value
    return os.fsdecode(value[2:-1].encode().decode("unicode_escape").encode("latin-1"))


def _systemctl(env: Mapping[str, str], *arguments: str) -> str:
    done = run_blocking(["systemctl", "--user", *arguments], env, _TIMEOUT)
    if done.returncode:
        raise AgydError(f"`systemctl --user {' '.join(arguments)}` failed: {one_line(done.stderr)}")
    return done.stdout


def is_enabled(env: Mapping[str, str]) -> bool:
    state = _systemctl(env, "show", "--property=ActiveState,UnitFileState", JOB)
    return {"ActiveState=active", "UnitFileState=enabled"} <= set(state.split())


def enable(env: Mapping[str, str]) -> None:
    _systemctl(env, "daemon-reload")
    _systemctl(env, "enable", "--now", JOB)
    # Only now, so that clients which reconnect find systemd's socket and start no daemon of their own.
    starter.stop(Paths.of(env), for_good=False)


def disable(env: Mapping[str, str]) -> None:
    _systemctl(env, "disable", "--now", JOB, _SERVICE)


def forget(env: Mapping[str, str]) -> None:
    _systemctl(env, "daemon-reload")


def caveats(env: Mapping[str, str]) -> list[Line]:
    asked = run_blocking(["loginctl", "show-user", str(os.getuid()), "--property=Linger"], env, _TIMEOUT)
    if asked.stdout.strip() == "Linger=yes":
        return []
    text = "lingering is off, so the daemon and its workers end when you log out"
    return [Line("note", NAME, text, "`loginctl enable-linger` keeps them running.")]
