"""The user's pre-commit hook, and a clone made ready for it as `git commit` would find one.

The hook is copied from the user's checkout to the same place in the clone. So no task can change the hook that judges
it, and a hook that finds the project by its own path finds the clone. Everything here blocks, and may raise `GitError`.
"""

import os
import shutil
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import NamedTuple

from agyd.git import index
from agyd.git.repository import Repository
from agyd.git.runner import GitError

_NAME = "pre-commit"
_OWN_HOOKS = Path(".git/hooks")
_SHARED_HOOKS = Path(".git/agyd-hooks")  # For those that serve all the user's repositories, and may call its own.
# The hooks that these tools install only read such a file, which says what is to run.
_SETTINGS_OF_TOOLS = (".pre-commit-config.yaml", "lefthook.yml", ".lefthook.yml", ".husky/pre-commit")


class Hook(NamedTuple):
    """A pre-commit hook, with the files that belong to it."""

    program: Path  # From the top of a clone.
    files: dict[Path, Path]  # For each place in a clone, the user's file that goes there.


def find(repository: Repository, folder: Path) -> Hook | None:
    """Return the hook that git would run from this folder of hooks, if there is one."""
    program, top = folder / _NAME, Path(repository.top)
    if not (program.is_file() and os.access(program, os.X_OK)):
        return None

    def is_in_checkout(path: Path) -> bool:
        return path.is_relative_to(top) and not path.is_relative_to(repository.git_dir)

    if is_in_checkout(folder):
        place = folder.relative_to(top)
    else:
        place = _OWN_HOOKS if folder == repository.git_dir / "hooks" else _SHARED_HOOKS
    is_only_for_hooks = any(word in f"{folder.parent.name}/{folder.name}".lower() for word in ("hook", "husky"))
    files = {place / each.relative_to(folder): each for each in (_files_in(folder) if is_only_for_hooks else [program])}
    files |= {Path(name): top / name for name in _SETTINGS_OF_TOOLS if (top / name).is_file()}
    if is_in_checkout(script := program.resolve()):  # It may be a link to a script that needs what lies beside it.
        return Hook(script.relative_to(top), files | {script.relative_to(top): script})
    return Hook(place / _NAME, files)


def _files_in(folder: Path) -> Iterator[Path]:
    return (each for each in folder.rglob("*") if each.is_file() and each.suffix != ".sample")


class StagedChange:
    """A clone in which the change from `parent` to `commit` is staged, and the hook is in its place."""

    def __init__(self, repository: Repository, folder: str, hook: Hook, parent: str, commit: str) -> None:
        self._clone = repository.clone(Path(folder))
        self._hook = hook
        self._parent = parent
        self._commit = commit
        self._own = {each.path for each in repository.differences(parent, commit)}

    def check_out(self, branch: str, *, is_checked_out: bool) -> None:
        """Check the commit out on a branch, which some hooks need, and copy the hook in."""
        if not is_checked_out:
            self._clone.create(self._commit)
        self._clone.git("checkout", "--quiet", "-B", branch)
        for place, file in self._hook.files.items():
            try:
                _copy(file, self._clone.path, place)
            except OSError as error:
                raise GitError(f"cannot copy {file}: {error.strerror}") from None
        self._clone.git("add", "--update")

    def stage(self) -> tuple[str, set[str]]:
        """Undo the set-up's edits and stage the change. Return the staged tree, and the paths that are not its own."""
        git = self._clone.git
        index.write_files(git, index.status(git).modified)
        foreign = {*index.status(git).committed, *map(str, self._hook.files)}
        git("reset", "--quiet", "--soft", self._parent)
        return git("write-tree"), foreign

    def stage_edits(self) -> str:
        """Stage what the hook has done to the change's own files, as its user would, and return the staged tree."""
        git = self._clone.git
        index.stage_files(git, self._own.intersection(index.status(git).modified))
        return git("write-tree")

    def tree_with_edits(self, before: str, after: str, foreign: Collection[str]) -> str | None:
        """Return the commit's tree with what was staged between two trees, or None if that changes nothing."""
        git = self._clone.git
        changes = index.differences(git, "diff-tree", before, after) if after != before else {}
        if not (edits := {path: change.new for path, change in changes.items() if path not in foreign}):
            return None
        git("read-tree", self._commit)
        index.set_entries(git, edits)
        self._clone.export([tree := git("write-tree")])
        return tree


def _copy(file: Path, top: Path, place: Path) -> None:
    """Copy a file into a clone in which nothing is running, without following any link that its commit has."""
    for folder in (top / each for each in reversed(place.parents[:-1])):
        if folder.is_symlink() or folder.is_file():
            folder.unlink()
        folder.mkdir(exist_ok=True)
    target = top / place
    if target.is_dir() and not target.is_symlink():
        shutil.rmtree(target)
    target.unlink(missing_ok=True)
    shutil.copy(file, target)
