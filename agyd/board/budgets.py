"""What a board's tasks have spent, and stopping them when that passes a budget."""

from agyd.board.interfaces import WorkerPool
from agyd.board.model.events.scheduling import Blocked, Paused
from agyd.board.model.states import Preparing, Prompting, Reviewing, Working, Writing
from agyd.board.model.task import Task, WorkerRef
from agyd.board.store import BoardStore


class Budgets:
    """Counts the tokens of one board's workers, running turns included, against the plan's budgets."""

    def __init__(self, store: BoardStore, pool: WorkerPool) -> None:
        self._store = store
        self._pool = pool

    def tokens_of(self, task: Task) -> int:
        """Return all that the task's authors and reviewers have used."""
        return task.workers.past_tokens + sum(map(self._used_by, task.workers.current))

    def _used_by(self, worker: WorkerRef) -> int:
        return worker.tokens if worker.is_remote else self._pool.status(worker).worker.tokens

    def is_task_over(self, task: Task) -> bool:
        """Return whether the task has used up its own budget."""
        return task.spec.budget is not None and self.tokens_of(task) >= task.spec.budget

    def is_board_over(self) -> bool:
        """Return whether the board has used up the plan's budget."""
        tasks, budget = self._store.tasks, self._store.plan.options.budget
        if budget is None:
            return False
        current = (worker for task in tasks.active() for worker in task.workers.current)
        return tasks.past_tokens + sum(map(self._used_by, current)) >= budget

    def enforce(self, id: str) -> bool:
        """Park or pause a working task that may spend no more. Return whether it is still working."""
        store = self._store
        if self.is_task_over(task := store.tasks[id]):
            store.offer(id, Blocked("budget", f"it has used its budget of {task.spec.budget:,} tokens"))
        elif self.is_board_over():
            for each in store.tasks.active():
                if isinstance(each.step, Preparing | Prompting | Writing | Reviewing):  # What is written still lands.
                    store.offer(each.id, Paused())
        return isinstance(store.tasks[id].state, Working)
