"""These requests and replies are about the hub, which joins several machines into one mesh."""

import re
from typing import Annotated, Literal

import msgspec

from agyd.protocol.base import Access, Number, Reply, Request
from agyd.protocol.errors import BadInput

HERE = "here"  # How a plan names the board's own machine.
HOST_NAME = "[a-z0-9][a-z0-9_-]{0,31}"


def check_host(name: str) -> str:
    """Return a host's name in lower case, or raise `BadInput`. It goes into NATS subjects, so `.` and `*` are out."""
    if not (name.isascii() and re.fullmatch(HOST_NAME, name.lower())) or name.lower() == HERE:
        raise BadInput(
            f"{name[:80]!r} cannot be a host's name. "
            f"Use up to 32 ASCII letters, digits, '_' and '-', beginning with a letter or digit, and not {HERE!r}."
        )
    return name.lower()


class Host(msgspec.Struct, frozen=True):
    name: str
    up: bool
    queued: int  # Messages, posts and receipts for it that it has not confirmed.
    allows_workers: bool | None = None  # None until it has been heard from, as is its version.
    version: str | None = None
    problem: str = ""


class HubStatus(Reply, frozen=True):
    role: Literal["none", "member", "hub"]
    host: str | None = None  # This machine's name.
    urls: list[str] = []
    connected: bool = False
    allows_workers: bool = False
    hosts: list[Host] = []  # The others.
    problem: str = ""  # Why it is not connected.
    note: str = ""


class Invitation(Reply, frozen=True):
    host: str
    token: str  # A lasting secret.
    note: str = ""


class ServerConfig(Reply, frozen=True):
    """What a NATS server of the user's own must include. It holds every member's password."""

    text: str


class StartHub(Request[HubStatus], frozen=True):
    """Make this machine the hub, as the host `name`. It runs nats-server at `listen`, by default on loopback.

    With `url` it uses a NATS server or cluster of your own, which `ca` names a certificate file for.
    With `allow_workers`, other hosts may launch and steer workers here.
    """

    name: str | None = None
    listen: str | None = None
    allow_workers: bool = False
    url: str | None = None
    ca: str | None = None
    replicas: Annotated[int, msgspec.Meta(ge=1, le=5)] | None = None

    access = Access(confined="no")


class InviteHost(Request[Invitation], frozen=True):
    """On the hub: add a host, and return its token. `url` is where that host finds the hub."""

    host: str
    url: str | None = None

    access = Access(confined="no")


class JoinHub(Request[HubStatus], frozen=True):
    """Join with an invitation's token. `url` replaces the address in it.

    With `allow_workers`, other hosts may launch and steer workers here.
    """

    token: str
    allow_workers: bool = False
    url: str | None = None

    access = Access(confined="no")


class DescribeHub(Request[HubStatus], frozen=True):
    """Which hosts are up, and what is queued for each."""

    access = Access(confined="yes")


class RevokeHost(Request[HubStatus], frozen=True):
    """On the hub: cut a host off. The mail that is queued for it goes back to its senders."""

    host: str

    access = Access(confined="no")


class LeaveHub(Request[HubStatus], frozen=True):
    """Give up this machine's membership. The mail that is queued for other hosts goes back to its senders."""

    access = Access(confined="no")


class StopHub(Request[HubStatus], frozen=True):
    """On the hub: stop its server. Members are kept, and mail waits until it is started again."""

    access = Access(confined="no")


class ReadServerConfig(Request[ServerConfig], frozen=True):
    """On the hub: the configuration for a NATS server of your own."""

    access = Access(confined="no")


# Between daemons only.


class Piece(Reply, frozen=True):
    path: str  # Of the whole file, on the host that holds it.
    data: bytes = b""


class WritePiece(Request[Piece], frozen=True):
    file: str
    offset: Number
    data: bytes

    access = Access(confined="no", other_hosts="only")


class ReadPiece(Request[Piece], frozen=True):
    file: str
    offset: Number

    access = Access(confined="no", other_hosts="only")
