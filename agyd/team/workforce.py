"""What the mesh may ask of the workers."""

from agyd.workers.service import Workers


class WorkersOnMesh:
    """The mesh's `Workforce`."""

    def __init__(self, workers: Workers) -> None:
        self._workers = workers

    def launcher_of(self, name: str) -> str | None:
        worker = self._workers.records.named(name)
        return worker.launcher if worker else None

    def interrupt(self, name: str, by: str) -> None:
        if worker := self._workers.records.named(name):
            self._workers.end_running_turn(worker, by)

    def renamed(self, old: str, new: str) -> None:
        self._workers.rename_session(old, new)
