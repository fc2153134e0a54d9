"""Counting tokens from a conversation's transcript, for an agent whose output can lag behind its model calls."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from agyd.agents.agy.reading import open_regular
from agyd.agents.dialogue import Usage

_AT_ONCE = 4 << 20


class Reading(NamedTuple):
    """What a transcript has gained."""

    tokens: int
    context: int
    position: int


def size(transcript: Path | None) -> int:
    with contextlib.suppress(OSError):
        return transcript.stat().st_size if transcript else 0
    return 0


def read(transcript: Path, position: int, usage_in: Callable[[bytes], Usage]) -> Reading:
    tokens = context = 0
    with contextlib.suppress(OSError), open_regular(str(transcript)) as file:
        file.seek(position)
        gained = file.read(_AT_ONCE)
        *lines, unfinished = gained.split(b"\n")
        position += len(gained) - (len(unfinished) if len(unfinished) < _AT_ONCE else 0)
        for line in lines:
            with contextlib.suppress(ValueError, RecursionError):
                if (used := usage_in(line)).tokens:
                    tokens, context = tokens + used.tokens, used.context
    return Reading(tokens, context, position)
