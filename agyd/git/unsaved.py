"""What a clone holds that its commits do not: all that deleting its folder would lose."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path, PurePath
from typing import NamedTuple

from agyd.git.records import Baseline
from agyd.git.runner import WorkerGit

_CACHES = {
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".import_linter_cache"),
    *(".eslintcache", ".stylelintcache", ".parcel-cache", ".sass-cache", ".turbo", ".vite", ".DS_Store"),
}
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"  # How a CACHEDIR.TAG begins.
# Each of these settings lets git skip a look at the disk.
_SHORT_CUTS = ("ignoreStat", "fsmonitor", "untrackedCache", "sparseCheckout", "splitIndex", "ignoreCase")
_STATUS = ("status", "--porcelain", "--no-renames", "--ignore-submodules=dirty")
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisection",
}


class UncommittedFile(NamedTuple):
    path: str  # A folder's ends in a slash.
    ignored: bool
    stamp: str | None  # Changes when anything at or below the path does. None if the disk cannot tell.


def stamps(git: WorkerGit, git_dir: Path) -> dict[str, str | None]:
    """Return the stamp of each uncommitted path, for a baseline."""
    return {each.path: each.stamp for each in _uncommitted(_thorough(git), git_dir)}


def files(git: WorkerGit, git_dir: Path, since: Baseline) -> list[UncommittedFile]:
    """List the uncommitted paths that are not as the baseline has them."""
    found = _uncommitted(_thorough(git), git_dir)
    news = {each.path: each for each in found if not each.stamp or each.stamp != since.stamps.get(each.path)}
    return sorted(news.values())


def unfinished_operations(git_dir: Path) -> list[str]:
    """Name each rebase, merge or the like that has been begun and not ended."""
    return sorted({what for name, what in _UNFINISHED.items() if (git_dir / name).exists()})


def submodule_tips(git: WorkerGit, git_dir: Path) -> list[str]:
    """List the commits at which the submodules' refs are, for a baseline."""
    return [
        tip
        for each in submodule_git_dirs(git_dir)
        for tip in git.inside(each)("rev-list", "--no-walk", "--all").split()
    ]


def submodule_commits(git: WorkerGit, git_dir: Path, since: Baseline) -> dict[str, int]:
    """Count the commits that each submodule has not pushed, stashes included."""
    counts = {}
    for each in submodule_git_dirs(git_dir):
        module = git.inside(each)
        elsewhere = [*since.commits, *module("rev-parse", "--remotes").split()]
        if own := module.commits([], elsewhere, "--ignore-missing", "--all", "--reflog"):
            counts[str(each.relative_to(git_dir / "modules"))] = len(own)
    return counts


def submodule_git_dirs(git_dir: Path) -> Iterator[Path]:
    """Yield the git folder of each submodule, however deep."""
    for folder, below, names in os.walk(git_dir / "modules"):
        if "HEAD" in names:
            below[:] = {"modules"}.intersection(below)
            yield Path(folder)


def _thorough(git: WorkerGit) -> WorkerGit:
    """Return a git that looks at every file, and fails where it cannot."""
    in_english = replace(git, env={**git.env, "LC_ALL": "C"}, fatal_warning="could not open directory")
    return in_english.configured(*(f"core.{name}=false" for name in _SHORT_CUTS), "submodule.recurse=false")


def _uncommitted(git: WorkerGit, scratch: Path, prefix: str = "") -> Iterator[UncommittedFile]:
    checkout = Path(git.folder)
    for state, path in _status(git, "--untracked-files=no"):
        if state != " M":  # Staged or deleted.
            yield UncommittedFile(prefix + path, False, None)
    for state, path in _status_afresh(git, scratch):
        if state == " D":  # Seen above, unless a sparse checkout leaves it out.
            continue
        if state not in ("??", "!!") or not _only_caches(checkout, path):
            yield UncommittedFile(prefix + path, state == "!!", _stamp(checkout / path))
    # git looks neither into a submodule's folder nor at a repository that was begun in a tracked one.
    for entry in git.fields("ls-tree", "-r", "-d", "HEAD"):
        path = entry.partition("\t")[2]
        if (checkout / path / ".git").is_dir():
            yield UncommittedFile(f"{prefix}{path}/.git", False, _stamp(checkout / path / ".git"))
        if not entry.startswith("160000 "):
            continue
        if (checkout / path / ".git").exists():
            yield from _uncommitted(git.at(checkout / path), scratch, f"{prefix}{path}/")
        elif (checkout / path).exists() and not _only_caches(checkout, path):
            yield UncommittedFile(f"{prefix}{path}/", False, _stamp(checkout / path))


def _status(git: WorkerGit, *options: str) -> list[tuple[str, str]]:
    return [(entry[:2], entry[3:]) for entry in git.fields(*_STATUS, *options)]


def _status_afresh(git: WorkerGit, scratch: Path) -> list[tuple[str, str]]:
    """Ask with an index of our own, which has no marks that hide an edit and no memory of sizes and times."""
    with tempfile.TemporaryDirectory(prefix="agyd-index-", dir=scratch) as folder:
        afresh = replace(git, index=Path(folder, "index"))
        afresh("read-tree", "HEAD")
        return _status(afresh, "--untracked-files=all", "--ignored=matching")


def _is_cache(path: Path) -> bool:
    if path.name in _CACHES or path.parts[-2:] == ("node_modules", ".cache"):
        return True
    tag = path / "CACHEDIR.TAG"
    return tag.is_file() and tag.read_bytes().startswith(_CACHE_TAG)


def _only_caches(checkout: Path, path: str) -> bool:
    if any(_is_cache(checkout / folder) for folder in PurePath(path).parents[:-1]):
        return True
    return os.path.lexists(checkout / path) and not any(contents(checkout / path))


def contents(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """List the files at or below `top`, caches apart."""
    waiting = [top]
    while waiting:
        if _is_cache(path := waiting.pop()):
            continue
        if stat.S_ISDIR((facts := path.lstat()).st_mode):
            waiting += sorted(path.iterdir())
        else:
            yield path, facts


def _stamp(top: Path) -> str | None:
    if not os.path.lexists(top):
        return None
    digest = hashlib.sha256()
    for path, facts in contents(top):
        digest.update(os.fsencode(f"{path}\0{facts.st_mode}:{facts.st_size}:{facts.st_mtime_ns}\0"))
    return digest.hexdigest()
