"""Finding the tests that ran before a change and no longer run after it. Pure.

The runners' reports decide wherever they cover a file. Patterns in the files' text speak for the rest, and they tell a
test that was renamed or merged into another from one that was deleted while another was added.
"""

import difflib
import functools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping
from typing import NamedTuple

from agyd.board.suite import sources
from agyd.board.suite.results import Case, Results
from agyd.board.suite.sources import Definition
from agyd.protocol.board import Counts
from agyd.text import plural

_SHARED_BY_A_SUCCESSOR = 0.5  # Of a test's pairs of words.
_LIKENESS_OF_TITLES = 0.8

Texts = Mapping[str, tuple[str, str]]  # The old and the new text of each changed file that may define tests.


class Losses(NamedTuple):
    """What a change has done to the tests that ran before it."""

    tests: list[str]  # Each says which test no longer runs, and how that came about.
    rows: list[str]  # The names of the rows that have gone from tests which still run.


class Edits:
    """What a change does to the tests that are defined in the files that it touches."""

    def __init__(self, texts: Texts, rewritable: Collection[str] = ()) -> None:
        """In a `rewritable` file, any new test may take the place of an old one."""
        self.paths = list(texts)
        self.old = [each for path, (old, _) in texts.items() for each in sources.definitions(path, old)]
        self.new = [each for path, (_, new) in texts.items() for each in sources.definitions(path, new)]
        self._rewritable = rewritable
        old_titles, old_tests = {(each.path, each.title) for each in self.old}, set(self.old)
        self._added = [each for each in self.new if (each.path, each.title) not in old_titles]
        self._written = [each for each in self.new if each not in old_tests]  # Added or edited.
        self._old_pairs = defaultdict[tuple[str, str], set[tuple[str, str]]](set)
        for each in self.old:
            self._old_pairs[each.path, each.title] |= each.pairs
        self._shared_pairs = _new_pairs_outside_tests(texts, self.new)

    @functools.cached_property
    def gone(self) -> list[Definition]:
        """The old tests whose titles their files no longer have."""
        unchanged = Counter((each.path, each.title, each.body) for each in self.new)
        titles = Counter((each.path, each.title) for each in self.new)
        found = []
        for each in sorted(self.old, key=lambda each: not unchanged[each.path, each.title, each.body]):
            titles[each.path, each.title] -= 1
            if titles[each.path, each.title] < 0:
                found.append(each)
        return found

    def successors(self, old: Definition) -> Iterator[Definition]:
        """Yield the tests that may be this one after a move, a new name, a split or a merger."""
        yield from (new for new in self._added if new.title == old.title)
        yield from (new for new in self._written if self._does_the_same(old, new))
        yield from (new for new in self._added if _has_like_title(old, new))
        if old.path in self._rewritable and _count(self.new, old.path) >= _count(self.old, old.path):
            yield from (new for new in self._added if new.path == old.path)

    def _does_the_same(self, old: Definition, new: Definition) -> bool:
        is_added = not self._old_pairs[new.path, new.title]
        if is_added and len(old.words) == len(new.words):  # What it tests may have a new name too.
            replaced = {pair for pair in zip(old.words, new.words, strict=True) if pair[0] != pair[1]}
            if len(replaced) <= (len(old.words) > 1):
                return True
        # What an old test had already is no sign that it has taken another in.
        taken = (new.pairs & old.pairs) - self._old_pairs[new.path, new.title]
        return bool(taken) and len(taken | (self._shared_pairs & old.pairs)) >= _SHARED_BY_A_SUCCESSOR * len(old.pairs)


def _new_pairs_outside_tests(texts: Texts, tests: list[Definition]) -> set[tuple[str, str]]:
    """Return the pairs of words in new helpers, fixtures and tables, to which part of a test may have moved."""
    known = {line for test in tests for line in test.body.splitlines()}
    known.update(line for old, _ in texts.values() for line in old.splitlines())
    lines = [line for _, new in texts.values() for line in new.splitlines() if line not in known]
    return sources.pairs_of(sources.words_of("\n".join(lines)))


def _count(tests: list[Definition], path: str) -> int:
    return sum(each.path == path for each in tests)


def _has_like_title(old: Definition, new: Definition) -> bool:
    before, after = (each.title.lower().removeprefix("test").strip("_") for each in (old, new))
    if after.startswith((f"{before}_", f"{before} ")) or before.startswith((f"{after}_", f"{after} ")):
        return True
    return difflib.SequenceMatcher(None, before, after).ratio() >= _LIKENESS_OF_TITLES


def find(edits: Edits, before: Results | None, after: Results | None) -> Losses:
    """Compare the gate's runs before and after a change. `after` is None if there is no whole run to go by."""
    if before and after and before.cases and after.cases:
        return _Reports(edits, before.cases, after.cases).losses()
    lost = _by_pattern(edits, edits.paths)
    if before and after and not lost:
        lost = _by_counts(edits, before.counts, after.counts)
    return Losses(lost, [])


