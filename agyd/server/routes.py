"""These functions wrap the handlers of the requests that need more than one service."""

from collections.abc import Callable

from msgspec.structs import replace

from agyd.bridge.service import Bridge
from agyd.core.calls import Call, Routes
from agyd.protocol.base import Reply, Request
from agyd.protocol.board import RunBoard
from agyd.protocol.errors import Conflict
from agyd.protocol.mesh import Listen, ListPeers, Prune, Pruned, Send
from agyd.protocol.planning import DraftPlan
from agyd.protocol.workers import Launch, SetBudget, Stop, StopMany
from agyd.workers.service import Workers


def with_bridge(routes: Routes, bridge: Bridge | None) -> Routes:
    """Look for other products' sessions before a request that asks about them, and tell them of a change in ours."""
    if bridge is None:
        return routes
    return {
        **routes,
        **{kind: bridge.refresh_before(routes[kind]) for kind in (ListPeers, Send)},
        **{kind: bridge.publish_after(routes[kind]) for kind in (Listen, Launch, Stop, StopMany)},
        Prune: bridge.prune,
    }


def with_worktree_pruning(routes: Routes, workers: Workers) -> Routes:
    """Make `prune` clear the worktrees of stopped workers, as well as the mesh's dead sessions."""

    async def prune(request: Prune, call: Call) -> Reply:
        worktrees = await workers.prune_worktrees(call, request.worker, discard=request.discard)
        sessions = await routes[Prune](request, call) if request.worker is None else Pruned([], [])
        assert sessions
        return replace(sessions, worktrees=worktrees)

    return routes | {Prune: prune}


def without_launches_by_boards(routes: Routes, belongs_to_a_board: Callable[[str], bool]) -> Routes:
    """Refuse `launch` to a board's workers, for this host and for any other."""

    async def launch(request: Launch, call: Call) -> Reply | None:
        if belongs_to_a_board(call.session):
            raise Conflict(
                "a board's worker cannot launch workers, since they would escape the board's budget, deadline and "
                "stop. Do the work yourself, or use your agent's own subagents."
            )
        return await routes[Launch](request, call)

    return routes | {Launch: launch}


def within_budgets(routes: Routes, workers: Workers) -> Routes:
    """Refuse to a worker that has a budget each request by which it could spend outside that budget."""

    async def handle(request: Request[Reply], call: Call) -> Reply | None:
        if (worker := workers.records.named(call.session)) and worker.budget:
            raise Conflict(
                f"{worker.name} has a budget, so it cannot start other workers or change a budget: what they spend "
                "would not count against its own. Do the work yourself, or ask with `agyctl send user '...'`."
            )
        return await routes[type(request)](request, call)

    return routes | dict.fromkeys((Launch, SetBudget, RunBoard, DraftPlan), handle)
