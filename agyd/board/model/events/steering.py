"""The events that a person causes, by a command or by editing the plan."""

from msgspec.structs import replace

from agyd.board.model import prompts, replies
from agyd.board.model.events.base import Event, cut_short, end_attempt, go_to, owe_interrupt, pause, reopen
from agyd.board.model.events.landing import REMOVED
from agyd.board.model.states import (
    Change,
    Collecting,
    Dropped,
    Landed,
    Parked,
    Preparing,
    Queued,
    Revert,
    Reviewing,
    Waiting,
    Writing,
)
from agyd.board.model.task import BaseMerge, Task
from agyd.plans.model import TaskSpec
from agyd.protocol.base import USER
from agyd.protocol.errors import Conflict
from agyd.text import clip

REPORT_BYTES = 2000


class Answered(Event, frozen=True):
    """A session has answered or advised the author. For a manual task, it says that the task is done."""

    session: str
    text: str

    def effect(self, task: Task, now: float) -> Task:
        if task.spec.manual:
            return _done_by_hand(task, self.text, now)
        if task.denied_edits and self.session == USER and replies.says_yes(self.text):
            task = _allow_denied_edits(task)
        message = prompts.joined(task.briefing.message, prompts.answer(self.session, self.text))
        return go_to(_unpark(replace(task, briefing=replace(task.briefing, message=message))), Preparing())

    def refusal(self, task: Task) -> str:
        return _only(task, "a parked task can be answered")


class Revised(Event, frozen=True):
    """A session asks for changes to a task that has landed or is parked. Its author gets a new set of attempts."""

    session: str
    text: str
    is_from_forge: bool = False  # Then `session` names a pull request, and the text quotes what came back from it.

    def effect(self, task: Task, now: float) -> Task:
        if task.spec.manual:
            raise Conflict(f"{task.id} is manual, so it has no author to ask. Make the change yourself, or add a task.")
        message = prompts.revision(self.session, task, self.text, is_from_forge=self.is_from_forge)
        if isinstance(task.state, Landed):
            task = end_attempt(reopen(task), message)
        else:
            task = replace(
                task, briefing=replace(task.briefing, message=prompts.joined(task.briefing.message, message))
            )
        return go_to(_unpark(task), Preparing())

    def refusal(self, task: Task) -> str:
        return _only(task, "a landed or parked task can be revised")


class AnsweredDirectly(Event, frozen=True):
    """The author's question was answered by a message to its worker, which is at this turn now."""

    turn: int | None
    text: str = ""

    def effect(self, task: Task, now: float) -> Task:
        task = _unpark(task)
        return go_to(task, Writing(self.turn)) if self.turn and not isinstance(task.step, Writing) else task


class QuestionLapsed(Event, frozen=True):
    """The author was stopped before its question was answered."""

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, state=Parked("interrupted", f"its worker was stopped after {task.reason}"))


class OverBudgetWhileAsking(Event, frozen=True):
    """The author went on spending after its question, past a budget. Its turn is ended, and the question stands."""

    def effect(self, task: Task, now: float) -> Task:
        return owe_interrupt(task)


class Retried(Event, frozen=True):
    """The task is to go on, with a new set of attempts."""

    keeps_count: bool = False  # The plan allows more attempts now, so those that it has made still count.

    def effect(self, task: Task, now: float) -> Task:
        if isinstance(task.state, Dropped) and task.folder.path is None:  # Nothing is left of an earlier try.
            task = go_to(end_attempt(task, ""), Preparing())
            task = replace(task, work=None, briefing=replace(task.briefing, was_cut_short=False, conflicts=[]))
            task = replace(task, denied_edits=[], may_edit_benchmarks=False)
            task = replace(task, description="", attempts=replace(task.attempts, objections=[]))
        if task.cause == "question":
            task = go_to(task, Preparing())
        retried = _unpark(task)
        return replace(retried, attempts=task.attempts) if self.keeps_count else retried

    def refusal(self, task: Task) -> str:
        return _only(task, "a parked or dropped task can be retried")


class Approved(Event, frozen=True):
    """A person accepts the task's folder as it stands. It must still pass the plan's commands."""

    def effect(self, task: Task, now: float) -> Task:
        if task.spec.manual:
            return _done_by_hand(task, "", now)
        if task.folder.path is None:
            raise Conflict(f"{task.id} has no work to approve. Use `agyctl board retry {task.id}`.")
        parked = task.state
        assert isinstance(parked, Parked)
        waived = [*parked.waived, parked.cause]
        if task.denied_edits and "denied_edit" not in waived:  # Whatever parked it, the person was told of these too.
            waived.append("denied_edit")
        step = Collecting(is_approved=True, waived=waived)
        return owe_interrupt(go_to(_unpark(task), step))

    def refusal(self, task: Task) -> str:
        return _only(task, "a parked task can be approved")


