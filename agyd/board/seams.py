"""All that the board needs from the rest of the daemon."""

from collections.abc import Callable, Hashable
from pathlib import Path
from typing import NamedTuple, Protocol, TypeVar

from agyd.board.records import Hand
from agyd.core.calls import Caller
from agyd.protocol.base import Reply, Request
from agyd.protocol.workers import Launch, Turn, Worker

R = TypeVar("R", bound=Reply)


class Watched(Protocol):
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


class WorkerPool(Watched, Protocol):
    async def vet(self, request: Launch, caller: Caller | None) -> None:
        """Raise what `launch` would say of its options and, given a caller, of its agents' programs."""

    async def launch(self, request: Launch, key: str, caller: Caller) -> Hand:
        """The same key gives the same worker. A name that is taken gets a number."""

    def find(self, key: str, folder: str) -> Hand | None:
        """The worker that was launched with this key or, since old keys are forgotten, is a board's in that folder."""

    def prompt(self, hand: Hand, text: str, caller: Caller) -> int:
        """In the caller's transaction. Returns the turn that takes it, which for an answer may be running already."""

    async def stop(self, hand: Hand) -> None:
        """Returns once its processes have ended. Safe to repeat."""

    def has_hired(self, session: str) -> bool:
        """Whether the session is a worker of any board, or was launched by one."""


class OtherHosts(Protocol):
    """A host that does not answer is a `HostUnreachable`, and one that is no member a `NotFound`."""

    changes: Hashable  # The bell that rings when a host comes or goes.

    def own_name(self) -> str: ...

    def why_down(self, host: str) -> str:
        """Empty if it is up, as far as is known. A call to one that has died is what finds that out."""

    async def ask(self, host: str, request: Request[R], key: str = "") -> R:
        """One try. With the same key, another try is the same call."""

    async def send_file(self, source: Path, host: str, name: str) -> None: ...

    async def fetch_file(self, host: str, name: str, target: Path) -> None: ...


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
