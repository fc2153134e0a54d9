"""The worktree of `launch --worktree`: a clone for the worker, and the branch that shows its commits to the user.

Nothing is removed unless it is proven to be kept elsewhere, can be made again, or was discarded by the user. A question
that git cannot answer counts as work.
"""

import contextlib
import functools
import logging
import os
import shlex
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import anyio
import msgspec
from msgspec.structs import replace

from agyd.core.commands import CommandRunner
from agyd.core.environments import ProcessEnvironment
from agyd.git import merges, records, unsaved
from agyd.git.clones import Clone, label_of
from agyd.git.runner import PATIENCE, Git, GitError, WorkerGit, readable, require_recent_git, root_of
from agyd.git.source import PINS, Source, common_git_dir
from agyd.git.worker_branch import WorkerBranch
from agyd.protocol.confinement import Confinement, Widening
from agyd.protocol.errors import BadInput, Conflict
from agyd.system import markers
from agyd.system.environment import OWNER_MARKER, without_redirection
from agyd.text import one_line, plural, printable

log = logging.getLogger(__name__)

SETUP_TIMEOUT = 600
BRIEFLY = 15  # Seconds for one command, where a turn or a `stop` waits for it.
_MARKER = "AGYD_WORKTREE"  # On all that runs to make one, so that it can be found after a crash.
_SHOWN_BYTES, _SHOWN_NAMES = 2000, 3


class Worktree(msgspec.Struct, frozen=True):
    repository: str  # The checkout that it was launched from, which may be another worker's worktree.
    path: str
    branch: str
    base: str | None = None  # The commit that it started from.
    git_dir: str | None = None  # That of the user's repository, which outlasts `repository`.
    confinement: Confinement | None = None
    confines_source: bool = (
        False  # Its lead can change the settings of the user's repository, so git is confined there.
    )


class Retired(NamedTuple):
    removed: bool  # If not, `retire` has more to do later.
    note: str
    holds_work: bool = False


def _clone(worktree: Worktree, env: Mapping[str, str], umask: int = -1, timeout: float = PATIENCE) -> Clone:
    runner = Git(worktree.repository, env, umask=umask, timeout=timeout)
    if worktree.confines_source and (own := worktree.confinement):
        wider = replace(own, allowed=own.allowed + Widening(write=[worktree.repository, *own.git_folders]))
        runner = WorkerGit(worktree.repository, env, umask=umask, timeout=timeout, confinement=wider)
    git_dir = worktree.git_dir or runner.maybe("rev-parse", "--git-common-dir") or ".git"
    source = Source(runner, Path(worktree.repository, git_dir), Path(worktree.repository))
    git = WorkerGit(worktree.path, env, umask=umask, timeout=timeout, confinement=worktree.confinement)
    return Clone(git, source, may_push=True)


def _launcher(worktree: Worktree, env: Mapping[str, str]) -> Clone | None:
    """Return the worker's clone from which this worktree was launched, if it was."""
    if not records.is_clone(Path(worktree.repository)):
        return None
    confinement = worktree.confinement and replace(worktree.confinement, folder=worktree.repository)
    clone = _clone(replace(worktree, path=worktree.repository, confinement=confinement), env, timeout=BRIEFLY)
    return None if clone.is_linked else clone


def plan(
    folder: str,
    path: str | os.PathLike[str],
    branch: str,
    base: str | None,
    env: Mapping[str, str],
    owner: Confinement | None = None,
) -> Worktree:
    """Check that a worktree can be made, and describe it. Nothing is changed.

    `owner` is the confinement of the worker who can write `folder`'s repository, and so may have changed its settings.
    """
    root = root_of(folder)
    if root is None:
        raise BadInput(f"{folder} is not in a git repository. Run `git init` there, or leave out --worktree.")
    require_recent_git(env)
    checkout, lenders = WorkerGit(root, env, confinement=owner), records.load(Path(root)).lenders
    try:
        git_dir = Path(lenders[0]) if lenders else common_git_dir(checkout)
    except GitError as error:
        raise BadInput(
            f"git cannot read {root}: {one_line(str(error), 500)}. Correct that, or leave out --worktree."
        ) from None
    start = checkout.commit("HEAD" if base is None else base)
    if start is None and base is None:
        raise BadInput(f"{root} has no commit to branch from. Commit something first.")
    if start is None:
        raise BadInput(f"--base {base!r} is no branch, tag or commit in {root}. Check the spelling, or fetch it first.")
    if checkout.maybe("check-ref-format", f"refs/heads/{branch}") is None:
        raise BadInput(f"git does not allow a branch named {branch}. Choose another name.")
    if checkout.inside(git_dir).commit(f"refs/heads/{branch}"):
        raise Conflict(
            f"the branch {branch} exists in {root}. Choose another name, or merge it and delete it: "
            "`agyctl prune` deletes a stopped worker's branch once it is merged."
        )
    return Worktree(root, os.fspath(path), branch, start, str(git_dir))


