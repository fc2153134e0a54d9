"""A workspace on another host, which the requests between hosts call a site.

The task's folder on this machine stays the real one. Before each turn it is sent to the site, and afterwards the site's
work is merged back. So a site can be given up at any time, and nothing that it does later is ever looked at.
"""

import contextlib
import math
from collections.abc import Awaitable, Callable, Iterator
from pathlib import Path
from typing import TypeVar

import anyio
from msgspec.structs import replace

from agyd.board.context import BoardContext, BoardFault
from agyd.board.model.events.resources import FolderPrepared, RemoteWorkspaceClosed, WorkerSeen, WorkFetched
from agyd.board.model.events.scheduling import Delayed
from agyd.board.model.states import Working
from agyd.board.model.task import Task, WorkerRef
from agyd.board.workspace.folder import TaskFolder
from agyd.board.workspace.interface import HostVanished, Prepared
from agyd.core.threads import in_thread
from agyd.plans.model import digest
from agyd.protocol import sites as wire
from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import AgydError, BadInput, Conflict, HostUnreachable, NotFound
from agyd.protocol.sites import FolderOptions, Preparation, WorkerStatus
from agyd.protocol.spending import Spend
from agyd.protocol.workers import Worker
from agyd.text import one_line

T = TypeVar("T")
R = TypeVar("R", bound=Reply)

_AFTER_OUTAGE = 1  # Seconds before the next try, in case a host is up and still loses every call.
_LONGEST_INTERRUPT = 30  # A person who stops a board waits no longer than this for a host.


class RemoteWorkspace:
    """A `Workspace` that is a proxy for a `LocalWorkspace` on another host. It moves commits, and waits out outages."""

    def __init__(self, context: BoardContext, id: str, folder: TaskFolder, worker: WorkerRef) -> None:
        self._context = context
        self._store = context.store
        self._id = id
        self._folder = folder
        self._worker = worker
        self._site = _site_of(context, worker)

    @property
    def _task(self) -> Task:
        return self._store.tasks[self._id]

    async def prepare(self, preparation: Preparation) -> Prepared:
        conflicts = await self._folder.update(replace(preparation, options=FolderOptions()))  # The site sets up.
        self._store.apply(self._id, FolderPrepared(self._folder.path, conflicts))
        await self._store.synced()  # Or a power cut could leave a site that no task knows of.
        commit = await self._folder.collect() or preparation.commit
        try:
            async with self._context.sending[self._worker.host]:  # One at a time, so that the history is sent once.
                await self._send(commit)
            status = await self._ask(wire.PrepareSite(self._site, replace(preparation, commit=commit)))
        except (BadInput, Conflict) as error:
            raise BoardFault(f"{self._id} cannot be started {error}") from None
        self._worker = replace(self._worker, last_fetched_commit=commit)
        self._record(status)
        return Prepared(self._folder.path, conflicts, self._worker, status)

    async def _send(self, commit: str) -> None:
        opening = wire.OpenSite(self._site, is_sha256=len(commit) == 64)
        known = await self._ask(opening)
        with self._bundle_file() as file:
            if await in_thread(self._context.repository.bundle, self._id, known.commits, file):
                host, name = self._worker.host, self._worker.key
                await self._retry_through_outage(lambda _: self._context.hosts.send_file(file, host, name))
                await self._ask(replace(opening, sent=commit))

    async def prompt(self, key: str, text: str) -> int:
        await self._store.synced()  # So that this prompt is only ever sent with this key.
        return (await self._ask(wire.PromptSite(self._site, text), key)).turn

    async def watch(self, turn: int | None, seen: str) -> WorkerStatus:
        def ask(is_retry: bool) -> Awaitable[WorkerStatus]:
            # A retry is answered at once, so that a later outage is timed afresh.
            request = wire.WatchSite(self._site, turn, "" if is_retry else seen)
            return self._context.hosts.ask(self._worker.host, request)

        return self._record(await self._retry_through_outage(ask))

    async def tell(self, turn: int, text: str) -> None:
        with contextlib.suppress(HostVanished):  # The task's own job deals with that.
            await self._ask(wire.TellSite(self._site, turn, text))

    async def interrupt(self, turn: int | None) -> WorkerStatus:
        if not (turn or self._task.folder.has_unfetched_work):  # It has no turn, so its host need not be waited for.
            return WorkerStatus(Worker(self._worker.name, "idle"))
        status = self._record(await self._ask(wire.WatchSite(self._site, turn, interrupt=True)))
        await self._fetch_work()
        return status

    async def collect(self) -> str | None:
        await self._fetch_work()
        return await self._folder.collect()

    async def _fetch_work(self) -> None:
        host, name, sent = self._worker.host, self._worker.key, self._worker.last_fetched_commit
        if not (self._task.folder.has_unfetched_work and sent):
            return
        found = await self._ask(wire.CollectSite(self._site, sent))
        if found.is_bundled:
            with self._bundle_file() as file:
                await self._retry_through_outage(lambda _: self._context.hosts.fetch_file(host, name, file))
                await in_thread(self._context.repository.unbundle, file)
        await self._folder.take_remote_work(found.work, sent)
        self._worker = replace(self._worker, last_fetched_commit=found.work)
        self._store.apply(self._id, WorkFetched(found.work))

    def _record(self, status: WorkerStatus) -> WorkerStatus:
        """Store the name and the spending that the host reports, so that they are known while it is away."""
        seen, known = status.worker, self._worker
        is_behind = seen.tokens < known.spent.tokens or not seen.name  # As when its host has lost the worker.
        self._worker = replace(known, name=seen.name or known.name, spent=known.spent if is_behind else Spend.of(seen))
        self._store.apply(self._id, WorkerSeen("author", self._worker))
        return status

    @contextlib.contextmanager
    def _bundle_file(self) -> Iterator[Path]:
        file = self._context.path("bundles", self._worker.key)
        try:
            yield file
        finally:
            file.unlink(missing_ok=True)

    async def _ask(self, request: Request[R], key: str = "") -> R:
        return await self._retry_through_outage(lambda _: self._context.hosts.ask(self._worker.host, request, key))

    async def _retry_through_outage(self, call: Callable[[bool], Awaitable[T]]) -> T:
        """Make the call until the host answers, or raise `HostVanished`. The call is told whether it is a retry."""
        deadline = math.inf
        while True:
            try:
                return await call(deadline < math.inf)
            except AgydError as error:
                if not _is_outage(self._context, self._worker.host, error):
                    raise
            patience = self._store.plan.options.host_timeout
            if not isinstance(self._task.state, Working):
                patience = min(patience, _LONGEST_INTERRUPT)
            deadline = min(deadline, anyio.current_time() + patience)
            await anyio.sleep(_AFTER_OUTAGE)
            has_work_there = self._worker.last_fetched_commit is not None
            if not (has_work_there and await self._host_comes_back(deadline)):
                raise HostVanished

    async def _host_comes_back(self, deadline: float) -> bool:
        """Wait for the host until the deadline, and past it for as long as no other host could take the task."""
        context, store, host = self._context, self._store, self._worker.host

        def is_up() -> bool:
            return not context.hosts.why_down(host)

        def has_another() -> bool:
            return bool(store.plan.options.slots_by_host.keys() - {host, *context.hosts_down()})

        store.offer(self._id, Delayed(f"it waits for its host: {context.hosts.why_down(host) or 'a call was lost'}"))
        with anyio.CancelScope(deadline=deadline):
            await store.until(is_up, context.hosts.changes)
        if not isinstance(self._task.state, Working):
            return anyio.current_time() < deadline
        await store.until(lambda: is_up() or has_another(), context.hosts.changes)
        store.offer(self._id, Delayed())
        return is_up()


