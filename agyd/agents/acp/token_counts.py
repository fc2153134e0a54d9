"""This module counts a turn's tokens from the little that the protocol says of them."""

import itertools

from agyd.agents.acp.messages import Tokens, Update
from agyd.agents.dialogue import ContextSize, Fact, TotalCost
from agyd.agents.rpc import read
from agyd.agents.usage import Usage

_WHOLE_TURN = "turn"


class TokenCounts:
    """Counts each model call if the agent reports each, as Qwen Code does, and otherwise the turn as one record.

    The turn's count comes only with its answer. Until then it has used at least what the conversation has gained.
    """

    def __init__(self, context: int, *, estimates: bool) -> None:
        self._context = context
        self._estimates = estimates
        self._estimate = Usage(_WHOLE_TURN, shows_context=False)
        self._reports_each_call = False
        self._calls = itertools.count()

    def take(self, update: Update) -> list[Fact]:
        """Return what an update of any kind says of tokens."""
        if isinstance(counts := update.meta.get("usage"), dict):
            self._reports_each_call = True
            is_own = "parentToolCallId" not in update.meta
            usage = read(counts, Tokens).as_usage(str(next(self._calls)), shows_context=is_own)
            return [*self._drop_estimate(), usage]
        if update.session_update != "usage_update":
            return []
        cost = [TotalCost(update.cost.amount or 0)] if update.cost and update.cost.currency == "USD" else []
        gained, self._context = max(update.used - self._context, 0), update.used
        if self._reports_each_call or not self._estimates:
            return [*cost, ContextSize(update.used)]
        self._estimate = self._estimate._replace(input=self._estimate.input + gained)
        return [*cost, self._estimate, ContextSize(update.used)]

    def finish(self, counts: Tokens) -> list[Fact]:
        """Return the record that the answer's counts make, if they say more than is known."""
        usage = counts.as_usage(_WHOLE_TURN, shows_context=False)
        return [usage] if usage.tokens > self._estimate.tokens and not self._reports_each_call else []

    def _drop_estimate(self) -> list[Fact]:
        had_one, self._estimate = self._estimate.tokens > 0, self._estimate._replace(input=0)
        return [self._estimate] if had_one else []
