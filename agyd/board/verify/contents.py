"""The verifiers that read what a commit changes, and run none of it."""

from agyd.board.model import prompts
from agyd.board.model.states import Change
from agyd.board.verify import diffs
from agyd.board.verify.interface import AskPerson, Pass, Revise, Submission, Verdict
from agyd.core.threads import in_thread
from agyd.git.obstacles import Kind, Obstacle
from agyd.git.runner import GitError
from agyd.plans.protection import protected
from agyd.protocol.board import Evidence
from agyd.text import listed, one_line

# For each kind of obstacle, what the report says, and what the author is told.
_OBSTACLES: dict[Kind, tuple[str, str]] = {
    "unfinished": ("it left an unfinished {}", "A {} is unfinished in your worktree. Finish it or abort it."),
    "unmerged": (
        "it left conflicts unresolved in {}",
        "Conflicts are unresolved in: {}. Resolve each, and run `git add` or `git rm` on it.",
    ),
    "markers": ("it left conflict markers in {}", "Conflict markers are left in: {}."),
    "gitmodules": ("it broke .gitmodules: {}", "git cannot read .gitmodules: {}."),
    "repositories": (
        "it left git repositories of its own in {}",
        "These are git repositories of their own, so their files cannot be committed: {}. "
        "Remove the `.git` in each, and run `git rm --cached` on it.",
    ),
    "submodules": (
        "it changed files inside the submodule {}, which cannot land",
        "Edits and new commits inside a submodule cannot land: {}. Put it back at a commit that its own repository "
        "has, and do the task another way, or ask the user.",
    ),
    "links": (
        "it added links that lead nowhere in a fresh clone: {}",
        "These links lead outside the commit, so they would be broken in a fresh clone: {}. "
        "Link only to committed files, by a relative path.",
    ),
}
_WAIVED_BY_APPROVAL = ("unfinished", "unmerged", "markers", "links")


async def refuse_half_done_work(submission: Submission) -> Verdict:
    """Send back a task whose worktree has an unresolved conflict, an unfinished rebase or work in a submodule."""
    worktree = submission.context.task_worktree(submission.task.id)
    return verdict_on(await in_thread(worktree.obstacle, submission.parent, submission.commit), submission)


async def check_out_afresh(submission: Submission) -> Verdict:
    """Make a fresh clone of the commit, and send back one that has conflict markers or would be broken elsewhere."""
    await in_thread(submission.worktree.replace_with, submission.commit)
    submission.is_checked_out = True
    files = await submission.files()
    return verdict_on(await in_thread(submission.worktree.obstacle, files.differences), submission)


def verdict_on(obstacle: Obstacle | None, submission: Submission) -> Verdict:
    """Return the verdict on a commit that has this obstacle, or none."""
    is_approved = isinstance(submission.request, Change) and submission.request.is_approved
    if obstacle is None or (is_approved and obstacle.kind in _WAIVED_BY_APPROVAL):
        return Pass()
    reason, advice = _OBSTACLES[obstacle.kind]
    message = prompts.sent_back(submission.task.spec, advice.format(listed(obstacle.details, 50)))
    return Revise(reason.format(listed(obstacle.details)), message)


def unusable(submission: Submission, error: GitError) -> Verdict:
    """Return the verdict on a commit that git failed to check out or to read."""
    said = one_line(str(error), 500)
    message = prompts.sent_back(submission.task.spec, f"git fails in a fresh clone of your work: {said}")
    return Revise(f"git fails in a fresh clone of it: {said}", message, may_be_the_base=True)


async def guard_protected_paths(submission: Submission) -> Verdict:
    """Park a task that changes a path which the plan protects."""
    patterns = submission.options.protect
    changed = (await submission.files()).readable_paths if patterns else []
    if not (paths := await in_thread(protected, changed, patterns)):
        return Pass()
    why = f"It changes protected paths: {listed(paths, 50)}. They must stay as they are in {submission.parent}."
    reason = f"it changes protected paths: {listed(paths)}"
    return AskPerson("protected", reason, prompts.sent_back(submission.task.spec, why))


async def note_edits_to_tests(submission: Submission) -> Verdict:
    """Warn of skips that the commit adds, of assertions that it changes, and of edits to what runs them."""
    commands = [command for command in (submission.options.gate, submission.task.spec.check) if command]
    unread = (await submission.suite_change()).unread
    for edit in await in_thread(diffs.edits_to_tests, await submission.changes(), commands, unread):
        submission.evidence.append(Evidence("test edits", edit, is_warning=True))
    return Pass()
