"""This module notices when two sessions are editing one file. It does no I/O."""

from collections.abc import Callable


class Collisions:
    """Remembers who has edited each file within the last `window` seconds."""

    def __init__(self, window: float) -> None:
        self._window = window
        # By path, the least recently edited first: who edited it when, and which pairs have been told.
        self._edits: dict[str, tuple[dict[str, float], set[frozenset[str]]]] = {}

    def note_edit(self, path: str, name: str, now: float, is_live: Callable[[str], bool]) -> list[str]:
        """Record an edit, and return the other sessions that this one has newly collided with."""
        while self._edits and max(self._edits[oldest := next(iter(self._edits))][0].values()) < now - self._window:
            del self._edits[oldest]
        editors, told = self._edits[path] = self._edits.pop(path, ({}, set()))
        recent = (other for other, at in editors.items() if other != name and at >= now - self._window)
        others = [other for other in recent if frozenset((name, other)) not in told and is_live(other)]
        told.update(frozenset((name, other)) for other in others)
        editors[name] = now
        return others
