"""Declares what the mesh needs from whoever runs the workers."""

from contextlib import AbstractContextManager
from typing import Protocol


class WorkerAccess(Protocol):
    """Lets the mesh ask about workers and steer them, without importing their package."""

    def launcher_of(self, name: str) -> str | None: ...

    def launchers(self) -> set[str]:
        """Return the launchers of the workers that have not been stopped, in lower case."""

    def depth_of(self, name: str) -> int:
        """Return the worker's depth in a chain of launches, or 0 for whoever is no worker."""

    def running_turn(self, name: str) -> int | None: ...

    def is_turn_ending(self, name: str) -> bool:
        """Return whether the worker has a running turn that has been asked to end."""

    def reply_to_mail(self, turn: int) -> str:
        """Return the turn's reply if mail started it and it has succeeded, or else ""."""

    def blocked(self, name: str) -> AbstractContextManager[None]:
        """Mark a session as waiting for others, so that its turn does not keep theirs from running."""

    def interrupt(self, name: str, by: str) -> None:
        """End the running turn, if this is a worker that has one."""

    def queue_answer(self, name: str, text: str, sender: str) -> int | None:
        """Queue an answer as a turn, and return its id, or None if the worker can take none."""

    def renamed(self, old: str, new: str) -> None: ...
