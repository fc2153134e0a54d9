"""Trying a plan that has no board: its set-up, its gate and its checks, on its base."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import NamedTuple

from agyd.board.model import trial
from agyd.board.planning.scratch import Scratch
from agyd.board.verify.base_trial import BaseTrial
from agyd.board.verify.commands import gate_commands, run_afresh
from agyd.plans.model import Plan
from agyd.protocol.board import PlanTrial

Progress = Callable[[str], Awaitable[None]]


class Base(NamedTuple):
    """Where a plan would be run."""

    commit: str
    checkout: str  # The top of the user's files, committed or not.
    plan_file: str


async def try_plan(scratch: Scratch, plan: Plan, base: Base, progress: Progress) -> PlanTrial:
    """Run the plan's commands as a board would, and return the findings."""
    scratch.plan_options = plan.options
    worktree, commands = scratch.spare_worktree("trial"), gate_commands(plan.options)
    if names := [name for name, command in commands if command]:
        await progress(f"Running the {' and the '.join(names)} on {base.commit[:10]}.")
    run = await run_afresh(scratch, worktree, base.commit, commands, "base", asks_for_reports=True)
    if run.failure and not run.failure.has_timed_out:  # As on a board, asking for reports is never what fails a plan.
        run = await run_afresh(scratch, worktree, base.commit, commands, "base")
    for log in (each.log for each in run.evidence if each.log and not each.is_failure):
        Path(log).unlink(missing_ok=True)
    tried = BaseTrial(scratch, worktree, plan, base.commit, run)
    await tried.look_for_files(base.checkout, base.plan_file)
    for check, id in {spec.check: spec.id for spec in plan.tasks if spec.check}.items():
        await progress(f"Trying the check of {id}.")
        await tried.try_check(check)
    return trial.report(plan, tried.seen)
