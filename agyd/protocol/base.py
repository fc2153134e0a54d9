"""This module holds what all requests and replies have in common, and the checks on names and text."""

import io
import re
from typing import Annotated, ClassVar, Generic, Literal, NamedTuple, Self, TypeVar, get_args

import msgspec

from agyd.protocol.errors import BadInput

USER = "user"  # A caller that belongs to no session: a person or a script.
DAEMON = "agyd"  # The sender of notices.
MAX_MESSAGE_BYTES = 1024 * 1024

Seconds = Annotated[float, msgspec.Meta(ge=0, le=10**9)]  # As a timeout, 0 means no limit.
Number = Annotated[int, msgspec.Meta(ge=0, le=2**62)]

SAFE_NAME = "[A-Za-z0-9][A-Za-z0-9_.-]{0,63}"
_SAFE_NAME = re.compile(SAFE_NAME)
_RESERVED = {USER, DAEMON, "all", "system"}


class Reply(msgspec.Struct, tag=str.lower, frozen=True):
    """What the daemon answers a request with. The class's name, in lower case, is its `type` in JSON."""


R = TypeVar("R", bound=Reply, covariant=True)


class Access(NamedTuple):
    """Says who may make a request besides the user, and how the request names another host.

    `confined` says whether a confined worker may make it. With "own_workers", it may do so only about workers that
    it launched. Choose "no" if the handler runs a program, or touches a path, that its caller chooses.

    `other_hosts` says whether another host may make it. "if_allowed" needs `--allow-workers` on this machine.
    "only" needs that too, and is for a request that no client on this machine can make.

    `host_field` is the field that names the worker, peer or thread that the request is about. If its value ends in
    `@HOST`, the request goes to that host.

    `command` is the agyctl command that takes that name as its first argument. Where another host's advice quotes
    the command, `@HOST` is added to the name.
    """

    confined: Literal["no", "own_workers", "yes"]
    other_hosts: Literal["no", "yes", "if_allowed", "only"] = "no"
    host_field: str = ""
    command: str = ""


class Request(msgspec.Struct, Generic[R], tag=True, frozen=True, forbid_unknown_fields=True, omit_defaults=True):
    """Something that the daemon is asked to do. `R` is the reply that ends it, and each subclass sets `access`.

    Defaults are not sent, so another host's older daemon refuses only what it cannot do.
    """

    access: ClassVar[Access] = Access(confined="no")


def reply_to(kind: type[Request[R]]) -> type[R]:
    """Return the class of the reply that ends a request of this kind."""
    reply: type[R] = get_args(kind.__orig_bases__[0])[0]  # type: ignore[attr-defined]
    return reply


def time_limit(request: Request[Reply]) -> float:
    """Return how many seconds the request may wait. It is 0 if there is no wait, or no limit to it."""
    return getattr(request, "timeout", 0) or getattr(request, "await_reply", 0) or 0


class Note(Reply, frozen=True):
    """A remark for a person to read."""

    text: str


class Address(NamedTuple):
    """A name, or a thread's id, and the host that it is on."""

    name: str
    host: str  # Empty for this machine.

    @classmethod
    def of(cls, text: str) -> Self:
        name, _, host = text.partition("@")
        return cls(name, host.lower()) if name and host else cls(text, "")

    def on(self, host: str) -> Self:
        """Return the address as another machine must write it, given the host on which it was written."""
        return self if self.host else self._replace(host=host)

    def __str__(self) -> str:
        return f"{self.name}@{self.host}" if self.host else self.name


def is_safe_name(name: str) -> bool:
    return _SAFE_NAME.fullmatch(name) is not None


def check_safe(name: str, what: str) -> str:
    """Return the name or thread id if it is safe in a file's name and in a command, or raise `BadInput`."""
    if not is_safe_name(name):
        raise BadInput(
            f"{name[:80]!r} cannot be a {what}. "
            "Use up to 64 ASCII letters, digits, '.', '_' and '-', beginning with a letter or digit."
        )
    return name


def check_name(name: str) -> str:
    """Return the name if a session may take it, or raise `BadInput`."""
    if check_safe(name, "name").lower() in _RESERVED:
        raise BadInput(f"the name {name!r} is reserved. Choose another.")
    if name.isdigit():
        raise BadInput(f"the name {name!r} would be taken for a pid. Add a letter.")
    return name


def decode_text(data: bytes, file: str | None, max_bytes: int = 2 * MAX_MESSAGE_BYTES) -> str:
    """Decode UTF-8 text from a file, or from stdin if `file` is None.

    A file reads the same however its editor ends lines. What a program pipes in is left exact.
    """
    source = file or "stdin"
    if len(data) > max_bytes:
        raise BadInput(f"{source} is over the limit of 1 MiB. Send a shorter text, which may name a file.")
    try:
        text = io.TextIOWrapper(io.BytesIO(data), "utf-8-sig", newline=None if file else "").read()
    except UnicodeDecodeError as error:
        raise BadInput(f"{source} is not UTF-8 text (at byte {error.start}). Save it as UTF-8.") from None
    if "\0" in text:
        raise BadInput(f"{source} contains NUL bytes, as binary and UTF-16 files do. Save it as UTF-8 text.")
    return text


def check_message(text: str) -> str:
    """Return the text if it is neither empty nor too long, or raise `BadInput`."""
    if not text.strip():
        raise BadInput("the message is empty. Give some text, `-` for stdin, or --file.")
    if len(text.encode()) > MAX_MESSAGE_BYTES:
        raise BadInput("the message is over the limit of 1 MiB. Put it in a file and send the path.")
    return text
