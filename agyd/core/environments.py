"""This module keeps the environment of each worker and board. It stays out of the ledger, so a reboot loses it."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from agyd.core import secret_files
from agyd.core.calls import Caller
from agyd.core.paths import Paths
from agyd.system import environment
from agyd.system.environment import without_redirection


class ProcessEnvironment(NamedTuple):
    """Holds the variables and the umask that a process is started with."""

    env: dict[str, str]
    umask: int


def inherited_from(caller: Caller) -> ProcessEnvironment:
    """Return the caller's environment, less what ties it to one session or one git repository."""
    return ProcessEnvironment(without_redirection(environment.without_session(caller.env)), caller.umask)


class Environments:
    """Stores environments in the runtime folder, each under a key. The last part of a key names its file."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._known: dict[str, ProcessEnvironment] = {}

    @property
    def _folder(self) -> Path:
        return self._paths.runtime / "environments"

    def _path(self, key: str) -> Path:
        return self._folder / Path(key).name

    def keep(self, key: str, caller: Caller) -> None:
        """Store what processes are to inherit from the caller."""
        self._known[key] = inherited_from(caller)
        self._save(key, self._known[key])

    def _save(self, key: str, inherited: ProcessEnvironment) -> None:
        packed = msgspec.msgpack.encode((environment.pack(inherited.env), inherited.umask))
        secret_files.write(self._paths, self._path(key), packed)

    def save_again(self) -> None:
        """Write every known environment again, after the runtime folder has been deleted."""
        for key, inherited in self._known.items():
            self._save(key, inherited)

    def of(self, key: str) -> ProcessEnvironment | None:
        """Return the environment that is stored under the key, or None if it has been lost."""
        if key not in self._known:
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                stored = secret_files.read(self._paths, self._path(key))
                packed, umask = msgspec.msgpack.decode(stored, type=tuple[bytes, int])
                self._known[key] = ProcessEnvironment(without_redirection(environment.unpack(packed)), umask)
        return self._known.get(key)

    def forget(self, key: str) -> None:
        """Delete the environment that is stored under the key."""
        self._known.pop(key, None)
        self._path(key).unlink(missing_ok=True)
