"""The asyncio task that owns one board. Requests write what they want to its store, and this makes it so."""

import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.board import mail_turns
from agyd.board.author_loop import AuthorLoop
from agyd.board.context import BoardContext, BoardFault
from agyd.board.finishing import acceptor, earlier_checks
from agyd.board.finishing.sequence import LAST_STEPS
from agyd.board.landing.merge_queue import MergeQueue
from agyd.board.model import base_texts, notices, scheduling
from agyd.board.model.events.scheduling import Blocked, BoardHalted, Started, WarmUpBegan, WarmUpEnded
from agyd.board.model.scheduling import Job
from agyd.board.model.states import Landing
from agyd.board.workspace import remote
from agyd.core.threads import in_thread
from agyd.git.runner import GitError
from agyd.protocol.board import BoardState
from agyd.protocol.errors import AgydError, StorageError, first_of
from agyd.text import one_line

log = logging.getLogger(__name__)

_RETRY_AFTER = 2
_RECHECK_DEADLINE = 10  # It is a wall-clock time, and timers stand still while a machine sleeps.
_REBOOTED = "the machine restarted, and the environment that the board ran with is gone."


class _RunningJob(NamedTuple):
    job: Job
    scope: anyio.CancelScope


class Runner:
    """Starts and cancels one board's jobs so that they match its store: one for each task, and the merge queue.

    It wakes only when the store changes, a deadline nears, or a host comes, goes or stays away. It keeps nothing
    that a restart needs.
    """

    def __init__(self, context: BoardContext) -> None:
        self.context = context
        self.store = context.store
        self.trouble = ""  # A fault, such as a full disk, that it is waiting out.
        self.publishing = anyio.Lock()  # So that two calls of `board pr` do not both open a pull request.
        self._jobs: dict[str, _RunningJob] = {}  # By task. One begins only when the one before it has ended.
        self._is_queue_running = False
        self._has_queue_failed = False
        self._has_gate_worktrees = bool(context.gate_worktrees())
        self._is_closing_workspaces = False
        self._is_finishing = False
        self._scope = anyio.CancelScope()
        self._no_hosts_since = math.inf
        self._wrapped_up_at = 0.0  # The last `wrap_up_at` for which the authors were told.
        self._logged_trouble = ""
        # This is done at once, before a request can supply another environment or plan.
        with contextlib.suppress(StorageError):
            context.adopt_migrated_authors()
            self._halt_after_reboot()

    @property
    def is_moving(self) -> bool:
        """Whether anything more will happen without a person."""
        if (
            self.store.row.state == "running"
            or self._is_queue_running
            or self._is_finishing
            or self.store.row.acceptance.visit
            or self._needs_merge_queue()
        ):
            return True
        jobs = [*(each.job for each in self._jobs.values()), *map(scheduling.job_for, self.store.tasks.active())]
        return any(map(scheduling.needs_no_person, jobs)) or bool(remote.closable(self.context))

    @property
    def is_replaced(self) -> bool:
        """Whether `end` has been called, since a fresh board has taken this one's name."""
        return self._scope.cancel_called

    def halt(self, state: BoardState, reason: str = "") -> None:
        """Stop, hold or end the board. Its turns and checks end, and its tasks keep their steps."""
        store = self.store
        with store.transaction():
            if state != "ended":
                for task in store.tasks.active():
                    store.apply(task.id, BoardHalted(reason))
                if store.row.sync_wanted_at is not None:
                    store.put_row(replace(store.row, sync_wanted_at=None, base_problem=base_texts.cut_short(reason)))
            if store.row.state == "running":
                store.put_row(store.row.halted(state, reason, time.time()))
                if state != "stopped":
                    spent = self.context.budgets.of_board()
                    store.announce(notices.halted(store.row, store.tasks.values(), store.criteria(), spent))

    def try_again(self) -> None:
        """Let the merge queue run again, since a person may have put right whatever stopped it."""
        self._has_queue_failed = False
        self.store.notify()

    def end(self) -> None:
        """Make `serve` return."""
        self._scope.cancel()

    async def serve(self) -> None:
        """Run the board's jobs until `end` is called."""
        with self._scope:
            async with anyio.create_task_group() as group:
                group.start_soon(self._end_mail_turns)
                await self._run_jobs()

    async def _end_mail_turns(self) -> None:
        while True:
            await self._guarded(lambda: mail_turns.end_those_not_allowed(self.context), _wait_and_try_again)

    async def _run_jobs(self) -> None:
        with self.store.listen(self.context.hosts.changes) as wakeup:
            while not (self.is_moving or any(map(scheduling.job_for, self.store.tasks.active()))):
                await wakeup.wait()
            await self.context.commands.sweep()
            with contextlib.suppress(GitError, OSError):  # The job that needs git will say what is wrong.
                await in_thread(self.context.repository.clear_locks)
            async with anyio.create_task_group() as jobs:
                while True:
                    try:
                        until_deadline = self._check_deadline(jobs)
                        self._decide(jobs)
                        patience = min(until_deadline, self._check_hosts())
                    except Exception as error:
                        await self._wait_out(error)
                    else:
                        await wakeup.wait(patience)

    def _decide(self, jobs: anyio.abc.TaskGroup) -> None:
        self._halt_after_reboot()
        if self.store.row.state == "running" and self.store.row.ready:
            self._start_tasks()
        if self._is_at_its_end() and not self._is_finishing:
            self._is_finishing = True
            jobs.start_soon(self._finish)
        elif self.store.row.acceptance.visit and not self._is_finishing:
            self._is_finishing = True
            jobs.start_soon(self._dismiss_acceptor)
        self._match_jobs_to_tasks(jobs)
        if not self._is_queue_running and self._needs_merge_queue():
            self._is_queue_running = True
            jobs.start_soon(self._run_merge_queue)
        if not self._is_closing_workspaces and remote.closable(self.context):
            self._is_closing_workspaces = True
            jobs.start_soon(self._close_remote_workspaces)

    def _halt_after_reboot(self) -> None:
        if not self.context.has_environment and scheduling.has_landing_to_do(self.store.row, self.store.tasks):
            self.halt("held", _REBOOTED)

    def _start_tasks(self) -> None:
        """Give out the free worker slots, and hold the board if only its budget or deadline keeps it from moving."""
        store, options, is_over = self.store, self.store.plan.options, self.context.budgets.is_board_over()
        busy = {id for id, running in self._jobs.items() if running.job != "warm_up"}
        limits = {"over_budget": is_over, "wrapping_up": store.row.is_wrapping_up}
        chosen = scheduling.to_start(store.tasks, options, busy, self.context.hosts_down(), **limits)
        for id, host in chosen.items():
            store.apply(id, Started(host))
        if not (any(limits.values()) or options.hosts) and (next_task := scheduling.to_warm_up(store.tasks)):
            store.apply(next_task.id, WarmUpBegan())
        if any(limits.values()) and not (scheduling.can_move(store.tasks, options, **limits) or self._is_at_its_end()):
            late = store.row.deadline.why_stopped if store.row.deadline and not is_over else ""
            self.halt("held", late or notices.over_budget(options.budget))

    def _check_deadline(self, jobs: anyio.abc.TaskGroup) -> float:
        """Have the authors wrap up, and then halt the board, as its deadline comes. Return when to look again."""
        store, now = self.store, time.time()
        if store.row.state != "running" or (deadline := store.row.deadline) is None:
            return math.inf
        if now >= deadline.at:
            self.halt("held", deadline.why_stopped)
            return math.inf
        if now >= deadline.wrap_up_at and self._wrapped_up_at != deadline.wrap_up_at:
            store.put_row(replace(store.row, deadline=replace(deadline, is_near=True)))
            self._wrapped_up_at = deadline.wrap_up_at
            for task in store.tasks.active():
                jobs.start_soon(self._guarded, AuthorLoop(self.context, task.id).tell_to_wrap_up, log.warning)
        return min((deadline.wrap_up_at if now < deadline.wrap_up_at else deadline.at) - now, _RECHECK_DEADLINE)

    def _is_at_its_end(self) -> bool:
        """Return whether the board is running, and no task could move even with more budget."""
        store = self.store
        is_running = store.row.state == "running" and store.row.ready
        return is_running and not scheduling.can_move(store.tasks, store.plan.options, over_budget=False)

    async def _finish(self) -> None:
        """Take the board's last steps, and end it if they make no more work."""
        plan, row = self.store.plan, self.store.row

        def is_wanted() -> bool:
            return self._is_at_its_end() and self.store.plan is plan and self.store.row.ran_at == row.ran_at

        async def take_last_steps() -> None:
            tips = set()  # The first step may move the branch. If a sync moves it later, all are taken again.
            for step in [] if self.store.tasks.fixes else LAST_STEPS:  # They have nothing to learn from a red branch.
                await step(self.context)
                tips.add(self.store.row.tip)
                if not is_wanted() or len(tips) > 1:
                    return
            tip = self.store.row.tip
            is_check_left_out = await earlier_checks.is_any_left_out(self.context)
            if is_wanted() and self.store.row.tip == tip:
                with self.store.transaction():
                    self.halt("ended")
                    self.store.put_row(replace(self.store.row, ended_on="" if is_check_left_out else tip))

        def on_fault(reason: str) -> None:
            self.halt("held", f"it cannot finish: {reason}")

        await self._guarded(lambda: self.store.during(is_wanted, take_last_steps), on_fault)
        self._is_finishing = False
        self.store.notify()

    async def _dismiss_acceptor(self) -> None:
        """Stop an acceptor whose last step was cancelled, since the board has halted or has other work."""
        await self._guarded(lambda: acceptor.dismiss(self.context), _wait_and_try_again)
        self._is_finishing = False
        self.store.notify()

    def _match_jobs_to_tasks(self, jobs: anyio.abc.TaskGroup) -> None:
        for id, running in self._jobs.items():
            if running.job != scheduling.job_for(self.store.tasks[id]):
                running.scope.cancel()
        for task in self.store.tasks.active():
            if task.id not in self._jobs and (job := scheduling.job_for(task)):
                self._jobs[task.id] = _RunningJob(job, anyio.CancelScope())
                jobs.start_soon(self._run_job, task.id, self._jobs[task.id])

    def _needs_merge_queue(self) -> bool:
        if self._has_queue_failed:
            return False
        is_unsettled = any(isinstance(task.state, Landing) for task in self.store.tasks.active())
        return (
            self._has_gate_worktrees or is_unsettled or scheduling.has_landing_to_do(self.store.row, self.store.tasks)
        )

    def _check_hosts(self) -> float:
        """Tell the user, once in each outage, that no host is up. Return the seconds until the next look.

        `host_timeout` passes first, since every host seems down for a moment after a restart.
        """
        store, options = self.store, self.store.plan.options
        down = self.context.hosts_down() if store.row.state == "running" else {}
        if len(down) < len(options.slots_by_host):
            self._no_hosts_since = math.inf
            if store.row.told_of_no_hosts:
                store.put_row(replace(store.row, told_of_no_hosts=False))
        elif not store.row.told_of_no_hosts and scheduling.needs_a_host(store.tasks):
            now = anyio.current_time()
            self._no_hosts_since = min(self._no_hosts_since, now)
            if (left := self._no_hosts_since + options.host_timeout - now) > 0:
                return left
            store.tell_of_no_hosts(list(down.values()))
        return math.inf

    async def _run_job(self, id: str, running: _RunningJob) -> None:
        def on_fault(reason: str) -> None:
            if running.job == "warm_up":  # The task will meet the fault again when it starts, and say so then.
                self.store.offer(id, WarmUpEnded())
            elif running.job == "work":
                self.store.offer(id, Blocked("trouble", reason))
            else:
                raise AgydError(reason)

        with running.scope:
            await self._guarded(lambda: getattr(AuthorLoop(self.context, id), running.job)(), on_fault)
        del self._jobs[id]
        self.store.notify()

    async def _run_merge_queue(self) -> None:
        def on_fault(reason: str) -> None:
            self.halt("held", f"it cannot land anything: {reason}")
            self._has_queue_failed = True

        self._has_gate_worktrees = not await self._guarded(MergeQueue(self.context).serve, on_fault)
        self._is_queue_running = False
        self.store.notify()

    async def _close_remote_workspaces(self) -> None:
        await self._guarded(lambda: remote.close_workspaces(self.context), _wait_and_try_again)
        self._is_closing_workspaces = False
        self.store.notify()

    async def _guarded(self, job: Callable[[], Awaitable[None]], on_fault: Callable[[str], None]) -> bool:
        """Run a job, and return whether it ran to its end. One that is still wanted after a fault is begun again.

        `on_fault` is given the reason for a failure. If it raises, the runner waits a little instead.
        """
        try:
            await job()
        except Exception as raised:
            try:
                self._act_on(first_of(raised), on_fault)
            except Exception as unhandled:
                await self._wait_out(unhandled)
            return False
        return True

    def _act_on(self, error: BaseException, on_fault: Callable[[str], None]) -> None:
        match error:
            case BoardFault():
                self.halt("held", str(error))
            case StorageError():
                raise error
            case GitError():
                on_fault(f"git failed: {one_line(str(error), 500)}")
            case AgydError() | OSError():
                on_fault(one_line(str(error), 500))
            case _:
                log.error("board %s has met a bug", self.store.row.name, exc_info=error)
                on_fault(f"agyd failed with {error!r}. This is a bug; `agyctl daemon status` names the log.")

    async def _wait_out(self, error: Exception) -> None:
        if self._logged_trouble != str(error):
            trace = None if isinstance(error, AgydError) else error
            log.error("board %s will try again: %s", self.store.row.name, error, exc_info=trace)
        self.trouble = self._logged_trouble = str(error)
        self.store.notify()
        try:
            await anyio.sleep(_RETRY_AFTER)
        finally:
            self.trouble = ""


def _wait_and_try_again(reason: str) -> None:
    raise AgydError(reason)
