"""Which files a turn changed, found by comparing a snapshot of its checkout. Nothing here touches the index."""

import hashlib
import stat
from collections.abc import Mapping
from pathlib import Path

import msgspec

from agyd.git.runner import WorkerGit, root_of

MAX_CHANGED_FILES = 1000
_TIMEOUT = 15
# Past these, a file that was already modified is compared by its size and time, not its content.
_HASH_FILES, _HASH_BYTES = 500, 4 * 1024 * 1024
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


class Snapshot(msgspec.Struct, frozen=True):
    root: str
    head: str | None
    dirty: dict[str, str]  # The fingerprint of each file that differs from `head`.


def _git(root: str, env: Mapping[str, str]) -> WorkerGit:
    return WorkerGit(root, env, timeout=_TIMEOUT)


def _status(root: str, env: Mapping[str, str]) -> tuple[str | None, list[str]] | None:
    flags = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all")
    if (status := _git(root, env).maybe("status", *flags)) is None:
        return None
    head, paths = None, []
    for entry in status.split("\0"):
        if entry.startswith("# branch.oid ") and not entry.endswith("(initial)"):
            head = entry.split()[-1]
        elif entry[:1] in _FIELDS_BEFORE_PATH:
            paths.append(entry.split(" ", _FIELDS_BEFORE_PATH[entry[0]])[-1])
    return head, paths


def _fingerprint(path: Path, by_content: bool, env: Mapping[str, str]) -> str:
    try:
        facts = path.lstat()
        if stat.S_ISDIR(facts.st_mode) and root_of(str(path)) == str(path):  # A submodule, or a nested repository.
            return hashlib.sha256(msgspec.json.encode(snapshot(str(path), env))).hexdigest()[:20]
        if by_content and stat.S_ISREG(facts.st_mode) and facts.st_size <= _HASH_BYTES:
            return f"#{facts.st_mode}:{hashlib.sha256(path.read_bytes()).hexdigest()[:20]}"
    except OSError:
        return "missing"
    return f"{facts.st_mode}:{facts.st_size}:{facts.st_mtime_ns}"


def snapshot(root: str, env: Mapping[str, str]) -> Snapshot | None:
    if (status := _status(root, env)) is None:
        return None
    head, paths = status
    dirty = {path: _fingerprint(Path(root, path), n < _HASH_FILES, env) for n, path in enumerate(paths)}
    return Snapshot(root, head, dirty)


def changed_since(before: Snapshot, env: Mapping[str, str]) -> list[str] | None:
    """The files whose content on disk differs now, committed since or not. Ignored files are left out."""
    if (status := _status(before.root, env)) is None:
        return None
    head, paths = status
    if head and head != before.head:
        listing = ("diff-tree", before.head) if before.head else ("ls-tree",)
        committed = _git(before.root, env).maybe(listing[0], "-r", "-z", "--name-only", *listing[1:], head)
        paths += (committed or "").split("\0")
    changed = {path for path in paths if path and path not in before.dirty}
    for path, fingerprint in before.dirty.items():
        if _fingerprint(Path(before.root, path), fingerprint.startswith("#"), env) != fingerprint:
            changed.add(path)
    return sorted(changed)[:MAX_CHANGED_FILES]
