"""Requests and replies about peers, messages and threads."""

from typing import Literal

import msgspec

from agyd.protocol.base import Number, Reply, Request, Seconds
from agyd.protocol.workers import LeftWorktree, Turn

Priority = Literal["now", "next", "later"]
Kind = Literal["worker", "agy", "claude", "codex", "agent-peer", "process"]


class Message(Reply, frozen=True):
    id: int
    at: float
    sender: str
    text: str
    recipient: str | None = None
    thread: str | None = None
    seq: int | None = None
    sender_cwd: str = ""
    priority: Priority = "next"
    reply_to: int | None = None
    door: str | None = None  # How it was handed to the recipient; None while it is unread.


class Mail(Reply, frozen=True):
    messages: list[Message]
    remaining: int = 0  # Unread, and left for the next call.
    not_shown: int = 0  # Thread posts passed over because they did not mention the reader.


class Receipt(Reply, frozen=True):
    id: int  # Of the turn if the text became a prompt, and otherwise of the message.
    to: str
    status: Literal["delivered", "written", "queued", "posted"]
    detail: str = ""  # By which door, or why it waits.
    turn: int | None = None
    seq: int | None = None
    note: str = ""
    answer: Message | Turn | None = None


class Peer(msgspec.Struct, frozen=True):
    name: str
    kind: Kind
    status: Literal["idle", "busy", "waiting", "offline"]
    alive: bool
    unread: int
    cwd: str
    pid: int | None
    conversation_id: str | None


class Peers(Reply, frozen=True):
    peers: list[Peer]
    unread_for_user: int = 0


class Listening(Reply, frozen=True):
    name: str
    kind: Kind
    unread: int
    note: str = ""


class Pruned(Reply, frozen=True):
    removed: list[str]
    kept_for_mail: list[str]
    worktrees: list[LeftWorktree] = []


class Cleared(Reply, frozen=True):
    count: int


class Left(Reply, frozen=True):
    thread: str
    name: str


class Listen(Request[Listening], frozen=True):
    name: str | None = None
    cwd: str | None = None
    codex_thread: str | None = None


class ListPeers(Request[Peers], frozen=True):
    cwd: str | None = None


class Prune(Request[Pruned], frozen=True):
    """Forget dead sessions with no unread mail, and clear the worktrees of stopped workers that hold nothing new."""

    discard: bool = False  # Clear the worktrees that hold work too.


class Send(Request[Receipt], frozen=True):
    """Answered once the text is in the ledger and synced or, with `await_reply`, once it is answered."""

    to: str
    text: str
    sender: str | None = None
    priority: Priority = "next"
    reply_to: Number | None = None
    await_reply: Seconds | None = None
    notify: bool = False


class Post(Request[Receipt], frozen=True):
    thread: str
    text: str
    sender: str | None = None


class Wait(Request[Mail], frozen=True):
    name: str | None = None
    timeout: Seconds = 0
    fit: Number = 0  # Take only what can be shown in this many bytes; 0 for no such limit.


class Inbox(Request[Mail], frozen=True):
    name: str | None = None
    limit: Number = 20
    id: Number | None = None


class ClearInbox(Request[Cleared], frozen=True):
    name: str | None = None


class ReadThread(Request[Mail], frozen=True):
    thread: str
    name: str | None = None
    timeout: Seconds = 0  # With a limit, the call is a peek that leaves the reader gated.
    follow: bool = False
    mention_only: bool = False
    match: str | None = None
    context: bool = False
    fit: Number = 0


class LeaveThread(Request[Left], frozen=True):
    thread: str
    name: str | None = None


class Logs(Request[Mail], frozen=True):
    last: Number | None = 20  # None for all.
    query: str | None = None
    session: str | None = None
    thread: str | None = None
    follow: bool = False
