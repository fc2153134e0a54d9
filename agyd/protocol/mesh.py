"""These requests and replies are about peers, messages and threads."""

from typing import Literal

import msgspec

from agyd.protocol.base import Access, Number, Reply, Request, Seconds
from agyd.protocol.workers import LeftWorktree, Turn

Priority = Literal["now", "next", "later"]
Kind = Literal["worker", "agy", "claude", "codex", "agent-peer", "process"]


class Message(Reply, frozen=True):
    """Holds one direct message, or one post in a thread."""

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
    is_prompt: bool = False  # An answer from the worker's user or launcher, and no peer's word.


class Mail(Reply, frozen=True):
    """Holds a batch of messages or posts."""

    messages: list[Message]
    remaining: int = 0  # Unread, and left for the next call.
    not_shown: int = 0  # Thread posts passed over because they did not mention the reader.


class Receipt(Reply, frozen=True):
    """Says what became of a text that was sent."""

    id: int  # Of the turn if the text became a prompt, and otherwise of the message.
    to: str
    status: Literal["delivered", "written", "queued", "posted"]
    detail: str = ""  # By which door, or why it waits.
    turn: int | None = None
    seq: int | None = None
    note: str = ""
    answer: Message | Turn | None = None
    answers: int | None = None  # The worker's message that this prompt answers. `turn` may be running already.


class Peer(msgspec.Struct, frozen=True):
    """Describes one name on the mesh, and the session that holds it."""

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
    """Gives the name that the caller now has on the mesh."""

    name: str
    kind: Kind
    unread: int
    note: str = ""


class Pruned(Reply, frozen=True):
    """Lists what `Prune` removed and kept."""

    removed: list[str]
    kept_for_mail: list[str]
    worktrees: list[LeftWorktree] = []


class Cleared(Reply, frozen=True):
    count: int


class Left(Reply, frozen=True):
    thread: str
    name: str


class Listen(Request[Listening], frozen=True):
    """Put the calling process on the mesh as `name`, so that others can write to it. It returns at once.

    A name that a live session holds gets a suffix, so read yours from the reply. `cwd` is the folder that others
    see. With `codex_thread`, mail is queued in that Codex thread.
    """

    name: str | None = None
    cwd: str | None = None
    codex_thread: str | None = None

    access = Access(confined="yes")


class ListPeers(Request[Peers], frozen=True):
    """Everyone on the mesh, the live ones first. With `cwd`, only this machine's whose folder has that text."""

    cwd: str | None = None

    access = Access(confined="yes", other_hosts="yes")


class Prune(Request[Pruned], frozen=True):
    """Forget dead sessions with no unread mail, and clear the worktrees of stopped workers that hold nothing new."""

    discard: bool = False  # Clear the worktrees that hold work too.
    worker: str | None = None  # Only this stopped worker's worktree, and no session.

    access = Access(confined="no")


class Send(Request[Receipt], frozen=True):
    """Send `text` to a worker, a peer, a pid or `user`. It returns once the text is safe on disk.

    To a worker it is a prompt, or the answer to its question, and the receipt names the turn. With `sender` it is
    mail in that name. `reply_to` is the id of the message that it answers. With `await_reply` it waits that many
    seconds (0 for no limit) and the receipt holds the answer. With `notify` you get mail when the turn ends.
    Mail of priority `later` waits until the recipient's turns are over.
    """

    to: str
    text: str
    sender: str | None = None
    priority: Priority = "next"
    reply_to: Number | None = None
    await_reply: Seconds | None = None
    notify: bool = False

    access = Access(confined="yes", host_field="to", command="send")


class Post(Request[Receipt], frozen=True):
    """Add `text` to a thread, which its first post creates. `sender` posts under another name.

    It is pushed to those whom it calls with `@name` or `@all` or, if it names nobody, to whoever has called you.
    The receipt's `note` lists the names that reached nobody.
    """

    thread: str
    text: str
    sender: str | None = None

    access = Access(confined="yes", host_field="thread")


class Wait(Request[Mail], frozen=True):
    """Take your unread mail, or `name`'s, oldest first. With none, wait for some.

    It raises `TimedOut` after `timeout` seconds; 0 means no limit. What it returns counts as read.
    """

    name: str | None = None
    timeout: Seconds = 0
    fit: Number = 0  # Take only what can be shown in this many bytes; 0 for no such limit.

    access = Access(confined="yes")


class Inbox(Request[Mail], frozen=True):
    """The last `limit` messages to `name`, or to anyone, read or not; or the one with this `id`. It takes none."""

    name: str | None = None
    limit: Number = 20
    id: Number | None = None

    access = Access(confined="yes")


class ClearInbox(Request[Cleared], frozen=True):
    """Mark all of your mail, or `name`'s, as read, and hide it from `inbox`. `Logs` still has it."""

    name: str | None = None

    access = Access(confined="yes")


class ReadThread(Request[Mail], frozen=True):
    """Take the posts of a thread that you, or `name`, have not read. With none, wait for one.

    It raises `TimedOut` after `timeout` seconds; 0 means no limit. With `follow`, every later post is pushed to you
    as mail. With `mention_only` it returns only for a post that calls or answers you, or that the regular expression
    `match` finds; `context` then adds the posts in between.
    """

    thread: str
    name: str | None = None
    timeout: Seconds = 0  # With a limit, the call is a peek that leaves the reader gated.
    follow: bool = False
    mention_only: bool = False
    match: str | None = None
    context: bool = False
    fit: Number = 0

    access = Access(confined="yes", other_hosts="yes", host_field="thread")


class LeaveThread(Request[Left], frozen=True):
    """Stop following a thread. Posts that call you by name still reach you as mail."""

    thread: str
    name: str | None = None

    access = Access(confined="yes", other_hosts="yes", host_field="thread")


class Logs(Request[Mail], frozen=True):
    """The `last` messages and posts, oldest first, in pages. With `follow` it goes on as more come.

    `query` keeps those with that text, `session` those to or from that name, and `thread` that thread's posts.
    """

    last: Number | None = 20  # None for all.
    query: str | None = None
    session: str | None = None
    thread: str | None = None
    follow: bool = False

    access = Access(confined="yes", other_hosts="yes", host_field="thread")
