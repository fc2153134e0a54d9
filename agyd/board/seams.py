"""All that the board needs from the rest of the daemon."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from agyd.board.records import Hand
from agyd.core.calls import Caller
from agyd.protocol.workers import Launch, Turn, Worker


class WorkerPool(Protocol):
    async def vet(self, request: Launch, caller: Caller | None) -> None:
        """Raise what `launch` would say of its options and, given a caller, of its agents' programs."""

    async def launch(self, request: Launch, key: str, caller: Caller) -> Hand:
        """The same key gives the same worker. A name that is taken gets a number."""

    def prompt(self, hand: Hand, text: str, caller: Caller) -> int:
        """In the caller's transaction. Returns the turn that takes it, which for an answer may be running already."""

    def look(self, hand: Hand) -> Worker:
        """As it is this moment, with the tokens of a turn that is running."""

    def is_blocked(self, hand: Hand) -> bool:
        """Whether its running turn is waiting for an answer."""

    def outcome(self, hand: Hand, turn: int) -> Turn | None:
        """That turn, or a later one in which a person carried it on. None if the worker is long forgotten."""

    async def until(self, hand: Hand, reached: Callable[[Worker], bool]) -> Worker:
        """`reached` is asked again at each change in the worker."""

    async def interrupt(self, hand: Hand) -> None:
        """Returns once it has no turn, running or queued."""

    async def stop(self, hand: Hand) -> None:
        """Returns once its processes have ended. Safe to repeat."""

    def has_hired(self, session: str) -> bool:
        """Whether the session is a worker of any board, or was launched by one."""


class CheckResult(NamedTuple):
    failure: str  # Such as "exit code 1"; empty if it passed.
    tail: str  # The end of its output.
    log: str  # The file with all of it, which is kept only if it failed.


class Failure(NamedTuple):
    step: str  # "set-up", "gate" or "check".
    command: str
    result: CheckResult


class Checks(Protocol):
    async def run(self, command: str, folder: str, log: str, timeout: float) -> CheckResult:
        """Safe to repeat. Nothing that it started outlives it, even if it is cancelled."""

    async def sweep(self) -> None:
        """End whatever an earlier daemon left running."""


Tell = Callable[[str, str], None]  # Send a session a notice, in the caller's transaction.
