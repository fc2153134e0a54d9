"""This module describes the parts of the protocol's messages that agyd reads.

The official package's types are not used: they would load pydantic and the whole schema into the daemon for these few
fields.
"""

from typing import Any

import msgspec

from agyd.agents.rpc import Json, Shape
from agyd.agents.usage import Usage

VERSION = 1


class SessionCapabilities(Shape):
    resume: Json | None = None


class Capabilities(Shape):
    load_session: bool = False
    session_capabilities: SessionCapabilities = msgspec.field(default_factory=SessionCapabilities)


class InitializeResult(Shape):
    protocol_version: int
    agent_capabilities: Capabilities = msgspec.field(default_factory=Capabilities)


class Models(Shape):
    current_model_id: str | None = None


class Modes(Shape):
    current_mode_id: str | None = None


class OpenedSession(Shape):
    session_id: str = ""
    modes: Modes = msgspec.field(default_factory=Modes)
    models: Models = msgspec.field(default_factory=Models)


class Location(Shape):
    path: str = ""


class Cost(Shape):
    amount: float | None = None
    currency: str = ""


class Update(Shape):
    """Holds a session's update of any kind. A tool call in a request for permission has the same fields."""

    session_update: str = ""
    content: Any = None
    message_id: str = ""
    tool_call_id: str = ""
    title: str = ""
    kind: str = ""
    status: str = ""
    locations: list[Location] = []
    raw_input: Any = None
    used: int = 0
    cost: Cost | None = None  # For the whole session.
    meta: Json = msgspec.field(default={}, name="_meta")


class Notification(Shape):
    session_id: str
    update: Update


class Choice(Shape):
    option_id: str
    kind: str


class PermissionRequest(Shape):
    options: list[Choice]
    tool_call: Update = msgspec.field(default_factory=Update)

    def offers(self, kind: str) -> bool:
        return any(each.kind == kind for each in self.options)

    def choose(self, kind: str) -> Json:
        chosen = ({"outcome": "selected", "optionId": each.option_id} for each in self.options if each.kind == kind)
        return {"outcome": next(chosen, {"outcome": "cancelled"})}


class Tokens(Shape):
    """Holds token counts. Agents differ on whether the input includes the cache, so it is taken from the total."""

    total_tokens: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    thought_tokens: int = 0
    cached_read_tokens: int = 0
    cached_write_tokens: int = 0

    def as_usage(self, call: str, *, shows_context: bool) -> Usage:
        are_thoughts_apart = self.total_tokens >= self.input_tokens + self.output_tokens + self.thought_tokens
        output = self.output_tokens + (self.thought_tokens if are_thoughts_apart else 0)
        return Usage(
            call,
            input=max(self.total_tokens - self.cached_read_tokens - self.cached_write_tokens - output, 0),
            cached_input=self.cached_read_tokens,
            cache_write=self.cached_write_tokens,
            output=output,
            shows_context=shows_context,
        )


class Answer(Shape):
    stop_reason: str
    usage: Tokens = msgspec.field(default_factory=Tokens)


def text_in(content: Any) -> str:
    """Return the text of a content block, or of a tool's list of them."""
    match content:
        case list():
            return "\n".join(filter(None, map(text_in, content)))
        case {"type": "text", "text": str(text)}:
            return text
        case {"type": "content", "content": inner}:
            return text_in(inner)
        case {"type": "diff", "path": str(path)}:
            return f"(changed {path})"
    return ""
