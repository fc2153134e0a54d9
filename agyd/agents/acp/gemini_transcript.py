"""This module reads model calls from Gemini CLI's chat files.

Over the protocol it counts a turn's tokens only at the end, if the turn is not cut short, and never a subagent's.
"""

import contextlib
from datetime import datetime
from pathlib import Path

import msgspec

from agyd.agents.rpc import Shape
from agyd.agents.transcripts import JsonLinesTranscript, Transcript
from agyd.agents.usage import Usage


class _Tokens(Shape):
    total: int
    cached: int = 0
    output: int = 0
    thoughts: int = 0


class _Message(Shape):
    timestamp: datetime
    tokens: _Tokens | None = None
    model: str | None = None
    tool_calls: list[object] | None = None


class GeminiTranscript(Transcript):
    """Reads a conversation's file, and its subagents' in a folder beside it. A mark is a place in the first."""

    has_silent_subagents = True

    def __init__(self, path: Path, conversation: str) -> None:
        self._own = JsonLinesTranscript(path, self._own_call)
        self._subagents_folder = path.parent / conversation
        self._subagents: dict[Path, JsonLinesTranscript] = {}
        self._began_at: float | None = None  # The time of the first message after the mark.

    def mark(self) -> int:
        return self._own.mark()

    def calls_since(self, mark: int) -> list[Usage]:
        calls = self._own.calls_since(mark)
        for path in self._subagents_folder.rglob("*.jsonl"):
            with contextlib.suppress(OSError):
                if self._began_at is not None and path.stat().st_mtime >= self._began_at:
                    file = self._subagents.setdefault(path, JsonLinesTranscript(path, self._subagents_call))
                    calls += file.calls_since(0)
        return calls

    def _own_call(self, line: bytes, name: str) -> Usage:
        message = msgspec.json.decode(line, type=_Message)
        if self._began_at is None and message.tool_calls is None:
            self._began_at = message.timestamp.timestamp()
        return _usage_of(message, name)

    def _subagents_call(self, line: bytes, name: str) -> Usage:
        message = msgspec.json.decode(line, type=_Message)
        if message.timestamp.timestamp() < (self._began_at or 0):
            raise ValueError("the call belongs to an earlier turn")
        return _usage_of(message, name)._replace(shows_context=False)


def _usage_of(message: _Message, name: str) -> Usage:
    if message.tokens is None or message.tool_calls is not None:  # It is written again as each of its tools ends.
        raise ValueError("the line is not a model call's first")
    counts = message.tokens
    output = counts.output + counts.thoughts
    return Usage(
        name, message.model, input=counts.total - counts.cached - output, cached_input=counts.cached, output=output
    )
