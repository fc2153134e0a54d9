"""Running the plan's set-up, gate and check on one commit."""

from typing import NamedTuple

from agyd.board.context import BoardContext
from agyd.board.model import notices, prompts
from agyd.board.model.evidence import CommandFailure, Evidence
from agyd.board.model.states import Revert
from agyd.board.verify.interface import Pass, Revise, Submission, Verdict
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.text import one_line


class CommandsResult(NamedTuple):
    """How the plan's commands fared on a commit."""

    evidence: list[Evidence]  # One entry for each command that ran.
    failure: CommandFailure | None = None
    flake: CommandFailure | None = None  # A failure that did not happen again.


async def run_plans_commands(submission: Submission) -> Verdict:
    """Send back a commit on which the set-up, the gate or the task's check fails."""
    task, commit = submission.task, submission.commit
    check = None if isinstance(submission.request, Revert) else task.spec.check
    label, is_fresh = f"{task.id}-{commit[:10]}", submission.is_checked_out
    result = await test_commit(submission.context, submission.worktree, commit, check, label, is_checked_out=is_fresh)
    submission.evidence += result.evidence
    if result.flake:
        submission.evidence.append(Evidence("flake", notices.flaky(result.flake), is_warning=True))
    if failure := result.failure:
        return Revise(failure.summary, prompts.failed(task, failure), may_be_the_base=failure.name != "check")
    return Pass()


async def test_commit(
    context: BoardContext,
    worktree: GateWorktree,
    commit: str,
    check: str | None,
    label: str,
    *,
    is_checked_out: bool = False,
) -> CommandsResult:
    """Run the commands in a fresh clone of the commit, and again if one fails. `label` begins their logs' names."""
    if not is_checked_out:
        await in_thread(worktree.replace_with, commit)
    first = await _run_once(context, worktree, commit, check, label)
    if first.failure is None:
        return first
    await in_thread(worktree.replace_with, commit)
    second = await _run_once(context, worktree, commit, check, f"{label}-again")
    evidence = first.evidence + second.evidence
    return CommandsResult(evidence, second.failure) if second.failure else CommandsResult(evidence, flake=first.failure)


async def _run_once(
    context: BoardContext, worktree: GateWorktree, commit: str, check: str | None, label: str
) -> CommandsResult:
    options, evidence = context.store.plan.options, list[Evidence]()
    for name, command in (("set-up", options.setup), ("gate", options.gate), ("check", check)):
        if not command:
            continue
        if evidence:
            await in_thread(worktree.undo_edits, commit)
        log = context.path("logs", f"{label}-{name}.log")
        result = await context.commands.run(command, worktree.path, str(log), options.check_timeout)
        if result.failure:
            failure = CommandFailure(name, command, result)
            return CommandsResult(
                [*evidence, Evidence(name, failure.summary, is_failure=True, log=result.log)], failure
            )
        evidence.append(Evidence(name, f"the {name} `{one_line(command)}` passed", log=result.log))
    return CommandsResult(evidence)
