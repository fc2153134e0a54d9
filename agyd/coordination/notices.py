"""These functions word what agyd itself tells a session, and choose whom it tells. They do no I/O."""

from agyd.protocol.base import DAEMON
from agyd.protocol.spending import tokens_and_cost
from agyd.protocol.workers import Turn
from agyd.text import clip, duration, one_line
from agyd.workers.context import Ending
from agyd.workers.records import WorkerRow

_REPLY_BYTES = 600


def who_hears_of(worker: WorkerRow, ending: Ending) -> list[str]:
    """Return who must be told that a turn has ended, each once. agyd needs no mail about its own workers."""
    turn, asked = ending.turn, ending.asked
    names = [asked.sender] if asked.notify else []
    is_news = not turn.ok and not ending.awaited and (asked.cancelled_by or "").lower() != worker.launcher.lower()
    used_up_budget = worker.is_over_budget() and asked.state == "running"
    if is_news or used_up_budget:
        names.append(worker.launcher)
    return list({name.lower(): name for name in names if name != DAEMON}.values())


def turn_ended(worker: WorkerRow, turn: Turn) -> str:
    took = duration((turn.ended_at or 0) - (turn.started_at or turn.ended_at or 0))
    outcome = "succeeded" if turn.ok else f"failed ({turn.reason}): {one_line(turn.detail)}"
    lines = [f"{turn.worker} turn {turn.id} {outcome} [{took}, {tokens_and_cost(turn)}]", turn.next_step]
    if worker.is_over_budget() and turn.reason != "budget_exceeded":
        lines.append(f"Its budget is used up. Raise it with `agyctl budget {worker.name} LIMIT`.")
    if start := clip(turn.reply, _REPLY_BYTES):
        lines.append(f"It said: {start}{'…' if start != turn.reply else ''}")
    lines.append(f"All of it: agyctl read-turn {turn.worker} --turn {turn.id}")
    return "\n".join(filter(None, lines))


def refused(worker: str, rule: str, reason: str) -> str:
    return f"The governor denied {worker} a call that it would have put to the user ({rule}). It was told: {reason}"


def collision(path: str, other: str) -> str:
    return f"{other} has just edited {one_line(path, 500)} too. Read it again before your next change."


def task_ended(task: str) -> str:
    return f"Your background {task} has ended, and agy does not seem to have woken you. Check its result."


def costly_context(tokens: int) -> str:
    return (
        f"This conversation has grown to about {tokens:,} tokens, and every step sends all of it again. "
        "Finish what you are doing. Then tell the user that a new conversation would cost less, and offer to write "
        "a hand-over note to a file for it: the goal, decisions, state of the files, what is left and what failed."
    )
