"""The branch `agyd/NAME` in the user's repository, which shows them the commits of a worker's clone."""

import re
from collections.abc import Sequence

from agyd.git.clones import Clone

_SAVED = "refs/agyd/saved"


class WorkerBranch:
    """The branch of one worktree. Its reflog names that worktree, since the branch's name may be used again."""

    def __init__(self, name: str, clone: Clone) -> None:
        self.name = name
        self.ref = f"refs/heads/{name}"
        self._clone = clone
        self._git = clone.source.git

    def made_for(self) -> str | None:
        """Return the label of the clone that the branch was made for."""
        reasons = self._git.maybe("reflog", "show", "--format=%gs", self.ref, "--") or ""
        return next(iter(re.findall(r"^agyd-[0-9a-f]{16}$", reasons, re.MULTILINE)), None)

    def tip(self) -> str | None:
        """Return its commit, or None if the branch is gone or is someone else's."""
        tip = self._git.commit(self.ref)
        if label := self.made_for():
            return tip if label == self._clone.label else None
        # Reflogs expire, and 0.1.0 wrote no label.
        return tip if self._clone.is_linked or tip == self._clone.record.published else None

    def move(self, old: str | None, new: str) -> None:
        """Move it from `old`, where None is for no branch. Raise `GitError` if it is anywhere else."""
        self._git("update-ref", "--create-reflog", "-m", self._clone.label, self.ref, new, old or "")

    def checked_out_in(self) -> str:
        return self._git("for-each-ref", "--format=%(worktreepath)", self.ref)

    def delete(self) -> bool:
        """Return whether it could be deleted, which it cannot while it is checked out."""
        return self._git.maybe("branch", "-D", self.name) is not None

    def save(self, commits: Sequence[str]) -> str:
        """Give a ref to those commits that no other branch leads to, and return a sentence that says so."""
        prefix = f"{_SAVED}/{self.name.removeprefix('agyd/')}"
        kept = self._git("rev-parse", f"--exclude={self.name}", "--branches", "--tags", "--remotes").split()
        strays = set(commits).intersection(self._git.commits(commits, kept))
        tips = self._git("merge-base", "--independent", *strays).split() if strays else []
        for tip in tips:
            self._git("update-ref", f"{prefix}/{tip[:12]}", tip)
        if len(tips) > 1:
            return f" Commits that are on no branch are saved under {prefix}/."
        return f" Commits that are on no branch are saved as {prefix}/{tips[0][:12]}." if tips else ""

    def about_what_is_left(self) -> str:
        """Return a sentence on the branch, if it is still there."""
        if not self._git.commit(self.ref):
            return ""
        checkout = self.checked_out_in()
        return f" The branch {self.name} was left as it is{f', checked out in {checkout}' if checkout else ''}."
