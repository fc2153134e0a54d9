"""This module describes Claude Code's stream-json: the lines that go in, and what agyd reads of its output."""

import contextlib
from typing import Any, Literal

import msgspec

from agyd.agents import json_lines


class CacheWrites(msgspec.Struct, frozen=True):
    ephemeral_1h_input_tokens: int | None = None


class Tokens(msgspec.Struct, frozen=True):
    """Holds the counts of one model call so far."""

    input_tokens: int | None = None
    output_tokens: int | None = None
    cache_creation_input_tokens: int | None = None
    cache_read_input_tokens: int | None = None
    cache_creation: CacheWrites | None = None


class ModelUsage(msgspec.Struct, frozen=True, rename="camel"):
    """Holds one model's counts for the whole conversation."""

    input_tokens: int = 0
    output_tokens: int = 0
    cache_creation_input_tokens: int = 0

    @property
    def tokens(self) -> int:
        return self.input_tokens + self.cache_creation_input_tokens + self.output_tokens


class Block(msgspec.Struct, frozen=True):
    """Holds some text, a tool call, a tool's result, or a piece of one."""

    type: str = ""
    text: str = ""
    id: str = ""
    name: str = ""
    input: dict[str, Any] | None = None
    tool_use_id: str = ""
    content: Any = None
    is_error: bool | None = None
    stop_reason: str | None = None  # Only in the delta that ends a message.


class Message(msgspec.Struct, frozen=True):
    id: str = ""
    model: str | None = None
    content: str | list[Block] = ""
    stop_reason: str | None = None
    usage: Tokens | None = None

    @property
    def blocks(self) -> list[Block]:
        return [] if isinstance(self.content, str) else self.content


class ApiEvent(msgspec.Struct, frozen=True):
    type: str
    message: Message = Message()
    delta: Block = Block()
    usage: Tokens | None = None


class LimitWindow(msgspec.Struct, frozen=True, rename="camel"):
    utilization: float | None = None
    resets_at: float | None = None


class Limit(msgspec.Struct, frozen=True, rename="camel"):
    """Holds a report on the subscription. Its first four fields describe the window that matters most."""

    status: str = ""
    resets_at: float | None = None
    rate_limit_type: str = ""
    utilization: float | None = None
    is_using_overage: bool = False
    unified_windows: dict[str, LimitWindow | None] | None = None


class Line(msgspec.Struct, frozen=True, tag_field="type"):
    pass


class System(Line, frozen=True, tag="system"):
    subtype: str
    session_id: str = ""
    model: str | None = None
    claude_code_version: str | None = None
    error: Any = None
    tool_name: str = ""
    decision_reason_type: str | None = None
    permission_mode: str | None = msgspec.field(default=None, name="permissionMode")


class Lifecycle(Line, frozen=True, tag="command_lifecycle"):
    command_uuid: str
    state: str


class Partial(Line, frozen=True, tag="stream_event"):
    event: ApiEvent
    parent_tool_use_id: str | None = None


class Assistant(Line, frozen=True, tag="assistant"):
    message: Message
    parent_tool_use_id: str | None = None  # Only from a subagent.
    error: str | None = None  # Then the words are Claude Code's, and not the model's.


class User(Line, frozen=True, tag="user"):
    message: Message


class RateLimit(Line, frozen=True, tag="rate_limit_event"):
    rate_limit_info: Limit


class Persona(msgspec.Struct, frozen=True):
    name: str


class InitializeResult(msgspec.Struct, frozen=True):
    agents: list[Persona] | None = None


class Reply(msgspec.Struct, frozen=True):
    request_id: str = ""
    response: InitializeResult | None = None


class ControlResponse(Line, frozen=True, tag="control_response"):
    response: Reply


class Heartbeat(Line, frozen=True, tag="tool_progress"):
    pass


class Result(Line, frozen=True, tag="result"):
    is_error: bool  # `subtype` says "success" after an API error.
    session_id: str = ""
    subtype: str = ""
    terminal_reason: str | None = None
    result: str | None = None
    structured_output: Any = None
    errors: list[str] = []
    api_error: str | None = None
    api_error_status: int | None = None
    total_cost_usd: float | None = None
    model_usage: dict[str, ModelUsage] = msgspec.field(default_factory=dict, name="modelUsage")  # Cumulative.
    user_message_uuids: list[str] | None = None
    origin: Any = None  # Only if no prompt started the turn.

    @property
    def words(self) -> str:
        return self.result or "\n".join(self.errors) or f"claude ended the turn as {self.subtype or 'an error'}"


class _BareResult(msgspec.Struct):
    """Holds just enough of a result to end the turn, should another field change its form."""

    type: Literal["result"]
    is_error: bool
    result: Any = None


Known = System | Lifecycle | Partial | Assistant | User | RateLimit | ControlResponse | Heartbeat | Result
_decoder: msgspec.json.Decoder[Known] = msgspec.json.Decoder(Known)
_bare_decoder = msgspec.json.Decoder(_BareResult)


def decode(line: bytes) -> Known | None:
    with contextlib.suppress(ValueError, RecursionError):
        return json_lines.decode(_decoder, line)
    with contextlib.suppress(ValueError, RecursionError):
        bare = json_lines.decode(_bare_decoder, line)
        return Result(bare.is_error, result=text_of(bare.result))
    return None


def text_of(content: object) -> str:
    """Return the text of a tool's result, which is text or a list of blocks."""
    if isinstance(content, list):
        return "\n".join(str(each.get("text", f"({each.get('type')})")) for each in content if isinstance(each, dict))
    return str(content or "")


def prompt_line(uuid: str, text: str) -> bytes:
    """Return the line that carries a prompt.

    Without `client_composed`, / would run a command and @ would read a file.
    """
    message = {"role": "user", "content": text}
    return msgspec.json.encode({"type": "user", "uuid": uuid, "message": message, "client_composed": True})


def request_line(subtype: str) -> bytes:
    return msgspec.json.encode({"type": "control_request", "request_id": subtype, "request": {"subtype": subtype}})
