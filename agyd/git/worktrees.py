"""Making and removing a worker's worktree. Everything here blocks.

Nothing is removed unless it is proven to be kept elsewhere, can be made again, or was discarded by the user. A question
that git cannot answer counts as work.
"""

import contextlib
import os
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import msgspec

from agyd.git import merges, submodules, unsaved
from agyd.git.runner import Git, GitError, Worktree, current_branch, root_of
from agyd.git.worktree_parts import MARKER, WorktreeParts
from agyd.protocol.errors import BadInput, Conflict
from agyd.system import programs
from agyd.system.environment import OWNER_MARKER, without_redirection
from agyd.system.files import write_atomically
from agyd.text import one_line, plural, printable

SETUP_TIMEOUT = 600
_SHOWN_BYTES, _SHOWN_NAMES = 2000, 3
_BASELINE = "agyd-baseline.json"
_UNFINISHED = {
    "rebase-merge": "rebase",
    "rebase-apply": "rebase",
    "MERGE_HEAD": "merge",
    "CHERRY_PICK_HEAD": "cherry-pick",
    "REVERT_HEAD": "revert",
    "sequencer": "cherry-pick",
    "BISECT_LOG": "bisection",
}


class Retired(NamedTuple):
    removed: bool  # If not, `retire` has more to do later.
    note: str
    holds_work: bool = False


def plan(folder: str, path: str | os.PathLike[str], branch: str, base: str | None, env: Mapping[str, str]) -> Worktree:
    """Checks that it can be made, and changes nothing."""
    root = root_of(folder)
    if root is None:
        raise BadInput(f"{folder} is not in a git repository. Run `git init` there, or leave out --worktree.")
    repository = Git(root, env)
    try:
        git_dir = Path(root, repository("rev-parse", "--git-common-dir")).resolve()
    except GitError as error:
        raise BadInput(
            f"git cannot read {root}: {one_line(str(error))}. Correct that, or leave out --worktree."
        ) from None
    start = repository.commit("HEAD" if base is None else base)
    if start is None and base is None:
        raise BadInput(f"{root} has no commit to branch from. Commit something first.")
    if start is None:
        raise BadInput(f"--base {base!r} is no branch, tag or commit in {root}. Check the spelling, or fetch it first.")
    if repository.maybe("check-ref-format", f"refs/heads/{branch}") is None:
        raise BadInput(f"git does not allow a branch named {branch}. Choose another name.")
    if repository.commit(f"refs/heads/{branch}"):
        raise Conflict(
            f"the branch {branch} exists in {root}. Choose another name, or merge it and delete it: "
            "`agyctl prune` deletes a stopped worker's branch once it is merged."
        )
    return Worktree(root, os.fspath(path), branch, start, str(git_dir))


def create(worktree: Worktree, setup: str | None, env: Mapping[str, str], umask: int) -> None:
    """A failure leaves nothing behind."""
    tree = WorktreeParts(worktree, env)
    marked = without_redirection(env) | {MARKER: tree.mark}
    marked.pop(OWNER_MARKER, None)
    repository = Git(worktree.repository, marked, umask=umask)
    try:
        repository("update-ref", "--create-reflog", "-m", tree.mark, tree.ref, worktree.base or "HEAD", "")
        repository("worktree", "add", "--quiet", "--", worktree.path, worktree.branch)
        submodules.fill(Git(worktree.path, marked, umask=umask), Path(worktree.repository))
        if setup:
            _set_up(setup, tree.path, marked, umask)
        if git_dir := tree.own_git_dir():
            baseline = unsaved.baseline(tree.path, git_dir, env, with_files=bool(setup))
            write_atomically(git_dir / _BASELINE, msgspec.json.encode(baseline))
    except (GitError, OSError) as error:
        undo(worktree, env)
        said = printable(str(error)[-_SHOWN_BYTES:])
        raise BadInput(f"git could not add a worktree: {said}\nCorrect that, or leave out --worktree.") from None
    except BadInput:
        undo(worktree, env)
        raise


def _set_up(command: str, folder: Path, env: Mapping[str, str], umask: int) -> None:
    with tempfile.TemporaryFile(dir=folder.parent) as log:
        done = programs.run_blocking(["/bin/sh", "-c", command], env, SETUP_TIMEOUT, str(folder), umask, log=log)
        output = printable(programs.written(log, _SHOWN_BYTES)).rstrip()
    if done.returncode:
        cause = done.stderr or f"exit status {done.returncode}"
        raise BadInput(
            f"the set-up command failed ({cause}), so the worktree was removed. "
            "Correct it and launch again. " + (f"Its output ended:\n{output}" if output else "It printed nothing.")
        )


