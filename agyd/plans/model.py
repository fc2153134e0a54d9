"""These are the records of a plan that has been read. They are stored, so a new field needs a default.

A field of `Options` is an option, and a field of `TaskSpec` is a task's key: the parser needs no change for a new one.
Its type says how it is read. An `int` takes `500k`, a `float` is a duration such as `5m`, a `bool` takes yes or no, a
`list` takes items between commas, and a `Command` is checked by bash.
"""

import graphlib
import hashlib
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated

import msgspec
from msgspec.structs import replace

from agyd.core.settings import Seconds
from agyd.protocol.confinement import Widening
from agyd.protocol.hub import HERE
from agyd.protocol.spending import Dollars

Tokens = Annotated[int, msgspec.Meta(ge=1, le=2**62)]
Few = Annotated[int, msgspec.Meta(ge=1, le=100)]
Limit = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
Text = Annotated[str, msgspec.Meta(pattern=r"^[^\0]*\S[^\0]*$")]
Command = Annotated[Text, msgspec.Meta(extra={"command": True})]

ROLL_OVER = 60_000


class Options(msgspec.Struct, frozen=True, omit_defaults=True, rename={"with_": "with"}):
    """Holds the options of a whole plan, which are written between its `+++` lines."""

    gate: Command | None = None
    setup: Command | None = None
    base: Text | None = None
    workers: Few = 2
    gates: Few = 1
    hosts: list[str] | dict[str, Few] = []
    host_timeout: Limit = 120
    with_: Text = "agy"
    model: Text | None = None
    effort: Text | None = None
    review: Text | None = None
    review_model: Text | None = None
    review_effort: Text | None = None
    accept: Text | None = None  # The agent that tries the result against the brief's criteria.
    accept_rounds: Few = 2
    attempts: Few = 3
    budget: Tokens | Dollars | None = None
    deadline: Text | None = None
    reserve: Text = "0%"
    overage: bool = False  # Whether it may go on when a subscription begins to charge for each call.
    protect: list[Text] = []
    hooks: bool = True  # Whether the repository's pre-commit hook judges each task.
    check_timeout: Limit = 1800
    turn_timeout: Seconds | None = None
    roll_over: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = ROLL_OVER
    read: list[Text] = []  # These four widen confinement, as the fields of `Widening` do.
    write: list[Text] = []
    sockets: list[Text] = []
    env: list[Text] = []

    @property
    def widening(self) -> Widening:
        return Widening(self.read, self.write, self.sockets, self.env)

    @property
    def slots_by_host(self) -> dict[str, int]:
        """How many tasks each host may work on at once."""
        given = self.hosts if isinstance(self.hosts, dict) else dict.fromkeys(self.hosts, self.workers)
        return {host.lower(): count for host, count in given.items()} or {HERE: self.workers}

    @property
    def gate_hash(self) -> str:
        """A hash of the commands that every commit must pass."""
        return digest(self.gate, self.setup)


class TaskSpec(msgspec.Struct, frozen=True, omit_defaults=True, rename={"with_": "with"}):
    """Holds a task as the plan gives it."""

    id: str
    title: str
    body: str = ""
    after: list[str] = []
    check: Command | None = None
    with_: Text | None = None
    model: Text | None = None
    budget: Tokens | Dollars | None = None
    meets: list[Few] = []  # The numbers of the criteria that it is for.
    touches: list[Text] = []  # The files that it is expected to change.
    manual: bool = False
    hold: bool = False
    changes_tests: bool = False  # It may remove or skip tests, and loosen the scripts of checks.
    fixes_gate: bool = False  # It may start while the gate fails, and every other task waits for it.

    @property
    def text_hash(self) -> str:
        """A hash of what the task's author is told to do."""
        return digest(self.title, self.body, self.check)


class Plan(msgspec.Struct, frozen=True):
    """Holds a whole plan. Its brief is the text before the first task, which every author is given."""

    options: Options
    brief: str
    tasks: list[TaskSpec]
    warnings: list[str] = []

    def seen_from(self, host: str) -> "Plan":
        """Return the plan with that host called `here`, so that one plan can be run from any of its hosts."""
        slots = {HERE if each == host else each: count for each, count in self.options.slots_by_host.items()}
        return replace(self, options=replace(self.options, hosts=slots))

    def agent_for(self, spec: TaskSpec) -> tuple[str, str | None]:
        """Return a task's `with` and `model`. The plan's model means nothing to another agent."""
        if spec.with_ in (None, self.options.with_):
            return self.options.with_, spec.model or self.options.model
        return spec.with_ or "", spec.model


def digest(*facts: object) -> str:
    """Return a short hash that changes when any of the facts does."""
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16]


def _in_order(tasks: Sequence[TaskSpec]) -> list[tuple[str, list[str]]]:
    """Return each id with those that it waits for, which all come before it."""
    after = {task.id: task.after for task in tasks}
    return [(id, after[id]) for id in graphlib.TopologicalSorter(after).static_order()]


def waves(tasks: Sequence[TaskSpec]) -> dict[str, int]:
    """Map each id to one more than the longest chain of tasks before it, or raise `graphlib.CycleError`."""
    found: dict[str, int] = {}
    for id, after in _in_order(tasks):
        found[id] = 1 + max((found[each] for each in after), default=0)
    return found


def ancestors(tasks: Sequence[TaskSpec]) -> dict[str, set[str]]:
    """Map each id to itself and all that it waits for, directly or not."""
    found: dict[str, set[str]] = {}
    for id, after in _in_order(tasks):
        found[id] = {id}.union(*(found[each] for each in after))
    return found


def longest_chain(tasks: Sequence[TaskSpec]) -> list[str]:
    """Return the ids of the longest run of tasks in which each waits for the one before."""
    after, wave = {task.id: task.after for task in tasks}, waves(tasks)
    chain, choices = [], list(after)
    while choices:
        chain.append(max(choices, key=wave.__getitem__))
        choices = after[chain[-1]]
    return chain[::-1]


def board_name(path: str) -> str:
    """Name a plan's board for its file's stem, as far as that can be part of a branch's name and a worker's."""
    words = re.findall(r"[A-Za-z0-9_]+(?:\.(?!lock\b)[A-Za-z0-9_]+)*", PurePath(path).stem)
    return "-".join(words).lstrip("_-")[:40].rstrip(".-").removesuffix(".lock") or "plan"
