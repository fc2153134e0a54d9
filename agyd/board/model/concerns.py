"""What most needs a reader: the order of a task's warnings, and of the tasks in a report. Pure."""

from collections.abc import Iterable

from agyd.protocol.board import Evidence

# The kinds of evidence that warn, gravest first. Any other kind, such as an objection that was set aside, is graver.
_BY_GRAVITY = ["old tests", "no tests", "caveat", "unproven", "test edits", "flake", "large"]


def _weight(kind: str) -> int:
    """Return a power of two, so that one concern outweighs all the lesser ones together."""
    lesser = len(_BY_GRAVITY) - 1 - _BY_GRAVITY.index(kind) if kind in _BY_GRAVITY else len(_BY_GRAVITY)
    return 1 << lesser


def gravest_first(evidence: Iterable[Evidence]) -> list[Evidence]:
    """Return the evidence that warns, each sentence once."""
    warnings = {each.summary: each for each in evidence if each.is_warning}
    return sorted(warnings.values(), key=lambda each: -_weight(each.kind))


def attention(warnings: Iterable[Evidence]) -> int:
    """Return how much a task with these warnings needs a reader. It means something only beside another task's."""
    return sum({_weight(each.kind) for each in warnings})
