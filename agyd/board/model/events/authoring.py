"""The events of a task's being written and reviewed."""

from msgspec.structs import replace

from agyd.board.model.events.base import Event, cut_short, go_to, owe_interrupt, park, send_back
from agyd.board.model.states import Change, Collecting, Preparing, Prompting, Queued, Reviewing, Working, Writing
from agyd.board.model.task import Task
from agyd.text import one_line

MAX_INTERRUPTED_TURNS = 10


class Prompted(Event, frozen=True):
    """The author's next prompt has been written. It opens an attempt, unless one is open."""

    key: str
    text: str

    def effect(self, task: Task, now: float) -> Task:
        briefing, attempts, author = task.briefing, task.attempts, task.workers.author
        if briefing.prompted_text_hash != task.spec.text_hash:
            briefing = replace(briefing, prompted_text_hash=task.spec.text_hash, conversation=None)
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


class TurnSucceeded(Event, frozen=True):
    """The author has finished, with this report."""

    report: str
    conversation: str | None

    def effect(self, task: Task, now: float) -> Task:
        task = _note_prompt_read(task, self.conversation)
        return go_to(replace(task, report=self.report or task.report), Collecting())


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
        is_approved = task.step == Collecting(is_approved=True)
        if is_approved or task.briefing.prompted_text_hash == task.spec.text_hash:
            return replace(task, state=Queued(Change(is_approved), now))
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
    briefing = replace(task.briefing, conversation=conversation, message="", conflicts=[], was_cut_short=False)
    return replace(task, briefing=briefing, attempts=replace(task.attempts, interrupted_turns=0))
