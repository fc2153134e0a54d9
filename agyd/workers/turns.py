"""These functions queue, cancel and end turns, each with all that follows from it."""

import logging
import time

from agyd.git.runner import root_of
from agyd.protocol.errors import Conflict
from agyd.protocol.spending import in_words
from agyd.protocol.workers import Event, Reason
from agyd.workers.context import Ending, WorkerContext
from agyd.workers.outcome import Outcome, reset_time
from agyd.workers.progress import Progress
from agyd.workers.records import TurnOrigin, TurnRow, WorkerRow
from agyd.workers.turn_policy import starting_context

log = logging.getLogger(__name__)

MAX_QUEUED_TURNS = 1000


def queue(
    context: WorkerContext,
    worker: WorkerRow,
    prompt: str,
    sender: str,
    origin: TurnOrigin = "prompt",
    *,
    urgent: bool = False,
    notify: bool = False,
) -> int:
    """Queue a turn and return its id. An urgent turn ends the running one and goes next."""
    if len(context.store.open_turns(worker.id)) >= MAX_QUEUED_TURNS:
        raise Conflict(f"{worker.name} already has {MAX_QUEUED_TURNS:,} turns waiting. Let some of them finish.")
    with context.ledger.transaction():
        turn = context.store.queue_turn(worker.id, origin, sender, prompt, urgent=urgent, notify=notify)
        if urgent:
            cancel_running(context, worker, "interrupted", sender)
    context.limiter.join_queue(worker.id)
    return turn


def cancel_running(context: WorkerContext, worker: WorkerRow, reason: Reason, by: str) -> int | None:
    """Ask the worker's running turn to end, and return its id if there is one."""
    if turn := context.store.running_turn(worker.id):
        context.store.ask_to_end(context.store.turn_row(turn), reason, by)
    return turn


def cancel_queued(context: WorkerContext, turn: int, reason: Reason, by: str) -> None:
    with context.ledger.transaction():
        context.store.ask_to_end(context.store.turn_row(turn), reason, by)
        finish(context, turn, Outcome(reason), None, None)


def close_segment(context: WorkerContext, turn: TurnRow, outcome: Outcome, progress: Progress) -> None:
    """Record a segment's spending, open tools and quota, in the transaction that ends the turn or moves it on."""
    now, worker = time.time(), context.store.worker(turn.worker_id)
    bill = context.bill_for(progress, worker)
    error, spoke = progress.ended.error if progress.ended else "", progress.spoke or outcome.reason is None
    context.store.add_events(worker.id, progress.close_tools(now, failed=outcome.reason is not None))
    context.store.charge(turn, bill, error, spoke=spoke)
    if outcome.reason is None or bill.spend.tokens:
        context.store.note_reporting(worker.agent, bill.spend)
    context.quotas.note_use(worker.agent)
    if progress.context:
        context.store.set_context(worker.id, starting_context(worker, progress), progress.context)
    if outcome.failure and outcome.failure.holds:
        group = context.quota_group(worker, worker.agent, one_model=outcome.failure.one_model)
        context.store.hold_quota(group, reset_time(outcome.failure, now))


def finish(
    context: WorkerContext, id: int, outcome: Outcome, progress: Progress | None, changed: list[str] | None
) -> None:
    """End a turn and tell the observer. `progress` is that of its last segment, unless that never had a process."""
    store = context.store
    with context.ledger.transaction():
        if progress:
            close_segment(context, store.turn_row(id), outcome, progress)
        asked = store.turn_row(id)
        worker = store.worker(asked.worker_id)
        outcome = outcome._replace(detail=outcome.detail or _default_detail(asked, worker, outcome.reason))
        store.add_events(worker.id, [_last_event(asked, outcome, progress)])
        store.end_turn(
            asked, outcome, changed, others_in(context, worker.id, asked.snapshot.root) if asked.snapshot else []
        )
        if outcome.reason and _pauses_the_queue(context, worker, asked):
            store.pause_queue(worker.id, id)
        began = asked.begun or (progress is not None and progress.began and asked.phase == "work")
        context.observer.turn_ended(
            store.worker(worker.id), Ending(store.turn(id), asked, began, id in context.awaited)
        )
    context.notices.pop(id, None)
    log.info("%s turn %d: %s, %d tokens", worker.name, id, outcome.reason or "succeeded", asked.tokens)


def _last_event(turn: TurnRow, outcome: Outcome, progress: Progress | None) -> Event:
    extra = {**((progress and progress.ended and progress.ended.extra) or {}), "tokens": turn.tokens}
    if outcome.reason is None:
        return Event(time.time(), "stop", turn=turn.id, extra=extra)
    extra["reason"] = outcome.reason
    return Event(time.time(), "stop_failure", turn=turn.id, text=outcome.detail, failed=True, extra=extra)


def _pauses_the_queue(context: WorkerContext, worker: WorkerRow, failed: TurnRow) -> bool:
    """Return whether this failure pauses the worker's later turns.

    A turn that did no work does not, nor does one that made way for an urgent one.
    """
    if not worker.setup.holds_on_failure or failed.state != "running" or failed.origin == "roll_over":
        return False
    return not any(context.store.turn_row(id).urgent for id in context.store.open_turns(worker.id)[:1])


def _default_detail(turn: TurnRow, worker: WorkerRow, reason: Reason | None) -> str:
    """Say why agyd ended the turn, for an outcome that has no detail of its own."""
    match reason:
        case "cancelled" | "interrupted" | "stopped":
            return f"{reason} by {turn.cancelled_by or 'a signal'}"
        case "timeout":
            return f"it ran past the limit of {worker.setup.turn_timeout:g} s"
        case "budget_exceeded":
            return f"it reached the budget of {in_words(worker.budget)}"
        case "start_failed":
            return f"{worker.agent} said nothing before the start-up deadline"
        case "wrong_folder":
            return f"{worker.agent} was not working in {worker.setup.cwd}"
        case "lost":
            return f"its folder {worker.folder} was deleted in mid-turn"
    return ""


def others_in(context: WorkerContext, worker: int | None, root: str) -> list[str]:
    """Return the names of the other workers that work in the repository at `root`."""
    others = (each for each in context.store.workers() if each.id != worker)
    return [each.name for each in others if root_of(each.setup.cwd) == root]
