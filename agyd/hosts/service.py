"""Shows the other machines to the rest of the daemon. Until there is a hub, this loads nothing for one."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import anyio.abc

from agyd.core.calls import Call, Origin, Routes
from agyd.core.paths import Paths
from agyd.hosts.local_services import LocalServices
from agyd.protocol import hub as wire
from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import NotFound

if TYPE_CHECKING:
    from agyd.hosts.hub import HubService
    from agyd.hosts.member import Member
    from agyd.hosts.outgoing_mail import OutgoingMail

R = TypeVar("R", bound=Reply)

_COMMANDS = (
    *(wire.StartHub, wire.InviteHost, wire.JoinHub, wire.DescribeHub),
    *(wire.RevokeHost, wire.LeaveHub, wire.StopHub, wire.ReadServerConfig),
)


class Hosts:
    """Serves the `hub` commands, and while this machine is in a hub, sends each request to the host that it names."""

    def __init__(self, paths: Paths, services: LocalServices, tasks: anyio.abc.TaskGroup) -> None:
        self._paths = paths
        self._services = services
        self._tasks = tasks
        self._has_hub = paths.membership.exists()

    def start(self) -> None:
        """Rejoin the hub that an earlier daemon belonged to, if there is one."""
        if self._has_hub:
            self._service.recover()

    def routes(self) -> Routes:
        """Return the handlers for all that a client on this machine may ask."""
        for_clients = [kind for kind in self._services.local if kind.access.other_hosts != "only"]
        return dict.fromkeys(for_clients, self._route) | dict.fromkeys(_COMMANDS, self._handle)

    async def _route(self, request: Request[Reply], call: Call) -> Reply | None:
        routes = member.routes if (member := self._membership) else self._services.local
        return await routes[type(request)](request, call)

    @property
    def _membership(self) -> "Member | None":
        return self._service.member if self._has_hub else None

    def outgoing_mail(self) -> "OutgoingMail | None":
        """Return the door to other hosts, or None while this machine is in no hub."""
        return member.mail if (member := self._membership) else None

    @functools.cached_property
    def _service(self) -> "HubService":
        from agyd.hosts.hub import HubService

        self._has_hub = True
        return HubService(self._paths, self._services, self._tasks)

    async def _handle(self, request: Request[Reply], call: Call) -> Reply:
        if isinstance(request, wire.DescribeHub) and not self._has_hub:
            return wire.HubStatus("none")
        return await self._service.handle(request, call)

    def problems(self) -> list[str]:
        return self._service.problems() if self._has_hub else []

    @property
    def _member(self) -> "Member":
        if member := self._membership:
            return member
        raise NotFound("this machine is in no hub. Run `agyctl hub start` or `agyctl hub join`.")

    @property
    def own_name(self) -> str:
        return self._member.link.here

    async def ask(self, host: str, request: Request[R], call: Origin) -> R:
        """Make one try at a request. Names in it are that host's own, and those in the reply end in `@host`."""
        return await self._member.rpc_client.ask(host, request, call, retries=False)

    def why_down(self, host: str) -> str:
        """Return why the host is down, as last heard, or nothing if it is up."""
        if not (member := self._membership):
            return "this machine is in no hub"
        return "" if member.link.is_up(host) else member.link.why_down(host)

    async def send_file(self, source: Path, host: str, file: str, call: Origin) -> str:
        """Send a file to a host, and return its path there."""
        return await self._member.files.send(source, host, file, call)

    async def fetch_file(self, host: str, file: str, target: Path, call: Origin) -> None:
        await self._member.files.fetch(host, file, target, call)

    def file_for(self, call: Call, file: str) -> Path:
        """Return where this machine keeps the file that the caller's host sends or fetches under that name."""
        return self._member.files.kept_for(call, file)
