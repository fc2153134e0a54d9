"""A board's branch and refs in the user's repository. The board writes nothing else there.

Everything here raises `GitError`, and is safe to repeat after a kill.
"""

import contextlib
import functools
import os
import shutil
import tempfile
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Literal, NamedTuple

from agyd.core.environments import ProcessEnvironment
from agyd.git import bases, index, inheritance, merges, records
from agyd.git.bases import BaseBranch
from agyd.git.clones import Clone
from agyd.git.runner import (
    ANONYMOUS,
    PATIENCE,
    Git,
    GitError,
    GitRefused,
    WorkerGit,
    readable,
    require_recent_git,
    root_of,
)
from agyd.git.source import Source, common_git_dir
from agyd.protocol.confinement import Confinement
from agyd.protocol.errors import BadInput
from agyd.system.environment import RUN_MARKER, without_forge_tokens
from agyd.text import one_line

# No hook or habit of the user's may change what is committed, and what the ledger names must survive a power cut.
_SETTINGS = (
    "core.hooksPath=/dev/null",
    "core.fsmonitor=false",
    "core.fsync=committed",
    "core.quotePath=false",
    "core.splitIndex=false",
    "gc.auto=0",
    "maintenance.auto=false",
    "rerere.enabled=false",
    "submodule.recurse=false",
)
_SHORTEST_TIMEOUT = 5  # Seconds. A plan's limit may suit its gate, and still be too short for any checkout.
_LONGEST_PATCH_LINE = 10_000  # Bytes.
_MOST_PATCH_BYTES = 1 << 20


class Tip(NamedTuple):
    commit: str | None
    checked_out_in: str


class Start(NamedTuple):
    """The state of the user's checkout when a board is run from it."""

    top: str
    head: str  # The user's HEAD or, if the plan names a base, where that is.
    is_shallow: bool
    has_edits: bool  # To tracked files, apart from the plan.
    head_is: Literal["ahead", "level", "behind", "apart"]  # Of the board's branch. With no branch, it is ahead.
    head_branch: BaseBranch | None  # The branch that `head` is the tip of.
    has_branch: bool  # Whether the board's branch exists.


def top_of(folder: str, env: Mapping[str, str]) -> str | None:
    """Return the folder by which a repository is known. It is the same for each of its linked worktrees."""
    try:
        return str(common_git_dir(Git(folder, env))).removesuffix("/.git")
    except GitError:
        return None


def committed_files(folder: str, env: Mapping[str, str]) -> list[str] | None:
    """List the files of HEAD from the top folder, or return None if the folder has no commit."""
    listing = Git(folder, env).maybe("ls-tree", "-r", "-z", "--name-only", "--full-tree", "HEAD")
    return None if listing is None else listing.split("\0")[:-1]


def start_from(folder: str, env: Mapping[str, str], plan: str, branch: str, base: str | None, resumes: bool) -> Start:
    """Describe the checkout that a board is run from, or raise an error that says why none can be.

    `base` is the plan's. If the board `resumes` on its branch, the merge queue looks at that base, and this does not.
    """
    require_recent_git(env)
    here = Git(folder, env)
    try:
        is_shallow = here("rev-parse", "--is-shallow-repository") == "true"
    except GitError as error:
        remedy = "Correct that." if root_of(folder) else "Run it in a git repository, after committing."
        raise BadInput(
            f"a board starts from a commit, and git cannot read {folder} ({one_line(str(error), 500)}). {remedy}"
        ) from None
    if (head := here.commit("HEAD")) is None:
        raise BadInput(f"a board starts from a commit, and {folder} has none. Commit something first.")
    if here.commit(f"refs/heads/{(parent := branch.partition('/')[0])}"):
        raise BadInput(f"git cannot have {branch} beside a branch called {parent}. Rename that with `git branch -m`.")
    root, tip = root_of(folder) or folder, here.commit(f"refs/heads/{branch}")
    edits = here.at(root).maybe("status", "--porcelain", "-z", "--no-renames", "--untracked-files=no") or ""
    has_edits = any(os.path.join(root, entry[3:]) != plan for entry in edits.split("\0")[:-1])
    top = top_of(folder, env) or root
    head_branch = bases.named(here, base) if base else bases.checked_out(here)
    if head_branch == BaseBranch(branch):
        if base:
            raise BadInput(f"`base` cannot be the board's own branch, {branch}. Name the branch that gets its work.")
        head_branch = None
    if base and head_branch:
        head = tip if resumes and tip else _first_look(here, head_branch)
    has_more, lacks = not (tip and here.contains(head, tip)), tip and not _has_work_of(here, tip, head)
    if has_more:
        return Start(top, head, is_shallow, has_edits, "apart" if lacks else "ahead", head_branch, bool(tip))
    return Start(top, head, is_shallow, has_edits, "behind" if lacks else "level", head_branch, bool(tip))


