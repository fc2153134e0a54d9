"""This module tells from agy's result and stderr what went wrong. Its exit code, and even its status, can mislead."""

import re
from collections.abc import Sequence

from agyd.agents import provider_errors
from agyd.agents.agy.stream import DeniedAction, Result
from agyd.agents.dialogue import Failure
from agyd.protocol.workers import Reason

_QUOTA = re.compile(
    r"quota reached|exhausted your quota|credits balance|out of credits|prepaid balance|spending cap|resets in \d", re.I
)
# The first match wins: a used-up quota is a 429 too.
_BY_WORDING: list[tuple[Reason, re.Pattern[str]]] = [
    ("signed_out", re.compile(r"authentication (required|failed)|API key not valid|(error|code)\W{1,3}401\b", re.I)),
    ("quota_exhausted", _QUOTA),
    ("signed_out", re.compile(r"UNAUTHENTICATED|\b401 Unauthorized")),
    ("rate_limited", re.compile(r"RESOURCE_EXHAUSTED|UNAVAILABLE|(?i:high traffic|(error|code)\W{1,3}(429|503)\b)")),
    ("timeout", re.compile(r"print timeout|timeout waiting for response")),
    ("interrupted", re.compile(r"^(error: )?interrupted$", re.M)),
]
_BY_FINISHED_REASON: dict[str, Reason] = {"print_timeout": "timeout", "interrupted": "interrupted"}
_RESET = re.compile(
    r"resets? (?:in|after) (?=\d)(?:(\d+)d ?)?(?:(\d+)h ?)?(?:(\d+)m(?!s) ?)?(?:(\d+)(?:\.\d+)?s)?", re.I
)


def error_in(result: Result) -> str:
    return str(result.error)[:2000]


def diagnose(
    result: Result | None, stderr: Sequence[str], past_errors: Sequence[str] | None, *, answered: bool
) -> Failure | None:
    """Return why this turn failed, if agy says that it did. `answered` says that its last step is a finished answer."""
    complaints = [line for line in stderr if line.lower().startswith(("error:", "agy_error:"))]
    timeouts = [line for line in stderr if line.startswith("[agy] print timeout")]
    if result is None:
        reason = _classify("\n".join(complaints + timeouts)) or "crashed"
        return _failure(reason, "\n".join(complaints or list(stderr)[-3:]), stderr)
    error = error_in(result)
    if timeouts:
        return Failure("timeout", error or timeouts[-1])
    # After one failed turn, agy ends every later one with that error. Only stderr shows that it has happened again.
    is_old = bool(error) and (answered if past_errors is None else error in past_errors)
    is_echo = is_old and not any(error[:200].partition("\n")[0] in line for line in stderr)
    if result.finished_reason in _BY_FINISHED_REASON and not is_echo:
        return Failure(_BY_FINISHED_REASON[result.finished_reason], error)
    if result.denied_actions:
        actions = (each.action if isinstance(each, DeniedAction) else each for each in result.denied_actions)
        return Failure("blocked", f"agy denied a tool that needs permission ({', '.join(sorted(set(actions)))})")
    if (result.status == "SUCCESS" and not result.finished_reason) or (is_echo and answered and not complaints):
        return None
    if any("auto-denied" in line for line in stderr):
        return Failure("blocked", "agy denied a tool that needs permission")
    if is_echo:
        words = "\n".join(complaints) or f"agy gave no answer, and repeated an earlier turn's error: {error}"
        return _failure(_classify("\n".join(complaints)) or "agy_error", words, stderr)
    reason = _classify("\n".join([error, *complaints])) or "agy_error"
    words = error or "\n".join(complaints) or f"agy ended the turn as {result.status or 'nothing'}"
    return _failure(reason, words, stderr)


def _classify(words: str) -> Reason | None:
    for reason, wording in _BY_WORDING:
        if wording.search(words):
            return reason
    reason = provider_errors.diagnose(words).reason
    return reason if reason in ("signed_out", "rate_limited") else None


def _failure(reason: Reason, words: str, stderr: Sequence[str]) -> Failure:
    """Build the failure. A quota holds other turns only on stderr's word, since the one in a result may be days old."""
    if reason == "quota_exhausted" and (fresh := "\n".join(filter(_QUOTA.search, stderr))):
        return Failure(reason, words, holds=True, reset_in=seconds_to_reset(fresh))
    return Failure(reason, words)


def seconds_to_reset(words: str) -> float | None:
    if not (found := _RESET.search(words)):
        return None
    return sum(float(count or 0) * unit for count, unit in zip(found.groups(), (86_400, 3600, 60, 1), strict=True))


def says_conversation_is_unknown(stderr_line: str) -> bool:
    return re.match(r'warning: conversation ".*" not found', stderr_line) is not None


def says_waiting_for_tasks(stderr_line: str) -> bool:
    return stderr_line.startswith("root agent idle; waiting")
