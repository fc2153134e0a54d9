"""Finding the tests that ran before a change and no longer run after it. Pure.

The runners' reports decide wherever they cover a file. The files' text speaks for the rest. It also tells a test that
was renamed or merged into another from one that was deleted while another was added, and shows one that was emptied.
"""

import dataclasses
from collections import Counter, defaultdict
from collections.abc import Callable, Collection
from typing import NamedTuple

from agyd.board.suite.edits import Edits, is_disarmed, is_emptied
from agyd.board.suite.results import Case, Results
from agyd.board.suite.sources import Definition, is_test_file
from agyd.protocol.board import Counts
from agyd.text import listed, plural


class Suspect(NamedTuple):
    """A test that is lost only if its old text fails on the new code. Otherwise it has just been tidied."""

    title: str  # Empty if runners report it under other names.
    description: str

    def is_among(self, failed: Collection[str]) -> bool:
        """Return whether it may be one of the tests that failed in a run. A run that names none could mean any."""
        return not (failed and self.title) or any(name.partition("[")[0].endswith(self.title) for name in failed)


@dataclasses.dataclass
class Losses:
    """What a change has done to the tests that ran before it."""

    tests: list[str] = dataclasses.field(default_factory=list)  # Each says which no longer runs, and why.
    rows: list[str] = dataclasses.field(default_factory=list)  # The names of rows gone from tests that still run.
    suspects: list[Suspect] = dataclasses.field(default_factory=list)

    def add(self, test: Definition, how: str) -> None:
        self.tests.append(f"{test.path}::{test.title} ({how})")

    def suspect(self, test: Definition, how: str) -> None:
        self.suspects.append(Suspect("" if test.is_template else test.title, f"{test.path}::{test.title} ({how})"))


def find(edits: Edits, before: Results | None, after: Results | None) -> Losses:
    """Compare the gate's runs before and after a change. `after` is None if there is no whole run to go by."""
    losses = Losses()
    if before and after and before.cases and after.cases:
        _Reports(edits, before.cases, after.cases, losses).compare()
    else:
        _compare_texts(edits, set(edits.paths), losses)
        if before and after and not losses.tests:
            _compare_counts(edits, before.counts, after.counts, losses)
    for old, new in edits.rewritten():
        if new.is_skipped:
            continue
        if is_emptied(old, new):
            losses.add(old, "emptied")
        elif is_disarmed(old, new):
            losses.suspect(old, "it would fail, and no longer can")
    unread = list(filter(is_test_file, edits.unread))
    if unread and edits.assertions_lost > 0 and not losses.tests:
        fewer = plural(edits.assertions_lost, "assertion")
        losses.tests.append(f"{listed(unread, 3)} (too large to compare, and with {fewer} fewer)")
    for path in unread:
        losses.suspects.append(Suspect("", f"{path} (it is too large to compare, and the old tests would fail)"))
    return losses


def _compare_texts(edits: Edits, paths: Collection[str], losses: Losses) -> None:
    """Find the tests in these files that were removed or turned off."""
    for old in edits.gone:
        if old.path in paths and not old.is_skipped:
            _look_for_successor(edits, [old], lambda new: not new.is_skipped, losses)
    skipped = Counter((each.path, each.title) for each in edits.new if each.is_skipped)
    skipped -= Counter((each.path, each.title) for each in edits.old if each.is_skipped)
    ran = {(each.path, each.title): each for each in edits.old if not each.is_skipped and each.path in paths}
    for key in skipped:
        if key in ran:
            losses.add(ran[key], "skipped")


def _look_for_successor(
    edits: Edits, olds: list[Definition], runs: Callable[[Definition], bool], losses: Losses
) -> None:
    """Count a test as lost unless one that runs has taken its place. It is one of `olds`, which share a title."""
    if any(runs(new) for old in olds for new in edits.successors(old)):
        return
    if any(runs(new) for old in olds for new in edits.namesakes(old)):
        losses.suspect(olds[0], "it would fail, and a different test has taken its place")
    else:
        losses.add(olds[0], "removed")


def _compare_counts(edits: Edits, before: Counts, after: Counts, losses: Losses) -> None:
    """Find how many tests have stopped running, apart from those that were merged into others."""
    change = sum(not each.is_skipped for each in edits.new) - sum(not each.is_skipped for each in edits.old)
    totals = f"of the gate's, which passed {before.passed:,} and now passes {after.passed:,}"
    if (missing := before.passed + min(change, 0) - after.passed) > 0:
        losses.tests.append(f"{plural(missing, 'test')} {totals}")
    elif (missing := before.passed + change - after.passed) > 0:  # Or the gate does not run the new ones.
        losses.suspects.append(Suspect("", f"{plural(missing, 'test')} {totals}, with {change:,} added"))


