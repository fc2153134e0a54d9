"""This module spaces out the tries at something that keeps failing."""


class Backoff:
    """Holds the length of the next pause, in seconds. The caller does the waiting, so an event can cut it short."""

    def __init__(self, first: float, longest: float) -> None:
        self._first = first
        self._longest = longest
        self.pause = first

    def failed(self) -> float:
        """Return how long to pause after this failure, and double the pause after the next."""
        pause, self.pause = self.pause, min(self.pause * 2, self._longest)
        return pause

    def reset(self) -> None:
        self.pause = self._first
