"""The user's repository, as the lender of a clone's objects."""

import functools
import hashlib
import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from agyd.core import git_settings
from agyd.git.records import is_clone
from agyd.git.runner import ANONYMOUS, Git, GitError

PINS = "refs/agyd/pins"
_PARENTS_AT_ONCE = 2000  # So that a command line stays short enough.
ONLY_OBJECTS = ("--quiet", "--no-tags", "--no-write-fetch-head", "--no-recurse-submodules", "--no-auto-gc")
_UNOBTRUSIVE = ("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.packedRefsTimeout=10000")


class Ref(NamedTuple):
    target: str  # A commit, or an annotated tag.
    commit: str


class Source:
    """A repository of the user's, or one of its submodules. Only objects and refs are ever added to it."""

    def __init__(self, runner: Git, git_dir: Path, checkout: Path) -> None:
        """`git_dir` is the one that all of its worktrees share. `checkout` need not exist."""
        self._runner = runner
        self.git_dir = git_dir
        self.checkout = checkout
        self._last_read = "", list[tuple[str, str]]()
        self._has_checkout = (checkout / ".git").exists() and not is_clone(checkout)
        self.git = (runner.at(checkout) if self._has_checkout else runner.inside(git_dir)).configured(*_UNOBTRUSIVE)

    @functools.cached_property
    def settings(self) -> list[tuple[str, str]]:
        """The settings that apply here, in order, less the first ones, which apply in every repository."""
        fields = self.git.fields("config", "--list", "--show-scope")
        found: list[tuple[str, str]] = []
        for scope, entry in zip(fields[::2], fields[1::2], strict=True):
            name, value = git_settings.parse_entry(entry)
            if scope in ("local", "worktree") or (scope != "command" and (found or name.startswith("includeif."))):
                found.append((name, value))
        return found

    def settings_in(self, file: Path) -> list[tuple[str, str]]:
        """Return what any git settings file says. Reading it runs nothing, and most clones have the same text."""
        text, (known, settings) = os.fsdecode(file.read_bytes()), self._last_read
        if text != known:
            fields = os.fsdecode(self.git.read("config", "--list", "-z", "--file", "-", input=text)).split("\0")[:-1]
            settings = list(map(git_settings.parse_entry, fields))
            self._last_read = text, settings
        return settings

    def _is_on(self, name: str) -> bool:
        return dict(self.settings).get(name, "").lower() in ("true", "yes", "on", "1")

    @property
    def remotes(self) -> list[str]:
        """The names of its remotes, `origin` first."""
        names = {found[1] for name, _ in self.settings if (found := re.fullmatch(r"remote\.(.+)\.url", name))}
        return sorted(names, key=lambda name: (name != "origin", name))

    @property
    def promisor(self) -> str | None:
        """The remote that has the objects which it lacks, if it is a partial clone."""
        named = dict(self.settings).get("extensions.partialclone")
        return named or next((name for name in self.remotes if self._is_on(f"remote.{name}.promisor")), None)

    @functools.cached_property
    def sparse_patterns(self) -> Path | None:
        """The file that says which paths are checked out, if not all are."""
        if not self._is_on("core.sparsecheckout"):
            return None
        file = Path(self.git.folder, self.git("rev-parse", "--git-path", "info/sparse-checkout"))
        return file if file.exists() else None

    def refs(self) -> dict[str, Ref]:
        """Return its branches, remote branches and tags."""
        columns = "%(refname) %(objectname) %(objecttype) %(*objectname) %(*objecttype) %(symref)"
        listing = self.git.read("for-each-ref", f"--format={columns}", "refs/heads", "refs/remotes", "refs/tags")
        rows = (os.fsdecode(line).split(" ") for line in listing.splitlines())
        return {
            name: Ref(target, tagged or target)
            for name, target, kind, tagged, tagged_kind, stands_for in rows
            if "commit" in (kind, tagged_kind) and not stands_for
        }

    def submodule(self, name: str, path: str) -> "Source | None":
        """Return the user's own copy of a submodule, if they have one."""
        checkout, stored = self.checkout / path, self.git_dir / "modules" / name
        if self._has_checkout and (checkout / ".git").exists():
            return Source(self._runner, common_git_dir(self._runner.at(checkout)), checkout)
        return Source(self._runner, stored, stored) if (stored / "HEAD").exists() else None

    def pin(self, label: str, commits: Iterable[str], *, is_first: bool = False) -> None:
        """Keep these commits from `git gc` until `unpin`. One ref holds any number, as parents of a commit of ours."""
        ref, parents = f"{PINS}/{label}", sorted(set(commits))
        if (self.git_dir / "shallow").exists():  # A later fetch may cut the history at any commit.
            parents = self.git.commits(parents, [])
        pinned = None if is_first else self.git.commit(ref)
        if pinned is None and len(parents) == 1:
            pinned = parents.pop()
        for start in range(0, len(parents), _PARENTS_AT_ONCE):
            batch = [*filter(None, [pinned]), *parents[start : start + _PARENTS_AT_ONCE]]
            arguments = ("commit-tree", "--no-gpg-sign", f"{batch[0]}^{{tree}}", *(f"-p{each}" for each in batch))
            pinned = self.git.configured(*ANONYMOUS)(*arguments, input="Keep what a worktree of agyd's borrows\n")
        if pinned:
            (self.git_dir / f"{ref}.lock").unlink(missing_ok=True)  # Left by a git that was killed.
            self.git("update-ref", ref, pinned)

    def unpin(self, label: str, git_dir: Path) -> None:
        """Drop a pin from this repository or from a submodule's, if it is still there."""
        (git_dir / f"{PINS}/{label}.lock").unlink(missing_ok=True)
        self._runner.inside(git_dir).configured(*_UNOBTRUSIVE).maybe("update-ref", "-d", f"{PINS}/{label}")

    def obtain(self, commit: str) -> bool:
        """Return whether it has the commit, after asking its remote for it if need be."""
        if self.git.commit(commit):
            return True
        if self.remotes:
            self.git.maybe("fetch", *ONLY_OBJECTS, "--refmap=", "--", self.remotes[0], commit)
        return self.git.commit(commit) is not None

    def download_files_of(self, commit: str) -> None:
        """Download what a checkout of the commit needs, since a worker's git has none of the user's logins."""
        if remote := self.promisor:
            self._download_blobs(commit, remote)
        if self.sparse_patterns is None:  # LFS knows nothing of sparse checkouts, and would download every file.
            self.download_lfs_files_of(commit)

    def _download_blobs(self, commit: str, remote: str) -> None:
        listing = ["rev-list", "--objects", "--no-object-names", "--no-walk", "--missing=print", commit]
        if self.sparse_patterns:
            patterns = self.git("hash-object", "-w", "--no-filters", "--", str(self.sparse_patterns))
            listing.append(f"--filter=sparse:oid={patterns}")
        fetching = self.git.configured("fetch.negotiationAlgorithm=noop")
        asked: set[str] = set()
        # A tree that arrives can name more that is missing.
        while missing := {line[1:] for line in self.git(*listing).split() if line.startswith("?")} - asked:
            fetching("fetch", *ONLY_OBJECTS, "--filter=blob:none", "--stdin", "--", remote, input="\n".join(missing))
            asked |= missing

    def download_lfs_files_of(self, commit: str) -> bool:
        """Return whether it uses Git LFS, and now has the commit's large files."""
        if not (self._lfs_objects.is_dir() and self.remotes) or self.git.env.get("GIT_LFS_SKIP_SMUDGE"):
            return False
        if "--skip" in (self.git.maybe("config", "filter.lfs.process") or "--skip"):
            return False
        return self.git.maybe("lfs", "fetch", self.remotes[0], commit) is not None

    @property
    def _lfs_objects(self) -> Path:
        return self.git_dir / dict(self.settings).get("lfs.storage", "lfs") / "objects"

    def fetch(self, clone: Path, upload_pack: str, refspecs: Iterable[str]) -> None:
        """Bring commits out of a clone, with the Git LFS files that were added there."""
        for file in (clone / ".git/lfs/objects").glob("??/??/*"):
            self._take_lfs_object(file)
        fetching = self.git.configured("protocol.version=2", "protocol.file.allow=always", "fetch.prune=false")
        options = (*ONLY_OBJECTS, "--no-write-commit-graph", f"--upload-pack={upload_pack}")
        fetching("fetch", *options, "--stdin", "--", str(clone), input="\n".join(refspecs))

    def _take_lfs_object(self, file: Path) -> None:
        """Copy it if its content is what its name says, so that a clone cannot spoil the user's store."""
        stored = self._lfs_objects / file.name[:2] / file.name[2:4] / file.name
        if stored.exists() or file.is_symlink() or not file.is_file():
            return
        stored.parent.mkdir(parents=True, exist_ok=True)
        draft = stored.with_name(f"{file.name}.{os.urandom(4).hex()}")
        try:
            shutil.copyfile(file, draft)
            with draft.open("rb") as copy:
                if hashlib.file_digest(copy, "sha256").hexdigest() == file.name:
                    os.fsync(copy.fileno())
                    draft.replace(stored)
        except OSError as error:
            raise GitError(f"cannot copy a Git LFS file to {stored.parent}: {error.strerror}") from None
        finally:
            draft.unlink(missing_ok=True)


def common_git_dir(checkout: Git) -> Path:
    """Return the git folder that all the worktrees of a checkout's repository share."""
    found = os.fsdecode(checkout.read("rev-parse", "--git-common-dir")).removesuffix("\n")
    return Path(checkout.folder, found).resolve()
