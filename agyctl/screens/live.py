"""This module gives both screens a connection to the daemon that outlasts restarts and never undoes a `daemon stop`."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import TypeVar

import anyio
from rich.text import Text
from textual.app import App
from textual.widgets import Static

from agyctl.client import AsyncClient
from agyd.core.folder_watch import notify_on_change
from agyd.core.paths import Paths
from agyd.core.wakeups import Wakeup
from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import AgydError, DaemonUnreachable
from agyd.system.environment import LISTED_NAMES
from agyd.text import printable

R = TypeVar("R", bound=Reply)

_RETRY_AFTER = 3


class LiveApp(App[None]):
    """Follows the daemon for a screen that derives from it. The layout must have a `Static` with the id `trouble`."""

    CSS_PATH = "screens.tcss"
    ENABLE_COMMAND_PALETTE = False

    def __init__(self, env: Mapping[str, str] | None = None, cwd: str | os.PathLike[str] | None = None) -> None:
        super().__init__()
        self.folder = os.path.realpath(cwd or os.curdir)
        self._env = {**(os.environ if env is None else env), LISTED_NAMES: "1"}
        self._client = AsyncClient(self._env, cwd)
        self._stop_marker = Paths.of(self._env).stop_marker

    def on_unmount(self) -> None:
        self._client.close()

    @property
    def agyd(self) -> AsyncClient:
        self._check_not_stopped()
        return self._client

    def _check_not_stopped(self) -> None:
        """Raise if the daemon was stopped. Under systemd merely connecting would start it again."""
        if self._stop_marker.exists():
            raise DaemonUnreachable("the daemon is stopped. This screen goes on after `agyctl daemon start`.")

    def tell(self, text: str) -> None:
        self.notify(printable(text), markup=False)

    async def ask(self, request: Request[R], cwd: str | None = None) -> R | None:
        """Make a request, from `cwd` if that is given. If it is refused, tell the person and return None."""
        try:
            self._check_not_stopped()
            async with AsyncClient(self._env, cwd or self.folder) as agyd:
                return await agyd.call(request)
        except AgydError as error:
            self.notify(printable(str(error)), severity="error", markup=False)
            return None

    async def follow(self, request: Request[R], show: Callable[[R], None]) -> None:
        """Show each reply of an endless request, until cancelled."""
        banner = self.query_one("#trouble", Static)
        while True:
            try:
                async with contextlib.aclosing(self.agyd.stream(request)) as replies:
                    async for reply in replies:
                        banner.display = False
                        show(reply)
            except AgydError as error:
                banner.update(Text(f"Not live: {printable(str(error))}"))
                banner.display = True
            await self._until_worth_trying()

    async def _until_worth_trying(self) -> None:
        if not self._stop_marker.exists():
            await anyio.sleep(_RETRY_AFTER)
            return
        wakeup = Wakeup()
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(notify_on_change, [str(self._stop_marker.parent)], wakeup)
            while self._stop_marker.exists():
                await wakeup.wait()
            tasks.cancel_scope.cancel()
