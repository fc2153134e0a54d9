"""What running a plan does to a board, be it new or one that has run before. Pure."""

from collections.abc import Iterator

from msgspec.structs import replace

from agyd.board import rules
from agyd.board.diffs import listed
from agyd.board.plan import Plan
from agyd.board.records import BoardRow, Task
from agyd.board.rules import Tasks

_UNCOMMITTED = "The board starts from HEAD, so it does not have your uncommitted changes."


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
            if task.spec.wording != spec.wording:
                task = replace(task, approved=False)
            task = replace(rules.paused(task) if spec.manual else task, spec=spec, removed=False)
            if is_back or (is_edited and task.state == "parked"):
                yield rules.retried(task)
            else:
                yield replace(rules.retried(task), forgiven=task.forgiven) if has_more else task
    for task in rest.values():
        task = replace(task, removed=True, spec=replace(task.spec, after=[]))
        stays = task.state == "landed" or task.reverting or task.candidate
        yield task if stays else rules.dropped(task, "the plan no longer has it", now)


def row_under(new: Plan, old: Plan, row: BoardRow, tasks: Tasks, head: str | None, now: float) -> BoardRow:
    """`head` is a commit of the user's that the branch can move up to."""
    row = replace(row, ran_at=now)
    if (new.options.gate, new.options.setup) != (old.options.gate, old.options.setup):
        row = replace(row, green=None)
    if all(map(rules.is_finished, tasks.values())):
        return row if row.state == "running" else replace(row, state="ended", reason="")
    return replace(row, state="running", reason="", since=row.since or now, ready=False, start=head)


def warnings(plan: Plan, tasks: Tasks, *, leaves_edits_behind: bool) -> list[str]:
    found = [*plan.warnings, *[_UNCOMMITTED] * leaves_edits_behind]
    if edited := [spec.id for spec in plan.tasks if spec.wording != tasks[spec.id].spec.wording]:
        found.append(f"Edited after landing, and not run again: {listed(edited)}. For new work, use a new id.")
    return found
