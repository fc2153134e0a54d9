"""The events of a task's being written and reviewed."""

from msgspec.structs import replace

from agyd.board.model import prompts, replies
from agyd.board.model.events.base import Event, cut_short, end_attempt, go_to, owe_interrupt, park, send_back
from agyd.board.model.states import Change, Collecting, Preparing, Prompting, Queued, Reviewing, Working, Writing
from agyd.board.model.task import Task
from agyd.text import clip, one_line

MAX_INTERRUPTED_TURNS = 10
_SHOWN_CHARACTERS = 1000
_DESCRIPTION_BYTES = 6000


class Prompted(Event, frozen=True):
    """The author's next prompt has been written. It opens an attempt, unless one is open."""

    key: str
    text: str

    def effect(self, task: Task, now: float) -> Task:
        briefing, attempts, author = replace(task.briefing, resumes=False), task.attempts, task.workers.author
        if briefing.prompted_text_hash != task.spec.text_hash:
            briefing = replace(briefing, prompted_text_hash=task.spec.text_hash, conversation=None)
            task = replace(task, denied_edits=[])  # The task as it is now may not need them.
        if not attempts.is_open:
            attempts = replace(attempts, made=attempts.made + 1, is_open=True)
        folder = replace(task.folder, has_unfetched_work=bool(author and author.is_remote))
        return go_to(replace(task, briefing=briefing, attempts=attempts, folder=folder), Prompting(self.key, self.text))


class TurnStarted(Event, frozen=True):
    """The author has taken its prompt."""

    turn: int

    def effect(self, task: Task, now: float) -> Task:
        return go_to(task, Writing(self.turn))


class Asked(Event, frozen=True):
    """The author has asked the user a question. Its turn may still be running, and waiting for the answer."""

    question: str
    conversation: str | None

    def effect(self, task: Task, now: float) -> Task:
        return park(_note_prompt_read(task, self.conversation), "question", f"it asks: {self.question}", now)


class EditsDenied(Event, frozen=True):
    """The governor has kept the author from changing these files, so the task may be half done."""

    paths: list[str]

    def effect(self, task: Task, now: float) -> Task:
        return replace(task, denied_edits=sorted({*task.denied_edits, *self.paths}))


class TurnSucceeded(Event, frozen=True):
    """The author says that it is done, with this report."""

    report: str
    conversation: str | None
    agent: str = ""

    def effect(self, task: Task, now: float) -> Task:
        task = _note_report(_note_prompt_read(task, self.conversation), self.report)
        return go_to(replace(task, briefing=replace(task.briefing, agent=self.agent)), Collecting())


class StatusMissing(Event, frozen=True):
    """The author's reply does not say whether it is done. It is asked once, at no cost in attempts, and then parks."""

    report: str
    conversation: str | None

    def effect(self, task: Task, now: float) -> Task:
        was_asked = task.briefing.was_asked_for_status
        task = go_to(_note_report(_note_prompt_read(task, self.conversation), self.report), Preparing())
        if was_asked:
            said = one_line(task.description, _SHOWN_CHARACTERS)
            return park(task, "unfinished", f"its author did not say that it is done, and wrote: {said}", now)
        briefing = replace(task.briefing, message=prompts.ASK_FOR_STATUS, was_asked_for_status=True)
        return replace(task, briefing=briefing)


class LeftUnfinished(Event, frozen=True):
    """The author says that it is blocked, or has done only part of the task."""

    status: str
    report: str
    conversation: str | None

    def effect(self, task: Task, now: float) -> Task:
        task = go_to(_note_prompt_read(task, self.conversation), Preparing())
        report = self.report or task.report
        reason = f"its author stopped, {self.status}: {one_line(report, _SHOWN_CHARACTERS) or 'it did not say why'}"
        return park(end_attempt(replace(task, report=report), ""), "unfinished", reason, now)


