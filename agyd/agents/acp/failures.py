"""Why a prompt failed. The protocol has a code only for being signed out, so the rest is told by the wording."""

import re

from agyd.agents.dialogue import Failure
from agyd.agents.rpc import Error
from agyd.text import parse_duration

_AUTHENTICATION_REQUIRED, _NOT_FOUND = -32000, -32002
_SIGNED_OUT = re.compile(r"authentication (required|failed)|API key (is )?(not valid|missing)|not logged in", re.I)
_QUOTA = re.compile(
    r"(?<!disk )quota (exceeded|reached|will reset)|usage.?limit|exhausted your|hit your [\w -]*limit|out of credits",
    re.I,
)
_BUSY = re.compile(r"rate.?limit|overloaded|too many requests", re.I)
_WAIT = re.compile(r"(?:retry|resets?) (?:after|in) ((?:\d{1,9}(?:\.\d+)?[dhms]){1,4})\b", re.I)
_NO_SESSION = re.compile(r"not found|no (previous|such) session|(invalid|unknown) session", re.I)
_LONGEST_PASSING_WAIT = 300  # A limit for each minute is called a quota too.

_STOPS = {
    "cancelled": Failure("interrupted", "the agent ended the turn as cancelled"),
    "max_tokens": Failure("agy_error", "the agent stopped at its limit of tokens"),
    "max_turn_requests": Failure(
        "agy_error", "the agent stopped at its limit of model calls, or found itself in a loop"
    ),
    "refusal": Failure("agy_error", "the agent refused to go on"),
}


def of_stop(reason: str) -> Failure | None:
    if reason == "end_turn":
        return None
    return _STOPS.get(reason) or Failure("agy_error", f"the agent ended the turn as {reason[:200]!r}")


def of_error(error: Error) -> Failure:
    """Gemini CLI gives the HTTP status as the code."""
    words, waits = error.words, _WAIT.findall(error.words)
    wait = parse_duration(waits[-1]) if waits else None
    if error.code in (_AUTHENTICATION_REQUIRED, 401) or _SIGNED_OUT.search(words):
        return Failure("signed_out", words)
    if not (error.code in (429, 503) or _QUOTA.search(words) or _BUSY.search(words)):
        return Failure("agy_error", words)
    if _is_quota(words, wait):
        return Failure("quota_exhausted", words, holds=True, reset_in=wait)
    return Failure("rate_limited", words)


def _is_quota(words: str, wait: float | None) -> bool:
    return _QUOTA.search(words) is not None if wait is None else wait > _LONGEST_PASSING_WAIT


def says_session_is_unknown(error: Error) -> bool:
    return error.code == _NOT_FOUND or _NO_SESSION.search(error.words) is not None
