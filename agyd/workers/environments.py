"""The environment and umask that each worker's agy gets, kept out of the ledger and lost at reboot."""

import contextlib
from pathlib import Path
from typing import NamedTuple

import msgspec

from agyd.core.calls import Caller
from agyd.core.places import private_folder
from agyd.system import environment
from agyd.system.files import write_atomically
from agyd.workers.records import WorkerRow


class Inherited(NamedTuple):
    env: dict[str, str]
    umask: int


class Environments:
    def __init__(self, runtime: Path) -> None:
        self._folder = runtime / "environments"
        self._known: dict[str, Inherited] = {}

    def _path(self, worker_folder: str) -> Path:
        return self._folder / Path(worker_folder).name

    def keep(self, worker_folder: str, caller: Caller) -> None:
        inherited = Inherited(environment.without_session(caller.env), caller.umask)
        self._save(worker_folder, inherited)
        self._known[worker_folder] = inherited

    def _save(self, worker_folder: str, inherited: Inherited) -> None:
        private_folder(self._folder.parent)
        private_folder(self._folder)
        packed = msgspec.msgpack.encode((environment.pack(inherited.env), inherited.umask))
        write_atomically(self._path(worker_folder), packed)

    def save_again(self) -> None:
        """For when the runtime folder has been deleted."""
        for worker_folder, inherited in self._known.items():
            self._save(worker_folder, inherited)

    def of(self, worker: WorkerRow) -> Inherited | None:
        if worker.folder not in self._known:
            with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
                packed, umask = msgspec.msgpack.decode(self._path(worker.folder).read_bytes(), type=tuple[bytes, int])
                self._known[worker.folder] = Inherited(environment.unpack(packed), umask)
        return self._known.get(worker.folder)

    def forget(self, worker_folder: str) -> None:
        self._known.pop(worker_folder, None)
        self._path(worker_folder).unlink(missing_ok=True)
