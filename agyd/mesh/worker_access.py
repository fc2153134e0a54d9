"""What the mesh needs from whoever runs the workers."""

from contextlib import AbstractContextManager
from typing import Protocol


class WorkerAccess(Protocol):
    def launcher_of(self, name: str) -> str | None: ...

    def launchers(self) -> set[str]:
        """Of the workers that have not been stopped, in lower case."""

    def depth_of(self, name: str) -> int:
        """In a chain of launches; 0 for whoever is no worker."""

    def running_turn(self, name: str) -> int | None: ...

    def blocked(self, name: str) -> AbstractContextManager[None]:
        """Entered while this session waits for others, so that its turn does not keep theirs from running."""

    def interrupt(self, name: str, by: str) -> None:
        """End its running turn, if it is a worker that has one."""

    def queue_answer(self, name: str, text: str, sender: str) -> int | None:
        """Queue the user's words as a turn. None if the worker can take none."""

    def renamed(self, old: str, new: str) -> None: ...
