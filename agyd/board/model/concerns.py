"""What most needs a reader: the order of a task's warnings, and of the tasks in a report. Pure."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from agyd.protocol.board import Evidence, Verification

# The kinds of evidence that warn, gravest first. Any other kind, such as an objection that was set aside, is graver.
_BY_GRAVITY = ["old tests", "no tests", "caveat", "unproven", "test edits", "flake", "large"]


def _weight(kind: str) -> int:
    """Return a power of two, so that one concern outweighs all the lesser ones together."""
    lesser = len(_BY_GRAVITY) - 1 - _BY_GRAVITY.index(kind) if kind in _BY_GRAVITY else len(_BY_GRAVITY)
    return 1 << lesser


def across_commits(verifications: Sequence[Verification]) -> list[Evidence]:
    """Return the evidence about a task's commits as one list. What is true of only some of them says so."""
    seen = [(judged.commit_id, each) for judged in verifications for each in judged.evidence]
    has_proven = any(each.kind == "proven" for _, each in seen)
    changes = [commit for commit, each in seen if each.diffstat]  # On any other commit, only its check was run again.
    latest = {each.summary for commit, each in seen if not changes or commit == changes[-1]}

    def placed(commit: str, evidence: Evidence) -> Evidence:
        if evidence.kind == "unproven" and has_proven:
            which = "first commit" if commit == verifications[0].commit_id else "revision"
            return replace(evidence, summary=f"its {which} {commit[:10]} is {evidence.summary}", is_warning=True)
        if evidence.kind == "caveat" and evidence.summary not in latest:  # A revision may or may not have settled it.
            return replace(evidence, summary=f"of {commit[:10]}, before a revision, {evidence.summary}")
        return evidence

    return [placed(commit, each) for commit, each in seen]


def gravest_first(evidence: Iterable[Evidence]) -> list[Evidence]:
    """Return the evidence that warns, each sentence once."""
    warnings = {each.summary: each for each in evidence if each.is_warning}
    return sorted(warnings.values(), key=lambda each: -_weight(each.kind))


def attention(warnings: Iterable[Evidence]) -> int:
    """Return how much a task with these warnings needs a reader. It means something only beside another task's."""
    return sum({_weight(each.kind) for each in warnings})
