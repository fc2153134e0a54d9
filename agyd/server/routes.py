"""Which handler answers each request."""

from agyd.board.service import Boards
from agyd.bridge.service import Bridge
from agyd.coordination.overview import Overviews
from agyd.coordination.prompts import Prompts
from agyd.coordination.pruning import with_worktrees
from agyd.core.calls import Routes
from agyd.governor.report import Reports
from agyd.mesh.service import Mesh
from agyd.protocol import board as board_wire
from agyd.protocol import daemon
from agyd.protocol import governor as governor_wire
from agyd.protocol import mesh as mesh_wire
from agyd.protocol import workers as workers_wire
from agyd.workers.service import Workers


def routes_to(workers: Workers, mesh: Mesh, prompts: Prompts, reports: Reports, overviews: Overviews) -> Routes:
    return {
        daemon.WatchTeam: overviews.watch,
        workers_wire.Launch: workers.launch,
        workers_wire.Converse: prompts.converse,
        workers_wire.WaitForTurn: prompts.wait_for_turn,
        workers_wire.Status: workers.queries.status,
        workers_wire.ListWorkers: workers.queries.list_workers,
        workers_wire.ListTurns: workers.queries.list_turns,
        workers_wire.ReadTurn: workers.queries.read_turn,
        workers_wire.ReadEvents: workers.queries.read_events,
        workers_wire.Interrupt: workers.commands.interrupt,
        workers_wire.Stop: workers.commands.stop,
        workers_wire.StopMany: workers.commands.stop_many,
        workers_wire.Cancel: workers.commands.cancel,
        workers_wire.Resume: workers.commands.resume,
        workers_wire.RollOver: prompts.roll_over,
        workers_wire.Handoff: workers.commands.handoff,
        workers_wire.Reclaim: workers.commands.reclaim,
        workers_wire.SetBudget: workers.commands.set_budget,
        workers_wire.ReadQuota: workers.commands.read_quota,
        mesh_wire.Listen: mesh.listen,
        mesh_wire.ListPeers: mesh.list_peers,
        mesh_wire.Prune: with_worktrees(mesh.prune, workers),
        mesh_wire.Send: prompts.send,
        mesh_wire.Wait: mesh.wait,
        mesh_wire.Post: mesh.threads.post,
        mesh_wire.ReadThread: mesh.threads.read,
        mesh_wire.LeaveThread: mesh.threads.leave,
        mesh_wire.Inbox: mesh.history.inbox,
        mesh_wire.ClearInbox: mesh.history.clear,
        mesh_wire.Logs: mesh.history.logs,
        governor_wire.ReportGovernor: reports.report,
        governor_wire.Explain: reports.explain,
        governor_wire.ResetGovernor: reports.reset,
    }


def routes_to_boards(boards: Boards) -> Routes:
    return {
        board_wire.CheckPlan: boards.check,
        board_wire.RunBoard: boards.run,
        board_wire.ReadBoard: boards.read,
        board_wire.ListBoards: boards.list_boards,
        board_wire.StopBoard: boards.stop,
        board_wire.AnswerTask: boards.answer,
        board_wire.RetryTask: boards.retry,
        board_wire.ApproveTask: boards.approve,
        board_wire.DropTask: boards.drop,
        board_wire.RevertTask: boards.revert,
    }


def route_through(bridge: Bridge, routes: Routes, workers: Workers) -> None:
    """Other products' sessions are looked for before they are asked about, and are told of ours."""
    routes[mesh_wire.Prune] = with_worktrees(bridge.prune, workers)
    for asks in (mesh_wire.ListPeers, mesh_wire.Send):
        routes[asks] = bridge.refresh_before(routes[asks])
    for changes in (mesh_wire.Listen, workers_wire.Launch, workers_wire.Stop, workers_wire.StopMany):
        routes[changes] = bridge.publish_after(routes[changes])
