"""The verifiers that gather evidence for whoever reads the work. None of them stops a task."""

from msgspec.structs import replace

from agyd.board.model import history
from agyd.board.model.states import Change
from agyd.board.verify.interface import Pass, Submission, Verdict
from agyd.board.verify.trials import Trial, trials_of
from agyd.protocol.board import Diffstat, Evidence
from agyd.text import listed, one_line, plural

_MANY_LINES = 800
_MANY_FILES = 40


async def note_diffstat(submission: Submission) -> Verdict:
    """Say how large the change is, and warn of one that is too large to read quickly."""
    files = await submission.files()
    size = Diffstat(len(files.differences), files.lines_added, files.lines_removed)
    words = f"{plural(size.files, 'file')}, +{size.added:,} -{size.removed:,}"
    if size.files >= _MANY_FILES or size.added + size.removed >= _MANY_LINES:
        submission.evidence.append(Evidence("large", f"it is large: {words}", is_warning=True, diffstat=size))
    else:
        submission.evidence.append(Evidence("diffstat", f"it changes {words}", diffstat=size))
    return Pass()


async def note_whether_proven(submission: Submission) -> Verdict:
    """Say whether the task's check and its tests fail without its change. If neither does, it is unproven."""
    if submission.commit == submission.parent:
        return Pass()
    trials, change = (await trials_of(submission)).without_change, await submission.suite_change()
    subjects = {"set-up": "the set-up", "gate": "the gate with its tests", "check": "its check"}
    for name, trial in trials.items():
        submission.evidence.append(_evidence("without change", f"without its change, {subjects[name]}", trial))
    failing = [subjects[name] for name, trial in trials.items() if trial.failure and name != "set-up"]
    if failing:
        verdict = Evidence("proven", f"proven, since without its change these fail: {listed(failing)}")
    elif "set-up" in trials:
        verdict = Evidence("unproven", "unproven: the set-up fails without its change, so nothing could be tried")
    elif trials:
        tried = " and ".join(subjects[name] for name in trials)
        verb = "pass" if len(trials) > 1 else "passes"
        verdict = Evidence("unproven", f"unproven: {tried} {verb} without its change too", is_warning=True)
    elif change.has_code:
        verdict = Evidence("unproven", "unproven: it has no check and no new test, and the gate passes either way")
    else:
        verdict = Evidence("unproven", "unproven: it changes only tests, and has no check")
    submission.evidence.append(verdict)
    return Pass()


async def note_changed_expectations(submission: Submission) -> Verdict:
    """Warn of the parent's tests that fail on the new code when their old text is restored."""
    subjects = {"set-up": "the set-up", "gate": "the gate", "check": "its check"}
    for name, trial in (await trials_of(submission)).with_old_tests.items():
        seen = _evidence("old tests", f"with the old tests restored, {subjects[name]}", trial)
        if trial.failure and name != "set-up":
            seen = replace(seen, summary=f"it changes what is expected: {seen.summary}", is_warning=True)
        submission.evidence.append(seen)
    return Pass()


async def note_review(submission: Submission) -> Verdict:
    """Keep the verdict of the reviewer that approved this work."""
    if isinstance(submission.request, Change) and submission.request.is_reviewed and submission.options.review:
        reviews = history.reviews_in(submission.context.store.history(submission.task.id))
        said = f": {one_line(reviews[-1], 300)}" if reviews else ""
        submission.evidence.append(Evidence("review", f"its reviewer approved it{said}"))
    return Pass()


def _evidence(kind: str, subject: str, trial: Trial) -> Evidence:
    outcome = f"fails ({trial.failure})" if trial.failure else "passes"
    if trial.failure and trial.failed_tests:
        outcome = f"fails in {listed(trial.failed_tests, 3)}"
    return Evidence(kind, f"{subject} {outcome}", command=trial.command, log=trial.log, names=trial.failed_tests)
