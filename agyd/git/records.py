"""What agyd remembers about a clone. It is kept in a file beside the clone, where no worker can change it."""

import json
import os
from pathlib import Path

import msgspec

from agyd.system.files import write_atomically

_SUFFIX = ".agyd.json"


class Baseline(msgspec.Struct, frozen=True):
    """What a clone held before any worker ran in it. All of it can be made again."""

    stamps: dict[str, str | None] = {}  # Of the paths that no commit holds.
    commits: list[str] = []  # In its submodules.


class SetUpFiles(msgspec.Struct, frozen=True):
    """What a board's set-up command did to a clone. None of it is to be committed."""

    commit: str  # All of the author's work when the command began.
    blobs: dict[str, str] = {}  # What it left at each path that git does not ignore. All zeros if it deleted the file.
    ignored: list[str] = []  # The other paths that it made. A folder's ends in a slash.
    authors: list[str] | None = None  # The author's uncommitted paths, for as long as the command has not ended.


class Merging(msgspec.Struct, frozen=True):
    """A merge that agyd has begun in a clone. If it is found later, the merge was cut short."""

    work: str
    paths: list[str]  # Those that it may have written, until they have been cleared away.


class CloneRecord(msgspec.Struct, frozen=True):
    checkout: str = ""  # The user's checkout that it stands in for.
    may_push: bool = True
    lenders: list[str] = []  # The git folders that hold a pin for it. The first is the user's repository.
    refs: dict[str, str] = {}  # The user's branches and tags, as they were given to it.
    baseline: Baseline = Baseline()
    published: str | None = None  # Where agyd last put the worker's branch in the user's repository.
    set_up: SetUpFiles | None = None
    settings_after_set_up: list[tuple[str, str]] = []
    merging: Merging | None = None
    conflicts: dict[str, str] = {}  # The blob that a merge left at each path in conflict.


def file_of(clone: Path) -> Path:
    return clone.parent / f".{clone.name}{_SUFFIX}"


def clone_around(folder: Path) -> Path | None:
    """Return the clone that the folder is in, if it is in one."""
    return next((each for each in (folder, *folder.parents[:-1]) if is_clone(each)), None)


def clones_in(folder: Path) -> list[Path]:
    """List the clones that have a record in the folder, even those that have been deleted."""
    return [_clone_of(file) for file in sorted(folder.glob(f".*{_SUFFIX}"))]


def clones_below(folder: Path) -> list[Path]:
    """List the clones at any depth, without looking inside them."""
    found = []
    for above, names, _ in os.walk(folder):
        found += (here := clones_in(Path(above)))
        names[:] = [name for name in names if Path(above, name) not in here]
    return sorted(found)


def _clone_of(file: Path) -> Path:
    return file.with_name(file.name[1:].removesuffix(_SUFFIX))


def is_clone(folder: Path) -> bool:
    """Return whether agyd made this folder."""
    return file_of(folder).exists()


def load(clone: Path) -> CloneRecord:
    """Read a clone's record. Without one, nothing in the clone is known to be dispensable."""
    try:
        return msgspec.convert(json.loads(file_of(clone).read_bytes()), CloneRecord)
    except (FileNotFoundError, ValueError):
        return CloneRecord()


def save(clone: Path, record: CloneRecord) -> None:
    # The standard library's JSON can hold the name of a file that is not UTF-8.
    write_atomically(file_of(clone), json.dumps(msgspec.to_builtins(record)).encode())
