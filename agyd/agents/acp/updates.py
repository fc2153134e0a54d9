"""This module turns a session's updates into remarks, tools and steps."""

import dataclasses
import itertools

from agyd.agents import dialogue as facts
from agyd.agents.acp.messages import Update, text_in
from agyd.agents.dialogue import Fact
from agyd.agents.rpc import Json
from agyd.agents.tool_hooks import Act, Runs, Writes


@dataclasses.dataclass
class Tool:
    """Holds what is known so far about a tool call that is running."""

    step: int
    kind: str = "other"
    title: str = ""
    paths: list[str] = dataclasses.field(default_factory=list)
    arguments: Json = dataclasses.field(default_factory=dict)
    output: str = ""

    @property
    def edits(self) -> list[str]:
        return self.paths if self.kind in ("edit", "delete", "move") else []

    @property
    def acts(self) -> list[Act]:
        if self.kind != "execute":
            return [Writes(path) for path in self.edits]
        command = self.arguments.get("command")
        return [Runs(command if isinstance(command, str) else self.title)]


class Updates:
    """Follows the remarks and tool calls of one prompt. Nothing marks the end of a remark but whatever comes next."""

    def __init__(self) -> None:
        self._numbers = itertools.count(1)
        self._remark: tuple[int, str] | None = None  # Its step, and its message's id.
        self._ends_in_tool = False
        self._running: dict[str, Tool] = {}

    def take(self, update: Update) -> list[Fact]:
        match update.session_update:
            case "agent_message_chunk" if text_in(update.content) and "parentToolCallId" not in update.meta:
                return self._say(update)
            case "agent_thought_chunk":
                return [facts.Began()]
            case "tool_call":
                return self._use_tool(update)
            case "tool_call_update" if update.tool_call_id in self._running:
                return self._use_tool(update)
            case "plan":
                return [facts.Step(next(self._numbers), "plan")]
        return []

    def end_remark(self) -> list[Fact]:
        remark, self._remark = self._remark, None
        return [facts.Text(remark[0], "")] if remark else []

    def finish(self) -> list[Fact]:
        """End the last remark, or add an empty one if a tool came last: what precedes a tool is no answer."""
        return [facts.Text(next(self._numbers), "")] if self._ends_in_tool else self.end_remark()

    def _say(self, chunk: Update) -> list[Fact]:
        earlier = self.end_remark() if self._remark and self._remark[1] != chunk.message_id else []
        self._remark = self._remark or (next(self._numbers), chunk.message_id)
        self._ends_in_tool = False
        return [*earlier, facts.Text(self._remark[0], text_in(chunk.content), done=False)]

    def describe(self, call: Update) -> tuple[Tool, list[Fact]]:
        """Return the tool that an update is about, brought up to date, and the facts of its start if it is new."""
        is_new = call.tool_call_id not in self._running
        if is_new:
            self._running[call.tool_call_id], self._ends_in_tool = Tool(next(self._numbers)), True
        tool = self._running[call.tool_call_id]
        tool.kind, tool.title = call.kind or tool.kind, call.title or tool.title
        tool.paths = [each.path for each in call.locations] or tool.paths
        tool.arguments = call.raw_input if isinstance(call.raw_input, dict) else tool.arguments
        tool.output = tool.output if call.content is None else text_in(call.content)
        began = facts.ToolBegan(tool.step, tool.kind, {"title": tool.title, **tool.arguments})
        return tool, [*self.end_remark(), began] if is_new else []

    def _use_tool(self, call: Update) -> list[Fact]:
        tool, found = self.describe(call)
        if call.status in ("completed", "failed"):
            del self._running[call.tool_call_id]
            failed = call.status == "failed"
            found.append(facts.ToolEnded(tool.step, tool.output, failed, edited=() if failed else tool.edits))
        return found
