"""A board's branch and the history behind it. It writes only its own branch and its own refs.

Everything here blocks, raises `GitError`, and is safe to repeat after a kill.
"""

import functools
import os
import threading
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from agyd.core.environments import ProcessEnvironment
from agyd.git.runner import Git, GitError, root_of
from agyd.protocol.errors import BadInput
from agyd.system.environment import RUN_MARKER
from agyd.text import one_line

# No hook or habit of the user's may change what is committed, and what the ledger names must survive a power cut.
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=committed",
    "core.quotePath=false",
    "core.sparseCheckout=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "rerere.enabled=false",
    "submodule.recurse=false",
)
_ANONYMOUS = ("-c", "user.name=agyd", "-c", "user.email=agyd@localhost")
_NO_PUSH = "agyd-board-workers-do-not-push://"
listing_worktrees = threading.Lock()  # Git fails on meeting one that is half made or half removed.


class Tip(NamedTuple):
    commit: str | None
    checked_out_in: str


class Start(NamedTuple):
    """The user's checkout, as a board is run from it."""

    top: str
    head: str
    is_shallow: bool
    has_edits: bool  # To tracked files, apart from the plan.
    head_is: Literal["ahead", "level", "behind", "apart"]  # Of the board's branch. With no branch, it is ahead.


def top_of(folder: str, env: Mapping[str, str]) -> str | None:
    """The same folder for every worktree of a repository."""
    found = Git(folder, env).maybe("rev-parse", "--git-common-dir")
    return os.path.realpath(os.path.join(folder, found)).removesuffix("/.git") if found else None


def start_from(folder: str, env: Mapping[str, str], plan: str, branch: str) -> Start:
    here = Git(folder, env)
    try:
        head, tip = here("rev-parse", "--verify", "HEAD^{commit}"), here.commit(f"refs/heads/{branch}")
        has_more, lacks = not tip or here.commits([head], [tip], "-1"), tip and here.commits([tip], [head], "-1")
    except GitError as error:
        raise BadInput(
            f"a board starts from a commit, and {folder} has none ({one_line(str(error))}). "
            "Run it in a git repository, after committing."
        ) from None
    if here.commit(f"refs/heads/{(parent := branch.partition('/')[0])}"):
        raise BadInput(f"git cannot have {branch} beside a branch called {parent}. Rename that with `git branch -m`.")
    root = root_of(folder) or folder
    edits = Git(root, env).maybe("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no") or ""
    has_edits = any(os.path.join(root, entry[3:]) != plan for entry in edits.split("\0")[:-1])
    top = top_of(folder, env) or root
    is_shallow = here.maybe("rev-parse", "--is-shallow-repository") == "true"
    if has_more:
        return Start(top, head, is_shallow, has_edits, "apart" if lacks else "ahead")
    return Start(top, head, is_shallow, has_edits, "behind" if lacks else "level")


