"""The events by which a task gains and loses a worker slot."""

from msgspec.structs import replace

from agyd.board.model.events.base import (
    Event,
    cut_short,
    give_up_remote_author,
    give_up_revert,
    go_to,
    owe_interrupt,
    park,
    pause,
)
from agyd.board.model.states import Collecting, Preparing, Prompting, Reviewing, Waiting, Working
from agyd.board.model.task import Task
from agyd.protocol.board import Cause


class WarmUpBegan(Event, frozen=True):
    """The task is next to start, so its agent is to be started ahead of time."""

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, state=Waiting(is_warming=True), cleanup=replace(task.cleanup, needs_removal=True))


class WarmUpEnded(Event, frozen=True):
    """The task's agent has been started ahead of time, or could not be."""

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, state=replace(task.state, is_warming=False))


class Started(Event, frozen=True):
    """The task has a slot on this host. A manual task needs none, and parks."""

    host: str

    def effect(self, task: Task, now: float) -> Task:
        if task.spec.manual:
            return park(task, "manual", "only a person can do it", now)
        if self.host != task.folder.host:
            task = give_up_remote_author(task if isinstance(task.step, Reviewing) else cut_short(task))
        return replace(
            task,
            state=Working(task.step or Preparing()),
            started_at=task.started_at or now,
            ended_at=None,
            folder=replace(task.folder, host=self.host),
            cleanup=replace(task.cleanup, needs_removal=True),
        )


class Delayed(Event, frozen=True):
    """Something that will pass, such as a quota, is holding the task up. With no reason, it has passed."""

    reason: str = ""

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, state=replace(task.state, reason=self.reason))


class Paused(Event, frozen=True):
    """The board's budget, deadline or reserve allows no more turns, so the task gives up its slot."""

    def effect(self, task: Task, now: float) -> Task:
        return pause(task)


class Blocked(Event, frozen=True):
    """The task cannot go on until a person acts. Its turns are ended, and it parks."""

    cause: Cause
    reason: str

    def effect(self, task: Task, now: float) -> Task:
        return park(pause(task), self.cause, self.reason, now)


class BoardHalted(Event, frozen=True):
    """The task's board was stopped or held, so whatever the task has running is to end."""

    reason: str

    def effect(self, task: Task, now: float) -> Task:
        if task.is_reverting and not task.passed_commit:
            return give_up_revert(task, self.reason)
        if isinstance(task.state, Waiting) and task.cleanup.needs_removal and not task.started_at:  # It was warmed up.
            return owe_interrupt(replace(task, state=Waiting()))
        return owe_interrupt(task) if task.cause == "question" else pause(task)


class Interrupted(Event, frozen=True):
    """The task's workers have no turn any more. A turn that had ended by itself keeps its outcome."""

    was_cut_short: bool = False

    def effect(self, task: Task, now: float) -> Task:
        if self.was_cut_short or isinstance(task.step, Prompting):
            task = cut_short(task)
        return replace(task, cleanup=replace(task.cleanup, needs_interrupt=False))


class HostLost(Event, frozen=True):
    """The author's host has stayed away. The task goes on from the work that had come back, and loses no attempt."""

    def effect(self, task: Task, now: float) -> Task:
        if task.folder.has_unfetched_work:
            task = replace(task, folder=replace(task.folder, needs_merge=True))
            if isinstance(task.step, Collecting) and not task.step.is_approved:  # The result never arrived.
                task = go_to(task, Preparing())
        task = give_up_remote_author(pause(cut_short(task)))
        return replace(task, cleanup=replace(task.cleanup, needs_interrupt=False))
