"""The governor in the daemon: each conversation's state in the ledger, held polls, and the record."""

import contextlib
import os
import time
import weakref
from collections.abc import Awaitable, Callable, Hashable, Sequence
from typing import NamedTuple

import anyio
import anyio.to_thread
import msgspec

from agyd.agents.agy import brain
from agyd.agents.agy.hooks import Payload
from agyd.core.bells import Bells
from agyd.core.folder_watch import ring_on_change
from agyd.governor import state as states
from agyd.governor.judge import judge
from agyd.governor.state import State
from agyd.governor.verdict import Hold, Session, Verdict
from agyd.ledger import Ledger, as_json
from agyd.protocol.policy import GovernorSettings

HEARTBEAT = 0.5
_REQUEST_FLOOR = 46_000  # Bytes of prompt and tool schemas in every request of the engine's.


class Release(NamedTuple):
    """What ends a hold early, besides the task's own end."""

    topics: Sequence[Hashable]
    is_due: Callable[[], bool]


class Governor:
    def __init__(self, ledger: Ledger, bells: Bells, settings: GovernorSettings) -> None:
        self.settings = settings
        self._ledger = ledger
        self._bells = bells
        self._threads = anyio.CapacityLimiter(8)  # Its own, since a hook is waiting.
        self._locks = weakref.WeakValueDictionary[str, anyio.Lock]()

    def state_of(self, conversation: str) -> State:
        stored = self._ledger.value("SELECT state FROM polling WHERE conversation = ?", conversation)
        return msgspec.convert(stored or {}, State)

    def _lock(self, conversation: str) -> anyio.Lock:
        return self._locks.setdefault(conversation.lower(), anyio.Lock(fast_acquire=True))

    def _save(self, conversation: str, state: State) -> None:
        self._ledger.write("INSERT OR REPLACE INTO polling VALUES (?, ?, ?)", conversation, time.time(), as_json(state))

    async def update(self, conversation: str, change: Callable[[State], State]) -> State:
        """Returns the state as it was."""
        async with self._lock(conversation):
            before = self.state_of(conversation)
            if (after := change(before)) != before:
                self._save(conversation, after)
                self._bells.ring(("polling", conversation))
        return before

    async def consider(self, payload: Payload, session: Session) -> tuple[Verdict, State]:
        """Changes nothing."""
        state = self.state_of(payload.conversation_id)
        return await anyio.to_thread.run_sync(
            judge, payload, session, self.settings, state, time.time(), limiter=self._threads
        )

    async def decide(self, payload: Payload, session: Session, name: str) -> tuple[Verdict, int]:
        """The verdict, and its id in the record."""
        async with self._lock(payload.conversation_id):
            verdict, state = await self.consider(payload, session)
            with self._ledger.transaction():
                self._save(payload.conversation_id, state)
                id = self._ledger.insert(
                    "decisions",
                    at=time.time(),
                    conversation=payload.conversation_id,
                    session=name,
                    tool=payload.tool_call.name[:100] if payload.tool_call else "",
                    decision=verdict.decision,
                    rules=as_json(verdict.rules),
                    observed=as_json(verdict.observed),
                    reason=verdict.reason,
                    saved_bytes=verdict.saved_bytes,
                    denial_bytes=_request_size(payload) if verdict.decision in ("deny", "ask") else 0,
                )
        self._bells.ring()
        return verdict, id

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
        with self._bells.listen(("polling", conversation), *release.topics) as bell:
            async with anyio.create_task_group() as watching:
                watching.start_soon(ring_on_change, brain.folders_to_watch(folder), bell)
                while (left := began + length - time.monotonic()) > 0:
                    if news and not (ended := self.state_of(conversation).knows_ended(hold.task)):
                        ended = await anyio.to_thread.run_sync(brain.task_has_ended, folder, hold.task)
                    if ended or (news and release.is_due()):
                        break
                    await heartbeat()
                    news = await bell.wait(min(left, HEARTBEAT))
                watching.cancel_scope.cancel()
        self._ledger.update("decisions", decision, held_seconds=time.monotonic() - began)
        if ended:
            await self.update(conversation, lambda state: states.after_task_end(state, hold.task))
        else:
            await self.update(
                conversation, lambda state: states.after_hold(state, hold.task, session.profile, time.time())
            )


def _request_size(payload: Payload) -> int:
    """Roughly what one more model request sends, which is the whole conversation again."""
    with contextlib.suppress(OSError, ValueError):
        return _REQUEST_FLOOR + os.stat(payload.transcript_path).st_size
    return _REQUEST_FLOOR
