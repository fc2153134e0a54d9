"""A tool call on its way: what the governor decides, and who hears of it."""

import time
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from agyd.agents.agy import tools
from agyd.agents.agy.hooks import Payload
from agyd.core.calls import Caller
from agyd.governor.files import Files
from agyd.governor.report import session_in
from agyd.governor.service import Governor, Release
from agyd.governor.verdict import Session, Verdict
from agyd.mesh.directory import Identity
from agyd.mesh.post_office import mailbox_bell
from agyd.mesh.service import Mesh
from agyd.protocol.workers import Event
from agyd.team import notices
from agyd.team.collisions import Collisions
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers


class Shim(Protocol):
    async def answer(self, output: bytes) -> None:
        """Returns once the shim has confirmed that it printed this."""

    async def keep_waiting(self) -> None: ...


class Speaker(NamedTuple):
    name: str  # For a subagent, its parent's if that is known.
    worker: WorkerRow | None
    peer: Identity | None  # None for a subagent, which gets no mail.


class Governing:
    def __init__(self, workers: Workers, mesh: Mesh, governor: Governor, collision_window: float) -> None:
        self._workers = workers
        self._mesh = mesh
        self._governor = governor
        self._collisions = Collisions(collision_window)
        self._told_launcher: dict[int, tuple[int | None, str]] = {}

    def _session(self, worker: WorkerRow | None, caller: Caller) -> Session:
        session = session_in(caller.env, (worker and worker.setup.profile) or self._governor.settings.profile)
        if worker is None:
            return session
        setup = worker.setup
        return replace(
            session, worker=True, skips_permissions=setup.skips_permissions, benchmark_edits=setup.allow_benchmark_edits
        )

    async def before_tool(self, payload: Payload, speaker: Speaker, caller: Caller, shim: Shim) -> None:
        session = self._session(speaker.worker, caller)
        verdict, decision = await self._governor.decide(payload, session, speaker.name)
        if speaker.worker and (verdict.rules or verdict.observed):
            self._record(speaker.worker, payload, verdict)
        if speaker.worker and verdict.hold:
            release = self._release(speaker.worker, gets_mail=speaker.peer is not None)
            await self._governor.hold(payload, session, verdict.hold, decision, release, shim.keep_waiting)
        if verdict.decision != "deny" and speaker.name and isinstance(call := tools.normalise(payload), tools.Write):
            self._note_edit(Files().real(call.path), speaker.name)
        if output := verdict.answer():
            await shim.answer(output)

    def _record(self, worker: WorkerRow, payload: Payload, verdict: Verdict) -> None:
        """agy's transcript keeps the original arguments, so this is the only place where a rewrite shows."""
        turn = self._workers.records.running_turn(worker.id)
        facts = {"decision": verdict.decision, "rules": verdict.rules, "observed": verdict.observed}
        event = Event(
            time.time(),
            "governor",
            turn=turn,
            step=payload.step_idx,
            tool=payload.tool_call.name if payload.tool_call else None,
            text=verdict.reason,
            extra={**facts, "changes": verdict.changes},
        )
        self._workers.record(worker, event)
        if verdict.tell_launcher and self._told_launcher.get(worker.id) != (turn, verdict.rules[-1]):
            self._told_launcher[worker.id] = turn, verdict.rules[-1]
            self._mesh.direct.tell(worker.launcher, notices.refused(worker.name, verdict.rules[-1], verdict.reason))

    def _release(self, worker: WorkerRow, *, gets_mail: bool) -> Release:
        records, office = self._workers.records, self._mesh.office

        def is_due() -> bool:
            turn = records.running_turn(worker.id)
            has_mail = office.mailboxes.count_shown(worker.name, office.reading(worker.name), time.time(), later=False)
            return bool((turn and records.cancel_of(turn)) or (gets_mail and has_mail))

        return Release([("worker", worker.id), mailbox_bell(worker.name)], is_due)

    def _note_edit(self, path: str, name: str) -> None:
        def is_live(other: str) -> bool:
            peer = self._mesh.directory.named(other)
            return peer is not None and peer.alive

        for other in self._collisions.note_edit(path, name, time.monotonic(), is_live):
            self._mesh.direct.tell(name, notices.collision(path, other), wake=False)
            self._mesh.direct.tell(other, notices.collision(path, name), wake=False)
