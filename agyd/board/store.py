"""One board's records, in the ledger and in memory. Every change to them is made here."""

import contextlib
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Hashable, Iterator
from typing import Self

import anyio
import msgspec
from msgspec.structs import replace

from agyd.board.interfaces import Tell
from agyd.board.model import notices, replanning, transitions
from agyd.board.model.board import BoardRow
from agyd.board.model.events.base import Event
from agyd.board.model.events.steering import Added
from agyd.board.model.history import HistoryEntry
from agyd.board.model.task import BaseMerge, Task
from agyd.board.model.task_index import TaskIndex
from agyd.board.model.timeline import Move
from agyd.core.wakeups import ACTIVITY, Wakeup, Wakeups
from agyd.ledger import Ledger, as_json
from agyd.plans.model import Plan, TaskSpec
from agyd.protocol.base import USER
from agyd.protocol.board import Criterion, Evidence, Verification
from agyd.text import numbered


class _StoredBoard(msgspec.Struct):
    id: int
    record: BoardRow
    plan: Plan


class BoardStore:
    """Holds a board's record, plan, tasks, history and evidence, and wakes whoever is listening when they change.

    Read `row`, `plan` and `tasks` freely. A task changes only through `apply`, which stores the event with it.
    """

    def __init__(self, ledger: Ledger, wakeups: Wakeups, tell: Tell, stored: _StoredBoard) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._tell = tell
        self._id = stored.id
        self._replaced: list[tuple[TaskIndex, Task]] = []  # What to put back if the open transaction fails.
        self.row, self.plan = stored.record, stored.plan
        known = ledger.decoded(Task, "SELECT record FROM board_tasks WHERE board_id = ?", self._id)
        self.tasks = _index(self.plan, {task.id: task for task in known})
        self._watchers: Counter[str] = Counter()

    @classmethod
    def load_all(cls, ledger: Ledger, wakeups: Wakeups, tell: Tell) -> list[Self]:
        """Return the store of every board in the ledger."""
        return [cls(ledger, wakeups, tell, stored) for stored in ledger.all(_StoredBoard, "SELECT * FROM boards")]

    @classmethod
    def create(cls, ledger: Ledger, wakeups: Wakeups, tell: Tell, row: BoardRow, plan: Plan) -> Self:
        """Add a board to the ledger, and return its store."""
        id = ledger.insert("boards", record=as_json(row), plan=as_json(plan))
        return cls(ledger, wakeups, tell, _StoredBoard(id, row, plan))

    def delete(self) -> None:
        """Remove the board from the ledger, with its tasks, history and evidence."""
        self._ledger.write("DELETE FROM boards WHERE id = ?", self._id)

    @contextlib.contextmanager
    def transaction(self) -> Iterator[None]:
        """Make several changes as one. Unlike the ledger's own transaction, this takes memory back too if it fails."""
        before, mark = (self.row, self.plan, self.tasks), len(self._replaced)
        try:
            with self._ledger.transaction():
                yield
        except BaseException:
            while len(self._replaced) > mark:
                index, task = self._replaced.pop()
                index.put(task)
            self.row, self.plan, self.tasks = before
            raise
        if not self._ledger.is_in_transaction:
            self._replaced.clear()

    async def synced(self) -> None:
        """Return once every change so far would survive a power cut."""
        await self._ledger.synced()

    def apply(self, id: str, event: Event) -> None:
        """Apply the event to the task, and add it to the task's history. An event that changes nothing is not kept."""
        now, old = time.time(), self.tasks[id]
        task = transitions.apply(old, event, now)
        if task == old:
            return
        with self.transaction():
            self._ledger.write("REPLACE INTO board_tasks VALUES (?, ?, ?)", self._id, id, as_json(task))
            self._ledger.insert(
                "board_events",
                board_id=self._id,
                task_id=id,
                at=now,
                event=type(event).__name__,
                details=as_json(event),
                position=transitions.position_of(task),
            )
            self._replaced.append((self.tasks, old))
            self.tasks.put(task)
            self.notify()
            if task.cause and not old.cause:
                self.announce(notices.parked(self.row, task))

    def offer(self, id: str, event: Event) -> None:
        """Apply the event if the task is still where it can happen. A person may have moved it on during a wait."""
        if transitions.allows(self.tasks[id], event):
            self.apply(id, event)

    def free_id(self, wanted: str) -> str:
        """Return that id for a new task, with a number if it is taken."""
        taken = {id.lower() for id in self.tasks}
        return next(id for id in numbered(wanted) if id.lower() not in taken)

    def add_task(self, spec: TaskSpec, reason: str, merge: BaseMerge | None = None) -> str:
        """Add a task that the plan does not have, and return its id. That gets a number if the id is taken."""
        spec = replace(spec, id=self.free_id(spec.id))
        with self.transaction():
            self.tasks = TaskIndex([*self.tasks.values(), Task(spec)])
            self.apply(spec.id, Added(reason, merge))
        return spec.id

    def left_out(self) -> list[str]:
        """Return the ids of the tasks whose work the branch lacks."""
        unlanded = (task.id for task in self.tasks.values() if not (task.is_on_branch or task.removed))
        return list(dict.fromkeys([*self.row.taken_off, *unlanded]))

    def criteria(self) -> list[Criterion]:
        """Return each criterion with its verdict. While a landed commit is off the branch, none counts as met."""
        acceptance = replace(self.row.acceptance, work="") if self.row.taken_off else self.row.acceptance
        return acceptance.criteria(self.plan, self.tasks)

    def history(self, id: str) -> list[HistoryEntry]:
        """Return all that has happened to the task, oldest first."""
        query = "SELECT * FROM board_events WHERE board_id = ? AND task_id = ? ORDER BY id"
        return self._ledger.all(HistoryEntry, query, self._id, id)

    def passed_commits(self) -> set[str]:
        """Return each commit that the board has made for a task, including reverts and what they undid."""
        query = "SELECT json_extract(details, '$.commit') FROM board_events WHERE board_id = ? AND event = 'Passed'"
        return {*self._ledger.column(query, self._id), *(each for task in self.tasks.values() for each in task.commits)}

    async def moves(self) -> list[Move]:
        """Return where each event left its task, oldest first. It is a long read, so it is made in a thread."""
        query = "SELECT task_id, at, position FROM board_events WHERE board_id = ? ORDER BY id"
        return await self._ledger.scan(lambda reader: reader.all(Move, query, self._id))

    def changed_after(self, entry: int) -> list[Task]:
        """Return the tasks that have changed since the history entry with that id, in the order of their changes."""
        query = "SELECT task_id FROM board_events WHERE id > ? AND +board_id = ? ORDER BY id"  # `+` skips the index.
        return [self.tasks[id] for id in dict.fromkeys(self._ledger.column(query, entry, self._id))]

    def last_entry(self) -> int:
        """Return an id that is lower than that of any history entry yet to come."""
        return int(self._ledger.value("SELECT max(id) FROM board_events") or 0)

    def add_evidence(self, id: str, commit: str, evidence: list[Evidence]) -> None:
        """Keep what the verifiers saw when they judged this commit for the task."""
        self._ledger.insert(
            "board_evidence",
            board_id=self._id,
            task_id=id,
            commit_id=commit,
            at=time.time(),
            evidence=as_json(evidence),
        )

    def verifications(self, id: str) -> list[Verification]:
        """Return the evidence for each commit that was judged for the task, oldest first."""
        query = "SELECT * FROM board_evidence WHERE board_id = ? AND task_id = ? ORDER BY id"
        return self._ledger.all(Verification, query, self._id, id)

    def put_row(self, row: BoardRow) -> None:
        """Replace the board's own record."""
        with self.transaction():
            self._ledger.update("boards", self._id, record=as_json(row))
            self.row = row
            self.notify()

    def put_plan(self, plan: Plan) -> None:
        """Replace the board's plan, and apply what that does to its tasks."""
        with self.transaction():
            self._ledger.update("boards", self._id, plan=as_json(plan))
            events = list(replanning.events_for(plan, self.plan, self.tasks))
            self.plan, self.tasks = plan, _index(plan, dict(self.tasks))
            for id, event in events:
                self.apply(id, event)
            self.tasks = TaskIndex(self.tasks.values())  # Their dependencies may have changed.
            self.notify()

    def warn(self, warning: str) -> None:
        """Add a warning to the board's report, unless it is there."""
        if warning not in self.row.warnings:
            self.put_row(replace(self.row, warnings=[*self.row.warnings, warning]))

    def tell_of_no_hosts(self, reasons: list[str]) -> None:
        """Tell the user that all the board's hosts are down, and record that they have been told."""
        with self.transaction():
            self.put_row(replace(self.row, told_of_no_hosts=True))
            self.announce(notices.no_host_is_up(self.row, reasons))

    def announce(self, text: str) -> None:
        """Send a notice to the user, and to whoever ran the board unless they are watching it."""
        for name in dict.fromkeys([USER, self.row.owner]):
            if name == USER or not self._watchers[name]:
                self._tell(name, text)

    @contextlib.contextmanager
    def watched_by(self, session: str) -> Iterator[None]:
        """Mark a session as waiting on the board, so that it needs no notice."""
        self._watchers[session] += 1
        try:
            yield
        finally:
            self._watchers[session] -= 1

    def notify(self) -> None:
        """Wake everything that is listening to this board."""
        self._wakeups.notify(("board", self._id), ACTIVITY)

    def listen(self, *also: Hashable) -> contextlib.AbstractContextManager[Wakeup]:
        """Listen for changes to this board, and for these other topics."""
        return self._wakeups.listen(("board", self._id), *also)

    async def until(self, reached: Callable[[], bool], *also: Hashable) -> None:
        """Wait until the condition holds. It is asked again at each change."""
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


def _index(plan: Plan, known: dict[str, Task]) -> TaskIndex:
    """Index the plan's tasks, and then those that it no longer has. A task to which nothing has happened has no row."""
    return TaskIndex(({spec.id: Task(spec) for spec in plan.tasks} | known).values())
