"""This module lets one task tell others that something has changed, so that none of them polls."""

import asyncio
import contextlib
import math
from collections.abc import Hashable, Iterator

import anyio
import anyio.lowlevel

EVERYTHING = object()
ACTIVITY = object()  # A turn may have started or ended, or a board has changed.


class Wakeup:
    """Wakes one listener. It remembers a notification until that listener waits, so none is lost after a check."""

    def __init__(self) -> None:
        self._notified = asyncio.Event()  # anyio's cannot be cleared, and making new ones cost a tenth of a send.

    def notify(self) -> None:
        """Wake the listener now, or at its next wait."""
        self._notified.set()

    async def wait(self, timeout: float = math.inf) -> bool:
        """Wait for a notification. Return False if the time ran out first."""
        with anyio.move_on_after(timeout) if timeout < math.inf else contextlib.nullcontext():
            await (anyio.lowlevel.checkpoint() if self._notified.is_set() else self._notified.wait())
            self._notified.clear()
            return True
        return False


class Wakeups:
    """Passes each notification to the listeners of its topics, and to those of `EVERYTHING`."""

    def __init__(self) -> None:
        self._listening: dict[Hashable, set[Wakeup]] = {}

    @contextlib.contextmanager
    def listen(self, *topics: Hashable) -> Iterator[Wakeup]:
        """Yield a `Wakeup` that is notified for any of these topics."""
        wakeup = Wakeup()
        for topic in topics:
            self._listening.setdefault(topic, set()).add(wakeup)
        try:
            yield wakeup
        finally:
            for topic in set(topics):
                self._listening[topic].remove(wakeup)
                if not self._listening[topic]:
                    del self._listening[topic]

    def notify(self, *topics: Hashable) -> None:
        """Wake everyone who listens to one of these topics."""
        for topic in (*topics, EVERYTHING):
            for wakeup in self._listening.get(topic, ()):
                wakeup.notify()
