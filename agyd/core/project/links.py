"""This module finds the programs and Node packages that are links, as `npm link` and `pipx` make them."""

import functools
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

from agyd.core.project.python import changed_at, search_folders


def linked_programs(env: Mapping[str, str], checkout: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and the real file of each program on PATH that is a link to the checkout or to a Python tool."""
    folders = search_folders(env)
    for number, folder in enumerate(folders):
        for name, target in _links_to_code(folder, changed_at(folder), checkout):
            if not any(os.access(f"{earlier}/{name}", os.X_OK) for earlier in folders[:number]):
                yield name, target


@functools.lru_cache(maxsize=256)
def _links_to_code(folder: Path, changed_at: str, checkout: Path) -> list[tuple[str, Path]]:
    """Leave out the hundreds of links that a system has, which would slow down every command."""
    return [
        (name, target)
        for name, target in _links_in(folder, changed_at)
        if target.is_relative_to(checkout) or os.path.exists(target.parent.parent / "pyvenv.cfg")
    ]


def linked_packages(node_modules: Path) -> Iterator[tuple[str, Path]]:
    """Yield the name and the real place of each package, or program in `.bin`, that is a link."""
    for folder in (node_modules, node_modules / ".bin", *node_modules.glob("@*")):
        for name, target in _links_in(folder, changed_at(folder)):
            yield str((folder / name).relative_to(node_modules)), target


@functools.lru_cache(maxsize=256)
def _links_in(folder: Path, _changed_at: str) -> list[tuple[str, Path]]:
    try:
        with os.scandir(folder) as entries:
            names = [entry.name for entry in entries if entry.is_symlink() and "/" in os.readlink(entry)]
    except OSError:
        return []
    return [(name, Path(os.path.realpath(folder / name))) for name in names]
