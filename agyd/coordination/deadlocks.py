"""This module refuses a wait that would leave workers blocked on each other for ever. It does no I/O."""

import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agyd.protocol.errors import Conflict


class Need(NamedTuple):
    """Says which workers a blocked call is still waiting for."""

    workers: Callable[[], list[str]]  # Those that have yet to end a turn or to answer.
    one_will_do: bool = False


class Deadlocks:
    """Tracks what each worker's running turn is waiting for."""

    def __init__(self, running_turn: Callable[[str], int | None]) -> None:
        self._running_turn = running_turn
        self._blocked: dict[object, tuple[str, int, Need]] = {}

    @contextlib.contextmanager
    def call_by(self, name: str) -> Iterator[Callable[[Need], None]]:
        """Yield a function by which a call says what it is about to wait for.

        That function raises `Conflict` if the wait could never end.
        """
        key = object()

        def wait_for(need: Need) -> None:
            if (turn := self._running_turn(name)) is None:
                return
            if cycle := self._cycle_through(need, name.lower()):
                raise Conflict(_explain(name, cycle))
            self._blocked[key] = name.lower(), turn, need

        try:
            yield wait_for
        finally:
            self._blocked.pop(key, None)

    def _cycle_through(self, need: Need, origin: str) -> list[str]:
        """Return the workers through which this need leads back to `origin`, or none if it can be met."""
        # A call that has outlived its turn is in the background, and holds nobody up.
        waits = [(who, each) for who, turn, each in self._blocked.values() if turn == self._running_turn(who)]
        stuck = {who for who, _ in waits} | {origin}

        def stuck_among(need: Need) -> list[str]:
            wanted = need.workers()
            found = [name for name in wanted if name.lower() in stuck]
            return [] if need.one_will_do and found != wanted else found

        # Take everyone who waits to be stuck, then drop those who wait only for workers that are not.
        while stuck != (still := {who for who, each in waits if stuck_among(each)} | {origin}):
            stuck = still
        paths = deque([name] for name in stuck_among(need))
        while paths:
            if (last := (path := paths.popleft())[-1].lower()) == origin:
                return path
            paths += ([*path, name] for who, each in waits if who == last for name in stuck_among(each))
            waits = [(who, each) for who, each in waits if who != last]
        return []


def _explain(name: str, cycle: list[str]) -> str:
    if len(cycle) == 1:
        return f"{name} would be waiting for its own turn to end. Name another worker."
    return (
        f"{name} would wait for {', which is waiting for '.join(cycle)}, so none of them could go on. "
        "Give what is asked of you and end your turn, or use `agyctl send` and do not wait."
    )
