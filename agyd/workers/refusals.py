"""This module records what a confined worker was refused, and tells the worker why."""

import fnmatch
import os
import time
from collections.abc import Sequence

import msgspec

from agyd.core import sandbox
from agyd.core.sandbox import refusals
from agyd.protocol.confinement import Refusal
from agyd.protocol.workers import Event
from agyd.workers.confining import access_of
from agyd.workers.context import WorkerContext
from agyd.workers.records import WorkerRow


def in_results(context: WorkerContext, worker_id: int, events: Sequence[Event]) -> list[Event]:
    """Return an event for each refusal that the results of these tool calls name."""
    results = [each for each in events if each.event == "post_tool_use" and refusals.mentions_one(each.text)]
    if not results or not (confinement := (worker := context.store.worker(worker_id)).setup.confinement):
        return []
    env = context.env_of(worker.folder)
    return [_event(found, each.turn) for each in results for found in refusals.found_in(each.text, confinement, env)]


def _event(refusal: Refusal, turn: int | None) -> Event:
    return Event(time.time(), "refusal", turn=turn, extra=msgspec.structs.asdict(refusal))


class Refusals:
    """Answers a confined worker's hooks.

    An agent's file tools run in its own process, which the kernel lets into the agent's folder. Only a hook can keep
    them out of there.
    """

    def __init__(self, context: WorkerContext) -> None:
        self._context = context
        self._reminded_in: dict[int, int] = {}  # By worker, the turn.

    def before_write(self, worker: WorkerRow, path: str) -> str | None:
        """Return why a file tool may not write there, or None if it may."""
        if not (confinement := worker.setup.confinement) or sandbox.may_write(confinement, path := _real(path)):
            return None
        agent = access_of(self._context, worker, confinement, self._context.env_of(worker.folder))
        if any(sandbox.is_within(path, os.path.realpath(folder)) for folder in agent.notes):
            return None
        return self._refuse(worker, refusals.refusal_of("write", path, confinement), refusals.rule(confinement))

    def before_read(self, worker: WorkerRow, path: str) -> str | None:
        """Return why a file tool may not read that, or None if that is left to the kernel."""
        if not (confinement := worker.setup.confinement) or sandbox.may_write(confinement, path := _real(path)):
            return None
        agent = access_of(self._context, worker, confinement, self._context.env_of(worker.folder))
        folder, name = os.path.split(path)
        for place, pattern in map(os.path.split, agent.logins):
            if folder == os.path.realpath(place) and fnmatch.fnmatch(name, pattern):
                return self._refuse(worker, refusals.refusal_of("read", path, confinement), refusals.rule(confinement))
        return None

    def _refuse(self, worker: WorkerRow, refusal: Refusal, rule: str) -> str:
        if turn := self._context.store.running_turn(worker.id):
            self._reminded_in[worker.id] = turn
        self._context.store.add_events(worker.id, [_event(refusal, turn)])
        return f"You may not {refusal.access} {refusal.path}. {rule}"

    def reminder(self, worker: WorkerRow, results: str = "") -> str | None:
        """Return the rule if the running turn has been refused something, and has not yet been told why.

        `results` are the latest that its tools gave, which may not have reached its events yet.
        """
        store, confinement = self._context.store, worker.setup.confinement
        if not confinement or (turn := store.running_turn(worker.id)) in (None, self._reminded_in.get(worker.id)):
            return None
        assert turn
        if not (store.refused_in(turn) or refusals.found_in(results, confinement, self._context.env_of(worker.folder))):
            return None
        self._reminded_in[worker.id] = turn
        return refusals.rule(confinement)


def _real(path: str) -> str:
    return os.path.realpath(path.replace("\0", ""))
