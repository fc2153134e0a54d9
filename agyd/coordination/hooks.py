"""This module answers an agent's hooks: it has tool calls judged, hands in mail, and tracks who is busy."""

import functools
import time
from collections.abc import Callable

import anyio
import anyio.abc
from msgspec.structs import replace

from agyd.agents import tool_hooks
from agyd.agents.agy import brain, hooks, plugin, tools
from agyd.agents.agy.hooks import Payload
from agyd.agents.agy.transcript.context import context_tokens
from agyd.agents.registry import agent_named
from agyd.coordination import notices
from agyd.coordination.reminders import Reminders
from agyd.coordination.tool_call_guard import HookCaller, Shim, ToolCallGuard
from agyd.core import message_text
from agyd.core.calls import Caller
from agyd.core.settings import MeshSettings
from agyd.core.threads import in_thread
from agyd.governor import state
from agyd.governor.service import Governor
from agyd.mesh.directory import Identity
from agyd.mesh.service import Mesh
from agyd.system.environment import RUN_MARKER
from agyd.workers.records import WorkerRow
from agyd.workers.service import Workers


class Hooks:
    """Serves each hook event, for agy's sessions and for the workers of every agent."""

    def __init__(
        self,
        workers: Workers,
        mesh: Mesh,
        governor: Governor,
        guard: ToolCallGuard,
        settings: MeshSettings,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._workers = workers
        self._mesh = mesh
        self._governor = governor
        self._guard = guard
        self._reminders = Reminders(mesh, settings.missed_wake_after, tasks)

    async def handle(self, event: str, raw: bytes, caller: Caller, shim: Shim) -> None:
        """Answer one event. A payload that cannot be read gets no answer, so the agent goes on."""
        if event in (tool_hooks.BEFORE_TOOL, tool_hooks.AFTER_TOOLS):
            serve = self._before_tool if event == tool_hooks.BEFORE_TOOL else self._after_tools
            if (call := tool_hooks.decode(raw)) and (worker := self._worker_above(caller)):
                await serve(call, worker, caller, shim)
        elif payload := hooks.decode_payload(raw):
            await self._from_agy(event, payload, caller, shim)

    def _worker_above(self, caller: Caller) -> WorkerRow | None:
        """Return the worker under whose agent the hook runs."""
        worker = self._workers.running_as(caller.env[RUN_MARKER]) if RUN_MARKER in caller.env else None
        return worker if worker and caller.confined_as in ("", worker.name) else None

    async def _deliver(self, peer: Identity, shim: Shim, form: Callable[[str], bytes], *, later: bool) -> bool:
        """Hand the peer's unread mail to the agent through its hook, and return whether there was any."""
        if self._mesh.delivery.is_waiting(peer.name):
            return False
        with self._mesh.delivery.claim(peer.name, later=later) as claimed:
            if claimed:
                await shim.answer(form(message_text.pushed(claimed.mail)))
                claimed.confirm("hook")
        return claimed is not None

    # Other agents have hooks only as workers.

    async def _before_tool(self, call: tool_hooks.Payload, worker: WorkerRow, caller: Caller, shim: Shim) -> None:
        acts = agent_named(worker.agent).acts_of(call)
        if refusal := await self._guard.before_acts(worker, acts, call.cwd, call.tool_name):
            await shim.answer(tool_hooks.deny(call, refusal))

    async def _after_tools(self, call: tool_hooks.Payload, worker: WorkerRow, caller: Caller, shim: Shim) -> None:
        if call.agent_id or not self._workers.attempt_of(worker):
            return  # A subagent gets no mail, nor does a turn whose answer nobody would see.
        tell = functools.partial(tool_hooks.tell, call)
        if notice := await self._workers.wrap_up(worker, caller.pid):
            await shim.answer(tell(notice))
        elif rule := self._workers.refusals.reminder(worker, call.results):
            await shim.answer(tell(rule))
        elif not self._workers.should_mail_wait(worker) and (peer := self._mesh.directory.named(worker.name)):
            await self._deliver(peer, shim, tell, later=False)

    # agy

    async def _from_agy(self, event: str, payload: Payload, caller: Caller, shim: Shim) -> None:
        if payload.conversation_id == plugin.PROBE:
            await shim.answer(plugin.PROBE.encode())
            return
        who = self._identify(payload, caller)
        interactive = who.peer if who.worker is None else None
        if interactive and event in ("PreInvocation", "PreToolUse"):
            self._mesh.set_busy(interactive, True)
            self._reminders.awake(payload.conversation_id)
        if who.worker and (answer := await self._steer_worker(event, payload, who.worker, caller)):
            await shim.answer(answer)
            return
        match event:
            case "PreToolUse" if payload.tool_call:
                await self._guard.before_tool(payload, who, caller, shim)
            case "PostToolUse":
                await self._governor.after_tool(payload)
                if interactive and not interactive.busy and payload.step_idx is not None:
                    self._reminders.task_ended(payload.conversation_id, tools.task_of_step(payload.step_idx))
            case "PreInvocation" if who.worker and self._workers.should_mail_wait(who.worker):
                pass
            case "PreInvocation" if who.peer:
                if interactive:
                    await self._warn_if_costly(payload, interactive.name)
                # An interactive session that could not be woken has yet to see what was left for its turn's end.
                later = who.peer.kind == "agy" and not who.peer.busy
                await self._deliver(who.peer, shim, hooks.inject, later=later)
            case "Stop":
                await self._governor.update(payload.conversation_id, lambda old: state.after_stop(old, payload))
                if interactive:
                    await self._stop(payload, interactive, shim)

    async def _warn_if_costly(self, payload: Payload, name: str) -> None:
        """Tell an interactive session, once in each conversation, that its context has passed the limit."""
        conversation, limit = payload.conversation_id, self._governor.settings.context_notice
        if not limit or self._governor.state_of(conversation).told_costly:
            return
        if (tokens := await in_thread(context_tokens, payload.transcript_path)) >= limit:
            before = await self._governor.update(conversation, lambda old: replace(old, told_costly=True))
            if not before.told_costly:
                self._mesh.direct.tell(name, notices.costly_context(tokens), wake=False)

    async def _steer_worker(self, event: str, payload: Payload, worker: WorkerRow, caller: Caller) -> bytes | None:
        """Tell the worker's turn what the hook shows, and return any answer that goes before all others."""
        is_own = (worker.conversation or "").lower() == payload.conversation_id.lower()
        if not (attempt := self._workers.attempt_of(worker)) or not (is_own or worker.conversation is None):
            return None
        if refusal := attempt.note_hook(payload.cwd, payload.model_name):
            return hooks.deny(refusal) if event == "PreToolUse" else None
        if event == "PreInvocation":
            attempt.is_asked_before_calls = True
            notice = await self._workers.wrap_up(worker, caller.pid) or self._workers.refusals.reminder(worker)
            return hooks.inject(notice) if notice else None
        if event == "PreToolUse" and payload.tool_call and payload.step_idx is not None:
            if not attempt.is_asked_before_calls and (notice := await self._workers.wrap_up(worker, caller.pid)):
                return hooks.deny(notice)
            attempt.note_tool_call(payload.step_idx, payload.tool_call.name, payload.tool_call.args or {})
        return None

    def _identify(self, payload: Payload, caller: Caller) -> HookCaller:
        """Return whose hook this is, by the payload's conversation.

        The run marker only says whose subagent an unknown conversation is. On a confined worker's socket, the answer is
        always that worker or its subagent.
        """
        conversation, directory = payload.conversation_id, self._mesh.directory
        below = self._worker_above(caller) or self._workers.records.named(caller.confined_as)
        worker = self._workers.records.in_conversation(conversation)
        if worker and caller.confined_as in ("", worker.name) and (worker.state != "handed_off" or worker.run):
            return HookCaller(worker.name, worker, directory.named(worker.name))
        is_subagent = hooks.is_subagent(payload) and not directory.in_conversation(conversation)
        # Until a worker's conversation is known, this may be that one.
        if is_subagent and conversation not in directory.subagents and (below is None or below.conversation):
            directory.subagents.append(conversation)
        if below:
            return HookCaller(below.name, below, None)
        if is_subagent:
            return HookCaller(directory.name_in_lineage(caller.pid) or "", None, None)
        cwd = payload.cwd or next(iter(payload.workspace_paths), "")
        peer = self._mesh.seen_by_hook(conversation, caller, cwd, alone_in_process=hooks.is_cli(payload))
        return HookCaller(peer.name, None, peer)

    async def _stop(self, payload: Payload, peer: Identity, shim: Shim) -> None:
        """Keep an interactive agent going if it has mail, and otherwise mark it idle.

        A worker's mail starts a turn of its own instead, so that it never displaces a prompt's answer.
        """
        may_wake = self._mesh.delivery.next_wake(peer.name, now := time.time()) <= now
        if may_wake and hooks.can_keep_going(payload) and await self._deliver(peer, shim, hooks.keep_going, later=True):
            return
        self._mesh.set_busy(peer, False)
        if not payload.fully_idle:
            await self._reminders.went_idle_with_tasks(payload.conversation_id, brain.brain_folder(payload))
