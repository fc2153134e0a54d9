"""Where agyd keeps things. The entry point and the shim repeat the socket's rule; a test holds them to it."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple, Self

from agyd.protocol.errors import StorageError


def home_of(env: Mapping[str, str]) -> Path:
    return Path(env.get("HOME") or Path.home())


def xdg_folder(env: Mapping[str, str], name: str) -> Path | None:
    """A relative one is ignored, as the specification says."""
    folder = Path(env.get(name, ""))
    return folder if folder.is_absolute() else None


def _runtime_folder(env: Mapping[str, str]) -> Path:
    """A logout removes /run/user/UID, which only root can make again, while what outlives the login still names it."""
    uid, base = os.getuid(), xdg_folder(env, "XDG_RUNTIME_DIR")
    if base and (os.path.exists(base) or not os.path.exists(base.parent) or os.access(base.parent, os.W_OK)):
        return base / "agyd"
    return Path(f"/run/user/{uid}/agyd" if os.path.exists(f"/run/user/{uid}") else f"/tmp/agyd-{uid}")


class Places(NamedTuple):
    socket: Path
    runtime: Path  # Gone at reboot, so it may hold environments and tokens.
    state: Path
    config: Path

    @classmethod
    def of(cls, env: Mapping[str, str]) -> Self:
        home, runtime = home_of(env), _runtime_folder(env)
        return cls(
            socket=Path(env.get("AGYD_SOCKET") or runtime / "control.sock").absolute(),
            runtime=runtime,
            state=((xdg_folder(env, "XDG_STATE_HOME") or home / ".local/state") / "agyd").absolute(),
            config=((xdg_folder(env, "XDG_CONFIG_HOME") or home / ".config") / "agyd/config.toml").absolute(),
        )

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
    def stop_marker(self) -> Path:
        """Left by `daemon stop`, so that hooks and reconnecting clients do not undo it."""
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
    """The `hooks` or `systemd` folder: package data in a wheel, and at the top of a checkout."""
    package = Path(__file__).parents[1]
    return package / "data" / name if (package / "data").is_dir() else package.parent / name