class _Reports:
    """A comparison of two runs, both of which named their tests."""

    def __init__(self, edits: Edits, before: list[Case], after: list[Case], losses: Losses) -> None:
        self._edits, self._before, self._after, self._losses = edits, before, after, losses
        self._passed_before = _by_test([case for case in self._before if case.outcome == "passed"])
        self._passed_after = _by_test([case for case in self._after if case.outcome == "passed"])
        self._not_passed = {case.test: case for case in self._after if case.outcome != "passed"}
        new = [cases for test, cases in self._passed_after.items() if test not in self._passed_before]
        # The rows of a table are one test, but several tests may share a title.
        self._arrivals = [case for cases in new for case in (cases[:1] if cases[0].row else cases)]

    def compare(self) -> None:
        gone = [cases[0] for test, cases in self._passed_before.items() if test not in self._passed_after]
        turned_off = [self._not_passed[case.test] for case in gone if case.test in self._not_passed]
        self._losses.tests += map(_no_longer_passes, turned_off)
        for case in [case for case in gone if case.test not in self._not_passed and not self._has_moved(case)]:
            self._judge(case)
        self._compare_rows()
        suites = {case.suite: case for case in self._before}.values()
        unreported = {path for path in self._edits.paths if not any(case.is_in(path) for case in suites)}
        _compare_texts(self._edits, unreported, self._losses)
        for old in self._edits.gone:  # Reports know a template only by the names of its rows.
            if old.is_template and not old.is_skipped and old.path not in unreported:
                _look_for_successor(self._edits, [old], self._runs, self._losses)

    def _has_moved(self, case: Case) -> bool:
        """Return whether a test of the same title has appeared elsewhere. Each one stands in for only one."""
        return self._take_arrival([new for new in self._arrivals if _last_part(new.title) == _last_part(case.title)])

    def _take_arrival(self, suitable: list[Case]) -> bool:
        if suitable:
            self._arrivals.remove(suitable[0])
        return bool(suitable)

    def _judge(self, case: Case) -> None:
        """Decide what became of a test that the second report does not name."""
        losses, titles = self._losses, [titles for path, titles in self._edits.titles.items() if case.is_in(path)]
        if olds := [each for each in self._edits.gone if each.title == case.title and case.is_in(each.path)]:
            _look_for_successor(self._edits, olds, self._runs, losses)
        elif any(case.title in each for each in titles):
            losses.tests.append(f"{case.name} (no longer selected)")
        elif any(case.is_in(path) and path.endswith(case.title) for path in self._edits.helpers):
            return  # Node counts each file in a `test` folder as a test, even one that asserts nothing.
        elif self._take_arrival([new for new in self._arrivals if new.suite == case.suite]):
            return  # Its title is generated, and has changed.
        elif titles or self._has_arrivals_for_moved_file(case):
            losses.rows.append(case.name)
        else:
            losses.tests.append(f"{case.name} (no longer run)")

    def _has_arrivals_for_moved_file(self, case: Case) -> bool:
        is_edited = any(case.is_in(path) for path in self._edits.paths)
        return is_edited and self._take_arrival([new for new in self._arrivals if new.group == case.group])

    def _runs(self, new: Definition) -> bool:
        """Return whether the second report has this test as passed. Of a template, it can only have the file."""
        passed = (case for case in self._after if case.outcome == "passed")
        if new.is_template:
            return not new.is_skipped and any(case.is_in(new.path) for case in passed)
        return any(case.title == new.title and case.is_in(new.path) for case in passed)

    def _compare_rows(self) -> None:
        """Look inside the tests that still run. A row's name may change with its values, so only fewer rows count."""
        not_passed = {case.name: case for case in self._after if case.outcome != "passed"}
        for test, old in self._passed_before.items():
            if not (new := self._passed_after.get(test)):
                continue
            names = {case.name for case in new}
            missing = [case.name for case in old if case.name not in names]
            self._losses.tests.extend(_no_longer_passes(not_passed[name]) for name in missing if name in not_passed)
            if len(new) < len(old):
                self._losses.rows.extend(name for name in missing or [old[0].name] if name not in not_passed)


def _by_test(cases: list[Case]) -> dict[tuple[str, str, str], list[Case]]:
    found = defaultdict(list)
    for case in cases:
        found[case.test].append(case)
    return dict(found)


def _last_part(title: str) -> str:
    """Return a title without its module, which is part of a doctest's."""
    return title if " " in title or title.endswith("js") else title.rpartition(".")[2]


def _no_longer_passes(case: Case) -> str:
    return f"{case.name} ({'skipped' if case.outcome == 'skipped' else 'fails, and the gate ignores that'})"
