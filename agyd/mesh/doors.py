"""Declares the doors: the ways in which mail is brought to a session that has not asked for it."""

import abc
from collections.abc import Callable
from typing import NamedTuple, Protocol

from agyd.mesh.directory import Identity
from agyd.protocol.mesh import Mail

# A delivery's door begins with one of these, followed by the reason, if its recipient has not taken it.
HELD, REFUSED = "held: ", "not delivered: "


def turn_door(turn: int) -> str:
    return f"turn {turn}"


def turn_of(door: str | None) -> int | None:
    """Return the turn that a door names, if it names one."""
    kind, _, turn = (door or "").partition(" ")
    return int(turn) if kind == "turn" and turn.isdigit() else None


class ClaimedMail(NamedTuple):
    """Holds mail that no other door can take for now. It stays unread unless it is confirmed."""

    mail: Mail
    urgent: bool
    confirm: Callable[[str], None]  # Takes the door's name, for receipts and the log.


class Closed(NamedTuple):
    """Says why a door cannot be used now, and when to try it again."""

    why: str
    until: float | None = None  # None if it will open on some event, after which `schedule_delivery` is called.


class DoorFailed(Exception):
    """Means that the mail stays queued, and is tried again later."""


class MailDoor(Protocol):
    """Carries the messages themselves to a session."""

    def serves(self, peer: Identity) -> bool: ...

    def closed(self, peer: Identity, urgent: bool) -> Closed | None: ...

    async def deliver(self, peer: Identity, claimed: ClaimedMail) -> None:
        """Hand the mail over and confirm it, or raise `DoorFailed`."""


class NoticeDoor(abc.ABC):
    """Wakes a session with a notice that it has mail, which the session then takes through a hook or `wait`.

    Such a door is a command's argument, which every local user can read. So it is never given a message's text.
    """

    @abc.abstractmethod
    def serves(self, peer: Identity) -> bool: ...

    @abc.abstractmethod
    def closed(self, peer: Identity, urgent: bool) -> Closed | None: ...

    @abc.abstractmethod
    async def announce(self, peer: Identity, notice: str) -> None:
        """Give the session the notice, or raise `DoorFailed`."""


Door = MailDoor | NoticeDoor
