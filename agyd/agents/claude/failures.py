"""This module tells from Claude Code's result why a turn failed. Its wording changes, so its codes are asked first."""

from agyd.agents import provider_errors
from agyd.agents.claude.stream import Limit, Result
from agyd.agents.dialogue import Failure
from agyd.protocol.workers import Reason

_BY_ERROR: dict[str | None, Reason] = {
    "authentication_failed": "signed_out",
    "model_not_found": "start_failed",
    "overloaded": "rate_limited",
    "server_error": "rate_limited",
}


def diagnose(result: Result, error: str | None, limit: Limit) -> Failure:
    """Return why the turn failed. `error` is the kind that its last message named, and `limit` the latest report."""
    if (result.terminal_reason or "").startswith("aborted"):
        return Failure("interrupted", result.words)
    # A passing 429 is "rejected" too, but has no reset.
    reset_at = limit.resets_at if limit.status == "rejected" and not limit.is_using_overage else None
    by_wording = provider_errors.diagnose(result.words, result.api_error_status)
    if (error == "rate_limit" and reset_at) or result.api_error == "usage_limit_reached" or error == "billing_error":
        one_model = model_limited_by(limit.rate_limit_type) is not None
        reset_at = reset_at or by_wording.reset_at
        return Failure("quota_exhausted", result.words, holds=True, reset_at=reset_at, one_model=one_model)
    if error == "rate_limit" and not by_wording.reset_at:  # Its words for a passing limit mention the usage limit.
        return Failure("rate_limited", result.words)
    return Failure(_BY_ERROR[error], result.words) if error in _BY_ERROR else by_wording


def model_limited_by(window: str) -> str | None:
    """Return the models that a window such as `seven_day_opus` is for, or None if it is for all of them."""
    return window.removeprefix("seven_day_") if window.startswith("seven_day_") and "oauth" not in window else None


def says_conversation_is_unknown(result: Result) -> bool:
    return any("No conversation found" in each or "requires a valid session ID" in each for each in result.errors)
