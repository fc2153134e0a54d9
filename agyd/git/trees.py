"""Making a commit that takes some files from one commit and the rest from another, for an experiment."""

from agyd.git.index import Entry
from agyd.git.repository import Repository


def commit_with(repository: Repository, commit: str, entries: dict[str, Entry]) -> str:
    """Return a new commit on top of `commit` that has these entries in place of its own. No ref names it."""
    in_order = sorted(entries.items(), key=lambda item: item[1].exists)  # A file may take the place of a folder.
    listing = "".join(f"{entry.mode} {entry.blob}\t{path}\0" for path, entry in in_order)
    with repository.scratch_index() as git:
        git("read-tree", commit)
        git("update-index", "--add", "--replace", "-z", "--index-info", input=listing)
        tree = git("write-tree", "--missing-ok")
    return repository.commit(tree, [commit], "Mix the files of two commits\n")
