"""The verifier that stops work which may be half done, since the governor denied its author an edit."""

from agyd.board.model import prompts
from agyd.board.verify.interface import Objection, Pass, Submission, Verdict
from agyd.protocol.board import Evidence
from agyd.text import listed


async def refuse_after_denied_edit(submission: Submission) -> Verdict:
    """Object until a person has heard of the denial. No code can tell whether the task is whole without the edit."""
    if submission.task.may_edit_benchmarks:
        submission.evidence.append(Evidence("benchmarks", "the user's answer let it edit benchmarks", is_warning=True))
    if not (paths := submission.task.denied_edits):
        return Pass()
    why = (
        f"The governor denied your edit to {listed(paths)}, so the task may be half done. Only the user can allow that "
        "edit, so do not make it another way. Finish all that does not need it, and say in your report whether the "
        "task still does."
    )
    reason = f"it may be half done, since the governor denied its edit to {listed(paths)}"
    return Objection("denied_edit", reason, prompts.sent_back(submission.task.spec, why))
