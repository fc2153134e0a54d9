"""This module loads the board's code when it is first needed, so that a daemon that only carries mail stays small."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING

import anyio.abc

from agyd.coordination.board_workers import BoardHosts, BoardWorkers
from agyd.core.calls import Call, Routes, routes_of
from agyd.core.paths import Paths
from agyd.core.wakeups import Wakeups
from agyd.git.runner import GitError
from agyd.hosts.service import Hosts
from agyd.ledger import Ledger
from agyd.protocol import board, planning, pulls, sites
from agyd.protocol.base import Reply, Request
from agyd.protocol.frames import REQUESTS

if TYPE_CHECKING:
    from agyd.board.interfaces import Tell
    from agyd.board.service import Boards

_PROTOCOL_MODULES = {module.__name__ for module in (board, planning, pulls, sites)}


class BoardServices:
    """Builds the services for boards, plans and other hosts' tasks, at the first request for any of them."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        paths: Paths,
        pool: BoardWorkers,
        hosts: Callable[[], Hosts],
        tell: "Tell",
        cautions: Callable[[], Awaitable[list[str]]],
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._paths = paths
        self._pool = pool
        self._hosts = hosts
        self._tell = tell
        self._cautions = cautions
        self._tasks = tasks
        self.boards: Boards | None = None  # None until the services are built. There is no board until then.

    def start(self) -> None:
        """Build the services now if an earlier daemon left a board, or the clones of a plan's trial."""
        if self._ledger.column("SELECT id FROM boards LIMIT 1") or any(self._paths.trials.glob("*")):
            self._handlers()

    def routes(self) -> Routes:
        return {kind: self._handle for kind in REQUESTS if kind.__module__ in _PROTOCOL_MODULES}

    async def _handle(self, request: Request[Reply], call: Call) -> Reply | None:
        try:
            return await self._handlers()[type(request)](request, call)
        except GitError as error:
            raise error.as_conflict() from None

    def _handlers(self) -> Routes:
        """Return the services' handlers. The first call builds and starts the services."""
        if self.boards is None:
            from agyd.board.planning.service import Planning
            from agyd.board.service import Boards
            from agyd.board.workspace.server import WorkspaceServer

            ledger, paths, pool, hosts = self._ledger, self._paths, self._pool, BoardHosts(self._hosts)
            self.boards = Boards(ledger, self._wakeups, paths, pool, hosts, self._tell, self._cautions, self._tasks)
            plans = Planning(ledger, paths, pool, hosts, self._tasks)
            self._built = routes_of(self.boards, plans, WorkspaceServer(ledger, paths, pool, self._hosts().file_for))
            self.boards.start()
            plans.start()
        return self._built
