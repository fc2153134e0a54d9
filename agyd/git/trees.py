"""Reading the texts in which two commits differ, and making a commit that takes some files from each."""

from collections.abc import Iterable

from agyd.git.index import Difference, Entry
from agyd.git.repository import Repository

_LARGEST_TEXT = 1 << 20  # Bytes.
_ROOM_FOR_TEXTS = 16 << 20


def texts(repository: Repository, files: list[Difference]) -> dict[str, tuple[str, str]]:
    """Map each path to its old and its new text. A file that is too large to hold in memory is left out."""
    ids = {entry.blob for file in files for entry in (file.old, file.new) if entry.is_file}
    if not ids:
        return {}
    git, room, wanted = repository.git(), _ROOM_FOR_TEXTS, []
    sizes = git("cat-file", "--batch-check=%(objectname) %(objectsize)", input=_lines(ids)).splitlines()
    size_of = {id: int(size) for id, size in map(str.split, sizes) if size.isdigit()}
    for file in files:
        size = sum(size_of.get(entry.blob, _ROOM_FOR_TEXTS) for entry in (file.old, file.new) if entry.is_file)
        if size <= min(2 * _LARGEST_TEXT, room):
            room -= size
            wanted.append(file)
    order = list({entry.blob for file in wanted for entry in (file.old, file.new) if entry.is_file})
    text_of = {}
    with git.stream("cat-file", "--batch", input=_lines(order)) as output:
        for id in order:
            output.readline()
            text_of[id] = output.read(size_of[id] + 1)[:-1].decode(errors="replace")
    return {file.path: (text_of.get(file.old.blob, ""), text_of.get(file.new.blob, "")) for file in wanted}


def commit_with(repository: Repository, commit: str, entries: dict[str, Entry]) -> str:
    """Return a new commit on top of `commit` that has these entries in place of its own. No ref names it."""
    in_order = sorted(entries.items(), key=lambda item: item[1].exists)  # A file may take the place of a folder.
    listing = "".join(f"{entry.mode} {entry.blob}\t{path}\0" for path, entry in in_order)
    with repository.scratch_index() as git:
        git("read-tree", commit)
        git("update-index", "--add", "--replace", "-z", "--index-info", input=listing)
        tree = git("write-tree", "--missing-ok")
    return repository.commit(tree, [commit], "Try the tests of one commit on the code of another\n")


def _lines(ids: Iterable[str]) -> str:
    return "".join(f"{id}\n" for id in ids)
