"""Whose fault it is when a worker's turn fails."""

from typing import Literal

from agyd.protocol.workers import Turn
from agyd.text import one_line

Blame = Literal[
    "nobody",  # The turn succeeded.
    "chance",  # Trying again may be enough.
    "machine",  # No worker could succeed here, so the whole board is held.
    "person",  # Someone ended the turn on purpose.
    "author",  # The failure costs an attempt.
]


def blame_for(turn: Turn) -> Blame:
    """Say who is at fault, by the turn's outcome and never by its words."""
    match turn.reason:
        case None | "empty_reply":  # An empty reply is no failure here, since the verifiers judge the work.
            return "nobody"
        case "quota_exhausted" | "rate_limited" | "lost" | "conversation_lost":
            return "chance"
        case "signed_out" | "start_failed" | "wrong_folder":
            return "machine"
        case "interrupted" | "cancelled" | "stopped" | "budget_exceeded":
            return "person"
    return "author"


def failure_of(turn: Turn) -> str:
    """Describe a failed turn in one line."""
    detail = f": {one_line(turn.detail, 300)}" if turn.detail else ""
    return f"{turn.worker}'s turn failed ({turn.reason}){detail}"
