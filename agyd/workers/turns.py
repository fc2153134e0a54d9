"""Queueing, cancelling and ending turns, each with all that follows from it."""

import logging
import time

from agyd.core import git
from agyd.protocol.errors import Conflict
from agyd.protocol.workers import Event, Reason
from agyd.workers.outcome import Outcome, reset_time, tokens_used
from agyd.workers.progress import Progress
from agyd.workers.records import Origin, TurnRow, WorkerRow
from agyd.workers.shop import Ending, Shop

log = logging.getLogger(__name__)

MAX_QUEUED_TURNS = 1000


def queue(
    shop: Shop,
    worker: WorkerRow,
    prompt: str,
    sender: str,
    origin: Origin = "prompt",
    *,
    urgent: bool = False,
    notify: bool = False,
) -> int:
    """An urgent turn ends the running one and goes next."""
    if len(shop.store.open_turns(worker.id)) >= MAX_QUEUED_TURNS:
        raise Conflict(f"{worker.name} already has {MAX_QUEUED_TURNS:,} turns waiting. Let some of them finish.")
    with shop.ledger.transaction():
        turn = shop.store.queue_turn(worker.id, origin, sender, prompt, urgent=urgent, notify=notify)
        if urgent:
            cancel_running(shop, worker, "interrupted", sender)
    shop.gate.line_up(worker.id)
    return turn


def cancel_running(shop: Shop, worker: WorkerRow, reason: Reason, by: str) -> int | None:
    if turn := shop.store.running_turn(worker.id):
        shop.store.ask_to_end(shop.store.turn_row(turn), reason, by)
    return turn


def cancel_queued(shop: Shop, turn: int, reason: Reason, by: str) -> None:
    with shop.ledger.transaction():
        shop.store.ask_to_end(shop.store.turn_row(turn), reason, by)
        finish(shop, turn, Outcome(reason), None, None)


def close_leg(shop: Shop, turn: TurnRow, outcome: Outcome, progress: Progress) -> None:
    """Called in the transaction that ends the turn or moves it on."""
    now, worker = time.time(), shop.store.worker(turn.worker_id)
    tokens, total = tokens_used(progress, worker.agy_total)
    error, spoke = progress.ended.error if progress.ended else "", progress.spoke or outcome.reason is None
    shop.store.add_events(worker.id, progress.close_tools(now, failed=outcome.reason is not None))
    shop.store.charge(turn, tokens, total, progress.context, error, spoke=spoke)
    if outcome.failure and outcome.failure.holds:
        shop.store.hold_quota(shop.quota_group(worker, worker.agent), reset_time(outcome.failure, now))


def finish(shop: Shop, id: int, outcome: Outcome, progress: Progress | None, changed: list[str] | None) -> None:
    """`progress` is that of its last leg, unless that leg never had a process."""
    store = shop.store
    with shop.ledger.transaction():
        if progress:
            close_leg(shop, store.turn_row(id), outcome, progress)
        asked = store.turn_row(id)
        worker = store.worker(asked.worker_id)
        outcome = outcome._replace(detail=outcome.detail or _cancellation(asked, worker, outcome.reason))
        store.add_events(worker.id, [_last_event(asked, outcome, progress)])
        store.end_turn(
            asked, outcome, changed, others_in(shop, worker.id, asked.snapshot.root) if asked.snapshot else []
        )
        if outcome.reason and _holds_the_queue(shop, worker, asked):
            store.hold_queue(worker.id, id)
        began = asked.begun or (progress is not None and progress.began and asked.phase == "work")
        shop.observer.turn_ended(store.worker(worker.id), Ending(store.turn(id), asked, began, id in shop.awaited))
    log.info("%s turn %d: %s, %d tokens", worker.name, id, outcome.reason or "succeeded", asked.tokens)


def _last_event(turn: TurnRow, outcome: Outcome, progress: Progress | None) -> Event:
    extra = {**((progress and progress.ended and progress.ended.extra) or {}), "tokens": turn.tokens}
    if outcome.reason is None:
        return Event(time.time(), "stop", turn=turn.id, extra=extra)
    extra["reason"] = outcome.reason
    return Event(time.time(), "stop_failure", turn=turn.id, text=outcome.detail, failed=True, extra=extra)


def _holds_the_queue(shop: Shop, worker: WorkerRow, failed: TurnRow) -> bool:
    """Not for a turn that did no work, nor for one that made way for an urgent one."""
    if not worker.setup.holds_on_failure or failed.state != "running" or failed.origin == "roll_over":
        return False
    return not any(shop.store.turn_row(id).urgent for id in shop.store.open_turns(worker.id)[:1])


def _cancellation(turn: TurnRow, worker: WorkerRow, reason: Reason | None) -> str:
    match reason:
        case "cancelled" | "interrupted" | "stopped":
            return f"{reason} by {turn.cancelled_by or 'a signal'}"
        case "timeout":
            return f"it ran past the limit of {worker.setup.turn_timeout:g} s"
        case "budget_exceeded":
            return f"it reached the budget of {worker.budget or 0:,} tokens"
        case "start_failed":
            return f"{worker.agent} said nothing before the start-up deadline"
        case "wrong_folder":
            return f"{worker.agent} was not working in {worker.setup.cwd}"
        case "lost":
            return f"its folder {worker.folder} was deleted in mid-turn"
    return ""


def others_in(shop: Shop, worker: int | None, root: str) -> list[str]:
    others = (each for each in shop.store.workers() if each.id != worker)
    return [each.name for each in others if git.root_of(each.setup.cwd) == root]
