"""One board's records: in the ledger, and in memory for reading. Every change to them is made here."""

import contextlib
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple, Self

import anyio
import msgspec
from msgspec.structs import replace

from agyd.board import notices
from agyd.board.records import BoardRow, Task
from agyd.board.seams import Tell
from agyd.core.wakeups import Wakeup, Wakeups
from agyd.ledger import Ledger, as_json
from agyd.plans.model import Plan
from agyd.protocol.base import USER


class Office(NamedTuple):
    ledger: Ledger
    wakeups: Wakeups
    tell: Tell


class _Stored(msgspec.Struct):
    id: int
    record: BoardRow
    plan: Plan


class Sheet:
    def __init__(self, office: Office, stored: _Stored) -> None:
        self._ledger, self._wakeups, self._tell = office
        self._id = stored.id
        self.watchers: Counter[str] = Counter()  # The sessions that are waiting on it, and so need no notice.
        self._load(stored)

    @classmethod
    def all(cls, office: Office) -> list[Self]:
        return [cls(office, stored) for stored in office.ledger.all(_Stored, "SELECT * FROM boards")]

    @classmethod
    def create(cls, office: Office, row: BoardRow, plan: Plan) -> Self:
        return cls(office, _Stored(office.ledger.insert("boards", record=as_json(row), plan=as_json(plan)), row, plan))

    def _load(self, stored: _Stored) -> None:
        self.row, self.plan = stored.record, stored.plan
        tasks = self._ledger.decoded(Task, "SELECT record FROM board_tasks WHERE board_id = ?", self._id)
        lost = {spec.id: Task(spec) for spec in self.plan.tasks}  # They give the order, and stand in for damaged rows.
        self.tasks = lost | {task.id: task for task in tasks}

    @contextlib.contextmanager
    def change(self) -> Iterator[None]:
        """A transaction. Use it around any other that changes the board, so that memory follows a rollback."""
        before = self.row, self.plan, dict(self.tasks)
        try:
            with self._ledger.transaction():
                yield
        except BaseException:
            self.row, self.plan, self.tasks = before
            raise

    async def synced(self) -> None:
        await self._ledger.synced()

    def put(self, *tasks: Task) -> None:
        if not (changed := [task for task in tasks if task != self.tasks.get(task.id)]):
            return
        with self.change():
            for task in changed:
                old = self.tasks.get(task.id)
                self._ledger.write("REPLACE INTO board_tasks VALUES (?, ?, ?)", self._id, task.id, as_json(task))
                self.tasks[task.id] = task
                self.notify()
                if task.state == "parked" and (old is None or old.state != "parked"):
                    self._announce(notices.parked(self.row, task))

    def note(self, id: str, **facts: Any) -> None:
        """For what is true of a task whatever its state."""
        self.put(replace(self.tasks[id], **facts))

    def put_row(self, row: BoardRow) -> None:
        with self.change():
            self._ledger.update("boards", self._id, record=as_json(row))
            old, self.row = self.row, row
            self.notify()
            if old.state == "running" and row.state in ("ended", "held"):
                self._announce(notices.halted(row, self.tasks.values()))

    def put_plan(self, plan: Plan, tasks: Iterable[Task]) -> None:
        with self.change():
            self._ledger.update("boards", self._id, plan=as_json(plan))
            self.plan, ordered = plan, list(tasks)
            self.put(*ordered)
            self.tasks = {task.id: task for task in ordered}

    def warn(self, warning: str) -> None:
        if warning not in self.row.warnings:
            self.put_row(replace(self.row, warnings=[*self.row.warnings, warning]))

    def note_hostless(self, reasons: Iterable[str]) -> None:
        with self.change():
            self.put_row(replace(self.row, hostless=True))
            self._announce(notices.hostless(self.row, reasons))

    def delete(self) -> None:
        self._ledger.write("DELETE FROM boards WHERE id = ?", self._id)

    def _announce(self, text: str) -> None:
        for name in dict.fromkeys([USER, self.row.owner]):
            if name == USER or not self.watchers[name]:
                self._tell(name, text)

    def notify(self) -> None:
        self._wakeups.notify(("board", self._id))

    def listen(self, *also: Hashable) -> contextlib.AbstractContextManager[Wakeup]:
        return self._wakeups.listen(("board", self._id), *also)

    async def until(self, reached: Callable[[], bool], *also: Hashable) -> None:
        with self.listen(*also) as wakeup:
            while not reached():
                await wakeup.wait()

    async def during(self, is_wanted: Callable[[], bool], work: Callable[[], Awaitable[None]]) -> None:
        """Do the work, but cancel it if a change to the board makes it unwanted."""

        async def watch() -> None:
            await self.until(lambda: not is_wanted())
            group.cancel_scope.cancel()

        async with anyio.create_task_group() as group:
            group.start_soon(watch)
            await work()
            group.cancel_scope.cancel()