def create(worktree: Worktree, setup: str | None, env: Mapping[str, str], umask: int) -> None:
    """Make the clone and the branch, and run the set-up command. A failure leaves nothing behind."""
    marked = without_redirection(env) | {_MARKER: label_of(Path(worktree.path))}
    marked.pop(OWNER_MARKER, None)
    clone = _clone(worktree, marked, umask)
    assert worktree.base
    try:
        if launcher := _launcher(worktree, marked):
            launcher.export([worktree.base])
        WorkerBranch(worktree.branch, clone).move(None, worktree.base)
        clone.create(worktree.base, worktree.branch)
        clone.save(replace(clone.record, published=worktree.base))
        if setup:
            _set_up(setup, clone, ProcessEnvironment(marked, umask))
            clone.record_baseline()
            clone.record_submodule_commits()
            _publish(worktree, clone)
    except (GitError, OSError) as error:
        undo(worktree, env)
        said = printable(str(error)[-_SHOWN_BYTES:])
        raise BadInput(f"git could not add a worktree: {said}\nCorrect that, or leave out --worktree.") from None
    except BadInput:
        undo(worktree, env)
        raise


def _set_up(command: str, clone: Clone, environment: ProcessEnvironment) -> None:
    """Run the set-up command. What it starts in the background, such as a database, lasts as long as the worktree."""
    runner = CommandRunner(
        clone.label,
        lambda: environment,
        clone.record.checkout,
        lambda _: clone.git.confinement,
        passes_forge_tokens=True,
    )
    with tempfile.NamedTemporaryFile(dir=clone.path.parent) as log_file:
        run = functools.partial(runner.run, command, str(clone.path), log_file.name, SETUP_TIMEOUT, keep_servers=True)
        result = anyio.run(run)
    if result.failure:
        output = printable(result.tail[-_SHOWN_BYTES:]).rstrip()
        raise BadInput(
            f"the set-up command failed ({result.failure}), so the worktree was removed. "
            "Correct it and launch again. " + (f"Its output ended:\n{output}" if output else "It printed nothing.")
        )


