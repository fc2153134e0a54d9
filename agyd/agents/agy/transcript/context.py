"""This module works out how large a conversation's context is."""

from agyd.agents.agy.transcript.records import RESPONSE, decode
from agyd.agents.reading import read_end

BYTES_PER_TOKEN = 4
REQUEST_FLOOR = 46_000  # Bytes of prompt and tool schemas in every request of the engine's.
_WINDOWS = (1 << 16, 1 << 21)


def context_tokens(transcript: str) -> int:
    """Return the size that agy recorded at the latest model call, or else an estimate since the last compaction."""
    for window in _WINDOWS:
        tail, size = read_end(transcript, window), REQUEST_FLOOR
        for line in reversed(tail.split(b"\n")):
            size += len(line)
            record = decode(line) if b'"input_tokens"' in line or b'"CHECKPOINT"' in line else None
            if record and record.type == "CHECKPOINT":
                return size // BYTES_PER_TOKEN
            if record and record.type == RESPONSE and record.input_tokens is not None:
                return min(max(record.input_tokens + (record.cache_read_tokens or 0), 0), 10**9)
        if len(tail) < window:
            break
    return size // BYTES_PER_TOKEN
