"""This module tells why a turn of Codex's failed, and when a used-up quota returns."""

import contextlib
import re
from datetime import datetime, timedelta

from agyd.agents import provider_errors
from agyd.agents.codex.messages import Turn, TurnError
from agyd.agents.dialogue import Failure
from agyd.agents.usage import Window
from agyd.protocol.workers import Reason

_BY_CAUSE: dict[str, Reason] = {
    "unauthorized": "signed_out",
    "modelNotFound": "start_failed",
    "tooManyDenials": "blocked",
    "rateLimitExceeded": "rate_limited",
    "serverOverloaded": "rate_limited",
    "flexUnavailable": "rate_limited",
    "policyCapacityUnavailable": "rate_limited",
    "internalServerError": "rate_limited",
}
_NO_KEY = re.compile(r"Missing environment variable")
_NO_THREAD = re.compile(r"no rollout found|invalid (session|thread) id|thread not found")
_ONE_MODEL = re.compile(r"usage limit for .*Switch to another model")
_RESET = re.compile(r"try again at (?:(\w{3} \d{1,2})\w\w, (\d{4}) )?(\d{1,2}:\d\d [AP]M)", re.I)


def diagnose(turn: Turn, windows: list[Window]) -> Failure | None:
    """Return why the turn failed, if it did. `windows` are the latest that Codex reported in it."""
    if turn.status == "completed":
        return None
    if turn.status == "interrupted":
        return Failure("interrupted", "Codex ended the turn as interrupted")
    words = words_of(turn.error) or f"Codex ended the turn as {turn.status or 'nothing'}"
    match turn.error.codex_error_info:
        case "usageLimitExceeded":
            reset_at = _end_of_full_windows(windows) or _reset_named_in(words, turn.completed_at)
            one_model = _ONE_MODEL.search(words) is not None
            return Failure("quota_exhausted", words, holds=True, reset_at=reset_at, one_model=one_model)
        case str(cause) if cause in _BY_CAUSE:
            return Failure(_BY_CAUSE[cause], words)
        case dict(cause):
            return _of_connection(words, next(iter(cause.values()), None))
    return Failure("signed_out", words) if _NO_KEY.match(words) else provider_errors.diagnose(words)


def _of_connection(words: str, cause: object) -> Failure:
    """Diagnose a failed request, whose cause holds the HTTP status, or none if the provider was not reached."""
    status = cause.get("httpStatusCode") if isinstance(cause, dict) else None
    return provider_errors.diagnose(words, status) if isinstance(status, int) else Failure("rate_limited", words)


def words_of(error: TurnError) -> str:
    return ": ".join(filter(None, [error.message, error.additional_details]))[:2000]


def _end_of_full_windows(windows: list[Window]) -> float | None:
    return max((each.resets_at for each in windows if each.used_fraction >= 1 and each.resets_at), default=None)


def _reset_named_in(words: str, said_at: float | None) -> float | None:
    """Return the time in Codex's message. It is local, has no seconds, and has no date if that is today's."""
    if not (said_at and (found := _RESET.search(words))):
        return None
    with contextlib.suppress(ValueError, OverflowError, OSError):
        day = f"{found[1]} {found[2]}" if found[1] else f"{datetime.fromtimestamp(said_at):%b %d %Y}"
        reset = datetime.strptime(f"{day} {found[3]}", "%b %d %Y %I:%M %p") + timedelta(minutes=1)
        return reset.timestamp() if reset.timestamp() > said_at else None
    return None


def says_thread_is_unknown(words: str) -> bool:
    return _NO_THREAD.search(words) is not None
