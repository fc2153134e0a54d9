"""This module describes agy's stream-json: the line that carries a prompt in, and the events that come out."""

import re
from typing import Any

import msgspec

from agyd.text import one_line


class Usage(msgspec.Struct, frozen=True):
    total_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0  # Not in the total.


class ToolError(msgspec.Struct, frozen=True):
    message: str = ""


class ToolInfo(msgspec.Struct, frozen=True):
    name: str = ""
    parameters: dict[str, Any] | None = None
    output: Any = None
    error: ToolError | str | None = None


class Init(msgspec.Struct, frozen=True):
    conversation_id: str
    extra: dict[str, Any] = {}


class Step(msgspec.Struct, frozen=True):
    """Holds one update of one step of a turn."""

    step_index: int = 0
    state: str = ""
    step_type: str = ""
    text_delta: str = ""
    tool_name: str = ""
    tool_info: ToolInfo = ToolInfo()
    usage: Usage = Usage()
    extra: dict[str, Any] = {}

    @property
    def done(self) -> bool:
        return self.state != "ACTIVE"

    @property
    def failed(self) -> bool:
        return self.state == "ERROR"

    @property
    def is_prompt(self) -> bool:
        return self.step_type == "user_input"

    @property
    def is_response(self) -> bool:
        return self.step_type == "agent_response"

    @property
    def is_retry(self) -> bool:
        return self.step_type == "error_message"

    @property
    def tool(self) -> str:
        """Return the tool's name, or "" if this is no tool call.

        A subagent's step starts as one type and ends as another.
        """
        named = self.tool_name or self.tool_info.name
        return named or (self.step_type if self.step_type in ("tool", "subagent") else "")

    @property
    def tool_result(self) -> str:
        match self.tool_info:
            case ToolInfo(error=ToolError(message=text) | (str() as text)) | ToolInfo(output=str() as text):
                return text
            case ToolInfo(output=None):
                return ""
        return msgspec.json.encode(self.tool_info.output).decode()


class DeniedAction(msgspec.Struct, frozen=True):
    action: str = "tool"


class Result(msgspec.Struct, frozen=True):
    conversation_id: str = ""
    status: str = ""
    response: str = ""  # Every remark of the turn, joined; not only the final answer.
    error: Any = ""
    finished_reason: str = ""
    denied_actions: list[DeniedAction | str] = []
    structured_output: Any = None
    usage: Usage = Usage()  # For the whole conversation so far.
    extra: dict[str, Any] = {}


class Unknown(msgspec.Struct, frozen=True):
    line: str


StreamEvent = Init | Step | Result | Unknown

_KINDS: dict[str, type[Init | Step | Result]] = {"init": Init, "step_update": Step, "result": Result}
# Said on every event, and of no use to keep.
_ROUTINE = {"event", "conversation_id", "duration_seconds", "num_turns", "tools"}
_RESULT_START = re.compile(r'\{\s*"event"\s*:\s*"result"')


def prompt_line(text: str) -> bytes:
    return msgspec.json.encode({"event": "user", "message": {"content": text}})


def decode_line(line: bytes) -> StreamEvent:
    """Decode a line without ever failing. What is not understood is kept, as `Unknown` or in `extra`."""
    text = line.decode(errors="replace")
    try:
        outer = msgspec.json.decode(text, type=dict[str, Any])
        kind = _KINDS[outer["event"]]
        payload = outer.pop(outer["event"], {})  # It sits under the event's own name.
        given = {name: value for name, value in {**outer, **payload}.items() if value is not None}
        known = _ROUTINE.union(kind.__struct_fields__) - {"extra"}
        extra = {name: value for name, value in given.items() if name not in known}
        return msgspec.convert({**given, "extra": extra}, kind, strict=False)
    except (ValueError, RecursionError, TypeError, KeyError):
        if _RESULT_START.match(text):  # agy now waits for the next prompt, so the turn has to end.
            return Result(error=f"agyd cannot read agy's result: {one_line(text, 800)}")
        return Unknown(text)
