"""What the jobs of one board share: its records, workers, checks and folders."""

import contextlib
import os
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import ParamSpec, TypeVar

import anyio
import anyio.to_thread
from msgspec.structs import replace

from agyd.board import hiring, rules
from agyd.board.checks import ShellChecks
from agyd.board.records import Hand, Role, Task
from agyd.board.seams import Checks, Failure, OtherHosts, WorkerPool
from agyd.board.sheet import Sheet
from agyd.core.calls import Caller
from agyd.core.environments import Environments, ProcessEnvironment
from agyd.core.paths import Paths, private_folder
from agyd.git.checkouts import Checkout, GateWorktree, TaskWorktree
from agyd.git.repository import Repository
from agyd.plans.model import digest
from agyd.protocol.errors import AgydError, BadInput, Conflict, HostUnreachable, NotFound
from agyd.protocol.sites import Site
from agyd.protocol.workers import Launch
from agyd.system import environment

P = ParamSpec("P")
T = TypeVar("T")

AFTER_OUTAGE = 1  # Seconds before the next try, in case a host is up and still loses every call.


class Held(Exception):
    """A fault that is no task's, so the whole board stops. The message has its cause and its remedy."""


async def blocking(work: Callable[P, T], *arguments: P.args, **more: P.kwargs) -> T:
    """A cancellation waits for it, and takes effect at the caller's next wait."""
    return await anyio.to_thread.run_sync(lambda: work(*arguments, **more))


class Kit:
    def __init__(
        self, sheet: Sheet, pool: WorkerPool, hosts: OtherHosts, paths: Paths, environments: Environments
    ) -> None:
        row = sheet.row
        self.sheet = sheet
        self.pool = pool
        self.hosts = hosts
        self.sending: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)
        self._environments = environments
        self._folder = paths.state.resolve() / "boards" / f"{row.name}-{row.key}"
        self.repository = Repository(row.repository, row.branch, row.marker, self._folder, self._inherited)
        self.checks: Checks = ShellChecks(row.marker, self._inherited)

    @property
    def has_environment(self) -> bool:
        return self._environments.of(self.sheet.row.marker) is not None

    def take_environment(self, caller: Caller) -> None:
        self._environments.keep(self.sheet.row.marker, caller)

    def _inherited(self) -> ProcessEnvironment:
        """After a reboot, the daemon's will do for clearing up."""
        return self._environments.of(self.sheet.row.marker) or ProcessEnvironment(dict(os.environ), 0o022)

    def _place(self, kind: str, name: str) -> Path:
        return private_folder(self._folder / kind) / name

    def workplace(self, id: str) -> TaskWorktree:
        return TaskWorktree(self.repository, self._place("tasks", id))

    def review_copy(self, id: str) -> Checkout:
        return Checkout(self.repository, self._place("reviews", id))

    def scratch(self, number: int) -> GateWorktree:
        return GateWorktree(self.repository, self._place("gates", str(number)))

    def scratches(self) -> list[GateWorktree]:
        """Those that are there, whole or in part."""
        return [self.scratch(int(name)) for name in {path.stem for path in self._folder.glob("gates/[0-9]*")}]

    def hosts_down(self) -> dict[str, str]:
        """Those of the plan, each with the reason."""
        return {host: why for host in self.sheet.plan.options.places if (why := self.hosts.why_down(host))}

    def is_outage(self, host: str, error: AgydError) -> bool:
        """As against a refusal."""
        return isinstance(error, HostUnreachable) or (isinstance(error, NotFound) and bool(self.hosts.why_down(host)))

    def site_of(self, hand: Hand) -> Site:
        return Site(digest(self.repository.top), hand.site)

    @contextlib.contextmanager
    def bundle_file(self, hand: Hand) -> Iterator[Path]:
        try:
            yield (file := self._place("bundles", hand.site))
        finally:
            file.unlink(missing_ok=True)

    async def run(self, step: str, command: str, checkout: Checkout, label: str) -> Failure | None:
        log, timeout = self._place("logs", f"{label}-{step}.log"), self.sheet.plan.options.check_timeout
        result = await self.checks.run(command, checkout.path, str(log), timeout)
        return Failure(step, command, result) if result.failure else None

    async def caller(self) -> Caller:
        """Whoever ran the board, as its workers are to see them."""
        env, umask = await blocking(self.repository.barring_pushes)
        return Caller(os.getpid(), self.repository.top, environment.pack(env), umask)

    async def hire(self, id: str, role: Role, request: Launch, caller: Caller) -> Hand:
        """The worker that the task has in that role, if it was launched just so. Otherwise a new one."""
        terms = hiring.terms_of(request)
        if (hand := self.sheet.tasks[id].hand(role)) and hand.terms == terms and self.pool.look(hand).state != "gone":
            return hand
        await self.release(id, role)
        hires = self.sheet.tasks[id].hires
        try:
            with anyio.CancelScope(shield=True):  # Or a worker would be left that no task knows of.
                new = await self.pool.launch(request, f"{self.sheet.row.marker}/{id}/{hires}", caller)
        except (BadInput, Conflict) as error:
            raise Held(f"no worker could be launched for {id}: {error}") from None
        self.sheet.note(id, hires=hires + 1, **{role: (new := replace(new, terms=terms))})
        return new

    async def release(self, id: str, role: Role) -> None:
        if (hand := self.sheet.tasks[id].hand(role)) and hand.site:
            self.sheet.put(rules.leaving_site(self.sheet.tasks[id]))
        elif hand:
            await self.pool.stop(hand)
            self.sheet.note(id, tokens=self.sheet.tasks[id].tokens + self.pool.look(hand).tokens, **{role: None})

    def tokens_of(self, task: Task) -> int:
        return task.tokens + sum(hand.tokens if hand.site else self.pool.look(hand).tokens for hand in task.hands)

    def is_over_budget(self, task: Task | None = None) -> bool:
        """The task's own, or else the board's."""
        budget = task.spec.budget if task else self.sheet.plan.options.budget
        return budget is not None and sum(map(self.tokens_of, [task] if task else self.sheet.tasks.values())) >= budget
