"""This module keeps apart the sets of workers that were launched with different values of `AGY_WORKER_DIR`.

A worker's files are in `SET/NAME/KEY`, where `NAME` is the name that its launcher asked for. Names are unique among all
workers, so one whose name is taken in another set gets a suffix, and its own set still reaches it by `NAME`.
"""

from pathlib import Path

from agyd.core.calls import Caller, Origin
from agyd.core.paths import Paths
from agyd.protocol.base import DAEMON
from agyd.protocol.errors import NotFound
from agyd.system.environment import LISTED_NAMES
from agyd.workers.records import Records, WorkerRow

VARIABLE = "AGY_WORKER_DIR"


def set_of(worker: WorkerRow) -> Path:
    return Path(worker.folder).parent.parent


class WorkerSets:
    """Finds the worker that a caller means by a name. A caller that names no set reaches all, its own first."""

    def __init__(self, records: Records, paths: Paths) -> None:
        self._records = records
        self._default = str(paths.state / "workers")

    def folder_of(self, caller: Caller) -> Path:
        """Return the folder of the caller's set."""
        return caller.path(caller.env.get(VARIABLE) or self._default)

    def name_meant(self, name: str, call: Origin) -> str:
        """Return the unique name for which the caller uses this one, or raise `NotFound` if only another set has it."""
        if not self._records.has_name_like(name):
            return name
        meant = self._records.launched_as(name, self.folder_of(call.caller)) or name
        if meant != name and _uses_listed_names(call):
            return name
        if (worker := self._records.named(meant)) and not self._reaches(call, worker):
            raise NotFound(
                f"no worker is named {name!r} under this {VARIABLE}. "
                f"For the one in {set_of(worker)}, set {VARIABLE} to that folder, or unset it."
            )
        return meant

    def require(self, name: str, call: Origin) -> WorkerRow:
        return self._records.require(self.name_meant(name, call))

    def require_any(self, name: str, call: Origin) -> WorkerRow:
        return self._records.require_any(self.name_meant(name, call))

    def workers(self, call: Origin) -> list[WorkerRow]:
        """Return the live workers that the caller reaches."""
        return [worker for worker in self._records.workers() if self._reaches(call, worker)]

    def _reaches(self, call: Origin, worker: WorkerRow) -> bool:
        if not call.caller.env.get(VARIABLE) or set_of(worker) == self.folder_of(call.caller):
            return True
        # A worker has the variable only from its launcher.
        return _uses_listed_names(call) or self._records.named(call.session) is not None


def _uses_listed_names(call: Origin) -> bool:
    """Return whether the caller, such as a board or `top`, knows workers by their unique names."""
    return LISTED_NAMES in call.caller.env or call.session == DAEMON
