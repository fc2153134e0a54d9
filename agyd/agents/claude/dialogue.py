"""What Claude Code's stream says of one prompt."""

import itertools
import uuid
from collections.abc import Sequence

import msgspec

from agyd.agents import dialogue as facts
from agyd.agents.claude import failures, stream
from agyd.agents.dialogue import Dialogue, Fact, Failure, PromptContext, Write
from agyd.text import did_you_mean

_MARK = 18  # How much of a prompt's UUID says which prompt it is.
_SHOWN = {"compact_boundary", "task_started", "task_notification"}  # Of the `system` lines; most are chatter.


class ClaudeDialogue(Dialogue):
    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self._mark = str(uuid.uuid5(uuid.NAMESPACE_OID, prompt_context.key))[:_MARK]
        self._checks_persona = prompt_context.cold and bool(
            prompt_context.options.persona
        )  # It would ignore one that it lacks.
        self._started = False
        self._steps = itertools.count()
        self._tools: dict[str, int] = {}  # Their steps, by id.
        self._remark: int | None = None  # The step of the one that is being streamed.
        self._streamed: set[str] = set()
        self._calls: dict[str, dict[str, int]] = {}  # By id, each model call's counts so far.
        self._call = ""
        self._denied: set[str] = set()
        self._error: str | None = None
        self._limit = stream.Limit()
        self._failure: Failure | None = None

    def opening(self) -> list[Write]:
        return [Write("initialize", stream.request_line("initialize"))] if self._checks_persona else []

    def prompt(self, text: str, *, overdue: bool) -> bytes | None:
        # It skips a UUID that the conversation has had, so the rest is new each time.
        return None if self._checks_persona else stream.prompt_line(self._mark + str(uuid.uuid4())[_MARK:], text)

    def interruption(self) -> list[Write]:
        """A prompt that it has yet to start would run all the same, so until then it gets a signal."""
        return [Write("interrupt", stream.request_line("interrupt"))] if self._started else []

    def take(self, line: bytes) -> list[Fact]:
        match said := stream.decode(line):
            case stream.System():
                return self._take_system(said)
            case stream.Lifecycle(state="started") if self.prompted and said.command_uuid.startswith(self._mark):
                self._started = True
                return [facts.Began()]
            case stream.Partial(parent_tool_use_id=None):
                return self._take_partial(said.event)
            case stream.Assistant():
                return self._take_assistant(said)
            case stream.User():
                ended = (each for each in said.message.blocks if each.tool_use_id in self._tools)
                return [
                    facts.ToolEnded(self._tools[each.tool_use_id], stream.text_of(each.content), bool(each.is_error))
                    for each in ended
                ]
            case stream.RateLimit():
                self._limit = said.rate_limit_info
            case stream.ControlResponse() if self._checks_persona:
                return self._check_persona(said.response.response or stream.Offer())
            case stream.Result():
                return [*self._end_remark(), *self._take_result(said)]
            case None:
                return [facts.Unknown(line.decode(errors="replace"))]
        return []

    def _check_persona(self, offer: stream.Offer) -> list[Fact]:
        wanted, names = self.prompt_context.options.persona or "", [each.name for each in offer.agents or []]
        if offer.agents is None or any(wanted in (name, name.rpartition(":")[2]) for name in names):
            self._checks_persona = False
            return []
        words = f"claude has no agent called {wanted!r}.{did_you_mean(wanted, names)}"
        self._failure = Failure("start_failed", words)
        return [facts.Ended()]

    def _take_system(self, said: stream.System) -> list[Fact]:
        match said.subtype:
            case "init":
                return [
                    facts.Ready(said.session_id, said.model, {"model": said.model, "version": said.claude_code_version})
                ]
            case "api_retry":
                return [facts.Step(None, str(said.error), retry=True)]
            case "permission_denied" if said.decision_reason_type not in ("rule", "hook"):  # Those are meant.
                self._denied.add(said.tool_name)
        return [facts.Step(None, said.subtype)] if said.subtype in _SHOWN else []

    def _take_partial(self, event: stream.ApiEvent) -> list[Fact]:
        match event.type:
            case "message_start":
                self._call = event.message.id
                return [*self._end_remark(), *self._count(self._call, event.message.usage)]
            case "content_block_delta" if event.delta.text:
                self._streamed.add(self._call)
                return [self._add_to_remark(event.delta.text)]
            case "message_delta":
                return [*self._end_remark(), *self._count(self._call, event.usage)]
        return []

    def _take_assistant(self, said: stream.Assistant) -> list[Fact]:
        message, is_own = said.message, said.parent_tool_use_id is None
        if is_own:
            self._error = said.error
        if said.error:
            return []
        found = self._count(message.id, message.usage, is_own=is_own)
        for block in message.blocks:
            if block.type == "text" and is_own and message.id not in self._streamed:
                found += [self._add_to_remark(block.text), *self._end_remark()]
            elif block.type == "tool_use":
                found += self._end_remark()
                self._tools[block.id] = step = next(self._steps)
                found.append(facts.ToolBegan(step, block.name, block.input, None if is_own else {"subagent": True}))
        return found

    def _add_to_remark(self, piece: str) -> facts.Text:
        if self._remark is None:
            self._remark = next(self._steps)
        return facts.Text(self._remark, piece, done=False)

    def _end_remark(self) -> list[Fact]:
        step, self._remark = self._remark, None
        return [] if step is None else [facts.Text(step, "")]

    def _count(self, call: str, usage: stream.Usage | None, *, is_own: bool = True) -> list[Fact]:
        """A model call's counts come several times, and grow."""
        if usage is None:
            return []
        counts = self._calls.setdefault(call, {})
        before = _billed(counts)
        for name, count in msgspec.structs.asdict(usage).items():
            counts[name] = max(counts.get(name, 0), count or 0)
        return [facts.Usage(_billed(counts) - before, sum(counts.values()) if is_own else 0)]

    def _take_result(self, result: stream.Result) -> list[Fact]:
        if not self._is_answered_by(result):
            return [facts.Step(None, "the end of a turn that claude began by itself")]
        if failures.says_conversation_is_unknown(result):
            return [facts.UnknownConversation(), facts.Ended()]
        found: list[Fact] = []
        if result.is_error:
            self._failure = failures.diagnose(result, self._error, self._limit)
        elif self._denied:
            tools = ", ".join(sorted(self._denied))
            self._failure = Failure("blocked", f"claude denied a tool that needs permission ({tools})")
        elif result.structured_output is not None:
            found.append(facts.Text(next(self._steps), msgspec.json.encode(result.structured_output).decode()))
        elif not (result.result or "").strip():  # Or an earlier remark would pass for the answer.
            found.append(facts.Text(next(self._steps), ""))
        total = sum(sum(msgspec.structs.astuple(each)) for each in result.model_usage.values())
        answer = "" if result.is_error else result.result or ""
        extra = {"conversation_cost_usd": result.total_cost_usd}
        return [*found, facts.Ended(result.session_id, answer, total=total, extra=extra)]

    def _is_answered_by(self, result: stream.Result) -> bool:
        """A failure to start names no prompt, and may come before it."""
        if result.user_message_uuids:
            return self.prompted and any(each.startswith(self._mark) for each in result.user_message_uuids)
        return result.origin is None and (self.prompted or self.prompt_context.cold)

    def failure(self, stderr: Sequence[str]) -> Failure | None:
        return self._failure


def _billed(counts: dict[str, int]) -> int:
    return sum(counts.values()) - counts.get("cache_read_input_tokens", 0)
