"""Keeping what a board's set-up command wrote out of a task's commits, whatever its author adds or commits.

Such files are often secrets, so a file that the command made is kept out for as long as it has one of its lines.
"""

import os
from collections.abc import Collection
from difflib import SequenceMatcher
from pathlib import PurePath

from agyd.git import index
from agyd.git.index import Difference, Entry
from agyd.git.records import SetUpFiles
from agyd.git.runner import GitRefused, WorkerGit

_LARGEST_COMPARED = 1 << 20  # Bytes.
_SHORTEST_LINE = 4  # A shorter one, such as a bracket, is no sign of where a file came from.


def corrections(git: WorkerGit, set_up: SetUpFiles) -> dict[str, Entry]:
    """Return the entries that take the set-up's changes out of the index, in which everything is staged."""
    found, ignored = {}, set(set_up.ignored)
    for path, change in index.differences(git, "diff-index", "--cached", set_up.commit).items():
        left = set_up.blobs.get(path)
        if left is None:
            if not change.old.exists and _is_among(path, ignored):  # It was added by force, or is no longer ignored.
                found[path] = change.old
        elif left == change.new.blob:
            found[path] = change.old
        elif change.new.exists and int(left, 16):
            found[path] = _authors_part(git, change, left)
    return found


def _is_among(path: str, paths: Collection[str]) -> bool:
    return path in paths or any(f"{folder}/" in paths for folder in PurePath(path).parents)


def _authors_part(git: WorkerGit, change: Difference, left: str) -> Entry:
    """Return what is to be committed of a file that both the set-up and the author have written."""
    theirs, mine = _small_blob(git, left), _small_blob(git, change.new.blob)
    if not change.old.exists:
        if theirs is None or mine is None:
            return change.old
        lines = {line.strip() for line in theirs.splitlines()}
        return change.old if any(len(line) >= _SHORTEST_LINE and line in mine for line in lines) else change.new
    original = _small_blob(git, change.old.blob)
    if theirs is None or mine is None or original is None or b"\0" in theirs + mine + original:
        return change.new
    content = os.fsdecode(_without_edit(*(each.splitlines(keepends=True) for each in (mine, theirs, original))))
    return Entry(change.new.mode, git("hash-object", "-w", "--no-filters", "--stdin", input=content))


def _without_edit(mine: list[bytes], edited: list[bytes], original: list[bytes]) -> bytes:
    """Undo in `mine` the edit that turned `original` into `edited`, except where the author changed it again."""
    untouched = SequenceMatcher(None, edited, mine).get_matching_blocks()
    lines = list(mine)
    for kind, old_start, old_end, start, end in reversed(SequenceMatcher(None, original, edited).get_opcodes()):
        block = next((each for each in untouched if each.a <= start and end <= each.a + each.size), None)
        if kind != "equal" and block:
            shift = block.b - block.a
            lines[start + shift : end + shift] = original[old_start:old_end]
    return b"".join(lines)


def _small_blob(git: WorkerGit, blob: str) -> bytes | None:
    try:
        is_small = int(git("cat-file", "-s", blob)) <= _LARGEST_COMPARED
        return git.read("cat-file", "blob", blob) if is_small else None
    except GitRefused:  # It is a submodule's commit, or the author's `git gc` has taken it.
        return None