class GivenUp(Event, frozen=True):
    """A person has dropped the task, or its revision if it has landed before. Its work is kept."""

    reason: str

    def effect(self, task: Task, now: float) -> Task:
        if task.is_reverting:
            raise Conflict(self.refusal(task))
        if task.passed_commit:
            raise Conflict(f"{task.id} has passed, and may be on the branch already. Run the plan again to find out.")
        return _drop(task, self.reason, now)

    def refusal(self, task: Task) -> str:
        return f"{task.id} has landed. `agyctl board revert {task.id}` undoes it."


class RevertRequested(Event, frozen=True):
    """A person wants the task's commits undone, by one more that goes through the merge queue."""

    def effect(self, task: Task, now: float) -> Task:
        if task.merge:
            raise Conflict(f"{task.id} merged the base, and a revert would undo the base's own work. Use `revise`.")
        if task.commit is None:
            raise Conflict(f"{task.id} landed with no commit, so there is none to revert. Undo it by hand.")
        return replace(task, state=Queued(Revert(), now))

    def refusal(self, task: Task) -> str:
        return _only(task, "a landed task can be reverted")


class Edited(Event, frozen=True):
    """The plan now gives the task like this. A task under way goes back as far as it must for the edit to count."""

    spec: TaskSpec

    def effect(self, task: Task, now: float) -> Task:
        old, new = task.spec, self.spec
        if task.is_on_branch:
            spec = replace(old, after=new.after, check=new.check, budget=new.budget)
            return replace(task, spec=spec, removed=False, added=False)
        is_rewritten = old.text_hash != new.text_hash
        waits_for_more = not set(new.after) <= set(old.after)
        if waits_for_more and task.folder.path:  # Its author is to get their work, and their reports.
            briefing = replace(task.briefing, conversation=None)
            task = replace(task, briefing=briefing, folder=replace(task.folder, needs_merge=True))
        if waits_for_more or new.manual or (is_rewritten and isinstance(task.step, Reviewing)):
            task = pause(task)
        if is_rewritten and isinstance(task.step, Collecting | Reviewing):  # An approval was of the old text.
            task = go_to(task, Preparing())
        is_outdated = is_rewritten or waits_for_more or old.manual != new.manual
        if is_outdated and task.is_in_queue and not task.passed_commit:
            task = replace(task, state=Waiting(Collecting()))
        return replace(task, spec=new, removed=False, added=False)


class Added(Event, frozen=True):
    """The board itself has added the task, for this reason. It stays when the plan is run again."""

    reason: str
    merge: BaseMerge | None = None

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, added=True, merge=self.merge)


class Removed(Event, frozen=True):
    """The plan no longer has the task. It is dropped, unless it has landed or may have."""

    def effect(self, task: Task, now: float) -> Task:
        task = replace(task, removed=True, spec=replace(task.spec, after=[]))
        return (
            task
            if isinstance(task.state, Landed) or task.is_reverting or task.passed_commit
            else _drop(task, REMOVED, now)
        )


def _unpark(task: Task) -> Task:
    """Let the task wait for a slot again, with a new set of attempts."""
    if task.removed:
        raise Conflict(f"the plan no longer has {task.id}. Put it back, and run the plan again.")
    finished_attempts = task.attempts.made - task.attempts.is_open
    return replace(
        task,
        state=Waiting(task.step or Preparing()),
        attempts=replace(task.attempts, before_retry=finished_attempts, interrupted_turns=0),
        cleanup=replace(task.cleanup, why_kept=""),
    )


def _allow_denied_edits(task: Task) -> Task:
    """Have the author launched again, in its conversation, with the governor's rule on benchmarks lifted."""
    earlier = "" if task.cause == "denied_edit" else task.briefing.message
    message = prompts.joined(earlier, prompts.edits_allowed(task.denied_edits))
    briefing = replace(task.briefing, message=message, resumes=task.briefing.conversation is not None)
    return replace(task, briefing=briefing, denied_edits=[], may_edit_benchmarks=True)


def _done_by_hand(task: Task, report: str, now: float) -> Task:
    """Queue a manual task, so that its check is run on the branch as it is."""
    state = Queued(Change(is_approved=True), now)
    return replace(task, state=state, report=clip(report, REPORT_BYTES), work=None, ended_at=None)


def _drop(task: Task, reason: str, now: float) -> Task:
    if isinstance(task.state, Dropped):
        return task
    if task.commits:
        return replace(task, state=Landed(f"its revision was given up: {reason}"), work=None, ended_at=now)
    return replace(task, state=Dropped(reason, cut_short(task).step or Collecting()), ended_at=now)


def _only(task: Task, rule: str) -> str:
    return f"{task.id} is {task.state.name}, and only {rule}. See `agyctl board status`."
