"""This module acts out the ways in which a turn of agy's goes wrong, for the step `!fail KIND [ARGUMENT]`."""

import json
import sys
import uuid
from typing import Any, NoReturn, Protocol

from agyd.testing import signals
from agyd.testing.conversation import Conversation
from agyd.testing.hooks import Hooks
from agyd.testing.output import warn
from agyd.testing.tools import Tools

ATTEMPTS = 9
STATUSES = {400: "INVALID_ARGUMENT", 401: "UNAUTHENTICATED", 429: "RESOURCE_EXHAUSTED", 503: "UNAVAILABLE"}


class FailingTurn(Protocol):
    """Names the parts of a running turn that a failure acts on."""

    conversation: Conversation
    hooks: Hooks
    tools: Tools

    def finish(self, **fields: Any) -> None: ...

    def bare_step(self, kind: str) -> int: ...

    def give_answer(self) -> None: ...


class TurnOver(Exception):
    """The turn has printed its result, and the process goes on to the next prompt."""


def act_out(turn: FailingTurn, kind: str, argument: str) -> None:
    match kind:
        case "quota":
            refused(turn, 429, f"Individual quota reached. Resets in {argument or '2h26m13s'}.")
        case "api-error":
            code, _, message = argument.partition(" ")
            refused(turn, int(code), message)
        case "credits":
            refused(turn, 429, "Your AI credits balance is too low to continue.")
        case "rate-limit":
            retry(turn, ATTEMPTS)
            refused(turn, 429, "Resource has been exhausted (e.g. check quota).")
        case "retries":
            retry(turn, int(argument or 2))
        case "model-error":
            error = argument or "agent executor error: Error 500, Message: Internal error., Status: INTERNAL"
            warn(f"warning: {error}")
            turn.conversation.remember(error)
            end(turn, status="ERROR", error=error, finished_reason="error")
        case "crash":
            warn("panic: runtime error: invalid memory address or nil pointer dereference")
            sys.exit(2)
        case "silent-exit":
            sys.exit(0)
        case "empty":
            end(turn, response="")
        case "canceled":
            end(turn, status="CANCELED")
        case "stale-error":
            turn.give_answer()
            end(turn, status="ERROR", error=argument or "agent executor error: Error 503 in an earlier turn")
        case "hang":
            turn.give_answer()
            signals.ignore()
            turn.finish()
            signals.hang()
        case "silence":
            signals.hang()
        case "old-timeout":
            warn("[agy] print timeout after 5m0s with turn in progress; returning partial output")
            turn.finish()
            sys.exit(0)
        case "question":
            turn.bare_step("unknown")
        case _:
            raise ValueError(f"no failure is called {kind!r}")


def end(turn: FailingTurn, **fields: Any) -> NoReturn:
    turn.finish(**fields)
    raise TurnOver


def retry(turn: FailingTurn, attempts: int) -> None:
    for _ in range(attempts):
        index = turn.bare_step("error_message")
        turn.conversation.transcribe(index, "SYSTEM", "ERROR_MESSAGE", error="Error 429", error_code=429)


def refused(turn: FailingTurn, code: int, message: str) -> NoReturn:
    status = STATUSES.get(code, "UNKNOWN")
    error = f"agent executor error: generating and executing: Error {code}, Message: {message}, Status: {status}"
    turn.conversation.remember(error)
    turn.hooks.stop(0, error=error)
    details = {"error_code": code, "code_kind": "http", "retryable": code == 429, "error_id": str(uuid.uuid4())}
    give_up(turn, error, "error", status=status, **details)


def time_out(turn: FailingTurn, limit: str) -> NoReturn:
    tasks = [{"id": task.id, "description": task.command} for task in turn.tools.unreported]
    turn.tools.kill_all()
    warn(f"[agy] print timeout after {limit} with {len(tasks)} background task(s) still running")
    error = f"print timeout after {limit}; the response may be incomplete"
    details = {"retryable": False, "reason": "print_timeout", "tasks": tasks}
    give_up(turn, error, "print_timeout", status="DEADLINE_EXCEEDED", **details)


def interrupted(turn: FailingTurn) -> NoReturn:
    """End the turn as a signal does. Running commands are left alive, as agy leaves them."""
    signals.ignore()
    warn("error: interrupted")
    turn.finish(status="ERROR", error="interrupted", finished_reason="interrupted")
    sys.exit(1)


def give_up(turn: FailingTurn, error: str, finished_reason: str, **details: Any) -> NoReturn:
    warn(f"error: {error}")
    warn("AGY_ERROR: " + json.dumps({"short_error": error, **details}, separators=(",", ":")))
    turn.finish(status="ERROR", error=error, finished_reason=finished_reason)
    sys.exit(3)
