"""Running the plan's set-up, gate and check on one commit."""

from pathlib import Path
from typing import NamedTuple

from agyd.board import logs
from agyd.board.context import BoardContext
from agyd.board.model import notices, prompts
from agyd.board.model.command_failure import CommandFailure
from agyd.board.model.states import Revert
from agyd.board.verify.interface import Pass, Revise, Submission, Verdict
from agyd.core.threads import in_thread
from agyd.git.checkouts import GateWorktree
from agyd.plans.model import Options
from agyd.protocol.board import Evidence
from agyd.text import one_line

Commands = list[tuple[str, str | None]]  # Each has a name for the report. One that the plan does not give is None.


class CommandsResult(NamedTuple):
    """How the plan's commands fared on a commit."""

    evidence: list[Evidence]  # One entry for each command that ran.
    failure: CommandFailure | None = None
    flake: CommandFailure | None = None  # A failure that did not happen again.


def gate_commands(options: Options) -> Commands:
    """Return the commands that every commit must pass."""
    return [("set-up", options.setup), ("gate", options.gate)]


async def run_plans_commands(submission: Submission) -> Verdict:
    """Send back a commit on which the set-up, the gate or the task's check fails."""
    task, commit = submission.task, submission.commit
    tasks, options = submission.context.store.tasks, submission.options
    commands = gate_commands(options)
    if not isinstance(submission.request, Revert):
        commands.append(("check", task.spec.check))
        commands += [(f"check of {id}", tasks[id].spec.check) for id in task.must_keep if tasks[id].is_on_branch]
    label, is_fresh = f"{task.id}-{commit[:10]}", submission.is_checked_out
    result = await test_commit(
        submission.context, submission.worktree, commit, commands, label, is_checked_out=is_fresh
    )
    submission.evidence += result.evidence
    if result.flake:
        submission.evidence.append(Evidence("flake", notices.flaky(result.flake), is_warning=True))
    if failure := result.failure:
        return Revise(
            failure.summary, prompts.failed(task, failure), may_be_the_base=failure.name in ("set-up", "gate")
        )
    return Pass()


async def test_commit(
    context: BoardContext,
    worktree: GateWorktree,
    commit: str,
    commands: Commands,
    label: str,
    *,
    is_checked_out: bool = False,
) -> CommandsResult:
    """Run the commands in a fresh clone of the commit, and again if one fails. `label` begins their logs' names."""
    if not is_checked_out:
        await in_thread(worktree.replace_with, commit)
    first = await run_commands(context, worktree, commit, commands, label)
    if first.failure is None:
        return first
    await in_thread(worktree.replace_with, commit)
    second = await run_commands(context, worktree, commit, commands, f"{label}-again")
    evidence = first.evidence + second.evidence
    return CommandsResult(evidence, second.failure) if second.failure else CommandsResult(evidence, flake=first.failure)


async def run_commands(
    context: BoardContext, worktree: GateWorktree, commit: str, commands: Commands, label: str
) -> CommandsResult:
    """Run the commands in order until one fails, in a worktree that has the commit. Their edits to it are undone."""
    evidence: list[Evidence] = []
    for name, command in commands:
        if not command:
            continue
        if evidence:
            await in_thread(worktree.undo_edits, commit)
        log = str(context.path("logs", f"{label}-{name.replace(' ', '-')}.log"))
        result = await context.commands.run(command, worktree.path, log, context.store.plan.options.check_timeout)
        await in_thread(logs.keep_within_limits, Path(log))
        if result.failure:
            context.note_refusals(f"the {name}", result.refused)
            failure = CommandFailure(name, command, result)
            evidence.append(Evidence(name, failure.summary, is_failure=True, command=command, log=log))
            return CommandsResult(evidence, failure)
        evidence.append(Evidence(name, f"the {name} `{one_line(command)}` passed", command=command, log=log))
    return CommandsResult(evidence)
