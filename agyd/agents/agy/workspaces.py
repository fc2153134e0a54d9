"""This module makes agy work in the project. agy sorts its workspaces by path, and works in the first.

It does not resolve links, so a folder that would sort first is given by a link with a later name. Where no such name
can be had, the project is given by a link with an earlier one. The model sees a link's path, and may write it into a
script or a virtual environment. So a link to one of the user's folders always has the same path, and is never removed.
"""

import contextlib
import hashlib
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from urllib.parse import quote

from agyd.core.paths import Paths, private_folder
from agyd.protocol.errors import BadInput, StorageError

# agy compares the paths percent-encoded. Encoders differ on these characters, so an order must hold either way.
_LEFT_AS_THEY_ARE = ("/", "/$&+,:;=@")
_FIRST, _LATER = 0, 1  # How links in one place are ranked.


def sorts_after(path: str | Path, other: str | Path) -> bool:
    return all(quote(bytes(Path(path)), safe) > quote(bytes(Path(other)), safe) for safe in _LEFT_AS_THEY_ARE)


def arrange(project: str, others: Sequence[str], env: Mapping[str, str]) -> list[str]:
    """Return a path for each folder, of which the project's comes first and sorts first."""
    others = [folder for folder in dict.fromkeys(others) if folder != project]
    early = [folder for folder in others if not sorts_after(folder, project)]
    if not early:
        return [project, *others]
    in_state, in_temporary = link_places(env)
    for place in (in_state, in_temporary):
        if sorts_after(place, project) and not place.is_relative_to(project):
            with contextlib.suppress(OSError, StorageError):
                return [project, *_after(project, others, place)]
    try:
        first = _link(_link_path(in_state, _FIRST, project), project)
        return [first, *_after(first, others, in_state)]
    except OSError as error:
        raise BadInput(
            f"agy would work in {early[0]}, which sorts before {project}, and no link can be made to change that "
            f"({error}). Leave that folder out, or set XDG_STATE_HOME to a folder that can have links."
        ) from None


def remove_links(own: Path, hooks: Path, env: Mapping[str, str]) -> None:
    """Remove the links to a worker's hooks folder, and any that an earlier release made for that worker alone."""
    in_state, in_temporary = link_places(env)
    links = [_link_path(place, _LATER, str(hooks)) for place in (in_state, in_temporary)]
    old_places = own / "links", in_temporary / own.name
    for link in [*links, *(link for place in old_places for link in place.glob("*/*"))]:
        with contextlib.suppress(OSError):
            if link.is_symlink():
                link.unlink()
                link.parent.rmdir()
    for place in old_places:
        with contextlib.suppress(OSError):
            place.rmdir()


def link_places(env: Mapping[str, str]) -> tuple[Path, Path]:
    """Return the folders that may hold links. The second has a `~` in its name, which sorts after every letter."""
    temporary = Path("/", env.get("TMPDIR") or "/tmp")
    return Paths.of(env).state / "links", temporary / f"~agyd-{os.getuid()}"


def _after(first: str, folders: Sequence[str], place: Path) -> list[str]:
    return [each if sorts_after(each, first) else _link(_link_path(place, _LATER, each), each) for each in folders]


def _link_path(place: Path, rank: int, folder: str) -> Path:
    """Return where the link to a folder belongs. It bears the folder's own name, which the model sees."""
    digest = hashlib.sha256(os.fsencode(folder)).hexdigest()[:12]
    return place / f"{rank}-{digest}" / (Path(folder).name or "root")


def _link(link: Path, folder: str) -> str:
    for each in (link.parents[1], link.parent):
        private_folder(each)
    with contextlib.suppress(FileExistsError):
        link.symlink_to(folder)
    if os.readlink(link) != folder:
        raise FileExistsError(f"{link} leads elsewhere")
    return str(link)
