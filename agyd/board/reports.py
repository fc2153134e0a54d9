"""A board and its tasks as clients see them."""

import os
import time

from agyd.board import diffs, notices, rules
from agyd.board.kit import Kit
from agyd.board.records import Task
from agyd.board.runner import Runner
from agyd.plans.model import Plan, waves
from agyd.protocol import board as wire


def outline(name: str, plan: Plan) -> wire.PlanOutline:
    options, wave = plan.options, waves(plan.tasks)
    tasks = [wire.PlannedTask(t.id, t.title, wave[t.id], t.after, t.check, t.manual) for t in plan.tasks]
    tasks.sort(key=lambda task: task.wave)
    workers = sum(options.places.values())
    return wire.PlanOutline(name, options.gate, options.setup, workers, options.budget, tasks, plan.warnings)


def board(runner: Runner) -> wire.Board:
    kit, sheet = runner.kit, runner.kit.sheet
    row, tasks = sheet.row, sheet.tasks.values()
    described = {each.id: task(kit, each) for each in tasks}
    reason, down = runner.trouble or row.reason, kit.hosts_down() if row.state == "running" else {}
    if row.state == "running" and not row.ready:
        reason = reason or "checking its base"
    return wire.Board(
        name=row.name,
        repository=row.repository,
        plan=row.path,
        branch=row.branch,
        state=row.state,
        reason=reason,
        next_step=notices.how_to_go_on(row) if row.state in ("held", "stopped") else "",
        moving=runner.is_moving,
        all_landed=all(each.state == "landed" for each in tasks if not each.removed),
        tasks=[each for id, each in described.items() if not sheet.tasks[id].removed or each.worktree or each.commit],
        base=row.base,
        tokens=sum(each.tokens for each in described.values()),
        budget=sheet.plan.options.budget,
        seconds=row.seconds + (time.time() - row.since if row.since else 0),
        warnings=[*row.warnings, *(f"{host} gets no tasks for now: {why}" for host, why in down.items())],
    )


def task(kit: Kit, task: Task) -> wire.BoardTask:
    worktree = None if task.kept and not os.path.isdir(task.worktree or "") else task.worktree  # A person removed it.
    kept = [f"{worktree} is kept, since {task.kept}"] if worktree and task.kept and task.state == "landed" else []
    unclosed = [
        f"{hand.name} is given up, and will be stopped when {hand.host} is back"
        for hand in task.left
        if hand.safe and kit.hosts.why_down(hand.host)
    ]
    return wire.BoardTask(
        id=task.id,
        title=task.spec.title,
        state=task.state,
        reason=_reason(kit, task),
        cause=task.cause,
        next_step=notices.next_step(kit.sheet.row, task),
        after=task.spec.after,
        worker=next((hand.name for hand in (task.reviewer if task.review else None, task.author) if hand), None),
        worktree=worktree,
        log=task.log,
        commit=task.commit,
        attempts=task.attempts,
        tokens=kit.tokens_of(task),
        seconds=(task.ended_at or time.time()) - task.started_at if task.started_at else 0,
        warnings=[*task.flags, *task.flakes, *kept, *task.remarks, *unclosed],
        report=task.report,
    )


def _reason(kit: Kit, task: Task) -> str:
    if task.state == "waiting" and (awaited := rules.awaited(task, kit.sheet.tasks)):
        names = [each.id + f" ({each.state})" * (each.state in ("parked", "dropped")) for each in awaited]
        return f"it waits for {diffs.listed(names, 5)}"
    return task.reason or ("in review" if task.review else "")
