"""The verifier that runs the plan's set-up, gate and check on a task's commit."""

from msgspec.structs import replace

from agyd.board.model import prompts
from agyd.board.verify import flakes
from agyd.board.verify.commands import run_commands
from agyd.board.verify.interface import Pass, Revise, Submission, Verdict
from agyd.board.verify.memory import Memory
from agyd.core.threads import in_thread
from agyd.protocol.board import Counts, Evidence


async def run_plans_commands(submission: Submission) -> Verdict:
    """Send back a commit on which the set-up, the gate or the task's check fails every time that it is tried."""
    context, worktree, commit = submission.context, submission.worktree, submission.commit
    memory = Memory(context)
    if not submission.is_checked_out:
        await in_thread(worktree.replace_with, commit)
    asks = not (await memory.habits()).refuses_options
    first = await run_commands(context, worktree, commit, submission.commands, submission.label, asks_for_reports=asks)
    submission.add_run(first)
    if first.tests:
        await memory.put(first.tests, commit)
        context.store.notify()  # A candidate that is built on this one may be waiting to compare with it.
    if not (failure := await flakes.try_until_it_passes(submission)):
        return Pass()
    return Revise(failure.summary, prompts.failed(submission.task, failure), may_be_the_base=failure.is_gates)


async def note_counts(submission: Submission) -> Verdict:
    """Say how many tests the gate ran, against the commit before."""
    if not submission.options.gate:
        return Pass()
    passed, base = submission.runs[-1].tests, await submission.base_results()
    counts, before = passed.counts if passed else None, base.counts if base else None
    seen = Evidence("tests", "the gate ran no test that agyd could count", tests=counts, base_tests=before)
    if counts and not counts.passed:
        summary = f"the gate ran no test: {_in_words(counts)}"
        seen = replace(seen, kind="no tests", summary=summary, is_warning=True)
    elif counts:
        against = f"; before it, {_in_words(before)}" if before else ""
        seen = replace(seen, summary=f"the gate's tests: {_in_words(counts)}{against}")
    submission.evidence.append(seen)
    return Pass()


def _in_words(counts: Counts) -> str:
    failed = f", {counts.failed:,} failed" if counts.failed else ""
    return f"{counts.passed:,} passed, {counts.skipped:,} skipped{failed}"
