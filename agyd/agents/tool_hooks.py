"""This module reads and answers the hooks around a tool call, in the form that Claude Code and Codex share."""

from typing import Any, NamedTuple

import msgspec

# What the shim is told, and tells the daemon. An agent's folder binds them to its own events.
BEFORE_TOOL, AFTER_TOOLS = "before-tool", "after-tools"


class Payload(msgspec.Struct, frozen=True):
    """Holds what an agent tells a hook about a tool call."""

    hook_event_name: str
    cwd: str = ""
    tool_name: str = ""
    tool_input: Any = None
    agent_id: str | None = None  # Only in a subagent.
    tool_response: Any = None  # After one tool.
    tool_calls: Any = None  # After several, each with its response.

    @property
    def results(self) -> str:
        """All the text that the tools gave back."""
        calls = self.tool_calls if isinstance(self.tool_calls, list) else []
        responses = [self.tool_response, *(each.get("tool_response") for each in calls if isinstance(each, dict))]
        parts = (part for each in responses for part in (each.values() if isinstance(each, dict) else [each]))
        return "\n".join(part for part in parts if isinstance(part, str))

    def argument(self, name: str) -> str:
        """Return one of the call's arguments, or "" if it is missing or is not text."""
        value = self.tool_input.get(name) if isinstance(self.tool_input, dict) else None
        return value if isinstance(value, str) else ""


class Writes(NamedTuple):
    """The call would write to this file."""

    path: str


class Runs(NamedTuple):
    """The call would run this shell command."""

    command: str


Act = Writes | Runs  # What a call would do. Both start from the payload's `cwd`.


def decode(raw: bytes) -> Payload | None:
    try:
        return msgspec.json.decode(raw, type=Payload)
    except (ValueError, RecursionError):
        return None


def deny(payload: Payload, reason: str) -> bytes:
    """Return the answer that stops the call and gives the model the reason."""
    return _answer(payload, permissionDecision="deny", permissionDecisionReason=reason)


def tell(payload: Payload, text: str) -> bytes:
    """Return the answer that has the model read the text with the tools' results."""
    return _answer(payload, additionalContext=text)


def _answer(payload: Payload, **fields: str) -> bytes:
    return msgspec.json.encode({"hookSpecificOutput": {"hookEventName": payload.hook_event_name, **fields}})
