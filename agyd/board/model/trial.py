"""What was seen when a plan's commands were tried on its base, and the findings that follow from that."""

import functools
import math
import re
from collections.abc import Iterator
from typing import Self

import msgspec

from agyd.board.model.command_failure import CommandFailure
from agyd.core.shell.reading import cannot_fail
from agyd.plans import mentions
from agyd.plans.model import Plan, longest_chain, waves
from agyd.protocol.board import Counts, Finding, PlanTrial
from agyd.text import listed, one_line, plural

CHECK_LIMIT = 20  # Seconds. A trial only has to see a check start, or end at once.
_LINES_SHOWN = 15


class CheckOutcome(msgspec.Struct, frozen=True, omit_defaults=True):
    """How a check fared on the base. One that simply fails, as it should, has nothing set."""

    passes: bool = False
    is_slow: bool = False
    missing: str = ""  # A program that it needs, and that is not installed.


class Observations(msgspec.Struct, frozen=True, omit_defaults=True):
    """What a trial has seen so far. It is stored as JSON, so a new field needs a default."""

    commit: str
    seconds: float = 0  # Of the set-up and the gate together.
    tests: Counts | None = None
    failure: Finding | None = None  # Of the set-up or the gate.
    absent: list[str] = []  # Paths that the plan names, and that an author's clone would lack.
    checks: dict[str, CheckOutcome] = {}  # By command. Those that failed as they should are left out.

    @classmethod
    def of(cls, commit: str, seconds: float, tests: Counts | None, failure: CommandFailure | None) -> Self:
        """Return what a run of the set-up and the gate has shown."""
        return cls(commit, seconds, tests, _finding_for(failure) if failure else None)


def _finding_for(failure: CommandFailure) -> Finding:
    advice = "".join(f" To allow what it was refused, add `{each.line}`." for each in failure.result.refused[:1])
    last = "".join(f"\n  {one_line(line)}" for line in failure.result.tail.splitlines()[-_LINES_SHOWN:])
    text = f"With no task's change, {failure.summary}.{advice}{' Its output ends:' if last else ''}{last}"
    kind = "gate_fails" if failure.name == "gate" else "setup_fails"
    return Finding(kind, text, is_fault=True, log=failure.result.log)


def report(plan: Plan, seen: Observations) -> PlanTrial:
    """Return what the observations mean for the plan, faults first."""
    findings = [*_about_the_gate(plan, seen), *_about_checks(plan, seen), *_about_files(plan, seen)]
    findings.sort(key=lambda finding: not finding.is_fault)
    chain, written = longest_chain(plan.tasks), {spec.id for spec in plan.tasks if not spec.manual}
    # The gate runs once on the base, and then once for each task: in a chain's order, and only so many at a time.
    runs = 1 + max(len(written.intersection(chain)), math.ceil(len(written) / plan.options.gates))
    return PlanTrial(seen.commit, findings, seen.seconds, seen.tests, chain, runs * seen.seconds)


def _about_the_gate(plan: Plan, seen: Observations) -> Iterator[Finding]:
    gate = plan.options.gate
    if seen.failure and (fixes := [spec.id for spec in plan.tasks if spec.fixes_gate]):
        yield Finding(
            "gate_to_fix", f"The gate fails on the base, and {listed(fixes)} is to fix it.", log=seen.failure.log
        )
    elif seen.failure:
        yield seen.failure
    elif gate and seen.tests and seen.tests.failed:
        text = f"The gate passed although {plural(seen.tests.failed, 'test')} failed. Make it fail when a test does."
        yield Finding("cannot_fail", text)
    elif gate and cannot_fail(gate):
        yield Finding("cannot_fail", f"The gate `{one_line(gate)}` cannot fail, so it would let any change land.")
    elif gate and not (seen.tests and seen.tests.passed):
        yield Finding("no_tests", "The gate ran no test that agyd could count.")
    elif not gate:
        yield Finding("no_tests", "The plan has no gate, so only its tasks' checks are run on what lands.")


def _about_checks(plan: Plan, seen: Observations) -> Iterator[Finding]:
    provided = functools.cache(functools.partial(_may_be_provided_for, plan))
    for spec in plan.tasks:
        if (outcome := seen.checks.get(spec.check or "")) is None:
            continue
        check = f"The check of {spec.id}, `{one_line(spec.check or '')}`,"
        if outcome.passes:
            yield Finding(
                "already_passes", f"{check} already passes, so it cannot show that the task is done.", spec.id
            )
        elif outcome.is_slow:
            yield Finding("slow_check", f"{check} did not end in the short time that a trial gives it.", spec.id)
        elif spec.id in provided(outcome.missing):
            text = f"{check} needs {outcome.missing}, which is not there yet. The plan's work must provide it."
            yield Finding("later_program", text, spec.id)
        else:
            text = f"{check} needs {outcome.missing}, which is not installed. Install it in `setup`, or use another."
            yield Finding("missing_program", text, spec.id, is_fault=True)


def _may_be_provided_for(plan: Plan, program: str) -> set[str]:
    """Return the ids of the tasks that speak of the program and could make it appear, and of all that follow them."""
    name, is_module = program.rpartition(" ")[2].rpartition("/")[2], " " in program
    word, wave = re.compile(rf"(?<![\w-]){re.escape(name)}(?![\w-])"), waves(plan.tasks)
    found: set[str] = set()
    for spec in sorted(plan.tasks, key=lambda spec: wave[spec.id]):
        is_able = is_module or plan.options.setup or spec.manual  # A module is only a file. A program is installed.
        if found.intersection(spec.after) or (
            is_able and word.search(" ".join([spec.title, spec.body, *spec.touches]))
        ):
            found.add(spec.id)
    return found


def _about_files(plan: Plan, seen: Observations) -> Iterator[Finding]:
    named = mentions.named_paths(plan) if seen.absent else {}
    for path in (path for path in seen.absent if path in named):
        who = listed([id or "the brief" for id in named[path]], 3)
        yield Finding("uncommitted", f"{path} is named in {who}, but is not committed, so no author can read it.")
