"""The branch that a board follows: finding it, seeing where it is, and moving the user's copy of it forwards.

Looking at a remote branch adds objects to the repository and writes no ref, so not even `origin/main` moves.
"""

from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

import msgspec

from agyd.git.runner import Git, GitError, GitRefused, readable
from agyd.git.source import ONLY_OBJECTS
from agyd.protocol.errors import BadInput, Conflict
from agyd.text import listed, one_line

_SECONDS_TO_ANSWER = 20
_SECONDS_TO_FETCH = 300
_NO_PROMPTS = {
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_ASKPASS": "",
    "SSH_ASKPASS_REQUIRE": "never",
    "GCM_INTERACTIVE": "never",
}


class BaseBranch(msgspec.Struct, frozen=True, omit_defaults=True):
    """A branch of the user's repository, or of one of its remotes. It is stored with a board."""

    branch: str
    remote: str | None = None

    @property
    def name(self) -> str:
        """What the user calls it, such as `main` or `origin/main`."""
        return f"{self.remote}/{self.branch}" if self.remote else self.branch

    @property
    def ref(self) -> str:
        """Its full name in the repository that has it."""
        return f"refs/heads/{self.branch}"


class BaseMissing(Exception):
    """The base does not exist or cannot be reached. The message says which, as the rest of a sentence about it."""


def unattended(git: Git) -> Git:
    """Return the same git, made to fail where it would ask for a password. It has no terminal to ask on either."""
    return replace(git, env={**git.env, **_NO_PROMPTS}).configured("credential.interactive=false")


def checked_out(git: Git) -> BaseBranch | None:
    """Return the branch that is checked out, unless HEAD is detached."""
    ref = git.maybe("symbolic-ref", "--quiet", "HEAD")
    return BaseBranch(ref.removeprefix("refs/heads/")) if ref else None


def named(git: Git, name: str) -> BaseBranch:
    """Return the branch that a plan's `base` names. It is a remote's if it begins with that remote's name."""
    if git.maybe("check-ref-format", f"refs/heads/{name}") is None:
        raise BadInput(f'`base` cannot be {one_line(name)!r}. Give a branch, such as "main" or "origin/main".')
    remotes = [remote for remote in git("remote").splitlines() if name.startswith(f"{remote}/")]
    if remote := max(remotes, key=len, default=None):
        return BaseBranch(name.removeprefix(f"{remote}/"), remote)
    return BaseBranch(name)


def latest(git: Git, base: BaseBranch, known: Collection[str] = ()) -> str:
    """Return the commit that the base is at, or raise `BaseMissing`. It is fetched unless it is one of `known`."""
    if base.remote is None:
        if commit := git.commit(base.ref):
            return commit
        raise BaseMissing("does not exist")
    git = unattended(git)
    try:
        listing = replace(git, timeout=_SECONDS_TO_ANSWER)("ls-remote", "--heads", "--", base.remote, base.ref)
        commits = {ref: commit for commit, _, ref in (line.partition("\t") for line in listing.splitlines())}
        if (commit := commits.get(base.ref)) is None:
            raise BaseMissing("does not exist")
        if commit not in known:
            fetching = replace(git, timeout=_SECONDS_TO_FETCH)
            fetching("fetch", *ONLY_OBJECTS, "--no-prune", "--refmap=", "--", base.remote, base.ref)
            git("cat-file", "-e", commit)
    except GitError as error:
        raise BaseMissing(f"cannot be reached ({one_line(str(error), 300)})") from None
    return commit


def stamp_of(git_dir: Path, base: BaseBranch) -> object:
    """Return something that changes whenever a local branch moves, in any of git's formats. It starts no process."""

    def facts(file: Path) -> object:
        try:
            found = file.stat()
            return found.st_ino, found.st_mtime_ns, found.st_size, file.name != "packed-refs" and file.read_bytes()
        except OSError:
            return None

    return [facts(git_dir / name) for name in (base.ref, "packed-refs", "reftable/tables.list")]


def local_copy_of(git: Git, base: BaseBranch) -> BaseBranch:
    """Return the user's own branch for a base: the one that tracks it, or else the one with its name."""
    if base.remote is None:
        return base
    listing = git("for-each-ref", "--format=%(refname:lstrip=2) %(upstream)", "refs/heads")
    upstreams = dict(line.split(" ", 1) for line in listing.splitlines())
    tracking = [branch for branch, upstream in upstreams.items() if upstream == f"refs/remotes/{base.name}"]
    return BaseBranch(tracking[0] if len(tracking) == 1 and base.branch not in upstreams else base.branch)


def fast_forward(git: Git, local: BaseBranch, commit: str) -> bool:
    """Move a branch of the user's up to the commit, with its checkout if it has one. Return False if it has it already.

    If that would lose a commit or an uncommitted file, this changes nothing and raises `Conflict`.
    """
    if (old := git.commit(local.ref)) is None:
        raise Conflict(f"you have no branch {local.name}, so nothing was changed. Create it with `git switch`.")
    if git.contains(commit, old):
        return False
    if not git.contains(old, commit):
        raise Conflict(
            f"{local.name} has commits that were not tested with the board's work, so nothing was changed. "
            f'To have them tested, run the plan with `base = "{local.name}"`, and merge again.'
        )
    # No hook runs, since the commit may have changed one, or a script that one calls.
    git = git.configured("core.hooksPath=/dev/null", "submodule.recurse=false", f"branch.{local.branch}.mergeOptions=")
    try:
        if checkout := git("for-each-ref", "--format=%(worktreepath)", local.ref):
            _move_checkout(git.at(checkout), old, commit)
        else:  # Unlike `update-ref`, this refuses a branch that is being rebased.
            git.configured("protocol.file.allow=always")("fetch", *ONLY_OBJECTS, ".", f"{commit}:{local.ref}")
    except GitRefused as error:
        raise Conflict(f"git will not move {local.name}, so nothing was changed: {one_line(str(error), 800)}") from None
    return True


def _move_checkout(git: Git, old: str, commit: str) -> None:
    # Git guards edits, and untracked and ignored files. But it would put back a file that the user has deleted.
    edited = git.fields("status", "--porcelain", "--no-renames", "--untracked-files=no", "--ignore-submodules=all")
    arriving = set(git.fields("diff-tree", "-r", "--name-only", "--no-renames", old, commit))
    if paths := [readable(entry[3:]) for entry in edited if entry[3:] in arriving]:
        raise Conflict(
            f"the board's work and your uncommitted work both change {listed(paths)}, so nothing was changed. "
            "Commit or stash yours, and merge again."
        )
    git("merge", "--quiet", "--ff-only", "--no-autostash", "--no-overwrite-ignore", commit)
