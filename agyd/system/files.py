"""This module writes and reads files so that no reader, and no crash, sees half of a change."""

import itertools
import os
import tempfile
from collections.abc import Iterable, Iterator
from pathlib import Path


def write_atomically(path: Path, content: bytes, mode: int = 0o600) -> None:
    """Replace the file in one step, and return once the new content is on disk."""
    with tempfile.NamedTemporaryFile(dir=path.parent, prefix=f".{path.name}.tmp.", delete=False) as draft:
        try:
            os.fchmod(draft.fileno(), mode)
            draft.write(content)
            draft.flush()
            os.fsync(draft.fileno())
            os.replace(draft.name, path)
        except BaseException:
            os.unlink(draft.name)
            raise
    sync_folder(path.parent)


def sync_folder(path: Path) -> None:
    """Put the folder's list of names on disk, so that a rename in it survives a power cut."""
    folder = os.open(path, os.O_DIRECTORY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)


def finished_lines(lines: Iterable[bytes]) -> Iterator[bytes]:
    """Yield the lines of a growing file, up to the first that is still being written.

    Even one `write` can be seen half done. A reader that went on would take the other half for a line of its own.
    """
    return itertools.takewhile(lambda line: line.endswith(b"\n"), lines)
