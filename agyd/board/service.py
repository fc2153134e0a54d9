"""The board's requests. Each is one change to a store, which is made once however often its call is retried."""

import contextlib
import datetime
import os
import secrets
import time
from collections.abc import Awaitable, Callable

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.board import confining, delivery, details, lookup, plan_loading, reports
from agyd.board.context import BoardContext
from agyd.board.interfaces import OtherHosts, Tell, WorkerPool
from agyd.board.model import replanning, scheduling, timeline
from agyd.board.model.board import BoardRow, branch_of
from agyd.board.model.deadlines import Deadline, deadline_from
from agyd.board.model.events import steering
from agyd.board.model.events.base import Event
from agyd.board.model.states import Landed, Queued, Waiting
from agyd.board.news import BoardNews
from agyd.board.pulls import follower
from agyd.board.runner import Runner
from agyd.board.store import BoardStore
from agyd.core.calls import Call
from agyd.core.environments import Environments
from agyd.core.paths import Paths
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeups
from agyd.git import repository
from agyd.ledger import Ledger
from agyd.plans.model import Plan, board_name, digest
from agyd.protocol import board as wire
from agyd.protocol.base import Note, check_message
from agyd.protocol.errors import BadInput, Conflict, StorageError
from agyd.protocol.hub import HERE
from agyd.protocol.pulls import PublishBoard, PullRequest
from agyd.system import time_zone
from agyd.text import one_line

_MAX_ANSWER_BYTES = 32_000


