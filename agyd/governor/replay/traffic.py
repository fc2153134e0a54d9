"""This module counts what a conversation sends to its model. Each request carries the whole context again."""

import msgspec

from agyd.agents.agy.transcript.context import BYTES_PER_TOKEN, REQUEST_FLOOR

NOTE_BYTES = 10_000  # The 1,500 words that a hand-over note is allowed.


class Traffic(msgspec.Struct):
    requests: int = 0
    bytes: int = 0
    cached_bytes: int = 0  # Of those, the ones that only repeat the start of the request before.
    roll_overs: int = 0


class Context:
    """Tracks the size of a conversation, and adds each of its requests to a `Traffic`."""

    def __init__(self, traffic: Traffic) -> None:
        self.traffic = traffic
        self.size = self.floor = REQUEST_FLOOR
        self.has_begun = False
        self._cached = 0

    def request(self) -> None:
        self.traffic.requests += 1
        self.traffic.bytes += self.size
        self.traffic.cached_bytes += min(self._cached, self.size)
        self._cached, self.has_begun = self.size, True

    def restart(self, size: int) -> None:
        self.size, self._cached = size, min(self._cached, self.floor)


class RollingContext(Context):
    """Tracks a conversation that rolls over.

    Each roll-over pays for wrapping up, for the note, and for reading again each file that is edited afterwards.
    """

    def __init__(self, traffic: Traffic, tokens: int | None) -> None:
        super().__init__(traffic)
        self.prompt = 0
        self._limit = (tokens or 0) * BYTES_PER_TOKEN
        self._started_at = 0  # The size of the present conversation's first request.
        self._seen: dict[str, int] = {}
        self._forgotten: dict[str, int] = {}

    def roll_over_if_due(self) -> None:
        """Roll over as a worker would: past the limit, once the conversation has grown by half of it."""
        if not self.has_begun:
            self._started_at = self.size
        if not self._limit or self.size < max(self._limit, self._started_at + self._limit // 2):
            return
        self.request()
        self.request()
        self.restart(self.floor + self.prompt + NOTE_BYTES)
        self.traffic.roll_overs += 1
        self._started_at = self.size
        self._forgotten |= self._seen
        self._seen = {}

    def note_read(self, path: str, size: int) -> None:
        self._seen[path] = size
        self._forgotten.pop(path, None)

    def note_edit(self, path: str) -> None:
        if path in self._forgotten:
            self.size += self._forgotten[path]
            self.note_read(path, self._forgotten[path])
            self.request()