def closable(context: BoardContext) -> list[tuple[Task, WorkerRef]]:
    """Return the authors on other hosts that the board's tasks have given up, and whose hosts are up."""
    given_up = ((task, worker) for task in context.store.tasks.active() for worker in task.cleanup.workspaces_to_close)
    return [(task, worker) for task, worker in given_up if not context.hosts.why_down(worker.host)]


async def close_workspaces(context: BoardContext) -> None:
    """Close every workspace that `closable` names. A host keeps a folder that holds work which never came back."""
    while left := closable(context):
        task, worker = left[0]
        request = wire.CloseSite(_site_of(context, worker), worker.last_fetched_commit, task.folder.byproducts)
        await context.store.synced()  # Or a power cut could send the task back to a site that has gone.
        try:
            kept = (await context.hosts.ask(worker.host, request)).text
        except AgydError as error:
            if _is_outage(context, worker.host, error):
                await anyio.sleep(_AFTER_OUTAGE)
                continue
            failure = f"{worker.name} and its worktree, which could not be cleared away: {error}"
            kept = failure if worker.last_fetched_commit else ""
        remark = f"{worker.host} keeps {one_line(kept, 1000)}" if kept else ""
        context.store.apply(task.id, RemoteWorkspaceClosed(worker.key, remark))


def _site_of(context: BoardContext, worker: WorkerRef) -> wire.Site:
    return wire.Site(digest(context.repository.top), worker.key)


def _is_outage(context: BoardContext, host: str, error: AgydError) -> bool:
    """Return whether the host was unreachable, as opposed to refusing the request."""
    return isinstance(error, HostUnreachable) or (isinstance(error, NotFound) and bool(context.hosts.why_down(host)))
