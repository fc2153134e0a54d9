"""Makes agyd's sessions reachable by other products. Each gets an endpoint: a holder, a socket and a record."""

import contextlib
import dataclasses
import logging
import os
import secrets
import socket
import time
import uuid
from collections.abc import Callable, Coroutine
from pathlib import Path

import anyio
import anyio.abc

from agyd.bridge import folders, holders, names, registry
from agyd.bridge.folders import Folders
from agyd.bridge.foreign_peers import ForeignPeers
from agyd.bridge.registry import Listing, Publication
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeup, Wakeups
from agyd.ledger import Ledger, Reader
from agyd.mesh.directory import IDENTITIES, Directory, Identity
from agyd.protocol.base import USER, Address
from agyd.protocol.errors import StorageError
from agyd.system import os_api
from agyd.system.sockets import answers

log = logging.getLogger(__name__)

_LENT_FOR = 86_400
_MOST_LENT = 20
_LAST_FRAMES = 5  # Seconds for what has been sent to be stored, before the daemon stops.


@dataclasses.dataclass
class PeerEndpoint:
    """Holds the socket and the record by which other products reach one of agyd's names."""

    name: str  # Whose mail comes in here.
    listing: Listing
    holder: holders.Holder
    socket: Path
    token: str = dataclasses.field(default_factory=lambda: secrets.token_hex(16))
    changed: Wakeup = dataclasses.field(default_factory=Wakeup)
    scope: anyio.CancelScope = dataclasses.field(default_factory=anyio.CancelScope)
    closed: anyio.Event = dataclasses.field(default_factory=anyio.Event)


