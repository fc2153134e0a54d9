"""Finds the files that a task changes, and how much of each the user has still to read.

Both a task's change to a file and the user's mark on it are a `Stretch`, from one content of the file to another.
If the two begin alike and end differently, what is new to the user lies between their ends. So a mark stays good when
work is squashed or moved onto a new base, unless another task has changed that very file.
"""

import contextlib
import functools
import hashlib
import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import msgspec

from agyd.git.index import LINK, NO_FILE, SUBMODULE
from agyd.git.runner import Git, GitRefused, readable
from agyd.protocol.board import Span

_KINDS = {"100644": "an ordinary file", "100755": "executable", LINK: "a symbolic link", SUBMODULE: "a submodule"}


class Version(msgspec.Struct, frozen=True):
    """A file as one commit has it. It is stored."""

    commit: str
    mode: str
    blob: str

    @property
    def content(self) -> str:
        """A short name that is the same in every commit which has the file like this."""
        return short_hash(f"{self.mode} {self.blob}")


class Stretch(msgspec.Struct, frozen=True):
    """Names one file and two versions of it, an earlier and a later. It is stored."""

    file: str  # A hash of its path, which may not be text.
    old: Version
    new: Version

    @property
    def key(self) -> str:
        return f"{self.file}-{self.old.content}"


class Change(Stretch, frozen=True):
    """A stretch with what git says of it: the file's path, and how many lines differ."""

    exact_path: str
    added: int
    removed: int
    is_binary: bool

    @property
    def path(self) -> str:
        return readable(self.exact_path)

    @property
    def remark(self) -> str:
        """Says what its lines do not: that it is new or deleted, or has become another kind of file."""
        if self.new.mode == NO_FILE:
            return "deleted"
        kind = _KINDS.get(self.new.mode, self.new.mode)
        if self.old.mode == NO_FILE:
            return "new" if self.new.mode == "100644" else f"new, {kind}"
        return "" if self.old.mode == self.new.mode else f"now {kind}"


class File(NamedTuple):
    """One file on a task's page."""

    whole: Stretch  # All that the task does to it.
    shown: Change
    is_read: bool
    was_read: bool  # The user has read an earlier version.


def short_hash(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def git_in(repository: str) -> Git:
    """Return git for reading the repository. A huge file counts as binary."""
    return Git(repository, os.environ, ("--literal-pathspecs",), timeout=60).configured("core.bigFileThreshold=16m")


@functools.lru_cache(64)
def between(repository: str, base: str, head: str) -> dict[str, Change]:
    """Return what differs between two commits, by the hash of each path."""
    fields = git_in(repository).fields("diff-tree", "-r", "--raw", "--numstat", "--no-renames", base, head, "--")
    count, changes = len(fields) // 3, {}
    for raw, counts in zip(fields[: 2 * count : 2], fields[2 * count :], strict=True):
        old_mode, new_mode, old_blob, new_blob, _ = raw.removeprefix(":").split()
        added, removed, path = counts.split("\t", 2)
        old, new, file = Version(base, old_mode, old_blob), Version(head, new_mode, new_blob), short_hash(path)
        lines = (0, 0) if added == "-" else (int(added), int(removed))
        changes[file] = Change(file, old, new, path, *lines, is_binary=added == "-")
    return changes


def files_of(repository: str, spans: Sequence[Span], marks: Mapping[str, Stretch], *, whole: bool) -> list[File]:
    """Return a task's files by their paths. Unless `whole`, each shows only what has changed since it was read."""
    files = []
    for stretch in _stretches(repository, spans, marks):
        mark, shown = marks.get(stretch.key), None
        is_read = mark is not None and mark.new.content == stretch.new.content
        with contextlib.suppress(GitRefused):  # Work that never landed is collected as garbage in the end.
            if mark and not is_read and not whole:
                shown = between(repository, mark.new.commit, stretch.new.commit).get(stretch.file)
        if not shown and stretch.old.content != stretch.new.content:
            shown = between(repository, stretch.old.commit, stretch.new.commit)[stretch.file]
        if shown:
            files.append(File(stretch, shown, is_read, was_read=mark is not None and not is_read))
    return sorted(files, key=lambda each: each.shown.path)


def _stretches(repository: str, spans: Sequence[Span], marks: Mapping[str, Stretch]) -> list[Stretch]:
    """Join a task's successive changes to each file, unless another task has changed it in between."""
    found: dict[str, Stretch] = {}
    latest: dict[str, Stretch] = {}
    for span in spans:
        for file, change in between(repository, span.base, span.head).items():
            before = latest.get(file)
            old = before.old if before and before.new.content == change.old.content else change.old
            latest[file] = stretch = Stretch(file, old, change.new)
            found[stretch.key] = stretch
    undone = [Stretch(each.file, each.old, each.old) for each in marks.values() if spans and each.file not in latest]
    return [*found.values(), *undone]
