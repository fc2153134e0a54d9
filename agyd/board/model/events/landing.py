"""The events of the merge queue."""

from msgspec.structs import replace

from agyd.board.model import prompts
from agyd.board.model.events.base import Event, end_attempt, give_up_revert, park, reopen, send_back
from agyd.board.model.states import Change, Collecting, Dropped, Landed, Landing, Parked, Queued, Reviewing, Waiting
from agyd.board.model.task import Task
from agyd.protocol.board import Cause
from agyd.text import one_line

REMOVED = "the plan no longer has it"


class LandingBegan(Event, frozen=True):
    """The merge queue has begun to build and verify the task's commit."""

    def effect(self, task: Task, now: float) -> Task:
        assert isinstance(task.state, Queued)
        return replace(task, state=Landing(task.state.request, task.state.queued_at))


class Requeued(Event, frozen=True):
    """The task's commit will not land, through no fault of the task. It keeps its place in the queue."""

    def effect(self, task: Task, now: float) -> Task:
        assert isinstance(task.state, Landing)
        if task.removed and not task.commits:
            return replace(task, state=Dropped(REMOVED, Collecting()))
        return replace(task, state=Queued(task.state.request, task.state.queued_at))


class SentBack(Event, frozen=True):
    """The work conflicts, or a verifier has refused it. That costs an attempt, and `message` tells the author why."""

    reason: str
    message: str
    limit: int

    def effect(self, task: Task, now: float) -> Task:
        return send_back(task, self.reason, self.message, self.limit, now)


class Referred(Event, frozen=True):
    """A verifier leaves the decision to a person. The author reads `message` if that person sends the task back."""

    cause: Cause
    reason: str
    message: str = ""

    def effect(self, task: Task, now: float) -> Task:
        return park(end_attempt(task, self.message), self.cause, self.reason, now)


class Objected(Event, frozen=True):
    """The work does something that never lands unasked. Its author is sent back once, and then a person must decide."""

    cause: Cause
    reason: str
    message: str

    def effect(self, task: Task, now: float) -> Task:
        assert isinstance(task.state, Landing)
        request = task.state.request
        if not isinstance(request, Change):
            return give_up_revert(task, self.reason)
        task = replace(end_attempt(task, self.message), folder=replace(task.folder, needs_merge=True))
        if request.is_approved or self.cause in task.attempts.objections:
            return replace(task, state=Parked(self.cause, self.reason, waived=request.waived), ended_at=now)
        attempts = replace(task.attempts, objections=[*task.attempts.objections, self.cause])
        return replace(task, state=Waiting(reason=self.reason), attempts=attempts)


class BrokeEarlierWork(Event, frozen=True):
    """The task has landed, and the checks of these tasks fail because of it. That costs an attempt."""

    owners: list[str]
    reason: str
    message: str
    limit: int
    is_blameless: bool = False  # It is the base that broke its check, so its author gets a new set of attempts.

    def effect(self, task: Task, now: float) -> Task:
        task = replace(reopen(task), must_keep=sorted({*task.must_keep, *self.owners} - {task.id}))
        if self.is_blameless:
            task = replace(task, attempts=replace(task.attempts, before_retry=task.attempts.made))
        return send_back(task, self.reason, self.message, self.limit, now)


class ReviewWanted(Event, frozen=True):
    """The work has passed so far, and is to be reviewed before it lands."""

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, state=Waiting(Reviewing()))


class FoundEmpty(Event, frozen=True):
    """The task's commit would change nothing."""

    def effect(self, task: Task, now: float) -> Task:
        if task.is_reverting:
            return replace(task, state=Dropped("its change was already undone"), commits=[], description="")
        said = f", and said: {one_line(task.report, 500)}" if task.report else ""
        return park(end_attempt(task, prompts.UNCHANGED), "no_change", f"it changed nothing{said}", now)


class BuildFailed(Event, frozen=True):
    """Git could not build the task's commit, for a reason other than a conflict."""

    reason: str

    def effect(self, task: Task, now: float) -> Task:
        if task.is_reverting:
            return give_up_revert(task, self.reason)
        return park(replace(task, state=Waiting(Collecting())), "trouble", self.reason, now)


class Passed(Event, frozen=True):
    """The commit has passed. This is stored first, so that after a crash git can say whether the branch moved."""

    commit: str | None  # None if the task needs no commit.
    byproducts: list[str] = []

    def effect(self, task: Task, now: float) -> Task:
        state = replace(task.state, passed_commit=self.commit)
        return replace(task, state=state, folder=replace(task.folder, byproducts=self.byproducts))


class BranchMoved(Event, frozen=True):
    """The branch has the commit that passed."""

    def effect(self, task: Task, now: float) -> Task:
        commit = task.passed_commit
        if task.is_reverting and commit:
            state = Dropped(f"it was reverted in {commit[:10]}")
            return replace(end_attempt(task, prompts.REVERTED), state=state, commits=[], description="")
        return replace(task, state=Landed(), commits=[*task.commits, commit] if commit else task.commits, ended_at=now)
