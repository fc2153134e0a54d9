"""This machine's part in another host's board: worktrees in a copy of its repository, and a worker in each.

It keeps no records. A site's folder and its worker's key both follow from the request, so each is safe to repeat.
"""

import os
import weakref
from collections.abc import Callable
from pathlib import Path
from typing import Any

import anyio
from msgspec.structs import replace

from agyd.board import diffs, prompts, rules
from agyd.board.checks import ShellChecks
from agyd.board.kit import blocking
from agyd.board.records import Hand
from agyd.board.seams import Failure, WorkerPool
from agyd.core.calls import Call, Handler, Routes
from agyd.core.environments import ProcessEnvironment
from agyd.core.paths import Paths, private_folder
from agyd.git.checkouts import TaskWorktree
from agyd.git.repository import Repository
from agyd.git.runner import GitError
from agyd.ledger import Ledger
from agyd.plans.model import digest
from agyd.protocol import sites as wire
from agyd.protocol.base import Address, Note, Reply
from agyd.protocol.errors import Conflict
from agyd.protocol.workers import Worker
from agyd.system.environment import without_session
from agyd.text import one_line


class _Site:
    def __init__(self, paths: Paths, site: wire.Site, call: Call) -> None:
        host, inherited = (
            Address.of(call.session).host,
            ProcessEnvironment(without_session(call.caller.env), call.caller.umask),
        )
        self.folder = private_folder(paths.state.resolve() / "sites" / host / site.repository)
        self.key = f"site-{digest(host, site)}"
        self.repository = Repository(str(self.folder / "git"), "none", self.key, self.folder, lambda: inherited)
        self.place = TaskWorktree(self.repository, private_folder(self.folder / "tasks") / site.id)
        self.checks = ShellChecks(self.key, lambda: inherited)

    async def set_up(self, command: str | None, limit: float, authors_files: list[str]) -> Failure | None:
        if command is None:
            return None
        result = await self.checks.run(command, self.place.path, str(self.folder / f"{self.key}.log"), limit)
        await blocking(self.place.note_set_up, authors_files)
        return Failure("set-up", command, result) if result.failure else None


class Sites:
    def __init__(self, ledger: Ledger, paths: Paths, pool: WorkerPool, file_for: Callable[[Call, str], Path]) -> None:
        self._ledger = ledger
        self._paths = paths
        self._pool = pool
        self._file_for = file_for
        self._changing_copy = anyio.Lock()
        self._changing: weakref.WeakValueDictionary[wire.Site, anyio.Lock] = weakref.WeakValueDictionary()

    def routes(self) -> Routes:
        handlers: Routes = {
            wire.VetSite: self._vet,
            wire.OpenSite: self._open,
            wire.PrepareSite: self._in_turn(self._prepare),
            wire.PromptSite: self._prompt,
            wire.WatchSite: self._watch,
            wire.CollectSite: self._in_turn(self._collect),
            wire.CloseSite: self._in_turn(self._close),
        }
        return {kind: _explaining_git(handler) for kind, handler in handlers.items()}

    def _in_turn(self, handler: Handler) -> Handler:
        """A launch, or a git command, goes on after its caller has hung up and asked for something else."""

        async def handle(request: Any, call: Call) -> Reply | None:
            async with self._changing.setdefault(request.site, anyio.Lock()):
                return await handler(request, call)

        return handle

    def _worker_at(self, site: _Site) -> Hand | None:
        return self._pool.find(site.key, site.place.path)

    async def _vet(self, request: wire.VetSite, call: Call) -> Note:
        for launch in request.launches:
            await self._pool.vet(launch, call.caller)
        return Note("")

    async def _open(self, request: wire.OpenSite, call: Call) -> wire.Commits:
        copy, bundle = _Site(self._paths, request.site, call).repository, self._file_for(call, request.site.id)
        async with self._changing_copy:
            if request.sent and bundle.exists():
                await blocking(copy.unbundle, bundle)
            if request.sent:
                await blocking(copy.keep, "latest", request.sent)  # So that the next bundle can be small.
            return wire.Commits(await blocking(copy.open_copy, is_sha256=request.is_sha256))

    async def _prepare(self, request: wire.PrepareSite, call: Call) -> wire.SiteNews:
        site = _Site(self._paths, request.site, call)
        await site.checks.sweep()
        if (hand := self._worker_at(site)) is None:
            await blocking(site.place.replace_with, request.commit)
            if (failure := await site.set_up(request.setup, request.setup_limit, [])) and not request.is_begun:
                raise Conflict(f"{prompts.summary(failure)}. Its output is in {failure.result.log}.")
            hand = await self._pool.launch(replace(request.launch, cwd=site.place.path), site.key, call.caller)
        elif not site.place.exists():
            await self._pool.stop(hand)
        elif await blocking(site.place.catch_up, request.commit) is not None and request.setup:
            await site.set_up(request.setup, request.setup_limit, await blocking(site.place.authors_files))
        return self._news(hand, None)

    async def _prompt(self, request: wire.PromptSite, call: Call) -> wire.Prompted:
        if (hand := self._worker_at(_Site(self._paths, request.site, call))) is None:
            raise Conflict("its worker is no longer known. Retry the task.")
        turn = await self._ledger.accept(call.id, int, lambda: self._pool.prompt(hand, request.text, call.caller))
        return wire.Prompted(turn)

    async def _watch(self, request: wire.WatchSite, call: Call) -> wire.SiteNews:
        if (hand := self._worker_at(_Site(self._paths, request.site, call))) is None:
            return wire.SiteNews(Worker("", "gone"))
        if request.interrupt:
            await self._pool.interrupt(hand)
        await self._pool.until(hand, lambda _: self._news(hand, None).stamp != request.seen)
        news = self._news(hand, request.turn)
        await self._ledger.synced()
        return news

    def _news(self, hand: Hand, turn: int | None) -> wire.SiteNews:
        author, is_blocked = replace(self._pool.look(hand), draft=""), self._pool.is_blocked(hand)
        is_busy = rules.is_busy(author)
        outcome = self._pool.outcome(hand, turn) if turn and not is_busy else None
        stamp = digest(is_busy, is_blocked, author.state, author.standing, author.question, author.tokens)
        return wire.SiteNews(author, is_blocked, outcome and replace(outcome, prompt=""), stamp)

    async def _collect(self, request: wire.CollectSite, call: Call) -> wire.Collected:
        site = _Site(self._paths, request.site, call)
        work, bundle = await blocking(site.place.collect), self._file_for(call, request.site.id)
        return wire.Collected(work, await blocking(site.repository.bundle, request.site.id, [request.since], bundle))

    async def _close(self, request: wire.CloseSite, call: Call) -> Note:
        site, kept = _Site(self._paths, request.site, call), []
        await site.checks.sweep()
        self._file_for(call, request.site.id).unlink(missing_ok=True)
        if hand := self._worker_at(site):
            await self._pool.stop(hand)
        if request.safe:
            kept = await blocking(site.place.retire, request.safe, request.safe, request.byproducts)
        elif os.path.isdir(site.repository.top):
            await blocking(site.place.remove)  # No author has been at work in it.
        return Note(f"{site.place.path}, which holds {diffs.listed(kept, 3)}" if kept else "")


def _explaining_git(handler: Handler) -> Handler:
    async def handle(request: Any, call: Call) -> Reply | None:
        try:
            return await handler(request, call)
        except GitError as error:
            raise Conflict(f"git failed: {one_line(str(error), 500)}") from None

    return handle
