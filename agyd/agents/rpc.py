"""This module speaks JSON-RPC with one message to a line, as Codex and the Agent Client Protocol both do."""

import abc
import json
from collections import Counter
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from agyd.agents import json_lines
from agyd.agents.dialogue import Dialogue, Fact, PromptContext, Unknown, Write

Json = dict[str, Any]
Replier = Callable[[Json], Write]
T = TypeVar("T")

METHOD_NOT_FOUND, _INVALID_PARAMS, _INTERNAL_ERROR = -32601, -32602, -32603


class Shape(msgspec.Struct, rename="camel"):
    """Describes the part of a message that agyd reads. Anything else in the message is ignored."""


class Error(Shape):
    """Holds the error with which an agent refused a request."""

    code: int = 0
    message: str = ""
    data: Any = None

    @property
    def words(self) -> str:
        """Return the message with its cause, since the message alone may be only "Internal error"."""
        cause = self.data.get("details", self.data) if isinstance(self.data, dict) else self.data
        cause = cause if isinstance(cause, str) else json.dumps(cause) if cause else ""
        return ": ".join(filter(None, [self.message, cause]))[:2000] or f"error {self.code}"


class _Message(Shape):
    id: int | str | None = None
    method: str | None = None
    params: Any = None
    result: Any = None
    error: Any = None


_decoder = msgspec.json.Decoder(_Message)


def read(value: Any, shape: type[T]) -> T:
    """Convert part of a message to a shape, taking a null for a missing field. Raises msgspec.ValidationError."""
    return msgspec.convert(_without_nulls(value or {}), shape, strict=False)


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return [_without_nulls(each) for each in value] if isinstance(value, list) else value


def _encode(**fields: Any) -> bytes:
    return msgspec.json.encode({"jsonrpc": "2.0", **fields})


class RpcDialogue(Dialogue):
    """Sorts an agent's lines into results, errors, notifications and requests, for a subclass to handle.

    A request's id is made of the prompt's key and its method, so a dialogue knows its own answers with nothing stored.
    """

    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self._asked: Counter[int | str] = Counter()  # An agent may use an id again once it has been answered.

    def request(self, method: str, params: Json, *, subject: str = "") -> Write:
        """Return a request to send. Several of one method must each have a different `subject`."""
        id = f"{self.prompt_context.key}:{method}{f'@{subject}' if subject else ''}"
        return Write(id, _encode(id=id, method=method, params=params))

    def notification(self, method: str, params: Json) -> Write:
        return Write(f"{self.prompt_context.key}:{method}", _encode(method=method, params=params))

    def take(self, line: bytes) -> list[Fact]:
        try:
            message = json_lines.decode(_decoder, line)
            if message.method is None:
                return self._take_answer(message, line)
            if message.id is None:
                return self.on_notification(message.method, message.params)
        except (ValueError, RecursionError):
            return [_unknown(line)]
        return self._serve(message.id, message.method, message.params, line)

    def _take_answer(self, message: _Message, line: bytes) -> list[Fact]:
        if message.id is None:
            return [_unknown(line)]
        key, _, method = str(message.id).partition("@")[0].rpartition(":")
        if not key or key != self.prompt_context.key:
            return []
        try:
            if message.error is not None:
                return self.on_error(method, read(message.error, Error))
            return self.on_result(method, message.result)
        except msgspec.ValidationError as flaw:  # No other answer will come, so the turn must not wait for one.
            said = line.decode(errors="replace")[:800]
            return self.on_error(method, Error(_INTERNAL_ERROR, f"agyd cannot read the answer ({flaw})", said))

    def _serve(self, id: int | str, method: str, params: Any, line: bytes) -> list[Fact]:
        """Answer a request of the agent's, if only with an error, because it would otherwise wait for ever."""
        self._asked[id] += 1
        key = f"{self.prompt_context.key}:answer:{json.dumps(id)}:{self._asked[id]}"
        try:
            if meant := self.on_request(method, params, lambda result: Write(key, _encode(id=id, result=result))):
                return meant
            error = {"code": METHOD_NOT_FOUND, "message": f"agyd does not offer {method}"}
        except msgspec.ValidationError as flaw:
            error = {"code": _INVALID_PARAMS, "message": str(flaw)}
        return [Write(key, _encode(id=id, error=error)), _unknown(line)]

    @abc.abstractmethod
    def on_result(self, method: str, result: Any) -> list[Fact]:
        """Handle the result of one of this dialogue's requests."""

    @abc.abstractmethod
    def on_error(self, method: str, error: Error) -> list[Fact]: ...

    @abc.abstractmethod
    def on_notification(self, method: str, params: Any) -> list[Fact]: ...

    @abc.abstractmethod
    def on_request(self, method: str, params: Any, reply: Replier) -> list[Fact]:
        """Handle a request of the agent's. Return nothing if agyd does not offer that method."""


def _unknown(line: bytes) -> Unknown:
    return Unknown(line.decode(errors="replace"))
