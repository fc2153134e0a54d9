"""agy's hooks: who fired one, and what the mesh and the governor make of it."""

import time

import anyio.abc

from agyd.agents.agy import brain, hooks, plugin, tools
from agyd.agents.agy.hooks import Payload
from agyd.core import letters
from agyd.core.calls import Caller
from agyd.core.settings import MeshSettings
from agyd.governor import state
from agyd.governor.service import Governor
from agyd.mesh.directory import Identity
from agyd.mesh.service import Mesh
from agyd.system.environment import RUN_MARKER
from agyd.team.costly import warn_if_costly
from agyd.team.governing import Governing, Shim, Speaker
from agyd.team.reminders import Reminders
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers


class Hooks:
    def __init__(
        self, workers: Workers, mesh: Mesh, governor: Governor, settings: MeshSettings, tasks: anyio.abc.TaskGroup
    ) -> None:
        self._workers = workers
        self._mesh = mesh
        self._governor = governor
        self._governing = Governing(workers, mesh, governor, settings.collision_window)
        self._reminders = Reminders(mesh, settings.missed_wake_after, tasks)

    async def handle(self, event: str, raw: bytes, caller: Caller, shim: Shim) -> None:
        if (payload := hooks.decode_payload(raw)) is None:
            return
        if payload.conversation_id == plugin.PROBE:
            await shim.answer(plugin.PROBE.encode())
            return
        speaker = self._speaker(payload, caller)
        interactive = speaker.peer if speaker.worker is None else None
        if interactive and event in ("PreInvocation", "PreToolUse"):
            self._mesh.set_busy(interactive, True)
            self._reminders.awake(payload.conversation_id)
        if speaker.worker and (answer := await self._steer_worker(event, payload, speaker.worker, caller)):
            await shim.answer(answer)
            return
        match event:
            case "PreToolUse" if payload.tool_call:
                await self._governing.before_tool(payload, speaker, caller, shim)
            case "PostToolUse":
                await self._governor.after_tool(payload)
                if interactive and not interactive.busy and payload.step_idx is not None:
                    self._reminders.task_ended(payload.conversation_id, tools.task_of_step(payload.step_idx))
            case "PreInvocation" if speaker.worker and self._workers.is_leaving_conversation(speaker.worker):
                pass
            case "PreInvocation" if speaker.peer:
                if interactive:
                    await warn_if_costly(payload, interactive.name, self._governor, self._mesh)
                await self._deliver(speaker.peer, shim, at_stop=False)
            case "Stop":
                await self._governor.update(payload.conversation_id, lambda old: state.after_stop(old, payload))
                if interactive:
                    await self._stop(payload, interactive, shim)

    async def _steer_worker(self, event: str, payload: Payload, worker: WorkerRow, caller: Caller) -> bytes | None:
        """Tell the worker's turn what the hook shows. Returns an answer that goes before any other."""
        is_own = (worker.conversation or "").lower() == payload.conversation_id.lower()
        if not (attempt := self._workers.attempt_of(worker)) or not (is_own or worker.conversation is None):
            return None
        if refusal := attempt.hear_hook(payload.cwd, payload.model_name):
            return hooks.deny(refusal) if event == "PreToolUse" else None
        if event == "PreInvocation":
            attempt.is_asked_before_calls = True
            notice = await self._workers.wrap_up(worker, caller.pid)
            return hooks.inject(notice) if notice else None
        if event == "PreToolUse" and payload.tool_call and payload.step_idx is not None:
            if not attempt.is_asked_before_calls and (notice := await self._workers.wrap_up(worker, caller.pid)):
                return hooks.deny(notice)
            attempt.hear_of_tool(payload.step_idx, payload.tool_call.name, payload.tool_call.args or {})
        return None

    def _speaker(self, payload: Payload, caller: Caller) -> Speaker:
        """By the payload's conversation. The run marker only says whose subagent an unknown one is."""
        conversation, directory = payload.conversation_id, self._mesh.directory
        below = self._workers.running_as(caller.env[RUN_MARKER]) if RUN_MARKER in caller.env else None
        worker = self._workers.records.holding(conversation)
        if worker and (worker.state != "handed_off" or worker.run):
            return Speaker(worker.name, worker, directory.named(worker.name))
        is_subagent = hooks.is_subagent(payload) and not directory.in_conversation(conversation)
        # Until a worker's conversation is known, this may be that one.
        if is_subagent and conversation not in directory.subagents and (below is None or below.conversation):
            directory.subagents.append(conversation)
        if below:
            return Speaker(below.name, below, None)
        if is_subagent:
            return Speaker(directory.name_in_lineage(caller.pid) or "", None, None)
        cwd = payload.cwd or next(iter(payload.workspace_paths), "")
        peer = self._mesh.seen_by_hook(conversation, caller, cwd, alone_in_process=hooks.is_cli(payload))
        return Speaker(peer.name, None, peer)

    async def _deliver(self, peer: Identity, shim: Shim, *, at_stop: bool) -> bool:
        if self._mesh.office.is_waiting(peer.name):
            return False
        # An interactive session that could not be woken has yet to see what was left for its turn's end.
        later = at_stop or (peer.kind == "agy" and not peer.busy)
        with self._mesh.office.claim(peer.name, later=later) as parcel:
            if parcel:
                text = letters.pushed(parcel.mail)
                await shim.answer(hooks.keep_going(text) if at_stop else hooks.inject(text))
                parcel.confirm("hook")
        return parcel is not None

    async def _stop(self, payload: Payload, peer: Identity, shim: Shim) -> None:
        """A worker's mail starts a turn of its own instead, so that it never displaces a prompt's answer."""
        may_wake = self._mesh.office.next_wake(peer.name, now := time.time()) <= now
        if may_wake and hooks.can_keep_going(payload) and await self._deliver(peer, shim, at_stop=True):
            return
        self._mesh.set_busy(peer, False)
        if not payload.fully_idle:
            await self._reminders.went_idle_with_tasks(payload.conversation_id, brain.brain_folder(payload))
