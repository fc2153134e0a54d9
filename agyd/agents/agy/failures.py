"""Telling from agy's result and stderr what went wrong. Its exit code, and even its status, can mislead."""

import re
from collections.abc import Sequence

from agyd.agents.agy.stream import DeniedAction, Result
from agyd.protocol.workers import Reason

# The first match wins: a used-up quota is a 429 too.
_BY_WORDING: list[tuple[Reason, re.Pattern[str]]] = [
    ("signed_out", re.compile(r"authentication (required|failed)", re.I)),
    ("quota_exhausted", re.compile(r"quota reached|credits balance|resets in \d", re.I)),
    ("rate_limited", re.compile(r"RESOURCE_EXHAUSTED|UNAVAILABLE|(?i:error|code)\W{1,3}(429|503)\b")),
    ("timeout", re.compile(r"print timeout|timeout waiting for response")),
    ("interrupted", re.compile(r"^(error: )?interrupted$", re.M)),
]
_BY_FINISHED_REASON: dict[str, Reason] = {"print_timeout": "timeout", "interrupted": "interrupted"}
_RESET = re.compile(r"resets in (?=\d)(?:(\d+)d ?)?(?:(\d+)h ?)?(?:(\d+)m(?!s) ?)?(?:(\d+)(?:\.\d+)?s)?", re.I)


def diagnose(result: Result | None, stderr: Sequence[str]) -> tuple[Reason, str] | None:
    """The reason and agy's own words for it, or None if agy reported no failure."""
    complaints = [line for line in stderr if line.lower().startswith(("error:", "agy_error:"))]
    timeouts = [line for line in stderr if line.startswith("[agy] print timeout")]
    if result is None:
        words = "\n".join(complaints or list(stderr)[-3:])
        return _classify("\n".join(complaints + timeouts)) or "crashed", words
    error = str(result.error)
    if timeouts:
        return "timeout", error or timeouts[-1]
    if result.finished_reason in _BY_FINISHED_REASON:
        return _BY_FINISHED_REASON[result.finished_reason], error
    if result.denied_actions:
        actions = (each.action if isinstance(each, DeniedAction) else each for each in result.denied_actions)
        return "blocked", f"agy denied a tool that needs permission ({', '.join(sorted(set(actions)))})"
    if result.status == "SUCCESS" and not result.finished_reason:
        return None
    if any("auto-denied" in line for line in stderr):
        return "blocked", "agy denied a tool that needs permission"
    reason = _classify("\n".join([error, *complaints])) or "agy_error"
    return reason, error or "\n".join(complaints) or f"agy ended the turn as {result.status or 'nothing'}"


def _classify(words: str) -> Reason | None:
    return next((reason for reason, wording in _BY_WORDING if wording.search(words)), None)


def seconds_to_reset(words: str) -> int | None:
    if not (found := _RESET.search(words)):
        return None
    return sum(int(count or 0) * unit for count, unit in zip(found.groups(), (86_400, 3600, 60, 1), strict=True))


def says_conversation_is_unknown(stderr_line: str) -> bool:
    return re.match(r'warning: conversation ".*" not found', stderr_line) is not None


def says_waiting_for_tasks(stderr_line: str) -> bool:
    return stderr_line.startswith("root agent idle; waiting")
