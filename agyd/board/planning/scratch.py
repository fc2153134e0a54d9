"""The clones in which a plan is written or tried. They last only as long as the request."""

import contextlib
import logging
import os
import shutil
from collections.abc import AsyncIterator, Sequence
from pathlib import Path

import anyio
import anyio.abc

from agyd.board.clones import Clones
from agyd.board.interfaces import WorkerPool
from agyd.core.environments import ProcessEnvironment
from agyd.core.paths import Paths, private_folder
from agyd.core.threads import in_thread
from agyd.git import records
from agyd.git.runner import GitError
from agyd.plans.model import Options
from agyd.protocol.confinement import Refusal, Widening
from agyd.protocol.errors import AgydError

log = logging.getLogger(__name__)

_REPOSITORY = "repository"  # A file with the repository's path, by which a later daemon can clear up.


class Scratch(Clones):
    """One request's clones. Only the logs of commands that failed are kept."""

    def __init__(
        self, paths: Paths, pool: WorkerPool, key: str, top: str, env: ProcessEnvironment, allowed: Widening | None
    ) -> None:
        super().__init__(paths, paths.trials / key, top, branch="", marker=f"trial-{key}")
        self.key = key
        self.plan_options = Options()
        self._pool = pool
        self._env = env
        self._allowed = allowed

    @property
    def options(self) -> Options:
        return self.plan_options

    @property
    def allowed(self) -> Widening | None:
        return self._allowed

    def _environment(self) -> ProcessEnvironment:
        return self._env

    def note_refusals(self, who: str, refused: Sequence[Refusal]) -> None:
        """Keep nothing, since the command's finding names them."""

    def path(self, kind: str, name: str) -> Path:
        if kind == "logs":
            return private_folder(self._paths.state.resolve() / "trial-logs") / f"{self.key}-{name}"
        return super().path(kind, name)

    @contextlib.asynccontextmanager
    async def opened(self, tasks: anyio.abc.TaskGroup) -> AsyncIterator[None]:
        """Make the folder, and clear it away afterwards, however the request ends."""
        (private_folder(self._folder) / _REPOSITORY).write_bytes(os.fsencode(self.repository.top))
        cleared = anyio.Event()

        async def clear() -> None:
            await self._clear()
            cleared.set()

        try:
            yield
        finally:
            tasks.start_soon(clear)  # A caller that has gone cannot cancel it there, and a daemon that is ending can.
            await cleared.wait()

    async def clear_after_crash(self) -> None:
        await self.commands.sweep()
        await self._clear()

    async def _clear(self) -> None:
        """Stop the planner, and remove the clones. What cannot be removed now is left for the next daemon."""
        try:
            if planner := self._pool.find(self.key, str(self._folder / "planner" / "copy")):
                await self._pool.stop(planner)
            for clone in [each for kind in self._folder.glob("*/") for each in records.clones_in(kind)]:
                await in_thread(self.repository.clone(clone).remove)
        except (AgydError, GitError, OSError) as error:
            if os.path.isdir(self.repository.top):
                log.warning("%s could not be cleared away: %s", self._folder, error)
                return
        await in_thread(shutil.rmtree, self._folder, ignore_errors=True)
        with contextlib.suppress(OSError):
            await self.remove_unused_homes()


def left_over(paths: Paths, pool: WorkerPool) -> list[Scratch]:
    """Return what the requests of a daemon that was killed have left."""
    env = ProcessEnvironment(dict(os.environ), 0o022)
    return [
        Scratch(paths, pool, file.parent.name, os.fsdecode(file.read_bytes()), env, Widening())
        for file in paths.trials.glob(f"*/{_REPOSITORY}")
    ]
