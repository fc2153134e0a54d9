"""This module says where agyd keeps things. The entry point and the shim repeat the rule for the socket."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from agyd.protocol.errors import StorageError

WORKER_SOCKET = "worker.sock"
START_PIPE = "start"  # A FIFO beside a worker's socket. A byte in it has the worker's keeper start the daemon.


def home_of(env: Mapping[str, str]) -> Path:
    """Return the home folder of whoever has this environment."""
    return Path(env.get("HOME") or Path.home())


def xdg_folder(env: Mapping[str, str], name: str) -> Path | None:
    """Return the folder that an XDG variable names. A relative one is ignored, as the specification says."""
    folder = Path(env.get(name, ""))
    return folder if folder.is_absolute() else None


def apps_settings(home: str | Path, config_home: str | Path) -> Path:
    """Return where a program that follows each system's own custom, as RTK does, keeps its settings."""
    if sys.platform == "darwin":
        return Path(home, "Library/Application Support")
    return Path(config_home) if os.path.isabs(config_home) else Path(home, ".config")


class Paths(NamedTuple):
    """Names the files and folders of one user's daemon."""

    state: Path
    config: Path
    runtime_base: Path | None
    named_socket: Path | None

    @classmethod
    def of(cls, env: Mapping[str, str]) -> Self:
        """Work out the paths from a process's environment."""
        home = home_of(env)
        return cls(
            state=((xdg_folder(env, "XDG_STATE_HOME") or home / ".local/state") / "agyd").absolute(),
            config=((xdg_folder(env, "XDG_CONFIG_HOME") or home / ".config") / "agyd/config.toml").absolute(),
            runtime_base=xdg_folder(env, "XDG_RUNTIME_DIR"),
            named_socket=Path(named).absolute() if (named := env.get("AGYD_SOCKET")) else None,
        )

    @property
    def runtime(self) -> Path:
        """This folder is gone after a reboot, so it may hold environments and tokens.

        Ask each time: a logout removes /run/user/UID, and only the next login can make that again.
        """
        uid, base = os.getuid(), self.runtime_base
        if base and (os.path.exists(base) or not os.path.exists(base.parent) or os.access(base.parent, os.W_OK)):
            return base / "agyd"
        return Path(f"/run/user/{uid}/agyd" if os.path.exists(f"/run/user/{uid}") else f"/tmp/agyd-{uid}")

    @property
    def runtime_is_in_tmp(self) -> bool:
        """Whether the runtime folder is directly in /tmp, for want of a better place."""
        return self.runtime.parent == Path("/tmp")

    @property
    def runtime_key(self) -> Path:
        return self.state / "runtime.key"

    @property
    def socket(self) -> Path:
        return self.named_socket or self.runtime / "control.sock"

    def worker_socket(self, folder: str) -> Path:
        """Return the socket of the confined worker whose files are in `folder`. No other socket shares its parent."""
        return self.runtime / "workers" / Path(folder).name / WORKER_SOCKET  # That name is a short, random key.

    @property
    def sandboxes(self) -> Path:
        """This holds the private homes of confined workers and gates, and their caches."""
        return self.state / "sandbox"

    @property
    def trials(self) -> Path:
        """The folder of the clones in which plans are written and tried."""
        return self.state.resolve() / "trials"

    @property
    def reviews(self) -> Path:
        """This holds the drafts that the user writes on the review page, and the marks of what they have read."""
        return self.state / "reviews"

    @property
    def has_worker_socket(self) -> bool:
        """Whether these are the paths of a confined worker, which reaches the daemon through a socket of its own."""
        return self.named_socket is not None and self.named_socket.name == WORKER_SOCKET

    @property
    def reserve(self) -> Path:
        return self.state / "reserve"

    @property
    def ledger(self) -> Path:
        return self.state / "ledger.sqlite3"

    @property
    def lock(self) -> Path:
        return self.state / "daemon.lock"

    @property
    def log(self) -> Path:
        return self.state / "agyd.log"

    @property
    def hub(self) -> Path:
        return self.state / "hub"

    @property
    def membership(self) -> Path:
        return self.hub / "membership.json"

    @property
    def stop_marker(self) -> Path:
        """`daemon stop` leaves this file, so that hooks and reconnecting clients do not start the daemon again."""
        return Path(f"{self.socket}.stopped")


def private_folder(path: Path) -> Path:
    """Make sure of a folder that only this user can enter."""
    if not path.parent.is_dir():
        private_folder(path.parent)
    path.mkdir(0o700, exist_ok=True)
    if path.lstat().st_uid != os.getuid():
        raise StorageError(f"{path} belongs to another user. Remove it, or choose another folder.")
    path.chmod(0o700)
    return path


def shipped(name: str) -> Path:
    """Return the `hooks` or `systemd` folder, which is package data in a wheel and at the top of a checkout."""
    package = Path(__file__).parents[1]
    return package / "data" / name if (package / "data").is_dir() else package.parent / name
