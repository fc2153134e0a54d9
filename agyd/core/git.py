"""What git knows about a worker's folder. Everything here blocks, and nothing touches the user's index."""

import hashlib
import os
import re
import shlex
import stat
from collections.abc import Mapping, Sequence
from pathlib import Path
from subprocess import CompletedProcess

import msgspec

from agyd.protocol.errors import BadInput, Conflict
from agyd.system import programs
from agyd.text import one_line, plural

MAX_CHANGED_FILES = 1000
# Past these, a file that was already modified is compared by its size and time, not its content.
_HASH_FILES, _HASH_BYTES = 500, 4 * 1024 * 1024
# What git exports to a hook or an alias to tie it to one repository, and what changes the meaning of a path.
_REDIRECTING = re.compile(
    r"""GIT_( DIR | COMMON_DIR | (IMPLICIT_)?WORK_TREE | INDEX_FILE | (INTERNAL_SUPER_)?PREFIX | NAMESPACE | CONFIG
            | OBJECT_DIRECTORY | ALTERNATE_OBJECT_DIRECTORIES | QUARANTINE_PATH | GRAFT_FILE | SHALLOW_FILE
            | NO_REPLACE_OBJECTS | REPLACE_REF_BASE | ATTR_SOURCE | REFLOG_ACTION | \w+_PATHSPECS )""",
    re.VERBOSE,
)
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


def without_redirection(env: Mapping[str, str]) -> dict[str, str]:
    """An environment in which git works on the repository of the folder that it is run in."""
    return {name: value for name, value in env.items() if not _REDIRECTING.fullmatch(name)}


def run(
    folder: str, env: Mapping[str, str], *arguments: str, timeout: float = 30, umask: int = -1, input: str = ""
) -> CompletedProcess[str]:
    argv = ["git", "--no-optional-locks", *arguments]
    return programs.run_blocking(argv, without_redirection(env), timeout, folder, umask, input)


def current_branch(path: str, env: Mapping[str, str]) -> str | None:
    """None if HEAD is detached."""
    return run(path, env, "branch", "--show-current").stdout.strip() or None


def root_of(folder: str) -> str | None:
    return next((str(each) for each in (Path(folder), *Path(folder).parents) if os.path.exists(each / ".git")), None)


def _status(root: str, env: Mapping[str, str]) -> tuple[str | None, list[str]] | None:
    flags = ("--porcelain=v2", "-z", "--branch", "--no-ahead-behind", "--no-renames", "--untracked-files=all")
    status = run(root, env, "status", *flags)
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
        paths += run(before.root, env, listing[0], "-r", "-z", "--name-only", *listing[1:], head).stdout.split("\0")
    changed = {path for path in paths if path and path not in before.dirty}
    for path, fingerprint in before.dirty.items():
        if _fingerprint(Path(before.root, path), fingerprint.startswith("#"), env) != fingerprint:
            changed.add(path)
    return sorted(changed)[:MAX_CHANGED_FILES]


def add_worktree(folder: str, path: Path, branch: str, env: Mapping[str, str], umask: int) -> Worktree:
    root = root_of(folder)
    if root is None:
        raise BadInput(f"{folder} is not in a git repository. Run `git init` there, or leave out --worktree.")
    if (head := run(root, env, "rev-parse", "--verify", "HEAD")).returncode:
        raise BadInput(f"{root} has no commit to branch from ({one_line(head.stderr)}). Commit something first.")
    if run(root, env, "rev-parse", "--verify", "--quiet", f"refs/heads/{branch}").returncode == 0:
        raise Conflict(f"the branch {branch} exists in {root}. Merge and delete it, or choose another name.")
    added = run(root, env, "worktree", "add", "--quiet", "-b", branch, str(path), timeout=600, umask=umask)
    worktree = Worktree(root, str(path), branch)
    if added.returncode:
        discard_new_worktree(worktree, env)
        raise BadInput(
            f"git could not add a worktree: {one_line(added.stderr)}. Correct that, or leave out --worktree."
        )
    return worktree


def discard_new_worktree(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Only for one in which no worker has run."""
    run(worktree.repository, env, "worktree", "remove", "--force", worktree.path)
    run(worktree.repository, env, "branch", "--delete", worktree.branch)


def retire_worktree(worktree: Worktree, guests: Sequence[str], env: Mapping[str, str]) -> str:
    """Remove it only if that loses nothing and no other worker is a guest in it, and say what became of it."""
    repository, path, branch = worktree.repository, worktree.path, worktree.branch
    if not os.path.isdir(path):
        return f"Its worktree is gone; the branch {branch} was left as it is."
    status = run(path, env, "status", "--porcelain", "--untracked-files=normal", "--ignored")
    head = run(path, env, "rev-parse", "HEAD").stdout.strip()
    unmerged = run(repository, env, "rev-list", "--count", head, branch, "--not", "HEAD", "--")
    entries = status.stdout.splitlines()
    ignored = sum(entry.startswith("!!") for entry in entries)
    counts = {
        "uncommitted change": len(entries) - ignored,
        "unmerged commit": int(unmerged.stdout or 0),
        "ignored path": ignored,
    }
    found = [plural(count, what) for what, count in counts.items() if count]
    work = ", ".join(found + [f"{guest} works there" for guest in guests])
    if work or status.returncode or unmerged.returncode or run(repository, env, "worktree", "remove", path).returncode:
        remove = shlex.join(["git", "-C", repository, "worktree", "remove", path])
        return f"Kept its work ({work or 'state unknown'}) in {path}, on branch {branch}. When done: {remove}"
    run(repository, env, "branch", "--delete", branch)
    return f"Removed its worktree and the branch {branch}, which held nothing new."
