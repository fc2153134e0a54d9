"""This module reserves space beside the ledger, so that a daemon can start and stop agents on a full disk."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

_BYTES = 256 * 1024  # SQLite needs 32 KiB to open a ledger at all, and the rest is for taking over workers.


@contextlib.contextmanager
def released(reserve: Path) -> Iterator[None]:
    """Free the reserved space for the time being, and afterwards take back whatever has not been used."""
    reserve.unlink(missing_ok=True)
    try:
        yield
    finally:
        with contextlib.suppress(OSError), reserve.open("wb", buffering=0) as file:
            for _ in range(_BYTES // 4096):
                file.write(os.urandom(4096))  # Zeros would take no room where the disk compresses.
