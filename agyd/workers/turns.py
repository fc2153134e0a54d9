"""A turn's changes of state: queued, cancelled, and finished with all that follows from it."""

import logging
import time
from typing import Literal

from agyd.agents.agy.failures import seconds_to_reset
from agyd.agents.agy.quota import quota_group
from agyd.core import git
from agyd.ledger import as_json
from agyd.protocol.errors import Conflict
from agyd.protocol.workers import Event, Reason
from agyd.workers.progress import Outcome, Progress, tokens_used
from agyd.workers.records import TurnRow, WorkerRow
from agyd.workers.shop import Ending, Shop

log = logging.getLogger(__name__)

MAX_QUEUED_TURNS = 1000


def queue(
    shop: Shop,
    worker: WorkerRow,
    prompt: str,
    sender: str,
    origin: Literal["prompt", "mail"] = "prompt",
    *,
    urgent: bool = False,
    notify: bool = False,
) -> int:
    """An urgent turn ends the running one and goes next."""
    if len(shop.store.open_turns(worker.id)) >= MAX_QUEUED_TURNS:
        raise Conflict(f"{worker.name} already has {MAX_QUEUED_TURNS:,} turns waiting. Let some of them finish.")
    with shop.ledger.transaction():
        if urgent:
            cancel_running(shop, worker, "interrupted", sender)
        turn = shop.ledger.insert(
            "turns",
            worker_id=worker.id,
            origin=origin,
            sender=sender,
            prompt=prompt,
            urgent=urgent,
            notify=notify,
            queued_at=time.time(),
        )
    shop.wake(worker.id)
    return turn


def cancel_running(shop: Shop, worker: WorkerRow, reason: Reason, by: str) -> int | None:
    if turn := shop.store.running_turn(worker.id):
        shop.ledger.write(
            "UPDATE turns SET cancel = ?, cancelled_by = ? WHERE id = ? AND cancel IS NULL", reason, by, turn
        )
        shop.wake(worker.id)
    return turn


def cancel_queued(shop: Shop, worker: WorkerRow, turn: int, reason: Reason, by: str) -> None:
    with shop.ledger.transaction():
        shop.ledger.update("turns", turn, cancel=reason, cancelled_by=by)
        finish(shop, worker, turn, Outcome(reason), Progress(turn), None)


def deserves_another_try(turn: TurnRow, progress: Progress, outcome: Outcome) -> bool:
    """Only ever when it is certain that agy did nothing with the prompt."""
    if turn.cancel or progress.began:
        return False
    if outcome.reason == "signed_out":
        return not turn.retried  # agy sometimes says so falsely.
    was_on_its_way_out = not progress.cold or progress.asked_to_end
    return was_on_its_way_out and not progress.taken and progress.exit_status is not None


def finish(
    shop: Shop, worker: WorkerRow, turn: int, outcome: Outcome, progress: Progress, changed: list[str] | None
) -> None:
    now, asked = time.time(), shop.store.turn_row(turn)
    tokens, agy_total = tokens_used(progress, worker.agy_total)
    detail = outcome.detail or _cancellation(asked, worker, outcome.reason)
    extra = {**(progress.result.extra if progress.result else {}), "tokens": tokens}
    last = (
        Event(now, "stop_failure", turn=turn, text=detail, failed=True, extra={**extra, "reason": outcome.reason})
        if outcome.reason
        else Event(now, "stop", turn=turn, extra=extra)
    )
    with shop.ledger.transaction():
        shop.store.add_events(worker.id, [*progress.close_tools(now), last])
        shop.ledger.update(
            "turns",
            turn,
            state="failed" if outcome.reason else "succeeded",
            ended_at=now,
            reason=outcome.reason,
            detail=detail,
            reply=outcome.reply,
            tokens=tokens,
            changed_files=as_json(changed),
            shared_with=as_json(others_in(shop, worker, asked.snapshot.root) if asked.snapshot else []),
            snapshot=None,
        )
        if asked.state == "running":
            shop.ledger.update("workers", worker.id, tokens=worker.tokens + tokens, agy_total=agy_total)
        if outcome.reason == "quota_exhausted":
            reset_in = seconds_to_reset("\n".join([detail, *progress.stderr]))
            until = None if reset_in is None else now + reset_in
            shop.ledger.write(
                "INSERT OR REPLACE INTO quota_holds VALUES (?, ?)", quota_group(worker.setup.model), until
            )
            shop.bells.ring(*(("worker", each.id) for each in shop.store.workers()))
        ending = Ending(shop.store.turn(turn), asked, progress.began, awaited=turn in shop.awaited)
        shop.observer.turn_ended(shop.store.worker(worker.id), ending)
    shop.wake(worker.id)
    log.info("%s turn %d: %s, %d tokens", worker.name, turn, outcome.reason or "succeeded", tokens)


def _cancellation(turn: TurnRow, worker: WorkerRow, reason: Reason | None) -> str:
    match reason:
        case "interrupted" | "stopped":
            return f"{reason} by {turn.cancelled_by or 'a signal'}"
        case "timeout":
            return f"it ran past the limit of {worker.setup.turn_timeout:g} s"
        case "budget_exceeded":
            return f"it reached the budget of {worker.budget or 0:,} tokens"
        case "start_failed":
            return "agy said nothing before the start-up deadline"
    return ""


def others_in(shop: Shop, worker: WorkerRow, root: str) -> list[str]:
    others = (each for each in shop.store.workers() if each.id != worker.id)
    return [each.name for each in others if git.root_of(each.setup.cwd) == root]
