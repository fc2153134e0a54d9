"""Commands that fail only now and then, and whose fault that is.

Only a first run asks the test runners for reports. The runs after a failure are made just as the user would make
them, so that the asking can never be what stops a task.
"""

import msgspec
from msgspec.structs import replace

from agyd.board.context import BoardContext
from agyd.board.model import notices, prompts
from agyd.board.model.command_failure import CommandFailure
from agyd.board.verify.commands import CommandsResult, gate_commands, run_afresh
from agyd.board.verify.interface import Objection, Pass, Submission, Verdict
from agyd.board.verify.memory import Memory
from agyd.git.checkouts import GateWorktree
from agyd.protocol.board import Evidence

_TRIES = 3  # Before a failure of the gate counts as real.
_TRIES_IF_FLAKY = 6  # The same, once the base is known to fail now and then.
_TRIES_OF_OTHERS = 2  # For a check, and for a command that hangs.
_FURTHER_RUNS = 4  # Of a commit that has both failed and passed.
_RUNS_OF_THE_BASE = 10  # It must pass them all before an author is blamed.


class _FailedBefore(msgspec.Struct):
    """The record that this same change has failed, so one pass does not show that it is sound."""


async def try_until_it_passes(submission: Submission) -> CommandFailure | None:
    """Run the commands again while they fail, a few times. Return the last failure if they never pass."""
    memory = Memory(submission.context)
    while failure := submission.runs[-1].failure:
        if submission.parent == submission.context.store.row.tip:  # Or the fault may be that of a task ahead of it.
            await memory.put(_FailedBefore(), await submission.fingerprint())
        if len(submission.runs) >= await _tries_for(failure, memory):
            return failure
        await _run_again(submission)
    return None


async def _tries_for(failure: CommandFailure, memory: Memory) -> int:
    if failure.has_timed_out or not failure.is_gates:
        return _TRIES_OF_OTHERS
    return _TRIES_IF_FLAKY if (await memory.habits()).is_flaky else _TRIES


async def _run_again(submission: Submission) -> None:
    label = f"{submission.label}-run{len(submission.runs) + 1}"
    submission.add_run(
        await run_afresh(submission.context, submission.worktree, submission.commit, submission.commands, label)
    )


async def refuse_new_flakiness(submission: Submission) -> Verdict:
    """Object to a commit on which a command fails now and then, if it never does so without the change."""
    memory, runs = Memory(submission.context), submission.runs
    has_failed = runs[0].failure or await memory.get(_FailedBefore, await submission.fingerprint()) is not None
    if not (has_failed or "unsteady" in submission.task.attempts.objections):
        return Pass()
    is_in_new_tests = await _fails_only_in_new_tests(submission)
    is_excused = (await memory.habits()).is_flaky and not is_in_new_tests
    if not (is_excused and runs[0].failure and runs[0].failure.is_gates):
        for _ in range(_FURTHER_RUNS):
            if sum(run.failure is not None for run in runs) < 2:
                await _run_again(submission)
    if not (failures := [run.failure for run in runs if run.failure]):
        return Pass()
    failure = failures[-1]
    if len(failures) > 1 and (is_in_new_tests or not await _base_is_flaky_too(submission, failure)):
        reason = f"it makes the {failure.name} unsteady: that failed in {len(failures)} of {len(runs)} runs"
        return Objection("unsteady", reason, prompts.unsteady(submission.task, failure, len(failures), len(runs)))
    note = notices.flaky(failure, failures=len(failures), runs=len(runs))
    submission.evidence.append(Evidence("flake", note, is_warning=True))
    return Pass()


async def _fails_only_in_new_tests(submission: Submission) -> bool:
    """Return whether the gate's first run failed in tests that the task added, and in no others."""
    first = submission.runs[0]
    if not (first.tests and first.tests.failed and (base := await submission.base_results()) and base.cases):
        return False
    old_titles = {case.title for case in base.cases}
    return all(case.suite and case.title not in old_titles for case in first.tests.cases if case.outcome == "failed")


async def _base_is_flaky_too(submission: Submission, failure: CommandFailure) -> bool:
    """Run the command that failed without the change. A check may well fail there every time, which is steady."""
    context, options, memory = submission.context, submission.options, Memory(submission.context)
    if failure.is_gates and (await memory.habits()).is_flaky:
        return True
    if failure.is_gates and not submission.has_parent_passed:
        return False
    commands = gate_commands(options) if failure.is_gates else [("set-up", options.setup), ("check", failure.command)]
    outcomes = {"passed"} if failure.is_gates else set()
    async with submission.spare_worktree() as worktree:
        for number in range(1, _RUNS_OF_THE_BASE + 1):
            label = f"{submission.label}-base{number}"
            run = await run_afresh(context, worktree, submission.parent, commands, label)
            outcomes.add("failed" if run.failure else "passed")
            if len(outcomes) > 1:
                break
    seen = f"without its change, the {failure.name} {' and '.join(sorted(outcomes))} in {number} runs"
    submission.evidence.append(Evidence("base runs", seen, command=failure.command))
    if run.failure and failure.is_gates:
        await _remember_flake(context, submission.parent, run.failure)
    return len(outcomes) > 1


async def test_base(context: BoardContext, worktree: GateWorktree, commit: str) -> CommandsResult:
    """Run the gate on a commit with no task's change in it. Return a run that passed or, if none does, the last."""
    memory, runs = Memory(context), list[CommandsResult]()
    habits, commands = await memory.habits(), gate_commands(context.store.plan.options)

    async def run(*, asks: bool) -> CommandFailure | None:
        label = f"base-{commit[:10]}{f'-run{len(runs) + 1}' if runs else ''}"
        runs.append(result := await run_afresh(context, worktree, commit, commands, label, asks_for_reports=asks))
        if result.tests and not result.failure:
            await memory.put(result.tests, commit)
        return result.failure

    if not (first := await run(asks=not habits.refuses_options)):
        return runs[-1]
    while failure := await run(asks=False):
        if len(runs) >= await _tries_for(failure, memory):
            if runs[0].tests:  # A task that fixes the gate may not do so by losing these.
                await memory.put(runs[0].tests, commit)
            return runs[-1]
    passing = runs[-1]
    has_always_failed_when_asked = not habits.refuses_options and await run(asks=True) and await run(asks=True)
    if has_always_failed_when_asked and not runs[1].failure and not await run(asks=False):
        await memory.put(replace(habits, refuses_options=True))
    else:
        await _remember_flake(context, commit, first)
    return passing


async def _remember_flake(context: BoardContext, commit: str, failure: CommandFailure) -> None:
    memory = Memory(context)
    if not (habits := await memory.habits()).is_flaky:
        await memory.put(replace(habits, is_flaky=True))
        context.store.warn(notices.flaky_base(commit, failure))
