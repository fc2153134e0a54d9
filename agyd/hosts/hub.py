"""Serves the `hub` commands, and runs this machine's membership for as long as it has one."""

import logging
import os
import secrets
import shutil
from typing import Literal

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.core.calls import Call
from agyd.core.paths import Paths
from agyd.core.threads import in_thread
from agyd.hosts import broker, membership, nats_server
from agyd.hosts.broker import Access
from agyd.hosts.link import Link
from agyd.hosts.local_services import LocalServices
from agyd.hosts.member import Member
from agyd.hosts.membership import Hub, Invitation, Membership
from agyd.hosts.outbox import known_hosts
from agyd.protocol import hub as wire
from agyd.protocol.errors import AgydError, BadInput, BadUsage, Conflict, HostUnreachable, NotFound
from agyd.text import did_you_mean

log = logging.getLogger(__name__)

_INSTALL = "Install it with `apt install nats-server`, or from https://nats.io/download."
_LAST_MAIL = 5  # Seconds for what is queued to get out, before leaving.
_RELOAD = "Put the output of `agyctl hub config` in your server's configuration, and reload it."


class HubService:
    """Changes this machine's membership, one command at a time, and runs its `Member` and, on the hub, the server."""

    def __init__(self, paths: Paths, services: LocalServices, tasks: anyio.abc.TaskGroup) -> None:
        self.member: Member | None = None
        self._paths = paths
        self._services = services
        self._tasks = tasks
        self._membership: Membership | None = None
        self._server: nats_server.Server | None = None
        self._damage = ""
        self._changing = anyio.Lock()
        self._setting_up = anyio.Lock()

    def recover(self) -> None:
        try:
            self._run(Membership.load(self._paths.membership))
        except BadInput as error:
            self._damage = str(error)

    def problems(self) -> list[str]:
        if not (self.member and self._membership):
            return [self._damage] if self._damage else []
        found = [self._problem(), *(each.problem for each in self.member.link.hosts.values())]
        is_meant = self._membership.hub is not None and self._membership.hub.is_stopped
        return [f"{problem}. Mail for other hosts waits." for problem in found if problem and not is_meant]

    async def handle(self, request: object, call: Call) -> wire.HubStatus | wire.Invitation | wire.ServerConfig:
        if isinstance(request, wire.DescribeHub):
            return await self._describe()
        async with self._changing:
            with anyio.CancelScope(shield=True):  # A client that leaves must not leave half a change.
                reply = await self._change(request, call)
        return reply

    async def _change(self, request: object, call: Call) -> wire.HubStatus | wire.Invitation | wire.ServerConfig:
        match request:
            case wire.StartHub():
                return await self._start(request, call)
            case wire.InviteHost():
                return await self._invite(request)
            case wire.JoinHub():
                return await self._join(request)
            case wire.RevokeHost():
                return await self._revoke(wire.check_host(request.host))
            case wire.LeaveHub():
                return await self._leave()
            case wire.StopHub():
                return await self._stop()
        return wire.ServerConfig(nats_server.shared_config(self._as_hub()[1]))

    # Running

    def _run(self, known: Membership) -> None:
        """Start the member and its link.

        It takes effect at once, so that nothing finds this machine alone after a restart.
        """
        own, scope, ended = known.own, anyio.CancelScope(), anyio.Event()
        others = known_hosts(self._services.ledger)
        link = Link(self._services.wakeups, own.host, own.password, own.access, known.allows_workers, others)
        self._scope, self._ended, self._damage = scope, ended, ""
        self._use_settings(known)
        self.member = member = Member(self._services, link, self._host_left)

        async def run_link() -> None:
            while True:
                current, over = self._connection
                try:
                    with current:
                        async with anyio.create_task_group() as tasks:
                            if self._server:
                                tasks.start_soon(self._server.run)
                            await link.run(member, self._set_up_streams)
                finally:
                    over.set()

        async def run() -> None:
            try:
                with scope:
                    await member.run(run_link)
            finally:
                ended.set()

        self._tasks.start_soon(run)

    def _use_settings(self, known: Membership) -> None:
        """Take these settings for the next run of the server and the link."""
        hub = known.hub
        self._membership, self._connection = known, (anyio.CancelScope(), anyio.Event())
        self._server = nats_server.Server(self._paths.hub, hub) if hub and hub.program and not hub.is_stopped else None

    async def _end(self) -> None:
        if member := self.member:
            self._scope.cancel()
            await self._ended.wait()
            member.detach()
        self.member = self._membership = self._server = None

    async def _change_membership(self, known: Membership) -> None:
        """Save the new settings, and reconnect under them.

        A member stays the same one, since the calls that are open hold on to it.
        """
        known.save(self._paths.membership)
        if not self.member:
            self._run(known)
            return
        current, over = self._connection
        self._use_settings(known)
        self.member.change(known.own.access, known.allows_workers)
        current.cancel()
        await over.wait()

    async def _set_up_streams(self) -> None:
        """Make the server's streams, if this is the hub.

        It runs before each connection and after each change of members.
        """
        async with self._setting_up:
            if not ((known := self._membership) and known.hub):
                return
            if known.hub.is_stopped:
                raise HostUnreachable("the hub is stopped, until `agyctl hub start`")
            if self._server and not await self._server.started():
                raise HostUnreachable(self._server.problem or "nats-server does not start")
            async with broker.connection(known.own.access, broker.ADMIN, known.hub.admin_password) as admin:
                await broker.set_up_streams(admin, known.own.host, known.hub.passwords, known.hub.replicas)

    def _problem(self) -> str:
        return self.member.link.problem if self.member else ""

    async def _describe(self, note: str = "") -> wire.HubStatus:
        if self._damage:
            raise BadInput(self._damage)
        if not ((member := self.member) and (known := self._membership)):
            return wire.HubStatus("none", note=note)
        hosts, own = await member.describe_hosts(), known.own
        urls = (
            [membership.url_for(known.hub.listen, from_afar=True)]
            if known.hub and known.hub.program
            else own.access.urls
        )
        role: Literal["hub", "member"] = "hub" if known.hub else "member"
        link = member.link
        return wire.HubStatus(role, own.host, urls, link.is_connected, known.allows_workers, hosts, link.problem, note)

    # On the hub

    def _as_hub(self) -> tuple[Membership, Hub]:
        if self._membership and self._membership.hub:
            return self._membership, self._membership.hub
        raise Conflict(
            self._damage or "this machine is not the hub. Run that on the hub, or make one with `agyctl hub start`."
        )

    async def _start(self, request: wire.StartHub, call: Call) -> wire.HubStatus:
        before = self._membership
        if self._damage or (before and not before.hub):
            raise Conflict(self._damage or "this machine has joined another hub. Run `agyctl hub leave` first.")
        host = wire.check_host(request.name) if request.name is not None else before and before.own.host
        if not host:
            raise BadUsage("say what this machine is to be called: `agyctl hub start --name HOST`.")
        if before and host != before.own.host:
            raise Conflict(f"this machine is the hub {before.own.host}. To begin anew, `agyctl hub stop` and `leave`.")
        hub = before.hub if before and before.hub else Hub(_password(), {host: _password()})
        is_theirs = request.url is not None if before is None else hub.program is None
        if (request.listen is not None) if is_theirs else (request.url or request.ca or request.replicas):
            raise BadUsage("--listen is for agyd's own server, and --url, --ca and --replicas are for one of yours.")
        known_access = before.own.access if before else None
        if is_theirs:
            access, hub = (
                _their_server(request, call, known_access),
                replace(hub, replicas=request.replicas or hub.replicas),
            )
        else:
            listen = hub.listen if request.listen is None else membership.check_listen(request.listen)
            hub = replace(hub, program=_find_server(call), listen=listen)
            certificate = known_access.certificate if known_access else nats_server.make_certificate(self._paths.hub)
            access = Access([membership.url_for(listen, from_afar=False)], certificate, is_pinned=True)
        own = Invitation(host, hub.passwords[host], access)
        await self._change_membership(Membership(own, request.allow_workers, replace(hub, is_stopped=False)))
        if self._server and not await self._server.started():
            problem = self._server.problem or "nats-server does not start"
            await (self._change_membership(before) if before else self._forget())
            raise Conflict(f"{problem}. Correct that, or choose another port with --listen.")
        status = await self._describe()
        return replace(status, note=_RELOAD) if is_theirs and not status.connected else status

    async def _change_members(self, passwords: dict[str, str]) -> str:
        """Store the new list of hosts and tell the server. Return what is left for the user to do."""
        known, hub = self._as_hub()
        known = replace(known, hub=(hub := replace(hub, passwords=passwords)))
        known.save(self._paths.membership)
        self._membership = known
        if self._server:
            await self._server.reload(hub)
        assert self.member
        self.member.link.set_members(broker.machine_ids(passwords), self.member)
        try:
            await self._set_up_streams()
        except HostUnreachable as error:
            self.member.link.drop()
            return f"The server will be told later: {error}." if hub.program else _RELOAD
        return "" if hub.program else _RELOAD

    async def _invite(self, request: wire.InviteHost) -> wire.Invitation:
        (known, hub), host = self._as_hub(), wire.check_host(request.host)
        if host == known.own.host:
            raise Conflict(f"{host} is this machine. Name the one that is to join.")
        urls = [membership.url_for(hub.listen, from_afar=True)] if hub.program else known.own.access.urls
        urls = urls if request.url is None else membership.check_urls(request.url)
        notes = [
            f"On {host}, give it to `agyctl hub join`. Keep it secret: it is valid until `agyctl hub revoke {host}`."
        ]
        if all(map(broker.is_loopback, urls)):
            notes.append(
                "The hub is on loopback: another machine needs a tunnel, or `hub start --listen 0.0.0.0:4222`."
            )
        passwords = {host: _password(), **hub.passwords}
        notes.append(await self._change_members(passwords))
        token = Invitation(host, passwords[host], replace(known.own.access, urls=urls)).token()
        return wire.Invitation(host, token, "\n".join(filter(None, notes)))

    async def _revoke(self, host: str) -> wire.HubStatus:
        known, hub = self._as_hub()
        if host == known.own.host:
            raise Conflict(f"{host} is this machine. Run `agyctl hub stop`, and then `agyctl hub leave`.")
        if host not in hub.passwords:
            hint = did_you_mean(host, hub.passwords) or " `agyctl hub status` lists them."
            raise NotFound(f"no host is called {host!r}.{hint}")
        note = await self._change_members({name: each for name, each in hub.passwords.items() if name != host})
        return await self._describe(note)

    def _host_left(self, host: str) -> None:
        async def revoke() -> None:
            try:
                async with self._changing:
                    await self._revoke(host)
            except (AgydError, OSError) as error:
                log.warning("%s has left, and could not be revoked: %s", host, error)

        self._tasks.start_soon(revoke)

    async def _stop(self) -> wire.HubStatus:
        known, hub = self._as_hub()
        await self._change_membership(replace(known, hub=replace(hub, is_stopped=True)))
        return await self._describe("" if hub.program else "Your own server goes on, and so do the other hosts.")

    # On any machine

    async def _join(self, request: wire.JoinHub) -> wire.HubStatus:
        own, before = Invitation.in_token(request.token), self._membership
        if self._damage or (before and (before.hub or before.own.password != own.password)):
            raise Conflict(self._damage or "this machine is in a hub already. Run `agyctl hub leave` first.")
        if request.url is not None:
            own = replace(own, access=replace(own.access, urls=membership.check_urls(request.url)))
        try:
            async with broker.connection(own.access, broker.user_of(own.host), own.password):
                pass
        except HostUnreachable as error:
            remedy = f"Check the hub, get a token with `agyctl hub invite {own.host}`, or give its address with --url."
            raise HostUnreachable(f"{error}. {remedy}") from None
        await self._change_membership(Membership(own, request.allow_workers))
        return await self._describe()

    async def _leave(self) -> wire.HubStatus:
        known, member, note = self._membership, self.member, ""
        if not (known or self._damage):
            raise Conflict("this machine is in no hub, so there is nothing to leave.")
        if known and known.hub and not known.hub.is_stopped:
            raise Conflict("this machine is the hub, and leaving ends it for every host. Run `agyctl hub stop` first.")
        if known and member:
            with anyio.move_on_after(_LAST_MAIL):
                await member.drained()
            if not (known.hub or await member.link.say_goodbye()):
                note = f"The hub was not told. Run `agyctl hub revoke {known.own.host}` there."
            member.members_are(set(), "this machine has left the hub of {}")
            await self._services.ledger.synced()
        await self._forget()
        return await self._describe(note)

    async def _forget(self) -> None:
        await self._end()
        self._paths.membership.unlink(missing_ok=True)
        self._damage = ""
        await in_thread(shutil.rmtree, self._paths.hub, True)


def _password() -> str:
    return secrets.token_hex(32)


def _find_server(call: Call) -> str:
    """Return the path of nats-server. Debian puts it in /usr/sbin, which a user's PATH lacks."""
    path = os.pathsep.join([*os.get_exec_path(call.caller.env), "/usr/sbin"])
    if program := shutil.which("nats-server", path=path):
        return os.path.join(call.caller.cwd, program)
    raise NotFound(f"nats-server is not on PATH. {_INSTALL}")


def _their_server(request: wire.StartHub, call: Call, known: Access | None) -> Access:
    urls = known.urls if known and request.url is None else membership.check_urls(request.url or "")
    if request.ca is None:
        return Access(urls, known.certificate if known else None)
    try:
        access = Access(urls, call.caller.path(request.ca).read_text("utf-8-sig") or "empty")
        access.tls()
    except (OSError, ValueError, TypeError) as error:
        raise BadInput(f"cannot use {request.ca}: {error}. Give a file of certificates in PEM form.") from None
    return access
