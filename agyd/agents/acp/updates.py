"""A session's updates, as remarks, tools and steps."""

import itertools

from agyd.agents import dialogue as facts
from agyd.agents.acp.messages import Update, text_in
from agyd.agents.dialogue import Fact


class Updates:
    """Nothing marks the end of a remark but whatever comes next."""

    def __init__(self, context: int) -> None:
        self._numbers = itertools.count(1)
        self._context = context
        self._remark: tuple[int, str] | None = None  # Its step, and its message's id.
        self._ends_in_tool = False
        self._steps: dict[str, int] = {}  # Of the tools that are running.
        self._output: dict[str, str] = {}

    def take(self, update: Update) -> list[Fact]:
        match update.session_update:
            case "agent_message_chunk":
                return self._say(update)
            case "agent_thought_chunk":
                return [facts.Began()]
            case "tool_call" | "tool_call_update":
                return self._use_tool(update)
            case "plan":
                return [facts.Step(next(self._numbers), "plan")]
            case "usage_update":
                # The turn's count comes only at its end. Until then it has used at least what the context has gained.
                gained, self._context = max(update.used - self._context, 0), update.used
                return [facts.Usage(gained, update.used)]
        return []

    def end_remark(self) -> list[Fact]:
        remark, self._remark = self._remark, None
        return [facts.Text(remark[0], "")] if remark else []

    def finish(self) -> list[Fact]:
        """What it said before its last tool is no answer."""
        return [facts.Text(next(self._numbers), "")] if self._ends_in_tool else self.end_remark()

    def _say(self, chunk: Update) -> list[Fact]:
        earlier = self.end_remark() if self._remark and self._remark[1] != chunk.message_id else []
        self._remark = self._remark or (next(self._numbers), chunk.message_id)
        self._ends_in_tool = False
        return [*earlier, facts.Text(self._remark[0], text_in(chunk.content), done=False)]

    def _use_tool(self, call: Update) -> list[Fact]:
        id, found = call.tool_call_id, list[Fact]()
        if call.session_update == "tool_call" and id not in self._steps:
            found += self.end_remark()
            self._steps[id], self._ends_in_tool = next(self._numbers), True
            given = call.raw_input if isinstance(call.raw_input, dict) else {}
            found.append(facts.ToolBegan(self._steps[id], call.kind or "other", {"title": call.title, **given}))
        if id in self._steps and call.content is not None:
            self._output[id] = text_in(call.content)
        if id in self._steps and call.status in ("completed", "failed"):
            found.append(facts.ToolEnded(self._steps.pop(id), self._output.pop(id, ""), call.status == "failed"))
        return found
