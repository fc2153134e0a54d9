"""The board's requests. Each is one change to a sheet, made once however often its call is retried."""

import os
import secrets
import time
from collections.abc import Callable

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.board import finding, prompts, replanning, reports, rules, sources
from agyd.board.kit import Kit, blocking
from agyd.board.records import BoardRow, Task, branch_of
from agyd.board.runner import Runner
from agyd.board.seams import OtherHosts, WorkerPool
from agyd.board.sheet import Office, Sheet
from agyd.core.calls import Call
from agyd.core.environments import Environments
from agyd.core.paths import Paths
from agyd.git import repository
from agyd.plans.model import Plan, board_name
from agyd.protocol import board as wire
from agyd.protocol.base import check_message
from agyd.protocol.errors import BadInput, Conflict, StorageError
from agyd.protocol.hub import HERE
from agyd.text import one_line

_MAX_ANSWER_BYTES = 32_000


class Boards:
    def __init__(
        self, office: Office, paths: Paths, pool: WorkerPool, hosts: OtherHosts, tasks: anyio.abc.TaskGroup
    ) -> None:
        self._office = office
        self._ledger = office.ledger
        self._paths = paths
        self._pool = pool
        self._hosts = hosts
        self._tasks = tasks
        self._environments = Environments(paths)
        self._runners: dict[str, Runner] = {}  # By key.
        self._taking_up = anyio.Lock()

    def start(self) -> None:
        """Take over what an earlier daemon left."""
        for sheet in Sheet.all(self._office):
            self._serve(self._runner_for(sheet))

    def _runner_for(self, sheet: Sheet) -> Runner:
        return Runner(Kit(sheet, self._pool, self._hosts, self._paths, self._environments))

    def _serve(self, runner: Runner) -> None:
        self._runners[runner.kit.sheet.row.key] = runner
        self._tasks.start_soon(runner.serve)

    def save_environments_again(self) -> None:
        self._environments.save_again()

    def problems(self) -> list[str]:
        return sorted({runner.trouble for runner in self._runners.values()} - {""})

    def described(self) -> list[wire.Board]:
        """The one that was run last comes first."""
        return [reports.board(runner) for runner in self._latest_first()]

    def of_note(self) -> list[wire.Board]:
        """The one that was run last, and the others that are moving or need a person."""

        def needs_watching(runner: Runner) -> bool:
            sheet = runner.kit.sheet
            return runner.is_moving or sheet.row.state == "held" or any(each.cause for each in sheet.tasks.values())

        return [reports.board(each) for at, each in enumerate(self._latest_first()) if not at or needs_watching(each)]

    def _latest_first(self) -> list[Runner]:
        return sorted(self._runners.values(), key=lambda runner: -runner.kit.sheet.row.ran_at)

    async def check(self, request: wire.CheckPlan, call: Call) -> wire.PlanOutline:
        return reports.outline(
            board_name(request.plan), await sources.plan_of(request, call.caller, self._pool, self._hosts)
        )

    async def list_boards(self, request: wire.ListBoards, call: Call) -> wire.Boards:
        return wire.Boards(self.described())

    async def run(self, request: wire.RunBoard, call: Call) -> wire.Board:
        if (key := self._ledger.recall(call.id, str)) is None:
            self._refuse_hands(call)
            plan = await sources.plan_of(request, call.caller, self._pool, self._hosts)
            async with self._taking_up:
                key = await self._take_up(request, plan, call)
        await self._ledger.synced()
        runner = self._runners.get(key) or await self._board(board_name(request.plan), call)
        return reports.board(runner) if request.detach else await self._watch(runner, call, request.timeout)

    async def _take_up(self, request: wire.RunBoard, plan: Plan, call: Call) -> str:
        caller, name, top = call.caller, board_name(request.plan), await self._top(call)
        path = str(caller.path(request.plan))
        old = next((each for each in self._runners.values() if finding.is_of(each.kit.sheet.row, top, name)), None)
        kept = None if request.fresh else old
        name = kept.kit.sheet.row.name if kept else name
        start = await blocking(repository.start_from, caller.cwd, caller.env, path, branch_of(name))
        if start.is_shallow and plan.options.places.keys() != {HERE}:
            raise BadInput("git cannot bundle a shallow clone for another host. Run `git fetch --unshallow` first.")
        if old:
            _check_may_replace(old, path, plan, fresh=request.fresh)
        if not kept and start.head_is in ("behind", "apart"):
            raise Conflict(
                f"the branch {branch_of(name)} has commits that HEAD lacks, from an earlier board. "
                "Merge it or delete it, or rename the plan's file."
            )
        row = kept.kit.sheet.row if kept else BoardRow(secrets.token_hex(4), name, start.top, path, "", start.head)

        def accept(sheet: Sheet) -> str:
            now, new = time.time(), replanning.respelt(plan, sheet.tasks)
            sheet.put_plan(new, replanning.tasks_under(new, sheet.plan, sheet.tasks, now))
            taken_up = replanning.row_under(new, sheet.row, sheet.tasks, start, now)
            sheet.put_row(replace(taken_up, path=path, owner=call.session))
            return row.key

        self._environments.keep(row.marker, caller)
        if kept:
            with kept.kit.sheet.change():
                self._ledger.once(call.id, str, lambda: accept(kept.kit.sheet))
            kept.try_again()
            return row.key
        with self._ledger.transaction():
            if old:
                old.kit.sheet.delete()
            sheet = Sheet.create(self._office, row, plan)
            self._ledger.once(call.id, str, lambda: accept(sheet))
        if old:
            self._runners.pop(old.kit.sheet.row.key).end()
            self._environments.forget(old.kit.sheet.row.marker)
        self._serve(self._runner_for(sheet))
        return row.key

    async def read(self, request: wire.ReadBoard, call: Call) -> wire.Board:
        runner = await self._board(request.board, call)
        return await self._watch(runner, call, request.timeout) if request.wait else reports.board(runner)

    async def _watch(self, runner: Runner, call: Call, timeout: float) -> wire.Board:
        """Until nothing can move or the time is up. The client is told of each change in a task on the way."""
        sheet = runner.kit.sheet
        told = dict(sheet.tasks)
        sheet.watchers[call.session] += 1
        try:
            with sheet.listen() as wakeup:
                if runner.is_moving:
                    await call.emit(reports.board(runner), interim=True)
                while True:
                    for task in [task for id, task in sheet.tasks.items() if task is not told.get(id)]:
                        before, told[task.id] = told.get(task.id), task
                        if before is None or rules.standing(before) != rules.standing(task):
                            await call.emit(reports.task(runner.kit, task), interim=True)
                    if not runner.is_moving or call.time_left(timeout) <= 0:
                        break
                    await wakeup.wait(call.time_left(timeout))
            board = reports.board(runner)
            await self._ledger.synced()
            return board
        finally:
            sheet.watchers[call.session] -= 1

    async def stop(self, request: wire.StopBoard, call: Call) -> wire.Board:
        self._refuse_hands(call)
        runner = await self._board(request.board, call, running_first=True)

        def halt() -> bool:
            runner.halt("stopped", f"{call.session} stopped it.")
            return True

        with runner.kit.sheet.change():
            self._ledger.once(call.id, bool, halt)
        await self._ledger.synced()
        await self._until(runner, lambda: runner.kit.sheet.row.state == "running" or not runner.is_moving)
        return reports.board(runner)

    async def answer(self, request: wire.AnswerTask, call: Call) -> wire.BoardTask:
        if len((text := check_message(request.text)).encode()) > _MAX_ANSWER_BYTES:
            raise BadInput(f"the answer is over {_MAX_ANSWER_BYTES:,} bytes. Put it in a file, and name that.")
        message = prompts.answer(call.session, text)
        return await self._steer(request.task, call, lambda task, _: rules.answered(task, text, message, time.time()))

    async def retry(self, request: wire.RetryTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, lambda task, _: rules.retried(task))

    async def approve(self, request: wire.ApproveTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, lambda task, _: rules.approved(task, time.time()))

    async def drop(self, request: wire.DropTask, call: Call) -> wire.BoardTask:
        reason = f"{call.session} dropped it"
        return await self._steer(request.task, call, lambda task, _: rules.dropped(task, reason, time.time()))

    async def revert(self, request: wire.RevertTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, lambda task, tasks: rules.reverting(task, tasks, time.time()))

    async def _steer(self, given: str, call: Call, rule: Callable[[Task, rules.Tasks], Task]) -> wire.BoardTask:
        """A revert is waited for, and so is the end of a dropped task's worker."""
        self._refuse_hands(call)
        runner, id = finding.task(self._latest_first(), given, await self._top(call))
        kit, sheet = runner.kit, runner.kit.sheet

        def change() -> bool:
            sheet.put(task := rule(sheet.tasks[id], sheet.tasks))
            if task.state in ("waiting", "queued") and not task.reverting:
                sheet.put_row(rules.stirred(sheet.row, time.time()))
            return True

        def is_over() -> bool:
            task = sheet.tasks[id]
            return not task.reverting and not (task.state == "dropped" and rules.job_for(task))

        if not kit.has_environment:
            kit.take_environment(call.caller)
        with sheet.change():
            self._ledger.once(call.id, bool, change)
        runner.try_again()
        await self._ledger.synced()
        await self._until(runner, lambda: is_over() or not runner.is_moving)
        described = reports.task(kit, sheet.tasks[id])
        is_stalled = sheet.row.state in ("held", "stopped") and described.state in ("waiting", "queued")
        return replace(described, next_step=reports.board(runner).next_step) if is_stalled else described

    async def _until(self, runner: Runner, reached: Callable[[], bool]) -> None:
        await runner.kit.sheet.until(lambda: reached() or bool(runner.trouble))
        if not reached():
            raise StorageError(f"the board has accepted this, but cannot act on it yet: {runner.trouble}")
        await self._ledger.synced()

    def _refuse_hands(self, call: Call) -> None:
        if self._pool.has_hired(call.session):
            raise Conflict(
                "a board's worker cannot run or steer a board. Ask with `agyctl send user 'your question?'`."
            )

    async def _top(self, call: Call) -> str | None:
        return await blocking(repository.top_of, call.caller.cwd, call.caller.env)

    async def _board(self, given: str | None, call: Call, *, running_first: bool = False) -> Runner:
        top, runners = await self._top(call), self._latest_first()
        if running_first:
            runners.sort(key=lambda runner: runner.kit.sheet.row.state != "running")
        return finding.board(runners, given, top)


def _check_may_replace(old: Runner, path: str, plan: Plan, *, fresh: bool) -> None:
    sheet, row = old.kit.sheet, old.kit.sheet.row
    if fresh and old.is_moving:
        raise Conflict(f"the board {row.name} is running. Stop it first, with `agyctl board stop {row.name}`.")
    if fresh and (open_ones := [task.id for task in sheet.tasks.values() if task.hands]):
        raise Conflict(
            f"the board {row.name} has unfinished tasks, whose workers --fresh would abandon: "
            f"{one_line(', '.join(open_ones))}. Drop them first, which keeps their work."
        )
    is_another_file = os.path.isfile(row.path) and os.path.realpath(path) != os.path.realpath(row.path)
    if is_another_file and not fresh and not replanning.is_version_of(plan, sheet.plan):
        raise Conflict(
            f"this repository's board {row.name} is of {row.path}. Rename your plan's file, or use --fresh. "
            "If yours is a new version of that plan, save it there and run that."
        )
