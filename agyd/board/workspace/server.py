"""This machine's part in another host's board: workspaces in a copy of that board's repository.

It keeps no records. A workspace's folder and its worker's key both follow from the request, so each is safe to repeat.
"""

import contextlib
import dataclasses
import os
import weakref
from collections.abc import AsyncIterator, Callable
from pathlib import Path

import anyio
import msgspec
from msgspec.structs import replace

from agyd.board import confining
from agyd.board.interfaces import WorkerPool
from agyd.board.model.task import WorkerRef
from agyd.board.workspace.folder import TaskFolder
from agyd.board.workspace.local import LocalWorkspace
from agyd.core import sandbox
from agyd.core.calls import Call, Caller
from agyd.core.commands import CommandRunner
from agyd.core.environments import ProcessEnvironment
from agyd.core.paths import Paths, private_folder
from agyd.core.threads import in_thread
from agyd.git.repository import Repository
from agyd.git.task_worktree import TaskWorktree
from agyd.ledger import Ledger
from agyd.plans.model import digest
from agyd.protocol import sites as wire
from agyd.protocol.base import Address, Note
from agyd.protocol.confinement import Confinement, Widening
from agyd.protocol.errors import Conflict
from agyd.system.environment import pack, without_session
from agyd.system.files import write_atomically
from agyd.text import listed


class _Site:
    """The parts of the workspace that a request names."""

    def __init__(self, paths: Paths, pool: WorkerPool, site: wire.Site, call: Call) -> None:
        host = Address.of(call.session).host
        environment = ProcessEnvironment(without_session(call.caller.env), call.caller.umask)
        top, key = (
            private_folder(paths.state.resolve() / "sites" / host / site.repository),
            f"site-{digest(host, site)}",
        )
        self._caller = call.caller
        self._paths = paths
        self._allowed = top / f"{key}.allowed"  # It is there while the workspace is confined, for later requests.
        self.repository = Repository(
            str(top / "git"), "none", key, top, lambda: environment, confinement_of=self._confinement_of
        )
        self.commands = CommandRunner(key, lambda: environment, self.repository.top, self._confinement_of)
        worktree = TaskWorktree(self.repository, private_folder(top / "tasks") / site.id)
        self.log = top / f"{key}.log"
        self.folder = TaskFolder(self.repository, worktree, self.commands, self.log)
        self.worker = pool.find(key, worktree.path) or WorkerRef(0, "", key=key)
        self.workspace = LocalWorkspace(self.folder, pool, self.worker, self._get_caller)

    def confine_to(self, allowed: Widening | None) -> None:
        """Say what this workspace is allowed from now on. With None it is unconfined."""
        if allowed is None:
            self._allowed.unlink(missing_ok=True)
        else:
            write_atomically(self._allowed, msgspec.json.encode(allowed))

    def _confinement_of(self, folder: str) -> Confinement | None:
        if not self._allowed.exists():
            return None
        allowed = msgspec.json.decode(self._allowed.read_bytes(), type=Widening)
        return sandbox.confine(folder, self._caller.env, self._paths, project=self.repository.top, allowed=allowed)

    async def _get_caller(self) -> Caller:
        return dataclasses.replace(self._caller, packed_env=pack(self.repository.barring_pushes().env))


