"""This module holds what all parts of the package share, and the interfaces through which they call the daemon."""

import dataclasses
import os
import time
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple, Protocol

from agyd.agents.prices import Prices, how_to_price, is_chosen_later
from agyd.agents.registry import BUILT_IN, agent_named
from agyd.agents.tool_hooks import Act
from agyd.core.environments import Environments
from agyd.core.paths import Paths
from agyd.core.settings import AgentSettings, WorkerSettings
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.protocol.errors import BadInput
from agyd.protocol.mesh import Message
from agyd.protocol.spending import Budget, Unit, unit_of
from agyd.protocol.workers import QuotaHold, Standing, Turn
from agyd.system import os_api
from agyd.workers import billing
from agyd.workers.billing import Bill
from agyd.workers.progress import Progress
from agyd.workers.quotas import QuotaWait, QuotaWindows
from agyd.workers.records import TurnRow, WorkerRow
from agyd.workers.sets import WorkerSets
from agyd.workers.store import Store
from agyd.workers.turn_limiter import TurnLimiter


class Ending(NamedTuple):
    """Describes a turn that has just ended, for the observer."""

    turn: Turn
    asked: TurnRow
    began: bool  # Whether an agent acted on the prompt at all.
    awaited: bool  # Whether a client is waiting to hear of it.


class Observer(Protocol):
    """Hears of changes to workers on behalf of the rest of the daemon.

    It is called inside the transaction that makes the change, so the two commit together.
    """

    def check_free(self, name: str, conversation: str | None) -> None:
        """Raise if a live session outside the workers has this name or this conversation."""

    def worker_changed(self, worker: WorkerRow, keeper: os_api.Process | None, busy: bool) -> None: ...

    def turn_ended(self, worker: WorkerRow, ending: Ending) -> None: ...

    def question_of(self, worker: WorkerRow) -> str:
        """Return the question that the worker has asked the user and has no answer to, or ""."""

    def mail_taken(self, worker: WorkerRow, since: float) -> list[Message]:
        """Return the latest messages sent since then that the worker was given in mid-turn, oldest first."""


class Guard(Protocol):
    """Judges the tool calls of an agent that has no hook, and shows its tools in its output instead."""

    async def before_acts(self, worker: WorkerRow, acts: Sequence[Act], cwd: str, tool: str) -> str | None:
        """Return why the tool may not run, or None if it may."""

    def after_write(self, worker: WorkerRow, path: str) -> None: ...


class Hold(NamedTuple):
    """Says why a worker may not start a turn, and until when if that is known."""

    standing: Standing
    why: str
    until: float | None = None


