"""This module answers the rules' questions about files. Every answer is bounded, and a missing file is no error."""

import os
import stat
from collections import deque
from collections.abc import Iterator
from itertools import islice

import msgspec

from agyd.agents.reading import open_regular
from agyd.governor.budget import Budget
from agyd.governor.tables import word_set

_ENTRY_BUDGET = 5000
_BYTES_COUNTED = 32 << 20
_CHUNK = 1 << 20
LONGEST_PATH = 4096
_DEEPEST_PATH = 200

# Made by tools and not by the project's authors, so never searched and never protected.
GENERATED = word_set(
    ".git .venv venv .tox .nox node_modules site-packages __pycache__ .pytest_cache .mypy_cache .ruff_cache "
    ".cache build dist target"
)


def real_path(path: str) -> str:
    """Return `path` with its links resolved, or unchanged if no file can have such a name."""
    is_possible = len(path) < LONGEST_PATH and path.count("/") < _DEEPEST_PATH and "\0" not in path
    return os.path.realpath(path) if is_possible else path


class Contents(msgspec.Struct, frozen=True):
    """Counts the lines in a file's first `size` bytes, which are all of the file if `whole` is true."""

    lines: int
    size: int
    whole: bool
    binary: bool


class Files:
    """Reads the disk for one judgement. Once it has listed too many entries, further folders look empty."""

    def __init__(self) -> None:
        self.budget = Budget()
        self._entries_left = _ENTRY_BUDGET

    def exists(self, path: str) -> bool:
        self.budget.spend()
        return os.path.lexists(path)

    def is_folder(self, path: str) -> bool:
        self.budget.spend()
        return os.path.isdir(path)

    def real(self, path: str) -> str:
        self.budget.spend()
        return real_path(path)

    def version(self, path: str) -> tuple[int, int, int] | None:
        """Return a value that changes whenever a regular file does, or None for anything else."""
        try:
            found = os.stat(path)
        except (OSError, ValueError):
            return None
        return (found.st_ino, found.st_size, found.st_mtime_ns) if stat.S_ISREG(found.st_mode) else None

    def contents(self, path: str) -> Contents | None:
        try:
            with open_regular(path) as file:
                chunk = file.read(_CHUNK)
                binary = b"\0" in chunk[:1024]
                lines = size = unfinished = 0
                while chunk and size < _BYTES_COUNTED and not binary:
                    lines += chunk.count(b"\n")
                    size += len(chunk)
                    unfinished = not chunk.endswith(b"\n")
                    chunk = file.read(_CHUNK)
        except OSError:
            return None
        return Contents(lines + unfinished, size, whole=not chunk, binary=binary)

    def names(self, folder: str) -> dict[str, bool]:
        """Map a folder's entries, in order, to whether each is a folder itself."""
        if self._entries_left <= 0:
            return {}
        try:
            with os.scandir(folder) as entries:
                listed = islice(entries, self._entries_left)
                found = sorted((entry.name, entry.is_dir(follow_symlinks=False)) for entry in listed)
        except (OSError, ValueError):
            found = []
        self._entries_left -= len(found) + 1
        return dict(found)

    def walk(self, top: str) -> Iterator[tuple[str, bool]]:
        """Yield `top` and what is under it, nearest first, each with whether it is a folder."""
        if self.exists(top):
            yield top, self.is_folder(top)
        folders = deque([top])
        while folders:
            folder = folders.popleft()
            for name, is_folder in self.names(folder).items():
                self.budget.spend()
                yield (path := os.path.join(folder, name)), is_folder
                if is_folder and name not in GENERATED:
                    folders.append(path)
