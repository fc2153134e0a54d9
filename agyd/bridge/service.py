"""Puts the bridge's parts together, and runs the tasks that keep both sides in step."""

import contextlib
import logging
import math
import os
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TypeVar

import anyio
import anyio.abc

from agyd.bridge.claude_mail import WRITTEN, ClaudeMail
from agyd.bridge.codex_door import CodexDoor
from agyd.bridge.codex_sessions import CodexSessions
from agyd.bridge.endpoints import PeerEndpoints
from agyd.bridge.folders import Folders
from agyd.bridge.foreign_peers import ForeignPeers
from agyd.bridge.inbound import Inbound
from agyd.bridge.inboxes import Inboxes
from agyd.bridge.registry import Registry
from agyd.bridge.shared_threads import UNSHARED, SharedThreads
from agyd.bridge.socket_door import SocketDoor
from agyd.core.backoff import Backoff
from agyd.core.calls import Call
from agyd.core.folder_watch import notify_on_change
from agyd.core.wakeups import Wakeup, Wakeups
from agyd.ledger import Ledger
from agyd.mesh.direct import MESSAGES
from agyd.mesh.directory import IDENTITIES
from agyd.mesh.doors import Door
from agyd.mesh.service import Mesh
from agyd.protocol import mesh as wire
from agyd.protocol.errors import NotFound, StorageError

log = logging.getLogger(__name__)

Q = TypeVar("Q")
R = TypeVar("R")
Handler = Callable[[Q, Call], Awaitable[R]]
Job = Callable[[], Awaitable[None]]

# A job starts a moment after a change, so that the mesh's own work goes first, and then rests while more pile up.
# It rests longer the longer it took, so that a flood of mail is copied in few, large batches.
_DELAY = 0.02
_SHORTEST_REST, _LONGEST_REST, _REST_FOR_WORK = 0.05, 1, 20
_FIRST_RETRY, _LAST_RETRY = 1, 60
_READ = "read the other products' sessions"
_PUBLISH = "make sessions reachable by other products"
_WATCH = "watch Codex's threads"
_FOLLOW = "follow Codex's threads"
_COPY = "copy mail to agent-peer's log"


