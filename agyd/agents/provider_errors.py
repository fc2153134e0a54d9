"""This module tells a provider's refusal from a failure of the work, by its HTTP status and its wording.

Agents pass on the errors of the same few providers, so every agent falls back on this when its own codes say nothing.
"""

import contextlib
import re
from datetime import UTC, datetime

from agyd.agents.dialogue import Failure
from agyd.text import parse_duration


def _any_of(*patterns: str) -> re.Pattern[str]:
    return re.compile("|".join(patterns), re.IGNORECASE)


_SIGNED_OUT = _any_of(
    r"authentication[ _](required|failed|error)|not logged in|\bunauthori[sz]ed\b",
    r"API.key (is |was |has )?(not valid|invalid|missing|expired|revoked)",
    r"(incorrect|invalid|missing)[ _](x-)?API.key|invalid (access|bearer) token",
    r"(organi[sz]ation|account|workspace) (has been|is|was) (disabled|deactivated|suspended)",
)
_QUOTA = _any_of(
    r"(?<!disk )quota (exceeded|reached|will reset)|exceeded your current quota|exhausted your",
    r"usage.?limit|hit your [\w -]*limit|spend(ing)?.(limit|cap)|billing.hard.limit",
    r"out of credits|insufficient.(quota|credits?|balance|funds)|credit balance is too low",
)
_UNAVAILABLE = _any_of(
    r"rate.?limit|overloaded|too many requests",
    r"internal server error|server.error|server had an error|service unavailable|bad gateway|gateway time",
    r"connection (error|refused|reset)|(cannot|unable to) connect|fetch failed|stream disconnected",
    r"\bE(CONNREFUSED|CONNRESET|NOTFOUND|TIMEDOUT|AI_AGAIN)\b",
)
_NO_MODEL = _any_of(r"model.not.found|\bmodel\b.{1,80} (does not exist|is not found)")
_ONE_MODEL = _any_of(r"(on|for) this model|per.model|, model: ")
_STATUS = _any_of(r"(?:^|error:? |status:? |code\W{1,3})([45]\d\d)\b")
_WAIT = _any_of(r"(?:retry|resets?|try again) (?:after|in) ((?:\d{1,9}(?:\.\d+)?[dhms]){1,4})\b")
_RESET_DAY = re.compile(r"on (\d{4}-\d\d-\d\d) at (\d\d:\d\d) UTC")
_LONGEST_PASSING_WAIT = 300  # Providers call a limit for each minute a quota too.


def diagnose(words: str, status: int | None = None) -> Failure:
    """Return the failure that an error describes. It is `agy_error` unless the account or the provider is at fault."""
    if status is None and (named := _STATUS.search(words)):
        status = int(named[1])
    if status == 401 or _SIGNED_OUT.search(words):
        return Failure("signed_out", words)
    wait = _wait_in(words)
    says_quota = status == 402 or _QUOTA.search(words) is not None
    is_unavailable = (status or 0) >= 500 or status in (408, 429) or _UNAVAILABLE.search(words) is not None
    if says_quota or is_unavailable:
        is_used_up = says_quota if wait is None else wait > _LONGEST_PASSING_WAIT
        return _used_up(words, wait) if is_used_up else Failure("rate_limited", words)
    if status == 403:
        return Failure("signed_out", words)
    return Failure("start_failed" if status == 404 or _NO_MODEL.search(words) else "agy_error", words)


def _used_up(words: str, wait: float | None) -> Failure:
    is_for_one_model = _ONE_MODEL.search(words) is not None
    return Failure(
        "quota_exhausted", words, holds=True, reset_in=wait, reset_at=_reset_time_in(words), one_model=is_for_one_model
    )


def _wait_in(words: str) -> float | None:
    """Return the seconds of the last wait that the error names."""
    waits = _WAIT.findall(words)
    return parse_duration(waits[-1].lower()) if waits else None


def _reset_time_in(words: str) -> float | None:
    """Return the moment at which the error says that a spend limit ends."""
    if found := _RESET_DAY.search(words):
        with contextlib.suppress(ValueError):
            return datetime.fromisoformat(f"{found[1]} {found[2]}").replace(tzinfo=UTC).timestamp()
    return None
