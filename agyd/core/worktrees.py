"""Making and removing a worker's worktree. Everything here blocks."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from agyd.core import git
from agyd.core.git import Worktree
from agyd.protocol.errors import BadInput, Conflict
from agyd.system import programs
from agyd.text import one_line


class Retired(NamedTuple):
    removed: bool
    note: str


def plan(folder: str, path: str | os.PathLike[str], branch: str, base: str | None, env: Mapping[str, str]) -> Worktree:
    """Checks that it can be made, and changes nothing."""
    root = git.root_of(folder)
    if root is None:
        raise BadInput(f"{folder} is not in a git repository. Run `git init` there, or leave out --worktree.")
    start = git.run(root, env, "rev-parse", "--verify", "--end-of-options", f"{base or 'HEAD'}^{{commit}}")
    if start.returncode:
        raise BadInput(f"{root} has no commit to branch from ({one_line(start.stderr)}). Commit something first.")
    if git.run(root, env, "rev-parse", "--verify", "--quiet", f"refs/heads/{branch}").returncode == 0:
        raise Conflict(f"the branch {branch} exists in {root}. Merge and delete it, or choose another name.")
    return Worktree(root, os.fspath(path), branch, start.stdout.strip())


def create(worktree: Worktree, setup: str | None, env: Mapping[str, str], umask: int) -> None:
    """A failure leaves nothing behind."""
    add = ("worktree", "add", "--quiet", "-b", worktree.branch, worktree.path, worktree.base or "HEAD")
    done = git.run(worktree.repository, env, *add, timeout=600, umask=umask)
    if setup and not done.returncode:
        done = programs.run_blocking(["sh", "-c", setup], git.without_redirection(env), 600, worktree.path, umask)
    if done.returncode:
        undo(worktree, env)
        raise BadInput(f"could not make the worktree: {one_line(done.stderr)}. Correct that, or leave out --worktree.")


def undo(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Only for one in which no worker has run."""
    git.discard_new_worktree(worktree, env)


def retire(worktree: Worktree, guests: Sequence[str], env: Mapping[str, str], *, discard: bool = False) -> Retired:
    """Remove it only if that loses nothing and no other worker is a guest in it, and say what became of it."""
    note = git.retire_worktree(worktree, guests, env)
    return Retired(not os.path.isdir(worktree.path), note)