class Boards:
    """Answers every request about boards, and keeps a `Runner` going for each board in the ledger."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        paths: Paths,
        pool: WorkerPool,
        hosts: OtherHosts,
        tell: Tell,
        cautions: Callable[[], Awaitable[list[str]]],
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._paths = paths
        self._pool = pool
        self._hosts = hosts
        self._tell = tell
        self._cautions = cautions  # Says what about the machine could end a run.
        self._tasks = tasks
        self._environments = Environments(paths)
        self._runners: dict[str, Runner] = {}  # By their boards' keys.
        self._starting = anyio.Lock()

    def start(self) -> None:
        """Take over the boards that an earlier daemon left."""
        for store in BoardStore.load_all(self._ledger, self._wakeups, self._tell):
            self._serve(store)

    def _serve(self, store: BoardStore) -> None:
        runner = Runner(BoardContext(store, self._pool, self._hosts, self._paths, self._environments))
        self._runners[store.row.key] = runner
        self._tasks.start_soon(runner.serve)

    def save_environments_again(self) -> None:
        """Write the boards' environments again, after the runtime folder has been deleted."""
        self._environments.save_again()

    def problems(self) -> list[str]:
        """Return the faults that boards are waiting out, for `daemon status`."""
        return sorted({runner.trouble for runner in self._runners.values()} - {""})

    @property
    def is_moving(self) -> bool:
        """Whether anything more will happen on any board without a person."""
        return any(runner.is_moving for runner in self._runners.values())

    def of_note(self) -> list[wire.Board]:
        """Describe the board that was run last, and any other that is moving or needs a person."""

        def needs_watching(runner: Runner) -> bool:
            has_parked = any(task.cause for task in runner.store.tasks.active())
            return runner.is_moving or runner.store.row.state == "held" or has_parked

        runners = self._latest_first()
        return [reports.board(each) for each in runners[:1] + list(filter(needs_watching, runners[1:]))]

    def _latest_first(self) -> list[Runner]:
        return sorted(self._runners.values(), key=lambda runner: -runner.store.row.ran_at)

    async def list_boards(self, request: wire.ListBoards, call: Call) -> wire.Boards:
        return wire.Boards([reports.board(runner) for runner in self._latest_first()])

    async def run(self, request: wire.RunBoard, call: Call) -> wire.Board:
        with contextlib.ExitStack() as until_watched:  # A board can end before its start is on disk.
            if (key := self._ledger.recall(call.id, str)) is None:
                self._refuse_boards_workers(call)
                plan = await plan_loading.load(request, call.caller, self._pool, self._hosts)
                plan, _ = await in_thread(plan_loading.with_protected_counts, plan, call.caller)
                async with self._starting:
                    key = await self._start_or_resume(request, plan, call, until_watched)
            await self._ledger.synced()
        if (runner := self._runners.get(key)) is None:  # Since this call's first try, --fresh has replaced its board.
            runner = lookup.board_to_report(self._latest_first(), board_name(request.plan), await self._top(call))
        return reports.board(runner) if request.detach else await self._watch(runner, call, request.timeout)

    async def _start_or_resume(
        self, request: wire.RunBoard, plan: Plan, call: Call, until_watched: contextlib.ExitStack
    ) -> str:
        """Give the plan to this repository's board of its name, or to a new one. Return that board's key."""
        caller, path = call.caller, str(call.caller.path(request.plan))
        old = lookup.exact_board(self._latest_first(), board_name(request.plan), await self._top(call))
        resumed = None if request.fresh else old
        name = resumed.store.row.name if resumed else board_name(request.plan)
        start = await in_thread(
            repository.start_from, caller.cwd, caller.env, path, branch_of(name), plan.options.base, bool(resumed)
        )
        if start.is_shallow and plan.options.slots_by_host.keys() != {HERE}:
            raise BadInput("git cannot bundle a shallow clone for another host. Run `git fetch --unshallow` first.")
        allowed = await confining.allowed_for(request, plan, caller, self._pool, self._paths, start.top)
        zone = time_zone.zone_of(caller.env)
        plan = replace(plan, warnings=[*plan.warnings, *await self._cautions()])

        def take_plan(store: BoardStore) -> str:
            deadline = _deadline_for(request, plan, store, zone)
            if store.plan.options.base and not plan.options.base:
                store.put_row(store.row.following(start.head_branch))
            store.put_plan(plan)
            row = replanning.row_for_run(plan, store.row, store.tasks, start, time.time())
            store.put_row(replace(row, path=path, owner=call.session, allowed=allowed, refused={}, deadline=deadline))
            if not request.detach:
                until_watched.enter_context(store.watched_by(call.session))
            return row.key

        if resumed:
            plan = replanning.keep_id_case(plan, resumed.store.tasks)
            _check_may_resume(resumed, path, plan)
            resumed.context.take_environment(caller)
            await delivery.follow_if_none(resumed, start.head_branch)
            if not resumed.is_moving and (tip := (await in_thread(resumed.context.repository.tip)).commit):
                await resumed.context.note_commits_taken_off(tip)  # With no work left, nothing else would look.
            with resumed.store.transaction():
                key = self._ledger.once(call.id, str, lambda: take_plan(resumed.store))
            resumed.try_again()
            return key

        _check_may_start(old, name, start)
        row = BoardRow(secrets.token_hex(4), name, start.top, path, call.session, start.head)
        self._environments.keep(row.marker, caller)
        with self._ledger.transaction():
            if old:
                old.store.delete()
            store = BoardStore.create(self._ledger, self._wakeups, self._tell, row, plan)
            self._ledger.once(call.id, str, lambda: take_plan(store))
        if old:
            self._runners.pop(old.store.row.key).end()
            self._environments.forget(old.store.row.marker)
        self._serve(store)
        if old:
            await in_thread(old.context.repository.clear_folder)
        return row.key

    async def read(self, request: wire.ReadBoard, call: Call) -> wire.Board:
        top = await self._top(call)
        runner = lookup.board_to_report(self._latest_first(), request.board, top)
        return await self._watch(runner, call, request.timeout) if request.wait else reports.board(runner)

    async def _watch(self, runner: Runner, call: Call, timeout: float) -> wire.Board:
        """Wait until nothing can move or the time is up, and send the client each task that changes on the way."""
        store = runner.store
        seen_entry = store.last_entry()
        told = {task.id: (task.state.name, reports.reason(store.tasks, task)) for task in store.tasks.values()}
        news = BoardNews(store)
        with store.watched_by(call.session), store.listen() as wakeup:
            if runner.is_moving:
                await call.emit(reports.board(runner), interim=True)
            while True:
                changed, seen_entry = store.changed_after(seen_entry), store.last_entry()
                for task in changed:
                    standing = task.state.name, reports.reason(store.tasks, task)
                    if told.get(task.id) != standing:
                        told[task.id] = standing
                        await call.emit(reports.task(runner.context, task), interim=True)
                for text in news.latest():
                    await call.emit(Note(text), interim=True)
                if not runner.is_moving or call.time_left(timeout) <= 0:
                    break
                await wakeup.wait(call.time_left(timeout))
        board = reports.board(runner)
        await self._ledger.synced()  # What happens from here on is not in the report, so the session is told of it.
        return board

    async def watch(self, request: wire.WatchBoard, call: Call) -> wire.BoardStamp:
        top = await self._top(call)
        runner = lookup.board_to_report(self._latest_first(), request.board, top)
        with runner.store.listen() as wakeup:
            while (stamp := _stamp_of(runner)) == request.seen and call.time_left(request.timeout) > 0:
                await wakeup.wait(call.time_left(request.timeout))
        others = [_name_of(each) for each in self._latest_first() if each is not runner]
        return wire.BoardStamp(_name_of(runner), stamp, others)

    async def read_timeline(self, request: wire.ReadTimeline, call: Call) -> wire.Timeline:
        top = await self._top(call)
        store = lookup.board_to_report(self._latest_first(), request.board, top).store
        return wire.Timeline(timeline.phases_of(await store.moves()))

    async def stop(self, request: wire.StopBoard, call: Call) -> wire.Board:
        self._refuse_boards_workers(call)
        top = await self._top(call)
        running_first = sorted(self._latest_first(), key=lambda runner: runner.store.row.state != "running")
        runner = lookup.board_to_change(running_first, request.board, top)
        await self._change_once(runner, call, lambda: runner.halt("stopped", f"{call.session} stopped it."))
        await self._until(runner, lambda: runner.store.row.state == "running" or not runner.is_moving)
        return reports.board(runner)

    async def sync(self, request: wire.SyncBoard, call: Call) -> wire.Board:
        runner = await self._board_with_base(request.board, call)
        await delivery.sync(runner, call.time_left(request.timeout))
        return reports.board(runner)

    async def merge(self, request: wire.MergeBoard, call: Call) -> wire.Merged:
        runner = await self._board_with_base(request.board, call)
        return await delivery.merge(runner, call.caller, call.time_left(request.timeout))

    async def publish(self, request: PublishBoard, call: Call) -> PullRequest:
        return await follower.publish(await self._board_with_base(request.board, call), request, call)

    async def _board_with_base(self, given: str | None, call: Call) -> Runner:
        self._refuse_boards_workers(call)
        top = await self._top(call)
        runner = lookup.board_to_change(self._latest_first(), given, top)
        if not runner.context.has_environment:
            runner.context.take_environment(call.caller)
        await delivery.require_base(runner, call.caller, is_in_repository=top is not None)
        return runner

    async def show(self, request: wire.ShowTask, call: Call) -> wire.TaskDetail:
        runner, id = await self._find_task(request.task, call)
        return await details.task_detail(runner.context, runner.store.tasks[id])

    async def diff(self, request: wire.DiffBoard, call: Call) -> wire.Diff:
        if request.task is None:
            top = await self._top(call)
            return await details.diff(
                lookup.board_to_change(self._latest_first(), None, top).context, None, request.limit
            )
        runner, id = await self._find_task(request.task, call)
        return await details.diff(runner.context, runner.store.tasks[id], request.limit)

    async def answer(self, request: wire.AnswerTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, steering.Answered(call.session, _checked(request.text)))

    async def revise(self, request: wire.ReviseTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, steering.Revised(call.session, _checked(request.text)))

    async def retry(self, request: wire.RetryTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, steering.Retried())

    async def approve(self, request: wire.ApproveTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, steering.Approved())

    async def drop(self, request: wire.DropTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, steering.GivenUp(f"{call.session} dropped it"))

    async def revert(self, request: wire.RevertTask, call: Call) -> wire.BoardTask:
        return await self._steer(request.task, call, steering.RevertRequested())

    async def _steer(self, given: str, call: Call, event: Event) -> wire.BoardTask:
        """Apply a person's event to a task. A revert is waited for, and so is the end of a dropped task's worker."""
        self._refuse_boards_workers(call)
        runner, id = await self._find_task(given, call)
        context, store = runner.context, runner.store

        def change() -> None:
            if isinstance(event, steering.RevertRequested):
                _check_may_revert(store, id)
            store.apply(id, event)
            if isinstance(store.tasks[id].state, Waiting | Queued) and not store.tasks[id].is_reverting:
                store.put_row(store.row.reopened(time.time()))
            runner.try_again()

        def is_over() -> bool:
            task = store.tasks[id]
            return not task.is_reverting and not (
                isinstance(event, steering.GivenUp | steering.RevertRequested) and scheduling.job_for(task)
            )

        if not context.has_environment:
            context.take_environment(call.caller)
        if isinstance(event, steering.Revised):  # A task that has just landed is still losing its old folder.
            await self._until(runner, lambda: scheduling.job_for(store.tasks[id]) != "clean_up")
        await self._change_once(runner, call, change)
        await self._until(runner, lambda: is_over() or not runner.is_moving)
        described = reports.task(context, store.tasks[id])
        is_stalled = store.row.state in ("held", "stopped") and described.state in ("waiting", "queued")
        return replace(described, next_step=reports.board(runner).next_step) if is_stalled else described

    async def _find_task(self, given: str, call: Call) -> tuple[Runner, str]:
        top = await self._top(call)
        return lookup.task(self._latest_first(), given, top)

    async def _change_once(self, runner: Runner, call: Call, change: Callable[[], None]) -> None:
        """Make the change unless an earlier try of this call has, and return once it is on disk."""

        def effect() -> bool:
            change()
            return True

        with runner.store.transaction():
            self._ledger.once(call.id, bool, effect)
        await self._ledger.synced()

    async def _until(self, runner: Runner, reached: Callable[[], bool]) -> None:
        await runner.store.until(lambda: reached() or bool(runner.trouble))
        if not reached():
            raise StorageError(f"the board has accepted this, but cannot act on it yet: {runner.trouble}")
        await self._ledger.synced()

    def _refuse_boards_workers(self, call: Call) -> None:
        if self._pool.belongs_to_a_board(call.session):
            raise Conflict(
                "a board's worker cannot run or steer a board. Ask with `agyctl send user 'your question?'`."
            )

    async def _top(self, call: Call) -> str | None:
        """Return the repository that the caller is in."""
        return await in_thread(repository.top_of, call.caller.cwd, call.caller.env)


