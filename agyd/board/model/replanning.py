"""What running a plan does to a board, whether the board is new or has run before."""

from collections.abc import Iterator, Mapping

from msgspec.structs import replace

from agyd.board.model.board import BoardRow
from agyd.board.model.events.base import Event
from agyd.board.model.events.scheduling import Paused
from agyd.board.model.events.steering import Edited, Removed, Retried
from agyd.board.model.states import Dropped, Landed, Parked, Working
from agyd.board.model.task import Task
from agyd.git.repository import Start
from agyd.plans.model import Plan, TaskSpec
from agyd.protocol.errors import Conflict
from agyd.text import listed

Tasks = Mapping[str, Task]

_UNCOMMITTED = "The board starts from a commit, so it does not have your uncommitted changes."
_APART = "HEAD has commits that the board's branch lacks. For it to follow another branch, give the plan a `base`."


def keep_id_case(plan: Plan, tasks: Tasks) -> Plan:
    """Spell each id as it was first given, since folders and refs are named for it."""
    known = {id.lower(): id for id in tasks}
    specs = [
        replace(spec, id=known.get(spec.id.lower(), spec.id), after=[known.get(id.lower(), id) for id in spec.after])
        for spec in plan.tasks
    ]
    return replace(plan, tasks=specs)


def events_for(new: Plan, old: Plan, tasks: Tasks) -> Iterator[tuple[str, Event]]:
    """Yield what the new plan does to each task that the board already has, with the task's id."""
    specs = {spec.id: spec for spec in new.tasks}
    has_new_reserve = (new.options.reserve, new.options.overage) != (old.options.reserve, old.options.overage)
    for id, task in tasks.items():
        if (spec := specs.get(id)) is None:
            if not task.added:
                yield id, Removed()
            continue
        yield id, Edited(spec)
        is_edited = task.spec != spec or old.agent_for(task.spec) != new.agent_for(spec)
        is_back = isinstance(task.state, Dropped) and task.removed
        if is_back or (is_edited and isinstance(task.state, Parked)):
            yield id, Retried()
        elif task.cause == "attempts" and new.options.attempts > old.options.attempts:
            yield id, Retried(keeps_count=True)
        elif has_new_reserve and isinstance(task.state, Working) and task.reason:
            yield id, Paused()  # It is delayed by the old reserve, and starts again with a worker that has the new one.


def is_version_of(new: Plan, old: Plan) -> bool:
    """Return whether most of the old plan's tasks are in the new one, word for word.

    Ids alone do not tell, since unrelated plans share such ids as `setup` and `phase-1`.
    """
    kept = {(spec.id.lower(), spec.text_hash) for spec in new.tasks}
    return 2 * sum((spec.id.lower(), spec.text_hash) in kept for spec in old.tasks) > len(old.tasks)


def check_no_work_is_hidden(plan: Plan, tasks: Tasks) -> None:
    """Raise `Conflict` if new work would pass for done, because an older task has landed under its id.

    A landed task's text may be corrected while the board has other work. A new title makes it another task.
    """
    edited = _edited_after_landing(plan, tasks)
    is_all_landed = all(spec.id in tasks and isinstance(tasks[spec.id].state, Landed) for spec in plan.tasks)
    hidden = [spec.id for spec in edited if is_all_landed or spec.title.lower() != tasks[spec.id].spec.title.lower()]
    if hidden:
        raise Conflict(
            f"these ids have landed before with another text or check, and would not be run: {listed(hidden)}. "
            "Give new work new ids, or restore the old text. To begin anew, merge the board's branch and add --fresh."
        )


def row_for_run(plan: Plan, row: BoardRow, tasks: Tasks, start: Start, now: float) -> BoardRow:
    """Return the board's record once the plan is run.

    The merge queue brings in the base. A HEAD that is elsewhere is taken in if the branch would only move forwards, and
    its branch is then the base.
    """
    is_on_base = start.has_branch and row.follows is not None and row.follows == start.head_branch
    head = start.head if start.head_is == "ahead" and not is_on_base else None
    if plan.options.base or (head and start.head_branch):
        row = row.following(start.head_branch)
    if head and start.head_branch:
        row = replace(row, taken=head)
    row = replace(row, ran_at=now, warnings=_warnings(plan, row, tasks, start))
    row = replace(row, red_base=None, is_reopened_by_sync=False, acceptance=row.acceptance.run_again())
    has_work = row.acceptance.is_due(plan, tasks) or not all(task.is_finished for task in tasks.values())
    if (row.state == "running" or row.has_ended_on_tip) and not has_work:
        return row
    has_same_gate = row.passed_gate_hash == plan.options.gate_hash
    is_undisturbed = row.state == "running" and row.ready and head is None and has_same_gate
    return replace(row, state="running", reason="", since=row.since or now, ready=is_undisturbed, start=head)


def _edited_after_landing(plan: Plan, tasks: Tasks) -> list[TaskSpec]:
    landed = {id: task.spec.text_hash for id, task in tasks.items() if task.is_on_branch}
    return [spec for spec in plan.tasks if landed.get(spec.id, spec.text_hash) != spec.text_hash]


def _warnings(plan: Plan, row: BoardRow, tasks: Tasks, start: Start) -> list[str]:
    found = list(plan.warnings)
    if start.has_edits and start.head_is in ("ahead", "level"):
        found.append(_UNCOMMITTED)
    is_followed = row.follows is not None and row.follows == start.head_branch
    if start.head_is == "apart" and not is_followed and not all(task.is_finished for task in tasks.values()):
        found.append(_APART)
    if edited := [spec.id for spec in _edited_after_landing(plan, tasks)]:
        found.append(f"Edited after landing, and not run again: {listed(edited)}. For new work, use a new id.")
    return found
