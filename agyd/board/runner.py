"""The task that owns one board. Requests write what they want to its sheet; this makes it so.

It wakes only when the sheet changes or a host comes, goes or stays away. It keeps nothing that a restart needs.
"""

import contextlib
import logging
import math
import time
from collections.abc import Awaitable, Callable
from typing import NamedTuple

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.board import leaving, rules
from agyd.board.authoring import Authoring
from agyd.board.kit import Held, Kit, blocking
from agyd.board.lander import Lander
from agyd.board.rules import Job
from agyd.board.visiting import Visit
from agyd.git.runner import GitError
from agyd.protocol.board import BoardState
from agyd.protocol.errors import AgydError, StorageError
from agyd.protocol.hub import HERE
from agyd.text import one_line

log = logging.getLogger(__name__)

_RETRY_AFTER = 2
_REBOOTED = "the machine restarted, and the environment that the board ran with is gone."
_OVER_BUDGET = "its budget of {:,} tokens is used up. Raise `budget` in the plan."


class _Running(NamedTuple):
    job: Job
    scope: anyio.CancelScope


class Runner:
    def __init__(self, kit: Kit) -> None:
        self.kit = kit
        self._sheet = kit.sheet
        self._jobs: dict[str, _Running] = {}  # By task. One is begun only when the one before it has ended.
        self._is_landing = self._is_closing = False
        self._lander_has_failed = False
        self._has_scratch = bool(kit.scratches())
        self._scope = anyio.CancelScope()
        self._hostless_since = math.inf
        self._logged = ""
        self.trouble = ""
        with contextlib.suppress(StorageError):  # At once, before a request can supply another. Else `_decide` does.
            self._halt_after_reboot()

    @property
    def is_moving(self) -> bool:
        """Whether anything more will happen without a person."""
        jobs = [*(each.job for each in self._jobs.values()), *map(rules.job_for, self._sheet.tasks.values())]
        has_jobs = any(job not in (None, "listen") for job in jobs) or bool(leaving.to_close(self.kit))
        return self._sheet.row.state == "running" or has_jobs or self._is_landing or self._needs_lander()

    def halt(self, state: BoardState, reason: str = "") -> None:
        """Its turns and checks end, and its tasks keep their places."""
        sheet = self._sheet
        with sheet.change():
            if state != "ended":
                sheet.put(*(rules.halted_task(task, reason) for task in sheet.tasks.values()))
            if sheet.row.state == "running":
                sheet.put_row(rules.halted(sheet.row, state, reason, time.time()))

    def _halt_after_reboot(self) -> None:
        if not self.kit.has_environment and rules.has_landing_to_do(self._sheet.row, self._sheet.tasks):
            self.halt("held", _REBOOTED)

    def try_again(self) -> None:
        """A person may have put right whatever stopped the lander."""
        self._lander_has_failed = False
        self._sheet.notify()

    def end(self) -> None:
        self._scope.cancel()

    def _needs_lander(self) -> bool:
        row, tasks = self._sheet.row, self._sheet.tasks
        is_unsettled = self._has_scratch or any(task.state == "landing" for task in tasks.values())
        return not self._lander_has_failed and (is_unsettled or rules.has_landing_to_do(row, tasks))

    async def serve(self) -> None:
        with self._scope, self._sheet.listen(self.kit.hosts.changes) as wakeup:
            while not (self.is_moving or any(map(rules.job_for, self._sheet.tasks.values()))):
                await wakeup.wait()
            await self.kit.checks.sweep()
            with contextlib.suppress(GitError, OSError):  # The job that needs git will say what is wrong.
                await blocking(self.kit.repository.clear_locks)
            async with anyio.create_task_group() as jobs:
                while True:
                    try:
                        self._decide(jobs)
                        patience = self._mind_hosts()
                    except Exception as error:
                        await self._wait_out(error)
                    else:
                        await wakeup.wait(patience)

    def _mind_hosts(self) -> float:
        """Tell the user, once an outage, that no host is up. Returns how soon to look again.

        `host_timeout` passes first, since every host seems down for a moment after a restart.
        """
        sheet, options = self._sheet, self._sheet.plan.options
        down = self.kit.hosts_down() if sheet.row.state == "running" else {}
        if len(down) < len(options.places):
            self._hostless_since = math.inf
            if sheet.row.hostless:
                sheet.put_row(replace(sheet.row, hostless=False))
        elif not sheet.row.hostless and rules.needs_a_host(sheet.tasks):
            self._hostless_since = min(self._hostless_since, now := anyio.current_time())
            if (left := self._hostless_since + options.host_timeout - now) > 0:
                return left
            sheet.note_hostless(down.values())
        return math.inf

    def _decide(self, jobs: anyio.abc.TaskGroup) -> None:
        sheet = self._sheet
        self._halt_after_reboot()
        if sheet.row.state == "running" and sheet.row.ready:
            options, is_over = sheet.plan.options, self.kit.is_over_budget()
            busy = {id for id, running in self._jobs.items() if running.job != "warm"}
            chosen = rules.to_start(sheet.tasks, options, busy, self.kit.hosts_down(), over_budget=is_over)
            sheet.put(*(rules.started(task, time.time()) for task in chosen))
            if not (is_over or options.hosts) and (warming := rules.next_in_line(sheet.tasks)):
                sheet.put(warming)
            if not rules.can_move(sheet.tasks, options, over_budget=is_over):
                if rules.can_move(sheet.tasks, options, over_budget=False):
                    self.halt("held", _OVER_BUDGET.format(options.budget))
                else:
                    self.halt("ended")
        for id, task in sheet.tasks.items():
            job, running = rules.job_for(task), self._jobs.get(id)
            if running and running.job != job:
                running.scope.cancel()
            elif job and not running:
                self._jobs[id] = _Running(job, anyio.CancelScope())
                jobs.start_soon(self._do, id, self._jobs[id])
        if not self._is_landing and self._needs_lander():
            self._is_landing = True
            jobs.start_soon(self._land)
        if not self._is_closing and leaving.to_close(self.kit):
            self._is_closing = True
            jobs.start_soon(self._close_sites)

    async def _close_sites(self) -> None:
        def give_up(reason: str) -> None:
            raise AgydError(reason)

        await self._guarded(lambda: leaving.close_sites(self.kit), give_up)
        self._is_closing = False
        self._sheet.notify()

    async def _do(self, id: str, running: _Running) -> None:
        def park(reason: str) -> None:
            if running.job == "warm":  # The task will meet the fault again when it starts, and say so.
                self._sheet.note(id, warming=False)
            elif running.job != "work":
                raise AgydError(reason)
            elif (task := self._sheet.tasks[id]).state == "working":
                self._sheet.put(rules.parked(rules.paused(task), "trouble", reason, time.time()))

        kind = Authoring if self._sheet.tasks[id].host == HERE else Visit
        with running.scope:
            await self._guarded(getattr(kind(self.kit, id), running.job), park)
        del self._jobs[id]
        self._sheet.notify()

    async def _land(self) -> None:
        def give_up(reason: str) -> None:
            self.halt("held", f"it cannot land anything: {reason}")
            self._lander_has_failed = True

        self._has_scratch = not await self._guarded(Lander(self.kit).serve, give_up)
        self._is_landing = False
        self._sheet.notify()

    async def _guarded(self, job: Callable[[], Awaitable[None]], on_fault: Callable[[str], None]) -> bool:
        """Whether it ran to its end. A job that is still wanted after a fault is begun again."""
        try:
            await job()
        except Exception as raised:
            error: BaseException = raised
            while isinstance(error, BaseExceptionGroup):
                error = error.exceptions[0]
            try:
                self._act_on(error, on_fault)
            except Exception as unexpected:
                await self._wait_out(unexpected)
            return False
        return True

    def _act_on(self, error: BaseException, on_fault: Callable[[str], None]) -> None:
        match error:
            case Held():
                self.halt("held", str(error))
            case StorageError():
                raise error
            case GitError():
                on_fault(f"git failed: {one_line(str(error), 500)}")
            case AgydError() | OSError():
                on_fault(one_line(str(error), 500))
            case _:
                log.error("board %s has met a bug", self._sheet.row.name, exc_info=error)
                on_fault(f"agyd failed with {error!r}. This is a bug; `agyctl daemon status` names the log.")

    async def _wait_out(self, error: Exception) -> None:
        if self._logged != str(error):
            trace = None if isinstance(error, AgydError) else error
            log.error("board %s will try again: %s", self._sheet.row.name, error, exc_info=trace)
        self.trouble = self._logged = str(error)
        self._sheet.notify()
        try:
            await anyio.sleep(_RETRY_AFTER)
        finally:
            self.trouble = ""