class Repository:
    def __init__(
        self, top: str, branch: str, marker: str, folder: Path, inherited: Callable[[], ProcessEnvironment]
    ) -> None:
        """`folder` has the board's worktrees, and `marker` goes in the environment of its commands."""
        self.top = top
        self._ref = f"refs/heads/{branch}"
        self._kept = f"refs/agyd/boards/{folder.name}"
        self._marker = marker
        self._folder = folder
        self._inherited = inherited

    def git(self, folder: str | None = None) -> Git:
        env, umask = self._inherited()
        # The ceiling keeps git out of a repository further up, should a worktree have lost its `.git`.
        env = {**env, RUN_MARKER: self._marker, "GIT_CEILING_DIRECTORIES": str(self._folder)}
        return Git(folder or self.top, env, tuple(word for each in _SETTINGS for word in ("-c", each)), umask)

    def committing(self, folder: str | None = None) -> Git:
        """In the user's name, if git knows one."""
        here = self.git(folder)
        return here if self._knows_the_user else replace(here, options=here.options + _ANONYMOUS)

    @functools.cached_property
    def _knows_the_user(self) -> bool:
        return all(self.git().maybe("var", f"GIT_{role}_IDENT") for role in ("AUTHOR", "COMMITTER"))

    @functools.cached_property
    def git_dir(self) -> Path:
        return Path(self.top, self.git()("rev-parse", "--git-common-dir"))

    def commit(self, tree: str, parents: list[str], message: str) -> str:
        return self.committing()("commit-tree", tree, *(f"-p{each}" for each in parents), input=message)

    def tip(self) -> Tip:
        with listing_worktrees:
            found = self.git()("for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", self._ref)
        ref, commit, path, *_ = [*found.split(" ", 2), "", ""]
        return Tip(commit, path) if ref == self._ref else Tip(None, "")

    def move_branch(self, old: str | None, new: str) -> bool:
        """Compare and swap. False if the branch is checked out, or is not at `old`, where None is for no branch."""
        if self.tip() != (old, ""):
            return False
        try:
            self.git()("update-ref", "-m", "agyd board", self._ref, new, old or "")
        except GitError:
            if self.tip().commit == old:
                raise
            return False
        return True

    def clear_locks(self) -> None:
        """Those that a power cut leaves on the board's own refs. Only while none of its git is running."""
        for lock in (self.git_dir / f"{self._ref}.lock", *(self.git_dir / self._kept).glob("*.lock")):
            lock.unlink(missing_ok=True)

    def keep(self, task: str, commit: str) -> None:
        """So that a task's work outlives its worktree."""
        self.git()("update-ref", f"{self._kept}/{task}", commit)

    def kept(self, task: str) -> str | None:
        return self.git().commit(f"{self._kept}/{task}")

    def let_go(self, task: str) -> None:
        self.git().maybe("update-ref", "-d", f"{self._kept}/{task}")

    def open_copy(self, *, is_sha256: bool) -> list[str]:
        """For a copy of another host's repository. Makes it if need be, and returns the commits that it keeps."""
        in_format = ["--object-format=sha256"] * is_sha256  # An older git lacks the option.
        self.git(str(self._folder))("init", "--quiet", "--bare", "--template=", *in_format, self.top)
        return self.git()("for-each-ref", "--format=%(objectname)", self._kept).split()

    def bundle(self, task: str, without: Collection[str], file: Path) -> bool:
        """Write a task's kept commit and its history, less what leads up to the others. False if nothing is left."""
        ref, known = f"{self._kept}/{task}", [each for each in without if self.git().commit(each)]
        if has_any := bool(self.git().commits([ref], known, "--max-count=1")):
            Path(f"{file}.lock").unlink(missing_ok=True)
            self.git()("bundle", "create", "--quiet", str(file), ref, *(f"^{each}" for each in known))
        return has_any

    def unbundle(self, file: Path) -> None:
        """It adds objects and no ref, and uses the file up."""
        try:
            self.git()("bundle", "unbundle", str(file))
        finally:
            file.unlink()

    def contains(self, commit: str, within: str) -> bool:
        """A commit that git has since collected as garbage is in no history."""
        is_outside = self.git().commits([commit], [within], "--max-count=1", "--ignore-missing")
        return not is_outside and self.git().commit(commit) is not None

    def has_landed(self, commit: str) -> bool:
        return (tip := self.tip().commit) is not None and self.contains(commit, tip)

    def outside(self, commits: Collection[str], tip: str) -> set[str]:
        """Those that are not in its history."""
        return set(self.git().commits(commits, [tip], "--ignore-missing")).intersection(commits)

    def base_of(self, work: str, tip: str) -> str:
        if base := self.git().maybe("merge-base", work, tip):
            return base
        raise GitError("its work has no history in common with the board's branch")

    def patch(self, base: str, work: str) -> str:
        """A large file counts as binary, so it is only named."""
        return self.git()("-c", "core.bigFileThreshold=1m", "diff-tree", "-r", "--patch", "--no-renames", base, work)

    def touched(self, base: str, work: str, patterns: Collection[str]) -> list[str]:
        """Each is tried in both of git's ways, so that `*.lock` and `**/x` match at any depth."""
        bare = [pattern.removeprefix("./").strip("/") for pattern in patterns]
        if not (specs := [f":({magic}){pattern}" for pattern in bare for magic in ("top", "top,glob")]):
            return []
        return self.git()("diff-tree", "-z", "-r", "--name-only", base, work, "--", *specs).split("\0")[:-1]

    def barring_pushes(self) -> ProcessEnvironment:
        """For a worker. A push to one of the repository's remotes fails, and its own tests can still push elsewhere."""
        env, umask = self._inherited()
        urls = (self.git().maybe("config", "-z", "--get-regexp", r"^remote\..*\.url$") or "").split("\0")[:-1]
        env, given = dict(env), env.get("GIT_CONFIG_COUNT", "")
        for n, entry in enumerate(urls, int(given) if given.isdecimal() else 0):
            env[f"GIT_CONFIG_KEY_{n}"] = f"url.{_NO_PUSH}.pushInsteadOf"
            env[f"GIT_CONFIG_VALUE_{n}"] = entry.partition("\n")[2]
            env["GIT_CONFIG_COUNT"] = str(n + 1)
        return ProcessEnvironment(env, umask)
