"""This module defines what agents report about their spending: each model call's tokens, and how much quota is used."""

from collections.abc import Sequence
from typing import NamedTuple

LONGEST_QUOTA_WINDOW = 35 * 86_400  # In seconds. A reset that is further off is taken for a mistake.
_MOST_TOKENS = 10**12


def plausible_tokens(tokens: int) -> int:
    """Return the count, or 0 if it is negative or too large to be true."""
    return tokens if 0 <= tokens <= _MOST_TOKENS else 0


class Usage(NamedTuple):
    """Holds the tokens of one model call. The four counts do not overlap.

    A call may be reported several times as its counts grow. The latest record with the same `call` replaces the others.
    """

    call: str
    model: str | None = None  # None stands for the worker's own model.
    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0  # Thinking is included.
    cache_write_1h: int = 0  # The part of `cache_write` that is kept for an hour, which costs more.
    cost_usd: float | None = None  # The agent's own figure for this call, if it gives one.
    # False for a subagent's call, or a sum of calls, whose size is not the size of the worker's conversation.
    shows_context: bool = True

    @property
    def tokens(self) -> int:
        """Return what a budget is charged: everything but what was read from the cache."""
        return self.input + self.cache_write + self.output

    @property
    def context(self) -> int:
        """Return the size of the conversation after this call, or 0 if the call does not show it."""
        return self.tokens + self.cached_input if self.shows_context else 0


class UsageTally:
    """Adds up the model calls that one source has reported, counting each call once."""

    def __init__(self) -> None:
        self.tokens = 0
        self._by_call: dict[str, Usage] = {}

    @property
    def calls(self) -> list[Usage]:
        return list(self._by_call.values())

    def add(self, usage: Usage) -> None:
        """Record the call, in place of any earlier record of it. One with impossible counts is ignored."""
        counts = (usage.input, usage.cached_input, usage.cache_write, usage.output)
        if any(plausible_tokens(count) != count for count in counts):
            return
        if earlier := self._by_call.get(usage.call):
            self.tokens -= earlier.tokens
        self._by_call[usage.call] = usage
        self.tokens += usage.tokens


class Window(NamedTuple):
    """Describes one period over which a subscription limits usage."""

    name: str  # Such as "five_hour" or "seven_day".
    used_fraction: float
    resets_at: float | None = None  # In seconds since the epoch.
    model: str | None = None  # The model or family that it limits, or None if it limits them all.


class QuotaReport(NamedTuple):
    """Says what the agent has just learnt of its subscription. A window that it leaves out has not changed."""

    windows: Sequence[Window]
    is_using_overage: bool = False  # The allowance is used up, and further calls cost money.
