"""These rules limit reads that would fill the context with more of a file than is likely to be wanted."""

import os
import shlex

from msgspec.structs import replace

from agyd.agents.agy import brain, customisation, tools
from agyd.governor.case import Case, Finding
from agyd.governor.files import Contents
from agyd.governor.rules.waiting import polled_tasks
from agyd.governor.state import digest
from agyd.governor.tables import word_set
from agyd.text import one_line

SLICE = 150
FREE_REPEATS = 3
_MEDIA = word_set(
    ".png .jpg .jpeg .gif .webp .bmp .ico .svg .tif .tiff .heic .avif .pdf .mp3 .wav .ogg .flac .m4a .aac "
    ".mp4 .mov .webm .mkv .avi"
)


def reads(case: Case) -> Finding | None:
    """Cut or deny a large read that has no useful bounds."""
    call = case.call
    # An offset counts within the line range, so to narrow the range would break it.
    if not isinstance(call, tools.Read) or call.offset:
        return None
    path = case.shown[0].path
    internal = case.facts.internal(path)
    if not internal and _is_exempt(case, call, path):
        return None
    contents = case.facts.files.contents(path)
    if contents is None or contents.binary:
        return None
    if finding := _limit(case, call, contents, internal):
        return finding
    if digest(path) in case.state.cut and (call.start or 1) > 1:  # It has come back for what it was not shown.
        return Finding("pass", "", saved_bytes=-_size_of_read(call, contents), spared_requests=-1)
    return None


def _limit(case: Case, call: tools.Read, contents: Contents, internal: brain.Internal | None) -> Finding | None:
    first, last = _range(call, contents)
    count = last - first + 1
    if count <= SLICE:
        return None
    small = contents.whole and contents.lines <= tools.READ_CAP_LINES and contents.size <= tools.READ_CAP_BYTES
    bounded = call.start is not None and call.end is not None
    saved = _size(contents, count) - _size(contents, SLICE)
    if case.policy.slices_only:
        if small and bounded and count == contents.lines and not internal:
            return None
        return Finding("deny", _refusal(case, contents, auditable=small and not internal), saved_bytes=saved, cut=True)
    is_output = internal is not None and internal.kind in ("log", "spillover")
    if not is_output and (small or (bounded and count <= tools.READ_CAP_LINES)):
        return None
    wants_ending = internal is not None and internal.kind == "log" and contents.whole and last == contents.lines
    if wants_ending or (call.start is None and call.end is not None):
        first = last - SLICE + 1
    # A log grows while its read is held, and the new lines are the ones waited for.
    cut = replace(call, start=first, end=call.end if case.hold and wants_ending else first + SLICE - 1)
    reason = (
        f"The read of {one_line(os.path.basename(call.path))} was cut to lines {first}-{first + SLICE - 1} of "
        f"{_length(contents)}. For others, give the first and last line."
    )
    return Finding("rewrite", reason, cut, saved_bytes=saved, cut=True)


def shown_bytes(case: Case, path: str) -> int:
    """Estimate how many bytes of the file agy's reading tool would show, or return 0 for any other call."""
    if isinstance(case.call, tools.Read) and (contents := case.facts.files.contents(path)):
        return _size_of_read(case.call, contents)
    return 0


def _size_of_read(call: tools.Read, contents: Contents) -> int:
    first, last = _range(call, contents)
    return _size(contents, last - first + 1) if last >= first else 0


def _is_exempt(case: Case, call: tools.Read, path: str) -> bool:
    return (
        call.skill
        or os.path.splitext(path)[1].lower() in _MEDIA
        or any(map(customisation.is_instructions, (call.path, path)))
        or brain.owner(path, case.facts.brain) is not None
    )


def _range(call: tools.Read, contents: Contents) -> tuple[int, int]:
    """Return the first and last of the existing lines that the call asks for."""
    first = max(call.start or 1, 1)
    existing = contents.lines if contents.whole else max(contents.lines, call.end or first + tools.READ_CAP_LINES)
    return first, existing if call.end is None else min(call.end, existing)


def _size(contents: Contents, lines: int) -> int:
    """Estimate how many bytes agy would show of so many lines."""
    return min(min(lines, tools.READ_CAP_LINES) * contents.size // max(contents.lines, 1), tools.READ_CAP_BYTES)


def _length(contents: Contents) -> str:
    return f"{'' if contents.whole else 'over '}{contents.lines}"


def _refusal(case: Case, contents: Contents, *, auditable: bool) -> str:
    reason = f"This file has {_length(contents)} lines. Read at most {SLICE} at a time, giving the first and last line."
    if auditable:
        reason += f" To audit all of it, ask for lines 1 to {contents.lines}."
    if case.facts.has_waymark():
        reason += " To find the part you need, call waymark_ask with plain: true."
    elif case.facts.rtk:
        reason += " To find the part you need, run `rtk grep -n PATTERN FILE`."
    return reason


def read_digest(case: Case) -> str:
    """Return a key that two reads share only if they would show the same. It is empty for any other call."""
    call = case.call
    if not isinstance(call, tools.Read):
        return ""
    version = case.facts.files.version(path := case.shown[0].path)
    return digest((replace(call, path=path), version)) if version and not polled_tasks(case) else ""


def repeats(case: Case) -> Finding | None:
    """Deny a read that has just been made several times, of a file that has not changed."""
    if case.state.same_reads < FREE_REPEATS or read_digest(case) != case.state.last_read:
        return None
    return Finding(
        "deny",
        "You have just read this several times, and it has not changed. Work from what you have. "
        "If you are waiting for it to change, end your turn or use the `schedule` tool.",
        strike=True,
        saved_bytes=shown_bytes(case, case.shown[0].path),
    )


def native_tools(case: Case) -> Finding | None:
    """Deny a search or listing for which RTK has a shorter form, and name that command."""
    if not case.policy.route_to_rtk:
        return None
    argv = _rtk_equivalent(case)
    if argv is None or not case.facts.rtk:
        return None
    return Finding("deny", f"Run this instead, for shorter output: `{shlex.join(['rtk', *argv])}`")


def _rtk_equivalent(case: Case) -> list[str] | None:
    match case.call:
        case tools.Search(path, query, globs, names_only):
            filters = [f"--exclude={glob[1:]}" if glob.startswith("!") else f"--include={glob}" for glob in globs]
            dashes = ["--"] if query.startswith("-") else []
            return ["grep", "-rlE" if names_only else "-rnE", *filters, *dashes, query, path]
        case tools.Browse(path, None):
            return ["ls", path]
        case tools.Browse(path, str(pattern)):
            return ["find", path, "-name", pattern]
    for shown in case.shown:
        internal = case.facts.internal(shown.path)
        if internal and internal.kind in ("spillover", "log") and not shown.through_rtk:
            bound = "--tail-lines" if internal.kind == "log" else "--head-lines"
            return ["read", bound, str(SLICE), shown.path]
    return None
