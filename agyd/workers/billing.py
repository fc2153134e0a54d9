"""This module works out what one segment of a turn has spent, in tokens and in money."""

from typing import NamedTuple

from agyd.agents.prices import Prices, is_chosen_later
from agyd.agents.usage import Usage, plausible_tokens
from agyd.protocol.spending import NOTHING, Spend
from agyd.workers.outcome import tokens_used
from agyd.workers.progress import Progress
from agyd.workers.records import WorkerRow

_MOST_DOLLARS = 10**9


class Bill(NamedTuple):
    """Holds what a segment has spent, and the agent's running totals for its conversation afterwards."""

    spend: Spend = NOTHING
    calls: tuple[tuple[Usage, float | None], ...] = ()  # Each call with its model filled in, and its cost.
    total_tokens: int | None = None
    total_cost_usd: float | None = None

    @property
    def unpriced(self) -> Usage | None:
        """A call that keeps the whole cost from being known, if there is one."""
        return next((call for call, cost in self.calls if cost is None and self.spend.unpriced), None)


def calls_of(progress: Progress, worker: WorkerRow) -> list[Usage]:
    """Return the segment's calls, each with its model. Tokens that only the agent's total shows make one more."""
    named = (call.model for call in progress.in_transcript.calls)
    candidates = progress.model, worker.reported_model, worker.options.model, *named
    own = next((each for each in candidates if not is_chosen_later(each)), None)
    rest = Usage("rest", input=tokens_used(progress, worker.agy_total)[0] - progress.tokens)
    calls = (call for call in (*progress.calls, rest) if call.tokens or call.cached_input)
    return [call if call.model else call._replace(model=own) for call in calls]


def bill_for(progress: Progress, worker: WorkerRow, prices: Prices) -> Bill:
    """Return the bill so far. `worker` is as it was before the segment."""
    tokens, total_tokens = tokens_used(progress, worker.agy_total)
    calls = calls_of(progress, worker)
    costs = [prices.cost_of(call) for call in calls]
    is_unreported = progress.spoke and progress.ended is not None and not calls
    spend = Spend(tokens, sum(filter(None, costs)), int(None in costs or is_unreported))
    # A figure for each call is better than a total, which may leave out subagents.
    is_itemised = bool(calls) and all(call.cost_usd is not None for call in calls)
    is_corrected = any(prices.configured_for(call.model) for call in calls)
    distrusts_total = is_itemised or is_corrected or _totals_lack_calls(progress, worker)
    total, before = progress.total_cost_usd, worker.reported_cost_usd
    if total is None or not 0 < total < _MOST_DOLLARS:
        total = None if before is None else before + spend.known_cost_usd
    elif before is not None and total > before and not distrusts_total:
        spend = Spend(tokens, total - before)
    return Bill(spend, tuple(zip(calls, costs, strict=True)), total_tokens, total)


def _totals_lack_calls(progress: Progress, worker: WorkerRow) -> bool:
    """Return whether the agent's running totals lack something that was charged, as they may after it was killed."""
    total = plausible_tokens(progress.ended.total) if progress.ended else 0
    return bool(total) and total - (worker.agy_total or 0) < progress.tokens