class WorkspaceServer:
    """Answers the requests that another host's `RemoteWorkspace` makes, each with a `LocalWorkspace` here."""

    def __init__(self, ledger: Ledger, paths: Paths, pool: WorkerPool, file_for: Callable[[Call, str], Path]) -> None:
        """`file_for` gives the path here of a file that the calling host sends or fetches under some name."""
        self._ledger = ledger
        self._paths = paths
        self._pool = pool
        self._file_for = file_for
        self._copy_lock = anyio.Lock()
        self._site_locks: weakref.WeakValueDictionary[wire.Site, anyio.Lock] = weakref.WeakValueDictionary()

    def _site(self, site: wire.Site, call: Call) -> _Site:
        return _Site(self._paths, self._pool, site, call)

    @contextlib.asynccontextmanager
    async def _changing(self, site: wire.Site, call: Call) -> AsyncIterator[_Site]:
        """Hold the site's lock. A launch or a git command goes on after its caller has hung up and asked for more."""
        async with self._site_locks.setdefault(site, anyio.Lock()):
            yield self._site(site, call)

    async def validate(self, request: wire.VetSite, call: Call) -> Note:
        for launch in request.launches:
            await self._pool.validate(launch, call.caller)
        is_unconfined = request.confined and await self._allowed(Widening(), call) is None
        return Note("unconfined" if is_unconfined else "")

    async def _allowed(self, asked: Widening | None, call: Call) -> Widening | None:
        """Return all that a board's plan and this machine's settings allow, once a trial has proven confinement."""
        settings, env = self._pool.settings, call.caller.env
        if asked is None or not settings.confine:
            return None
        await in_thread(confining.try_out, self._paths, env, str(self._paths.state / "sites"))
        return sandbox.widening(settings, asked.without_relative_paths(), "/", env, must_exist=False)

    async def open(self, request: wire.OpenSite, call: Call) -> wire.Commits:
        copy, bundle = self._site(request.site, call).repository, self._file_for(call, request.site.id)
        async with self._copy_lock:
            if request.sent and bundle.exists():
                await in_thread(copy.unbundle, bundle)
            if request.sent:
                await in_thread(copy.keep, "latest", request.sent)  # So that the next bundle can be small.
            return wire.Commits(await in_thread(copy.open_copy, is_sha256=request.is_sha256))

    async def prepare(self, request: wire.PrepareSite, call: Call) -> wire.WorkerStatus:
        async with self._changing(request.site, call) as site:
            await site.commands.sweep()
            site.confine_to(await self._allowed(request.preparation.options.widening, call))
            has_author = bool(site.worker.id)
            preparation = replace(request.preparation, may_hold_work=has_author, needs_merge=has_author)
            return (await site.workspace.prepare(preparation)).status

    async def prompt(self, request: wire.PromptSite, call: Call) -> wire.Prompted:
        site = self._site(request.site, call)
        if not site.worker.id:
            raise Conflict("its worker is no longer known. Retry the task.")
        turn = await site.workspace.prompt(call.id.hex(), request.text)
        await self._ledger.synced()
        return wire.Prompted(turn)

    async def watch(self, request: wire.WatchSite, call: Call) -> wire.WorkerStatus:
        workspace = self._site(request.site, call).workspace
        if request.interrupt:
            status = await workspace.interrupt(request.turn)
        else:
            status = await workspace.watch(request.turn, request.seen)
        await self._ledger.synced()
        return status

    async def tell(self, request: wire.TellSite, call: Call) -> Note:
        await self._site(request.site, call).workspace.tell(request.turn, request.text)
        return Note("")

    async def collect(self, request: wire.CollectSite, call: Call) -> wire.Collected:
        async with self._changing(request.site, call) as site:
            if (work := await site.workspace.collect()) is None:
                return wire.Collected(request.since, is_bundled=False)
            bundle = self._file_for(call, request.site.id)
            is_bundled = await in_thread(site.repository.bundle, request.site.id, [request.since], bundle)
            return wire.Collected(work, is_bundled)

    async def close(self, request: wire.CloseSite, call: Call) -> Note:
        async with self._changing(request.site, call) as site:
            await site.commands.sweep()
            self._file_for(call, request.site.id).unlink(missing_ok=True)
            await self._pool.stop(site.worker)
            if request.safe:
                site.log.unlink(missing_ok=True)
                kept = await site.folder.close(request.safe, request.safe, request.byproducts)
                if not kept:
                    site.confine_to(None)
                return Note(f"{site.folder.path}, which contains {listed(kept, 3)}" if kept else "")
            if os.path.isdir(site.repository.top):
                await site.folder.discard()
            site.confine_to(None)
            return Note("")
