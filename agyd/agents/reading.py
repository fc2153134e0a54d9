"""This module makes bounded reads of files that are not ours, and that may be missing, huge or not files at all."""

import os
from typing import BinaryIO


def open_regular(path: str) -> BinaryIO:
    """Open a regular file. Opening a FIFO would block, and opening a device can have effects."""
    if not os.path.isfile(path):
        raise FileNotFoundError(path)
    return open(path, "rb", opener=lambda name, flags: os.open(name, flags | os.O_NONBLOCK))


def read_end(path: str, size: int) -> bytes:
    """Return the last `size` bytes of a regular file, or none if it cannot be read."""
    try:
        with open_regular(path) as file:
            file.seek(max(os.fstat(file.fileno()).st_size - size, 0))
            return file.read(size)
    except OSError:
        return b""
