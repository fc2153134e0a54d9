"""This module makes a throwaway home with a daemon of its own, for the demo, the tests and rehearsals."""

import contextlib
import os
import shutil
import signal
import sysconfig
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

import tomlkit

from agyd import starter
from agyd.core import native_client, sandbox
from agyd.core.paths import Paths
from agyd.core.sandbox import landlock
from agyd.system import SWITCH, os_api
from agyd.system.environment import without_session
from agyd.testing import stand_in

_MARKER = "AGYD_SCRATCH"
_PASSED_ON = (
    "LANG",
    "LC_ALL",
    "TERM",
    "TZ",
    "USER",
    "LOGNAME",
    "LD_PRELOAD",
    SWITCH,
    native_client.CHOICE,
    landlock.CHOICE,
)
# A throwaway daemon neither keeps the real machine awake nor asks it about logins.
_POWER_STAND_INS = {"systemd-inhibit": "exec cat", "caffeinate": "exec cat", "loginctl": "echo Linger=yes"}
_OF_THE_DAEMON = ("XDG_RUNTIME_DIR", "XDG_STATE_HOME", "AGENT_PEER_SOCKET_DIR", _MARKER)


class Scratch:
    """Lays out a home, a project and a stand-in under one root, with the environment that points at them."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self.home = root / "home"
        self.project = root / "project"
        self.power = root / "power"
        for folder in ("home", "project", "run", "tmp", "bin", "power"):
            (root / folder).mkdir(0o700, exist_ok=True)
        for name, script in _POWER_STAND_INS.items():
            (program := self.power / name).write_text(f"#!/bin/sh\n{script}\n")
            program.chmod(0o755)
        self.env = {
            **{name: os.environ[name] for name in _PASSED_ON if name in os.environ},
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), str(self.power), *os.get_exec_path()]),
            "HOME": str(self.home),
            "TMPDIR": str(root / "tmp"),
            "XDG_RUNTIME_DIR": str(root / "run"),
            "XDG_STATE_HOME": str(self.home / ".local/state"),
            "XDG_CONFIG_HOME": str(self.home / ".config"),
            "XDG_DATA_HOME": str(self.home / ".local/share"),
            "XDG_CACHE_HOME": str(self.home / ".cache"),
            "AGENT_PEER_SOCKET_DIR": str(root / "socks"),
            "DBUS_SYSTEM_BUS_ADDRESS": f"unix:path={root}/run/no-bus",
            "AGY_BIN": str(stand_in.install(root / "bin")),
            _MARKER: str(root),
        }

    @property
    def paths(self) -> Paths:
        return Paths.of(self.env)

    def for_real_agent(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return the user's environment, in which their agent is signed in, but with this daemon in place of theirs."""
        ours = {name: self.env[name] for name in _OF_THE_DAEMON}
        return without_session(env) | ours | {"AGYD_SOCKET": str(self.paths.socket), "AGY_WORKER_DIR": ""}

    def configure(self, toml: str) -> None:
        """Write the settings, which the daemon reads when it starts."""
        self.paths.config.parent.mkdir(parents=True, exist_ok=True)
        self.paths.config.write_text(toml)

    def price_the_stand_in(self) -> None:
        """Give the stand-in's model a price, unless the settings have one, so that a budget in money can be tried."""
        settings = tomlkit.parse(self.paths.config.read_text() if self.paths.config.exists() else "").unwrap()
        settings.setdefault("prices", {}).setdefault("gemini-stand-in", {"input": 100, "output": 100})
        self.configure(tomlkit.dumps(settings))

    def processes(self) -> list[os_api.Process]:
        """Return every process that was started with this environment, and no other."""
        return [each for each in os_api.processes() if os_api.has_variable(each.pid, _MARKER, str(self.root))]

    def end_everything(self) -> None:
        starter.stop(self.paths, for_good=True)
        os_api.end_all(self.processes)


@contextlib.contextmanager
def scratch(parent: Path | None = None, *, clear_up_on_signals: bool = False) -> Iterator[Scratch]:
    """Make a `Scratch`. On leaving, end everything that was started in it and remove its folder."""
    if clear_up_on_signals:
        for number in (signal.SIGTERM, signal.SIGHUP):
            signal.signal(number, signal.default_int_handler)
    root = Path(tempfile.mkdtemp(prefix="agyd-", dir=parent)).resolve()
    try:
        world = Scratch(root)
        try:
            yield world
        finally:
            world.end_everything()
            sandbox.remove_all(world.paths)  # A worker's temporary folder may be outside.
    finally:
        shutil.rmtree(root, ignore_errors=True)
