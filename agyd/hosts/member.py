"""This module makes the machine one host of several, and decides what other hosts may ask of it."""

import contextlib
import logging
import os
from collections.abc import Awaitable, Callable

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.core.calls import Call, MappedCall, Routes, answer
from agyd.hosts import frames
from agyd.hosts.broker import Access
from agyd.hosts.files import Files
from agyd.hosts.incoming_mail import IncomingMail
from agyd.hosts.link import Link
from agyd.hosts.local_services import LocalServices
from agyd.hosts.outbox import Outbox
from agyd.hosts.outgoing_mail import OutgoingMail
from agyd.hosts.routing import Routing
from agyd.hosts.rpc_client import RpcClient
from agyd.hosts.rpc_server import RpcServer
from agyd.protocol import hub as wire
from agyd.protocol.base import Reply, Request
from agyd.protocol.daemon import Overview, WatchTeam
from agyd.protocol.errors import Conflict, StorageError
from agyd.protocol.workers import Launch

log = logging.getLogger(__name__)


class Member:
    """Builds the parts that talk to other hosts, and implements the link's `Listener` with them."""

    def __init__(self, services: LocalServices, link: Link, left: Callable[[str], None]) -> None:
        """Build the parts. From here on, the mesh takes mail for the hosts that were last known."""
        ledger, wakeups, mesh = services.ledger, services.wakeups, services.mesh
        self.link = link
        self._services = services
        self._left = left
        self._tasks = anyio.create_task_group()
        self._outbox = outbox = Outbox(ledger, wakeups, link, self._tasks)
        self.rpc_client = RpcClient(ledger, wakeups, link, outbox, mesh.workers.depth_of)
        self.files = Files(services.files, self.rpc_client)
        self.mail = OutgoingMail(ledger, wakeups, mesh, link, outbox, self.rpc_client)
        self._incoming = IncomingMail(ledger, wakeups, mesh, outbox, self.mail, services.accept)
        self._for_other_hosts: Routes = services.local | {
            wire.WritePiece: self.files.write_piece,
            wire.ReadPiece: self.files.read_piece,
        }
        self._rpc_server = RpcServer(link, self._serve, self._tasks)
        self.routes = Routing(wakeups, mesh, services.local, link, self.rpc_client, self.mail, self._incoming).routes()
        mesh.directory.join(link.here, set(link.hosts), allows_workers=link.allows_workers)

    async def run(self, run_link: Callable[[], Awaitable[None]]) -> None:
        with contextlib.closing(self.link):
            async with self._tasks:
                self._tasks.start_soon(self._incoming.report_deliveries)
                await run_link()

    def change(self, access: Access, allows_workers: bool) -> None:
        """Use new settings, and end other hosts' calls so that each is judged again."""
        self.link.change(access, allows_workers)
        self._services.mesh.directory.join(self.link.here, set(self.link.hosts), allows_workers=allows_workers)
        for host in self.link.hosts:  # Each asks again, and is judged anew.
            self._rpc_server.cut_off(host)

    def detach(self) -> None:
        """Make the mesh forget the other hosts."""
        mesh = self._services.mesh
        self.link.forget_hosts()
        mesh.directory.join("", set(), allows_workers=False)

    async def drained(self) -> None:
        """Wait until every host has confirmed all that is queued for it."""
        for host in self.link.hosts:
            await self._outbox.drained(host)

    def members_are(self, hosts: set[str], why_not: str = "{} is no longer a member of the hub") -> None:
        """Keep mail only for these hosts. Any other's goes back to its senders, with `why_not` as the reason."""
        with self._services.ledger.transaction():
            for host in self._outbox.hosts:
                if host not in hosts:
                    self._remove(host, why_not.format(host))
                elif self._outbox.is_replaced(host):
                    self._remove(host, f"{host} has been replaced by another machine of that name")
            for host in hosts:
                self._outbox.add_host(host)
        self._services.mesh.directory.join(self.link.here, hosts, allows_workers=self.link.allows_workers)

    def _remove(self, host: str, why: str) -> None:
        self.mail.give_up_on(host, why)
        self._outbox.remove_host(host)
        self._rpc_server.cut_off(host)

    def send_again(self, host: str) -> None:
        self._outbox.start_again(host)

    def heard(self, host: str, frame: frames.Live) -> None:
        match frame:
            case frames.Part():
                self.rpc_client.heard(host, frame)
            case frames.Ask() | frames.GoOn() | frames.HangUp():
                self._rpc_server.heard(host, frame)
            case frames.Goodbye():
                self._left(host)

    async def take(self, host: str, packet: frames.Packet) -> bool:
        try:
            return await self._outbox.take(host, packet, self._incoming.store)
        except StorageError as error:  # Its sender keeps it, and sends it again.
            log.warning("mail from %s cannot be taken: %s", host, error)
            return False

    async def describe_hosts(self) -> list[wire.Host]:
        if await self.link.connect_now():
            async with anyio.create_task_group() as asking:
                for host in self.link.hosts:
                    asking.start_soon(self.link.reach, host)
        return [
            wire.Host(host, bool(each.up), self._outbox.count(host), each.allows_workers, each.version, each.problem)
            for host, each in self.link.hosts.items()
        ]

    async def _serve(self, request: Request[Reply], call: Call) -> Reply | None:
        """Answer another host's request, if its `access` allows that."""
        kind, access = type(request), request.access
        self._services.ledger.check_not_lost()
        # What is open to every host shows one thread at a time. With none named, `Logs` would show private mail.
        is_about_everything = access.host_field and not getattr(request, access.host_field)
        if access.other_hosts == "no" or (access.other_hosts == "yes" and is_about_everything):
            raise Conflict(f"{kind.__name__} is not for other hosts. Run it on that machine.")
        if access.other_hosts != "yes" and not self.link.allows_workers:
            raise Conflict(self._services.mesh.directory.why_closed())
        if isinstance(request, WatchTeam):
            call = MappedCall.of(call, self._public_part)
        if isinstance(request, Launch):
            request = replace(request, cwd=os.path.expanduser(request.cwd))
        return await answer(self._for_other_hosts[kind], request, call)

    async def _public_part(self, view: Overview) -> Overview:
        """Return the part of an overview that other hosts may see.

        Mail, boards and the governor's decisions stay on their machine.
        """
        public = Overview([], view.peers, messages=[], decisions=[], turn=None, repositories={}, unread_for_user=0)
        if self.link.allows_workers:
            return replace(public, workers=view.workers, turn=view.turn, totals=view.totals)
        return public
