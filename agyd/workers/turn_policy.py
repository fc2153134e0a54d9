"""These pure functions decide whether a turn ends, tries again, writes a hand-over note or changes conversation."""

from agyd.workers.outcome import Outcome
from agyd.workers.progress import Progress
from agyd.workers.records import TurnRow, WorkerRow
from agyd.workers.states import Phase

# After these there is no point in going on without the note.
_FATAL = {"conversation_lost", "lost", "quota_exhausted", "signed_out", "start_failed", "timeout", "interrupted"}


def first_phase(turn: TurnRow, worker: WorkerRow, *, runs_commands: bool) -> Phase:
    """Return the phase in which a turn starts.

    A roll-over that falls due between turns waits for the next turn, so that a worker's last turn costs no note.
    """
    size = worker.setup.roll_over
    is_due = size is not None and _has_outgrown(size, worker.first_context or 0, worker.context) and not runs_commands
    return "note" if turn.origin == "roll_over" or is_due else "work"


def should_wrap_up(turn: TurnRow, worker: WorkerRow, progress: Progress) -> bool:
    """Return whether the agent should be told to stop in mid-turn, so that it can roll over.

    After a move or a failed note the context must have grown again, or a small size would roll over for ever.
    """
    size = worker.setup.roll_over
    if size is None or turn.phase != "work" or turn.wrapping_up or turn.cancel or not progress.tools_begun:
        return False
    start = starting_context(worker, progress) if turn.segment == 0 else progress.first_context
    return _has_outgrown(size, start, progress.context)


def starting_context(worker: WorkerRow, progress: Progress) -> int:
    """Return the size from which the conversation has grown: that of its first call, or less if it has shrunk since."""
    first = progress.first_context if worker.first_context is None else worker.first_context
    return min(first, progress.context)


def _has_outgrown(size: int, start: int, context: int) -> bool:
    """Return whether a roll-over is due. A new conversation would start as large as this one did, so it must grow."""
    return context >= size and context - start >= size / 2


def is_early(turn: TurnRow, progress: Progress) -> bool:
    """Return whether the process is new but older than the turn, so that it may have died while it waited."""
    return progress.born_at < (turn.started_at or 0)


def deserves_another_try(turn: TurnRow, worker: WorkerRow, progress: Progress, outcome: Outcome) -> bool:
    """Return whether to give the prompt to a new process.

    That happens only when the agent certainly did nothing with it.
    """
    if turn.cancel or progress.spoke:
        return False
    if progress.began:  # An agent that was started early may not know of a sign-in since.
        return outcome.reason == "signed_out" and is_early(turn, progress) and not turn.retried
    if outcome.reason == "signed_out":
        return not turn.retried  # Agents that renew one login at once can say so falsely.
    if outcome.reason == "conversation_lost":
        return worker.unproven and not (turn.retried or (progress.taken and not progress.ended))  # It was never saved.
    was_on_its_way_out = not progress.cold or progress.asked_to_end or (is_early(turn, progress) and not turn.retried)
    return was_on_its_way_out and not progress.taken and progress.exit_status is not None


def next_phase(turn: TurnRow, outcome: Outcome, *, can_fall_back: bool, runs_commands: bool) -> Phase | None:
    """Return the phase of the turn's next segment, or None if the turn is over."""
    by_request = turn.origin == "roll_over"
    if outcome.reason == "quota_exhausted" and can_fall_back and not (turn.cancel or by_request):
        return "fall_back"
    if turn.phase == "work":
        if turn.wrapping_up and outcome.reason in (None, "empty_reply"):
            return "work" if runs_commands else "note"
        return None
    if outcome.reason is None and not runs_commands:
        return "roll_over"
    return None if by_request or turn.cancel or outcome.reason in _FATAL else "work"
