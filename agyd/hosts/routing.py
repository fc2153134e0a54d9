"""This module decides which host answers a request.

One that names `w@box` goes to box, and one about everybody goes to every host.
"""

import contextlib
import os
import time
from collections.abc import Iterable
from typing import Any

import anyio
from msgspec.structs import replace

from agyd.core import sandbox
from agyd.core.calls import Call, MappedCall, Routes
from agyd.core.wakeups import Wakeup, Wakeups
from agyd.hosts.incoming_mail import IncomingMail
from agyd.hosts.link import ANSWER_TIME, Link
from agyd.hosts.local_services import HOSTS
from agyd.hosts.outgoing_mail import OutgoingMail
from agyd.hosts.rpc_client import RpcClient
from agyd.mesh.service import Mesh
from agyd.protocol import mesh as mesh_wire
from agyd.protocol import workers as wire
from agyd.protocol.base import Address, Reply, Request
from agyd.protocol.daemon import Overview, WatchTeam
from agyd.protocol.errors import AgydError, BadUsage


class Routing:
    """Sends each request to the hosts that it concerns, and merges their replies."""

    def __init__(
        self,
        wakeups: Wakeups,
        mesh: Mesh,
        local: Routes,
        link: Link,
        rpc_client: RpcClient,
        mail: OutgoingMail,
        incoming: IncomingMail,
    ) -> None:
        self._wakeups = wakeups
        self._mesh = mesh
        self._local = local
        self._link = link
        self._rpc_client = rpc_client
        self._mail = mail
        self._incoming = incoming
        self._last_listed: dict[str, list[mesh_wire.Peer]] = {}

    def routes(self) -> Routes:
        """Return a handler for each request. One with a `host_field` needs no line here, unless it is special."""
        routes = dict(self._local)
        for kind in self._local:
            if field := kind.access.host_field:
                routes[kind] = self._about_thread if field == "thread" else self._about_name
        return routes | {
            wire.Launch: self._launch,
            wire.WaitForTurn: self._wait_for_turns,
            wire.StopMany: self._stop_many,
            wire.ListWorkers: self._list_workers,
            mesh_wire.ListPeers: self._list_peers,
            mesh_wire.Send: self._send,
            mesh_wire.Post: self._post,
            WatchTeam: self._watch_team,
        }

    def _address(self, name: str | None) -> Address:
        return Address.of(self._mesh.directory.local(name or ""))

    async def _at(self, host: str, request: Request[Reply], call: Call) -> Any:
        """Have `host` answer the request, or this machine if `host` is empty."""
        if host:
            return await self._rpc_client.relay(host, request, call)
        return await self._local[type(request)](request, call)

    async def _about_name(self, request: Any, call: Call) -> Any:
        """Send the request to the host that its `host_field` names."""
        field = request.access.host_field
        name, host = self._address(getattr(request, field))
        return await self._at(host, replace(request, **{field: name}) if name else request, call)

    async def _launch(self, request: wire.Launch, call: Call) -> Any:
        """Launch a worker on any host. Others do not see the caller's variables, so AGYD_UNCONFINED becomes a flag."""
        if sandbox.is_switched_off(call.caller.env):
            request = replace(request, unconfined=True)
        return await self._about_name(request, call)

    async def _send(self, request: mesh_wire.Send, call: Call) -> Any:
        await self._link.look_for(self._address(request.to).host)
        return await self._at("", replace(request, to=self._mesh.directory.local(request.to)), call)

    async def _post(self, request: mesh_wire.Post, call: Call) -> Any:
        thread, host = self._address(request.thread)
        await self._link.look_for(host)
        return await (self._mail.post(request, call) if host else self._at("", replace(request, thread=thread), call))

    async def _about_thread(self, request: Any, call: Call) -> Any:
        """Read a thread on the host that holds it, and give another host's posts ids in this ledger."""
        thread, host = self._address(request.thread)
        if not host:
            return await self._at("", replace(request, thread=thread) if thread else request, call)
        directory, is_log = self._mesh.directory, isinstance(request, mesh_wire.Logs)
        reader = call.session if is_log else directory.reader_name(call.caller, request.name)
        directory.check_open(f"{thread}@{host}", reader)
        directory.ensure(reader, call.caller.cwd)
        shown: list[int] = []

        async def with_our_ids(reply: mesh_wire.Mail) -> mesh_wire.Mail:
            copies = [self._incoming.copy_of(replace(post, thread=f"{thread}@{host}")) for post in reply.messages]
            shown[:] = (post.id for post in copies)
            return replace(reply, messages=copies)

        request = replace(request, thread=thread, **({} if is_log else {"name": None}))
        with contextlib.nullcontext() if is_log else directory.while_session_lasts(reader):
            reply = await self._at(host, request, MappedCall.of(call, with_our_ids, identify=lambda _: reader))
        if not is_log:
            self._mesh.delivery.mailboxes.mark_read(reader, shown, "thread")
        return reply

    def _by_host(self, names: Iterable[str]) -> dict[str, list[str]]:
        found: dict[str, list[str]] = {}
        for name, host in (self._address(each.strip()) for each in names):
            found.setdefault(host, []).append(name)
        return found or {"": []}

    async def _wait_for_turns(self, request: wire.WaitForTurn, call: Call) -> wire.Turns:
        groups = self._by_host(request.names.split(",") if isinstance(request.names, str) else request.names)
        if request.turn is not None and len(groups) > 1:
            raise BadUsage("give one worker's name with --turn, or one or more without it.")
        turns: list[wire.Turn] = []

        async def wait_on(host: str) -> None:
            turns.extend((await self._at(host, replace(request, names=groups[host]), call)).turns)
            if request.any and any(turn.ended for turn in turns):
                tasks.cancel_scope.cancel()

        async with anyio.create_task_group() as tasks:
            for host in groups:
                tasks.start_soon(wait_on, host)
        return wire.Turns(sorted(turns, key=lambda turn: (not turn.ended, turn.ended_at or 0)))

    async def _stop_many(self, request: wire.StopMany, call: Call) -> wire.Stopped:
        """Stop workers host by host. `all` means this machine's."""
        stopped: list[wire.Released] = []
        for host, names in self._by_host(request.names).items():
            try:
                stopped += (await self._at(host, replace(request, names=names), call)).workers
            except AgydError as error:
                so_far = f" Stopped before that: {', '.join(each.name for each in stopped)}." if stopped else ""
                raise type(error)(f"{error}{so_far}") from None
        return wire.Stopped(stopped)

    async def _from_all(self, request: Request[Reply], call: Call, hosts: Iterable[str]) -> dict[str, Any]:
        """Ask each host that is up, and return the replies by host.

        One that keeps the caller waiting counts as down until it speaks again.
        """
        replies = {}

        async def ask(host: str) -> None:
            with anyio.move_on_after(ANSWER_TIME) as waiting, contextlib.suppress(AgydError):
                replies[host] = await self._rpc_client.ask(host, request, call, retries=False)
            if waiting.cancelled_caught:
                self._link.mark(host, False)

        async with anyio.create_task_group() as tasks:
            for host in hosts:
                if self._link.is_up(host) is not False:
                    tasks.start_soon(ask, host)
        return dict(sorted(replies.items()))

    async def _list_workers(self, request: wire.ListWorkers, call: Call) -> wire.Workers:
        hosts = [host for host, known in self._link.hosts.items() if known.allows_workers is not False]
        theirs = await self._from_all(request, call, hosts)
        ours: wire.Workers = await self._at("", request, call)
        return replace(ours, workers=ours.workers + [each for reply in theirs.values() for each in reply.workers])

    async def _list_peers(self, request: mesh_wire.ListPeers, call: Call) -> mesh_wire.Peers:
        theirs = await self._from_all(request, call, self._link.hosts) if request.cwd is None else None
        ours: mesh_wire.Peers = await self._at("", request, call)
        if theirs is None:
            return ours
        everyone = ours.peers + self._remote_peers({host: reply.peers for host, reply in theirs.items()})
        return replace(ours, peers=sorted(everyone, key=lambda peer: not peer.alive))

    def _remote_peers(self, listed: dict[str, list[mesh_wire.Peer]]) -> list[mesh_wire.Peer]:
        """List other hosts' peers without their pids, which would be taken for this machine's.

        Those of a host that is down are as last seen, but offline.
        """
        self._last_listed |= listed
        return [
            replace(peer, pid=None, conversation_id=None)
            if host in listed
            else replace(peer, pid=None, conversation_id=None, alive=False, status="offline")
            for host in self._link.hosts
            for peer in self._last_listed.get(host, [])
        ]

    async def _watch_team(self, request: WatchTeam, call: Call) -> None:
        """Watch every host that is up, and send their overviews as one."""
        chosen, chosen_host = self._address(request.worker)
        views: dict[str, Overview] = {}
        watched: set[str] = set()

        async def watch(host: str, changed: Wakeup) -> None:
            async def keep(view: Overview) -> None:
                views[host] = view
                changed.notify()

            own = MappedCall.of(call, keep, id=os.urandom(16), began=time.monotonic())
            wanted = WatchTeam((chosen or None) if host == chosen_host else None)
            if not host:
                await self._at(host, wanted, own)
                return
            with contextlib.suppress(AgydError):
                await self._rpc_client.relay(host, wanted, own, retries=False)
            views.pop(host, None)
            changed.notify()
            if self._link.is_up(host):  # It has refused, and would again at once.
                await anyio.sleep(1)
            watched.remove(host)
            changed.notify()

        sent = None
        with self._wakeups.listen(HOSTS) as wakeup:
            async with anyio.create_task_group() as tasks:
                while True:
                    for host in {"", *filter(self._link.is_up, self._link.hosts)} - watched:
                        watched.add(host)
                        tasks.start_soon(watch, host, wakeup)
                    await wakeup.wait()
                    if "" in views and (view := self._merged(views)) != sent:
                        await call.emit(sent := view)

    def _merged(self, views: dict[str, Overview]) -> Overview:
        ours, theirs = views[""], {host: views[host] for host in sorted(views) if host}
        everyone = [ours, *theirs.values()]
        return replace(
            ours,
            workers=[worker for view in everyone for worker in view.workers],
            peers=ours.peers + self._remote_peers({host: view.peers for host, view in theirs.items()}),
            turn=next((view.turn for view in everyone if view.turn), None),
            totals=sum((view.totals for view in theirs.values()), ours.totals),
        )
