"""These pure functions judge how one segment of a turn ended, and word the advice for each kind of failure."""

from typing import NamedTuple

from agyd.agents.dialogue import Failure
from agyd.agents.usage import LONGEST_QUOTA_WINDOW, plausible_tokens
from agyd.protocol.workers import Reason, Turn
from agyd.workers.progress import Progress

KEEPER_VANISHED = "the process that watched it ended without a word, as in a reboot"


class Outcome(NamedTuple):
    """Says how a segment or a turn ended, and what the agent replied."""

    reason: Reason | None  # None for success.
    detail: str = ""
    reply: str = ""
    failure: Failure | None = None  # As the agent put it.


def judge(progress: Progress, cancel: Reason | None = None) -> Outcome:
    """Return the outcome of a segment that has ended.

    `cancel` is why agyd asked the agent to end, if it did. The agent's own wording for that is not relied on.
    """
    agent, ended = progress.agent, progress.ended
    remarks = "".join(piece for pieces in progress.responses.values() for piece in pieces)
    answer = progress.last_response if progress.last_response.strip() or not ended else ended.answer
    if recorded := progress.recorded_reply:
        answer = recorded.text
    partial = (answer if answer.strip() else remarks).rstrip("\n")

    if progress.replaced:
        return Outcome("conversation_lost", f"{agent} no longer knows conversation {progress.conversation}")
    if cancel and (ended is None or progress.asked_to_end or cancel in ("wrong_folder", "lost")):
        return Outcome(cancel, "", partial)
    if ended is None and progress.exit_status is None:
        return Outcome("lost", KEEPER_VANISHED, partial)
    failure = progress.dialogue.failure(progress.stderr)
    if ended is None:
        failure = failure or Failure("crashed", "\n".join(list(progress.stderr)[-3:]))
        words = f"{agent} exited with status {progress.exit_status} and no result. {failure.words}"
        failure = failure._replace(words=words.strip())
    if failure:
        never_started = not progress.ready and failure.reason in ("crashed", "agy_error")
        return Outcome("start_failed" if never_started else failure.reason, failure.words, partial, failure)
    if not (progress.ready or progress.began):
        return Outcome("start_failed", f"{agent} gave a result without having started")
    if recorded and recorded.is_cut_off:
        return Outcome("agy_error", f"{agent}'s answer was cut off at the model's limit of output", partial)
    if not answer.strip():
        return Outcome("empty_reply", f"{agent} reported success but gave no answer", partial)
    return Outcome(None, "", partial)


def tokens_used(progress: Progress, total_before: int | None) -> tuple[int, int | None]:
    """Return this segment's tokens, and the agent's running total after it.

    A failed turn may report a total of zero.
    """
    ended = progress.ended
    counted = progress.tokens
    total = plausible_tokens(ended.total) if ended else 0
    if total_before is None:
        return counted, total or None
    used = max(total - total_before, counted)
    return used, total or total_before + used


def reset_time(failure: Failure, now: float) -> float | None:
    """Return when a used-up quota comes back.

    It is None if the agent named no time or an absurd one, and then only a person lifts the hold.
    """
    until = failure.reset_at if failure.reset_in is None else now + failure.reset_in
    return until if until is not None and until <= now + LONGEST_QUOTA_WINDOW else None


_NEXT_STEPS: dict[Reason, str] = {
    "agy_error": "See {read}, then prompt again.",
    "blocked": "Allow the tool in {agent}'s settings, or launch without --ask-permissions.",
    "budget_exceeded": "Change the budget with `agyctl budget {name} LIMIT`, then prompt again.",
    "cancelled": "Send it again if it is still wanted.",
    "conversation_lost": "Check the id and HOME, or start afresh: `agyctl stop {name}`, then launch it again.",
    "crashed": "Check the files with {read}, then prompt again.",
    "empty_reply": "See what it did with {read}, then ask for a summary.",
    "interrupted": "Prompt again to go on in the same conversation.",
    "lost": "It was not run again. Check the files and {read}, then prompt again.",
    "quota_exhausted": "It was not run again. `agyctl quota` shows whether queued turns wait for the reset.",
    "rate_limited": "{agent} has already retried. Prompt again in a few minutes.",
    "signed_out": "Run `{agent}` in a terminal to sign in, then prompt again.",
    "start_failed": "Check that `{agent}` starts in the worker's folder with the same options, then prompt again.",
    "stopped": "To go on, run `agyctl launch {name} --with {agent} --conversation {id}` in its folder.",
    "timeout": "Prompt again to go on, or launch with a longer --turn-timeout.",
    "wrong_folder": "Look for its files there. `agyctl doctor --live` checks how {agent} chooses its folder.",
}


def next_step(turn: Turn, *, pauses_queue: bool) -> str:
    """Return what to do about a failed turn.

    The advice names the turn, since later ones may have run by the time that it is read.
    """
    if turn.reason is None:
        return ""
    name, read = turn.worker, f"`agyctl read-turn {turn.worker} --turn {turn.id}`"
    advice = _NEXT_STEPS[turn.reason].format(name=name, agent=turn.agent, read=read, id=turn.conversation_id or "ID")
    return advice + f" Its queue is paused, new prompts too, until `agyctl resume {name}`." * pauses_queue
