"""What git knows about a worker's folder. Everything here blocks, and nothing touches the user's index."""

import hashlib
import os
import stat
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from subprocess import CompletedProcess
from typing import Self

import msgspec

from agyd.system import programs
from agyd.system.environment import without_redirection

MAX_CHANGED_FILES = 1000
PATIENCE = 600  # Seconds for one command that may read or write a whole checkout.
# Past these, a file that was already modified is compared by its size and time, not its content.
_HASH_FILES, _HASH_BYTES = 500, 4 * 1024 * 1024
_FIELDS_BEFORE_PATH = {"1": 8, "u": 10, "?": 1}


class Snapshot(msgspec.Struct, frozen=True):
    root: str
    head: str | None
    dirty: dict[str, str]  # The fingerprint of each file that differs from `head`.


class Worktree(msgspec.Struct, frozen=True):
    repository: str
    path: str
    branch: str
    base: str | None = None  # The commit that it started from.
    git_dir: str | None = None  # The repository's own. It outlasts `repository`, if that is a worktree too.


def run_git(
    folder: str,
    env: Mapping[str, str],
    *arguments: str,
    timeout: float = 30,
    umask: int = -1,
    input: str = "",
    index: str = "",
) -> CompletedProcess[str]:
    """With `index`, git uses that file instead of the checkout's own."""
    argv = ["git", "--no-optional-locks", *arguments]
    own = without_redirection(env) | ({"GIT_INDEX_FILE": index} if index else {})
    attempt = partial(programs.run_blocking, argv, own, timeout, folder, umask, input)
    done = attempt()
    # A kill from outside, as when memory runs short, is neither git's "no" nor a fault in the repository.
    return attempt() if done.returncode < 0 else done


class GitError(Exception):
    """git gave no answer that can be relied on."""


@dataclass(frozen=True)
class Git:
    """git in one folder, for a series of commands in which a failure must not pass for an empty answer."""

    folder: str
    env: Mapping[str, str]
    options: tuple[str, ...] = ()
    umask: int = -1

    @classmethod
    def inside(cls, git_dir: Path, env: Mapping[str, str]) -> Self:
        """For history alone. It works even if the checkout that belongs to `git_dir` is gone."""
        return cls(str(git_dir), env, ("--git-dir=.", "--work-tree=."))

    def __call__(self, *arguments: str, input: str = "") -> str:
        done = run_git(
            self.folder, self.env, *self.options, *arguments, timeout=PATIENCE, umask=self.umask, input=input
        )
        if done.returncode:
            raise GitError(done.stderr.strip() or f"git exited with status {done.returncode}")
        return done.stdout.removesuffix("\n")

    def maybe(self, *arguments: str) -> str | None:
        """For a question to which git says no by failing."""
        try:
            return self(*arguments)
        except GitError:
            return None

    def commit(self, name: str) -> str | None:
        return self.maybe("rev-parse", "--verify", "--end-of-options", f"{name}^{{commit}}")

    def commits(self, tips: Iterable[str], without: Iterable[str], *options: str) -> list[str]:
        """Those that lead up to any of `tips` and to none of `without`."""
        lines = [*tips, *(f"^{each}" for each in without)]
        return self("rev-list", *options, "--stdin", "--", input="".join(f"{line}\n" for line in lines)).split()

    def submodules(self) -> list[str]:
        entries = self("ls-files", "--stage", "-z").split("\0")
        return [entry.partition("\t")[2] for entry in entries if entry.startswith("160000 ")]


def current_branch(path: str, env: Mapping[str, str]) -> str | None:
    """None if HEAD is detached."""
    return run_git(path, env, "branch", "--show-current").stdout.strip() or None


def root_of(folder: str) -> str | None:
    return next((str(each) for each in (Path(folder), *Path(folder).parents) if os.path.exists(each / ".git")), None)


def _status(root: str, env: Mapping[str, str]) -> tuple[str | None, list[str]] | None:
    flags = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all")
    status = run_git(root, env, "status", *flags)
    if status.returncode:
        return None
    head, paths = None, []
    for entry in status.stdout.split("\0"):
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
        paths += run_git(before.root, env, listing[0], "-r", "-z", "--name-only", *listing[1:], head).stdout.split("\0")
    changed = {path for path in paths if path and path not in before.dirty}
    for path, fingerprint in before.dirty.items():
        if _fingerprint(Path(before.root, path), fingerprint.startswith("#"), env) != fingerprint:
            changed.add(path)
    return sorted(changed)[:MAX_CHANGED_FILES]
