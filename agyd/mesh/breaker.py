"""Limits how often two agents, or one thread, may wake someone. This is the loop breaker."""

import dataclasses
import itertools
import time
from collections import deque
from collections.abc import Callable, Collection, Hashable, Mapping
from typing import TypeVar

from agyd.protocol.base import Address


@dataclasses.dataclass
class _Loop:
    wakes: deque[float]
    touched_at: float = 0


@dataclasses.dataclass
class _Agent:
    """Records, for each other agent, its latest message that has led to one for this agent. It is a vector clock."""

    heard: dict[str, int] = dataclasses.field(default_factory=dict)
    answered: dict[str, int] = dataclasses.field(default_factory=dict)  # As `heard` was when it last wrote to each.
    touched_at: float = 0


K = TypeVar("K")
V = TypeVar("V", _Loop, _Agent)


class LoopBreaker:
    """Counts the wake-ups of each pair and each thread, and says when the next may happen. It does no I/O."""

    def __init__(self, limit: int, window: float) -> None:
        self._limit = limit
        self._window = window
        self._loops: dict[Hashable, _Loop] = {}
        self._agents: dict[str, _Agent] = {}
        self._ticks = itertools.count(time.time_ns() // 1000)  # Other hosts remember those of the daemon before.

    def wake_at(self, loop_key: Hashable, sender: str, woken: Collection[str], now: float, *, asked: bool) -> float:
        """Count a wake-up, and return when it may happen.

        `asked` means that it only ends a wait that the woken started themselves. That counts only when it
        closes a ring, so that a one-way stream or a pipeline is never taken for a loop.
        """
        loop = self._touch(self._loops, loop_key, self._new_loop, now)
        closes_a_ring = self.trace(sender, woken, now)
        if loop.wakes and loop.wakes[-1] > now:
            return loop.wakes[-1]  # One that is already held back will carry this message too.
        if asked and not closes_a_ring:
            return now
        is_full = len(loop.wakes) == self._limit
        loop.wakes.append(max(now, loop.wakes[0] + self._window) if is_full else now)
        return loop.wakes[-1]

    def trace(self, sender: str, recipients: Collection[str], now: float) -> bool:
        """Note a message without counting it.

        Return whether a recipient has led to it since the sender's last to them.
        """
        source = self._touch(self._agents, sender.lower(), _Agent, now)
        if not Address.of(sender).host:  # Another host's agent comes with that host's ticks.
            source.heard[sender.lower()] = next(self._ticks)
        closes_a_ring = False
        for name in map(str.lower, recipients):
            closes_a_ring |= source.heard.get(name, 0) > source.answered.get(name, 0)
            source.answered[name] = source.heard.get(name, 0)
            self.hear(name, source.heard, now)
        return closes_a_ring

    def heard_by(self, name: str) -> Mapping[str, int]:
        """Return an agent's vector clock. It goes along with its mail, so that a ring across hosts is noticed."""
        return self._agents.get(name.lower(), _Agent()).heard

    def hear(self, name: str, heard: Mapping[str, int], now: float) -> None:
        target = self._touch(self._agents, name.lower(), _Agent, now)
        target.heard.update({each: tick for each, tick in heard.items() if tick > target.heard.get(each, 0)})

    def _new_loop(self) -> _Loop:
        return _Loop(deque(maxlen=self._limit))

    def _touch(self, table: dict[K, V], key: K, new: Callable[[], V], now: float) -> V:
        """Return a table's entry, which is made if it is missing.

        Each table is in the order of use, and forgets what has been idle.
        """
        entry = table.pop(key, None) or new()
        while table and table[oldest := next(iter(table))].touched_at < now - 2 * self._window:
            del table[oldest]
        table[key], entry.touched_at = entry, now
        return entry
