"""Decides how fast a Claude Code session may be written to. It does no I/O.

Measured on Claude Code, which drops what is over either limit: it takes 30 messages at once from a sender, and then
one every two seconds; and it keeps 50 that its model has not read. It reports one drop at once, and those that
follow together, five seconds later.
"""

from collections import Counter

from agyd.mesh.doors import Closed

_BURST = 25  # For all senders together. The rest of the 30 allows for a session that is slow to take them in.
_INTERVAL = 2
ALL_REPORTED = 7
_STILL_FULL = 60


class RateLimiter:
    """Allows one session a burst of messages and then a steady rate, and pauses after a drop."""

    def __init__(self) -> None:
        self._drained_at = 0.0  # When all that was written would have been, at one message in each interval.
        self._dropped = 0.0
        self.drops: Counter[int] = Counter()  # How often it has sent each message back.
        self._last_texts: dict[str, int] = {}  # The hash of each sender's latest.

    def is_repeat(self, sender: str, text: str) -> bool:
        """Note a sender's next text, and return whether it is the same as the one before."""
        before, self._last_texts[sender] = self._last_texts.get(sender), hash(text)
        return before == hash(text)

    def wrote(self, now: float) -> None:
        self._drained_at = max(self._drained_at, now) + _INTERVAL

    def dropped(self, now: float) -> None:
        self._dropped = now

    def closed(self, now: float, *, can_wait: bool) -> Closed | None:
        """Return why nothing may be written now, or None.

        `can_wait` means that the session is busy and the mail is not meant to stop it.
        """
        # The pause lets all that was dropped come back, so that it goes out again in order.
        if self._dropped <= now < (until := self._dropped + (_STILL_FULL if can_wait else ALL_REPORTED)):
            return Closed("Claude Code has more mail than it can take, and gets it when there is room", until)
        self._drained_at = min(self._drained_at, now + _BURST * _INTERVAL)  # The clock may have been set back.
        if now < (until := self._drained_at - (_BURST - 1) * _INTERVAL):
            return Closed(f"Claude Code drops bursts, so it is given one message every {_INTERVAL} s", until)
        return None
