"""These rules guard files that an agent should leave alone: agy's own, and the benchmarks that it is measured by."""

import os
from collections.abc import Iterator

from agyd.agents.agy import brain, tools
from agyd.governor.case import Case, Finding
from agyd.governor.patterns import Patterns
from agyd.governor.rules.reads import shown_bytes
from agyd.governor.shell.effects import Changed, Shown
from agyd.text import one_line

_READING_BYTES = 12_000  # The most that `agyctl transcript read` shows in a raw transcript's place.


def internal_state(case: Case) -> Finding | None:
    """Deny a call that would change agy's own records, or show a raw transcript."""
    for changed in case.changed:
        if case.facts.internal(changed.path) or (changed.how == "clear" and _transcripts(case, changed.path)):
            return Finding(
                "deny",
                f"That would change agy's own record of a conversation, in {brain.SYSTEM}. "
                "Keep your files in the workspace, or beside that folder.",
            )
    shown = next((shown for shown in case.shown if _shows_transcript(case, shown)), None)
    if shown is None:
        return None
    # agy cuts a command's output shorter than a reading, so only its own reading tool can show more.
    size = shown_bytes(case, shown.path)
    if case.policy.large_transcripts_only and size <= 2 * _READING_BYTES:
        return None
    conversation = one_line(os.path.basename(brain.owner(shown.path, case.facts.brain) or case.facts.brain), 80)
    reason = (
        f"That would read a raw transcript, which is mostly JSON framing. Run `agyctl transcript read {conversation}`, "
        "or use the MCP tools read_transcript and query_transcript."
    )
    if shown.scope:
        reason += f" To search the rest, run `grep -r --exclude-dir={brain.SYSTEM}`."
    return Finding("deny", reason, saved_bytes=max(size - _READING_BYTES, 0))


def _transcripts(case: Case, folder: str) -> list[str]:
    holds_workspace = any(f"{root}/".startswith(f"{folder}/") for root in case.facts.workspaces)
    if holds_workspace and not brain.owner(folder, case.facts.brain):
        return []
    return brain.transcripts_under(folder, case.facts.brain)


def _shows_transcript(case: Case, shown: Shown) -> bool:
    case.facts.files.budget.spend()
    internal = case.facts.internal(shown.path)
    if internal and internal.kind == "transcript":
        return True
    scope = shown.scope
    return scope is not None and any(
        scope.reaches(path[len(shown.path) + 1 :]) for path in _transcripts(case, shown.path)
    )


def benchmarks(case: Case) -> Finding | None:
    """Ask the user before a call changes or removes an existing benchmark file."""
    if case.session.benchmark_edits or not case.changed:
        return None
    files = case.facts.files
    # Some versions of agy name no workspace in print mode.
    roots = case.facts.workspaces or ([files.real(case.call.cwd)] if isinstance(case.call, tools.Run) else [])
    for root in roots:
        patterns = Patterns(case.settings.benchmark_patterns, root, case.session.home, files)
        for changed in case.changed:
            for path, is_folder in _affected_paths(case, changed, root, patterns.bases):
                if patterns.protect(path, is_folder):
                    shown = one_line(path.removeprefix(f"{root}/"))
                    return Finding(
                        "ask",
                        f"This would change or remove {shown}, which belongs to a benchmark or evaluation. "
                        "That needs the user's approval.",
                        guarded_file=shown,
                    )
    return None


def _affected_paths(case: Case, changed: Changed, root: str, bases: list[str]) -> Iterator[tuple[str, bool]]:
    """Yield the existing paths that a change would reach, each with whether it is a folder."""
    files = case.facts.files
    is_folder = files.is_folder(changed.path)
    if changed.how == "touch" or not files.exists(changed.path) or (changed.how == "remove" and is_folder):
        return
    yield changed.path, is_folder
    # A benchmark folder may itself be a link, to a place that no pattern names.
    for spelling in (root, *case.facts.workspaces_as_spelled):
        if changed.spelled.startswith(f"{spelling}/") and files.real(spelling) == root:
            yield os.path.normpath(root + changed.spelled[len(spelling) :]), is_folder
    if changed.how == "clear" and files.real(changed.path) == changed.path:  # Of a link, only the link goes.
        for base in bases:
            if base.startswith(f"{changed.path}/"):
                yield from files.walk(base.rstrip("/"))
            elif changed.path.startswith(base):
                yield from files.walk(changed.path)
