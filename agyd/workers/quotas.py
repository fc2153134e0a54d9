"""This module keeps what agents say of their quota windows, and says when a worker's reserve bars a turn."""

import logging
import math
import time
from collections.abc import Iterable, Mapping
from typing import NamedTuple

import anyio
import msgspec

from agyd.agents.registry import agent_named
from agyd.agents.usage import LONGEST_QUOTA_WINDOW, QuotaReport, Window
from agyd.ledger import Ledger
from agyd.protocol.errors import BadInput
from agyd.protocol.workers import QuotaBucket
from agyd.workers.records import Setup

log = logging.getLogger(__name__)

OVERAGE = "paid overage"  # It is kept as a window that is full for as long as calls cost extra.
_UNDATED_FOR = 3600  # How long a figure counts if it comes with no reset, or with an absurd one.
_SAME_RESET = 600  # An agent that gives its reset as a time from now names a slightly different one each time.
_ASK_AGAIN_AFTER = 60


class QuotaWait(NamedTuple):
    """Says until when turns on some models must wait, and why."""

    models: str
    until: float | None
    why: str = "is used up"  # It follows "the quota".


class _StoredWindow(msgspec.Struct):
    agent: str
    models: str
    name: str
    used: float
    resets_at: float
    seen_at: float
    released: bool

    def why_it_bars(self, setup: Setup) -> str:
        left = round(max(1 - self.used, 0), 6)
        if left == 0 and not setup.allows_overage:
            return "is used up, and the plan allows no paid `overage`" if self.name == OVERAGE else "is used up"
        if left < setup.reserve and self.name != OVERAGE:
            return f"has {left:.0%} left, which is under the reserve of {setup.reserve:.0%}"
        return ""


class QuotaWindows:
    """Stores the latest figure for each window of each agent's subscription. A figure counts until its reset."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger
        self._asked_at: dict[str, float] = {}
        self._asking = anyio.Lock()

    def _current(self, now: float) -> list[_StoredWindow]:
        return self._ledger.all(_StoredWindow, "SELECT * FROM quota_windows WHERE resets_at > ? ORDER BY 1, 2, 3", now)

    def waits(self, setup: Setup, now: float) -> list[QuotaWait]:
        """Return a wait for each window that a worker launched with `setup` may not use."""
        if setup.allows_overage and not setup.reserve:
            return []
        own = (each for each in self._current(now) if not each.released)
        return [QuotaWait(each.models, each.resets_at, why) for each in own if (why := each.why_it_bars(setup))]

    def bars_overage(self, agent: str, setup: Setup, now: float) -> bool:
        """Return whether the agent's calls now cost extra, and a worker launched with `setup` may not make them."""
        windows = [] if setup.allows_overage else self._current(now)
        return any((each.agent, each.name, each.released) == (agent, OVERAGE, False) for each in windows)

    def reported(self, now: float) -> list[QuotaBucket]:
        """Return the windows of the agents that report them only in a turn, as `agyctl quota` shows them."""
        return [
            QuotaBucket(
                each.models,
                each.name,
                round(min(max(1 - each.used, 0), 1), 6),
                time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(each.resets_at)),
                each.agent,
                each.seen_at,
            )
            for each in self._current(now)
            if not agent_named(each.agent).answers_for_quota
        ]

    def take(self, agent: str, report: QuotaReport, now: float) -> None:
        """Store what the agent has reported in a turn."""
        known, windows = agent_named(agent), list(report.windows)
        with self._ledger.transaction():
            if report.is_using_overage:
                resets = (each.resets_at or 0 for each in windows if each.used_fraction >= 1)
                windows.append(Window(OVERAGE, 1, max(resets, default=None)))
            elif any(each.model is None for each in windows):
                self._ledger.write("DELETE FROM quota_windows WHERE agent = ? AND name = ?", agent, OVERAGE)
            for each in windows:
                group = known.model_quota_group(each.model) if each.model else known.quota_group(None)
                self._put(agent, group, each, now)

    def _put(self, agent: str, group: str, window: Window, now: float) -> None:
        if not math.isfinite(window.used_fraction):
            return
        resets_at = window.resets_at if 0 < (window.resets_at or 0) < now + LONGEST_QUOTA_WINDOW else now + _UNDATED_FOR
        sql = f"""
            INSERT INTO quota_windows VALUES (?, ?, ?, ?4, ?5, ?6, 0) ON CONFLICT (agent, models, name) DO UPDATE SET
                used = ?4, resets_at = ?5, seen_at = ?6, released = released AND abs(resets_at - ?5) < {_SAME_RESET}"""
        self._ledger.write(sql, agent, group, window.name, window.used_fraction, resets_at, now)

    async def ask(self, agent: str, setup: Setup, env: Mapping[str, str]) -> None:
        """Bring the figures up to date for an agent that has to be asked, unless they are fresh."""
        async with self._asking:
            if time.monotonic() < self._asked_at.get(agent, -math.inf) + _ASK_AGAIN_AFTER:
                return
            try:
                for group, window in await agent_named(agent).ask_for_quota(setup.program_of(agent), env):
                    self._put(agent, group, window, time.time())
            except BadInput as error:  # The turn will meet the same fault, and report it.
                log.warning("cannot check the reserve: %s", error)
            self._asked_at[agent] = time.monotonic()

    def note_use(self, agent: str) -> None:
        """Record that a turn has drawn on the agent's quota, so that the figures that it gave before are stale."""
        self._asked_at.pop(agent, None)

    def release(self, groups: Iterable[str]) -> None:
        """Let turns go on in these quotas' present windows."""
        for group in groups:
            self._ledger.write("UPDATE quota_windows SET released = 1 WHERE models = ?", group)
