"""A board and its tasks as clients see them."""

import os
import time
from typing import Literal

from agyd.board.context import BoardContext
from agyd.board.model import concerns, notices, trial
from agyd.board.model.board import BoardRow
from agyd.board.model.states import Landed, Reviewing, Waiting, Working
from agyd.board.model.task import Task
from agyd.board.model.task_index import TaskIndex
from agyd.board.runner import Runner
from agyd.plans.model import Plan, waves
from agyd.protocol import board as wire
from agyd.protocol.board import Verification
from agyd.protocol.spending import budget_fields
from agyd.text import listed


def outline(name: str, plan: Plan, protected: dict[str, int]) -> wire.PlanOutline:
    """Describe a plan that has not been run. `protected` has the number of files that each pattern matches."""
    options, wave = plan.options, waves(plan.tasks)
    tasks = [wire.PlannedTask(t.id, t.title, wave[t.id], t.after, t.check, t.manual) for t in plan.tasks]
    tasks.sort(key=lambda task: task.wave)
    workers = sum(options.slots_by_host.values())
    return wire.PlanOutline(
        name,
        options.gate,
        options.setup,
        workers,
        tasks=tasks,
        warnings=plan.warnings,
        protect=protected,
        **budget_fields(options.budget),
    )


def board(runner: Runner) -> wire.Board:
    """Describe a board, with all its tasks."""
    context, store, row = runner.context, runner.store, runner.store.row
    described = {each.id: task(context, each) for each in store.tasks.values()}
    down = context.hosts_down() if row.state == "running" else {}
    taken_off = [notices.taken_off(row)] if row.taken_off else []
    return wire.Board(
        name=row.name,
        repository=row.repository,
        plan=row.path,
        branch=row.branch,
        state=row.state,
        reason=runner.trouble or row.reason or _doing(row),
        next_step=notices.how_to_go_on(row) if row.state in ("held", "stopped") else "",
        moving=runner.is_moving,
        all_landed=all(isinstance(each.state, Landed) for each in store.tasks.values() if not each.removed),
        tasks=[each for id, each in described.items() if not store.tasks[id].removed or each.worktree or each.commit],
        base=row.base,
        **context.budgets.of_board().as_fields(),
        tip=row.tip,
        pull_request=row.pull.url if row.pull else None,
        follows=row.follows.name if row.follows else None,
        base_problem=row.base_problem,
        deadline=row.deadline.at if row.deadline and row.state == "running" else None,
        confined=row.allowed is not None,
        refused=row.refused,
        **budget_fields(store.plan.options.budget),
        criteria=store.criteria(),
        trial=trial.report(store.plan, row.trial) if row.trial else None,
        seconds=row.seconds + (time.time() - row.since if row.since else 0),
        warnings=[*taken_off, *row.warnings, *(f"{host} gets no tasks for now: {why}" for host, why in down.items())],
    )


def _doing(row: BoardRow) -> str:
    """Say what a running board is busy with, if that is no task."""
    if row.state != "running":
        return ""
    if not row.ready:
        return "checking its base"
    return "trying its criteria" if row.acceptance.visit else "wrapping up" if row.is_wrapping_up else ""


def task(context: BoardContext, task: Task) -> wire.BoardTask:
    """Describe one task."""
    worktree, why_kept = task.folder.path, task.cleanup.why_kept
    if why_kept and not os.path.isdir(worktree or ""):  # A person has removed it.
        worktree = None
    kept = [f"{worktree} is kept, since {why_kept}"] if worktree and why_kept and task.is_on_branch else []
    unclosed = [
        f"{worker.name} is given up, and will be stopped when {worker.host} is back"
        for worker in task.cleanup.workspaces_to_close
        if worker.last_fetched_commit and context.hosts.why_down(worker.host)
    ]
    worker = (task.workers.reviewer if isinstance(task.step, Reviewing) else None) or task.workers.author
    verifications = context.store.verifications(task.id)
    evidence = _evidence(task, verifications)
    warnings = concerns.gravest_first(evidence)
    counted = next((each for each in reversed(evidence) if each.kind in ("tests", "no tests")), None)
    return wire.BoardTask(
        id=task.id,
        title=task.spec.title,
        state=task.state.name,
        reason=reason(context.store.tasks, task),
        cause=task.cause,
        next_step=notices.next_step(context.store.row, task),
        after=task.spec.after,
        worker=worker.name if worker else None,
        worktree=worktree,
        log=_last_failed_log(task, verifications),
        commit=task.commit,
        attempts=task.attempts.made,
        **context.budgets.of_task(task).as_fields(),
        seconds=(task.ended_at or time.time()) - task.started_at if task.started_at else 0,
        warnings=[*(each.summary for each in warnings), *kept, *task.cleanup.kept_elsewhere, *unclosed],
        report=task.report,
        commits=task.commits,
        added=task.added,
        attention=concerns.attention(warnings),
        concerns=list(dict.fromkeys(each.kind for each in warnings)),
        proof=_proof(evidence),
        tests=counted.tests if counted else None,
        base_tests=counted.base_tests if counted else None,
        diffstat=_diffstat(evidence),
    )


def reason(tasks: TaskIndex, task: Task) -> str:
    """Say in words why the task is in its state."""
    if isinstance(task.state, Waiting) and (awaited := tasks.awaited_by(task)):
        stuck = ("parked", "dropped")
        names = [f"{each.id} ({each.state.name})" if each.state.name in stuck else each.id for each in awaited]
        return f"it waits for {listed(names, 5)}"
    is_in_review = isinstance(task.state, Working) and isinstance(task.step, Reviewing)
    return task.reason or ("in review" if is_in_review else "")


def _evidence(task: Task, verifications: list[Verification]) -> list[wire.Evidence]:
    """Return the evidence about the task's commits on the branch, and about any that it is landing."""
    relevant = [each for each in verifications if each.commit_id in task.commits]
    if not (relevant and isinstance(task.state, Landed)):
        relevant += [each for each in verifications[-1:] if each not in relevant]
    return concerns.across_commits(relevant)


def _diffstat(evidence: list[wire.Evidence]) -> wire.Diffstat | None:
    """Add up the lines of a task's commits. Revisions mostly touch the same files, so those are not added."""
    if not (sizes := [each.diffstat for each in evidence if each.diffstat]):
        return None
    added, removed = sum(each.added for each in sizes), sum(each.removed for each in sizes)
    return wire.Diffstat(max(each.files for each in sizes), added, removed)


def _proof(evidence: list[wire.Evidence]) -> Literal["proven", "unproven"] | None:
    kinds = {each.kind for each in evidence}
    return "unproven" if "unproven" in kinds else "proven" if "proven" in kinds else None


def _last_failed_log(task: Task, verifications: list[Verification]) -> str | None:
    if isinstance(task.state, Landed) and not task.reason:
        return None
    logs = [each.log for verification in verifications for each in verification.evidence if each.is_failure]
    return logs[-1] if logs else None
