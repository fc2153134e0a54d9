"""The hooks around a tool call, as Claude Code defines them and Codex has taken them over. agy has its own."""

from typing import Any, NamedTuple

import msgspec

# What the shim is told, and tells the daemon. An agent's folder binds them to its own events.
BEFORE_TOOL, AFTER_TOOLS = "before-tool", "after-tools"


class Payload(msgspec.Struct, frozen=True):
    hook_event_name: str
    cwd: str = ""
    tool_name: str = ""
    tool_input: Any = None
    agent_id: str | None = None  # Only in a subagent.

    def argument(self, name: str) -> str:
        """One that is missing, or is not text, reads as empty."""
        value = self.tool_input.get(name) if isinstance(self.tool_input, dict) else None
        return value if isinstance(value, str) else ""


class Writes(NamedTuple):
    path: str


class Runs(NamedTuple):
    command: str


Act = Writes | Runs  # What a call would do. Both start from the payload's `cwd`.


def decode(raw: bytes) -> Payload | None:
    try:
        return msgspec.json.decode(raw, type=Payload)
    except (ValueError, RecursionError):
        return None


def deny(payload: Payload, reason: str) -> bytes:
    return _answer(payload, permissionDecision="deny", permissionDecisionReason=reason)


def tell(payload: Payload, text: str) -> bytes:
    """The model reads it with the tools' results."""
    return _answer(payload, additionalContext=text)


def _answer(payload: Payload, **fields: str) -> bytes:
    return msgspec.json.encode({"hookSpecificOutput": {"hookEventName": payload.hook_event_name, **fields}})
