"""This module reads what agy hands a hook, and builds the answers that it accepts.

No opinion is no output at all: on PreToolUse even `{}` denies the call. One unknown key voids an answer.
"""

import re
from collections.abc import Mapping
from typing import Annotated, Any

import msgspec


class ToolCall(msgspec.Struct, frozen=True):
    name: str
    args: dict[str, Any] | None = None


class Payload(msgspec.Struct, frozen=True, kw_only=True, rename="camel"):
    """Holds any event's payload. Older versions of agy leave fields out, and do not name the event."""

    conversation_id: Annotated[str, msgspec.Meta(min_length=1, max_length=200)]
    workspace_paths: tuple[str, ...] = ()
    transcript_path: str = ""
    artifact_directory_path: str = ""
    cwd: str = ""
    model_name: str = ""
    last_user_input: str | None = None
    tool_call: ToolCall | None = None
    step_idx: int | None = None
    execution_num: int = 0
    fully_idle: bool = False
    termination_reason: str = ""


def decode_payload(raw: bytes) -> Payload | None:
    """Return the payload, or None for garbage. A null reads as absent, and a number may come as a string."""
    try:
        fields = msgspec.json.decode(raw, type=dict[str, Any])
        present = {key: value for key, value in fields.items() if value is not None}
        return msgspec.convert(present, Payload, strict=False)
    except (ValueError, RecursionError):
        return None


def is_subagent(payload: Payload) -> bool:
    """Return whether the caller is a subagent. No user has spoken to one, and the engine's have ids with no dash."""
    if payload.last_user_input is None:
        return re.fullmatch("[0-9a-f]{32}", payload.conversation_id) is not None
    return not payload.last_user_input


def is_cli(payload: Payload) -> bool:
    """Return whether the caller is the CLI, which has one root conversation open. The IDE and the app have several."""
    return "/antigravity-cli/" in payload.artifact_directory_path + payload.transcript_path


def can_keep_going(payload: Payload) -> bool:
    """Return whether a Stop hook's `continue` would be honoured: after an ordinary end, and ten times in a row."""
    return payload.termination_reason in ("", "NO_TOOL_CALL") and payload.execution_num < 9


def inject(text: str) -> bytes:
    """Answer SessionStart or PreInvocation with text that the model reads and does not take for the user's."""
    return msgspec.json.encode({"injectSteps": [{"systemMessage": {"systemMessage": text}}]})


def keep_going(reason: str) -> bytes:
    """Answer Stop so that the turn goes on, and the model reads `reason`."""
    return msgspec.json.encode({"decision": "continue", "reason": reason})


def deny(reason: str) -> bytes:
    return msgspec.json.encode({"decision": "deny", "reason": reason})


def force_ask(reason: str) -> bytes:
    """Ask the user. A session that skips permissions lets the call through instead."""
    return msgspec.json.encode({"decision": "force_ask", "reason": reason})


def overwrite(changes: Mapping[str, object]) -> bytes:
    """Merge `changes` over the call's arguments. This `allow` grants nothing: agy still checks."""
    return msgspec.json.encode({"decision": "allow", "overwrite": changes}) if changes else b""
