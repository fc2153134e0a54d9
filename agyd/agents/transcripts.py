"""This module reads an agent's own record of a conversation, for what its output tells late or leaves out."""

import abc
import contextlib
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

from agyd.agents.reading import open_regular
from agyd.agents.usage import Usage

_BYTES_AT_ONCE = 4 << 20


class RecordedReply(NamedTuple):
    """Holds the answer as the agent stored it, which is trusted over the pieces that it streamed."""

    text: str
    is_cut_off: bool = False


class Transcript(abc.ABC):
    """Reads an agent's record of one conversation. It never raises: what cannot be read counts as absent."""

    has_silent_subagents = False  # Whether subagents add to it while the agent's output shows nothing.

    @abc.abstractmethod
    def mark(self) -> int:
        """Return a number that stands for the end of the record as it is now. A new conversation begins at 0."""

    @abc.abstractmethod
    def calls_since(self, mark: int) -> list[Usage]:
        """Return the model calls after the mark. Those that this object has returned before may be left out."""

    def reply_since(self, mark: int) -> RecordedReply | None:
        """Return the last answer after the mark, for an agent whose output can garble it."""
        return None


class JsonLinesTranscript(Transcript):
    """Reads a transcript that is one growing file, in which a line may describe a model call."""

    def __init__(self, path: Path, usage_in: Callable[[bytes, str], Usage]) -> None:
        """Read with `usage_in`, which takes a line and a name for its call, and raises ValueError if it has none."""
        self.path = path
        self._usage_in = usage_in
        self._position = 0

    def mark(self) -> int:
        try:
            return self.path.stat().st_size
        except OSError:
            return 0

    def calls_since(self, mark: int) -> list[Usage]:
        self._position = max(self._position, mark)
        calls = []
        for line in self._new_lines():
            with contextlib.suppress(ValueError, RecursionError):
                calls.append(self._usage_in(line, f"{self.path.stem}:{self._position}"))
        return [call for call in calls if call.tokens]

    def _new_lines(self) -> Iterator[bytes]:
        """Yield each finished line once. One that is too long to hold is skipped."""
        with contextlib.suppress(OSError), open_regular(str(self.path)) as file:
            file.seek(self._position)
            *lines, unfinished = file.read(_BYTES_AT_ONCE).split(b"\n")
            for line in lines:
                self._position += len(line) + 1
                yield line
            if len(unfinished) == _BYTES_AT_ONCE:
                self._position += _BYTES_AT_ONCE
