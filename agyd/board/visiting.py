"""A task whose author is on another host.

Its worktree here stays the real one. Before each turn it is sent to the author's site, and afterwards the site's work
is merged back. So a site can be given up at any time, and nothing that it does later is ever looked at.
"""

import math
import secrets
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from msgspec.structs import replace

from agyd.board import hiring, prompts, rules
from agyd.board.authoring import Authoring
from agyd.board.kit import AFTER_OUTAGE, Held, Kit, blocking
from agyd.board.records import Hand, Outgoing, Role
from agyd.board.seams import Failure
from agyd.git.runner import GitError
from agyd.plans.model import digest
from agyd.protocol import sites as wire
from agyd.protocol.base import Reply, Request
from agyd.protocol.errors import AgydError, BadInput, Conflict, StorageError
from agyd.protocol.workers import Turn, Worker

T = TypeVar("T")
R = TypeVar("R", bound=Reply)

_LONGEST_PAUSE = 30  # A person who stops a board waits no longer than this for a host.


class _Vanished(Exception):
    pass


class _Afar:
    """The `Watched` pool of one task. Its reviewer is on this machine."""

    def __init__(self, kit: Kit, id: str) -> None:
        self._kit = kit
        self._id = id
        self._news = wire.SiteNews(Worker("", "gone"))
        self._seen = ""

    async def insisting(self, call: Callable[[], Awaitable[T]]) -> T:
        deadline = math.inf
        while True:
            try:
                return await call()
            except AgydError as error:
                task, patience = self._kit.sheet.tasks[self._id], self._kit.sheet.plan.options.host_timeout
                if not self._kit.is_outage(task.host, error):
                    raise
                patience = patience if task.state == "working" else min(patience, _LONGEST_PAUSE)
                deadline = min(deadline, anyio.current_time() + patience)
            self._seen = ""  # So that the next try is answered at once, and a later outage is timed afresh.
            await anyio.sleep(AFTER_OUTAGE)
            if not (task.author and task.author.safe and await self._comes_back(task.host, deadline)):
                raise _Vanished

    async def _comes_back(self, host: str, deadline: float) -> bool:
        """It is waited for past the deadline while no other host could take the task."""
        kit, sheet = self._kit, self._kit.sheet

        def is_up() -> bool:
            return not kit.hosts.why_down(host)

        def has_another() -> bool:
            return bool(sheet.plan.options.places.keys() - {host, *kit.hosts_down()})

        if sheet.tasks[self._id].state == "working":
            sheet.note(self._id, reason=f"it waits for its host: {kit.hosts.why_down(host) or 'a call was lost'}")
        with anyio.CancelScope(deadline=deadline):
            await sheet.until(is_up, kit.hosts.changes)
        if sheet.tasks[self._id].state != "working":
            return anyio.current_time() < deadline
        await sheet.until(lambda: is_up() or has_another(), kit.hosts.changes)
        if sheet.tasks[self._id].state == "working":
            sheet.note(self._id, reason="")
        return is_up()

    async def ask(self, hand: Hand, request: Request[R], key: str = "") -> R:
        return await self.insisting(lambda: self._kit.hosts.ask(hand.host, request, key))

    async def hear(self, hand: Hand, request: Callable[[], Request[wire.SiteNews]]) -> Worker:
        self._news = await self.insisting(lambda: self._kit.hosts.ask(hand.host, request()))
        self._seen = self._news.stamp
        author, known = self._news.author, self._kit.sheet.tasks[self._id].author or hand
        known = replace(known, name=author.name or known.name, tokens=max(author.tokens, known.tokens))
        self._kit.sheet.note(self._id, author=known)
        return author

    def _watch(self, hand: Hand, *, interrupt: bool = False) -> wire.WatchSite:
        seen = "" if interrupt else self._seen
        return wire.WatchSite(self._kit.site_of(hand), self._kit.sheet.tasks[self._id].turn, seen, interrupt)

    def look(self, hand: Hand) -> Worker:
        return self._news.author if hand.site else self._kit.pool.look(hand)

    def is_blocked(self, hand: Hand) -> bool:
        return self._news.is_blocked if hand.site else self._kit.pool.is_blocked(hand)

    def outcome(self, hand: Hand, turn: int) -> Turn | None:
        return self._news.outcome if hand.site else self._kit.pool.outcome(hand, turn)

    async def until(self, hand: Hand, reached: Callable[[Worker], bool]) -> Worker:
        if not hand.site:
            return await self._kit.pool.until(hand, reached)
        self._seen = ""
        while not reached(worker := await self.hear(hand, lambda: self._watch(hand))):
            pass
        return worker

    async def interrupt(self, hand: Hand) -> None:
        if not hand.site:
            await self._kit.pool.interrupt(hand)
        elif (task := self._kit.sheet.tasks[self._id]).abroad or task.turn:
            await self.hear(hand, lambda: self._watch(hand, interrupt=True))


