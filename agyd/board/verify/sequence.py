"""Which verifiers judge a submission, and in what order. The cheap ones come first, and a paid reviewer last."""

from agyd.board.model.states import Revert
from agyd.board.verify import (
    base_merges,
    commit_hook,
    contents,
    denied_edits,
    flakes,
    gate,
    junk,
    proof,
    readers,
    secrets,
    weakening,
    widening,
)
from agyd.board.verify.interface import Objection, Pass, Submission, Verdict, Verifier
from agyd.protocol.board import Evidence

FOR_CHANGES: list[Verifier] = [
    base_merges.measure_from_gits_merge,
    contents.refuse_half_done_work,
    contents.check_out_afresh,
    base_merges.refuse_unresolved_conflicts,
    junk.refuse_junk,
    secrets.refuse_secrets,  # Before anything that could quote the commit, or print it into a log.
    widening.refuse_wider_plan,  # Before the next, whose approval would waive it unseen.
    contents.guard_protected_paths,
    denied_edits.refuse_after_denied_edit,
    commit_hook.run_commit_hook,
    contents.note_edits_to_tests,
    readers.note_caveats,
    proof.note_diffstat,
    gate.run_plans_commands,
    flakes.refuse_new_flakiness,
    gate.note_counts,
    weakening.refuse_lost_tests,
    weakening.refuse_weakened_checks,
    proof.note_whether_proven,
    proof.note_changed_expectations,
    proof.note_review,
    readers.ask_for_review,
    readers.park_for_user,
]
# A person's approval sets these aside. Of the rest, it waives only an `Objection` that the person has seen.
SKIPPED_ON_APPROVAL: set[Verifier] = {
    contents.guard_protected_paths,
    readers.ask_for_review,
    readers.park_for_user,
}
FOR_REVERTS: list[Verifier] = [gate.run_plans_commands]


async def verify(submission: Submission) -> Verdict:
    """Run the verifiers in order, and return the first verdict that is not a pass."""
    request = submission.request
    if isinstance(request, Revert):
        verifiers, waived = FOR_REVERTS, []
    else:
        skipped = SKIPPED_ON_APPROVAL if request.is_approved else set()
        verifiers, waived = [verifier for verifier in FOR_CHANGES if verifier not in skipped], request.waived
    for verifier in verifiers:
        verdict = await verifier(submission)
        if isinstance(verdict, Objection) and verdict.cause in waived:
            submission.evidence.append(Evidence(verdict.cause, f"approved, although {verdict.reason}", is_warning=True))
        elif not isinstance(verdict, Pass):
            return verdict
    return Pass()
