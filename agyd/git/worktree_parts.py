"""The parts of one worktree: its folder, its own git folder, its branch and the programs that made it."""

import contextlib
import hashlib
import os
import re
import shutil
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

from agyd.git.runner import PATIENCE, Git, Worktree, current_branch
from agyd.system import os_api, programs
from agyd.system.environment import OWNER_MARKER, unpack

MARKER = "AGYD_WORKTREE"  # On all that runs to make one, so that it can be found after a crash.
_SAVED = "refs/agyd/saved"


class WorktreeParts:
    """A worktree as it is now, whichever of its parts are still there."""

    def __init__(self, worktree: Worktree, env: Mapping[str, str]) -> None:
        self.worktree, self.env = worktree, env
        self.path, self.branch, self.ref = Path(worktree.path), worktree.branch, f"refs/heads/{worktree.branch}"
        self.mark = f"agyd-{hashlib.sha256(os.fsencode(worktree.path)).hexdigest()[:16]}"
        git_dir = worktree.git_dir or Git(worktree.repository, env).maybe("rev-parse", "--git-common-dir")
        self._git_dir = Path(worktree.repository) / (git_dir or ".git")
        self.shared = Git.inside(self._git_dir, env)

    def own_git_dir(self) -> Path | None:
        """Where git keeps its HEAD, index and submodules."""
        for pointer in self._git_dir.glob("worktrees/*/gitdir"):
            with contextlib.suppress(FileNotFoundError):  # Another worktree's, being removed.
                checkout = (pointer.parent / os.fsdecode(pointer.read_bytes()).removesuffix("\n")).parent
                if checkout.resolve() == self.path.resolve():
                    return pointer.parent
        return None

    def branch_mark(self) -> str | None:
        """Which worktree the branch was made for. Its name may since have been used again."""
        reasons = self.shared.maybe("reflog", "show", "--format=%gs", self.ref, "--") or ""
        return next(iter(re.findall(r"^agyd-[0-9a-f]{16}$", reasons, re.MULTILINE)), None)

    def branch_tip(self) -> str | None:
        """None if the branch is gone, or is not ours."""
        if mark := self.branch_mark():
            ours = mark == self.mark
        else:  # 0.1.0 left no mark, and reflogs expire.
            ours = self.worktree.base is None or self.own_git_dir() is not None
        return self.shared.commit(self.ref) if ours else None

    def save(self, commits: Sequence[str], doomed: str | None = None) -> str:
        """Gives a ref to those that no branch but `doomed` leads to, and returns a sentence that says so."""
        prefix = f"{_SAVED}/{self.branch.removeprefix('agyd/')}"
        others = [f"--exclude={doomed}"] if doomed else []
        kept = self.shared("rev-parse", *others, "--branches", "--tags", "--remotes").split()
        strays = set(commits).intersection(self.shared.commits(commits, kept))
        tips = self.shared("merge-base", "--independent", *strays).split() if strays else []
        for tip in tips:
            self.shared("update-ref", f"{prefix}/{tip[:12]}", tip)
        if len(tips) > 1:
            return f" Commits that are on no branch are saved under {prefix}/."
        return f" Commits that are on no branch are saved as {prefix}/{tips[0][:12]}." if tips else ""

    def delete_folders(self) -> None:
        """Not by `git worktree remove`, which refuses one that is half made or has submodules."""
        os_api.end_all(self._started_by_create)
        own, aside = self.own_git_dir(), self.path.with_name(f"{self.path.name}.removing")
        if self.path.exists():
            self.path.rename(aside)  # So that what a crash leaves of it does not pass for work.
        if own:
            shutil.rmtree(own)
        if aside.exists():
            programs.run_blocking(["chmod", "-R", "u+rwX", str(aside)], self.env, PATIENCE)
            shutil.rmtree(aside)

    def _started_by_create(self) -> list[os_api.Process]:
        marked = (each for each in os_api.processes() if os_api.has_variable(each.pid, MARKER, self.mark))
        return [each for each in marked if OWNER_MARKER not in unpack(os_api.environment(each.pid))]

    def whereabouts(self) -> str:
        if not self.path.exists():
            return f"{self.worktree.repository}; its worktree is gone"
        if not (self.path / ".git").exists() or not Git(str(self.path), self.env).maybe("rev-parse", "--git-dir"):
            return str(self.path)
        branch = current_branch(str(self.path), self.env)
        return f"{self.path}, on {f'branch {branch}' if branch else 'a detached HEAD'}"

    def about_branch_left(self) -> str:
        if not self.shared.commit(self.ref):
            return ""
        user = self.shared("for-each-ref", "--format=%(worktreepath)", self.ref)
        return f" The branch {self.branch} was left as it is{f', checked out in {user}' if user else ''}."

    def about_stashes(self, branches: Iterable[str]) -> str:
        """They belong to the repository, so they outlast the worktree, but are easily forgotten."""
        made_on = re.findall(r"^(?:WIP on|On) (\S+):", self.shared.maybe("stash", "list", "--format=%gs") or "", re.M)
        return " What it stashed is still in `git stash list`." if set(made_on) & set(branches) else ""
