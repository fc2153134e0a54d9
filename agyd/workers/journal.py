"""A keeper's journal records everything that happened to one process of an agent, in order, one line for each."""

import enum
import time
from typing import NamedTuple


class Kind(enum.StrEnum):
    PID = "pid"  # The agent has started.
    PROMPT = "prompt"  # The prompt with this key is on its way.
    OUT = "out"
    ERR = "err"
    CLOSING = "closing"  # The agent has been asked to end, and no prompt will be taken.
    UNREAD = "unread"  # The agent has ended, and the last prompt was still in its pipe.
    EXIT = "exit"  # The agent has ended, and so has all that was not meant to last. Always the last line.


class Record(NamedTuple):
    kind: Kind
    at: float
    data: bytes
    end: int = 0  # The position just past its line.


def line(kind: Kind, data: bytes = b"") -> bytes:
    """Encode one record, stamped with the present time."""
    return b"%b %.3f %b\n" % (kind.encode(), time.time(), data)


def parse(line: bytes, end: int) -> Record:
    """Decode one line that ends at position `end`. A damaged line is read as if the agent had written it to stderr."""
    try:
        kind, at, data = line.removesuffix(b"\n").split(b" ", 2)
        return Record(Kind(kind.decode()), float(at), data, end)
    except ValueError:  # A power cut can leave anything in an unsynced file.
        return Record(Kind.ERR, time.time(), line, end)
