"""One try at a turn on one agy process: offer the prompt, follow the journal, and enforce the deadlines."""

import math
import time
from collections.abc import Callable

import anyio.lowlevel

from agyd.agents.agy.stream import prompt_line
from agyd.core.bells import Bell
from agyd.protocol.workers import Reason
from agyd.workers.process import AgyProcess
from agyd.workers.progress import Progress, judge
from agyd.workers.records import TurnRow, WorkerRow
from agyd.workers.run import Run
from agyd.workers.shop import Shop

# agy's own timeout goes first, since only that one releases a reply held back by a background command.
_TIMEOUT_MARGIN = 2
_STDERR_LAG = 0.3  # The reason for a failure may reach stderr just after its result.


class Attempt:
    def __init__(self, shop: Shop, worker: WorkerRow, turn: TurnRow, agy: AgyProcess, bell: Bell) -> None:
        self._shop = shop
        self._worker = worker
        self._turn = turn
        self._agy = agy
        self._bell = bell
        self._position = turn.position
        self._began_at = time.monotonic()
        self._working_since = math.inf
        self._result_at = math.inf
        self._offered = False
        self._interrupted = False
        self.progress = Progress(turn.id, turn.prompt, worker.conversation, cold=turn.position == 0)

    def catch_up(self) -> bool:
        """False if the journal held nothing new."""
        if self._agy.run is None:
            return False
        before, self._position = self._position, self._agy.absorb(self.progress, self._position)
        if self.progress.conversation and not self._worker.conversation:
            self._shop.ledger.update("workers", self._worker.id, conversation=self.progress.conversation)
            self._worker = self._shop.store.worker(self._worker.id)
        return self._position != before

    async def follow(self, run: Run, announce: Callable[[], None]) -> None:
        """Returns when there is a result to judge, or none can come."""
        while True:
            gone = not run.connected
            news = self.catch_up()
            announce()
            if gone and not news:
                return
            now = time.monotonic()
            if self.progress.result:
                self._result_at = min(self._result_at, now)
                if self._is_settled(now) and not news:
                    return
            else:
                await self._steer(run, now)
            if news:
                await anyio.lowlevel.checkpoint()
            else:
                await self._bell.wait(min(at for at in (*self._deadlines(), math.inf) if at > now) - now)

    def _is_settled(self, now: float) -> bool:
        if self._interrupted:
            return False  # Whoever interrupted is promised that nothing is left running.
        may_have_timed_out = now >= self._timeout_at() - 2 * _TIMEOUT_MARGIN
        is_clean = judge(self.progress).reason is None and not may_have_timed_out
        return is_clean or now >= self._result_at + _STDERR_LAG

    async def _steer(self, run: Run, now: float) -> None:
        progress = self.progress
        if progress.ready:
            self._working_since = min(self._working_since, now)
        if not self._interrupted and self._cancel(now):
            self._interrupted = True
            await run.interrupt()
        # agy opens a new conversation if it has lost the old one, so a resumed one is shown first if possible.
        may_offer = progress.ready or not self._worker.conversation or now >= self._offer_at()
        if may_offer and not (self._offered or progress.taken or run.closing):
            self._offered = True
            await run.offer(self._turn.id, prompt_line(self._turn.prompt))

    def _cancel(self, now: float) -> Reason | None:
        if asked := self._shop.store.cancel_of(self._turn.id):
            return asked
        reason: Reason
        if self.progress.replaced:
            reason = "conversation_lost"
        elif self._shop.store.worker(self._worker.id).is_over_budget(self.progress.step_tokens):
            reason = "budget_exceeded"
        elif not self.progress.ready and now >= self._give_up_at():
            reason = "start_failed"
        elif now >= self._timeout_at():
            reason = "timeout"
        else:
            return None
        self._shop.ledger.update("turns", self._turn.id, cancel=reason)
        return reason

    def _deadlines(self) -> tuple[float, ...]:
        return self._offer_at(), self._give_up_at(), self._timeout_at(), self._result_at + _STDERR_LAG

    def _offer_at(self) -> float:
        return self._began_at + self._shop.settings.init_wait

    def _give_up_at(self) -> float:
        return self._began_at + self._shop.settings.start_timeout

    def _timeout_at(self) -> float:
        return self._working_since + (self._worker.setup.turn_timeout or math.inf) + _TIMEOUT_MARGIN
