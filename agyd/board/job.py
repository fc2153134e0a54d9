"""What a task's author and its reviewer have in common: being prompted within a budget, and followed to the end."""

import time
from collections.abc import Callable

import anyio

from agyd.board import rules
from agyd.board.kit import Held, Kit
from agyd.board.records import Hand, Role, Task
from agyd.board.seams import Watched
from agyd.protocol.workers import Turn, Worker

_NEED_A_PERSON = ("handed_off", "held", "over_budget", "reboot")


class TaskJob:
    """Each step starts from what the sheet says, so any of them can follow a crash."""

    def __init__(self, kit: Kit, id: str) -> None:
        self._kit = kit
        self._sheet = kit.sheet
        self._pool: Watched = kit.pool
        self._id = id

    @property
    def _task(self) -> Task:
        return self._sheet.tasks[self._id]

    @property
    def _limit(self) -> int:
        return self._sheet.plan.options.attempts

    def _decide(self, rule: Callable[[Task], Task]) -> None:
        """Unless a person has stopped or dropped the task meanwhile."""
        if self._task.state == "working":
            self._sheet.put(rule(self._task))

    def _is_over_budget(self) -> bool:
        return self._kit.is_over_budget(self._task) or self._kit.is_over_budget()

    def _may_spend(self) -> bool:
        if self._kit.is_over_budget(self._task):
            self._decide(lambda task: rules.over_budget(task, time.time()))
        elif self._kit.is_over_budget():
            self._sheet.put(*(rules.paused(each) for each in self._sheet.tasks.values() if each.turn or each.review))
            self._decide(rules.paused)
        return self._task.state == "working"

    async def _follow(self, role: Role, hand: Hand, id: int) -> Turn | None:
        """The turn, if it has ended and the worker has no other. After any other news, None."""

        def asks(worker: Worker) -> bool:
            return bool(worker.question) and (not rules.is_busy(worker) or self._pool.is_blocked(hand))

        def has_news(worker: Worker) -> bool:
            is_changed = not rules.is_busy(worker) or _held(worker) != self._task.reason
            return is_changed or asks(worker) or self._is_over_budget()

        worker = await self._pool.until(hand, has_news)
        if asks(worker) and (role == "author" or rules.is_busy(worker)):
            self._decide(lambda task: rules.asked(task, worker, time.time()))
        elif not rules.is_busy(worker):
            return await self._outcome(role, hand, id)
        elif worker.standing == "quota" and worker.held_until is None:
            raise Held(f"{worker.name} is {worker.note}.")
        elif worker.standing in _NEED_A_PERSON:
            reason = f"{worker.name} cannot go on: {worker.note}"
            self._decide(lambda task: rules.parked(rules.paused(task), "trouble", reason, time.time()))
        elif self._may_spend():
            self._sheet.note(self._id, reason=_held(worker))
        return None

    async def _outcome(self, role: Role, hand: Hand, id: int) -> Turn | None:
        if (turn := self._pool.outcome(hand, id)) is None:
            self._decide(rules.cut_short)
            return None
        is_machines = rules.blame_for(turn) == "machine"
        # One that has done nothing loses nothing, and the next is launched with the next run's environment.
        if turn.reason == "conversation_lost" or (is_machines and not self._pool.look(hand).tokens):
            await self._kit.release(self._id, role)
        if is_machines:
            self._decide(rules.cut_short)
            raise Held(f"{rules.failure_of(turn)}. Check that `{turn.agent}` starts and is signed in.")
        if turn.reason == "rate_limited":
            await anyio.sleep(2**self._task.setbacks)
        return turn


def _held(worker: Worker) -> str:
    return worker.note if worker.standing in ("quota", *_NEED_A_PERSON) else ""