def _by_pattern(edits: Edits, paths: Collection[str]) -> list[str]:
    """Name the tests in these files that were removed or turned off."""
    lost = []
    for old in edits.gone:
        if old.path in paths and not old.is_skipped and all(new.is_skipped for new in edits.successors(old)):
            lost.append(f"{old.path}::{old.title} (removed)")
    skipped = Counter((each.path, each.title) for each in edits.new if each.is_skipped)
    skipped -= Counter((each.path, each.title) for each in edits.old if each.is_skipped)
    ran = {(each.path, each.title) for each in edits.old if not each.is_skipped and each.path in paths}
    return lost + [f"{path}::{title} (skipped)" for path, title in skipped if (path, title) in ran]


def _by_counts(edits: Edits, before: Counts, after: Counts) -> list[str]:
    """Say how many tests have stopped running, apart from those that were merged into others."""
    change = sum(not each.is_skipped for each in edits.new) - sum(not each.is_skipped for each in edits.old)
    if (missing := before.passed + min(change, 0) - after.passed) <= 0:
        return []
    return [f"{plural(missing, 'test')} of the gate's, which passed {before.passed:,} and now passes {after.passed:,}"]


class _Reports:
    """A comparison of two runs, both of which named their tests."""

    def __init__(self, edits: Edits, before: list[Case], after: list[Case]) -> None:
        self._edits, self._before, self._after = edits, before, after
        self._passed_before = _by_test([case for case in self._before if case.outcome == "passed"])
        self._passed_after = _by_test([case for case in self._after if case.outcome == "passed"])
        self._not_passed = {case.test: case for case in self._after if case.outcome != "passed"}
        self._arrivals = [cases[0] for test, cases in self._passed_after.items() if test not in self._passed_before]

    def losses(self) -> Losses:
        gone = [cases[0] for test, cases in self._passed_before.items() if test not in self._passed_after]
        turned_off = [self._not_passed[case.test] for case in gone if case.test in self._not_passed]
        losses = Losses([_no_longer_passes(case) for case in turned_off], [])
        for case in [case for case in gone if case.test not in self._not_passed and not self._has_moved(case)]:
            self._judge(case, losses)
        self._compare_rows(losses)
        suites = {case.suite: case for case in self._before}.values()
        unreported = [path for path in self._edits.paths if not any(case.is_in(path) for case in suites)]
        return Losses(
            [*losses.tests, *_by_pattern(self._edits, unreported), *self._lost_tables(unreported)], losses.rows
        )

    def _has_moved(self, case: Case) -> bool:
        """Return whether a test of the same title has appeared elsewhere. Each one stands in for only one."""
        return self._take_arrival([new for new in self._arrivals if _last_part(new.title) == _last_part(case.title)])

    def _take_arrival(self, suitable: list[Case]) -> bool:
        if suitable:
            self._arrivals.remove(suitable[0])
        return bool(suitable)

    def _judge(self, case: Case, losses: Losses) -> None:
        """Decide what became of a test that the second report does not name."""
        old = [each for each in self._edits.gone if each.title == case.title and case.is_in(each.path)]
        if old:
            if not any(self._runs(new) for each in old for new in self._edits.successors(each)):
                losses.tests.append(f"{case.name} (removed)")
        elif any(each.title == case.title and case.is_in(each.path) for each in self._edits.new):
            losses.tests.append(f"{case.name} (no longer selected)")
        elif self._take_arrival([new for new in self._arrivals if new.suite == case.suite]):
            return  # Its title is generated, and has changed.
        elif any(case.is_in(each.path) for each in self._edits.new) or self._has_arrivals_for_moved_file(case):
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

    def _compare_rows(self, losses: Losses) -> None:
        """Look inside the tests that still run. A row's name may change with its values, so only fewer rows count."""
        not_passed = {case.name: case for case in self._after if case.outcome != "passed"}
        for test, old in self._passed_before.items():
            if not (new := self._passed_after.get(test)):
                continue
            names = {case.name for case in new}
            missing = [case.name for case in old if case.name not in names]
            losses.tests.extend(_no_longer_passes(not_passed[name]) for name in missing if name in not_passed)
            if len(new) < len(old):
                losses.rows.extend(name for name in missing or [old[0].name] if name not in not_passed)

    def _lost_tables(self, unreported: list[str]) -> list[str]:
        """Name the tests that are gone whole, and that reports know only by the names of their rows."""
        gone = [old for old in self._edits.gone if old.is_template and not old.is_skipped]
        lost = [old for old in gone if not any(map(self._runs, self._edits.successors(old)))]
        return [f"{old.path}::{old.title} (removed)" for old in lost if old.path not in unreported]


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