def _first_look(git: Git, base: BaseBranch) -> str:
    try:
        return bases.latest(git, base)
    except bases.BaseMissing as error:
        raise BadInput(f"the plan's base, {base.name}, {error}. Put that right, or correct `base`.") from None


def _has_work_of(git: Git, tip: str, other: str) -> bool:
    return git.contains(tip, other) or merges.has_changes_of(git, other, tip)


class Repository:
    """The user's repository as one board uses it, or another host's copy of it.

    Beside the branch, each task that has not landed has two refs. Its work ref holds all that its author has done. Its
    base ref holds all of the branch that its author has been given, so that none of that passes for the author's own.
    One more ref keeps the commits that reached the base by a rebase or a squash, which tasks' records still name.
    """

    def __init__(
        self,
        top: str,
        branch: str,
        marker: str,
        folder: Path,
        inherited: Callable[[], ProcessEnvironment],
        timeout: Callable[[], float] = lambda: PATIENCE,
        confinement_of: Callable[[str], Confinement | None] = lambda folder: None,
    ) -> None:
        """`folder` has the board's worktrees. `marker` and `timeout` are for each command that is run."""
        self.top = top
        self.folder = folder
        self._ref = f"refs/heads/{branch}"
        self._works = f"refs/agyd/boards/{folder.name}"
        self._bases = f"refs/agyd/bases/{folder.name}"
        self._merged = f"refs/agyd/merged/{folder.name}"
        self._marker = marker
        self._inherited = inherited
        self._timeout = timeout
        self._known_source: tuple[object, Source] | None = None
        self.confinement_of = confinement_of

    def _runner(self) -> Git:
        env, umask = self._inherited()
        timeout = min(max(self._timeout(), _SHORTEST_TIMEOUT), PATIENCE)
        return Git(self.top, {**env, RUN_MARKER: self._marker}, umask=umask, timeout=timeout).configured(*_SETTINGS)

    def git(self) -> Git:
        """Return git in the repository itself. It names a bare one, which `safe.bareRepository` may require."""
        git = replace(self._runner(), timeout=PATIENCE)
        return git if Path(self.top, ".git").exists() else git.inside(Path(self.top))

    @functools.cached_property
    def _identity(self) -> tuple[str, ...]:
        """The settings that commit in agyd's name, if git knows none for the user."""
        knows_the_user = all(self.git().maybe("var", f"GIT_{role}_IDENT") for role in ("AUTHOR", "COMMITTER"))
        return () if knows_the_user else ANONYMOUS

    @functools.cached_property
    def git_dir(self) -> Path:
        return common_git_dir(self.git())

    def hooks_folder(self) -> Path:
        """Return the folder from which the user's own git runs hooks."""
        named = self.git().maybe("config", "-z", "--show-scope", "--type=path", "--get-all", "core.hooksPath") or ""
        fields = named.split("\0")[:-1]
        own = [path for scope, path in zip(fields[::2], fields[1::2], strict=True) if scope != "command"]
        return Path(os.path.normpath(Path(self.top, own[-1]))) if own else self.git_dir / "hooks"

    def _source(self) -> Source:
        """Return the repository as a lender of objects. Its settings are read again only when they have changed."""
        runner, files = self._runner(), (self.git_dir / name for name in ("config", "config.worktree"))
        key = runner, [file.read_bytes() for file in files if file.exists()]
        if self._known_source is None or self._known_source[0] != key:
            self._known_source = key, Source(runner, self.git_dir, Path(self.top))
        return self._known_source[1]

    def clone(self, path: Path) -> Clone:
        """Return the board's clone at that path, which need not exist yet."""
        user = self._runner().configured(*self._identity)
        env = without_forge_tokens(user.env)  # The author's filters run in this git.
        git = WorkerGit(
            str(path), env, user.options, user.umask, user.timeout, confinement=self.confinement_of(str(path))
        )
        return Clone(git, self._source(), may_push=False)

    def clear_folder(self) -> None:
        """Remove the folder of a board that is gone, apart from worktrees that were kept and are still there."""
        self.git().maybe("update-ref", "-d", self._merged)
        for kind in self.folder.glob("*/"):
            with contextlib.suppress(GitError, OSError):
                for path in records.clones_in(kind):
                    if not path.exists():
                        self.clone(path).remove()
                if not any(each.is_dir() for each in kind.iterdir()):
                    shutil.rmtree(kind)
        with contextlib.suppress(OSError):
            self.folder.rmdir()

    def barring_pushes(self) -> ProcessEnvironment:
        """Return the environment for a worker. It has no forge's token, and not even a submodule can push."""
        env, umask = self._inherited()
        return ProcessEnvironment(inheritance.barring_pushes(without_forge_tokens(env), self.folder), umask)

    def commit(self, tree: str, parents: list[str], message: str) -> str:
        git = self.git().configured(*self._identity)
        return git("commit-tree", "--no-gpg-sign", tree, *(f"-p{each}" for each in parents), input=message)

    def tip(self) -> Tip:
        found = self.git()("for-each-ref", "--format=%(refname) %(objectname) %(worktreepath)", self._ref)
        ref, commit, path, *_ = [*found.split(" ", 2), "", ""]
        return Tip(commit, path) if ref == self._ref else Tip(None, "")

    def move_branch(self, old: str | None, new: str) -> bool:
        """Move the branch, unless it is checked out or is not at `old`, where None is for no branch."""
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
        """Remove the locks that a power cut leaves on the board's refs. Call it only while none of its git runs."""
        for ref in (self._ref, self._merged):
            (self.git_dir / f"{ref}.lock").unlink(missing_ok=True)
        for refs in (self._works, self._bases):
            for lock in (self.git_dir / refs).glob("*.lock"):
                lock.unlink(missing_ok=True)

    def work_ref(self, task: str) -> str:
        return f"{self._works}/{task}"

    def keep(self, task: str, commit: str) -> None:
        """Set a task's work ref, so that its work outlives its worktree."""
        self.git()("update-ref", self.work_ref(task), commit)

    def kept(self, task: str) -> str | None:
        """Return the commit of a task's work ref, if it has one."""
        return self.git().commit(self.work_ref(task))

    def set_base(self, task: str, commit: str) -> None:
        self.git()("update-ref", f"{self._bases}/{task}", commit)

    def delete_task_refs(self, task: str) -> None:
        git = self.git().configured("core.packedRefsTimeout=10000")
        git("update-ref", "--stdin", input=f"delete {self.work_ref(task)}\ndelete {self._bases}/{task}\n")

    def open_copy(self, *, is_sha256: bool) -> list[str]:
        """Make the copy of another host's repository if need be, and return the commits that it keeps."""
        in_format = f"--object-format={'sha256' if is_sha256 else 'sha1'}"
        self._runner().at(self.folder)("init", "--quiet", "--bare", "--template=", in_format, self.top)
        return self.git()("for-each-ref", "--format=%(objectname)", self._works).split()

    def bundle(self, task: str, without: Collection[str], file: Path) -> bool:
        """Write a task's kept commit and its history, less what leads up to the others. False if nothing is left."""
        ref, known = self.work_ref(task), [each for each in without if self.git().commit(each)]
        if has_any := bool(self.git().commits([ref], known, "--max-count=1")):
            Path(f"{file}.lock").unlink(missing_ok=True)
            self.git()("bundle", "create", "--quiet", str(file), ref, *(f"^{each}" for each in known), "--")
        return has_any

    def unbundle(self, file: Path) -> None:
        """Add a bundle's objects, and delete the file. No ref is made. A try that is cut short leaves the file."""
        self.git()("bundle", "unbundle", str(file))
        file.unlink()

    def contains(self, commit: str, within: str) -> bool:
        return self.git().contains(commit, within)

    def has_landed(self, commit: str) -> bool:
        return (tip := self.tip().commit) is not None and self.contains(commit, tip)

    def outside(self, commits: Collection[str], tip: str) -> set[str]:
        """Return those of the commits that are not in the history of `tip`, and were not rebased or squashed either."""
        return set(self.git().commits(commits, [tip, self._merged], "--ignore-missing")).intersection(commits)

    def not_copied(self, commits: Collection[str], tip: str) -> set[str]:
        """Return those of the commits that are `outside` the history of `tip`, and of which it has no copy either."""
        if not (outside := self.outside(commits, tip)):
            return outside
        git = self.git()
        latest = git.commits(outside, [tip], "--topo-order", "--max-count=1")[0]
        if merges.has_changes_of(git, tip, latest):
            return outside.difference(git.commits([latest], [tip]))
        marked = git.commits([], [], "--cherry-mark", "--right-only", f"{tip}...{latest}")
        return outside.difference(each[1:] for each in marked if each.startswith("="))

    def has_work_of(self, tip: str, other: str) -> bool:
        """Return whether all the work up to `tip` has reached the other commit, by a merge, a rebase or a squash."""
        return _has_work_of(self.git(), tip, other)

    def remember_merged(self, tip: str, successor: str) -> None:
        """Keep the commits up to `tip`, before the branch moves to a `successor` that has only copies of them."""
        if not self.contains(tip, successor):
            if earlier := self.git().commit(self._merged):
                tip = self.commit(f"{tip}^{{tree}}", [tip, earlier], "Keep what a board's base has copied\n")
            self.git()("update-ref", self._merged, tip)

    def base_of(self, work: str, tip: str, task: str = "") -> str:
        """Return the commit from which a task's own change is measured."""
        given = self.git().maybe("merge-base", work, tip, f"{self._bases}/{task}")
        if base := given or self.git().maybe("merge-base", work, tip):  # A task that 0.2.0 began has no base ref.
            return base
        raise GitError("its work has no history in common with the board's branch")

    def as_successor(self, tip: str, task: str) -> str:
        """Return a commit with the files of `tip`, and with all that the task was given in its history.

        That is `tip` itself, unless someone has taken commits off the branch. Merging it takes those out of the task.
        """
        given = self.git().commit(f"{self._bases}/{task}")
        if given is None or self.contains(given, tip):
            return tip
        trees = self.git()("rev-parse", f"{given}^{{tree}}", f"{tip}^{{tree}}").split()
        if trees[0] == trees[1] and self.contains(tip, given):
            return given
        return self.commit(f"{tip}^{{tree}}", [tip, given], "Follow the board's branch, which was rewritten\n")

    @contextlib.contextmanager
    def scratch_index(self) -> Iterator[Git]:
        """Yield git with an empty index of its own, in which to build a tree."""
        with tempfile.TemporaryDirectory(prefix="agyd-index-") as folder:
            yield replace(self.git(), index=Path(folder, "index")).configured("core.sparseCheckout=false")

    def merge_whole_files(self, base: str, ours: str, theirs: str) -> str | None:
        """Return the merged tree, if no file was deleted and none changed on both sides. This needs no checkout."""
        if base == ours:
            return self.git()("rev-parse", f"{theirs}^{{tree}}")
        if self._source().promisor:  # git would download every file of the tree.
            return None
        with self.scratch_index() as git:
            try:
                git("read-tree", "-i", "-m", "--trivial", base, ours, theirs)
                return git("write-tree")
            except GitRefused:
                return None

    def differences(self, base: str, work: str) -> list[index.Difference]:
        """List the paths at which two commits differ."""
        return list(index.differences(self.git(), "diff-tree", base, work).values()) if work != base else []

    def line_counts(self, base: str, work: str) -> list[tuple[str, int, int]]:
        """List each path that differs between two commits, with the lines added and removed. A binary file has none."""
        git = self.git().configured("core.bigFileThreshold=16m")
        entries = (
            each.split("\t", 2) for each in git.fields("diff-tree", "-r", "--numstat", "--no-renames", base, work)
        )
        return [
            (readable(path), int(added.replace("-", "0")), int(removed.replace("-", "0")))
            for added, removed, path in entries
        ]

    def commits_after(self, start: str, tip: str) -> list[str]:
        """List the commits by which the branch went from `start` to `tip`, oldest first."""
        return self.git().commits([tip], [start], "--first-parent", "--reverse", "--ignore-missing")

    def patch_lines(self, base: str, work: str) -> Iterator[str]:
        """Yield the lines of a patch without their ends, in bounded memory.

        A large file counts as binary, so it is only named, and a very long line is cut short.
        """
        git = self.git().configured("core.bigFileThreshold=1m")
        with git.stream("diff-tree", "-r", "--patch", "--no-renames", base, work) as patch:
            starts_a_line = True
            while piece := patch.readline(_LONGEST_PATCH_LINE):
                if starts_a_line:
                    yield piece.removesuffix(b"\n").decode(errors="backslashreplace")
                starts_a_line = piece.endswith(b"\n")

    def patch(self, base: str, work: str, limit: int = _MOST_PATCH_BYTES) -> str:
        """Return a patch, up to the line that takes it past `limit` bytes."""
        lines, size = [], 0
        for line in self.patch_lines(base, work):
            lines.append(line)
            if (size := size + len(line) + 1) > limit:
                break
        return "\n".join(lines)
