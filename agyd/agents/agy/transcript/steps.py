"""This module says what a record means: who spoke, and their words without agy's wrapping."""

import re
from typing import Any, Literal

import msgspec

from agyd.agents.agy.transcript.records import FROM_HOOK, MESSAGE, PROMPT, RESPONSE, Record, arguments

Role = Literal["user", "assistant", "tool", "subagent", "system", "checkpoint", "reminder"]

# Every call carries these two, which only caption it in agy's interface.
CAPTIONS = ("toolAction", "toolSummary")
# Types that add nothing to a step's role.
TOLD_BY_ROLE = (PROMPT, RESPONSE, MESSAGE, "CHECKPOINT")

_SCAFFOLDING = {"EPHEMERAL_MESSAGE", "CONVERSATION_HISTORY", "KNOWLEDGE_ARTIFACTS"}
_TIMES = re.compile(r"(?:(?:Created|Completed) At: [^\n]*(?:\n|\Z)\n*)+")
_EXIT = re.compile(
    r"(\t*)(?:The command completed successfully\."
    r"|(?:The command failed with exit code:|(?:The c|C)ommand exited with code) (-?\d{1,10})\.?)"
    r"\s*(?:(?:Command o|O)utput:[ \r]*\n?)?"
)
_MESSAGE = re.compile(r"\[Message\] timestamp=\S* sender=(\S*) priority=\S* content=")
_TASK_END = re.compile(r'Task id "[^"]*" finished with result:\n*')
_CHECKPOINT_PREAMBLE = re.compile(r"\A\{\{ CHECKPOINT \d+ \}\}\s*(?:\*\*The earlier parts[^\n]*\s*)?")
_SENT_BY_AGENT = re.compile(r"[0-9a-f-]{32,36}")


class Call(msgspec.Struct, gc=False):
    name: str
    args: dict[str, Any]

    def flat_args(self) -> list[tuple[str, str]]:
        """Return each argument as text, with nested ones under keys such as `Edits[0].Text`."""
        flat = []
        pending = list(reversed(self.args.items()))
        while pending:
            key, value = pending.pop()
            if isinstance(value, str):
                flat.append((key, value))
            elif value and isinstance(value, dict):
                pending += reversed([(f"{key}.{name}", inner) for name, inner in value.items()])
            elif value and isinstance(value, list):
                pending += reversed([(f"{key}[{at}]", inner) for at, inner in enumerate(value)])
            else:
                flat.append((key, msgspec.json.encode(value).decode()))
        return flat


class Step(msgspec.Struct, omit_defaults=True, gc=False):
    """Holds one step of a conversation, in the form that agyd shows."""

    index: int
    role: Role
    type: str
    time: str | None = None
    status: str | None = None
    text: str = ""
    thinking: str = ""
    calls: tuple[Call, ...] = ()
    tool: str | None = None  # The call that this step answers.
    sender: str | None = None
    exit_code: int | None = None
    failed: bool = False
    context_tokens: int | None = None
    shortened: tuple[str, ...] = ()  # Fields that agy cut when it wrote the short file.

    def size(self) -> int:
        """Return about how many bytes the step adds to the context."""
        values = [value for call in self.calls for _, value in call.flat_args()]
        return len("".join([self.text, self.thinking, *values]).encode())


def step_of(record: Record, file_name: str) -> Step:
    kind, text = record.type, record.content or ""
    step = Step(record.step_index, _role(record), kind, record.created_at, record.status)
    if kind == RESPONSE:
        step.text = text
        if record.input_tokens is not None:
            step.context_tokens = record.input_tokens + (record.cache_read_tokens or 0)
    elif kind == PROMPT:
        step.text = _inside("USER_REQUEST", text)
    elif kind in (MESSAGE, "EPHEMERAL_MESSAGE"):
        step.text = _inside(kind, text)
        if header := _MESSAGE.match(step.text):
            step.sender, step.text = header[1], step.text[header.end() :]
            if _SENT_BY_AGENT.fullmatch(step.sender):
                step.role = "subagent"
            elif task_end := _TASK_END.match(step.text):
                step.exit_code = _result(step.text[task_end.end() :])[1]
    elif kind == "CHECKPOINT":
        step.text = _CHECKPOINT_PREAMBLE.sub("", text)
    else:
        step.text, step.exit_code = _result(text)
    if record.source == FROM_HOOK and step.sender is None:
        step.sender = "a hook"
    if record.error and (error := str(record.error)) not in step.text:
        step.text = f"{error}\n{step.text}"
    if record.exit_code is not None:
        step.exit_code = record.exit_code
    if record.thinking:
        step.thinking = record.thinking
    if record.tool_calls:
        step.calls = tuple([Call(call.name, arguments(call, file_name)) for call in record.tool_calls])
    if record.truncated_fields:
        step.shortened = tuple(record.truncated_fields)
    step.failed = bool(step.exit_code) or record.status == "ERROR" or kind == "ERROR_MESSAGE"
    return step


def _role(record: Record) -> Role:
    kind = record.type
    if kind == RESPONSE:
        return "assistant"
    if record.source == FROM_HOOK:
        return "system"
    if kind == PROMPT:
        return "user"
    if kind in _SCAFFOLDING:
        return "reminder"
    if kind == "CHECKPOINT":
        return "checkpoint"
    if kind == "SUBAGENT_RESPONSE":
        return "subagent"
    if kind == MESSAGE or record.source == "SYSTEM":
        return "system"
    return "user" if record.source == "USER_EXPLICIT" else "tool"


def _inside(tag: str, text: str) -> str:
    """Return the text within the outermost `tag`. The words may quote it, and so does a message's preamble."""
    opening = f"<{tag}>"
    if not text.startswith(opening):
        if not text.startswith(("The following is a " + opening, "The following is an " + opening)):
            return text
        opening = "\n" + opening
    _, opened, rest = text.partition(opening)
    if not opened:
        return text
    words, closed, _ = rest.rpartition(f"</{tag}>")
    return (words if closed else rest).strip("\r\n")


def _result(text: str) -> tuple[str, int | None]:
    """Return a result's output and exit code. Only its head is trusted, since output can quote these phrases."""
    if times := _TIMES.match(text):
        text = text[times.end() :]
    exit_line = _EXIT.match(text)
    if not exit_line:
        return text, None
    output, indent = text[exit_line.end() :], exit_line[1]
    if indent:
        output = output.removeprefix(indent).replace("\n" + indent, "\n")
    return output, int(exit_line[2] or 0)
