"""These functions show what `board sync` and `board merge` did."""

from agyd.cli.invocation import Screen, Shown
from agyd.protocol.board import Board, Merged
from agyd.text import listed, printable


def synced(board: Board, screen: Screen) -> Shown:
    if board.base_problem:
        return Shown(err=printable("\n".join(filter(None, [board.base_problem, board.next_step]))), code=3)
    return Shown(printable(f"{board.branch} has all of {board.follows}, which is at {board.base[:10]}."))


def merged(reply: Merged, screen: Screen) -> Shown:
    verb = "is now at" if reply.has_moved else "already has"
    said = f"{reply.branch} {verb} {reply.commit[:10]}, which passed the gate of board {reply.board}."
    return Shown(printable(said), f"Not landed: {listed(reply.left_out)}." if reply.left_out else "")
