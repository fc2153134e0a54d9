"""Ending the turns that other agents' mail starts in a board's idle workers, when the board may not spend."""

from agyd.board.context import BoardContext
from agyd.board.model.states import Working, Writing
from agyd.board.model.task import Task, WorkerRef


async def end_those_not_allowed(context: BoardContext) -> None:
    """Watch the idle workers on this machine until cancelled. A working task's turns are its author loop's to end."""
    store, pool = context.store, context.pool
    while True:
        resting = [task for task in store.tasks.active() if not isinstance(task.state, Working)]
        idle = [(task, worker) for task in resting for worker in task.workers.current if worker.id]
        with store.listen(*(pool.changes_of(worker) for _, worker in idle)) as wakeup:
            if due := [(worker, turn) for task, worker in idle if (turn := _turn_to_end(context, task, worker))]:
                await pool.end_turn(*due[0])
            else:
                await wakeup.wait()


def _turn_to_end(context: BoardContext, task: Task, worker: WorkerRef) -> int | None:
    if (turn := context.pool.turn_from_agents_mail(worker)) is None or task.step == Writing(turn):
        return None
    if task.cause == "question":
        status = context.pool.status(worker)
        if status.is_blocked or not status.worker.question:  # It spends nothing, or the mail was its answer.
            return None
    is_over = context.budgets.is_board_over() or context.budgets.is_task_over(task)
    return turn if is_over or context.store.row.state != "running" else None
