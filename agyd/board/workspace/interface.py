"""What the author loop may ask of the place where an author works."""

from typing import NamedTuple, Protocol

from agyd.board.model.task import WorkerRef
from agyd.protocol.sites import Preparation, WorkerStatus


class Prepared(NamedTuple):
    """A workspace that is ready for a prompt."""

    path: str  # The task's folder on this machine.
    conflicts: list[str]  # The paths that conflicted when what had landed was merged in.
    worker: WorkerRef
    status: WorkerStatus


class HostVanished(Exception):
    """The workspace's host has stayed away for too long, so the task must go on without it."""


class Workspace(Protocol):
    """One author's folder and worker. Every method is safe to repeat after a crash."""

    async def prepare(self, preparation: Preparation) -> Prepared:
        """Make the folder or merge into it, run the set-up if that is due, and see that the worker is launched."""

    async def prompt(self, key: str, text: str) -> int:
        """Prompt the author, and return its turn. One key starts one turn, however often it is sent."""

    async def watch(self, turn: int | None, seen: str) -> WorkerStatus:
        """Return the author's status, with the outcome of that turn, as soon as its stamp is not `seen`."""

    async def tell(self, turn: int, text: str) -> None:
        """Show the author this text in mid-turn, if that turn is still open and its agent can be told anything."""

    async def interrupt(self, turn: int | None) -> WorkerStatus:
        """End the author's turns and whatever they left running, and return its status then."""

    async def collect(self) -> str | None:
        """End whatever the author left running, commit its files, and return that commit in the board's repository.

        If the folder was deleted, this returns what was last collected from it, or None if nothing was.
        """
