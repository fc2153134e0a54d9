"""This module turns the items of a turn into remarks, tools and steps."""

import itertools
import json
from typing import Any

from agyd.agents import dialogue as facts
from agyd.agents.codex.hooks import EDITOR, SHELL
from agyd.agents.codex.messages import Delta, Item
from agyd.agents.dialogue import Fact
from agyd.agents.rpc import Json

_UNREMARKABLE = {"userMessage", "hookPrompt", "reasoning"}


class Items:
    """Follows the items of the worker's own thread, and collects the parts of its answer."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._ends_in_tool = False
        self._partial_answers: list[str] = []
        self._final_answer = ""
        self._steps: dict[str, int] = {}
        self._said: dict[str, list[str]] = {}

    def _step(self, id: str) -> int:
        if id not in self._steps:
            self._steps[id] = next(self._numbers)
        return self._steps[id]

    def started(self, item: Item) -> list[Fact]:
        if (call := _call_in(item)) is None:
            return []
        self._ends_in_tool, self._final_answer = True, ""
        return [facts.ToolBegan(self._step(item.id), *call)]

    def continued(self, delta: Delta) -> list[Fact]:
        self._said.setdefault(delta.item_id, []).append(delta.delta)
        return [facts.Text(self._step(delta.item_id), delta.delta, done=False)]

    def finish(self) -> list[Fact]:
        """Return what makes the last remark the answer, or else an empty remark, which leaves that to `answer`."""
        return [facts.Text(next(self._numbers), "")] if self._ends_in_tool or self.answer else []

    @property
    def answer(self) -> str:
        """Return the messages that are parts of the answer, joined. One that a tool followed must say that it is."""
        return "\n\n".join(filter(None, [*self._partial_answers, self._final_answer]))

    def completed(self, item: Item) -> list[Fact]:
        if item.type == "agentMessage":
            self._ends_in_tool = False
            if item.phase == "partial_answer":
                self._partial_answers.append(item.text)
            elif item.phase != "commentary":
                self._final_answer = item.text
            streamed = "".join(self._said.pop(item.id, []))
            if item.text.startswith(streamed):
                return [facts.Text(self._step(item.id), item.text.removeprefix(streamed))]
            return [facts.Text(next(self._numbers), item.text)]
        if _call_in(item) is None:
            return [] if item.type in _UNREMARKABLE else [facts.Step(self._step(item.id), item.type)]
        if item.id not in self._steps:  # A command that outlived an earlier turn.
            return []
        extra = {"exit_code": item.exit_code} if item.exit_code else None
        return [facts.ToolEnded(self._steps[item.id], _output_of(item), item.status in ("failed", "declined"), extra)]


def _call_in(item: Item) -> tuple[str, Json] | None:
    """Return the tool's name, as Codex's hooks have it, and its arguments, or None if the item is no tool call."""
    match item.type:
        case "commandExecution":
            return SHELL, {"command": item.command}
        case "fileChange":
            paths, diffs = (each.path for each in item.changes), (each.diff for each in item.changes)
            return EDITOR, {"paths": " ".join(paths), "diff": "\n".join(diffs)}
        case "mcpToolCall":
            return f"mcp__{item.server}__{item.tool}", item.arguments if isinstance(item.arguments, dict) else {}
        case "collabAgentToolCall":
            return item.tool, {"prompt": item.prompt}
        case "webSearch":
            return "web_search", {"query": item.query}
        case "imageView":
            return "view_image", {"path": item.path}
    return None


def _output_of(item: Item) -> str:
    if item.status == "declined":
        return "(it needs permission)"
    return item.aggregated_output or _text_in(item.error or item.result or "")


def _text_in(said: Any) -> str:
    match said:
        case str(text) | {"message": str(text)} | {"text": str(text)}:
            return text
        case {"content": list(parts)}:
            return "\n".join(map(_text_in, parts))
        case {"type": str(kind)}:
            return f"({kind})"
    return json.dumps(said, ensure_ascii=False)
