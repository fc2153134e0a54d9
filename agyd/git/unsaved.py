"""What a checkout holds that its repository's commits do not: all that deleting its folder would lose."""

import hashlib
import os
import stat
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path, PurePath
from typing import NamedTuple

import msgspec

from agyd.git.runner import PATIENCE, Git, GitError, run_git

_CACHES = {
    *("__pycache__", ".pytest_cache", ".mypy_cache", ".ruff_cache", ".hypothesis", ".import_linter_cache"),
    *(".eslintcache", ".stylelintcache", ".parcel-cache", ".sass-cache", ".turbo", ".vite", ".DS_Store"),
}
_CACHE_TAG = b"Signature: 8a477f597d28d172789f06886806bc55"  # How a CACHEDIR.TAG begins.
# Each of these settings lets git skip a look at the disk.
_SHORT_CUTS = ("ignoreStat", "fsmonitor", "untrackedCache", "sparseCheckout", "splitIndex", "ignoreCase")
_THOROUGH = tuple(word for name in _SHORT_CUTS for word in ("-c", f"core.{name}=false"))
_STATUS = ("status", "--porcelain", "-z", "--no-renames", "--ignore-submodules=dirty")


class UncommittedFile(NamedTuple):
    path: str
    ignored: bool
    stamp: str | None  # Changes when anything at or below the path does. None if the disk cannot tell.


class Baseline(msgspec.Struct, frozen=True):
    """What a new worktree held before any worker ran in it. All of it can be made again."""

    stamps: dict[str, str | None] = {}
    commits: list[str] = []  # In its submodules.


def baseline(checkout: Path, git_dir: Path, env: Mapping[str, str], *, with_files: bool) -> Baseline:
    stamps = {each.path: each.stamp for each in _loose(checkout, env)} if with_files else {}
    modules = [Git.inside(each, env) for each in _modules(git_dir)]
    return Baseline(stamps, [tip for module in modules for tip in module("rev-list", "--no-walk", "--all").split()])


def files(checkout: Path, since: Baseline, env: Mapping[str, str]) -> list[UncommittedFile]:
    found = {
        each.path: each for each in _loose(checkout, env) if not each.stamp or each.stamp != since.stamps.get(each.path)
    }
    return sorted(found.values())


def submodule_commits(git_dir: Path, since: Baseline, env: Mapping[str, str]) -> dict[str, int]:
    """How many each submodule has not pushed, stashes included. A worktree's clones of them go when it does."""
    counts = {}
    for each in _modules(git_dir):
        module = Git.inside(each, env)
        elsewhere = [*since.commits, *module("rev-parse", "--remotes").split()]
        if own := module.commits([], elsewhere, "--ignore-missing", "--all", "--reflog"):
            counts[str(each.relative_to(git_dir / "modules"))] = len(own)
    return counts


def _modules(git_dir: Path) -> Iterator[Path]:
    for folder, below, names in os.walk(git_dir / "modules"):
        if "HEAD" in names:
            below[:] = {"modules"}.intersection(below)
            yield Path(folder)


def _loose(checkout: Path, env: Mapping[str, str], prefix: str = "") -> Iterator[UncommittedFile]:
    here = Git(str(checkout), env, _THOROUGH)
    for state, path in _entries(here(*_STATUS, "--untracked-files=no")):
        if state != " M":  # Staged or deleted.
            yield UncommittedFile(prefix + path, False, None)
    for state, path in _entries(_status_afresh(checkout, env)):
        if state == " D":  # Seen above, unless a sparse checkout leaves it out.
            continue
        if state not in ("??", "!!") or not _only_caches(checkout, path):
            yield UncommittedFile(prefix + path, state == "!!", _stamp(checkout / path))
    # git looks neither into a submodule's folder nor at a repository that was begun in a tracked one.
    for path in here("ls-tree", "-r", "-d", "-z", "--name-only", "HEAD").split("\0")[:-1]:
        if (checkout / path / ".git").is_dir() or ("\\x" in path and not (checkout / path).exists()):
            yield UncommittedFile(f"{prefix}{path}/.git", False, _stamp(checkout / path / ".git"))
    for path in here.submodules():
        if (checkout / path / ".git").exists():
            yield from _loose(checkout / path, env, f"{prefix}{path}/")
        elif (checkout / path).exists() and not _only_caches(checkout, path):
            yield UncommittedFile(f"{prefix}{path}/", False, _stamp(checkout / path))


def _status_afresh(checkout: Path, env: Mapping[str, str]) -> str:
    """With an index of our own, which has no marks that hide an edit and no memory of sizes and times."""
    with tempfile.TemporaryDirectory(prefix="agyd-index-") as scratch:
        in_english = {**env, "LC_ALL": "C"}
        for command in (("read-tree", "HEAD"), (*_STATUS, "--untracked-files=all", "--ignored=matching")):
            arguments = (*_THOROUGH, "-c", "submodule.recurse=false", *command)
            done = run_git(str(checkout), in_english, *arguments, timeout=PATIENCE, index=f"{scratch}/index")
            if done.returncode or "could not open directory" in done.stderr:
                raise GitError(done.stderr)
    return done.stdout


def _entries(status: str) -> list[tuple[str, str]]:
    return [(entry[:2], entry[3:]) for entry in status.split("\0")[:-1]]


def _is_cache(path: Path) -> bool:
    if path.name in _CACHES or path.parts[-2:] == ("node_modules", ".cache"):
        return True
    tag = path / "CACHEDIR.TAG"
    return tag.is_file() and tag.read_bytes().startswith(_CACHE_TAG)


def _only_caches(checkout: Path, path: str) -> bool:
    if any(_is_cache(checkout / folder) for folder in PurePath(path).parents[:-1]):
        return True
    return os.path.lexists(checkout / path) and not any(_contents(checkout / path))


def _contents(top: Path) -> Iterator[tuple[Path, os.stat_result]]:
    """The files at or below `top`, caches apart."""
    waiting = [top]
    while waiting:
        if _is_cache(path := waiting.pop()):
            continue
        if stat.S_ISDIR((facts := path.lstat()).st_mode):
            waiting += sorted(path.iterdir())
        else:
            yield path, facts


def _stamp(top: Path) -> str | None:
    if not os.path.lexists(top):  # Its name is not UTF-8.
        return None
    digest = hashlib.sha256()
    for path, facts in _contents(top):
        digest.update(os.fsencode(f"{path}\0{facts.st_mode}:{facts.st_size}:{facts.st_mtime_ns}\0"))
    return digest.hexdigest()
