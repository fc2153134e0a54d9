"""A board's tasks, arranged so that no decision has to look at all of them."""

import bisect
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from agyd.board.model.states import Landed, Waiting
from agyd.board.model.task import Task
from agyd.protocol.spending import NOTHING


class TaskIndex(Mapping[str, Task]):
    """The tasks by id, in the plan's order. It knows which are active, and which could start for the first time."""

    def __init__(self, tasks: Iterable[Task]) -> None:
        self._tasks = {task.id: task for task in tasks}
        self._order = {id: number for number, id in enumerate(self._tasks)}
        self._dependents: defaultdict[str, list[str]] = defaultdict(list)
        self._active: set[str] = set()
        self._ready: list[tuple[bool, int, str]] = []
        self.past_spend = sum((task.workers.past for task in self._tasks.values()), NOTHING)
        self.fixes = [id for id, task in self._tasks.items() if task.is_awaited_fix]
        for task in self._tasks.values():
            for id in task.spec.after:
                self._dependents[id].append(task.id)
            self._classify(task)

    def __getitem__(self, id: str) -> Task:
        return self._tasks[id]

    def __iter__(self) -> Iterator[str]:
        return iter(self._tasks)

    def __len__(self) -> int:
        return len(self._tasks)

    def put(self, task: Task) -> None:
        """Replace a task's record. After a change to any task's `after`, make a new index."""
        old, self._tasks[task.id] = self._tasks[task.id], task
        self.past_spend += task.workers.past - old.workers.past
        self._classify(task)
        if old.is_awaited_fix != task.is_awaited_fix:
            self.fixes = [id for id, each in self._tasks.items() if each.is_awaited_fix]
            for each in self._tasks.values():
                self._classify(each)
        elif isinstance(old.state, Landed) != isinstance(task.state, Landed):
            for id in self._dependents[task.id]:
                self._classify(self._tasks[id])

    def active(self) -> list[Task]:
        """Return, in order, all tasks but those that have never started and those that are finished and cleared up."""
        return [self._tasks[id] for id in sorted(self._active, key=self._order.__getitem__)]

    def ready(self) -> Iterator[Task]:
        """Yield the tasks that have never started and wait for no other: manual ones first, and then in order."""
        return (self._tasks[id] for _, _, id in self._ready)

    def awaited_by(self, task: Task) -> list[Task]:
        """Return the task's dependencies that have not landed. The fixes of the gate are among any other task's."""
        ids = dict.fromkeys([*task.spec.after, *(self.fixes if self.awaits_a_fix(task) else ())])
        return [self._tasks[id] for id in ids if not isinstance(self._tasks[id].state, Landed)]

    def awaits_a_fix(self, task: Task) -> bool:
        """Return whether the task may neither start nor land until the gate has been fixed."""
        return bool(self.fixes) and not (task.spec.fixes_gate or task.is_reverting)

    def _classify(self, task: Task) -> None:
        is_new = isinstance(task.state, Waiting) and not task.started_at
        cleanup = task.cleanup
        has_leftovers = cleanup.needs_interrupt or cleanup.needs_removal or cleanup.workspaces_to_close
        if (is_new or task.is_finished) and not has_leftovers:
            self._active.discard(task.id)
        else:
            self._active.add(task.id)

        entry = (not task.spec.manual, self._order[task.id], task.id)
        at = bisect.bisect_left(self._ready, entry)
        if self._ready[at : at + 1] == [entry]:
            del self._ready[at]
        if is_new and not self.awaited_by(task):
            self._ready.insert(at, entry)
