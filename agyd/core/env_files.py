"""This module finds the passwords in a folder's `.env` files, so that they can be hidden in what a worker says."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from agyd.core import credentials

_DEEPEST = 2  # As in apps/web/.env.
_LARGEST_ENV_FILE = 100_000  # Bytes.


def passwords_kept_in(folder: str) -> set[str]:
    """Return the passwords of the folder's `.env` files. It blocks."""
    return {each for text in _env_files(folder, _DEEPEST) for each in credentials.passwords_in(text)}


def _env_files(folder: str, depth: int) -> Iterator[str]:
    """Yield the text of each `.env` file near the top of the folder, whether or not git ignores it."""
    with contextlib.suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            if entry.is_dir(follow_symlinks=False):
                if depth and not entry.name.startswith((".", "node_modules")):
                    yield from _env_files(entry.path, depth - 1)
            elif credentials.is_env_file(entry.name) and entry.is_file(follow_symlinks=False):
                with contextlib.suppress(OSError), Path(entry).open(errors="replace") as file:
                    yield file.read(_LARGEST_ENV_FILE)
