"""The ways in which mail is brought to a session that has not asked for it."""

from collections.abc import Callable
from typing import NamedTuple, Protocol

from agyd.mesh.directory import Identity
from agyd.protocol.mesh import Mail

# Doors that take mail without saying whether anyone has read it, and what a receipt says of them.
SOCKET, QUEUE = "socket", "codex queue"
UNCONFIRMED = {
    SOCKET: "its socket took it, which does not prove that it was read",
    QUEUE: "`codex queue` stored it, for when that thread is open and idle",
}
# The recipient may later replace such a door with one of these, followed by its reason.
HELD, REFUSED = "held: ", "not delivered: "


def turn_door(turn: int) -> str:
    return f"turn {turn}"


class ClaimedMail(NamedTuple):
    """Mail that no other door can take for now. It stays unread unless it is confirmed."""

    mail: Mail
    urgent: bool
    confirm: Callable[[str], None]  # Takes the door's name, for receipts and the log.


class Closed(NamedTuple):
    why: str
    until: float | None = None  # None if it will open on some event, after which `schedule_delivery` is called.


class DoorFailed(Exception):
    """The mail stays queued, and is tried again later."""


class Door(Protocol):
    def serves(self, peer: Identity) -> bool: ...

    def closed(self, peer: Identity, urgent: bool) -> Closed | None: ...

    async def deliver(self, peer: Identity, claimed: ClaimedMail) -> None:
        """Confirm the parcel, or raise DoorFailed."""
