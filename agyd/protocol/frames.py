"""This module has the frames on the control socket. Each is a 4-byte big-endian length, then one MessagePack array.

A client opens with `Command` (agyctl), `Hook` (the shim) or `Call` (the Python client). The first two are
answered with `Instruction`s, and a `Call` with `Item`s and an `End`. The first two elements of an opening
frame, `Instruction` and `End` never change shape, so that any two versions can tell that they differ.
"""

import enum
import functools
import operator
import os
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import msgspec

from agyd.protocol import base, board, daemon, governor, hub, mesh, planning, pulls, sites, workers
from agyd.protocol.errors import ProtocolError
from agyd.protocol.value_limits import fitted

VERSION = 1  # Of `Command` and `Hook`.
CALL_VERSION = 2  # A daemon refuses a field that it does not know, so a new field needs no new version.
MAX_CLIENT_FRAME = 4 * 1024 * 1024
MAX_DAEMON_FRAME = 256 * 1024 * 1024

T = TypeVar("T")
CallId = Annotated[bytes, msgspec.Meta(min_length=8, max_length=32)]


def _declared(kind: type) -> list[Any]:
    modules = (base, board, daemon, governor, hub, mesh, planning, pulls, sites, workers)
    values = (each for module in modules for each in vars(module).values())
    return list(dict.fromkeys(each for each in values if isinstance(each, type) and kind in each.__bases__))


REQUESTS: list[type[base.Request[base.Reply]]] = _declared(base.Request)

if TYPE_CHECKING:
    AnyRequest = base.Request[base.Reply]
    AnyReply = base.Reply
else:
    AnyRequest = functools.reduce(operator.or_, REQUESTS)
    AnyReply = functools.reduce(operator.or_, _declared(base.Reply))


class _Frame(msgspec.Struct, array_like=True, frozen=True):
    pass


class Greeting(_Frame, frozen=True):
    """Holds the first two elements of an opening frame, which every version of agyd can read."""

    tag: int
    version: int


class Command(_Frame, tag=1, frozen=True):
    """Opens a call from agyctl, with its command line for the daemon to parse."""

    version: int
    id: CallId
    argv: bytes  # Each argument ends in NUL.
    cwd: bytes
    env: bytes
    umask: int
    terminals: int  # Bit n is set if descriptor n is a terminal.
    elapsed_ms: int  # Since the first try, so that a retry keeps its deadline.
    bookmark: int  # The last one received, so that a retry does not repeat a stream.


class Hook(_Frame, tag=2, frozen=True):
    """Opens a call from the shim, with the payload of an agent's hook."""

    version: int
    event: bytes
    env: bytes
    payload: bytes


class Call(_Frame, tag=3, frozen=True):
    """Opens a call from the Python client, with a typed request."""

    version: int
    id: CallId
    request: AnyRequest
    cwd: bytes
    env: bytes
    umask: int
    conversation: str | None = None  # From an MCP call, whose server has no session's environment.
    elapsed_ms: int = 0
    bookmark: int = 0
    for_agent: bool = False  # The client only speaks for the agent that started it, as the MCP server does.


class Confirm(_Frame, tag=4, frozen=True):
    """Tells the daemon that everything received so far has been handed over."""


class Input(_Frame, tag=5, frozen=True):
    """Carries the file or stdin that the daemon asked agyctl for."""

    data: bytes


class Do(enum.IntEnum):
    """Lists what an `Instruction` can tell a thin client to do."""

    PRINT = 1
    PRINT_ERROR = 2
    CONFIRM = 3
    SEND_INPUT = 4  # From the file that `data` names, or else stdin.
    EXIT = 5
    RUN_LOCALLY = 6
    KEEP_WAITING = 7  # For agyctl, `data` is the call's time limit in milliseconds.
    BOOKMARK = 8
    PRINT_IF_INTERRUPTED = 9


class Instruction(_Frame, tag=6, frozen=True):
    """Tells a thin client to do one thing. All have one shape, so it needs no decoder; numbers are in decimal."""

    do: Do
    data: bytes = b""


class Item(_Frame, tag=7, frozen=True):
    """Carries one reply to the Python client."""

    reply: AnyReply
    interim: bool = False
    confirm: bool = False
    bookmark: int = 0


class End(_Frame, tag=8, frozen=True):
    """Ends a call from the Python client, with its error if it failed."""

    error: str | None = None  # The code of an AgydError.
    message: str = ""


_encoder = msgspec.msgpack.Encoder(enc_hook=os.fspath)  # A script may give a Path for a folder.
FromClient = Command | Hook | Call | Confirm | Input
from_client: msgspec.msgpack.Decoder[FromClient] = msgspec.msgpack.Decoder(FromClient)
from_daemon: msgspec.msgpack.Decoder[Item | End] = msgspec.msgpack.Decoder(Item | End)


def encode(frame: _Frame) -> bytes:
    """Return a frame's bytes, with their length in front."""
    try:
        body = _encoder.encode(frame)
    except OverflowError:
        if not isinstance(frame, Item):
            raise
        body = _encoder.encode(fitted(msgspec.to_builtins(frame)))  # A reply may quote whatever an agent sent.
    return len(body).to_bytes(4) + body


def decode(decoder: msgspec.msgpack.Decoder[T], body: bytes) -> T:
    """Decode a frame's body, or raise a `ProtocolError` that says what to do."""
    try:
        return decoder.decode(body)
    except msgspec.ValidationError as error:
        raise ProtocolError(
            f"a value was not understood: {error}. Correct it or, if agyd was upgraded, run `agyctl daemon restart`."
        ) from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"malformed frame: {error}. If agyd was upgraded, run `agyctl daemon restart`.") from None


class FrameBuffer:
    """Takes bytes as they come and gives back whole frames."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._bytes = bytearray()

    def __len__(self) -> int:
        return len(self._bytes)

    def feed(self, data: bytes) -> None:
        self._bytes += data

    def pop(self) -> bytes | None:
        if len(self._bytes) < 4:
            return None
        size = int.from_bytes(self._bytes[:4])
        if size > self._limit:
            raise ProtocolError(f"a frame of {size:,} bytes is over the limit of {self._limit:,}. Send less.")
        if len(self._bytes) < 4 + size:
            return None
        body = bytes(self._bytes[4 : 4 + size])
        del self._bytes[: 4 + size]
        return body