def _stamp_of(runner: Runner) -> str:
    return digest(runner.store.last_entry(), runner.store.row, runner.is_moving, runner.trouble)


def _name_of(runner: Runner) -> wire.BoardName:
    row = runner.store.row
    return wire.BoardName(row.key, row.name, row.repository)


def _checked(text: str) -> str:
    """Return a text for an author, or raise `BadInput` if it is empty or too long."""
    if len((text := check_message(text)).encode()) > _MAX_ANSWER_BYTES:
        raise BadInput(f"the text is over {_MAX_ANSWER_BYTES:,} bytes. Put it in a file, and name that.")
    return text


def _deadline_for(request: wire.RunBoard, plan: Plan, store: BoardStore, zone: datetime.tzinfo) -> Deadline | None:
    """Return this run's deadline. A board that is running keeps its own, unless it is given another."""
    if store.row.state == "running" and not request.deadline and plan.options.deadline == store.plan.options.deadline:
        return store.row.deadline
    text = request.deadline or plan.options.deadline
    return deadline_from(text, time.time(), zone) if text else None


def _check_may_start(old: Runner | None, name: str, start: repository.Start) -> None:
    """Raise `Conflict` if a new board would abandon the work of an earlier one of its name."""
    if old and old.is_moving:
        raise Conflict(f"the board {name} is running. Stop it first, with `agyctl board stop {name}`.")
    if old and (unfinished := [task.id for task in old.store.tasks.active() if task.workers.current]):
        raise Conflict(
            f"the board {name} has unfinished tasks, whose workers --fresh would abandon: "
            f"{one_line(', '.join(unfinished))}. Drop them first, which keeps their work."
        )
    if start.head_is in ("behind", "apart"):
        raise Conflict(
            f"the branch {branch_of(name)} has commits that HEAD lacks, from an earlier board. "
            "Merge it or delete it, or rename the plan's file."
        )


def _check_may_resume(runner: Runner, path: str, plan: Plan) -> None:
    """Raise `Conflict` if the plan is other work that only shares its name or its ids with the board's."""
    store, row = runner.store, runner.store.row
    is_another_file = os.path.isfile(row.path) and os.path.realpath(path) != os.path.realpath(row.path)
    if is_another_file and not replanning.is_version_of(plan, store.plan):
        raise Conflict(
            f"this repository's board {row.name} is of {row.path}. Rename your plan's file, or use --fresh. "
            "If yours is a new version of that plan, save it there and run that."
        )
    replanning.check_no_work_is_hidden(plan, store.tasks)


def _check_may_revert(store: BoardStore, id: str) -> None:
    task = store.tasks[id]
    if isinstance(task.state, Landed) and task.commit and (names := scheduling.built_on(task, store.tasks)):
        raise Conflict(f"other tasks are built on {id}. Revert or drop them first: {', '.join(names)}.")
