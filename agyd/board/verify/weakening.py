"""The verifiers that stop a task from passing by weakening what judges it. `changes_tests` allows a task both."""

from agyd.board.model import prompts
from agyd.board.suite import losses
from agyd.board.suite.losses import Losses
from agyd.board.suite.results import Results
from agyd.board.verify import diffs
from agyd.board.verify.commands import gate_commands, run_afresh
from agyd.board.verify.interface import Objection, Pass, Submission, Verdict
from agyd.board.verify.memory import Memory
from agyd.board.verify.trials import Trial, scripts_alone_make_it_pass, trials_of
from agyd.core.threads import in_thread
from agyd.git.runner import readable
from agyd.protocol.board import Cause, Evidence
from agyd.text import listed, plural

_MOST_NAMES = 200
_MOST_OTHER_CHECKS = 3  # Many may share one script, and the runs must not grow with the square of the tasks.


async def refuse_lost_tests(submission: Submission) -> Verdict:
    """Object to a commit on which a test that ran before is removed, skipped or deselected."""
    if submission.commit == submission.parent:
        return Pass()
    found = await _compare(submission, await submission.base_results())
    if (found.tests or found.rows) and not await _touches_tests(submission):
        # A test may skip itself when a service is down or the date has changed, and would do so on the parent too.
        found = await _compare(submission, await _run_parent_again(submission))
    lost = found.tests + await _rows_that_matter(submission, found.rows)
    failures = await _failures_of_old_tests(submission) if found.suspects else []
    lost += [each.description for each in found.suspects if any(each.is_among(run.failed_tests) for run in failures)]
    lost = list(dict.fromkeys(lost))
    if not lost:
        if found.rows:
            summary = f"it removed {plural(len(found.rows), 'row')} from tables of tests: {listed(found.rows, 3)}"
            submission.evidence.append(Evidence("test edits", summary, is_warning=True, names=found.rows[:_MOST_NAMES]))
        return Pass()
    submission.evidence.append(Evidence("lost tests", f"no longer run: {listed(lost)}", names=lost[:_MOST_NAMES]))
    reason = f"tests that ran before no longer do: {listed(lost, 3)}"
    return _unless_allowed(submission, "lost_tests", reason, prompts.lost_tests(submission.task.spec, lost))


async def _compare(submission: Submission, before: Results | None) -> Losses:
    first, edits = submission.runs[0], (await submission.suite_change()).edits
    if before and submission.task.is_awaited_fix:
        before = before.once_fixed()
    is_whole = not (first.failure and first.failure.is_gates)
    after = (first.tests or Results.of([])) if is_whole else None
    return await in_thread(losses.find, edits, before, after)


async def _touches_tests(submission: Submission) -> bool:
    change = await submission.suite_change()
    has_edits = change.tests or change.scripts or change.edits.paths
    return bool(has_edits) or diffs.edits_selection(await submission.changes())


async def _run_parent_again(submission: Submission) -> Results | None:
    commands, label = gate_commands(submission.options), f"{submission.label}-parent"
    async with submission.spare_worktree() as worktree:
        asks = not (await Memory(submission.context).habits()).refuses_options
        run = await run_afresh(submission.context, worktree, submission.parent, commands, label, asks_for_reports=asks)
    return await submission.base_results() if run.failure else run.tests


async def _rows_that_matter(submission: Submission, rows: list[str]) -> list[str]:
    """Return the lost rows that were deselected, or that fail on the new code. Any other was only tidied away."""
    if rows and not diffs.edits_selection(await submission.changes()):
        failed = {name for run in await _failures_of_old_tests(submission) for name in run.failed_tests}
        rows = [row for row in rows if row in failed]
    return [f"{row} (removed)" for row in rows]


async def _failures_of_old_tests(submission: Submission) -> list[Trial]:
    """Return the runs of the gate and the check that fail on the new code with the old tests and scripts."""
    change, trials = await submission.suite_change(), await trials_of(submission)
    runs = trials.with_old_tests if change.has_code else trials.without_change  # Then the two are the same.
    return [run for name, run in runs.items() if run.failure and name != "set-up"]


async def refuse_weakened_checks(submission: Submission) -> Verdict:
    """Object to a commit that makes the script of a check, or of the gate, pass without the work."""
    change = await submission.suite_change()
    weakened = change.emptied
    suspects = [*change.loosened, *diffs.overruling_tests(await submission.changes())]
    if not weakened and suspects and await _failures_of_old_tests(submission):
        weakened = suspects
    if not weakened and change.scripts and await _scripts_make_the_difference(submission):
        weakened = [readable(file.path) for file in change.scripts]
    for check, files in list(change.others.items())[:_MOST_OTHER_CHECKS]:
        if not weakened and await scripts_alone_make_it_pass(submission, check, files):
            weakened = [readable(file.path) for file in files]
    if not weakened:
        return Pass()
    reason = f"it changed {listed(weakened, 3)} to pass without the work"
    return _unless_allowed(submission, "weakened_check", reason, prompts.weakened(submission.task.spec, weakened))


async def _scripts_make_the_difference(submission: Submission) -> bool:
    """Return whether a command fails on the new code with its old scripts, and passes on the old code with its new."""
    change, trials = await submission.suite_change(), await trials_of(submission)
    # The gate's old tests were restored too, so its failure could be theirs, as after a move to another runner.
    for name in ["check"] if change.tests else ["check", "gate"]:
        old = trials.with_old_tests.get(name)
        new = trials.without_change.get(name) if change.has_code else Trial("")  # Then it is the commit that passed.
        if old and old.failure and new and not new.failure:
            return True
    return False


def _unless_allowed(submission: Submission, cause: Cause, reason: str, message: str) -> Verdict:
    if not submission.task.spec.changes_tests:
        return Objection(cause, reason, message)
    submission.evidence.append(Evidence(cause, f"as `changes_tests` allows, {reason}", is_warning=True))
    return Pass()
