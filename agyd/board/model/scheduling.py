"""What a board should do next: which tasks start, and which job each task needs."""

import itertools
from collections import Counter
from collections.abc import Collection
from typing import Literal

from agyd.board.model.board import BoardRow
from agyd.board.model.states import Landed, Preparing, Reviewing, Waiting, Working
from agyd.board.model.task import Task
from agyd.board.model.task_index import TaskIndex
from agyd.plans.model import Options
from agyd.protocol.hub import HERE

# Each is a method of `AuthorLoop`. A task has at most one job at a time.
Job = Literal["warm_up", "work", "interrupt", "await_answer", "clean_up"]


def job_for(task: Task) -> Job | None:
    """Return the job that should be running for the task. The merge queue is no task's job."""
    is_working = isinstance(task.state, Working)
    if task.cleanup.needs_interrupt or (task.folder.has_unfetched_work and not is_working):
        return "interrupt"
    if is_working:
        return "work"
    if task.is_finished and task.cleanup.needs_removal:
        return "clean_up"
    if isinstance(task.state, Waiting) and task.state.is_warming:
        return "warm_up"
    if task.cause == "question" and task.folder.host == HERE:
        return "await_answer"
    return None


def needs_no_person(job: Job | None) -> bool:
    """Return whether this is a job that ends by itself."""
    return job not in (None, "await_answer")


def to_start(
    tasks: TaskIndex,
    options: Options,
    busy: Collection[str],
    down: Collection[str] = (),
    *,
    over_budget: bool,
    wrapping_up: bool = False,
) -> dict[str, str]:
    """Map each task that should start now to its host. Tasks in `busy` have a job that has yet to end.

    Tasks that have started before go first. New ones wait while the merge queue is long, or their base would go stale.
    """
    active = tasks.active()
    working = Counter(task.folder.host for task in active if isinstance(task.state, Working))
    free = {host: slots - working[host] for host, slots in options.slots_by_host.items()}
    up = [host for host in free if host not in down]
    room = sum(free[host] for host in up) + options.gates - sum(task.is_in_queue for task in active)
    resuming = (task for task in active if isinstance(task.state, Waiting) and task.started_at)

    chosen: dict[str, str] = {}
    for task in itertools.chain(resuming, tasks.ready()):
        if task.id in busy or job_for(task) == "interrupt" or tasks.awaited_by(task):
            continue
        if task.spec.manual:
            chosen[task.id] = HERE
            continue
        has_author = task.workers.author is not None and task.folder.host in free
        can_resume = task.briefing.resumes and task.folder.host in up
        # An author's conversation is on its host, so a task waits for that host.
        host = task.folder.host if has_author or can_resume else max(up, key=free.__getitem__, default="")
        is_affordable = not ((over_budget and _spends_tokens(task)) or (wrapping_up and task.step == Preparing()))
        if not task.started_at and (room <= 0 or not is_affordable or not any(free[each] > 0 for each in up)):
            break  # The same holds for every new task after it.
        if free.get(host, 0) > 0 and is_affordable:
            chosen[task.id] = host
            free[host] -= 1
            room -= 1
    return chosen


def _spends_tokens(task: Task) -> bool:
    """Return whether the task's next step would start a turn."""
    return task.step in (Preparing(), Reviewing())


def to_warm_up(tasks: TaskIndex) -> Task | None:
    """Return the next task to start, if its agent should be started now. That is done once, for one task at a time."""
    first = next((task for task in tasks.ready() if not task.spec.manual), None)
    return first if first and not first.cleanup.needs_removal else None


def can_move(tasks: TaskIndex, options: Options, *, over_budget: bool, wrapping_up: bool = False) -> bool:
    """Return whether any task would get further without a person."""
    is_under_way = any(
        (task.is_in_queue and not tasks.awaits_a_fix(task)) or needs_no_person(job_for(task)) for task in tasks.active()
    )
    return is_under_way or bool(to_start(tasks, options, (), over_budget=over_budget, wrapping_up=wrapping_up))


def needs_a_host(tasks: TaskIndex) -> bool:
    """Return whether some task is waiting for nothing but a host to be written on."""
    return any(
        isinstance(task.state, Waiting | Working) and not task.spec.manual and not tasks.awaited_by(task)
        for task in itertools.chain(tasks.active(), tasks.ready())
    )


def has_landing_to_do(row: BoardRow, tasks: TaskIndex) -> bool:
    """Return whether the merge queue should run. It serves a revert or a sync even if the board is not running."""
    is_syncing = row.sync_wanted_at is not None
    return row.state == "running" or is_syncing or any(task.is_reverting for task in tasks.active())


def built_on(task: Task, tasks: TaskIndex) -> list[str]:
    """Return the ids of the tasks that bar a revert of this one, since they have its work or are getting it.

    A task that landed with no commit can be neither reverted nor dropped, so its own dependents count in its place.
    """
    below = {task.id}
    while True:
        above = [each for each in tasks.values() if each.id not in below and not below.isdisjoint(each.spec.after)]
        without_commit = {each.id for each in above if isinstance(each.state, Landed) and not each.commit}
        if not without_commit:
            return [
                each.id for each in above if isinstance(each.state, Working) or each.is_on_branch or each.is_in_queue
            ]
        below |= without_commit
