"""Which tests a command ran, and how each ended. It is stored as JSON, so a new field needs a default."""

import posixpath
from collections import Counter
from typing import Literal, Self

import msgspec
from msgspec.structs import replace

from agyd.protocol.board import Counts

Outcome = Literal["passed", "failed", "skipped"]


class Case(msgspec.Struct, frozen=True, array_like=True):
    """One test, or one row of a parametrized test, as its runner reported it."""

    suite: str  # Its file, or a dotted name such as `tests.test_sums.TestAdd`.
    title: str  # Its own name, which its file has too unless it is generated.
    outcome: Outcome
    group: str = ""  # The titles of the `describe` blocks around it.
    row: str = ""  # Such as `[1-2]`.

    @property
    def test(self) -> tuple[str, str, str]:
        """What identifies the test, and is the same for each of its rows."""
        return self.suite, self.group, self.title

    @property
    def name(self) -> str:
        """The name that reports show."""
        own = f"{self.group} {self.title}{self.row}".strip()
        return f"{self.suite}::{own}" if self.suite else own

    def is_in(self, path: str) -> bool:
        """Return whether the test may be one of that file's. A runner may have been started in a folder below."""
        stem = posixpath.basename(path).rpartition(".")[0]
        return f"/{path}".endswith(f"/{self.suite}") or ("/" not in self.suite and stem in self.suite.split("."))


class Results(msgspec.Struct, frozen=True):
    """The tests of one run of a command."""

    counts: Counts
    cases: list[Case] = []  # This is empty if the runner gave only its totals.

    @classmethod
    def of(cls, cases: list[Case]) -> Self:
        outcomes = Counter(case.outcome for case in cases)
        return cls(Counts(outcomes["passed"], outcomes["failed"], outcomes["skipped"]), cases)

    def once_fixed(self) -> "Results":
        """Return these results as they would be if the failing tests passed. A file that did not load is no test."""
        if not self.cases:
            return Results(Counts(self.counts.passed + self.counts.failed, 0, self.counts.skipped))
        failing = {case for case in self.cases if case.outcome == "failed" and case.suite and case.title}
        return Results.of([replace(case, outcome="passed") if case in failing else case for case in self.cases])

    def shared_with(self, other: "Results") -> "Results | None":
        """Return the tests that ended alike in both runs, or None if no such test was named."""
        theirs = set(other.cases)
        shared = [case for case in self.cases if case in theirs]
        return Results.of(shared) if shared else None

    @property
    def failed(self) -> list[str]:
        """The names of the tests that failed."""
        return list(dict.fromkeys(case.name for case in self.cases if case.outcome == "failed"))
