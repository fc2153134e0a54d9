"""A folder of throwaway clones of the user's repository, and the means to run commands and workers in them."""

import abc
import os
from collections.abc import Sequence
from pathlib import Path

from agyd.core import sandbox
from agyd.core.caching import cached_briefly
from agyd.core.calls import Caller
from agyd.core.commands import CommandRunner
from agyd.core.environments import ProcessEnvironment
from agyd.core.paths import Paths, private_folder
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.git.repository import Repository
from agyd.plans.model import Options
from agyd.protocol.confinement import Confinement, Refusal, Widening
from agyd.system import environment

_confine = cached_briefly(sandbox.confine)


class Clones(abc.ABC):
    """The clones of a board, or of a plan that is being tried. Both confine and run commands in the same way."""

    def __init__(self, paths: Paths, folder: Path, top: str, branch: str, marker: str) -> None:
        self._paths = paths
        self._folder = folder
        self.repository = Repository(
            top, branch, marker, folder, self._environment, lambda: self.options.check_timeout, self.confinement_of
        )
        self.commands = CommandRunner(marker, self._environment, top, self.confinement_of)

    @property
    @abc.abstractmethod
    def options(self) -> Options:
        """The options of the plan whose commands are run."""

    @property
    @abc.abstractmethod
    def allowed(self) -> Widening | None:
        """All that the plan and the settings allow, or None if nothing is confined."""

    @abc.abstractmethod
    def _environment(self) -> ProcessEnvironment: ...

    @abc.abstractmethod
    def note_refusals(self, who: str, refused: Sequence[Refusal]) -> None:
        """Keep what confinement refused a worker or a command, for the report."""

    def confinement_of(self, folder: str) -> Confinement | None:
        """Return what confines the worker, the commands and git in one of the clones."""
        if (allowed := self.allowed) is None:
            return None
        return _confine(
            folder,
            self._environment().env,
            self._paths,
            project=self.repository.top,
            git_folders=[str(self.repository.git_dir)],
            allowed=allowed,
            for_gate=Path(folder).parent.name == "gates",
        )

    async def remove_unused_homes(self) -> None:
        await in_thread(sandbox.sweep, self._paths)

    async def caller(self) -> Caller:
        """Return whoever asked for the work, as its workers are to see them."""
        env, umask = self.repository.barring_pushes()
        return Caller(os.getpid(), self.repository.top, environment.pack(env), umask)

    def path(self, kind: str, name: str) -> Path:
        """Return a path within the folder, under the subfolder for things of that kind."""
        return private_folder(self._folder / kind) / name

    def spare_worktree(self, name: str) -> GateWorktree:
        """Return a throwaway worktree apart from the merge queue's. Whoever uses it removes it."""
        return GateWorktree(self.repository, self.path("gates", name))
