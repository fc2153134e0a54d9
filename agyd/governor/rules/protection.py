"""Files that an agent should leave alone: agy's own, and the benchmarks that it is measured by."""

from collections.abc import Sequence
from fnmatch import fnmatchcase

from agyd.agents.agy import brain, tools
from agyd.governor.case import Case, Finding
from agyd.governor.files import GENERATED
from agyd.governor.shell.effects import Changed, Shown
from agyd.text import one_line


def internal_state(case: Case) -> Finding | None:
    for changed in case.changed:
        if case.facts.internal(changed.path) or (changed.how == "clear" and _transcripts(case, changed.path)):
            return Finding(
                "deny",
                f"That would change agy's own record of a conversation, in {brain.SYSTEM}. "
                "Keep your files in the workspace, or beside that folder.",
            )
    if any(_shows_transcript(case, shown) for shown in case.shown):
        return Finding(
            "deny",
            "That would read a raw transcript, which is mostly JSON framing. Use the MCP tools "
            "read_transcript and query_transcript, or run `agyctl transcript read`. "
            f"Leave {brain.SYSTEM}/logs out of searches.",
        )
    return None


def _transcripts(case: Case, folder: str) -> list[str]:
    holds_workspace = any(f"{root}/".startswith(f"{folder}/") for root in case.facts.workspaces)
    if holds_workspace and not brain.owner(folder, case.facts.brain):
        return []
    return brain.transcripts_under(folder, case.facts.brain)


def _shows_transcript(case: Case, shown: Shown) -> bool:
    internal = case.facts.internal(shown.path)
    if internal and internal.kind == "transcript":
        return True
    descent = shown.descent
    return descent is not None and any(
        descent.reaches(path[len(shown.path) + 1 :]) for path in _transcripts(case, shown.path)
    )


def benchmarks(case: Case) -> Finding | None:
    if case.session.benchmark_edits:
        return None
    for changed in case.changed:
        if name := _protected(case, changed):
            return Finding(
                "ask",
                f"This would change or remove {one_line(name)}, which belongs to a benchmark or evaluation. "
                "That needs the user's approval.",
            )
    return None


def _protected(case: Case, changed: Changed) -> str | None:
    """The name of an existing benchmark file or folder that the change would hit."""
    files = case.facts.files
    is_folder = files.is_folder(changed.path)
    if changed.how == "touch" or not files.exists(changed.path) or (changed.how == "remove" and is_folder):
        return None
    # Some versions of agy name no workspace in print mode.
    roots = case.facts.workspaces or ([files.real(case.call.cwd)] if isinstance(case.call, tools.Run) else [])
    for root in roots:
        top = root if changed.how == "clear" and root.startswith(f"{changed.path}/") else changed.path
        if not f"{top}/".startswith(f"{root}/") or GENERATED.intersection(top[len(root) :].split("/")):
            continue
        for path, holds_more in files.walk(top) if changed.how == "clear" else [(top, is_folder)]:
            name = path[len(root) + 1 :]
            if _matches(case.settings.benchmark_patterns, name.lower().split("/"), holds_more):
                return name
    return None


def _matches(patterns: Sequence[str], parts: list[str], is_folder: bool) -> bool:
    """The last pattern to match decides, and one that starts with `!` decides against."""
    for pattern in reversed(patterns):
        text = pattern.removeprefix("!").lower()
        wanted = text.removeprefix("**/").strip("/").split("/")
        anchored = "/" in text.rstrip("/") and not text.startswith("**/")
        names = parts[:-1] if text.endswith("/") and not is_folder else parts
        starts = range(len(names) - len(wanted) + 1)[: 1 if anchored else None]
        if any(all(map(fnmatchcase, names[start:], wanted)) for start in starts):
            return not pattern.startswith("!")
    return False
