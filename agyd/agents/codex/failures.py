"""Why a turn of Codex's failed."""

import re

from agyd.agents.codex.messages import Limits, Turn, TurnError
from agyd.agents.dialogue import Failure
from agyd.protocol.workers import Reason

_BY_CAUSE: dict[str | int, Reason] = {
    "usageLimitExceeded": "quota_exhausted",
    "unauthorized": "signed_out",
    401: "signed_out",
    "rateLimitExceeded": "rate_limited",
    "serverOverloaded": "rate_limited",
    "flexUnavailable": "rate_limited",
    429: "rate_limited",
    503: "rate_limited",
    "tooManyDenials": "blocked",
}
_NO_KEY = re.compile(r"Missing environment variable")
_NO_THREAD = re.compile(r"no rollout found|invalid (session|thread) id|thread not found")


def diagnose(turn: Turn, reset_at: float | None) -> Failure | None:
    if turn.status == "completed":
        return None
    if turn.status == "interrupted":
        return Failure("interrupted", "Codex ended the turn as interrupted")
    words = words_of(turn.error) or f"Codex ended the turn as {turn.status or 'nothing'}"
    reason = _BY_CAUSE.get(_cause(turn.error), "signed_out" if _NO_KEY.match(words) else "agy_error")
    is_quota = reason == "quota_exhausted"
    return Failure(reason, words, holds=is_quota, reset_at=reset_at if is_quota else None)


def words_of(error: TurnError) -> str:
    return ": ".join(filter(None, [error.message, error.additional_details]))[:2000]


def _cause(error: TurnError) -> str | int:
    """Codex gives a name, or an object whose one value holds an HTTP status."""
    if isinstance(info := error.codex_error_info, str):
        return info
    inside = next(iter(info.values()), None)
    status = inside.get("httpStatusCode") if isinstance(inside, dict) else None
    return status if isinstance(status, int) else ""


def reset_time(limits: Limits) -> float | None:
    """When the last of the windows that are used up ends."""
    full = (window for window in (limits.primary, limits.secondary) if window and window.used_percent >= 100)
    return max((window.resets_at for window in full if window.resets_at), default=None)


def says_thread_is_unknown(words: str) -> bool:
    return _NO_THREAD.search(words) is not None