class Visit(Authoring):
    def __init__(self, kit: Kit, id: str) -> None:
        super().__init__(kit, id)
        self._pool = self._afar = _Afar(kit, id)

    async def work(self) -> None:
        try:
            await self._deliver()
            await super().work()
        except _Vanished:
            self._sheet.put(rules.stranded(self._task))

    async def pause(self) -> None:
        try:
            await super().pause()
        except StorageError:
            raise
        except (_Vanished, AgydError, GitError):  # Closing the site will say what is left there.
            self._sheet.put(rules.stranded(self._task))

    async def _set_up(self, label: str, authors_files: list[str]) -> Failure | None:
        """It is run at the site."""
        return None

    async def _prompt(self) -> None:
        conflicts = await blocking(self._place.catch_up, self._green) if self._task.behind else None
        request = hiring.author(self._sheet.row.name, self._sheet.plan, self._task.spec, ".")
        hand, terms = self._task.author, hiring.terms_of(request)
        if not (hand and hand.site and hand.terms == terms):
            await self._kit.release(self._id, "author")
            site = digest(self._sheet.row.key, self._id, self._task.hires)
            hand = Hand(0, f"{request.name}@{self._task.host}", terms, self._task.host, site)
            self._sheet.note(self._id, author=hand, hires=self._task.hires + 1)
            await self._sheet.synced()  # Or a power cut could leave a site that nobody closes.
        options, commit = self._sheet.plan.options, await blocking(self._place.collect)
        prepare = wire.PrepareSite(
            self._kit.site_of(hand),
            commit,
            request,
            options.setup,
            options.check_timeout,
            is_begun=self._task.attempts > 0,
        )
        try:
            async with self._kit.sending[hand.host]:  # One at a time, so that the history is sent once.
                await self._send(hand, commit)
            author = await self._afar.hear(hand, lambda: prepare)
        except (BadInput, Conflict) as error:
            raise Held(f"{self._id} cannot be started {error}") from None
        if author.state == "gone":
            return await self._kit.release(self._id, "author")
        self._note_safe(commit)
        before = [self._sheet.tasks[id] for id in self._task.spec.after]
        text = prompts.for_author(self._task, before, author.conversation_id, conflicts or [])
        self._decide(lambda task: rules.dispatched(task, Outgoing(secrets.token_hex(8), text)))
        return await self._deliver()

    async def _send(self, hand: Hand, commit: str) -> None:
        opening = wire.OpenSite(self._kit.site_of(hand), is_sha256=len(commit) == 64)
        has = await self._afar.ask(hand, opening)
        with self._kit.bundle_file(hand) as file:
            if await blocking(self._kit.repository.bundle, self._id, has.commits, file):
                await self._afar.insisting(lambda: self._kit.hosts.send_file(file, hand.host, hand.site))
                await self._afar.ask(hand, replace(opening, sent=commit))

    def _note_safe(self, commit: str) -> None:
        if hand := self._task.author:
            self._sheet.note(self._id, author=replace(hand, safe=commit))

    async def _deliver(self) -> None:
        if not ((outgoing := self._task.outgoing) and (hand := self._task.author)):
            return
        await self._sheet.synced()  # So that it is only ever sent with this key.
        sent = await self._afar.ask(hand, wire.PromptSite(self._kit.site_of(hand), outgoing.text), outgoing.key)
        self._sheet.note(self._id, outgoing=None, turn=sent.turn)

    async def _outcome(self, role: Role, hand: Hand, id: int) -> Turn | None:
        await self._bring_home()
        return await super()._outcome(role, hand, id)

    async def _bring_home(self) -> None:
        if not (self._task.abroad and (hand := self._task.author) and hand.safe):
            return
        found = await self._afar.ask(hand, wire.CollectSite(self._kit.site_of(hand), hand.safe))
        if found.is_bundled:
            with self._kit.bundle_file(hand) as file:
                await self._afar.insisting(lambda: self._kit.hosts.fetch_file(hand.host, hand.site, file))
                await blocking(self._kit.repository.unbundle, file)
        if not self._place.exists():
            await self._prepare()
        await blocking(self._place.follow, found.work, hand.safe)
        self._note_safe(found.work)
        self._sheet.note(self._id, abroad=False)
