"""The rules that a planner's plan must meet, and what is pointed out in it. All of this is pure."""

import itertools
import re
from collections.abc import Iterator
from fnmatch import fnmatchcase

import msgspec

from agyd.plans.criteria import criteria_in
from agyd.plans.model import Options, Plan, TaskSpec, ancestors
from agyd.plans.protection import protected
from agyd.protocol.board import PlanTrial
from agyd.text import listed, one_line

_MOST_FAULTS = 20
_MUST_BE_MENDED = ("cannot_fail", "already_passes", "uncommitted")
_PLACEHOLDER = re.compile(r"^\W*(TBD|TODO|FIXME)\W*$|\[NEEDS CLARIFICATION", re.MULTILINE)
_EXPECTED = {"gate", "setup", "id", "title", "body", "after", "check", "meets", "touches"}
_MEANINGS = {
    **dict.fromkeys(("read", "write", "sockets", "env"), "This widens confinement, and its trial did not allow it."),
    "hosts": "This sends the repository to other machines.",
    "changes_tests": "This lets it remove or skip tests.",
    "fixes_gate": "This lets the board start although the gate fails.",
}


def faults_in(plan: Plan, trial: PlanTrial, old: Plan | None) -> list[str]:
    """Return what the planner must put right. It need not mend a weakness that the plan had before a revision."""
    inherited = set(_faults_of_form(old)) if old else set()
    kept = {spec.id for spec in plan.tasks if old and any(spec.check == each.check for each in old.tasks)}
    if old and old.options.gate == plan.options.gate:
        kept.add("")
    found = [
        each.text
        for each in trial.findings
        if each.is_fault or (each.kind in _MUST_BE_MENDED and each.task not in kept)
    ]
    return [*found, *(fault for fault in _faults_of_form(plan) if fault not in inherited)][:_MOST_FAULTS]


def _faults_of_form(plan: Plan) -> Iterator[str]:
    written = [spec for spec in plan.tasks if not spec.manual]
    if not (criteria := criteria_in(plan.brief)):
        yield "The plan has no numbered list under `### Criteria`."
    for number in range(1, len(criteria) + 1):
        if not any(number in spec.meets for spec in plan.tasks):
            yield f"Criterion {number} is in the `meets` of no task."
    for spec in written:
        if not spec.check:
            yield f"The task {spec.id} has no `check`."
        if not spec.touches:
            yield f"The task {spec.id} has no `touches`."
        if barred := protected(spec.touches, plan.options.protect):
            yield f"The task {spec.id} touches {listed(barred)}, which `protect` covers."
    for name, text in [("The opening text", plan.brief), *((f"The task {spec.id}", spec.body) for spec in written)]:
        if _PLACEHOLDER.search(text):
            yield f"{name} leaves something to be filled in."
    before = ancestors(plan.tasks)
    for one, other in itertools.combinations(written, 2):
        if one.check and one.check == other.check:
            yield f"The tasks {one.id} and {other.id} have the same check."
        if one.id not in before[other.id] and other.id not in before[one.id] and (shared := _shared(one, other)):
            yield f"The tasks {one.id} and {other.id} may run together, and both touch {listed(shared)}."


def _shared(one: TaskSpec, other: TaskSpec) -> list[str]:
    return [path for path in one.touches if any(_covers(path, each) or _covers(each, path) for each in other.touches)]


def _covers(pattern: str, path: str) -> bool:
    pattern, path = pattern.removeprefix("./").rstrip("/"), path.removeprefix("./")
    return f"{path}/".startswith(f"{pattern}/") or fnmatchcase(path, pattern)


def cautions_about(plan: Plan, asked: Options, old: Plan | None) -> list[str]:
    """Name every option and key that differs from what the user had or asked for, but for those that a planner sets."""
    old_tasks = {spec.id: spec for spec in old.tasks} if old else {}
    found = list(_differences("The plan", plan.options, asked))
    for spec in plan.tasks:
        found += _differences(f"The task {spec.id}", spec, old_tasks.get(spec.id, TaskSpec("", "")))
    return found


def _differences(who: str, new: msgspec.Struct, old: msgspec.Struct) -> Iterator[str]:
    now, before = msgspec.to_builtins(new), msgspec.to_builtins(old)
    for key in (key for key in now | before if key not in _EXPECTED and now.get(key) != before.get(key)):
        if key in now:
            value = msgspec.json.encode(now[key]).decode()
            yield f"{who} sets `{key} = {one_line(value, 2000)}`. {_MEANINGS.get(key, '')}".rstrip()
        else:
            yield f"{who} no longer sets `{key}`."
