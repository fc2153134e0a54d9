"""These are the tools for peers, mail and threads."""

import contextlib
from typing import Annotated

from msgspec import Meta

from agyctl.mcp.handing_over import MailPage
from agyctl.mcp.tool import MARKS_READ, READS, STEERS, Count, Seconds, Session, Tool, as_calls, bounded
from agyd.cli import show_mesh, show_workers
from agyd.cli.invocation import Screen
from agyd.core import message_text
from agyd.protocol import mesh as wire
from agyd.protocol.errors import Conflict, TimedOut
from agyd.text import one_line, plural

CALLS = message_text.Phrases(
    read_on="read_message(id={id}, offset={offset})",
    answer='send_mail(to="{sender}", replyTo={id})',
    post='post_to_thread(thread="{thread}")',
)
_CLOSING_BYTES = 300


class ListPeers(Tool):
    """The agents on this machine that can be messaged, and what each worker is doing."""

    effect = READS

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            peers, workers = await agyd.list_peers(), await agyd.list_workers()
        you = [f"You are {peer.name}." for peer in peers.peers if session.is_me(peer)]
        tables = show_mesh.peers(peers, Screen()).out, show_workers.listing(workers, Screen()).out
        return "\n\n".join(filter(None, [*you, *tables])) or "Nobody is here. Start a worker with launch_worker."


class SendMail(Tool):
    """Message a peer. To a worker it is a prompt that it may act on with full permissions; this does not wait.

    A worker asks a question with to="user" or to="launcher".
    """

    effect = STEERS
    to: str
    text: str
    reply_to: Annotated[Count, Meta(description="The id of the message that this answers.")] | None = None
    notify: Annotated[bool, Meta(description="Get mail when the worker's turn ends.")] = False

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            receipt = await agyd.send(self.to, self.text, reply_to=self.reply_to, notify=self.notify)
        if not receipt.turn:
            return _in_words(receipt)
        why = f": {one_line(receipt.detail, 400)}" if receipt.detail else ""
        wait = f'wait_for_turn(name="{receipt.to}", turn={receipt.turn})'
        return f"{receipt.to} turn {receipt.turn} is queued{why}. For its answer: {wait}"


class PostToThread(Tool):
    """Post in a shared thread, which its first post creates. @name or @all calls others to it."""

    effect = STEERS
    thread: str
    text: str

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            return _in_words(await agyd.post(self.thread, self.text))


class ReadMail(Tool):
    """Take your unread mail, oldest first, and mark it read. With a timeout, wait for some."""

    effect = MARKS_READ
    timeout: Seconds = 0

    async def run(self, session: Session) -> str:
        request = wire.Wait(timeout=bounded(self.timeout), fit=_room(session))
        return await _take(session, request, "message", "read_mail()")


class ReadThread(Tool):
    """Take a thread's unread posts, oldest first, and mark them read. With a timeout, wait for one."""

    effect = MARKS_READ
    thread: str
    timeout: Seconds = 0

    async def run(self, session: Session) -> str:
        request = wire.ReadThread(self.thread, timeout=bounded(self.timeout), fit=_room(session))
        return await _take(session, request, "post", f'read_thread(thread="{self.thread}")')


class ReadMessage(Tool):
    """One message or post by its id, from a character offset: the rest of one that was cut."""

    effect = READS
    id: Count
    offset: Count = 0

    async def run(self, session: Session) -> str:
        async with session.agyd() as agyd:
            [message] = (await agyd.inbox(id=self.id)).messages
        page = message_text.letter(message, _room(session), self.offset, CALLS)
        return f"{page}\n\n{message_text.disclaimer([message])}"


def _in_words(receipt: wire.Receipt) -> str:
    shown = show_mesh.receipt(receipt, Screen())
    return "\n".join(filter(None, [shown.out, as_calls(shown.err)]))


def _room(session: Session) -> int:
    return session.pages.size - _CLOSING_BYTES


async def _take(session: Session, request: wire.Wait | wire.ReadThread, noun: str, again: str) -> str:
    """Return one page of unread mail. The daemon marks only that much as read, once it has been written out."""
    if session.conversations.own != session.conversations.root:
        raise Conflict("a subagent has no mail, and would take its parent's. Ask the agent that started you.")
    async with contextlib.AsyncExitStack() as call:
        agyd = await call.enter_async_context(session.agyd())
        replies = await call.enter_async_context(contextlib.aclosing(agyd.stream(request)))
        try:
            mail = await anext(replies)
        except TimedOut:
            return f"No unread {noun}. To wait for one, call {again} with a timeout."
        more = f"({plural(mail.remaining, f'more {noun}')} remaining: {again})" if mail.remaining else ""
        page = message_text.bundle(mail.messages, more, room=request.fit, phrases=CALLS)
        return MailPage(page, replies, call.pop_all())
