"""The verifiers that read what a commit changes, and run none of it."""

from agyd.board.model import prompts
from agyd.board.model.evidence import Evidence
from agyd.board.verify import diffs
from agyd.board.verify.interface import AskPerson, Pass, Revise, Submission, Verdict
from agyd.core.threads import in_thread
from agyd.text import listed


async def refuse_conflict_markers(submission: Submission) -> Verdict:
    """Send back a commit that adds conflict markers."""
    if not (paths := diffs.with_conflict_markers(await submission.changes())):
        return Pass()
    message = prompts.sent_back(submission.task.spec, f"Conflict markers are left in: {listed(paths, 50)}.")
    return Revise(f"it left conflict markers in {listed(paths)}", message)


async def refuse_nested_repositories(submission: Submission) -> Verdict:
    """Send back a commit with a git repository inside it, whose files would be lost."""
    if not (paths := diffs.nested_repositories(await submission.changes())):
        return Pass()
    why = (
        f"These are git repositories of their own, so their files cannot be committed: {listed(paths)}. "
        "Remove the `.git` in each, and run `git rm --cached` on it."
    )
    reason = f"it left git repositories of its own in {listed(paths)}"
    return Revise(reason, prompts.sent_back(submission.task.spec, why))


async def guard_protected_paths(submission: Submission) -> Verdict:
    """Park a task that changes a path which the plan protects."""
    repository, patterns = submission.context.repository, submission.options.protect
    if not (paths := await in_thread(repository.touched, submission.parent, submission.commit, patterns)):
        return Pass()
    why = f"It changes protected paths: {listed(paths, 50)}. They must stay as they are in {submission.parent}."
    reason = f"it changes protected paths: {listed(paths)}"
    return AskPerson("protected", reason, prompts.sent_back(submission.task.spec, why))


async def note_edits_to_tests(submission: Submission) -> Verdict:
    """Warn of tests that the commit deletes, skips or changes, and of edits to what runs them."""
    commands = [command for command in (submission.options.gate, submission.task.spec.check) if command]
    for edit in await in_thread(diffs.edits_to_tests, await submission.changes(), commands):
        submission.evidence.append(Evidence("test edits", edit, is_warning=True))
    return Pass()
