"""The logs of a board's commands: their limits, and keeping secrets out of them."""

import contextlib
import os
from pathlib import Path

from agyd.core import credentials

MOST_FOR_ONE = 8 << 20  # Bytes.
MOST_FOR_A_BOARD = 256 << 20
_CUT = b"[agyd has cut the middle out of this log]\n"


def tidy(log: Path) -> None:
    """Keep a log that has just been written within the limits, and hide the keys and tokens in it."""
    keep_within_limits(log)
    with contextlib.suppress(FileNotFoundError):  # It was deleted to make room.
        text = log.read_bytes().decode("latin-1")
        if (hidden := credentials.hidden(text)) != text:
            log.write_bytes(hidden.encode("latin-1"))


def keep_within_limits(log: Path) -> None:
    """Cut a log that has just been written down to size, and delete the oldest beside it to make room."""
    if (size := log.stat().st_size) > MOST_FOR_ONE:
        head, tail = MOST_FOR_ONE // 4, MOST_FOR_ONE * 3 // 4 - len(_CUT)
        with log.open("r+b") as file:
            end = os.pread(file.fileno(), tail, size - tail)
            file.truncate(file.seek(head))
            file.write(_CUT + end)
    found = []
    for each in log.parent.glob("*.log"):
        with contextlib.suppress(FileNotFoundError):  # Another command has just ended too.
            facts = each.stat()
            found.append((facts.st_mtime_ns, min(facts.st_size, MOST_FOR_ONE), each))
    total = 0
    for _, size, each in sorted(found, reverse=True):
        if (total := total + size) > MOST_FOR_A_BOARD:
            each.unlink(missing_ok=True)
