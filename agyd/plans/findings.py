"""This module collects the mistakes and warnings that are found while a plan is read."""

from agyd.protocol.errors import BadInput
from agyd.text import one_line

MOST_SHOWN = 20


class Findings:
    """Collects what is wrong with a plan, so that all of it is named at once. Lines count from 0 until shown."""

    def __init__(self, source: str) -> None:
        self.source = source
        self.mistakes: list[tuple[int, str]] = []
        self._warnings: list[tuple[int, str]] = []

    def refuse(self, at: int, what: str) -> None:
        self.mistakes.append((at, what))

    def warn(self, at: int, what: str) -> None:
        self._warnings.append((at, what))

    @property
    def warnings(self) -> list[str]:
        return self._shown(self._warnings)

    def raise_mistakes(self) -> None:
        """Raise `BadInput` with a line for each mistake, if there is any."""
        count, lines = len(set(self.mistakes)), self._shown(self.mistakes)
        if count == 1:
            raise BadInput(lines[0])
        if count > MOST_SHOWN:
            lines.append("Correct these to see the rest.")
        if count:
            raise BadInput("\n".join([f"{self.source} has {count:,} mistakes.", *lines]))

    def _shown(self, found: list[tuple[int, str]]) -> list[str]:
        return [f"{self.source}:{at + 1}: {one_line(what, 400)}" for at, what in sorted(set(found))[:MOST_SHOWN]]
