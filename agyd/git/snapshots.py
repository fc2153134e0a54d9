"""This module finds the files that a turn changed, from a snapshot of its checkout. It never touches the index."""

import contextlib
import hashlib
import os
import stat
import time
from collections import deque
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import msgspec

from agyd.git.runner import WorkerGit, readable, root_of
from agyd.protocol.confinement import Confinement

_TIMEOUT = 15
# Past these, a file that was already modified is compared by its size and time, not its content.
_HASH_FILES, _HASH_BYTES = 500, 4 * 1024 * 1024
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}
# Merely running a project's tests changes these, so they are not worth a mention.
_CACHES = {"__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".cache", ".git"}
_MOST_NAMED, _MOST_SEARCHED = 10, 100_000  # Of the files in one ignored folder.


class Snapshot(msgspec.Struct, frozen=True):
    root: str
    head: str | None
    dirty: dict[str, str]  # The fingerprint of each file that differs from `head`, or is ignored.
    ignored_folders: list[str] = []  # They can be huge, so they are searched only afterwards, by `taken_at`.
    taken_at: int | None = None  # In nanoseconds. An earlier release's snapshot has none, and no ignored files.


class _Status(NamedTuple):
    head: str | None
    paths: list[str]
    ignored_files: list[str]
    ignored_folders: list[str]


def _status(git: WorkerGit) -> _Status | None:
    flags = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all")
    if (status := git.maybe("status", *flags, "--ignored=matching")) is None:
        return None
    head, paths, files, folders = None, [], list[str](), list[str]()
    for entry in status.split("\0"):
        if entry.startswith("# branch.oid ") and not entry.endswith("(initial)"):
            head = entry.split()[-1]
        elif entry[:1] in _FIELDS_BEFORE_PATH:
            paths.append(entry.split(" ", _FIELDS_BEFORE_PATH[entry[0]])[-1])
        elif entry.startswith("! ") and _CACHES.isdisjoint(entry[2:].split("/")):
            (folders if entry.endswith("/") else files).append(entry[2:])
    return _Status(head, paths, files, folders)


def _fingerprint(path: Path, by_content: bool, git: WorkerGit) -> str:
    try:
        facts = path.lstat()
        if stat.S_ISDIR(facts.st_mode) and root_of(str(path)) == str(path):  # A submodule, or a nested repository.
            inner = _snapshot(git.at(path))
            return hashlib.sha256(msgspec.json.encode(inner and [inner.head, inner.dirty])).hexdigest()[:20]
        if by_content and stat.S_ISREG(facts.st_mode) and facts.st_size <= _HASH_BYTES:
            return f"#{facts.st_mode}:{hashlib.sha256(path.read_bytes()).hexdigest()[:20]}"
    except OSError:
        return "missing"
    return f"{facts.st_mode}:{facts.st_size}:{facts.st_mtime_ns}"


def snapshot(root: str, env: Mapping[str, str], confinement: Confinement | None = None) -> Snapshot | None:
    return _snapshot(WorkerGit(root, env, timeout=_TIMEOUT, confinement=confinement))


def _snapshot(git: WorkerGit) -> Snapshot | None:
    root = git.folder
    if (status := _status(git)) is None:
        return None
    dirty = {path: _fingerprint(Path(root, path), n < _HASH_FILES, git) for n, path in enumerate(status.paths)}
    # An ignored file often holds a secret, so not even a hash of it is stored.
    dirty |= {path: _fingerprint(Path(root, path), False, git) for path in status.ignored_files}
    return Snapshot(root, status.head, dirty, status.ignored_folders, time.time_ns())


def changed_since(before: Snapshot, env: Mapping[str, str], confinement: Confinement | None = None) -> list[str] | None:
    """Return the files that differ on disk now, whether they have been committed since, are ignored, or neither."""
    git = WorkerGit(before.root, env, timeout=_TIMEOUT, confinement=confinement)
    if (status := _status(git)) is None:
        return None
    head, paths = status.head, status.paths
    if before.taken_at is not None:
        paths += status.ignored_files
        for folder in {*before.ignored_folders, *status.ignored_folders}:
            paths += _changes_in(before.root, folder, before.taken_at)
    if head and head != before.head:
        listing = ("diff-tree", before.head) if before.head else ("ls-tree",)
        committed = git.maybe(listing[0], "-r", "-z", "--name-only", *listing[1:], head)
        paths += (committed or "").split("\0")
    changed = {path for path in paths if path and path not in before.dirty}
    for path, fingerprint in before.dirty.items():
        if _fingerprint(Path(before.root, path), fingerprint.startswith("#"), git) != fingerprint:
            changed.add(path)
    return sorted(changed)


def _changes_in(root: str, folder: str, since: int) -> list[str]:
    """Return the files written in an ignored folder since then, or the folder itself if there are many or none is left.

    A file that was removed shows only as a change to the folder that it was in.
    """
    if not os.path.isdir(top := Path(root, folder)):
        return [folder]
    files, folders = list[Path](), list[Path]()
    for path, facts in islice(_walk(top), _MOST_SEARCHED):
        if facts.st_ctime_ns >= since:
            (folders if stat.S_ISDIR(facts.st_mode) else files).append(path)
        if len(files) > _MOST_NAMED:
            return [folder]
    return [readable(str(path.relative_to(root))) for path in files] or ([folder] if folders else [])


def _walk(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """Yield a folder and all that is under it but caches, nearest first. No link is followed."""
    pending = deque([top])
    while pending:
        with contextlib.suppress(OSError):
            yield (path := pending.popleft()), (facts := path.lstat())
            if stat.S_ISDIR(facts.st_mode):
                pending += (path / name for name in os.listdir(path) if name not in _CACHES)
