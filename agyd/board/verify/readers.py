"""The verifiers that have someone read the work before it lands: a reviewing agent, or the user."""

from agyd.board.model import replies
from agyd.board.model.states import Change, Revert
from agyd.board.model.task import Task
from agyd.board.verify.interface import AskPerson, AskReviewer, Pass, Submission, Verdict
from agyd.plans.model import Options
from agyd.protocol.board import Evidence
from agyd.text import one_line


async def note_caveats(submission: Submission) -> Verdict:
    """Warn of whatever the author says that it doubts or did not test."""
    for caveat in replies.caveats_in(submission.task.description):
        submission.evidence.append(Evidence("caveat", f"its author warns: {one_line(caveat, 500)}", is_warning=True))
    return Pass()


async def ask_for_review(submission: Submission) -> Verdict:
    """Have the work reviewed, if the plan names a reviewer and none has approved this work."""
    return AskReviewer() if _needs_review(submission.request, submission.options) else Pass()


async def park_for_user(submission: Submission) -> Verdict:
    """Park a task that the plan wants the user to look over."""
    return AskPerson("hold", "the plan asks you to look it over") if submission.task.spec.hold else Pass()


def awaits_a_reader(task: Task, request: Change | Revert, options: Options) -> bool:
    """Return whether one of these verifiers is sure to keep the request from landing this time."""
    return (
        isinstance(request, Change) and not request.is_approved and (task.spec.hold or _needs_review(request, options))
    )


def _needs_review(request: Change | Revert, options: Options) -> bool:
    return bool(options.review) and isinstance(request, Change) and not request.is_reviewed
