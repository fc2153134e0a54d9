"""Getting a board's work into the user's branch: `board sync` and `board merge`."""

import math
import time

import anyio
from msgspec.structs import replace

from agyd.board.finishing import earlier_checks
from agyd.board.model.states import Landed
from agyd.board.model.task import Task
from agyd.board.runner import Runner
from agyd.board.store import BoardStore
from agyd.core.calls import Caller
from agyd.core.threads import in_thread
from agyd.git import bases
from agyd.git.runner import Git, GitError
from agyd.protocol.board import Merged
from agyd.protocol.errors import Conflict, StillRunning, StorageError
from agyd.text import listed, one_line


async def follow_if_none(runner: Runner, branch: bases.BaseBranch | None) -> None:
    """Give a board that follows no branch this one, if it is a branch of the user's with the board's start in it."""
    store, repository = runner.store, runner.context.repository
    if store.row.follows or branch is None or branch == bases.BaseBranch(store.row.branch):
        return
    if branch.remote is None and await in_thread(repository.contains, store.row.base, branch.ref):
        store.put_row(store.row.following(branch))


async def require_base(runner: Runner, caller: Caller, *, is_in_repository: bool) -> None:
    """Raise `Conflict` unless the board follows a branch, or can follow the one that the caller has checked out."""
    if is_in_repository and not runner.store.row.follows:
        await follow_if_none(runner, await in_thread(bases.checked_out, Git(caller.cwd, caller.env)))
    if not (row := runner.store.row).follows:
        raise Conflict(
            f"the board {row.name} follows no branch. Run this on the one that is to get its work, "
            f"which must have {row.base[:10]}, or give its plan a `base`."
        )


def require_not_replaced(runner: Runner) -> None:
    """Raise `Conflict` if a fresh board has taken this one's name, so that nothing serves it any more."""
    if runner.is_replaced:
        raise Conflict(f"--fresh has replaced the board {runner.store.row.name}. Run this again for the new one.")


async def sync(runner: Runner, patience: float = math.inf) -> None:
    """Have the board take its base, and wait for that. Afterwards, `row.base_problem` says if it could not.

    A board that had ended runs again if the base brings anything, and is waited for until it ends.
    After `patience` seconds this raises `StillRunning`.
    """
    store = runner.store
    require_not_replaced(runner)
    if store.row.last_passing_commit is None:
        raise Conflict(f"the board {store.row.name} has no branch yet. `agyctl board status` says why.")
    store.put_row(replace(store.row, red_base=None, sync_wanted_at=time.time()))
    runner.try_again()

    def is_done() -> bool:
        is_clearing_up = store.row.state != "running" and runner.is_moving
        return store.row.sync_wanted_at is None and not store.row.is_reopened_by_sync and not is_clearing_up

    with anyio.move_on_after(patience) as waiting:
        await store.until(lambda: is_done() or bool(runner.trouble))
    if waiting.cancelled_caught:
        raise StillRunning(
            f"the board {store.row.name} is still taking its base, and your branch was not changed. "
            "Run this again, or see `agyctl board status`."
        )
    if not is_done():
        raise StorageError(f"the board cannot act on this yet: {runner.trouble}")
    await store.synced()


def proven_tip(store: BoardStore) -> str:
    """Return the tip of a board that has just been synced, or raise `Conflict` if the gate has not passed there."""
    row = store.row
    if row.passed_gate_hash != store.plan.options.gate_hash:
        raise Conflict(f"the gate has not passed on {row.branch}, so nothing was changed. See `agyctl board status`.")
    return row.tip


def unsettled_tasks(store: BoardStore) -> list[Task]:
    """Return the tasks that have commits on the branch, and are being revised or reverted."""
    return [task for task in store.tasks.values() if task.commits and not isinstance(task.state, Landed)]


def _require_settled_work(store: BoardStore, verb: str) -> None:
    if names := [f"{task.id} ({one_line(task.reason) or task.state.name})" for task in unsettled_tasks(store)]:
        raise Conflict(
            f"nothing was {verb}, since work on {store.row.branch} is being revised or reverted: {listed(names)}. "
            "See that through or, to take the work as it landed, give the revision up with `agyctl board drop TASK`."
        )


async def require_sound_work(runner: Runner, verb: str) -> None:
    """Raise `Conflict` if the present tip has work that was sent back, or fails a landed task's check."""
    _require_settled_work(runner.store, verb)
    if runner.store.row.has_ended_on_tip:  # Its last steps have run the checks.
        return
    try:
        failing = await earlier_checks.failing_on_tip(runner.context)
    finally:
        require_not_replaced(runner)  # Its files would be gone, which explains whatever the checks have met.
    if failing:
        names = [f"{task.id} ({failure.summary})" for task, failure in failing]
        raise Conflict(
            f"nothing was {verb}, since landed work fails its check on {runner.store.row.branch}: {listed(names)}. "
            "Let `agyctl board run` reach its end, where it has that put right, or use `agyctl board revise TASK`."
        )
    _require_settled_work(runner.store, verb)  # The checks can take long.


async def merge(runner: Runner, caller: Caller, patience: float) -> Merged:
    """Sync the board, and move the user's branch up to the commit that passed. Otherwise raise `Conflict`."""
    deadline = anyio.current_time() + patience
    await sync(runner, patience)
    row = runner.store.row
    if row.base_problem:
        raise Conflict(f"nothing was merged. {row.base_problem}")
    commit, left_out = proven_tip(runner.store), runner.store.left_out()
    assert row.follows
    git = Git(row.repository, caller.env, umask=caller.umask)  # It has no marker, so a restart lets it finish.
    try:
        with anyio.CancelScope(deadline=deadline) as checking:
            await require_sound_work(runner, "merged")
        if checking.cancelled_caught:
            raise StillRunning("the time ran out during the landed tasks' checks, and your branch was not changed.")
        local = await in_thread(bases.local_copy_of, git, row.follows)
        with anyio.CancelScope(shield=True):  # A git that is ended half way would leave half a checkout.
            has_moved = await in_thread(bases.fast_forward, git, local, commit)
    except GitError as error:
        raise Conflict(f"git failed: {one_line(str(error), 500)}. See `git status`.") from None
    if has_moved and local == runner.store.row.follows:
        runner.store.put_row(runner.store.row.with_base(commit))
    return Merged(row.name, local.name, commit, has_moved, left_out)
