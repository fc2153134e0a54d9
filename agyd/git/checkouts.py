"""A board's worktrees. Each has a detached HEAD, so that no branch of the user's is made or moved.

Everything here blocks, raises `GitError`, and is safe to repeat after a kill.
"""

import contextlib
import hashlib
import os
import stat
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import msgspec

from agyd.git import submodules, unsaved
from agyd.git.repository import Repository, listing_worktrees
from agyd.git.runner import GitError, Worktree
from agyd.git.unsaved import Baseline
from agyd.git.worktree_parts import WorktreeParts
from agyd.system.files import write_atomically

_MERGE = ("merge", "--quiet", "--no-commit", "--no-verify-signatures", "--no-autostash", "--strategy=recursive")
_BASELINE = "agyd-baseline.json"
_BYTECODE = ":(glob)**/__pycache__/**"  # The one common cache that does not tell git to ignore it.


class Merged(NamedTuple):
    commit: str | None  # None if there are conflicts, or nothing would change.
    conflicts: list[str]


class Checkout:
    def __init__(self, repository: Repository, path: Path) -> None:
        self.path = str(path)
        self._repository = repository

    def _git(self, *arguments: str, input: str = "") -> str:
        return self._repository.committing(self.path)(*arguments, input=input)

    def _paths(self, command: str, *arguments: str) -> list[str]:
        return self._git(command, "-z", *arguments).split("\0")[:-1]

    def _conflicts(self, *command: str) -> list[str]:
        try:
            self._git(*command)
        except GitError:
            if not (paths := self._paths("diff-files", "--name-only", "--diff-filter=U")):
                raise
            return sorted(set(paths))
        return []

    def _holds(self, path: str, mode: str, blob: str) -> bool:
        """Byte for byte, whatever .gitattributes would make of it."""
        file = Path(self.path, path)
        with contextlib.suppress(OSError):
            facts = file.lstat()
            if stat.S_ISREG(facts.st_mode) and mode == ("100755" if facts.st_mode & stat.S_IXUSR else "100644"):
                digest = hashlib.new("sha1" if len(blob) == 40 else "sha256", b"blob %d\0" % facts.st_size)
                with file.open("rb") as content:
                    return hashlib.file_digest(content, lambda: digest).hexdigest() == blob
        return False

    def _falsely_modified(self) -> dict[str, str]:
        """Git calls a file modified as soon as it is checked out, if it was committed before its conversion rule.

        Each comes with its entry in the index.
        """
        fields = self._paths("diff-files", "--raw", "-0", "--diff-filter=M", "--ignore-submodules")
        entries = [(path, facts[1:].split()) for facts, path in zip(fields[::2], fields[1::2], strict=True)]
        same = [(path, mode, blob) for path, (mode, _, blob, *_) in entries if self._holds(path, mode, blob)]
        return {path: f"{mode} {blob}\t{path}" for path, mode, blob in same}

    def _update_index(self, how: str, entries: Collection[str]) -> None:
        if entries:
            self._git("update-index", "-z", how, input="".join(f"{each}\0" for each in entries))

    def exists(self) -> bool:
        return os.path.isdir(self.path)

    def replace_with(self, commit: str) -> None:
        """Leave exactly that commit there. Only for a folder that holds nobody's work."""
        switch, gitmodules = ("checkout", "--quiet", "--force", "--detach", commit), Path(self.path, ".gitmodules")
        with contextlib.suppress(GitError):
            if self.exists() and not gitmodules.exists():  # Git would leave whatever is inside a submodule.
                self._git(*switch)
                self._git("clean", "-ffdxq")
                if not gitmodules.exists():
                    return
        self.remove()
        with listing_worktrees:
            self._repository.git()("worktree", "add", "-qff", "--detach", "--no-checkout", self.path, commit)
        self._git(*switch)
        submodules.fill(self._repository.git(self.path), Path(self._repository.top))

    def remove(self) -> None:
        repository = self._repository
        worktree = Worktree(repository.top, self.path, "", git_dir=str(repository.git_dir))
        with listing_worktrees:
            WorktreeParts(worktree, repository.git().env).delete_folders()


class GateWorktree(Checkout):
    """The lander's."""

    def build(self, parent: str, commit: str, message: str, *, revert: bool) -> Merged:
        """One commit on `parent` that adds the work in `commit`, or undoes it. `parent` is checked out."""
        command = ("revert", "--no-commit") if revert else (*_MERGE, "--squash", "--ff")
        for path in self._falsely_modified():  # Each could bar the merge, which a missing file does not.
            Path(self.path, path).unlink()
        if conflicts := self._conflicts(*command, commit):
            return Merged(None, conflicts)
        tree = self._git("write-tree")
        if tree == self._git("rev-parse", "HEAD^{tree}"):
            return Merged(None, [])
        return Merged(self._repository.commit(tree, [parent], message), [])

    def undo_edits(self, commit: str) -> None:
        """What one command has built may serve the next, but no tracked file may differ."""
        self._git("checkout", "--quiet", "--force", "--detach", commit)

    def ignored_names(self) -> list[str]:
        flags = ("--others", "--ignored", "--exclude-standard", "--directory")
        return sorted({Path(each).name for each in self._paths("ls-files", *flags)})


