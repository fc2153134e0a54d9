"""The user's systemd manager, where one runs and would start the same daemon as this environment does."""

import os
import pwd
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from agyd.core.places import Places, shipped
from agyd.protocol.errors import AgydError
from agyd.system.programs import run_blocking
from agyd.text import one_line

SERVICE, SOCKET = "agyd.service", "agyd.socket"
_TIMEOUT = 30


def unit_folder(places: Places) -> Path:
    return places.config.parents[1] / "systemd/user"


def socket_link(places: Places) -> Path:
    """What enabling the socket makes."""
    return unit_folder(places) / "sockets.target.wants" / SOCKET


def unit_files(places: Places) -> dict[Path, bytes]:
    units = {name: (shipped("systemd") / name).read_text() for name in (SERVICE, SOCKET)}
    units[SERVICE] = re.sub(r"(?m)^(#.*\n)?ExecStart=.*", lambda _: exec_start(sys.executable), units[SERVICE])
    return {unit_folder(places) / name: os.fsencode(text) for name, text in units.items()}


def exec_start(python: str) -> str:
    escaped = python.translate(str.maketrans({"\\": "\\\\", '"': '\\"', "\n": "\\n", "%": "%%", "$": "$$"}))
    # systemd takes these characters in an argument, but not in the name of the program.
    runner = "/usr/bin/env " if re.search("[\\\\\"'$\n]", python) else ""
    return f'ExecStart={runner}"{escaped}" -E -P -m agyd'


def why_unusable(env: Mapping[str, str]) -> str:
    """Empty if the units can be used. With another HOME they never can, so a trial leaves the real manager alone."""
    places, absent = Places.of(env), "no user manager is running"
    if not (places.runtime.parent / "systemd/private").exists():
        return absent
    shown = run_blocking(["systemctl", "--user", "show-environment"], env, _TIMEOUT)
    if shown.returncode:
        return absent
    theirs = {name: _unquoted(value) for name, _, value in (line.partition("=") for line in shown.stdout.splitlines())}
    theirs["HOME"] = theirs.get("HOME") or pwd.getpwuid(os.getuid()).pw_dir
    if Places.of(theirs) != places or Path(theirs["HOME"]) != Path(env.get("HOME", theirs["HOME"])):
        return "the user manager has another HOME, other XDG folders or another AGYD_SOCKET"
    return ""


def _unquoted(value: str) -> str:
    """systemctl prints a value with odd characters as $'...'."""
    if not value.startswith("$'"):
        return value
    return os.fsdecode(value[2:-1].encode().decode("unicode_escape").encode("latin-1"))


def systemctl(env: Mapping[str, str], *arguments: str) -> str:
    done = run_blocking(["systemctl", "--user", *arguments], env, _TIMEOUT)
    if done.returncode:
        raise AgydError(f"`systemctl --user {' '.join(arguments)}` failed: {one_line(done.stderr)}")
    return done.stdout


def is_listening(env: Mapping[str, str]) -> bool:
    state = systemctl(env, "show", "--property=ActiveState,UnitFileState", SOCKET)
    return {"ActiveState=active", "UnitFileState=enabled"} <= set(state.split())


def lingers(env: Mapping[str, str]) -> bool:
    asked = run_blocking(["loginctl", "show-user", str(os.getuid()), "--property=Linger"], env, _TIMEOUT)
    return asked.stdout.strip() == "Linger=yes"
