"""Which verifiers judge a submission, and in what order. The cheap ones come first, and a paid reviewer last."""

from agyd.board.model.states import Revert
from agyd.board.verify import commands, contents, readers
from agyd.board.verify.interface import Pass, Submission, Verdict, Verifier

FOR_CHANGES: list[Verifier] = [
    contents.refuse_half_done_work,
    contents.check_out_afresh,
    contents.guard_protected_paths,
    contents.note_edits_to_tests,
    commands.run_plans_commands,
    readers.ask_for_review,
    readers.hold_for_user,
]
# A person's approval sets these aside. It does not excuse a commit from the rest.
WAIVED_BY_APPROVAL: set[Verifier] = {
    contents.guard_protected_paths,
    readers.ask_for_review,
    readers.hold_for_user,
}
FOR_REVERTS: list[Verifier] = [commands.run_plans_commands]


async def verify(submission: Submission) -> Verdict:
    """Run the verifiers in order, and return the first verdict that is not a pass."""
    if isinstance(submission.request, Revert):
        verifiers = FOR_REVERTS
    else:
        waived = WAIVED_BY_APPROVAL if submission.request.is_approved else set()
        verifiers = [verifier for verifier in FOR_CHANGES if verifier not in waived]
    for verifier in verifiers:
        if not isinstance(verdict := await verifier(submission), Pass):
            return verdict
    return Pass()
