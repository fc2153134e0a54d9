"""The cap on turns that run at once, and the gap between agents' starts."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from agyd.core.wakeups import Wakeups


class TurnLimiter:
    """First come, first served. Nothing here blocks, so a worker that waits can still be stopped."""

    def __init__(self, capacity: int, start_gap: float, wakeups: Wakeups) -> None:
        self._capacity = capacity
        self._start_gap = start_gap
        self._wakeups = wakeups
        self._running: set[int] = set()
        self._lending: Counter[int] = Counter()
        self._line: list[int] = []
        self._next_start = 0.0

    def line_up(self, worker: int) -> None:
        """As soon as it has a turn, since its driver may be too busy with the agent to ask for a while."""
        if worker not in self._running and worker not in self._line:
            self._line.append(worker)

    def admit(self, worker: int) -> bool:
        """If not, the worker is in the line and its bell rings when a place may be free."""
        self.line_up(worker)
        if self.is_waiting(worker):
            return False
        self.occupy(worker)
        return True

    def occupy(self, worker: int) -> None:
        """Whatever the cap, so by itself it is only for a turn that is running already."""
        self._running.add(worker)
        if worker in self._line:
            self._line.remove(worker)

    def is_waiting(self, worker: int) -> bool:
        free = self._capacity - len(self._running - self._lending.keys())
        return worker in self._line and self._line.index(worker) >= free

    def leave_line(self, worker: int) -> None:
        if worker in self._line:
            self._line.remove(worker)
            self._call_next()

    def leave(self, worker: int) -> None:
        self.leave_line(worker)
        if worker in self._running:
            self._running.remove(worker)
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
        self._wakeups.notify(*(("orders", each) for each in self._line[: self._capacity]))

    def book_start(self, now: float) -> float:
        """When this start may happen. Several agents that renew one login at once can be told it has failed."""
        start = max(now, self._next_start)
        self._next_start = start + self._start_gap
        return start
