"""What a client that waits on a board is told on the way, apart from its tasks' changes."""

from collections.abc import Iterator

from agyd.board.model import trial
from agyd.board.store import BoardStore


class BoardNews:
    """Gives each finding of the plan's trial, and each step of acceptance, to one client once."""

    def __init__(self, store: BoardStore) -> None:
        self._store = store
        self._trial: trial.Observations | None = None
        self._findings: set[str] = set()
        self._acceptance = store.row.acceptance

    def latest(self) -> Iterator[str]:
        """Yield a line for each thing that has happened since the last call."""
        plan, row = self._store.plan, self._store.row
        if row.trial and row.trial is not self._trial and row.state == "running":
            self._trial = row.trial
            for finding in trial.report(plan, row.trial).findings:
                if finding.text not in self._findings:
                    self._findings.add(finding.text)
                    yield finding.text
        before, self._acceptance = self._acceptance, row.acceptance
        if row.acceptance.visit and not before.visit:
            yield "All has landed. An acceptor is trying the criteria."
        if row.acceptance.verdicts is not before.verdicts:
            yield from (f"Criterion {each.criterion} is {each.verdict}." for each in row.acceptance.verdicts)
