"""What keeps a task's commit from landing: work that its author left half done, or that fails in a fresh clone."""

import os
import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import IO, Literal, NamedTuple

from agyd.git import index, unsaved
from agyd.git.clones import Clone, declared_submodules
from agyd.git.index import Difference
from agyd.git.runner import GitError, readable

_MARKER = r"(<{7,} (HEAD|ours|Updated upstream)|>{7,} ([0-9a-f]{7,}|theirs|Stashed changes))"
_MARKER_LINE = re.compile(rf"\n{_MARKER}".encode())
_CHUNK, _OVERLAP = 1 << 20, 200  # Bytes.

Kind = Literal["unfinished", "unmerged", "markers", "gitmodules", "repositories", "submodules", "links"]


class Obstacle(NamedTuple):
    kind: Kind
    details: list[str]  # Paths, but for "unfinished" an operation and for "gitmodules" what git says.


def in_authors_clone(clone: Clone, parent: str, commit: str) -> Obstacle | None:
    """Look for what only the author's own git knows of. `commit` is what would land on `parent`."""
    if "rebase" in unsaved.unfinished_operations(clone.git_dir):
        return Obstacle("unfinished", ["rebase"])
    if clone.record.conflicts and (unmerged := index.status(clone.git).unmerged):
        marked = [path for path in unmerged if _has_markers(clone.path / path)]
        return _obstacle("markers", marked) or _obstacle("unmerged", unmerged)
    if not (clone.path / ".gitmodules").exists():
        return None
    try:
        declared = declared_submodules(clone.git)
    except GitError as error:
        is_its_doing = ".gitmodules" in index.differences(clone.source.git, "diff-tree", parent, commit)
        return Obstacle("gitmodules", [str(error)]) if is_its_doing else None
    changes = index.differences(clone.source.git, "diff-tree", parent, commit)
    return _obstacle("submodules", _submodules_with_work(clone, declared, changes))


def in_fresh_clone(clone: Clone, changes: list[Difference], board_folder: Path) -> Obstacle | None:
    """Look at what a commit changes, in a clone that has just checked it out."""
    return (
        _obstacle("markers", [change.path for change in changes if _has_new_markers(clone, change)])
        or _obstacle("repositories", _undeclared_repositories(clone, changes))
        or _obstacle("links", _links_that_only_work_here(clone, changes, board_folder))
    )


def _obstacle(kind: Kind, paths: Collection[str]) -> Obstacle | None:
    return Obstacle(kind, sorted(map(readable, paths))) if paths else None


def _undeclared_repositories(clone: Clone, changes: list[Difference]) -> set[str]:
    """List the folders that are repositories but not submodules. git records only their names."""
    paths = {change.path for change in changes if change.new.mode == index.SUBMODULE}
    if paths and (clone.path / ".gitmodules").exists():
        return paths.difference(declared_submodules(clone.git).values())
    return paths


def _has_markers(file: Path) -> bool:
    if not file.is_file():
        return False
    with file.open("rb") as content:
        return _count_markers(content) > 0


def _has_new_markers(clone: Clone, change: Difference) -> bool:
    """Read the file on disk if it is there, since a filter such as Git LFS hides its markers in the commit."""
    if not change.new.is_file:
        return False
    file = clone.path / change.path
    with file.open("rb") if file.is_file() else clone.source.git.stream("cat-file", "blob", change.new.blob) as content:
        count = _count_markers(content)
    if not (count and change.old.is_file):
        return count > 0
    with clone.source.git.stream("cat-file", "blob", change.old.blob) as before:
        return count > _count_markers(before)


def _count_markers(content: IO[bytes]) -> int:
    count, carried = 0, b"\n"
    while chunk := content.read(_CHUNK):
        text = carried + chunk
        count += sum(found.end() > len(carried) for found in _MARKER_LINE.finditer(text))
        carried = text[-_OVERLAP:]
    return count


def _submodules_with_work(clone: Clone, declared: Mapping[str, str], changes: Mapping[str, Difference]) -> list[str]:
    """List those with edits, or at a commit that exists only in this worktree. Neither can land."""
    if not declared:
        return []
    edits = [each.path for each in clone.uncommitted_files() if not each.ignored]
    moved = {path: change.new.blob for path, change in changes.items() if change.new.mode == index.SUBMODULE}
    found = []
    for name, path in declared.items():
        is_edited = any(edit.startswith(f"{path}/") for edit in edits)
        if is_edited or (path in moved and not _is_published(clone, name, path, moved[path])):
            found.append(path)
    return found


def _is_published(clone: Clone, name: str, path: str, commit: str) -> bool:
    if lender := clone.source.submodule(name, path):
        return lender.obtain(commit)
    if not (clone.path / path / ".git").exists():
        return True  # Only its URL can tell, and the gate will ask it.
    return not clone.git.at(clone.path / path)("rev-list", "--max-count=1", commit, "--not", "--remotes", "--tags")


def _links_that_only_work_here(clone: Clone, changes: list[Difference], board_folder: Path) -> list[str]:
    """List the symbolic links that lead into a worktree or the user's checkout from outside the commit."""
    found = []
    for path, _, new in changes:
        if new.mode != index.LINK or not (link := clone.path / path).is_symlink():
            continue
        from_top = os.path.normpath(Path(path).parent / link.readlink())
        if from_top.startswith(("/", "../")):
            target = Path(os.path.realpath(link))
            if target.is_relative_to(board_folder) or target.is_relative_to(clone.source.checkout):
                found.append(path)
    return found
