"""Making agy work in the project. It sorts its workspaces by path, and works in the first.

It does not resolve links, so a folder that would sort first is given by a link with a later name. Where no such name
can be had, the project is given by a link with an earlier one.
"""

import contextlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from agyd.core.paths import private_folder
from agyd.protocol.errors import BadInput, StorageError

# agy compares the paths percent-encoded. Encoders differ on these characters, so an order must hold either way.
_LEFT_AS_THEY_ARE = ("/", "/$&+,:;=@")


def sorts_after(path: str | Path, other: str | Path) -> bool:
    return all(quote(bytes(Path(path)), safe) > quote(bytes(Path(other)), safe) for safe in _LEFT_AS_THEY_ARE)


def arrange(project: str, others: Sequence[str], own: Path, env: Mapping[str, str]) -> list[str]:
    """A path for each folder, of which the project's comes first and sorts first. `own` is the worker's folder."""
    remove_links(own, env)
    others = [folder for folder in dict.fromkeys(others) if folder != project]
    early = [folder for folder in others if not sorts_after(folder, project)]
    if not early:
        return [project, *others]
    near, late = _paths(own, env)
    for place in (near, late):
        if sorts_after(place, project) and not place.is_relative_to(project):
            with contextlib.suppress(OSError, StorageError):
                return [project, *_after(project, others, place)]
    try:
        first = _link(near / "0", project)
        return [first, *_after(first, others, near)]
    except OSError as error:
        raise BadInput(
            f"agy would work in {early[0]}, which sorts before {project}, and no link can be made to change that "
            f"({error}). Leave that folder out, or set AGY_WORKER_DIR to a folder that can hold links."
        ) from None


def remove_links(own: Path, env: Mapping[str, str]) -> None:
    near, late = _paths(own, env)
    for place in (near, late):
        with contextlib.suppress(OSError):
            for link in place.glob("*/*"):
                if link.is_symlink():
                    link.unlink()
        for folder in (*place.glob("*"), place):
            with contextlib.suppress(OSError):
                folder.rmdir()


def _paths(own: Path, env: Mapping[str, str]) -> tuple[Path, Path]:
    """`~` sorts after every letter. The runtime folder would not do, since a logout removes it."""
    temporary = Path("/", env.get("TMPDIR") or "/tmp")
    return own / "links", temporary / f"~agyd-{os.getuid()}" / own.name


def _after(first: str, folders: Sequence[str], place: Path) -> list[str]:
    numbered = enumerate(folders, start=1)
    return [folder if sorts_after(folder, first) else _link(place / str(n), folder) for n, folder in numbered]


def _link(parent: Path, folder: str) -> str:
    """It bears the folder's own name, which the model sees."""
    for each in (parent.parents[1], parent.parent, parent):
        private_folder(each)
    (link := parent / (Path(folder).name or "root")).symlink_to(folder)
    return str(link)
