"""This module decides which of a transcript's records count, and in what order."""

from array import array
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from functools import partial

import msgspec

from agyd.agents.agy.transcript.records import (
    FROM_HOOK,
    MESSAGE,
    PROMPT,
    RESPONSE,
    Record,
    Stub,
    decode,
    decode_if_it_mentions,
)

_OTHER, _OPENS_TURN, _RESPONSE = range(3)
_RECORD_START = b'{"step_index"'


class Skipped(msgspec.Struct, omit_defaults=True):
    """Counts what was passed over in the part of the file that was read."""

    damaged: int = 0
    abandoned: int = 0
    repeated: int = 0
    unfinished: bool = False


def _is_being_written(line: bytes) -> bool:
    return b"\n" not in line and b"\r" not in line and _RECORD_START.startswith(line[: len(_RECORD_START)])


class Outline:
    """Keeps a transcript's steps sorted by index. A position is a place in that order."""

    def __init__(
        self,
        lines: Iterable[bytes],
        offset: int,
        wanted: Callable[[Record], bool],
        words: Sequence[bytes] = (),
    ) -> None:
        """With `words`, a record that mentions none of them is taken to be unwanted."""
        self.indices = array("q")
        self.offsets = array("q")
        self.skipped = Skipped()
        self.whole = offset == 0
        # A prompt fell back to an index that is not here: a rewind to before `offset`, or mere disorder.
        self.in_doubt = False
        self._kinds = bytearray()
        self._wanted = bytearray()
        decode_line = partial(decode_if_it_mentions, words) if words else decode
        for line in lines:
            if record := decode_line(line):
                self._add(record, offset, isinstance(record, Record) and wanted(record))
            elif _is_being_written(line):
                self.skipped.unfinished = True
                break  # Reading on could meet the rest of it, and take that for a line.
            elif line.strip(b"\xef\xbb\xbf \t\r\n"):
                self.skipped.damaged += 1
            offset += len(line)

    def _add(self, record: Stub, offset: int, wanted: bool) -> None:
        index, indices = record.step_index, self.indices
        is_prompt = record.type == PROMPT
        at = len(indices)
        if at and index <= indices[-1]:
            at = bisect_left(indices, index)
            if indices[at] != index:
                self.in_doubt |= is_prompt
            elif is_prompt:
                self.skipped.abandoned += len(indices) - at
                self._drop(slice(at, None))
            else:
                self.skipped.repeated += 1
                self._drop(slice(at, at + 1))
        # A subagent's first prompt is a message from its parent.
        opens_turn = record.source != FROM_HOOK if is_prompt else index == 0 and record.type == MESSAGE
        indices.insert(at, index)
        self.offsets.insert(at, offset)
        self._kinds.insert(at, _OPENS_TURN if opens_turn else _RESPONSE if record.type == RESPONSE else _OTHER)
        self._wanted.insert(at, wanted)

    def _drop(self, positions: slice) -> None:
        del self.indices[positions], self.offsets[positions], self._kinds[positions], self._wanted[positions]

    @property
    def turns(self) -> int:
        return self._kinds.count(_OPENS_TURN)

    def start_of_last(self, turns: int) -> int:
        """Return where the last `turns` turns begin: at the top for 0, or if the log has no more than that."""
        if not 0 < turns <= self.turns or (self.whole and turns == self.turns):
            return 0
        at = len(self._kinds)
        for _ in range(turns):
            at = self._kinds.rindex(_OPENS_TURN, 0, at)
        return at

    def count_wanted(self, start: int) -> int:
        return self._wanted.count(True, start)

    def last_wanted(self, start: int, limit: int) -> list[int]:
        positions: list[int] = []
        at = len(self._wanted)
        while len(positions) < limit and (at := self._wanted.rfind(True, start, at)) >= 0:
            positions.append(at)
        return positions[::-1]

    def response_before(self, position: int) -> int | None:
        at = self._kinds.rfind(_RESPONSE, 0, position)
        return at if at >= 0 else None
