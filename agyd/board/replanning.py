"""What running a plan does to a board, be it new or one that has run before. Pure."""

from collections.abc import Iterator

from msgspec.structs import replace

from agyd.board import rules
from agyd.board.diffs import listed
from agyd.board.records import BoardRow, Task
from agyd.board.rules import Tasks
from agyd.git.repository import Start
from agyd.plans.model import Plan, TaskSpec

_UNCOMMITTED = "The board starts from HEAD, so it does not have your uncommitted changes."
_APART = "HEAD has commits that the board's branch lacks. To give it them, merge the branch and run the plan again."


def respelt(plan: Plan, tasks: Tasks) -> Plan:
    """An id keeps the case that it was first given, since folders and refs are named for it."""
    known = {id.lower(): id for id in tasks}
    specs = [
        replace(spec, id=known.get(spec.id.lower(), spec.id), after=[known.get(id.lower(), id) for id in spec.after])
        for spec in plan.tasks
    ]
    return replace(plan, tasks=specs)


def tasks_under(new: Plan, old: Plan, tasks: Tasks, now: float) -> Iterator[Task]:
    """Every task, in order. An edit to a parked task gives it another go, and so does allowing more attempts."""
    rest = dict(tasks)
    for spec in new.tasks:
        if (task := rest.pop(spec.id, None)) is None:
            yield Task(spec)
        elif task.state == "landed" or task.reverting:
            yield replace(task, spec=replace(task.spec, after=spec.after), removed=False)
        else:
            is_edited = task.spec != spec or old.agent_for(task.spec) != new.agent_for(spec)
            is_back = task.state == "dropped" and task.removed
            has_more = task.cause == "attempts" and new.options.attempts > old.options.attempts
            task = _edited(task, spec)
            if is_back or (is_edited and task.state == "parked"):
                yield rules.retried(task)
            else:
                yield replace(rules.retried(task), forgiven=task.forgiven) if has_more else task
    for task in rest.values():
        task = replace(task, removed=True, spec=replace(task.spec, after=[]))
        stays = task.state == "landed" or task.reverting or task.candidate
        yield task if stays else rules.dropped(task, "the plan no longer has it", now)


def _edited(task: Task, spec: TaskSpec) -> Task:
    """One that is under way goes back as far as it must for the edit to count."""
    old = task.spec
    waits_for_more = not set(spec.after) <= set(old.after)
    if old.wording != spec.wording:
        task = replace(task, approved=False)
    if waits_for_more and task.worktree:  # Its author is to get their work, and their reports.
        task = replace(task, behind=True, conversation=None)
    if waits_for_more or spec.manual:
        task = rules.paused(task)
    is_outdated = waits_for_more or (old.wording, old.hold, old.manual) != (spec.wording, spec.hold, spec.manual)
    if is_outdated and rules.is_in_line(task) and not task.candidate:
        task = replace(task, state="waiting")
    return replace(task, spec=spec, removed=False)


def is_version_of(new: Plan, old: Plan) -> bool:
    """Ids alone do not tell, since unrelated plans share such ones as `setup` and `phase-1`."""
    kept = {(spec.id.lower(), spec.wording) for spec in new.tasks}
    return 2 * sum((spec.id.lower(), spec.wording) in kept for spec in old.tasks) > len(old.tasks)


def row_under(plan: Plan, row: BoardRow, tasks: Tasks, start: Start, now: float) -> BoardRow:
    """The branch takes in the user's commits if it would only move forwards."""
    head = start.head if start.head_is == "ahead" else None
    row = replace(row, ran_at=now, warnings=_warnings(plan, tasks, start))
    if all(map(rules.is_finished, tasks.values())):
        return row if row.state == "running" else replace(row, state="ended", reason="")
    is_undisturbed = row.state == "running" and row.ready and head is None and row.proven == plan.options.proof
    return replace(row, state="running", reason="", since=row.since or now, ready=is_undisturbed, start=head)


def _warnings(plan: Plan, tasks: Tasks, start: Start) -> list[str]:
    found = [*plan.warnings, *[_UNCOMMITTED] * (start.has_edits and start.head_is in ("ahead", "level"))]
    if start.head_is == "apart" and not all(map(rules.is_finished, tasks.values())):
        found.append(_APART)
    if edited := [spec.id for spec in plan.tasks if spec.wording != tasks[spec.id].spec.wording]:
        found.append(f"Edited after landing, and not run again: {listed(edited)}. For new work, use a new id.")
    return found
