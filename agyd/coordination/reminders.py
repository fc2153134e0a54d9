"""This module wakes an interactive agent whose background task has ended, when agy's own wake-up does not come."""

import contextlib
import logging
from collections import deque
from collections.abc import Awaitable, Callable

import anyio
import anyio.abc

from agyd.agents.agy import brain
from agyd.coordination import notices
from agyd.core.folder_watch import notify_on_change
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeup
from agyd.mesh.service import Mesh
from agyd.protocol.errors import StorageError

log = logging.getLogger(__name__)

_TASKS_WATCHED = 8
_REMEMBERED = 256
_RECHECK_SESSION = 600  # The longest that a watch outlasts its session.


class Reminders:
    """Keeps at most one pending reminder for each conversation, and sends it after `patience` seconds."""

    def __init__(self, mesh: Mesh, patience: float, tasks: anyio.abc.TaskGroup) -> None:
        self._mesh = mesh
        self._patience = patience
        self._tasks = tasks
        self._pending: dict[str, anyio.CancelScope] = {}
        self._reminded = deque[tuple[str, str]](maxlen=_REMEMBERED)  # An end can show twice: on disk, and by hook.

    def awake(self, conversation: str) -> None:
        """Cancel the conversation's reminder, since its agent is at work again."""
        if scope := self._pending.pop(conversation, None):
            scope.cancel()

    def task_ended(self, conversation: str, task: str) -> None:
        """Remind the agent of this task, unless it wakes by itself."""

        async def known() -> str:
            return task

        self._remind_after(conversation, known)

    async def went_idle_with_tasks(self, conversation: str, folder: str) -> None:
        """Watch the files of the agent's running tasks, since older builds of agy fire no hook when one ends."""

        def running() -> list[str]:
            return [
                task for task in brain.recent_tasks(folder, _TASKS_WATCHED) if not brain.task_has_ended(folder, task)
            ]

        if tasks := await in_thread(running):
            self._remind_after(conversation, lambda: self._first_to_end(conversation, folder, tasks))

    async def _first_to_end(self, conversation: str, folder: str, tasks: list[str]) -> str | None:
        def ended() -> str | None:
            return next((task for task in tasks if brain.task_has_ended(folder, task)), None)

        task, wakeup = None, Wakeup()
        async with anyio.create_task_group() as watching:
            watching.start_soon(notify_on_change, brain.folders_to_watch(folder), wakeup)
            while task is None and (peer := self._mesh.directory.in_conversation(conversation)) and peer.alive:
                await wakeup.wait(_RECHECK_SESSION)
                task = await in_thread(ended)
            watching.cancel_scope.cancel()
        return task

    def _remind_after(self, conversation: str, ended: Callable[[], Awaitable[str | None]]) -> None:
        self.awake(conversation)
        scope = self._pending[conversation] = anyio.CancelScope()

        async def remind() -> None:
            with scope, contextlib.suppress(StorageError, OSError):
                if task := await ended():
                    await anyio.sleep(self._patience)
                    self._wake(conversation, task)
            if self._pending.get(conversation) is scope:
                del self._pending[conversation]

        self._tasks.start_soon(remind)

    def _wake(self, conversation: str, task: str) -> None:
        if (conversation, task) in self._reminded:
            return
        self._reminded.append((conversation, task))
        delivery, peer = self._mesh.delivery, self._mesh.directory.in_conversation(conversation)
        if peer and (
            delivery.is_waiting(peer.name) or ((door := delivery.door_to(peer)) and not door.closed(peer, False))
        ):
            log.info("waking %s, whose %s has ended", peer.name, task)
            self._mesh.direct.tell(peer.name, notices.task_ended(task))