class Bridge:
    """Joins the mesh to agent-peer, Claude Code and Codex. A job that fails is reported and tried again."""

    def __init__(self, ledger: Ledger, wakeups: Wakeups, mesh: Mesh, tasks: anyio.abc.TaskGroup) -> None:
        self._wakeups = wakeups
        self._mesh = mesh
        self._tasks = tasks
        self._problems: dict[str, str] = {}
        self._codex = CodexSessions(ledger, wakeups, mesh.directory, mesh.delivery)
        self._folders = paths = Folders.of(os.environ)
        self._foreign_peers = foreign_peers = ForeignPeers(ledger, mesh.directory, mesh.delivery, Registry(paths))
        self._inboxes = Inboxes(ledger, paths)
        self._claude_mail = claude_mail = ClaudeMail(
            ledger, wakeups, mesh, foreign_peers, paths.claude / "projects", tasks
        )
        self.threads = threads = SharedThreads(ledger, wakeups, mesh, foreign_peers, paths)
        inbound = Inbound(ledger, wakeups, mesh, foreign_peers, claude_mail, paths, threads.take_push)
        self._endpoints = endpoints = PeerEndpoints(
            ledger, wakeups, mesh.directory, foreign_peers, paths, inbound.serve, tasks
        )
        self.doors: list[Door] = [
            CodexDoor(mesh.delivery.mailboxes, endpoints),
            SocketDoor(ledger, mesh.delivery.mailboxes, foreign_peers, endpoints, claude_mail, threads.push_text),
        ]

    def start(self) -> None:
        paths, start = self._folders, self._tasks.start_soon
        with contextlib.suppress(StorageError):  # The first refresh meets it again, and reports it.
            self._endpoints.remove_leftovers()
            self._foreign_peers.begin()
        start(self._attempt, "remove an earlier daemon's records", self._remove_own_records)
        start(self._on_change, _READ, self._refresh_peers, [paths.sessions, paths.claude_sessions])
        start(self._on_change, "read agent-peer's threads", self.threads.read_all, [paths.agent_peer / "threads"])
        start(self._on_wakeup, _PUBLISH, self._endpoints.reconcile, IDENTITIES)
        start(self._on_wakeup, _WATCH, self._watch_codex, IDENTITIES)
        start(self._on_wakeup, _COPY, self._inboxes.copy, MESSAGES)
        start(self._on_wakeup, "copy posts to agent-peer's threads", self.threads.write_all, UNSHARED)
        start(self._on_change, "watch for agent-peer", self._share_if_in_use, [paths.agent_peer])
        start(self._on_wakeup, "read Claude Code's transcripts", self._claude_mail.check, WRITTEN, IDENTITIES)

    async def stop(self) -> None:
        await self._endpoints.drain()
        await self._attempt(_COPY, self._inboxes.copy)

    def problems(self) -> list[str]:
        return list(self._problems.values())

    def refresh_before(self, handler: Handler[Q, R]) -> Handler[Q, R]:
        """Wrap the handler of a request about who is here, so that it knows of a session that has only just started."""

        async def handle(request: Q, call: Call) -> R:
            if isinstance(request, wire.Send) and not self._foreign_peers.may_be_back(request.to):
                with contextlib.suppress(NotFound):  # Mail for a name that is known waits for no look-up.
                    return await handler(request, call)
            await self._attempt(_READ, self._refresh_peers)
            return await handler(request, call)

        return handle

    def publish_after(self, handler: Handler[Q, R]) -> Handler[Q, R]:
        """Wrap a handler that makes or ends an identity, so that other products see that by the time it returns."""

        async def handle(request: Q, call: Call) -> R:
            reply = await self.refresh_before(handler)(request, call)
            await self._attempt(_WATCH, self._watch_codex)  # Only a live Codex shows where it keeps its threads.
            await self._attempt(_PUBLISH, self._endpoints.reconcile)
            return reply

        return handle

    async def prune(self, request: wire.Prune, call: Call) -> wire.Pruned:
        records = await self._foreign_peers.prune(own_only=False)
        pruned = await self.publish_after(self._mesh.prune)(request, call)
        removed = {*pruned.removed, *(name for name in records if self._mesh.directory.named(name) is None)}
        return wire.Pruned(sorted(removed), pruned.kept_for_mail)

    async def _remove_own_records(self) -> None:
        await self._foreign_peers.prune(own_only=True)

    async def _refresh_peers(self) -> None:
        before = self._foreign_peers.claude_sockets
        await self._foreign_peers.refresh()
        if self._foreign_peers.claude_sockets != before:
            self._wakeups.notify(IDENTITIES)

    async def _share_if_in_use(self) -> None:
        """Have the posts so far copied once agent-peer is first used."""
        if self._folders.is_agent_peer_in_use():
            self._wakeups.notify(UNSHARED)

    async def _watch_codex(self) -> None:
        for folder in self._codex.new_folders():
            self._tasks.start_soon(self._on_change, _FOLLOW, self._codex.find_resumed, [folder], True)
        self._codex.pass_on_changes()

    async def _on_change(self, what: str, job: Job, folders: list[Path], opens: bool = False) -> None:
        wakeup = Wakeup()
        self._tasks.start_soon(notify_on_change, list(map(str, folders)), wakeup, opens)
        await self._repeat(what, job, wakeup)

    async def _on_wakeup(self, what: str, job: Job, *topics: str) -> None:
        with self._wakeups.listen(*topics) as wakeup:
            await self._repeat(what, job, wakeup)

    async def _repeat(self, what: str, job: Job, wakeup: Wakeup) -> None:
        backoff = Backoff(_FIRST_RETRY, _LAST_RETRY)
        while True:
            began = anyio.current_time()
            if await self._attempt(what, job):
                patience = math.inf
                backoff.reset()
            else:
                patience = backoff.failed()
            rest = (anyio.current_time() - began) * _REST_FOR_WORK
            await anyio.sleep(min(max(rest, _SHORTEST_REST), _LONGEST_REST))
            await wakeup.wait(patience)
            await anyio.sleep(_DELAY)

    async def _attempt(self, what: str, job: Job) -> bool:
        """Run a job, and return whether it worked. Whatever goes wrong out here, the mesh itself goes on."""
        try:
            await job()
        except Exception as error:
            problem = f"cannot {what}: {error}. agyd keeps trying; `bridge = false` under [mesh] stops it."
            if what not in self._problems:
                log.warning("%s", problem, exc_info=not isinstance(error, OSError | StorageError))
            self._problems[what] = problem
            return False
        self._problems.pop(what, None)
        return True