class TaskWorktree(Checkout):
    """A task's. Its name is the task's id."""

    @property
    def _task(self) -> str:
        return Path(self.path).name

    @property
    def _own_git_dir(self) -> Path:
        return Path(self._git("rev-parse", "--absolute-git-dir"))

    def note_set_up(self, authors: Collection[str] = ()) -> None:
        """Whatever is loose now is the set-up's doing, but for the `authors` paths, and is not to be committed."""
        found = unsaved.baseline(Path(self.path), self._own_git_dir, self._repository.git().env, with_files=True)
        stamps = {path: stamp for path, stamp in found.stamps.items() if path not in authors}
        write_atomically(self._own_git_dir / _BASELINE, msgspec.json.encode(Baseline(stamps, found.commits)))

    def _baseline(self, git_dir: Path) -> Baseline:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            return msgspec.json.decode((git_dir / _BASELINE).read_bytes(), type=Baseline)
        return Baseline()

    def _loose(self, since: Baseline) -> list[unsaved.UncommittedFile]:
        return unsaved.files(Path(self.path), since, self._repository.git().env)

    def authors_files(self) -> list[str]:
        """Those that no commit holds, and that the set-up did not make."""
        return [each.path for each in self._loose(self._baseline(self._own_git_dir))]

    def collect(self) -> str:
        """Commit all that its author has left, ending any merge."""
        git_dir, head, old_tree = self._git("rev-parse", "--absolute-git-dir", "HEAD", "HEAD^{tree}").rsplit("\n", 2)
        for lock in ("index.lock", "HEAD.lock"):  # Left by a git that was killed.
            Path(git_dir, lock).unlink(missing_ok=True)
        baseline, merge = self._baseline(Path(git_dir)), Path(git_dir, "MERGE_HEAD")
        of_set_up = baseline.stamps.keys() - {each.path for each in self._loose(baseline)} if baseline.stamps else ()
        untouched = self._falsely_modified()
        self._git("add", "--all")
        self._update_index("--index-info", untouched.values())
        left_out = "\0".join([_BYTECODE, *(f":(literal){path}" for path in of_set_up)])
        self._git("reset", "--quiet", "--pathspec-from-file=-", "--pathspec-file-nul", input=left_out)
        tree, merging = self._git("write-tree"), merge.read_text().split() if merge.exists() else []
        is_new = merging or tree != old_tree
        work = self._repository.commit(tree, [head, *merging], "Work in progress\n") if is_new else head
        self._repository.keep(self._task, work)
        self._git("update-ref", "--no-deref", "HEAD", work)  # The author may have switched to a branch.
        if merging:
            self._git("merge", "--quit")
        return work

    def catch_up(self, tip: str) -> list[str] | None:
        """Merge in what has landed, markers and all. Returns the paths that conflict, or None if it had all of it."""
        if self._repository.contains(tip, self.collect()):
            return None
        self._git("reset", "--quiet", "--hard")  # Only the set-up's changes are left, which could bar the merge.
        self._git("clean", "-fdq")
        if barring := set(self._falsely_modified()):
            barring &= set(self._paths("diff-tree", "-r", "--name-only", "HEAD", tip))
        if barring:  # Converted, and not deleted, since after a kill that would pass for the author's doing.
            self._update_index("--stdin", barring)
            self.collect()
        conflicts = self._conflicts(*_MERGE, *["-Xrenormalize"] * bool(barring), "--no-ff", tip)
        self.collect()
        return conflicts

    def follow(self, work: str, sent: str) -> None:
        """Take what another host has made of `sent`, even if its author rewrote that. Edits made here are merged."""
        if self.collect() != sent:
            self.catch_up(work)
        else:
            self._git("reset", "--quiet", "--hard", work)
            self._repository.keep(self._task, work)

    def _differing_from(self, commit: str, paths: list[str]) -> list[str]:
        """Less those that git only calls modified. A staged change counts."""
        if not paths:
            return []
        staged = set(self._paths("diff-index", "--cached", "--name-only", commit))
        entries = (each.partition("\t") for each in self._paths("ls-tree", "-r", commit))
        known = {path: facts.split()[::2] for facts, _, path in entries if path not in staged}
        return [path for path in paths if not (path in known and self._holds(path, *known[path]))]

    def retire(self, landed: str | None, tip: str, byproducts: Collection[str]) -> list[str]:
        """Remove it if all of it has landed or can be made again. Otherwise say what has not."""
        unlanded = []
        if self.exists():
            git_dir, head = self._git("rev-parse", "--absolute-git-dir", "HEAD").rsplit("\n", 1)
            baseline = self._baseline(Path(git_dir))
            loose = self._loose(baseline)
            unlanded = [each.path for each in loose if not (each.ignored and Path(each.path).name in byproducts)]
            unlanded = self._differing_from(head, unlanded)
            modules = unsaved.submodule_commits(Path(git_dir), baseline, self._repository.git().env)
            unlanded += [f"commits in {name}" for name in modules]
        else:
            head = self._repository.kept(self._task) or tip
        if head != landed and not self._repository.contains(head, tip):
            self._repository.keep(self._task, head)  # Its author may have committed since it was last collected.
            unlanded.insert(0, f"commit {head[:10]}")
        if not unlanded:
            self.remove()
            self._repository.let_go(self._task)
        return unlanded