@dataclasses.dataclass
class WorkerContext:
    """Bundles the ledger, settings and shared state that the parts of this package work with."""

    ledger: Ledger
    wakeups: Wakeups
    paths: Paths
    settings: WorkerSettings
    agents: dict[str, AgentSettings]
    observer: Observer
    guard: Guard
    prices: Prices

    def __post_init__(self) -> None:
        self.store = Store(self.ledger, self.wakeups)
        self.quotas = QuotaWindows(self.ledger)
        self.sets = WorkerSets(self.store, self.paths)
        self.environments = Environments(self.paths)
        self.limiter = TurnLimiter(self.settings.max_running_turns, self.settings.start_gap, self.wakeups)
        self.awaited: Counter[int] = Counter()
        self.started_early: set[int] = set()  # The workers whose process still waits for its first turn.
        # Why each worker's latest calls had no price. A new daemon may have other prices, so this is not stored.
        self.unpriced: dict[int, str] = {}
        self.notices: dict[int, str] = {}  # By open turn, what its agent is to be told at its next hook.

    def env_of(self, folder: str) -> dict[str, str]:
        """Return a worker's environment. After a reboot it is the daemon's, which will do for clearing up."""
        inherited = self.environments.of(folder)
        return inherited.env if inherited else dict(os.environ)

    def hold_on(self, worker: WorkerRow, now: float) -> Hold | None:
        """Return why the worker may not start a turn, or None if it may."""
        name = worker.name
        if worker.is_over_budget():
            return Hold("over_budget", f"its budget is used up; raise it with `agyctl budget {name} LIMIT`")
        if why := self.why_uncounted(worker, worker.budget):
            return Hold("over_budget", f"{why}; `agyctl budget {name} 0` removes the budget")
        if worker.held_by:
            return Hold("held", f"paused since turn {worker.held_by} failed; `agyctl resume {name}` lets it go on")
        if (own := self.quota_hold(worker, worker.agent, now)) and not self.fall_back_for(worker, now):
            holds = filter(None, (self.quota_hold(worker, each, now) for each in worker.setup.agents))
            hold = min([own, *holds], key=lambda each: each.until or float("inf"))
            until = time.strftime("%a %H:%M:%S", time.localtime(hold.until)) if hold.until else "you release it"
            why = (
                f"waiting until {until}, as the {hold.models} quota {hold.why}; `agyctl quota --release` ends the wait"
            )
            return Hold("quota", why, hold.until)
        if self.environments.of(worker.folder) is None:
            return Hold("reboot", f"its environment was lost in a reboot; `agyctl resume {name}` supplies it")
        return None

    def quota_group(self, worker: WorkerRow, agent: str, *, one_model: bool = False) -> str:
        """Return the name of the quota that the worker would draw on with this agent, or of its model's own quota.

        With no model named, an agent uses the user's saved choice, which only its own reports reveal.
        """
        reported = worker.reported_model if agent == worker.agent else None
        model = reported or worker.setup.options_of(agent).model or self.store.usual_model(agent)
        return agent_named(agent).model_quota_group(model) if one_model else agent_named(agent).quota_group(model)

    def quota_hold(self, worker: WorkerRow, agent: str, now: float) -> QuotaWait | None:
        """Return what keeps the worker from this agent for longest: a used-up quota, or the worker's own reserve."""
        holds, windows = self.store.holds(now), self.quotas.waits(worker.setup, now)
        if not (holds or windows):
            return None
        groups = {self.quota_group(worker, agent, one_model=each).lower() for each in (False, True)}
        waits = [*(QuotaWait(hold.models, hold.until) for hold in holds), *windows]
        own = (wait for wait in waits if wait.models.lower() in groups)
        return max(own, key=lambda wait: wait.until or float("inf"), default=None)

    def waits_for_windows(self, now: float) -> list[QuotaHold]:
        """Return the quotas for whose windows some queued turn is waiting."""
        idle = (each for each in self.store.workers() if not self.store.running_turn(each.id))
        waiting = (each for each in idle if self.store.open_turns(each.id))
        waits = (self.quota_hold(worker, agent, now) for worker in waiting for agent in worker.setup.agents)
        held = self.store.holds(now)
        found = dict.fromkeys(QuotaHold(each.models, each.until) for each in waits if each)
        return [each for each in found if each not in held]

    async def check_reserve(self, worker: WorkerRow) -> None:
        """Refresh the quota figures for a worker with a reserve, from each agent that gives them only when asked."""
        if not worker.setup.reserve:
            return
        for agent in worker.setup.agents:
            if agent_named(agent).answers_for_quota and not self.quota_hold(worker, agent, time.time()):
                await self.quotas.ask(agent, worker.setup, self.env_of(worker.folder))
        self.store.notify_watchers(worker.id)

    def bill_for(self, progress: Progress, worker: WorkerRow) -> Bill:
        """Return what the segment has spent so far, and note whether its calls can be priced."""
        bill = billing.bill_for(progress, worker, self.prices)
        if bill.unpriced and not agent_named(worker.agent).reports_cost:
            self.unpriced[worker.id] = how_to_price(bill.unpriced.model)
        elif bill.calls:
            self.unpriced.pop(worker.id, None)
        return bill

    def uncounted(self, agent: str, worker: int = 0) -> dict[Unit, str]:
        """Map each unit in which no budget could be kept for the agent, or for that worker on it, to the reason."""
        silent = f"{agent} reports no tokens, so no budget can be kept. Limit its turns by time instead"
        unpriced: dict[Unit, str] = {"money": self.unpriced[worker]} if worker in self.unpriced else {}
        if agent in BUILT_IN:  # Each of those reports its usage, so one answer without any proves nothing.
            return unpriced
        return unpriced | dict.fromkeys(self.store.never_reports(agent), silent)

    def why_uncounted(self, worker: WorkerRow, budget: Budget | None) -> str:
        """Say why the worker could not be kept to this budget, or nothing if it could."""
        return self.uncounted(worker.agent, worker.id).get(unit_of(budget), "") if budget else ""

    async def check_budget(self, budget: Budget | None, agent: str, model: str | None) -> None:
        """Raise `BadInput` if it is known already that this agent and model could not be kept to the budget."""
        if budget and (why := self.uncounted(agent).get(unit_of(budget))):
            raise BadInput(f"{why}.")
        needs_price = isinstance(budget, str) and not (agent_named(agent).reports_cost or is_chosen_later(model))
        if model and needs_price and not await self.prices.has_price(model):
            raise BadInput(f"{how_to_price(model)}.")

    def fall_back_for(self, worker: WorkerRow, now: float) -> str | None:
        """Return the worker's next agent that still has quota, if any."""
        return next((agent for agent in fall_back_order(worker) if not self.quota_hold(worker, agent, now)), None)


def fall_back_order(worker: WorkerRow) -> list[str]:
    """Return the agents that a worker can fall back on: those after its own, and then those before."""
    agents = worker.setup.agents or [worker.agent]
    own = agents.index(worker.agent)
    return agents[own + 1 :] + agents[:own]