class PeerEndpoints:
    """Keeps an endpoint open for each live session, and for each other sender that may be answered."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        directory: Directory,
        foreign_peers: ForeignPeers,
        paths: Folders,
        serve: Callable[[PeerEndpoint, holders.PeerConnection], Coroutine[None, None, None]],
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._directory = directory
        self._foreign_peers = foreign_peers
        self._folders = paths
        self._serve = serve
        self._tasks = tasks
        self._lock = anyio.Lock()
        self._open: dict[str, PeerEndpoint] = {}  # By name in lower case.
        self._listeners: set[socket.socket] = set()
        self._connections: set[socket.socket] = set()
        self._connection_ended = Wakeup()

    async def of(self, sender: str) -> PeerEndpoint:
        """Return the sender's endpoint.

        A sender that is no live session of agyd's is given one for a day, so that it can be answered.
        """
        identity = self._directory.named(sender)
        name = sender.lower() if Address.of(sender).host else identity.name if identity else USER
        if identity is None or identity.address or not identity.alive:
            self._ledger.write("INSERT OR REPLACE INTO lent_fronts VALUES (?, ?)", name, time.time())
        if name.lower() not in self._open:
            await self.reconcile()
        if (endpoint := self._open.get(name.lower())) is None:
            raise ConnectionError(f"the holder for {name} has just ended")
        return endpoint

    async def reconcile(self) -> None:
        """Open, update and close endpoints until they match the directory."""
        async with self._lock:
            folder = folders.socket_folder(self._folders.sockets, self._foreign_peers.claude_sockets)
            wanted = await self._ledger.scan(self._wanted)
            for endpoint in list(self._open.values()):
                listing = wanted.get(endpoint.name)
                if listing is None or listing.name != endpoint.listing.name or endpoint.socket.parent != folder:
                    endpoint.scope.cancel()
                    await endpoint.closed.wait()
                elif listing != endpoint.listing:
                    endpoint.listing = listing
                    endpoint.changed.notify()
            for name, listing in wanted.items():
                if name.lower() not in self._open:
                    with anyio.CancelScope(shield=True):  # A client that leaves must not end an endpoint.
                        await self._tasks.start(self._run, name, listing, folder)

    def _wanted(self, reader: Reader) -> dict[str, Listing]:
        for_claude = self._folders.claude.is_dir()
        latest = "SELECT lower(name) FROM lent_fronts WHERE at > ? ORDER BY at DESC LIMIT ?"
        lent = reader.column(latest, time.time() - _LENT_FOR, _MOST_LENT)
        wanted = {
            name: Listing(names.outward(name, None), "process", "", False, None, None, for_claude)
            for name in lent
            if name == USER or Address.of(name).host
        }
        for each in reader.each(Identity, "SELECT * FROM identities"):
            if not each.address and each.alive:
                facts = each.kind, each.cwd, each.busy, each.pid, each.conversation
                wanted[each.name] = Listing(each.name, *facts, for_claude)
            elif each.name.lower() in lent:
                name = names.outward(each.name, each)
                wanted[each.name] = Listing(name, "process", each.cwd, False, None, None, for_claude)
        return wanted

    async def _run(self, name: str, listing: Listing, folder: Path, *, task_status: anyio.abc.TaskStatus[None]) -> None:
        if folders.make(folder).stat().st_uid != os.getuid():
            raise PermissionError(f"{folder} belongs to another user")
        folders.make(self._folders.sessions)
        async with holders.holder() as holder:
            pid = holder.process.pid
            endpoint = PeerEndpoint(name, listing, holder, folder / f"{pid}.sock")
            files = Publication(self._folders, self._ledger.path, holder.process, endpoint.socket, str(uuid.uuid4()))
            with contextlib.ExitStack() as undo:
                undo.callback(endpoint.closed.set)
                undo.callback(self._unbind, endpoint.socket)
                undo.callback(files.withdraw)
                listener = undo.enter_context(socket.socket(socket.AF_UNIX))
                self._ledger.write("INSERT OR IGNORE INTO bound_sockets VALUES (?)", str(endpoint.socket))
                await holder.listen(listener, endpoint.socket)
                await in_thread(files.write, listing, endpoint.token)
                self._open[name.lower()], self._directory.holders[pid] = endpoint, name
                self._listeners.add(listener)
                undo.callback(self._listeners.remove, listener)
                undo.callback(self._open.pop, name.lower())
                undo.callback(self._directory.holders.pop, pid)
                task_status.started()
                with endpoint.scope:
                    async with anyio.create_task_group() as parts:
                        parts.start_soon(self._accept, endpoint, listener)
                        parts.start_soon(_keep_current, endpoint, files)
                        await holder.ended()
                        log.warning("the holder for %s has ended, and is being replaced", name)
                        undo.callback(self._wakeups.notify, IDENTITIES)  # Any sooner, it would still count as open.
                        endpoint.scope.cancel()

    def _unbind(self, path: Path) -> None:
        registry.remove([path, *registry.keys_without_record(self._folders, path)])
        with contextlib.suppress(StorageError):  # The next daemon finds it gone.
            self._ledger.write("DELETE FROM bound_sockets WHERE path = ?", str(path))

    def remove_leftovers(self) -> None:
        """Remove the sockets of a daemon that was killed. Call it before any endpoint is opened."""
        for path in self._ledger.column("SELECT path FROM bound_sockets"):
            if not answers(Path(path)):  # Or its pid, and so its name, is another session's by now.
                self._unbind(Path(path))

    async def _accept(self, endpoint: PeerEndpoint, listener: socket.socket) -> None:
        while True:
            link = await endpoint.holder.accept(listener)
            self._connections.add(link.connection)
            self._tasks.start_soon(self._take_in, endpoint, link)

    async def _take_in(self, endpoint: PeerEndpoint, link: holders.PeerConnection) -> None:
        try:
            await self._serve(endpoint, link)
        finally:
            self._connections.remove(link.connection)
            self._connection_ended.notify()

    async def drain(self) -> None:
        """Refuse new connections, and read those that were made. Their senders take what they wrote for delivered."""
        with anyio.move_on_after(_LAST_FRAMES):
            async with anyio.create_task_group() as stopping:
                for endpoint in self._open.values():
                    stopping.start_soon(endpoint.holder.stop_listening, endpoint.socket)
            while self._connections or any(os_api.readable_within(each.fileno(), 0) for each in self._listeners):
                await self._connection_ended.wait()


async def _keep_current(endpoint: PeerEndpoint, files: Publication) -> None:
    while await endpoint.changed.wait():
        try:
            await in_thread(files.write, endpoint.listing, endpoint.token)
        except OSError as error:
            log.warning("the record of %s is out of date: %s", endpoint.name, error)
