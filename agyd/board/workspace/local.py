"""A workspace on this machine."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from agyd.board.interfaces import WorkerPool
from agyd.board.model.task import WorkerRef
from agyd.board.workspace.folder import TaskFolder
from agyd.board.workspace.hiding import without_secrets
from agyd.board.workspace.interface import Prepared
from agyd.core.calls import Caller
from agyd.core.threads import in_thread
from agyd.protocol.sites import Preparation, WorkerStatus


class LocalWorkspace:
    """A `Workspace` whose folder and worker are both here. It keeps no records, so any host's board can use it."""

    def __init__(
        self, folder: TaskFolder, pool: WorkerPool, worker: WorkerRef, caller: Callable[[], Awaitable[Caller]]
    ) -> None:
        self._folder = folder
        self._pool = pool
        self._worker = worker
        self._caller = caller

    async def prepare(self, preparation: Preparation) -> Prepared:
        conflicts = await self._folder.update(preparation)
        if not self._worker.id:
            request = replace(preparation.launch, cwd=self._folder.path)
            launched = await self._pool.launch(
                request, self._worker.key, await self._caller(), self._folder.confinement
            )
            self._worker = replace(self._worker, id=launched.id, name=launched.name)
        return Prepared(self._folder.path, conflicts, self._worker, self._pool.status(self._worker))

    async def prompt(self, key: str, text: str) -> int:
        return self._pool.prompt(self._worker, key, text, await self._caller())

    async def watch(self, turn: int | None, seen: str) -> WorkerStatus:
        status = await self._pool.watch(self._worker, turn, seen)
        has_words = status.outcome or status.worker.question
        return await in_thread(without_secrets, status, self._folder.path) if has_words else status

    async def tell(self, turn: int, text: str) -> None:
        self._pool.tell(self._worker, turn, text)

    async def interrupt(self, turn: int | None) -> WorkerStatus:
        await self._pool.interrupt(self._worker)
        await self._pool.end_commands(self._worker)
        await self._folder.make_safe_to_visit()
        return self._pool.status(self._worker, turn)

    async def collect(self) -> str | None:
        await self._pool.end_commands(self._worker)  # A server could answer for the gate, and a job could still write.
        return await self._folder.collect()
