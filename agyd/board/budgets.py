"""What a board's tasks have spent, and stopping them when that passes a budget."""

from agyd.board.interfaces import WorkerPool
from agyd.board.model.events.scheduling import Blocked, Paused
from agyd.board.model.states import Preparing, Prompting, Reviewing, Working, Writing
from agyd.board.model.task import Task, WorkerRef
from agyd.board.store import BoardStore
from agyd.protocol.spending import Spend, in_words, unit_of
from agyd.protocol.workers import Worker


class Budgets:
    """Counts what one board's workers have spent, running turns included, against the plan's budgets."""

    def __init__(self, store: BoardStore, pool: WorkerPool) -> None:
        self._store = store
        self._pool = pool

    def of_task(self, task: Task) -> Spend:
        """Return all that the task's authors and reviewers have spent."""
        return sum(map(self._spent_by, task.workers.current), task.workers.past)

    def of_board(self) -> Spend:
        """Return all that the board has spent."""
        tasks, acceptance = self._store.tasks, self._store.row.acceptance
        current = [worker for task in tasks.active() for worker in task.workers.current]
        current += [acceptance.visit.worker] if acceptance.visit else []
        return sum(map(self._spent_by, current), tasks.past_spend + acceptance.past_spend)

    def _spent_by(self, worker: WorkerRef) -> Spend:
        return worker.spent if worker.is_remote else Spend.of(self._pool.status(worker).worker)

    def is_task_over(self, task: Task) -> bool:
        """Return whether the task has used up its own budget."""
        return task.spec.budget is not None and self.of_task(task).reaches(task.spec.budget)

    def is_board_over(self) -> bool:
        """Return whether the board has used up the plan's budget."""
        budget = self._store.plan.options.budget
        return budget is not None and self.of_board().reaches(budget)

    def why_uncounted(self, worker: Worker, task: Task | None = None) -> str:
        """Say why what this worker spends cannot be counted against the board's budget or its task's, if it cannot."""
        budgets = filter(None, (self._store.plan.options.budget, task.spec.budget if task else None))
        reasons = filter(None, (worker.uncounted.get(unit_of(budget)) for budget in budgets))
        return next((f"for {worker.name}, {why}." for why in reasons), "")

    def enforce(self, id: str) -> bool:
        """Park or pause a working task that is out of budget or of time. Return whether it is still working."""
        store = self._store
        if self.is_task_over(task := store.tasks[id]):
            store.offer(id, Blocked("budget", f"it has used its budget of {in_words(task.spec.budget)}"))
        elif self.is_board_over():
            for each in store.tasks.active():
                if isinstance(each.step, Preparing | Prompting | Writing | Reviewing):  # What is written still lands.
                    store.offer(each.id, Paused())
        elif store.row.is_wrapping_up and isinstance(task.step, Preparing):
            store.offer(id, Paused())
        return isinstance(store.tasks[id].state, Working)
