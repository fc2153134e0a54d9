"""A board's throwaway worktrees: those of its reviewers, and those in which it builds and tests what is to land.

Everything here raises `GitError`, and is safe to repeat after a kill.
"""

import os
from pathlib import Path
from typing import NamedTuple

from agyd.git import byproducts, index, merges, obstacles
from agyd.git.clones import Clone
from agyd.git.repository import Repository
from agyd.git.runner import GitRefused, WorkerGit, readable

MERGE = ("merge", "--quiet", "--no-ff", "--no-commit", "--no-verify-signatures", "--no-autostash", "--strategy=ort")


class Merged(NamedTuple):
    commit: str | None  # None if there are conflicts, or nothing would change.
    conflicts: list[str]


class Checkout:
    """One of a board's worktrees: a private clone with a detached HEAD."""

    def __init__(self, repository: Repository, path: Path) -> None:
        self.path = str(path)
        self._repository = repository

    def _open(self) -> Clone:
        """Return the clone, with the board's present environment and limits."""
        return self._repository.clone(Path(self.path))

    def exists(self) -> bool:
        return os.path.isdir(self.path)

    def replace_with(self, commit: str) -> None:
        """Make a fresh clone of the commit here. Only for a folder that holds nobody's work.

        Nothing is reused: files that an earlier commit left would miss a new rule in .gitattributes, and whatever ran
        here may have changed git's settings.
        """
        self._open().create(commit)

    def make_safe_to_visit(self) -> None:
        self._open().make_safe_to_visit()

    def remove(self) -> None:
        self._open().remove()


class GateWorktree(Checkout):
    """A worktree in which the merge queue builds and tests one candidate."""

    def build(self, parent: str, work: str, message: str, *, task: str, merged: str | None = None) -> Merged:
        """Make one commit on `parent` that adds the task's work. A commit that it has `merged` is its second parent."""
        built = self._apply(parent, self._repository.base_of(work, parent, task), work, message)
        if built.conflicts or merged is None:
            return built
        return Merged(self._repository.commit(f"{built.commit or parent}^{{tree}}", [parent, merged], message), [])

    def merge(self, ours: str, theirs: str, message: str) -> tuple[str, list[str]]:
        """Return git's own merge of two commits, and the paths in conflict, which it has with their markers."""
        git, clone = self._repository.git(), self._clone_for_merging(ours, theirs)
        copied = merges.latest_copied(git, theirs, ours)
        if conflicts := run_merge(clone.git, *MERGE, merges.as_merged(git, theirs, copied) if copied else theirs):
            index.stage_files(clone.git, conflicts, "--add", "--remove")
        clone.export([tree := clone.git("write-tree")])
        return self._repository.commit(tree, [ours, theirs], message), list(map(readable, conflicts))

    def _clone_for_merging(self, ours: str, theirs: str) -> Clone:
        clone = self._open()
        clone.create(ours)
        clone.source.download_files_of(theirs)
        for path in index.falsely_modified(clone.git, index.status(clone.git)):
            Path(self.path, path).unlink()  # It could bar the merge, which a missing file does not.
        return clone

    def build_revert(self, parent: str, commits: list[str], message: str) -> Merged:
        """Make one commit on `parent` that undoes all of the commits, which are given oldest first."""
        undone = parent
        for commit in reversed(commits):
            merged = self._apply(undone, commit, f"{commit}^", message)
            if merged.conflicts:
                return merged
            undone = merged.commit or undone
        return self._apply(parent, parent, undone, message)

    def _apply(self, parent: str, base: str, changed: str, message: str) -> Merged:
        """Make one commit on `parent` that has the change from `base` to `changed`."""
        repository = self._repository
        tree = repository.merge_whole_files(base, parent, changed)
        if tree is None:
            # With `base` as its only parent, the change brings nothing else that is in its history.
            change = repository.commit(f"{changed}^{{tree}}", [base], message)
            clone = self._clone_for_merging(parent, change)
            if conflicts := run_merge(clone.git, "cherry-pick", "--no-commit", change):
                return Merged(None, list(map(readable, conflicts)))
            clone.export([tree := clone.git("write-tree")])
        if tree == repository.git()("rev-parse", f"{parent}^{{tree}}"):
            return Merged(None, [])
        return Merged(repository.commit(tree, [parent], message), [])

    def obstacle(self, changes: list[index.Difference]) -> obstacles.Obstacle | None:
        """Return what is wrong with these changes, whose commit has just been checked out here."""
        return obstacles.in_fresh_clone(self._open(), changes, self._repository.folder)

    def undo_edits(self, commit: str) -> None:
        """Put back every tracked file. What one command has built may serve the next."""
        self._open().git("checkout", "--quiet", "--force", "--detach", commit)

    def list_byproducts(self) -> list[str]:
        """List the byproducts of the commands that have run here."""
        ignored = self._open().git.fields("ls-files", "--others", "--ignored", "--exclude-standard", "--directory")
        return sorted({each for path in ignored for each in byproducts.at(Path(self.path), path)})


def run_merge(git: WorkerGit, *command: str) -> list[str]:
    """Run a command that merges, and return the paths that git leaves in conflict."""
    try:
        git(*command)
    except GitRefused:
        if not (paths := git.fields("diff-files", "--name-only", "--diff-filter=U")):
            raise
        return sorted(set(paths))
    return []
