"""Reading the files in which two commits differ, and making a commit that takes some files from each."""

import tempfile
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from agyd.git.repository import Repository

_LARGEST_TEXT = 1 << 20  # Bytes.
_ROOM_FOR_TEXTS = 16 << 20
_ABSENT = "000000"


class Entry(NamedTuple):
    """What a commit has at one path."""

    mode: str
    id: str

    @property
    def exists(self) -> bool:
        return self.mode != _ABSENT

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


class Difference(NamedTuple):
    """A path at which two commits differ."""

    path: str  # It is exact, so pass it through `readable` to show it.
    old: Entry
    new: Entry


def differences(repository: Repository, base: str, work: str) -> list[Difference]:
    """List the paths at which two commits differ. A move counts as a deletion and an addition."""
    fields = repository.git().fields("diff-tree", "-r", "--no-renames", base, work)
    found = []
    for facts, path in zip(fields[::2], fields[1::2], strict=True):
        old_mode, new_mode, old_id, new_id, _ = facts.removeprefix(":").split()
        found.append(Difference(path, Entry(old_mode, old_id), Entry(new_mode, new_id)))
    return found


def texts(repository: Repository, files: list[Difference]) -> dict[str, tuple[str, str]]:
    """Map each path to its old and its new text. A file that is too large to hold in memory is left out."""
    ids = {entry.id for file in files for entry in (file.old, file.new) if entry.is_file}
    if not ids:
        return {}
    git, room, wanted = repository.git(), _ROOM_FOR_TEXTS, []
    sizes = git("cat-file", "--batch-check=%(objectname) %(objectsize)", input=_lines(ids)).splitlines()
    size_of = {id: int(size) for id, size in map(str.split, sizes) if size.isdigit()}
    for file in files:
        size = sum(size_of.get(entry.id, _ROOM_FOR_TEXTS) for entry in (file.old, file.new) if entry.is_file)
        if size <= min(2 * _LARGEST_TEXT, room):
            room -= size
            wanted.append(file)
    order = list({entry.id for file in wanted for entry in (file.old, file.new) if entry.is_file})
    text_of = {}
    with git.stream("cat-file", "--batch", input=_lines(order)) as output:
        for id in order:
            output.readline()
            text_of[id] = output.read(size_of[id] + 1)[:-1].decode(errors="replace")
    return {file.path: (text_of.get(file.old.id, ""), text_of.get(file.new.id, "")) for file in wanted}


def commit_with(repository: Repository, commit: str, entries: dict[str, Entry]) -> str:
    """Return a new commit on top of `commit` that has these entries in place of its own. No ref names it."""
    in_order = sorted(entries.items(), key=lambda item: item[1].exists)  # A file may take the place of a folder.
    listing = "".join(f"{entry.mode} {entry.id}\t{path}\0" for path, entry in in_order)
    with tempfile.TemporaryDirectory(prefix="agyd-index-") as folder:
        git = replace(repository.git(), index=Path(folder, "index")).configured("core.sparseCheckout=false")
        git("read-tree", commit)
        git("update-index", "--add", "--replace", "-z", "--index-info", input=listing)
        tree = git("write-tree", "--missing-ok")
    return repository.commit(tree, [commit], "Try the tests of one commit on the code of another\n")


def _lines(ids: Iterable[str]) -> str:
    return "".join(f"{id}\n" for id in ids)
