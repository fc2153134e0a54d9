"""This module follows one prompt through agy's stream and stderr."""

from collections.abc import Sequence

import msgspec

from agyd.agents import dialogue as facts
from agyd.agents.agy import failures, stream
from agyd.agents.dialogue import Dialogue, Fact, Failure, PromptContext
from agyd.agents.usage import Usage


class AgyDialogue(Dialogue):
    """Gives agy one prompt, and turns its steps and its result into facts."""

    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self._ready = not prompt_context.cold
        self._result: stream.Result | None = None
        self._latest: stream.Step | None = None  # By number, since a background command's step ends out of order.
        self._remarks: dict[int, bool] = {}  # Whether each has any text.

    def prompt(self, text: str, *, overdue: bool) -> bytes | None:
        # agy opens a new conversation if it has lost the old one, so a resumed one is shown first if possible.
        return stream.prompt_line(text) if self._ready or overdue or not self.prompt_context.conversation else None

    def take(self, line: bytes) -> list[Fact]:
        match said := stream.decode_line(line):
            case stream.Init():
                self._ready = True
                model = said.extra.get("model")
                return [facts.Ready(said.conversation_id, model if isinstance(model, str) else None, said.extra)]
            case stream.Step():
                return self._take_step(said)
            # A failure to start is a lone result, and may come before the prompt.
            case stream.Result() if self.prompted or not self._ready:
                self._result = said
                answer, total = self._answer_in(said), said.usage.total_tokens
                return [facts.Ended(said.conversation_id, answer, total, failures.error_in(said), said.extra)]
            case stream.Result():
                return [facts.Unknown(f"a result that answers no prompt: {said.error}")]
            case stream.Unknown():
                return [facts.Unknown(said.line)]

    def _take_step(self, step: stream.Step) -> list[Fact]:
        index, extra = step.step_index, step.extra or None
        if self.prompted and (self._latest is None or index >= self._latest.step_index):
            self._latest = step
        found: list[Fact] = [facts.Began()]
        if step.done and step.usage.total_tokens:
            found.append(_usage_of(step))
        if step.is_response:
            if self.prompted:
                self._remarks[index] = self._remarks.get(index) or bool(step.text_delta.strip())
            found.append(facts.Text(index, step.text_delta, step.done, extra))
        elif step.tool:
            found.append(facts.ToolBegan(index, step.tool, step.tool_info.parameters, extra))
            found += [facts.ToolEnded(index, step.tool_result, step.failed, extra)] * step.done
        elif step.done and (extra or not step.is_prompt):
            found.append(facts.Step(index, step.step_type, step.is_retry, extra))
        return found

    def _answer_in(self, result: stream.Result) -> str:
        if result.structured_output is not None:
            return msgspec.json.encode(result.structured_output).decode()
        # With no step behind it, the response in a failed result is the previous turn's.
        return result.response if not self._remarks and (self._latest or result.status == "SUCCESS") else ""

    def take_stderr(self, line: str) -> list[Fact]:
        if failures.says_conversation_is_unknown(line):
            return [facts.UnknownConversation()]
        return [facts.Waiting()] if failures.says_waiting_for_tasks(line) else []

    def failure(self, stderr: Sequence[str]) -> Failure | None:
        last = self._latest
        answered = last is not None and last.done and not last.failed and self._remarks.get(last.step_index, False)
        return failures.diagnose(self._result, stderr, self.prompt_context.past_errors, answered=answered)


def _usage_of(step: stream.Step) -> Usage:
    total, output = step.usage.total_tokens, min(step.usage.output_tokens, step.usage.total_tokens)
    return Usage(
        str(step.step_index),
        input=total - output,
        cached_input=step.usage.cache_read_tokens,
        output=output,
        shows_context=step.is_response,
    )
