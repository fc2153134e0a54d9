"""Trying a plan's checks, and looking for the files that it names, in a clone of its base that has been set up."""

import functools
import os
import re
import shlex
from collections.abc import Sequence

from msgspec.structs import replace

from agyd.board.clones import Clones
from agyd.board.context import BoardContext
from agyd.board.model.trial import CHECK_LIMIT, CheckOutcome, Observations
from agyd.board.verify.commands import CommandsResult
from agyd.core.commands import TIMED_OUT, CommandResult
from agyd.core.shell.reading import programs_needed_by
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.plans import mentions
from agyd.plans.model import Plan

_MOST_ABSENT = 20
_NOT_FOUND = re.compile(
    r"(?:^|: )(?:line )?\d+: (?P<name>[\w.+-]+): (?:command )?not found$"  # From bash or sh.
    r"|(?:env:|Failed to spawn:) \W?(?P<by_runner>[\w.+-]+)\W?:?\s+(?:Caused by: )?No such file"  # From env or uv.
    r"|line \d+: (?P<path>/\S+|\S*(?:venv|node_modules)/\S+): No such file"  # Any other path is a script to come.
    r"|^\S*python[\d.]*: No module named (?P<module>\w+)$",
    re.MULTILINE,
)


class BaseTrial:
    """One trial, in the worktree in which the set-up and the gate have just run."""

    def __init__(self, clones: Clones, worktree: GateWorktree, plan: Plan, commit: str, run: CommandsResult) -> None:
        self._clones = clones
        self.worktree = worktree
        self._plan = plan
        self._missing: set[str] | None = None
        seconds, tests = run.seconds if run.evidence else 0, run.tests.counts if run.tests else None
        self.seen = Observations.of(commit, seconds, tests, run.failure)
        self.tried: set[str] = set()

    async def look_for_files(self, checkout: str, plan_file: str) -> None:
        """Note the paths that the plan names and the clone lacks: those in the user's checkout, and documents."""
        if self.tried or not os.path.isdir(self.worktree.path):  # It has been done.
            return

        def absent() -> list[str]:
            documents = mentions.documents_to_read(self._plan)
            found = []
            for path in mentions.named_paths(self._plan):
                theirs = os.path.join(checkout, path)
                is_wanted = theirs != plan_file and (path in documents or os.path.exists(theirs))
                if is_wanted and not os.path.lexists(os.path.join(self.worktree.path, path)):
                    found.append(path)
            return found[:_MOST_ABSENT]

        self.seen = replace(self.seen, absent=await in_thread(absent))

    async def try_check(self, check: str) -> None:
        """Run the check for a short time, unless it is plain that it needs a program which is not installed."""
        if self.seen.failure and self.seen.failure.kind == "setup_fails":  # Then its outcome would mean nothing.
            self.tried.add(check)
            return
        if self._missing is None:
            await in_thread(self.worktree.undo_edits, self.seen.commit)
            self._missing = await self._not_installed([spec.check for spec in self._plan.tasks if spec.check])
        if lacking := [name for name in programs_needed_by(check) if name in self._missing]:
            outcome = CheckOutcome(missing=lacking[0])
        elif check == self._plan.options.gate:
            outcome = CheckOutcome(passes=self.seen.failure is None)
        else:
            outcome = _outcome_of(await self._run(check))
        if outcome != CheckOutcome():
            self.seen = replace(self.seen, checks={**self.seen.checks, check: outcome})
        self.tried.add(check)

    async def _not_installed(self, checks: Sequence[str]) -> set[str]:
        """Look up the checks' programs. A run would not reach one that comes after a part which fails for now."""
        if not (names := {name for check in checks for name in programs_needed_by(check)}):
            return set()
        probe = f'for name in {shlex.join(names)}; do command -v "$name" >/dev/null || echo "$name"; done'
        return names.intersection((await self._run(probe)).tail.split())

    async def _run(self, command: str) -> CommandResult:
        log, limit = self._clones.path("logs", "trial-check.log"), min(CHECK_LIMIT, self._plan.options.check_timeout)
        try:
            return await self._clones.commands.run(command, self.worktree.path, str(log), limit)
        finally:
            log.unlink(missing_ok=True)


def _outcome_of(result: CommandResult) -> CheckOutcome:
    if result.failure and (found := _NOT_FOUND.search(result.tail)):
        module = found["module"] and f"the Python module {found['module']}"
        return CheckOutcome(missing=module or found["name"] or found["by_runner"] or found["path"])
    return CheckOutcome(passes=not result.failure, is_slow=result.failure.startswith(TIMED_OUT))


async def try_beside_authors(context: BoardContext, trial: BaseTrial) -> None:
    """Make a board's trial while its authors work. It gives way to the merge queue, which may need the same ports."""
    store = context.store

    def is_queue_empty() -> bool:
        return not any(task.is_in_queue for task in store.tasks.active())

    def record() -> None:
        if store.row.trial != trial.seen:
            store.put_row(replace(store.row, trial=trial.seen))

    await trial.look_for_files(store.row.repository, store.row.path)
    record()
    for spec in store.plan.tasks:
        while spec.check and spec.check not in trial.tried and not store.tasks[spec.id].is_finished:
            if is_queue_empty():
                await store.during(is_queue_empty, functools.partial(trial.try_check, spec.check))
                record()
            else:
                await store.until(is_queue_empty)
    await in_thread(trial.worktree.remove)
