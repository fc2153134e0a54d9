"""All that the board needs from the rest of the daemon. `agyd/coordination/board_workers.py` provides it."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import Protocol, TypeVar

from agyd.board.model.task import WorkerRef
from agyd.core.calls import Caller
from agyd.core.settings import WorkerSettings
from agyd.protocol.base import Reply, Request
from agyd.protocol.confinement import Confinement
from agyd.protocol.sites import WorkerStatus
from agyd.protocol.workers import Launch

R = TypeVar("R", bound=Reply)

Tell = Callable[[str, str], None]  # Sends a session a notice, within the caller's transaction.


class WorkerPool(Protocol):
    """The workers on this machine."""

    @property
    def settings(self) -> WorkerSettings: ...

    def could_have_written(self, path: str, at: float) -> str | None:
        """Return the name of a confined worker that could have changed this file at that time, if there is one."""

    async def validate(self, request: Launch, caller: Caller | None) -> None:
        """Raise what `launch` would say of these options and, given a caller, of its agents' programs."""

    async def launch(self, request: Launch, key: str, caller: Caller, confinement: Confinement | None) -> WorkerRef:
        """Launch a worker, or return the one that was launched with this key. A name that is taken gets a number."""

    def find(self, key: str, folder: str = "") -> WorkerRef | None:
        """Return the worker that was launched with this key or, since old keys are forgotten, in this folder."""

    def prompt(self, worker: WorkerRef, key: str, text: str, caller: Caller) -> int:
        """Queue a prompt once for this hexadecimal key, and return its turn. An answer may join a running turn."""

    def tell(self, worker: WorkerRef, turn: int, text: str) -> None:
        """Have the text shown at the next hook of that turn. Unlike mail, it starts no turn and outlasts none."""

    def status(self, worker: WorkerRef, turn: int | None = None) -> WorkerStatus:
        """Return what the worker is doing now and, if it is idle, how that turn ended."""

    async def watch(self, worker: WorkerRef, turn: int | None, seen: str) -> WorkerStatus:
        """Return the worker's status as soon as its stamp is not `seen`."""

    def latest_answer(self, worker: WorkerRef) -> str:
        """Return the latest answer that was sent to one of the worker's questions."""

    async def interrupt(self, worker: WorkerRef) -> None:
        """End the worker's turns, running or queued, and return once it has none."""

    def changes_of(self, worker: WorkerRef) -> Hashable:
        """Return the wake-up topic for changes to the worker."""

    def turn_from_agents_mail(self, worker: WorkerRef) -> int | None:
        """Return the worker's first unfinished turn that was started by mail from anyone but the user."""

    async def end_turn(self, worker: WorkerRef, turn: int) -> None:
        """End that turn, running or queued, and return once it is over."""

    async def end_commands(self, worker: WorkerRef) -> None:
        """End what the worker has left running. While a turn of its waits for an answer, end only its servers."""

    async def stop(self, worker: WorkerRef) -> None:
        """Stop the worker, and return once its processes have ended. This is safe to repeat."""

    def belongs_to_a_board(self, session: str) -> bool:
        """Return whether the session is a worker of any board, or was launched by one."""


class OtherHosts(Protocol):
    """The other machines of the hub. One that does not answer raises `HostUnreachable`, and a stranger `NotFound`."""

    changes: Hashable  # The wake-up topic for a host's coming or going.

    def own_name(self) -> str:
        """Return this machine's name in the hub."""

    def why_down(self, host: str) -> str:
        """Say why the host is down, or nothing if it seems up. Only a call finds out that a host has died."""

    async def ask(self, host: str, request: Request[R], key: str = "") -> R:
        """Try a request once. Another try with the same key counts as the same call."""

    async def send_file(self, source: Path, host: str, name: str) -> None:
        """Copy a file to the host, where requests can refer to it by `name`."""

    async def fetch_file(self, host: str, name: str, target: Path) -> None:
        """Copy from the host the file that it has made under `name`."""
