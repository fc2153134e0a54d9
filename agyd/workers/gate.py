"""The cap on turns that run at once, and the gap between agents' starts."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from agyd.core.bells import Bells


class Gate:
    """First come, first served. Nothing here blocks, so a worker that waits can still be stopped."""

    def __init__(self, capacity: int, start_gap: float, bells: Bells) -> None:
        self._capacity = capacity
        self._start_gap = start_gap
        self._bells = bells
        self._running: set[int] = set()
        self._lending: Counter[int] = Counter()
        self._waiting: list[int] = []
        self._next_start = 0.0

    def admit(self, worker: int) -> bool:
        """If not, the worker joins the line and its bell rings when a place may be free."""
        if worker in self._running:
            return True
        if worker not in self._waiting:
            self._waiting.append(worker)
        if self._waiting.index(worker) >= self._capacity - len(self._running - self._lending.keys()):
            return False
        self._waiting.remove(worker)
        self._running.add(worker)
        return True

    def occupy(self, worker: int) -> None:
        """For a turn that is running already."""
        self._running.add(worker)

    def is_waiting(self, worker: int) -> bool:
        return worker in self._waiting

    def leave(self, worker: int) -> None:
        if worker in self._running or worker in self._waiting:
            self._running.discard(worker)
            self._waiting = [each for each in self._waiting if each != worker]
            self._call_next()

    @contextlib.contextmanager
    def lending_a_place(self, worker: int) -> Iterator[None]:
        """While it waits on others. Else those who wait could hold every place, and nobody could answer them."""
        self._lending += Counter([worker])
        self._call_next()
        try:
            yield
        finally:
            self._lending -= Counter([worker])

    def _call_next(self) -> None:
        self._bells.ring(*(("orders", each) for each in self._waiting[: self._capacity]))

    def book_start(self, now: float) -> float:
        """When this start may happen. Several agents that renew one login at once can be told it has failed."""
        start = max(now, self._next_start)
        self._next_start = start + self._start_gap
        return start
