"""This module tells why a prompt failed, mostly by the wording, as the protocol has few error codes."""

import re

from agyd.agents import provider_errors
from agyd.agents.dialogue import Failure
from agyd.agents.rpc import Error

_AUTHENTICATION_REQUIRED, _NOT_FOUND = -32000, -32002
_NO_SESSION = re.compile(r"not found|no (previous|such) session|(invalid|unknown) session", re.I)

_STOPS = {
    "cancelled": Failure("interrupted", "the agent ended the turn as cancelled"),
    "max_tokens": Failure("agy_error", "the agent stopped at its limit of tokens"),
    "max_turn_requests": Failure(
        "agy_error", "the agent stopped at its limit of model calls, or found itself in a loop"
    ),
    "refusal": Failure("agy_error", "the agent refused to go on"),
}


def of_stop(reason: str) -> Failure | None:
    """Return the failure that a prompt's stop reason stands for, or None for an ordinary end."""
    if reason == "end_turn":
        return None
    return _STOPS.get(reason) or Failure("agy_error", f"the agent ended the turn as {reason[:200]!r}")


def of_error(error: Error) -> Failure:
    """Return the failure that a JSON-RPC error describes. Some agents give the HTTP status as its code."""
    if error.code == _AUTHENTICATION_REQUIRED:
        return Failure("signed_out", error.words)
    return provider_errors.diagnose(error.words, error.code if 400 <= error.code < 600 else None)


def says_session_is_unknown(error: Error) -> bool:
    return error.code == _NOT_FOUND or _NO_SESSION.search(error.words) is not None
