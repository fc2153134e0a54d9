"""The entries of commits and of an index: comparing, reading and changing them, with exact paths."""

import contextlib
import hashlib
import stat
import sys
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import NamedTuple

from agyd.git.runner import Git

SUBMODULE, LINK, NO_FILE = "160000", "120000", "000000"  # Modes.
RAW_LISTING = ("--raw", "-r", "--no-renames", "--ignore-submodules=none")


class Entry(NamedTuple):
    """What a commit or an index has at one path."""

    mode: str
    blob: str  # Like the mode, all zeros where there is no file.

    @property
    def exists(self) -> bool:
        return bool(int(self.mode))

    @property
    def is_file(self) -> bool:
        return self.mode.startswith("100")


def no_file(any_id: str) -> Entry:
    """Return the entry that says that a path has nothing. The id of any object tells how long ids are here."""
    return Entry(NO_FILE, "0" * len(any_id))


class Difference(NamedTuple):
    """A path whose entry has changed."""

    path: str  # It is exact, so pass it through `readable` to show it.
    old: Entry
    new: Entry


class Status(NamedTuple):
    """What `git status` says of a checkout."""

    head: str
    is_clean: bool
    committed: dict[str, Entry | None]  # HEAD's entry for each path that differs. None if the path is untracked.
    modified: dict[str, Entry]  # The index's entry for each file that differs on disk.
    unmerged: dict[str, list[Entry]]  # The common ancestor's entry, ours and theirs.


def status(git: Git) -> Status:
    options = ("--porcelain=v2", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all")
    head, committed, modified, unmerged = "", dict[str, Entry | None](), {}, {}
    for line in git.fields("status", *options, "--ignore-submodules=dirty"):
        if line.startswith("# branch.oid "):
            head = line.split()[-1]
        elif line.startswith("? "):
            committed.setdefault(line[2:], None)
        elif line.startswith("1 "):
            _, change, _, head_mode, mode, _, head_blob, blob, path = line.split(" ", 8)
            committed[path] = Entry(head_mode, head_blob)
            if change.endswith("M"):
                modified[path] = Entry(mode, blob)
        elif line.startswith("u "):
            fields = line.split(" ", 10)
            unmerged[fields[10]] = list(map(Entry, fields[3:6], fields[7:10]))
    return Status(head, not (committed or unmerged), committed, modified, unmerged)


def differences(git: Git, command: str, *arguments: str) -> dict[str, Difference]:
    """Return what `diff-tree` or `diff-index` finds, by path. A move counts as a deletion and an addition."""
    fields = git.fields(command, *RAW_LISTING, *arguments)
    return {path: difference(facts, path) for facts, path in zip(fields[::2], fields[1::2], strict=True)}


def difference(facts: str, path: str) -> Difference:
    """Read the two fields that git gives each path in a `RAW_LISTING`."""
    old_mode, new_mode, old_blob, new_blob, _ = map(sys.intern, facts[1:].split())  # Most modes and zeros are shared.
    return Difference(path, Entry(old_mode, old_blob), Entry(new_mode, new_blob))


def blobs(git: Git, paths: Collection[str]) -> dict[str, str]:
    """Return the index's blob at each of these paths, or an empty string where it has none."""
    found = dict.fromkeys(paths, "")
    for line in git.fields("ls-files", "--stage") if paths else ():
        facts, _, path = line.partition("\t")
        if path in found:
            found[path] = facts.split()[1]
    return found


def set_entries(git: Git, entries: Mapping[str, Entry]) -> None:
    if entries:
        lines = "".join(f"{entry.mode} {entry.blob}\t{path}\0" for path, entry in entries.items())
        git("update-index", "-z", "--index-info", input=lines)


def mark_unmerged(git: Git, unmerged: Mapping[str, list[Entry]]) -> None:
    """Put these paths back in conflict, so that git asks for each to be resolved."""
    lines = []
    for path, stages in unmerged.items():
        lines.append(f"0 {no_file(stages[0].blob).blob}\t{path}\0")
        lines += [f"{each.mode} {each.blob} {n}\t{path}\0" for n, each in enumerate(stages, 1) if each.exists]
    if lines:
        git("update-index", "-z", "--index-info", input="".join(lines))


def stage_files(git: Git, paths: Collection[str], *options: str) -> None:
    """Stage these paths as they are on disk. The options are those of `update-index`."""
    if paths:
        git("update-index", *options, "-z", "--stdin", input=_listing(paths))


def write_files(git: Git, paths: Collection[str]) -> None:
    """Check these paths out from the index."""
    if paths:
        git("checkout-index", "--force", "--index", "-z", "--stdin", input=_listing(paths))


def _listing(paths: Collection[str]) -> str:
    return "".join(f"{path}\0" for path in paths)


def falsely_modified(git: Git, found: Status) -> dict[str, Entry]:
    """Return the files that git calls modified only because they were committed before their conversion rule."""
    return {path: entry for path, entry in found.modified.items() if is_on_disk(Path(git.folder, path), entry)}


def is_on_disk(file: Path, entry: Entry) -> bool:
    """Return whether the file is that entry byte for byte, whatever .gitattributes would make of it."""
    with contextlib.suppress(OSError):
        facts = file.lstat()
        if stat.S_ISREG(facts.st_mode) and entry.mode == ("100755" if facts.st_mode & stat.S_IXUSR else "100644"):
            digest = hashlib.new("sha1" if len(entry.blob) == 40 else "sha256", b"blob %d\0" % facts.st_size)
            with file.open("rb") as content:
                return hashlib.file_digest(content, lambda: digest).hexdigest() == entry.blob
    return False
