"""This module shows a transcript as the hooks would have seen it.

Its files have changed since, so what the transcript says of them is trusted before the disk.
"""

import os
import re
from collections.abc import Iterable, Iterator
from datetime import datetime
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from agyd.agents.agy import brain, tools
from agyd.agents.agy.hooks import Payload, ToolCall
from agyd.agents.agy.transcript.log import Log
from agyd.agents.agy.transcript.steps import Step
from agyd.agents.agy.transcript.store import conversation_id_of
from agyd.governor.facts import Facts
from agyd.governor.files import Contents, Files, real_path
from agyd.governor.verdict import Session

_TOTALS = re.compile(r"Total Lines: (\d{1,12})\s+Total Bytes: (\d{1,15})")
_TASK_LOG = re.compile(rf"file://(/\S*)/{re.escape(brain.SYSTEM)}/tasks/\S+\.log")
_HEAD = 2000  # Of a result, where agy's own words are.


class Exchange(NamedTuple):
    """Joins one response of the model's to the results of its calls."""

    response: Step
    results: list[Step]

    def size(self) -> int:
        return sum(step.size() for step in (self.response, *self.results))


class Unjudged(msgspec.Struct):
    """Counts the calls that a replay could not put to the rules, by the reason."""

    denied_by_hook: int = 0  # At the time, so the transcript has their cost already.
    no_result: int = 0  # The call never ended, or the line of its result is damaged.
    result_only: int = 0  # The line that made the call is damaged or missing.
    superseded: int = 0  # The conversation was rewound, or the step was written again.
    damaged_lines: int = 0  # These are lines, and may hold calls that left no other trace.


def exchanges(log: Log, unjudged: Unjudged) -> Iterator[Step | Exchange]:
    """Yield the log's steps, with each response joined to the results of its calls.

    Every call in the file is either yielded with its result, or counted in `unjudged`.
    """

    def count_calls(step: Step) -> bool:
        unjudged.superseded += len(step.calls)  # Those that still count are taken off again below.
        return False

    outline = log.outline(count_calls)
    unjudged.damaged_lines += outline.skipped.damaged + outline.skipped.unfinished
    for each in _joined(log.step(outline, at) for at in range(len(outline.indices))):
        if isinstance(each, Exchange):
            unjudged.superseded -= len(each.response.calls)
            unjudged.no_result += len(each.response.calls) - len(each.results)
            unjudged.denied_by_hook += sum(map(_was_denied, each.results))
        elif each.role == "tool" and not each.tool:
            unjudged.result_only += 1
        yield each


def _was_denied(result: Step) -> bool:
    return result.failed and "denied by pre-tool hook" in result.text[:_HEAD]


def _joined(steps: Iterable[Step]) -> Iterator[Step | Exchange]:
    exchange: Exchange | None = None
    for step in steps:
        if exchange and step.tool:
            exchange.results.append(step)
            continue
        if exchange:
            yield exchange
        exchange = Exchange(step, []) if step.role == "assistant" else None
        if exchange is None:
            yield step
    if exchange:
        yield exchange


def time_of(step: Step) -> float:
    try:
        return datetime.fromisoformat(step.time or "").timestamp()
    except (ValueError, OverflowError):
        return 0


class RecordedWorld:
    """Holds what is known of one conversation's files and tasks, as far as it has been replayed."""

    def __init__(self, log: Log, workspaces: list[str]) -> None:
        folder = str(log.path.parents[2]) if conversation_id_of(log.path) else ""
        self.payload = Payload(
            conversation_id="replay", workspace_paths=tuple(workspaces), artifact_directory_path=folder
        )
        self.ended: set[str] = set()
        self.contents: dict[str, Contents] = {}
        self.shown: dict[str, int] = {}  # A hash of each file's latest read.
        self.exists: dict[str, bool] = {}

    @staticmethod
    def compacts(checkpoint: Step) -> bool:
        """Return whether a checkpoint shortened the history.

        Some versions of agy write one among a conversation's first steps, and drop nothing.
        """
        return checkpoint.index > 10

    def note_task_end(self, step: Step) -> str | None:
        task = tools.named_task(step.sender or "")
        if task is None or not brain.ending_of(task).match(step.text):
            return None
        self.ended.add(task)
        return task

    def calls(self, exchange: Exchange) -> Iterator[tuple[Payload, Step]]:
        """Yield the calls that ran, with their results.

        One that a hook denied at the time has its cost in the transcript already.
        """
        for result in exchange.results:
            call = exchange.response.calls[result.index - exchange.response.index - 1]
            if not self.payload.workspace_paths and os.path.isabs(cwd := str(call.args.get("Cwd"))):
                self.payload = replace(self.payload, workspace_paths=(cwd,))
            if not _was_denied(result):
                yield replace(self.payload, tool_call=ToolCall(call.name, call.args), step_idx=result.index), result

    def facts(self, payload: Payload, result: Step, session: Session) -> Facts:
        match tools.normalise(payload):
            case tools.Read(path) if totals := _TOTALS.search(result.text[:_HEAD]):
                path = real_path(path)
                self.contents[path] = Contents(max(int(totals[1]) - 1, 1), int(totals[2]), whole=True, binary=False)
                self.shown[path], self.exists[path] = hash(result.text), True
            case tools.Write(path):
                self.exists[real_path(path)] = not result.text.startswith("Created file")
            case tools.Run() if result.status == "RUNNING" and (log := _TASK_LOG.search(result.text)):
                self.payload = replace(self.payload, artifact_directory_path=log[1])  # The file may be a copy.
                self.exists[real_path(log[0].removeprefix("file://"))] = True
        return _RecordedFacts(payload, session, self)


class _RecordedFacts(Facts):
    def __init__(self, payload: Payload, session: Session, past: RecordedWorld) -> None:
        super().__init__(payload, session, _RecordedFiles(past))
        self._past = past

    def task_has_ended(self, task: str) -> bool:
        return task in self._past.ended


class _RecordedFiles(Files):
    def __init__(self, past: RecordedWorld) -> None:
        super().__init__()
        self._past = past

    def exists(self, path: str) -> bool:
        return self._past.exists[path] if path in self._past.exists else super().exists(path)

    def contents(self, path: str) -> Contents | None:
        return self._past.contents.get(path)

    def version(self, path: str) -> tuple[int, int, int] | None:
        return (0, 0, self._past.shown[path]) if path in self._past.shown else None
