"""The base class of events, and the changes that several of them make."""

import msgspec
from msgspec.structs import replace

from agyd.board.model.states import Landed, Parked, Preparing, Prompting, Reviewing, Step, Waiting, Working, Writing
from agyd.board.model.task import Task
from agyd.protocol.board import Cause
from agyd.text import plural


class Event(msgspec.Struct, frozen=True, omit_defaults=True):
    """Something that happens to a task. Its class's name and its fields are stored in the task's history."""

    def effect(self, task: Task, now: float) -> Task:
        """Return the task as it is after this event. Only `transitions.apply` calls this, once the table allows it."""
        raise NotImplementedError

    def refusal(self, task: Task) -> str:
        """Say why the table does not allow this event now."""
        return f"{task.id} is {task.state.name}, so {type(self).__name__} cannot happen to it."


def go_to(task: Task, step: Step) -> Task:
    """Move a task that has a step to another one, in the state that it is in."""
    state = Working(step) if isinstance(task.state, Working) else replace(task.state, step=step)
    return replace(task, state=state)


def park(task: Task, cause: Cause, reason: str, now: float) -> Task:
    """Park a task at the step that it has reached."""
    return replace(task, state=Parked(cause, reason, task.step or Preparing()), ended_at=now)


def pause(task: Task) -> Task:
    """Take a working task's slot from it, and have its turns ended. It keeps its step and loses no attempt."""
    if not isinstance(task.state, Working):
        return task
    return owe_interrupt(replace(task, state=Waiting(task.state.step)))


def owe_interrupt(task: Task) -> Task:
    """Have the task's workers interrupted before it does anything else."""
    return replace(task, cleanup=replace(task.cleanup, needs_interrupt=True))


def cut_short(task: Task) -> Task:
    """Give up on the turn that a task has in progress, if it has one, so that its worker is prompted again."""
    match task.step:
        case Prompting() | Writing():
            return go_to(replace(task, briefing=replace(task.briefing, was_cut_short=True)), Preparing())
        case Reviewing():
            return go_to(task, Reviewing())
    return task


def end_attempt(task: Task, message: str) -> Task:
    """Close the task's attempt, and keep the message with which its author will begin the next."""
    attempts = replace(task.attempts, is_open=False)
    return replace(task, attempts=attempts, briefing=replace(task.briefing, message=message))


def send_back(task: Task, reason: str, message: str, limit: int, now: float) -> Task:
    """Fail the task's attempt. It goes back to its author, or parks if it has had `limit` attempts."""
    if task.is_reverting:
        return give_up_revert(task, reason)
    if task.spec.manual:
        return park(task, "manual", reason, now)
    task = end_attempt(task, message)
    task = replace(task, state=Waiting(reason=reason), folder=replace(task.folder, needs_merge=True))
    if task.attempts.made - task.attempts.before_retry >= limit:
        return park(task, "attempts", f"after {plural(task.attempts.made, 'attempt')}, {reason}", now)
    return task


def reopen(task: Task) -> Task:
    """Have a landed task's author start again from the tip of the branch, in its old conversation if it can."""
    return replace(
        task,
        state=Waiting(),
        work=None,
        description="",
        denied_edits=[],
        may_edit_benchmarks=False,
        briefing=replace(task.briefing, resumes=task.briefing.conversation is not None),
        attempts=replace(task.attempts, objections=[]),
        folder=replace(task.folder, needs_merge=True),
        cleanup=replace(task.cleanup, why_kept=""),
    )


def give_up_revert(task: Task, reason: str) -> Task:
    """Take a revert out of the merge queue, which leaves its task landed."""
    return replace(task, state=Landed(f"it was not reverted: {reason}"))


def give_up_remote_author(task: Task) -> Task:
    """Stop using the task's author, if that is on another host. Its workspace is closed once that host is up."""
    author = task.workers.author
    if not (author and author.is_remote):
        return task
    return replace(
        task,
        workers=replace(task.workers, author=None, past=task.workers.past + author.spent),
        folder=replace(task.folder, has_unfetched_work=False),
        cleanup=replace(task.cleanup, workspaces_to_close=[*task.cleanup.workspaces_to_close, author]),
    )
