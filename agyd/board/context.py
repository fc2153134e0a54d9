"""What the jobs of one board share: its store, workers, repository, commands and folders."""

import os
from collections import defaultdict
from collections.abc import Sequence

import anyio
from msgspec.structs import replace

from agyd.board.budgets import Budgets
from agyd.board.clones import Clones
from agyd.board.interfaces import OtherHosts, WorkerPool
from agyd.board.model import launch_requests
from agyd.board.model.events.resources import WorkerAssigned, WorkerReleased, WorkerSeen
from agyd.board.model.task import Role, Task, WorkerRef
from agyd.board.store import BoardStore
from agyd.core.calls import Caller
from agyd.core.environments import Environments, ProcessEnvironment
from agyd.core.paths import Paths
from agyd.core.threads import in_thread
from agyd.git.checkouts import Checkout, GateWorktree
from agyd.git.task_worktree import TaskWorktree
from agyd.plans.model import Options, digest
from agyd.protocol.confinement import Refusal, Widening
from agyd.protocol.hub import HERE
from agyd.protocol.spending import NOTHING, Spend
from agyd.protocol.workers import Launch, Worker


class BoardFault(Exception):
    """A fault that is no task's, so the whole board stops. The message has its cause and its remedy."""


class BoardContext(Clones):
    """Everything that the runner, the author loops and the merge queue of one board work with."""

    def __init__(
        self, store: BoardStore, pool: WorkerPool, hosts: OtherHosts, paths: Paths, environments: Environments
    ) -> None:
        row = store.row
        folder = paths.state.resolve() / "boards" / f"{row.name}-{row.key}"
        super().__init__(paths, folder, row.repository, row.branch, row.marker)
        self._environments = environments
        self.store = store
        self.pool = pool
        self.hosts = hosts
        self.budgets = Budgets(store, pool)
        self.checking_again = anyio.Lock()  # For the one worktree in which landed tasks' checks are run again.
        self.sending: defaultdict[str, anyio.Lock] = defaultdict(anyio.Lock)  # One for each host's bundles.

    @property
    def options(self) -> Options:
        return self.store.plan.options

    @property
    def allowed(self) -> Widening | None:
        return self.store.row.allowed

    @property
    def has_environment(self) -> bool:
        """Whether the environment of `board run` is still known. A reboot loses it."""
        return self._environments.of(self.store.row.marker) is not None

    def take_environment(self, caller: Caller) -> None:
        """Run the board's commands and workers with this caller's environment from now on."""
        self._environments.keep(self.store.row.marker, caller)

    def _environment(self) -> ProcessEnvironment:
        # After a reboot, the daemon's own will do for clearing up.
        return self._environments.of(self.store.row.marker) or ProcessEnvironment(dict(os.environ), 0o022)

    def note_refusals(self, who: str, refused: Sequence[Refusal]) -> None:
        """Keep what confinement refused a task's worker or a command, for the report."""
        if (row := self.store.row.with_refusals(who, refused)) != self.store.row:
            self.store.put_row(row)

    def check_counted(self, id: str, worker: Worker) -> None:
        """Raise `BoardFault` if the task's worker would spend beyond the reach of a budget that covers it."""
        if why := self.budgets.why_uncounted(worker, self.store.tasks[id]):
            raise BoardFault(why)

    def task_worktree(self, id: str) -> TaskWorktree:
        return TaskWorktree(self.repository, self.path("tasks", id))

    def review_copy(self, id: str) -> Checkout:
        return Checkout(self.repository, self.path("reviews", id))

    def gate_worktree(self, number: int) -> GateWorktree:
        return GateWorktree(self.repository, self.path("gates", str(number)))

    def trial_worktree(self) -> GateWorktree:
        """Return the worktree in which the gate is run on the base, and then the plan is tried."""
        return self.spare_worktree("trial")

    def gate_worktrees(self) -> list[GateWorktree]:
        """Return the merge queue's worktrees that are on disk, whole or in part."""
        paths = [*self._folder.glob("gates/[0-9]*"), *self._folder.glob("gates/trial*")]
        return [self.spare_worktree(name) for name in {path.stem for path in paths}]

    async def start_of(self, task: Task, work: str) -> str:
        """Return the commit from which its author's own change is measured, in work that has not landed."""
        start = await in_thread(self.repository.base_of, work, self.store.row.tip, task.id)
        if task.merge is None or task.commits:
            return start
        has_taken_no_more = await in_thread(self.repository.contains, start, task.merge.start)
        return task.merge.start if has_taken_no_more else start

    async def note_commits_taken_off(self, tip: str) -> None:
        """Record which tasks have landed commits that someone has since taken off the branch, whose tip this is."""
        owners = {commit: task.id for task in self.store.tasks.values() for commit in task.commits}
        missing = await in_thread(self.repository.not_copied, owners, tip) if owners else set()
        ids = list(dict.fromkeys(id for commit, id in owners.items() if commit in missing))
        if ids != self.store.row.taken_off:
            self.store.put_row(replace(self.store.row, taken_off=ids))

    def hosts_down(self) -> dict[str, str]:
        """Map each of the plan's hosts that is down to the reason why."""
        return {host: why for host in self.store.plan.options.slots_by_host if (why := self.hosts.why_down(host))}

    async def ensure_worker(self, id: str, role: Role, request: Launch, host: str = HERE) -> WorkerRef:
        """Return the task's worker in that role if it suits the request. Otherwise assign one, yet to be launched."""
        launch_hash = launch_requests.hash_of(request, self.store.row.allowed)
        current = self.store.tasks[id].workers.in_role(role)
        if current and (current.launch_hash, current.host) == (launch_hash, host):
            return current
        await self.release_worker(id, role)
        key = digest(self.store.row.key, id, self.store.tasks[id].workers.launches)
        worker = WorkerRef(0, request.name, launch_hash, host, key)
        if worker.is_remote:
            worker = replace(worker, name=f"{request.name}@{host}")
        self.store.apply(id, WorkerAssigned(role, worker))
        return worker

    def adopt_migrated_authors(self) -> None:
        """Count each author that has no launch hash as suiting the present plan, so that it keeps its conversation."""
        row, plan = self.store.row, self.store.plan
        for task in self.store.tasks.active():
            if (author := task.workers.author) and not author.launch_hash:
                launch_hash = launch_requests.hash_of(launch_requests.for_author(row.name, plan, task), row.allowed)
                self.store.apply(task.id, WorkerSeen("author", replace(author, launch_hash=launch_hash)))

    async def release_worker(self, id: str, role: Role) -> None:
        """Stop the task's worker in that role, if it has one. One on another host is stopped when that can be done."""
        if (worker := self.store.tasks[id].workers.in_role(role)) is None:
            return
        spent = NOTHING
        if not worker.is_remote and (launched := worker if worker.id else self.pool.find(worker.key)):
            await self.pool.stop(launched)
            spent = Spend.of(self.pool.status(launched).worker)
        self.store.apply(id, WorkerReleased(role, spent))
