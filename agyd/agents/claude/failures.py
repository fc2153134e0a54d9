"""Telling from Claude Code's result why a turn failed. Its wording changes, so that is the last thing asked."""

from agyd.agents.claude.stream import Limit, Result
from agyd.agents.dialogue import Failure
from agyd.protocol.workers import Reason

_BY_ERROR: dict[str | None, Reason] = {
    "authentication_failed": "signed_out",
    "rate_limit": "rate_limited",
    "overloaded": "rate_limited",
}
_BY_STATUS: dict[int | None, Reason] = {
    401: "signed_out",
    429: "rate_limited",
    503: "rate_limited",
    529: "rate_limited",
}


def diagnose(result: Result, error: str | None, limit: Limit) -> Failure:
    """`error` is the kind that its last message named, and `limit` the last word on the quota in this turn."""
    if (result.terminal_reason or "").startswith("aborted"):
        return Failure("interrupted", result.words)
    # A passing 429 is "rejected" too, but has no reset.
    reset_at = limit.resets_at if limit.status == "rejected" and not limit.is_using_overage else None
    if (error == "rate_limit" and reset_at) or result.api_error == "usage_limit_reached" or error == "billing_error":
        return Failure("quota_exhausted", result.words, holds=True, reset_at=reset_at)
    return Failure(_BY_ERROR.get(error) or _BY_STATUS.get(result.api_error_status) or "agy_error", result.words)


def says_conversation_is_unknown(result: Result) -> bool:
    return any("No conversation found" in each or "requires a valid session ID" in each for each in result.errors)
