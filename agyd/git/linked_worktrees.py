"""The linked worktrees that releases before 0.3.0 made. Each has a git folder of its own in the user's repository."""

import contextlib
import os
import shutil
from pathlib import Path

import msgspec

from agyd.git.records import Baseline
from agyd.git.runner import Git

_BASELINE = "agyd-baseline.json"
_NOT_COPIED = ("gitdir", "commondir", _BASELINE)


def git_dir_of(worktree: Path, repository: Path) -> Path | None:
    """Return the git folder that `repository` keeps for the worktree, unless it has become a clone."""
    return None if (worktree / ".git").is_dir() else _registered(worktree, repository)


def _registered(worktree: Path, repository: Path) -> Path | None:
    for pointer in repository.glob("worktrees/*/gitdir"):
        with contextlib.suppress(FileNotFoundError):  # Another worktree's, being removed.
            checkout = (pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")).parent
            if checkout.resolve() == worktree.resolve():
                return pointer.parent
    return None


def baseline_in(git_dir: Path) -> Baseline:
    try:
        return msgspec.json.decode((git_dir / _BASELINE).read_bytes(), type=Baseline)
    except (FileNotFoundError, msgspec.DecodeError):
        return Baseline()


def unregister(worktree: Path, repository: Path) -> None:
    if git_dir := _registered(worktree, repository):
        shutil.rmtree(git_dir)


def draft_of(worktree: Path) -> Path:
    """Return the folder in which the worktree's new `.git` is put together."""
    return worktree.with_name(f".{worktree.name}.draft")


def copy_state(old: Path, new: Path, git: Git) -> None:
    """Copy the worktree's HEAD, index, unfinished merge and submodules into the git folder that will be its own."""
    shutil.copytree(old, new, ignore=lambda folder, _: _NOT_COPIED if folder == str(old) else (), dirs_exist_ok=True)
    for config in (new / "modules").rglob("config"):
        if config.is_file() and (relative := git.maybe("config", "--file", str(config), "core.worktree")):
            checkout = os.path.normpath(old / config.parent.relative_to(new) / relative)
            git("config", "--file", str(config), "core.worktree", checkout)


def finish_taking_up(worktree: Path, repository: Path) -> None:
    """Put the draft in place, once the worktree's `.git` file is gone, and drop what the user's repository kept."""
    draft, git_dir = draft_of(worktree), worktree / ".git"
    if not draft.exists():
        return
    if not os.path.lexists(git_dir):
        (draft / ".git").rename(git_dir)
    if old := _registered(worktree, repository):
        for link in filter(Path.is_file, worktree.rglob(".git")):  # Each is a submodule's.
            target = (link.parent / link.read_text().removeprefix("gitdir: ").strip()).resolve()
            if target.is_relative_to(old):
                link.write_text(f"gitdir: {git_dir / target.relative_to(old)}\n")
        shutil.rmtree(old)
    shutil.rmtree(draft)
