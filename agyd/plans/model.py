"""What a plan says, once it has been read. It is stored, so a new field needs a default. Pure."""

import graphlib
import hashlib
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import Annotated

import msgspec
from msgspec.structs import replace

from agyd.core.settings import Seconds
from agyd.protocol.hub import HERE

Tokens = Annotated[int, msgspec.Meta(ge=1, le=2**62)]
Few = Annotated[int, msgspec.Meta(ge=1, le=100)]
Limit = Annotated[float, msgspec.Meta(gt=0, le=86_400)]
Text = Annotated[str, msgspec.Meta(pattern=r"^[^\0]*\S[^\0]*$")]

ROLL_OVER = 60_000
VERIFIES_NOTHING = "The plan has no gate and no checks, so it verifies nothing: any change will land."


class Options(msgspec.Struct, frozen=True, omit_defaults=True, rename={"with_": "with"}):
    """The keys between the `+++` lines."""

    gate: Text | None = None
    setup: Text | None = None
    workers: Few = 2
    gates: Few = 1
    hosts: list[str] | dict[str, Few] = []
    host_timeout: Limit = 120
    with_: Text = "agy"
    model: Text | None = None
    review: Text | None = None
    attempts: Few = 3
    budget: Tokens | None = None
    protect: list[Text] = []
    check_timeout: Limit = 1800
    turn_timeout: Seconds | None = None
    roll_over: Annotated[int, msgspec.Meta(ge=0, le=2**62)] = ROLL_OVER

    @property
    def places(self) -> dict[str, int]:
        """How many workers each host has."""
        given = self.hosts if isinstance(self.hosts, dict) else dict.fromkeys(self.hosts, self.workers)
        return {host.lower(): count for host, count in given.items()} or {HERE: self.workers}

    @property
    def proof(self) -> str:
        """Changes with what a commit must pass."""
        return digest(self.gate, self.setup)


class TaskSpec(msgspec.Struct, frozen=True, omit_defaults=True, rename={"with_": "with"}):
    """A task as the plan gives it."""

    id: str
    title: str
    body: str = ""
    after: list[str] = []
    check: Text | None = None
    with_: Text | None = None
    model: Text | None = None
    budget: Tokens | None = None
    manual: bool = False
    hold: bool = False

    @property
    def wording(self) -> str:
        """Changes with what its author is told."""
        return digest(self.title, self.body, self.check)


class Plan(msgspec.Struct, frozen=True):
    options: Options
    brief: str
    tasks: list[TaskSpec]
    warnings: list[str] = []

    def seen_from(self, host: str) -> "Plan":
        """A plan may call the board's own machine by its name, so that it can be run from any of its hosts."""
        places = {HERE if each == host else each: count for each, count in self.options.places.items()}
        return replace(self, options=replace(self.options, hosts=places))

    def agent_for(self, spec: TaskSpec) -> tuple[str, str | None]:
        """Its `with` and its `model`. The plan's model means nothing to another agent."""
        if spec.with_ in (None, self.options.with_):
            return self.options.with_, spec.model or self.options.model
        return spec.with_ or "", spec.model


def digest(*facts: object) -> str:
    return hashlib.sha256(msgspec.json.encode(facts)).hexdigest()[:16]


def waves(tasks: Sequence[TaskSpec]) -> dict[str, int]:
    """For each id, one more than the longest chain of tasks before it. Raises `graphlib.CycleError`."""
    after = {task.id: task.after for task in tasks}
    found: dict[str, int] = {}
    for id in graphlib.TopologicalSorter(after).static_order():
        found[id] = 1 + max((found[each] for each in after[id]), default=0)
    return found


def board_name(path: str) -> str:
    """The file's stem, as far as it can be part of a branch's name and a worker's."""
    words = re.findall(r"[A-Za-z0-9_]+(?:\.(?!lock\b)[A-Za-z0-9_]+)*", PurePath(path).stem)
    return "-".join(words).lstrip("_-")[:40].rstrip(".-").removesuffix(".lock") or "plan"
