"""This module works out each model call's usage from the running totals that Codex reports for each thread."""

from agyd.agents.codex.messages import Tokens, TokensNotification
from agyd.agents.usage import Usage


class TokenCounts:
    """Counts the model calls of one turn, on the worker's thread and on its subagents' threads.

    Codex sends old figures again on a resume, after an error and before a compaction, so only a rise in a thread's
    total is a call. A thread's first figures in a turn are new only if its model has been heard by then.
    """

    def __init__(self) -> None:
        self.models: dict[str, str | None] = {}  # By thread.
        self._heard: set[str] = set()
        self._totals: dict[str, Tokens] = {}

    def expect_new_figures(self, thread: str) -> None:
        self._heard.add(thread)

    def total_of(self, thread: str) -> int:
        return self._totals.get(thread, Tokens()).charged

    def take(self, update: TokensNotification, *, is_own_thread: bool) -> Usage | None:
        """Return the call that the update reports, or None if it reports nothing new."""
        thread, total = update.thread_id, update.token_usage.total
        before, self._totals[thread] = self._totals.get(thread), total
        if before is not None:
            gained = total - before
        else:
            gained = update.token_usage.last if thread in self._heard else Tokens()
        if gained.charged <= 0:
            return None
        usage = gained.as_usage(f"{thread}:{total.total_tokens}")
        return usage._replace(model=self.models.get(thread), shows_context=is_own_thread)
