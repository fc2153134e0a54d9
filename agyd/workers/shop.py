"""What all the parts of the workers' job share, and what they tell the rest of the daemon."""

import dataclasses
import time
from collections import Counter
from typing import NamedTuple, Protocol

from agyd.agents.agy.quota import quota_group
from agyd.core.bells import Bells
from agyd.core.places import Places
from agyd.core.settings import WorkerSettings
from agyd.ledger import Ledger
from agyd.protocol.workers import Turn
from agyd.system import linux
from agyd.workers.environments import Environments
from agyd.workers.gate import Gate
from agyd.workers.records import TurnRow, WorkerRow
from agyd.workers.store import Store


class Ending(NamedTuple):
    turn: Turn
    asked: TurnRow
    began: bool  # Whether agy acted on the prompt at all.
    awaited: bool  # Whether a client is waiting to hear of it.


class Observer(Protocol):
    """Called inside the transaction that makes the change, so the two commit together."""

    def check_free(self, name: str, conversation: str | None) -> None:
        """Raise if a live session outside the workers has this name or this conversation."""

    def worker_changed(self, worker: WorkerRow, keeper: linux.Process | None, busy: bool) -> None: ...

    def turn_ended(self, worker: WorkerRow, ending: Ending) -> None: ...


class Hold(NamedTuple):
    why: str
    until: float | None = None


@dataclasses.dataclass
class Shop:
    """Bells: ("orders", id) wakes a worker's driver, and ("worker", id) whoever is watching that worker."""

    ledger: Ledger
    bells: Bells
    places: Places
    settings: WorkerSettings
    observer: Observer = dataclasses.field(init=False)  # Set by `Workers.start`.

    def __post_init__(self) -> None:
        self.store = Store(self.ledger)
        self.environments = Environments(self.places.runtime)
        self.gate = Gate(self.settings.max_running_turns, self.settings.start_gap, self.bells)
        self.awaited: Counter[int] = Counter()

    def wake(self, worker: int) -> None:
        self.bells.ring(("orders", worker), ("worker", worker))

    def hold_on(self, worker: WorkerRow, now: float) -> Hold | None:
        """Why the worker may not start a turn."""
        if worker.is_over_budget():
            return Hold(f"its budget is used up; raise it with `agyctl budget {worker.name} TOKENS`")
        for hold in self.store.holds(now):
            if hold.models == quota_group(worker.setup.model):
                until = time.strftime("%a %H:%M:%S", time.localtime(hold.until)) if hold.until else "it is lifted"
                why = f"held until {until}, as the {hold.models} quota is used up; `agyctl quota --release` lifts it"
                return Hold(why, hold.until)
        if self.environments.of(worker) is None:
            return Hold(f"its environment was lost in a reboot; the next prompt from {worker.launcher} supplies it")
        return None
