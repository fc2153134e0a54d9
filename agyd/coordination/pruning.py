"""`prune` clears up after both jobs: the mesh's dead sessions, and the worktrees of stopped workers."""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from agyd.core.calls import Call
from agyd.protocol.mesh import Prune, Pruned
from agyd.workers.service import Workers

Pruning = Callable[[Prune, Call], Awaitable[Pruned]]


def with_worktrees(prune_sessions: Pruning, workers: Workers) -> Pruning:
    async def prune(request: Prune, call: Call) -> Pruned:
        worktrees = await workers.prune_worktrees(call, request.worker, discard=request.discard)
        sessions = await prune_sessions(request, call) if request.worker is None else Pruned([], [])
        return replace(sessions, worktrees=worktrees)

    return prune
