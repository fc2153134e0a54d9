"""This module puts each tool call to the governor, and acts on the verdict."""

import os
import time
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from agyd.agents.agy import hooks, tools
from agyd.agents.agy.hooks import Payload
from agyd.agents.tool_hooks import Act, Runs, Writes
from agyd.coordination import notices
from agyd.core.calls import Caller
from agyd.governor.files import real_path
from agyd.governor.service import Governor, Release
from agyd.governor.verdict import Session, Verdict, session_in
from agyd.mesh.delivery import mailbox_topic
from agyd.mesh.directory import Identity
from agyd.mesh.service import Mesh
from agyd.protocol.workers import Event
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers


class Shim(Protocol):
    """Stands for the hook's process, which prints the daemon's answer for the agent."""

    async def answer(self, output: bytes) -> None:
        """Send the answer, and return once the shim has confirmed that it printed it."""

    async def keep_waiting(self) -> None:
        """Tell the shim that the call is being held, so that it does not give up."""


class HookCaller(NamedTuple):
    """Says which session a hook came from."""

    name: str  # For a subagent, its parent's if that is known.
    worker: WorkerRow | None
    peer: Identity | None  # None for a subagent, which gets no mail.


class ToolCallGuard:
    """Has the governor judge each tool call, and tells those whom the verdict concerns.

    It is also the workers' `Guard`. They are built after it, so a function finds them.
    """

    def __init__(self, workers: Callable[[], Workers], mesh: Mesh, governor: Governor, collision_window: float) -> None:
        self._workers = workers
        self._mesh = mesh
        self._governor = governor
        self._collisions = Collisions(collision_window)
        self._told_launcher: dict[int, tuple[int | None, str]] = {}

    def _session(self, worker: WorkerRow | None, env: Mapping[str, str]) -> Session:
        session = session_in(env, (worker and worker.setup.profile) or self._governor.settings.profile)
        if worker is None:
            return session
        setup = worker.setup
        return replace(
            session, worker=True, skips_permissions=setup.skips_permissions, benchmark_edits=setup.allow_benchmark_edits
        )

    async def before_tool(self, payload: Payload, who: HookCaller, caller: Caller, shim: Shim) -> None:
        """Judge one of agy's tool calls, hold it if it is a poll, and answer its hook."""
        session = self._session(who.worker, caller.env)
        tool = payload.tool_call.name if payload.tool_call else ""
        if who.worker and (refusal := self._why_confined(who.worker, payload)):
            await shim.answer(hooks.deny(refusal))
            return
        verdict, decision = await self._decide(payload, session, who, tool)
        if who.worker and verdict.hold:
            release = self._release(who.worker, gets_mail=who.peer is not None)
            await self._governor.hold(payload, session, verdict.hold, decision, release, shim.keep_waiting)
        if who.peer and "reads" in verdict.rules and verdict.changes:  # agy does not say that a read was cut.
            self._mesh.direct.tell(who.name, verdict.reason, wake=False)
        if output := verdict.answer():
            await shim.answer(output)

    async def before_acts(self, worker: WorkerRow, acts: Sequence[Act], cwd: str, tool: str) -> str | None:
        """Judge a tool call of an agent other than agy. Return why it may not run, or None if it may."""
        folder = os.path.join(worker.setup.cwd, cwd)
        for act in acts:
            match act:
                case Writes(path):
                    payload = tools.payload_for_write(os.path.join(folder, path), worker.setup.cwd)
                case Runs(command):
                    payload = tools.payload_for_command(command, folder)
            if refusal := self._why_confined(worker, payload) or await self._before_change(worker, payload, tool):
                return refusal
        return None

    def _why_confined(self, worker: WorkerRow, payload: Payload) -> str | None:
        """Return why confinement forbids this call of a file tool, if it does."""
        match tools.normalise(payload) if worker.setup.confinement else None:
            case tools.Write(path):
                return self._workers().refusals.before_write(worker, path)
            case tools.Read(path) | tools.Search(path):
                return self._workers().refusals.before_read(worker, path)
        return None

    def after_write(self, worker: WorkerRow, path: str) -> None:
        self._note_edit(real_path(os.path.join(worker.setup.cwd, path)), worker.name)

    async def _before_change(self, worker: WorkerRow, payload: Payload, tool: str) -> str | None:
        conversation, setup = worker.conversation or worker.name, worker.setup
        payload = replace(payload, conversation_id=conversation, cwd=setup.cwd, workspace_paths=tuple(setup.add_dirs))
        session = replace(self._session(worker, os.environ), is_agy=False)
        verdict, _ = await self._decide(payload, session, HookCaller(worker.name, worker, None), tool)
        return verdict.reason if verdict.decision == "deny" else None

    async def _decide(self, payload: Payload, session: Session, who: HookCaller, tool: str) -> tuple[Verdict, int]:
        verdict, decision = await self._governor.decide(payload, session, who.name, tool)
        if who.worker and (verdict.reason or verdict.observed):
            self._record(who.worker, payload.step_idx, tool, verdict)
        if who.name and verdict.decision != "deny":
            for path in verdict.edits:
                self._note_edit(path, who.name)
        return verdict, decision

    def _record(self, worker: WorkerRow, step: int | None, tool: str, verdict: Verdict) -> None:
        """Store the verdict as an event, and tell the launcher if it should know.

        agy's transcript keeps the original arguments, so this is the only place where a rewrite shows.
        """
        turn = self._workers().records.running_turn(worker.id)
        facts = {"decision": verdict.decision, "rules": verdict.rules, "observed": verdict.observed}
        denial = {"denied_edit": verdict.guarded_file} if verdict.guarded_file else {}
        event = Event(
            time.time(),
            "governor",
            turn=turn,
            step=step,
            tool=tool,
            text=verdict.reason,
            extra={**facts, **denial, "changes": verdict.changes},
        )
        self._workers().record(worker, event)
        if verdict.tell_launcher and self._told_launcher.get(worker.id) != (turn, verdict.rules[-1]):
            self._told_launcher[worker.id] = turn, verdict.rules[-1]
            self._mesh.direct.tell(worker.launcher, notices.refused(worker.name, verdict.rules[-1], verdict.reason))

    def _release(self, worker: WorkerRow, *, gets_mail: bool) -> Release:
        """Describe what ends a held poll early: the end of the turn, or mail."""
        records, delivery = self._workers().records, self._mesh.delivery
        held_in = records.running_turn(worker.id)

        def is_due() -> bool:
            turn = records.running_turn(worker.id)
            is_over = turn != held_in or (turn and records.cancel_of(turn))  # It may end before we see it cancelled.
            has_mail = delivery.mailboxes.count_shown(
                worker.name, delivery.reading(worker.name), time.time(), later=False
            )
            return bool(is_over or (gets_mail and has_mail))

        return Release([("worker", worker.id), mailbox_topic(worker.name)], is_due)

    def _note_edit(self, path: str, name: str) -> None:
        def is_live(other: str) -> bool:
            peer = self._mesh.directory.named(other)
            return peer is not None and peer.alive

        for other in self._collisions.note_edit(path, name, time.monotonic(), is_live):
            self._mesh.direct.tell(name, notices.collision(path, other), wake=False)
            self._mesh.direct.tell(other, notices.collision(path, name), wake=False)


class Collisions:
    """Notices when two sessions edit one file within `window` seconds of each other."""

    def __init__(self, window: float) -> None:
        self._window = window
        # By path, the least recently edited first: who edited it when, and which pairs have been told.
        self._edits: dict[str, tuple[dict[str, float], set[frozenset[str]]]] = {}

    def note_edit(self, path: str, name: str, now: float, is_live: Callable[[str], bool]) -> list[str]:
        """Record an edit, and return the other sessions that this one has newly collided with."""
        while self._edits and max(self._edits[oldest := next(iter(self._edits))][0].values()) < now - self._window:
            del self._edits[oldest]
        editors, told = self._edits[path] = self._edits.pop(path, ({}, set()))
        recent = (other for other, at in editors.items() if other != name and at >= now - self._window)
        others = [other for other in recent if frozenset((name, other)) not in told and is_live(other)]
        told.update(frozenset((name, other)) for other in others)
        editors[name] = now
        return others
