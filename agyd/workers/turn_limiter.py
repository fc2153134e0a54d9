"""This module caps the turns that run at once, and keeps a gap between agents' starts."""

import contextlib
from collections import Counter
from collections.abc import Iterator

from agyd.core.wakeups import ACTIVITY, Wakeups


class TurnLimiter:
    """Gives workers places to run in, first come, first served.

    Nothing here blocks, so a worker that waits can still be stopped.
    """

    def __init__(self, capacity: int, start_gap: float, wakeups: Wakeups) -> None:
        self._capacity = capacity
        self._start_gap = start_gap
        self._wakeups = wakeups
        self._running: set[int] = set()
        self._lending: Counter[int] = Counter()
        self._queue: list[int] = []
        self._next_start = 0.0

    @property
    def is_in_use(self) -> bool:
        return bool(self._running)

    def join_queue(self, worker: int) -> None:
        """Queue a worker for a place.

        Call it as soon as the worker has a turn, since its driver may be too busy to ask for a while.
        """
        if worker not in self._running and worker not in self._queue:
            self._queue.append(worker)

    def admit(self, worker: int) -> bool:
        """Give the worker a place and return True, or else queue it and wake its driver when a place may be free."""
        self.join_queue(worker)
        if self.is_waiting(worker):
            return False
        self.occupy(worker)
        return True

    def occupy(self, worker: int) -> None:
        """Count the worker as running without checking the cap. Use `admit` for a new turn."""
        self._running.add(worker)
        self._wakeups.notify(ACTIVITY)
        if worker in self._queue:
            self._queue.remove(worker)

    def is_waiting(self, worker: int) -> bool:
        free = self._capacity - len(self._running - self._lending.keys())
        return worker in self._queue and self._queue.index(worker) >= free

    def leave_queue(self, worker: int) -> None:
        if worker in self._queue:
            self._queue.remove(worker)
            self._wake_next()

    def leave(self, worker: int) -> None:
        self.leave_queue(worker)
        if worker in self._running:
            self._running.remove(worker)
            self._wakeups.notify(ACTIVITY)
            self._wake_next()

    @contextlib.contextmanager
    def lending_a_place(self, worker: int) -> Iterator[None]:
        """Free the worker's place while it waits on others.

        Otherwise those who wait could hold every place, and nobody could answer them.
        """
        self._lending += Counter([worker])
        self._wake_next()
        try:
            yield
        finally:
            self._lending -= Counter([worker])

    def _wake_next(self) -> None:
        self._wakeups.notify(*(("driver", each) for each in self._queue[: self._capacity]))

    def reserve_start(self, now: float) -> float:
        """Return when the next agent may start.

        Several agents that renew one login at once can be told that it has failed.
        """
        start = max(now, self._next_start)
        self._next_start = start + self._start_gap
        return start
