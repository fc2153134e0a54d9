"""Deciding whether a board is confined and what it is allowed, and proving that this works before it starts."""

import contextlib
import tempfile

from agyd.board.interfaces import WorkerPool
from agyd.core import sandbox
from agyd.core.calls import Caller
from agyd.core.paths import Paths, private_folder
from agyd.core.threads import in_thread
from agyd.plans.model import Plan
from agyd.protocol.board import CheckPlan, RunBoard
from agyd.protocol.confinement import Widening
from agyd.protocol.errors import Conflict
from agyd.protocol.hub import HERE
from agyd.system.environment import Env


def is_wanted(request: CheckPlan | RunBoard, caller: Caller, pool: WorkerPool) -> bool:
    return sandbox.is_wanted(pool.settings, caller.env, request.unconfined)


async def allowed_for(
    request: CheckPlan | RunBoard, plan: Plan, caller: Caller, pool: WorkerPool, paths: Paths, top: str
) -> Widening | None:
    """Return all that the board is allowed on this machine, or None if it is unconfined. Paths start from `top`."""
    if not is_wanted(request, caller, pool):
        return None
    if (asked := plan.options.widening) != Widening():
        _check_written_by_the_user(request.plan, caller, pool)
    is_all_here = plan.options.slots_by_host.keys() == {HERE}  # Otherwise a path may be one on another host.
    allowed = sandbox.widening(pool.settings, asked, top, caller.env, must_exist=is_all_here)
    await in_thread(try_out, paths, caller.env, top)
    return allowed


def _check_written_by_the_user(plan: str, caller: Caller, pool: WorkerPool) -> None:
    path = caller.path(plan)
    with contextlib.suppress(OSError):  # Its text came from elsewhere.
        if worker := pool.could_have_written(str(path), path.stat().st_ctime):
            raise Conflict(
                f"{path} widens confinement, and the worker {worker} could have changed it. Read its `read`, `write`, "
                f"`sockets` and `env` lines. Then copy it to where {worker} cannot write, or stop {worker} and save "
                "it again."
            )


def try_out(paths: Paths, env: Env, project: str) -> None:
    """Raise `Conflict` unless confinement works where this machine keeps boards' folders. It blocks."""
    try:
        with tempfile.TemporaryDirectory(prefix=".trial-", dir=private_folder(paths.state)) as folder:
            sandbox.try_out(sandbox.confine(folder, env, paths, project=project), env)
    finally:
        sandbox.sweep(paths)
