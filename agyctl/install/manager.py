"""This module picks the service manager that starts the daemon for this user: systemd, or launchd on macOS."""

from pathlib import Path
from typing import Protocol

from agyctl.install import launchd, systemd
from agyctl.install.report import Line
from agyd.system import PORTABLE
from agyd.system.environment import Env


class Manager(Protocol):
    """Describes the `systemd` and `launchd` modules.

    Whatever asks or tells the manager raises `AgydError` if that fails.
    """

    NAME: str
    JOB: str

    def folder(self, env: Env) -> Path: ...

    def files(self, env: Env) -> dict[Path, bytes]: ...

    def links(self, env: Env) -> list[Path]:
        """Return the links that `enable` makes."""

    def why_unusable(self, env: Env) -> str:
        """Return why the manager cannot be used, or "".

        With another HOME it never can, so a trial leaves the real manager alone.
        """

    def is_enabled(self, env: Env) -> bool: ...

    def enable(self, env: Env) -> None: ...

    def disable(self, env: Env) -> None: ...

    def forget(self, env: Env) -> None:
        """Make the manager forget the job, after its files have been removed."""

    def caveats(self, env: Env) -> list[Line]: ...


manager: Manager = launchd if PORTABLE else systemd