def undo(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Remove a worktree in which no worker has run. It may be half made, with `create`'s programs still at it."""
    clone = _clone(worktree, env)
    branch = WorkerBranch(worktree.branch, clone)
    with contextlib.suppress(OSError):
        _remove(clone)
    with contextlib.suppress(GitError):
        if branch.made_for() == clone.label and (tip := branch.tip()):
            if tip != worktree.base:
                branch.save([tip])
            branch.delete()


def _remove(clone: Clone) -> None:
    markers.end_marked(_MARKER, clone.label)
    clone.remove()


def abandon_all(folder: Path, env: Mapping[str, str]) -> list[str]:
    """Remove every clone below a folder that is about to be thrown away, and return the branches that they leave."""
    branches = []
    for path in records.clones_below(folder):
        if lenders := records.load(path).lenders:
            clone = _clone(Worktree(lenders[0], str(path), "", git_dir=lenders[0]), env)
            workers = clone.source.git.maybe("branch", "--list", "--format=%(refname:short)", "agyd/*") or ""
            branches += [name for name in workers.split() if WorkerBranch(name, clone).made_for() == clone.label]
            _remove(clone)
    return branches


def before_turn(worktree: Worktree, env: Mapping[str, str]) -> None:
    """Bring the worker's copies of the user's branches and tags up to date. A failure does not stop the turn."""
    clone = _clone(worktree, env, timeout=BRIEFLY)
    try:
        if (clone.path / ".git").is_dir():
            clone.share_refs()
    except (GitError, OSError) as error:
        log.warning("cannot update the branches in %s: %s", worktree.path, error)


def after_turn(worktree: Worktree, env: Mapping[str, str]) -> str:
    """Move the worker's branch in the user's repository to its last commit, or return why that cannot be done."""
    try:
        _publish(worktree, _clone(worktree, env))
    except (GitError, OSError) as error:
        return (
            f"The branch {worktree.branch} was not moved to the worker's last commit: {one_line(str(error), 500)}. "
            f"To merge that commit, run `git pull --no-rebase {shlex.quote(worktree.path)} HEAD`."
        )
    return ""


def _publish(worktree: Worktree, clone: Clone) -> None:
    if not (clone.path / ".git").is_dir():
        return
    branch, record = WorkerBranch(worktree.branch, clone), clone.record
    head, own = clone.git.commit("HEAD"), clone.git.commit(branch.ref)
    # A worker may go on from its branch under another name, or under none.
    tip = head if head and (own is None or clone.git.contains(own, head)) else own
    if tip is None or tip == record.published:
        return
    clone.export([tip])
    clone.source.pin(clone.label, [tip])
    old = clone.source.git.commit(branch.ref)
    if old and old != record.published and not clone.source.git.contains(old, tip):
        raise GitError("it has commits that the worker lacks")
    if checkout := branch.checked_out_in():
        raise GitError(f"it is checked out in {checkout}")
    branch.move(old, tip)
    clone.save(replace(record, published=tip))
    if launcher := _launcher(worktree, clone.git.env):
        launcher.share_refs()


def retire(
    worktree: Worktree,
    guests: Sequence[str],
    env: Mapping[str, str],
    *,
    discard: bool = False,
    timeout: float = PATIENCE,
) -> Retired:
    """Remove it and its branch if that loses nothing, or with `discard`, but never under a guest. Safe to repeat."""
    clone = _clone(worktree, env, timeout=timeout)
    if guests and clone.path.exists():
        there = f"{', '.join(guests)} {'works' if len(guests) == 1 else 'work'} there"
        return Retired(False, f"Kept {_whereabouts(worktree, clone)}, since {there}. Run `agyctl prune` afterwards.")
    try:
        with contextlib.suppress(GitError):
            _publish(worktree, clone)
        if discard:
            return _discard(clone, WorkerBranch(worktree.branch, clone))
        if not clone.path.exists() and clone.source.git.maybe("rev-parse", "--git-dir") is None:
            _remove(clone)
            return Retired(True, f"Its worktree is gone, and git cannot read {worktree.repository}.")
        clone.make_safe_to_visit()
        return _retire(worktree, clone)
    except (GitError, OSError) as error:
        cause = one_line(str(error))
        if discard:
            return Retired(
                False, f"Could not remove all of {clone.path} ({cause}). Correct that, and discard it again."
            )
        where = _whereabouts(worktree, clone)
        return Retired(False, f"Kept {where} (state unknown: {cause}). Look it over, then `agyctl prune`.")


def _discard(clone: Clone, branch: WorkerBranch) -> Retired:
    tip = branch.tip()
    _remove(clone)
    if tip and branch.delete():
        return Retired(True, f"Discarded its worktree and the branch {branch.name}, which was at {tip[:12]}.")
    return Retired(True, f"Discarded its worktree.{branch.about_what_is_left()}")


class _History(NamedTuple):
    """The commits that a clone leads to. All of them have been fetched into the user's repository."""

    checked_out: str  # Empty for a detached HEAD.
    tips: dict[str, str]  # By branch: HEAD, and those that the worker made or moved.
    others: list[str]  # Those of its tags and its reflog, which may be all that leads to a commit.
    keepers: list[str]  # In words, the refs that are a reason to keep the clone.


def _history(clone: Clone) -> _History:
    if clone.path.exists() and not (clone.path / ".git").exists():
        raise GitError("it is no longer a git repository")
    if not clone.git_dir.exists():
        return _History("", {}, [], [])
    git = clone.git.inside(clone.git_dir)
    head, checked_out = git.commit("HEAD"), git("branch", "--show-current")
    tips = {checked_out: head} if head else {}
    visited = git("rev-list", "--walk-reflogs", "HEAD", "--").split() if head else []
    if clone.is_linked:  # Its branches and stashes are the user's.
        locks = ["a lock from `git worktree lock`"] * (clone.git_dir / "locked").exists()
        return _History(checked_out, tips, visited + git("rev-parse", "--glob=refs/worktree").split(), locks)

    own, keepers = clone.own_refs(), []
    if own.pop("refs/stash", None):
        count = len(git("rev-list", "--walk-reflogs", "refs/stash", "--").split())
        keepers.append(f"{count} stash{'es' * (count > 1)}")
    if any(name.startswith(PINS) for name in own) or any((clone.git_dir / "worktrees").glob("*")):
        keepers.append("another worktree that depends on it")
    branches = [name for name in own if name.startswith("refs/heads/")]
    tips |= {readable(name.removeprefix("refs/heads/")): own[name] for name in branches}
    marked = [tip for name, tip in own.items() if not name.startswith(("refs/heads/", "refs/remotes/"))]
    known = [*clone.record.refs.values(), *git("rev-parse", "--remotes").split()]
    others = git.commits([*visited, *marked], known, "--ignore-missing")
    if wanted := {*tips.values(), *others}:
        clone.export(wanted)
    return _History(checked_out, tips, others, keepers)


def _retire(worktree: Worktree, clone: Clone) -> Retired:
    branch, history, was_there = WorkerBranch(worktree.branch, clone), _history(clone), clone.path.exists()
    tip = branch.tip()
    tips = dict(history.tips)
    if tip and tip not in tips.values():
        tips[branch.name if branch.name not in tips else f"{branch.name} in {worktree.repository}"] = tip
    if tips.get("") in [commit for name, commit in tips.items() if name]:
        del tips[""]
    statuses = _merge_statuses(worktree, clone, tips)

    work = [*_uncommitted(clone), *history.keepers]
    for name, status in statuses.items():
        if status.unmerged:
            where = "" if name == history.checked_out and was_there else f" on {name or 'a detached HEAD'}"
            work.append(plural(status.unmerged, "unmerged commit") + where)
    if work:
        advice = "`agyctl prune` clears it once that is merged or gone."
        note = f"Kept its work ({', '.join(work)}) in {_whereabouts(worktree, clone)}. {advice}"
        return Retired(False, note, holds_work=True)

    saved = branch.save([*tips.values(), *history.others])
    _remove(clone)
    removed = "Removed its worktree" if was_there else "Found its worktree gone"
    if tip and branch.delete():
        removed += f", and deleted the branch {branch.name}"
    if merged := " and ".join(sorted({status.into for status in statuses.values() if status.into})):
        verdict = f"Its commits are in {merged}."
    else:
        verdict = "It contained nothing new." if was_there else "It had no new commits."
    return Retired(True, f"{removed}. {verdict}{branch.about_what_is_left()}{saved}")


def _merge_statuses(worktree: Worktree, clone: Clone, tips: Mapping[str, str]) -> dict[str, merges.MergeStatus]:
    """Look for each tip's commits in the user's branches, and in the worktree of the worker that launched this one."""
    repository, launcher = clone.source.git, _launcher(worktree, clone.git.env)
    current = (launcher.git if launcher else repository).maybe("branch", "--show-current")
    # A branch of the user's that the worker has moved in its clone is still a place to merge into.
    given = clone.record.refs
    own = {worktree.branch, *(name for name in tips if f"refs/heads/{name}" not in given)}
    refs = merges.destinations(repository, own, current)
    if launcher and (head := launcher.git.commit("HEAD")):
        launcher.export([head])
        refs.insert(0, head)
    return {name: merges.status_of(repository, commit, worktree.base, refs) for name, commit in tips.items()}


def _uncommitted(clone: Clone) -> Iterator[str]:
    """Name each reason to keep a clone that is not one of its refs."""
    if clone.path.exists():
        files = clone.uncommitted_files()
        for ignored, noun in ((False, "uncommitted change"), (True, "ignored path")):
            if paths := [one_line(readable(each.path), 60) for each in files if each.ignored == ignored]:
                shown = " ".join(paths[:_SHOWN_NAMES]) + (" …" if len(paths) > _SHOWN_NAMES else "")
                yield f"{plural(len(paths), noun)}: {shown}"
        yield from (f"an unfinished {what}" for what in unsaved.unfinished_operations(clone.git_dir))
    for name, count in clone.unpushed_in_submodules().items():
        yield f"{plural(count, 'unpushed commit')} in the submodule {one_line(name)}"


def _whereabouts(worktree: Worktree, clone: Clone) -> str:
    if not clone.path.exists():
        return f"{worktree.repository}; its worktree is gone"
    if not (clone.path / ".git").exists() or (branch := clone.git.maybe("branch", "--show-current")) is None:
        return worktree.path
    return f"{worktree.path}, on {f'branch {branch}' if branch else 'a detached HEAD'}"
