"""How one task tells others that the ledger has changed, so that none of them polls."""

import asyncio
import contextlib
import math
from collections.abc import Hashable, Iterator

import anyio
import anyio.lowlevel

EVERYTHING = object()


class Wakeup:
    """Remembers a ring until its one listener has heard it, so none is lost between a look and a wait."""

    def __init__(self) -> None:
        self._rung = asyncio.Event()  # anyio's cannot be cleared, and a new one for each ring cost a tenth of a send.

    def notify(self) -> None:
        self._rung.set()

    async def wait(self, timeout: float = math.inf) -> bool:
        """False if the time ran out."""
        with anyio.move_on_after(timeout) if timeout < math.inf else contextlib.nullcontext():
            await (anyio.lowlevel.checkpoint() if self._rung.is_set() else self._rung.wait())
            self._rung.clear()
            return True
        return False


class Wakeups:
    def __init__(self) -> None:
        self._listening: dict[Hashable, set[Wakeup]] = {}

    @contextlib.contextmanager
    def listen(self, *topics: Hashable) -> Iterator[Wakeup]:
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
        for topic in (*topics, EVERYTHING):
            for wakeup in self._listening.get(topic, ()):
                wakeup.notify()
