"""This module clears up after a worker. It removes only what agyd wrote, and reports anything else that it finds."""

import contextlib
import functools
import logging
from collections.abc import Callable, Iterable
from pathlib import Path

from agyd.agents.registry import agent_named
from agyd.core import sandbox
from agyd.core.threads import in_thread
from agyd.git import worktrees
from agyd.git.runner import PATIENCE
from agyd.git.worktrees import Retired, Worktree
from agyd.protocol.errors import NotFound
from agyd.protocol.workers import LeftWorktree
from agyd.system import markers
from agyd.system.environment import RUN_MARKER, Env
from agyd.text import one_line
from agyd.workers import keeper_connection, turns
from agyd.workers.context import WorkerContext
from agyd.workers.process import run_prefix
from agyd.workers.records import WorkerRow

log = logging.getLogger(__name__)

_FILES_NAMED = 5


async def finish_stop(context: WorkerContext, worker: WorkerRow, announce: Callable[[], None]) -> None:
    """End a stopping worker's processes, remove its files and worktree, and record it as stopped."""
    env, worktree, retired = context.env_of(worker.folder), worker.setup.worktree, None
    await in_thread(markers.end_marked, RUN_MARKER, run_prefix(worker))
    if worktree:
        retired = await _retire(context, worktree, worker.name, worker.id, env, discard=worker.discard)
    agents = {worker.agent, *worker.setup.agents}
    kept = await in_thread(clear_folder, Path(worker.folder), agents, env)
    if worker.setup.folder_confinement:
        await in_thread(sandbox.sweep, context.paths)
    with context.ledger.transaction():
        context.store.finish_stop(worker.id, "\n".join(filter(None, [retired.note if retired else "", kept])))
        if worktree and retired and not retired.removed:
            context.store.note_worktree(worker.folder, worker.name, worktree, kept=True)
        announce()
    context.environments.forget(worker.folder)
    log.info("stopped %s", worker.name)


async def _retire(
    context: WorkerContext, worktree: Worktree, name: str, worker: int | None, env: Env, *, discard: bool
) -> Retired:
    sharers = turns.others_in(context, worker, worktree.path)
    timeout = PATIENCE if worker is None else worktrees.BRIEFLY  # A hung git filter must not hold up a `stop`.
    retire = functools.partial(worktrees.retire, worktree, sharers, env, discard=discard, timeout=timeout)
    done = await in_thread(retire)
    return done._replace(note=f"{done.note} `agyctl prune {name} --discard` drops it.") if done.holds_work else done


async def prune(context: WorkerContext, env: Env, name: str | None, *, discard: bool) -> list[LeftWorktree]:
    """Try again to remove the worktrees that stopped workers left, and say what became of each."""
    kept = context.store.loose_worktrees(kept=True)
    if name is not None and not (kept := [each for each in kept if each.worker.lower() == name.lower()]):
        raise NotFound(
            f"no stopped worker named {one_line(name, 80)!r} has left a worktree. `agyctl prune` lists them."
        )
    found = []
    for left in kept:
        retired = await _retire(context, left.worktree, left.worker, None, env, discard=discard)
        if retired.removed:
            context.store.forget_worktree(left.folder)
            with contextlib.suppress(OSError):
                Path(left.folder).parent.rmdir()
        found.append(LeftWorktree(left.worker, left.worktree.path, retired.removed, retired.note))
    return found


def clear_folder(folder: Path, agents: Iterable[str], env: Env) -> str:
    """Remove agyd's files from a worker's folder, and return a sentence on any others that had to stay.

    The parent folder, which bears the worker's name, is removed if it is empty.
    """
    for name in agents:
        agent_named(name).clear_up(folder, env)
    with contextlib.suppress(OSError):
        for path in folder.iterdir():
            if path.suffix in keeper_connection.SUFFIXES:
                path.unlink()
        folder.rmdir()
    with contextlib.suppress(OSError):
        folder.parent.rmdir()
    if not folder.exists():
        return ""
    files = sorted(str(path) for path in folder.rglob("*") if not path.is_dir())
    named = ", ".join(one_line(name, 300) for name in files[:_FILES_NAMED]) + ", and more" * (len(files) > _FILES_NAMED)
    return f"Kept files that agyd did not write, and that may be this worker's work: {named or folder}"