def undo(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Only for one in which no worker has run. It may be half made, and `create`'s programs may still be at it."""
    tree = WorktreeParts(worktree, env)
    with contextlib.suppress(OSError):
        tree.delete_folders()
    with contextlib.suppress(GitError):
        if tree.branch_mark() == tree.mark and (tip := tree.shared.commit(tree.ref)):
            if tip != worktree.base:
                tree.save([tip], doomed=worktree.branch)
            tree.shared("branch", "-D", worktree.branch)


def retire(worktree: Worktree, guests: Sequence[str], env: Mapping[str, str], *, discard: bool = False) -> Retired:
    """Remove it and its branch if that loses nothing, or with `discard`, but never under a guest. Safe to repeat."""
    tree = WorktreeParts(worktree, env)
    if guests and tree.path.exists():
        there = f"{', '.join(guests)} {'works' if len(guests) == 1 else 'work'} there"
        return Retired(False, f"Kept {tree.whereabouts()}, since {there}. Run `agyctl prune` afterwards.")
    try:
        if discard:
            return _discard(tree)
        if tree.shared.maybe("rev-parse", "--git-dir") is None and not tree.path.exists():
            return Retired(True, f"Its worktree is gone, and git cannot read {worktree.repository}.")
        return _retire(tree)
    except (GitError, OSError) as error:
        cause = one_line(str(error))
        if discard:
            return Retired(False, f"Could not remove all of {tree.path} ({cause}). Correct that, and discard it again.")
        return Retired(False, f"Kept {tree.whereabouts()} (state unknown: {cause}). Look it over, then `agyctl prune`.")


def _discard(tree: WorktreeParts) -> Retired:
    tip = tree.branch_tip()
    tree.delete_folders()
    if tip and tree.shared.maybe("branch", "-D", tree.branch) is not None:
        return Retired(True, f"Discarded its worktree and the branch {tree.branch}, which was at {tip[:12]}.")
    return Retired(True, f"Discarded its worktree.{tree.about_branch_left()}")


def _retire(tree: WorktreeParts) -> Retired:
    own = tree.own_git_dir()
    if tree.path.exists() and not (own and (tree.path / ".git").is_file()):
        raise GitError(f"it is no longer a worktree of {tree.worktree.repository}")
    inside = Git.inside(own, tree.env) if own else None
    head, checked_out = (inside.commit("HEAD"), inside("branch", "--show-current")) if inside else (None, "")
    tip = tree.branch_tip()
    tips = {name: commit for name, commit in ((tree.branch, tip), (checked_out, head)) if commit}
    if not checked_out and head == tip:
        tips.pop("", None)
    current = current_branch(tree.worktree.repository, tree.env)
    refs = merges.destinations(tree.shared, {tree.branch, checked_out}, current)
    fates = {name: merges.fate(tree.shared, commit, tree.worktree.base, refs) for name, commit in tips.items()}

    work = list(_uncommitted(tree, own)) if own else []
    for name, fate in fates.items():
        if fate.unmerged:
            where = "" if name == checked_out and tree.path.exists() else f" on {name or 'a detached HEAD'}"
            work.append(plural(fate.unmerged, "unmerged commit") + where)
    if work:
        saved = tree.save([head]) if head and not checked_out else ""
        advice = "`agyctl prune` clears it once that is merged or gone."
        return Retired(
            False, f"Kept its work ({', '.join(work)}) in {tree.whereabouts()}.{saved} {advice}", holds_work=True
        )

    # The reflog goes too, and may be all that leads to a commit left behind by a reset or a checkout.
    visited = inside("rev-list", "--walk-reflogs", "HEAD", "--").split() if inside and head else []
    private = inside("rev-parse", "--glob=refs/worktree").split() if inside else []
    saved = tree.save([*tips.values(), *visited, *private], doomed=tree.branch if tip else None)
    was_there = tree.path.exists()
    removed = "Removed its worktree" if was_there else "Found its worktree gone"
    tree.delete_folders()
    merged = " and ".join(sorted({fate.into for fate in fates.values() if fate.into}))
    verdict = (
        f"Its commits are in {merged}." if merged else "It held nothing new." if was_there else "It had no new commits."
    )
    if tip and tree.shared.maybe("branch", "-D", tree.branch) is not None:
        removed += f", and deleted the branch {tree.branch}"
    return Retired(True, f"{removed}. {verdict}{tree.about_branch_left()}{saved}{tree.about_stashes(tips)}")


def _uncommitted(tree: WorktreeParts, git_dir: Path) -> Iterator[str]:
    """In words, all but unmerged commits that is a reason to keep it."""
    try:
        baseline = msgspec.json.decode((git_dir / _BASELINE).read_bytes(), type=unsaved.Baseline)
    except (FileNotFoundError, msgspec.DecodeError):
        baseline = unsaved.Baseline()
    if tree.path.exists():
        files = unsaved.files(tree.path, baseline, tree.env)
        for ignored, noun in ((False, "uncommitted change"), (True, "ignored path")):
            if paths := [one_line(each.path, 60) for each in files if each.ignored == ignored]:
                shown = " ".join(paths[:_SHOWN_NAMES]) + (" …" if len(paths) > _SHOWN_NAMES else "")
                yield f"{plural(len(paths), noun)}: {shown}"
        yield from sorted({f"an unfinished {what}" for name, what in _UNFINISHED.items() if (git_dir / name).exists()})
    for name, count in unsaved.submodule_commits(git_dir, baseline, tree.env).items():
        yield f"{plural(count, 'unpushed commit')} in the submodule {one_line(name)}"
    if (git_dir / "locked").exists():
        yield "a lock from `git worktree lock`"
