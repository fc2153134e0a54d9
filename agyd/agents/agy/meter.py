"""Counting tokens from a conversation's transcript, which goes on while a background command holds the stream back."""

import contextlib
from pathlib import Path

import msgspec

from agyd.agents.agy.reading import open_regular
from agyd.agents.seam import Reading

_AT_ONCE = 4 << 20


class _Call(msgspec.Struct):
    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_read_tokens: int | None = None


_decode = msgspec.json.Decoder(_Call, strict=False).decode


def read(transcript: Path, position: int) -> Reading:
    tokens = context = 0
    with contextlib.suppress(OSError), open_regular(str(transcript)) as file:
        file.seek(position)
        gained = file.read(_AT_ONCE)
        *lines, unfinished = gained.split(b"\n")
        position += len(gained) - (len(unfinished) if len(unfinished) < _AT_ONCE else 0)
        for line in lines:
            with contextlib.suppress(ValueError, RecursionError):
                call = _decode(line)
                if used := (call.input_tokens or 0) + (call.output_tokens or 0):
                    tokens, context = tokens + used, used + (call.cache_read_tokens or 0)
    return Reading(tokens, context, position)
