"""Keeps each thread in the ledger in step with its file in agent-peer's folder, once agent-peer is in use.

A post of agyd's is noted as unshared when it is stored, and is then appended to the file: under one hold of the
file's lock, which gives both sides one order, or else later. Only reading the file changes the ledger: a line is
either such a post, which is then shared, or a foreign one to store. So a crash between any two steps repeats
nothing. The two sides number a thread separately.
"""

import contextlib
import os
import time
from collections import defaultdict
from collections.abc import Callable

import anyio
import msgspec

from agyd.bridge import agent_peer, names
from agyd.bridge.folders import Folders
from agyd.bridge.foreign_peers import ForeignPeers
from agyd.bridge.thread_files import Line, Presence, ReadPosition, ThreadFiles, pushed_to
from agyd.core import message_text
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.directory import Identity
from agyd.mesh.mailboxes import one_batch
from agyd.mesh.mentions import mentions_in
from agyd.mesh.service import Mesh
from agyd.protocol.base import USER, is_safe_name
from agyd.protocol.errors import StorageError
from agyd.protocol.mesh import Message

UNSHARED = "unshared"  # The wake-up topic for something to write to a thread's files.

_WAKES_FOR = 86_400
_CODEX_GAP = 60
_TURN_PATIENCE = 1
_BATCH_CHARACTERS = 50_000
_POSTS = "SELECT m.* FROM shared_posts s JOIN messages m ON id = message WHERE s.thread = ? AND s.line IS ?"


