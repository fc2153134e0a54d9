"""Declares what hosts say to each other, and its bounds. A frame never names its sender's host: the subject does."""

from typing import Annotated, Any, TypeVar

import msgspec
from msgspec import Meta, Raw

from agyd import __version__
from agyd.protocol.base import MAX_MESSAGE_BYTES, SAFE_NAME, Number
from agyd.protocol.errors import BadInput, ProtocolError
from agyd.protocol.hub import HOST_NAME
from agyd.protocol.mesh import Priority
from agyd.text import one_line

PROTOCOL = 1
MAX_FRAME = 1536 * 1024  # The longest message fits, and the server's limit is 2 MB.
MAX_ENTRIES = 256
MAX_HEARD = 64

T = TypeVar("T")
Key = Annotated[bytes, Meta(min_length=8, max_length=32)]
MachineId = Annotated[bytes, Meta(max_length=32)]
Name = Annotated[str, Meta(pattern=rf"^{SAFE_NAME}\Z")]
HostName = Annotated[str, Meta(pattern=rf"^{HOST_NAME}\Z")]
Address = Annotated[str, Meta(pattern=rf"^{SAFE_NAME}@{HOST_NAME}\Z")]
Text = Annotated[str, Meta(max_length=MAX_MESSAGE_BYTES)]
Line = Annotated[str, Meta(max_length=4096)]


class _Tagged(msgspec.Struct, tag=True, frozen=True, omit_defaults=True):
    pass


# The items of an outbox.


class Letter(_Tagged, frozen=True):
    """Carries a direct message or a prompt."""

    key: Key
    sender: Name
    to: Name
    text: Text
    cwd: Line = ""
    priority: Priority = "next"
    reply_to: Key | None = None
    is_mail: bool = False  # Even to a worker, for which it would be a prompt.
    from_worker: bool = False
    notify: bool = False
    is_awaited: bool = False
    wakes: bool = True
    heard: Annotated[dict[Address, Number], Meta(max_length=MAX_HEARD)] = {}  # For the loop breaker.


class Posting(_Tagged, frozen=True):
    """Carries a post on its way to the host that keeps its thread."""

    key: Key
    sender: Name
    thread: Name
    text: Text
    cwd: Line = ""


class Pushed(_Tagged, frozen=True):
    """Carries a post on its way from that host, to someone whom it calls."""

    to: Name
    thread: Name
    seq: Number
    at: Annotated[float, Meta(ge=0, le=2**36)]
    sender: Address
    text: Text


class Fate(_Tagged, frozen=True):
    """Says what has become of a letter or a posting."""

    key: Key
    door: Line | None = None
    detail: Line = ""
    note: Line = ""
    patience: Annotated[float, Meta(ge=0, le=60)] = 0  # How soon a door may take it.
    turn: Number | None = None  # If it was a prompt.
    seq: Number | None = None  # If it was posted.
    error: Line | None = None  # The code of the error with which it has bounced.


Item = Letter | Posting | Pushed | Fate


# Frames that the hub stores until their host takes them.


class Taken(msgspec.Struct, array_like=True, frozen=True):
    """Confirms that all of a host's items through this number are safe in the sender's ledger."""

    epoch: Key
    through: Number
    gap_in: Number | None  # The round in which some have gone missing.


class Packet(_Tagged, frozen=True):
    """Carries a run of outbox items, and the confirmation that is owed the other way."""

    epoch: Key
    round: Number  # Of sending the outbox from its start.
    follows: Number  # The item that must have been taken before these; 0 for none.
    entries: Annotated[list[tuple[Number, Raw]], Meta(max_length=MAX_ENTRIES)]
    taken: Taken | None = None
    to: MachineId = b""  # Another machine that has since been given the host's name drops the packet.


class Members(_Tagged, frozen=True):
    """Lists the hosts that belong. Only the hub writes it."""

    hub: HostName
    hosts: Annotated[list[HostName], Meta(max_length=1000)]
    machine_ids: Annotated[dict[HostName, MachineId], Meta(max_length=1000)] = {}


# Frames that reach only a host that is connected.


class Hello(_Tagged, frozen=True):
    """Says that a host is up, and asks the other to say the same unless it is an answer."""

    allows_workers: bool
    is_answer: bool


class Goodbye(_Tagged, frozen=True):
    """Tells the hub that a host is leaving it."""


class Ask(_Tagged, frozen=True):
    """Starts one attempt at a call."""

    attempt: Key
    id: Key  # The same for each attempt at one call.
    caller: Name
    request: Raw
    elapsed_ms: Number
    bookmark: Number
    depth: Number  # The caller's, in a chain of launches.


class Part(_Tagged, frozen=True):
    """Carries more of the frames that a local client would have read.

    Without data, it says which part was sent last.
    """

    attempt: Key
    number: Number | None  # None if that attempt is not known.
    data: bytes = b""


class GoOn(_Tagged, frozen=True):
    """Says that the parts through this one have been handed over. The caller repeats it while it waits."""

    attempt: Key
    number: Number


class HangUp(_Tagged, frozen=True):
    """Ends an attempt whose caller no longer waits."""

    attempt: Key


Live = Hello | Goodbye | Ask | Part | GoOn | HangUp


class Envelope(msgspec.Struct, array_like=True, frozen=True):
    """Wraps every frame. It never changes, so that any two versions can name each other."""

    protocol: Number
    version: Annotated[str, Meta(max_length=64)]
    frame: Raw


def encode(frame: Packet | Members | Live) -> bytes:
    if len(data := msgspec.msgpack.encode((PROTOCOL, __version__, frame))) > MAX_FRAME:
        raise BadInput("the request is too long to go to another host. Keep its text under 1 MiB.")
    return data


def decode(data: bytes | Raw, decoder: msgspec.msgpack.Decoder[T]) -> T:
    if len(data) > MAX_FRAME:
        raise ProtocolError(f"a frame of {len(data):,} bytes is over the limit of {MAX_FRAME:,}.")
    try:
        return decoder.decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError) as error:
        raise ProtocolError(f"agyd {__version__} cannot read it: {one_line(str(error))}.") from None


def decoder(kind: Any) -> msgspec.msgpack.Decoder[Any]:
    return msgspec.msgpack.Decoder(kind)
