"""These functions show what `board sync`, `board merge` and `board pr` did."""

import time

from agyd.cli.invocation import Screen, Shown
from agyd.protocol.base import Note
from agyd.protocol.board import Board, Merged
from agyd.protocol.pulls import PullRequest
from agyd.text import listed, printable

_CHANGES = {"opened": "Opened {}", "updated": "Updated {}", "none": "{} is up to date."}
_PARTING = "Nothing more is pushed. Run this again to go on following."


def synced(board: Board, screen: Screen) -> Shown:
    if board.base_problem:
        return Shown(err=printable("\n".join(filter(None, [board.base_problem, board.next_step]))), code=3)
    return Shown(printable(f"{board.branch} has all of {board.follows}, which is at {board.base[:10]}."))


def merged(reply: Merged, screen: Screen) -> Shown:
    verb = "is now at" if reply.has_moved else "already has"
    said = f"{reply.branch} {verb} {reply.commit[:10]}, which passed the gate of board {reply.board}."
    return Shown(printable(said), f"Not in it: {listed(reply.left_out)}." if reply.left_out else "")


def published(pull: PullRequest, screen: Screen) -> Shown:
    if pull.state != "open":
        return Shown(printable(f"{pull.url} is {pull.state}."), code=0 if pull.state == "merged" else 3)
    notes = [f"Warning: {each}" for each in pull.warnings]
    notes += [f"Not in it: {listed(pull.left_out)}. See `agyctl board status {pull.board}`."] if pull.left_out else []
    return Shown(printable(_CHANGES[pull.change].format(pull.url)), printable("\n".join(notes)))


def news(reply: PullRequest | Note, screen: Screen) -> Shown:
    if isinstance(reply, Note):
        return Shown(err=printable(f"{time.strftime('%H:%M:%S')} {reply.text}"))
    shown = published(reply, screen)
    following = "Following it until it is merged or closed. Ctrl-C stops that."
    return shown._replace(err=f"{shown.err}\n{following}".lstrip(), if_interrupted=_PARTING)


def followed(pull: PullRequest, screen: Screen) -> Shown:
    if pull.stopped_by is None:
        return published(pull, screen)
    code = 124 if pull.stopped_by == "timeout" else 3
    return Shown(printable(f"{pull.url} is still open."), printable(pull.next_step), code)