class SharedThreads:
    """Copies posts, presence and cursors to and from agent-peer's thread files. It is the threads' `Mirror`."""

    def __init__(
        self, ledger: Ledger, wakeups: Wakeups, mesh: Mesh, foreign_peers: ForeignPeers, paths: Folders
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._mesh = mesh
        self._foreign_peers = foreign_peers
        self._folders = paths
        self._root = paths.agent_peer
        self._began = time.time()
        self._since: float = ledger.value("SELECT since FROM sharing")
        self._reading: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._writing: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._stuck: set[str] = set()  # The last try at these failed, so no post waits for another.
        self._changed: set[str] = set(ledger.column("SELECT DISTINCT thread FROM shared_posts WHERE line IS NULL"))
        self._codex_turns: dict[str, float] = {}
        self._presence: dict[str, dict[str, Presence]] = {}  # Of each thread, as of the last write to it.

    def changed(self, thread: str, post: int | None = None) -> None:
        if post is not None:
            self._ledger.insert("shared_posts", message=post, thread=thread)
            if not self._folders.is_agent_peer_in_use():  # Then it is not read back from a file.
                self._push_to_foreign(thread, post)
        self._changed.add(thread)
        self._wakeups.notify(UNSHARED)

    async def catch_up(self, thread: str, reader: str | None = None) -> None:
        files = ThreadFiles(self._root, thread)
        try:
            if files.size() != self._read_position(thread).position:
                await self._read(thread)
        except (OSError, StorageError):
            return  # `read_all` reports it.
        if reader and (line := files.cursor(reader)):
            sql = "SELECT seq FROM shared_posts s JOIN messages ON id = message WHERE s.thread = ? AND line <= ?"
            if self._ledger.value("SELECT 1 FROM members WHERE thread = ? AND name = ?", thread, reader) is None:
                seq = self._ledger.value(f"{sql} ORDER BY line DESC LIMIT 1", thread, line)
                self._mesh.threads.enrol(thread, reader, cursor=seq or 0)

    async def in_turn(self, thread: str, store: Callable[[], object]) -> None:
        await self.catch_up(thread)
        if thread not in self._stuck and self._folders.is_agent_peer_in_use():
            with anyio.move_on_after(_TURN_PATIENCE), contextlib.suppress(OSError, StorageError):
                await self._append(thread, store)  # `write_all` tries again, and reports it.

    def _read_position(self, thread: str) -> ReadPosition:
        return self._ledger.one(ReadPosition, "SELECT * FROM shared_threads WHERE thread = ?", thread) or ReadPosition()

    async def read_all(self) -> None:
        def sizes() -> dict[str, int]:
            threads = (path.stem for path in self._root.glob("threads/*.jsonl") if is_safe_name(path.stem))
            return {thread: ThreadFiles(self._root, thread).size() for thread in threads}

        failure = None
        for thread, size in (await in_thread(sizes)).items():
            try:
                if size != self._read_position(thread).position:
                    await self._read(thread)
            except OSError as error:
                failure = error
        if failure:
            raise failure

    async def _read(self, thread: str) -> None:
        async with self._reading[thread]:
            place = self._read_position(thread)
            while (page := await in_thread(ThreadFiles(self._root, thread).read, place))[1] != place:
                lines, place = page
                with self._ledger.transaction():
                    for line in lines:
                        self._take(thread, line)
                    sql = "INSERT OR REPLACE INTO shared_threads VALUES (?, ?, ?, ?)"
                    self._ledger.write(sql, thread, *msgspec.structs.astuple(place))

    def _take(self, thread: str, line: Line) -> None:
        if line.type == "event" or not line.content.strip():
            return
        if own := self._ledger.one(Message, f"{_POSTS} AND id = ? AND at = ?", thread, None, line.agyd_id, line.ts):
            self._ledger.write("UPDATE shared_posts SET line = ? WHERE message = ?", line.seq, own.id)
            self._push_to_foreign(thread, own.id)
            return
        if self._ledger.one(Message, f"{_POSTS} AND at = ?", thread, line.seq, line.ts):
            return  # The file is being read a second time.
        is_news = line.ts >= max(self._since, time.time() - _WAKES_FOR)
        sender = self._foreign_peers.sender(line.sender)
        id = self._mesh.threads.store(thread, sender, line.content, line.ts, wake=is_news).id
        self._ledger.insert("shared_posts", message=id, thread=thread, line=line.seq)

    def _push_to_foreign(self, thread: str, id: int) -> None:
        """Push one of agyd's posts to the other products' sessions that it calls, unless it is old by now."""
        if not self._foreign_peers.live:
            return
        post = self._ledger.one(Message, "SELECT * FROM messages WHERE id = ? AND at > ?", id, time.time() - _WAKES_FOR)
        if post and (targets := self._foreign_targets(thread, post)):
            self._mesh.threads.push_too(post, thread, targets)

    def _foreign_targets(self, thread: str, post: Message) -> dict[str, float]:
        """Return the other products' sessions that a post is pushed to, each with the time.

        In agent-peer the poster does the pushing, so for agyd's posts agyd does.
        """
        mentions, now, targets = mentions_in(post.text), time.time(), {}
        present = {name.lower(): member for name, member in self._presence.get(thread, {}).items()}
        for name, entry in self._foreign_peers.live.items():
            called = entry.record.name or name
            member = present.get(called.lower())
            wanted = pushed_to(called, member, mentions, now) or pushed_to(name, member, mentions, now)
            if wanted and name != post.sender.lower() and not (member and member.is_reading):
                is_chatter = post.sender != USER and not (mentions.include(name) or mentions.include(called))
                targets[name] = self._codex_turn(name, now) if is_chatter and entry.record.kind == "codex" else 0
        return targets

    def _codex_turn(self, name: str, now: float) -> float:
        """Return when a Codex session may next be given such a post.

        Each push costs Codex a whole turn, so the posts that it merely follows are gathered.
        """
        if (last := self._codex_turns.get(name, 0)) <= now:
            self._codex_turns[name] = max(now, last + _CODEX_GAP)
        return self._codex_turns[name]

    async def write_all(self) -> None:
        """Write out every thread that has changed.

        One thread that cannot be written holds up no other, and is tried again.
        """
        if not self._folders.is_agent_peer_in_use():
            return
        failure = None
        threads, self._changed = self._changed, set()
        for thread in threads:
            try:
                await self._write(thread)
            except (OSError, StorageError) as error:
                self._changed.add(thread)
                failure = error
        if failure:
            raise failure

    async def _write(self, thread: str) -> None:
        await self.catch_up(thread)  # A long history is not read under the lock.
        await self._append(thread)
        while self._unshared(thread):
            await self._append(thread)
        for member in self._mesh.threads.members(thread):
            sql = "SELECT line FROM messages m JOIN shared_posts ON message = id WHERE m.thread = ? AND seq = ?"
            if line := self._ledger.value(sql, thread, member.cursor):
                await in_thread(ThreadFiles(self._root, thread).advance_cursor, member.name, line)

    def _unshared(self, thread: str) -> list[Message]:
        return one_batch(self._ledger.each(Message, f"{_POSTS} ORDER BY message", thread, None), _BATCH_CHARACTERS)

    async def _append(self, thread: str, store: Callable[[], object] | None = None) -> None:
        """Bring presence up to date, and add one batch of posts."""
        async with self._writing[thread]:
            try:
                has_presence = await self._exchange_presence(thread)
                if store or self._unshared(thread):
                    await self._append_under_lock(thread, store)
            except OSError:
                self._stuck.add(thread)
                raise
            (self._stuck.discard if has_presence else self._stuck.add)(thread)

    async def _exchange_presence(self, thread: str) -> bool:
        """Share who is in the thread. Return False if the lock is stuck, which must not hold up the posts."""
        # With a live pid in its entry nobody pushes to a member, and agyd does so as it reads the file.
        ours = {
            self._shown(each.name): Presence(os.getpid(), each.seen_at or self._began, not each.active)
            for each in self._mesh.threads.members(thread)
        }
        with contextlib.suppress(TimeoutError):
            exchange = ThreadFiles(self._root, thread).exchange_presence
            self._presence[thread] = await in_thread(exchange, ours)
            return True
        return False

    async def _append_under_lock(self, thread: str, store: Callable[[], object] | None) -> None:
        files = ThreadFiles(self._root, thread)
        with contextlib.ExitStack() as held:
            await in_thread(held.enter_context, files.turn())
            await self._read(thread)
            if store:
                store()
            if not (posts := self._unshared(thread)):
                return
            numbered = enumerate(posts, self._read_position(thread).last_seq + 1)
            lines = [Line(seq, post.at, self._shown(post.sender), post.text, agyd_id=post.id) for seq, post in numbered]
            await in_thread(files.append, lines)
        await self._read(thread)
        if self._line_of(posts[-1].id) is None:
            raise OSError(f"what was added to the file of thread {thread} cannot be read back")

    def _shown(self, name: str) -> str:
        return name if self._mesh.directory.named(name) else names.outward(name, None)

    def _line_of(self, post: int) -> int | None:
        line: int | None = self._ledger.value("SELECT line FROM shared_posts WHERE message = ?", post)
        return line

    def push_text(self, post: Message, to: Identity) -> str:
        """Return a pushed post in the words of the product through which its recipient takes part."""
        entry, line = self._presence.get(post.thread or "", {}).get(to.name), self._line_of(post.id)
        if line and (entry.pid != os.getpid() if entry else to.kind == "agent-peer"):
            return agent_peer.push_text(post, line, self._shown(post.sender))
        return message_text.letter(post)

    async def take_push(self, recipient: str, push: agent_peer.Push, text: str) -> bool:
        """Take a push from agent-peer, and wake its target unless the file already has.

        Return False if the text only looks like a push.
        """
        if not is_safe_name(push.thread):
            return False
        await self.catch_up(push.thread)
        post = self._ledger.one(Message, f"{_POSTS} ORDER BY message DESC", push.thread, push.seq)
        if post is None or post.text[:200] not in text:
            return False
        self._mesh.threads.push_too(post, push.thread, {recipient: 0})
        return True
