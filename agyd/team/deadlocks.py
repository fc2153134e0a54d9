"""Which workers are blocked on which, so that one that would close a ring is refused instead. Pure."""

import contextlib
from collections.abc import Callable, Iterator
from typing import NamedTuple

from agyd.protocol.errors import Conflict


class Need(NamedTuple):
    """What a blocked call still needs."""

    workers: Callable[[], list[str]]  # Those that have yet to end a turn or to answer.
    one_will_do: bool = False


class Deadlocks:
    def __init__(self, running_turn: Callable[[str], int | None]) -> None:
        self._running_turn = running_turn
        self._blocked: dict[object, tuple[str, int, Need]] = {}

    @contextlib.contextmanager
    def call_by(self, name: str) -> Iterator[Callable[[Need], None]]:
        """Gives the function with which the call says what it is about to wait for. That raises if it never could."""
        key = object()

        def wait_for(need: Need) -> None:
            if (turn := self._running_turn(name)) is None:
                return
            if ring := self._way_back(need, name.lower(), {}):
                raise Conflict(_explain(name, ring))
            self._blocked[key] = name.lower(), turn, need

        try:
            yield wait_for
        finally:
            self._blocked.pop(key, None)

    def _way_back(self, need: Need, origin: str, seen: dict[str, list[str]]) -> list[str]:
        """The workers through which this need depends on `origin`, ending with that; or nothing."""
        ways = [self._way_from(name, origin, seen) for name in need.workers()]
        return [] if need.one_will_do and not all(ways) else next(filter(None, ways), [])

    def _way_from(self, name: str, origin: str, seen: dict[str, list[str]]) -> list[str]:
        if (key := name.lower()) == origin:
            return [name]
        if key not in seen:
            seen[key] = []
            # A call that has outlived its turn is in the background, and holds nobody up.
            needs = (
                need for who, turn, need in self._blocked.values() if who == key and turn == self._running_turn(key)
            )
            if way := next(filter(None, (self._way_back(need, origin, seen) for need in needs)), None):
                seen[key] = [name, *way]
        return seen[key]


def _explain(name: str, ring: list[str]) -> str:
    if len(ring) == 1:
        return f"{name} would be waiting for its own turn to end. Name another worker."
    return (
        f"{name} would wait for {', which is waiting for '.join(ring)}, so none of them could go on. "
        "Give what is asked of you and end your turn, or use `agyctl send` and do not wait."
    )
