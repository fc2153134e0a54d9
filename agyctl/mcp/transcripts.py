"""These tools read transcripts. Their arguments are named as Agy-Context-Saver names them."""

from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import anyio.to_thread
from msgspec import Meta

from agyctl.mcp.tool import READS, Count, Session, Tool
from agyctl.transcript import health, options, query, read, render, targets
from agyctl.transcript.hints import Hint, tool_hint
from agyd.protocol.errors import BadUsage

Target = Annotated[str, Meta(description="An id, a worker or peer, or an absolute path. Default: this conversation.")]


async def _report(session: Session, target: str | None, write: Callable[[Path, Hint], str]) -> str:
    named = {"conversation_id": target} if target else {}

    def blocking() -> str:
        path = targets.resolve(target, session.conversations.own)
        return write(path, lambda arguments: tool_hint({**named, **arguments}))

    return await anyio.to_thread.run_sync(blocking)


class CheckContextHealth(Tool):
    """What fills a conversation's context, whether it polls or rereads, and what to do about it."""

    effect = READS
    conversation_id: Target | None = None
    transcript_path: str | None = None

    async def run(self, session: Session) -> str:
        target = self.transcript_path or self.conversation_id
        return await _report(session, target, lambda path, hint: health.render_health(health.health(path), hint))


class ReadTranscript(Tool):
    """The last turns of a conversation, as Markdown. lastTurns 0 means all."""

    effect = READS
    conversation_id: Target | None = None
    mode: options.ReadMode = "compact"
    last_turns: Count = options.DEFAULT_TURNS
    include_thinking: bool = False

    async def run(self, session: Session) -> str:
        return await _report(session, self.conversation_id, self._write)

    def _write(self, path: Path, hint: Hint) -> str:
        reading = read.read(path, mode=self.mode, last_turns=self.last_turns, include_thinking=self.include_thinking)
        return render.render_reading(reading, hint)


class QueryTranscript(Tool):
    """Search a conversation and show the newest matches or, with stepIndex, show one step in full."""

    effect = READS
    conversation_id: Target | None = None
    query: Annotated[str, Meta(description="An RE2 pattern; case is ignored.")] | None = None
    literal: bool = False
    roles: Annotated[tuple[str, ...], Meta(description=", ".join(options.ROLES))] = options.DEFAULT_ROLES
    mode: options.QueryMode = "auto"
    start_step: Count | None = None
    end_step: Count | None = None
    last_turns: Count = 0
    max_results: Count = options.DEFAULT_RESULTS
    include_thinking: bool = False
    include_tool_calls: bool = False
    summary_only: bool = False
    step_index: Count | None = None
    field: Annotated[str, Meta(description="Of that step: content, thinking, tool_calls or tool_args:KEY.")] | None = (
        None
    )

    async def run(self, session: Session) -> str:
        if self.step_index is not None and self.query:
            raise BadUsage("stepIndex shows one step, and query searches them all. Give only one of them.")
        if self.step_index is None and self.field:
            raise BadUsage("field picks a part of one step. Add stepIndex.")
        return await _report(session, self.conversation_id, self._write)

    def _write(self, path: Path, hint: Hint) -> str:
        if self.step_index is not None:
            return render.render_detail(read.read_step(path, self.step_index, self.field))
        asked = query.Query(**{name: getattr(self, name) for name in query.Query.__struct_fields__})
        return render.render_matches(query.query(path, asked), hint)