class WrappedUp(Event, frozen=True):
    """The author has stopped part of the way, for the board's deadline. It goes on later, in the same attempt."""

    report: str
    conversation: str | None

    def effect(self, task: Task, now: float) -> Task:
        task = go_to(_note_prompt_read(task, self.conversation), Preparing())
        return replace(task, report=self.report, briefing=replace(task.briefing, message=prompts.AFTER_A_DEADLINE))


class TurnFailed(Event, frozen=True):
    """The author's turn failed through its own fault, which costs an attempt."""

    reason: str
    limit: int

    def effect(self, task: Task, now: float) -> Task:
        return send_back(cut_short(task), self.reason, task.briefing.message, self.limit, now)


class TurnCutShort(Event, frozen=True):
    """The author's or the reviewer's turn ended early through no fault of its own. No attempt is charged."""

    reason: str
    by_a_person: bool = False

    def effect(self, task: Task, now: float) -> Task:
        in_a_row = task.attempts.interrupted_turns + 1
        task = cut_short(replace(task, attempts=replace(task.attempts, interrupted_turns=in_a_row)))
        if self.by_a_person:
            return park(task, "interrupted", self.reason, now)
        if in_a_row >= MAX_INTERRUPTED_TURNS:
            return park(task, "trouble", f"{in_a_row} turns in a row were cut short. {self.reason}", now)
        return task


class TurnAbandoned(Event, frozen=True):
    """The turn has no outcome that says anything of the task, so its worker is to be prompted again."""

    def effect(self, task: Task, now: float) -> Task:
        return cut_short(task)


class Collected(Event, frozen=True):
    """The author's files are in this commit. It is queued, unless the task was rewritten while the author worked."""

    work: str

    def effect(self, task: Task, now: float) -> Task:
        task = replace(task, work=self.work)
        step = task.step
        assert isinstance(step, Collecting)
        if step.is_approved or task.briefing.prompted_text_hash == task.spec.text_hash:
            return replace(task, state=Queued(Change(step.is_approved, step.waived), now))
        return go_to(task, Preparing())


class ReviewStarted(Event, frozen=True):
    """The reviewer has taken its prompt, or a reminder to give a verdict."""

    turn: int
    is_reminder: bool = False

    def effect(self, task: Task, now: float) -> Task:
        return go_to(task, Reviewing(self.turn, self.is_reminder))


class ReviewApproved(Event, frozen=True):
    """The reviewer has approved the work, which goes back into the merge queue."""

    review: str

    def effect(self, task: Task, now: float) -> Task:
        attempts = replace(task.attempts, interrupted_turns=0)
        return replace(task, state=Queued(Change(is_reviewed=True), now), attempts=attempts)


class ReviewRejected(Event, frozen=True):
    """The reviewer asks for changes, which costs an attempt."""

    review: str
    message: str
    limit: int

    def effect(self, task: Task, now: float) -> Task:
        task = replace(task, attempts=replace(task.attempts, interrupted_turns=0))
        reason = f"its reviewer asks for changes: {one_line(self.review, 300)}"
        return send_back(task, reason, self.message, self.limit, now)


class ReviewFailed(Event, frozen=True):
    """The reviewer gave no verdict. A retry collects the work again, since a person may edit it meanwhile."""

    reason: str

    def effect(self, task: Task, now: float) -> Task:
        return owe_interrupt(park(replace(task, state=Working(Collecting())), "unreviewed", self.reason, now))


def _note_prompt_read(task: Task, conversation: str | None) -> Task:
    """Record that the author has read its prompt, so that none of that is told again."""
    briefing = replace(task.briefing, conversation=conversation, message="", conflicts=[])
    briefing = replace(briefing, was_cut_short=False, was_asked_for_status=False)
    return replace(task, briefing=briefing, attempts=replace(task.attempts, interrupted_turns=0))


def _note_report(task: Task, report: str) -> Task:
    """Keep a report. One with a subject describes the whole change anew, and any other adds to what was said before."""
    subject, _ = replies.subject_and_body(report)
    description = report if subject or report == task.description else prompts.joined(task.description, report)
    return replace(task, report=report or task.report, description=clip(description, _DESCRIPTION_BYTES))
