"""These requests are about the daemon itself, and about all of its jobs together."""

import msgspec

from agyd.protocol.base import Access, Reply, Request
from agyd.protocol.board import Board
from agyd.protocol.governor import Decision
from agyd.protocol.mesh import Message, Peer
from agyd.protocol.workers import Totals, Turn, Worker


class DaemonInfo(Reply, frozen=True):
    """Describes the running daemon."""

    pid: int
    version: str
    started_at: float
    socket: str
    ledger: str
    log: str | None  # None when the log goes to stderr, as under systemd.
    workers: int
    problems: list[str]
    ledger_backups: list[str] = []  # The copies that were made before upgrades, oldest first.


class Overview(Reply, frozen=True):
    """Holds all that `agyctl top` shows. Long texts are cut, and lists hold only the latest."""

    workers: list[Worker]
    peers: list[Peer]
    messages: list[Message]
    decisions: list[Decision]
    turn: Turn | None  # The chosen worker's running or latest turn.
    repositories: dict[str, str]  # By name, for the workers that have a worktree of one.
    unread_for_user: int
    totals: Totals = msgspec.field(default_factory=Totals)  # Of all turns, those of stopped workers too.
    boards: list[Board] = []  # The one that was run last, and others that are moving or need a person.


class WatchTeam(Request[Overview], frozen=True):
    """Send an overview at once, and again whenever anything changes. The call never ends."""

    worker: str | None = None

    access = Access(confined="no", other_hosts="yes")


class DescribeDaemon(Request[DaemonInfo], frozen=True):
    """Describe the running daemon, with its standing problems."""

    access = Access(confined="yes")
