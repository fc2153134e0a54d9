"""This module runs the governor in the daemon: it stores conversations' states, holds polls and records decisions."""

import time
import weakref
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import NamedTuple

import anyio
import anyio.to_thread
import msgspec

from agyd.agents.agy import brain, tools
from agyd.agents.agy.hooks import Payload
from agyd.agents.agy.transcript.context import BYTES_PER_TOKEN, context_tokens
from agyd.core.folder_watch import notify_on_change
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeups
from agyd.governor import state as states
from agyd.governor.state import State
from agyd.governor.verdict import Hold, ObservedVerdict, Saving, Session, Verdict
from agyd.ledger import Ledger, as_json
from agyd.protocol.policy import GovernorSettings

HEARTBEAT = 0.5
_WINDOWS_KEPT = 64


class Release(NamedTuple):
    """Says what ends a hold early, besides the task's own end."""

    topics: Sequence[Hashable]
    is_due: Callable[[], bool]


class _Window(NamedTuple):
    """Describes a command whose window was raised, or would have been, and that has yet to end."""

    decision: int
    began: float
    call: tools.Call
    observed: bool


class Governor:
    """Judges each conversation's calls one at a time, and keeps its state and every decision in the ledger."""

    def __init__(self, ledger: Ledger, wakeups: Wakeups, settings: GovernorSettings) -> None:
        self.settings = settings
        self._ledger = ledger
        self._wakeups = wakeups
        self._threads = anyio.CapacityLimiter(8)  # Its own, since a hook is waiting.
        self._locks = weakref.WeakValueDictionary[str, anyio.Lock]()
        self._windows: dict[tuple[str, int | None], _Window] = {}

    def state_of(self, conversation: str) -> State:
        stored = self._ledger.value("SELECT state FROM polling WHERE conversation = ?", conversation)
        return msgspec.convert(stored or {}, State)

    def _lock(self, conversation: str) -> anyio.Lock:
        return self._locks.setdefault(conversation.lower(), anyio.Lock(fast_acquire=True))

    def _save(self, conversation: str, state: State) -> None:
        self._ledger.write("INSERT OR REPLACE INTO polling VALUES (?, ?, ?)", conversation, time.time(), as_json(state))

    async def update(self, conversation: str, change: Callable[[State], State]) -> State:
        """Change a conversation's state, and return the state as it was before."""
        async with self._lock(conversation):
            before = self.state_of(conversation)
            if (after := change(before)) != before:
                self._save(conversation, after)
                self._wakeups.notify(("polling", conversation))
        return before

    async def consider(self, payload: Payload, session: Session) -> tuple[Verdict, State]:
        """Judge a call without recording anything."""
        from agyd.governor.judge import judge  # Here, since a daemon that only carries mail needs no rule.

        state = self.state_of(payload.conversation_id)
        return await anyio.to_thread.run_sync(
            judge, payload, session, self.settings, state, time.time(), limiter=self._threads
        )

    async def decide(self, payload: Payload, session: Session, name: str, tool: str) -> tuple[Verdict, int]:
        """Judge a call and record that, and return the verdict with its id in the ledger."""
        async with self._lock(payload.conversation_id):
            verdict, state = await self.consider(payload, session)
            would = verdict.would or ObservedVerdict("pass", "", Saving())
            is_priced = verdict.saving.requests or would.saving.requests
            request_bytes = await _request_bytes(payload) if is_priced else 0
            with self._ledger.transaction():
                self._save(payload.conversation_id, state)
                id = self._ledger.insert(
                    "decisions",
                    at=time.time(),
                    conversation=payload.conversation_id,
                    session=name,
                    tool=tool[:100],
                    decision=verdict.decision,
                    rules=as_json(verdict.rules),
                    observed=as_json(verdict.observed),
                    reason=verdict.reason or would.reason,
                    request_bytes=request_bytes,
                    saved_bytes=verdict.saving.bytes,
                    spared_requests=verdict.saving.requests,
                    would=would.decision if verdict.would else "",
                    would_save_bytes=would.saving.bytes,
                    would_spare_requests=would.saving.requests,
                )
        if "window" in (*verdict.rules, *verdict.observed):
            self._windows[payload.conversation_id, payload.step_idx] = _Window(
                id, time.monotonic(), tools.normalise(payload), "window" in verdict.observed
            )
            if len(self._windows) > _WINDOWS_KEPT:
                del self._windows[next(iter(self._windows))]
        self._wakeups.notify()
        return verdict, id

    async def after_tool(self, payload: Payload) -> None:
        """Record that a call has ended.

        Only now is it known whether a raised window kept its command in the foreground.
        """
        from agyd.governor.rules import window

        await self.update(payload.conversation_id, lambda state: states.after_tool(state, payload))
        raised = self._windows.pop((payload.conversation_id, payload.step_idx), None)
        if raised and window.spared_a_request(raised.call, time.monotonic() - raised.began):
            spared = {"would_spare_requests" if raised.observed else "spared_requests": 1}
            self._ledger.update("decisions", raised.decision, request_bytes=await _request_bytes(payload), **spared)

    async def hold(
        self,
        payload: Payload,
        session: Session,
        hold: Hold,
        decision: int,
        release: Release,
        heartbeat: Callable[[], Awaitable[None]],
    ) -> None:
        """Keep an early poll waiting until its answer would be worth having."""
        conversation, folder = payload.conversation_id, brain.brain_folder(payload)
        began, length = time.monotonic(), hold.until - time.time()
        ended, news = False, True
        with self._wakeups.listen(("polling", conversation), *release.topics) as wakeup:
            async with anyio.create_task_group() as watching:
                watching.start_soon(notify_on_change, brain.folders_to_watch(folder), wakeup)
                while (left := began + length - time.monotonic()) > 0:
                    if news and not (ended := self.state_of(conversation).knows_ended(hold.task)):
                        ended = await in_thread(brain.task_has_ended, folder, hold.task)
                    if ended or (news and release.is_due()):
                        break
                    await heartbeat()
                    news = await wakeup.wait(min(left, HEARTBEAT))
                watching.cancel_scope.cancel()
        held, size = time.monotonic() - began, await _request_bytes(payload)
        spared = int(held / hold.pace)
        self._ledger.update("decisions", decision, held_seconds=held, spared_requests=spared, request_bytes=size)
        if ended:
            await self.update(conversation, lambda state: states.after_task_end(state, hold.task))
        else:
            await self.update(
                conversation, lambda state: states.after_hold(state, hold.task, session.profile, time.time())
            )


async def _request_bytes(payload: Payload) -> int:
    """Estimate what one more model request sends, which is the whole conversation again."""
    return BYTES_PER_TOKEN * await in_thread(context_tokens, payload.transcript_path)
