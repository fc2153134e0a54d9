"""The verifiers for a task that merges the base. Its author answers only for what git did not do by itself."""

from agyd.board.model import base_texts
from agyd.board.verify import contents
from agyd.board.verify.interface import Pass, Revise, Submission, Verdict
from agyd.core.threads import in_thread
from agyd.protocol.board import Evidence


async def measure_from_gits_merge(submission: Submission) -> Verdict:
    """Have the other verifiers compare the commit with git's own merge. Send back work that has lost the base."""
    task, repository = submission.task, submission.context.repository
    if not (task.merges and task.work):
        return Pass()
    if not await in_thread(repository.contains, task.merges, task.work):
        return Revise("it undid the merge", base_texts.merge_was_undone(task.spec, task.merges))
    submission.sides = [submission.parent, task.merges]
    merging = submission.worktree.merge
    submission.parent, submission.conflicts = await in_thread(merging, submission.parent, task.merges, "Merge\n")
    return Pass()


async def refuse_unresolved_conflicts(submission: Submission) -> Verdict:
    """Send back a merge that still has git's markers, and warn of a conflict that has none and was left alone."""
    if not submission.conflicts:
        return Pass()
    changes = await in_thread(submission.context.repository.differences, submission.sides[0], submission.commit)
    found = await in_thread(submission.worktree.obstacle, changes)
    if found and found.kind == "markers" and (paths := set(found.details).intersection(submission.conflicts)):
        return contents.verdict_on(found._replace(details=sorted(paths)), submission)
    changed = (await submission.files()).readable_paths
    if untouched := sorted(set(submission.conflicts).difference(changed)):
        submission.evidence.append(Evidence("conflicts", base_texts.kept_one_side(untouched), is_warning=True))
    return Pass()
