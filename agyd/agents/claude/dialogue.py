"""This module follows one prompt through Claude Code's stream."""

import itertools
import uuid
from collections.abc import Sequence

import msgspec

from agyd.agents import dialogue as facts
from agyd.agents import provider_errors
from agyd.agents.claude import stream
from agyd.agents.claude.remarks import Remarks
from agyd.agents.dialogue import Dialogue, Fact, Failure, PromptContext, Write
from agyd.agents.usage import QuotaReport, Usage, Window
from agyd.protocol.workers import Reason
from agyd.text import did_you_mean

_MARK = 18  # How much of a prompt's UUID says which prompt it is.
_SHOWN = {"compact_boundary", "task_started", "task_notification"}  # Of the `system` lines; most are chatter.
_CHOSEN_BY_USER = {"rule", "hook"}  # The reasons for a denial that the user chose.
_BY_ERROR: dict[str | None, Reason] = {
    "authentication_failed": "signed_out",
    "model_not_found": "start_failed",
    "overloaded": "rate_limited",
    "server_error": "rate_limited",
}


class ClaudeDialogue(Dialogue):
    """Gives Claude Code one prompt, and tells the lines that answer it from those of turns that it begins by itself."""

    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self._mark = str(uuid.uuid5(uuid.NAMESPACE_OID, prompt_context.key))[:_MARK]
        # Claude Code would silently ignore an --agent that it lacks.
        self._checks_persona = prompt_context.cold and bool(prompt_context.options.persona)
        self._bypasses_permissions = prompt_context.options.skips_permissions
        self._started = False
        self._steps = itertools.count()
        self._tools: dict[str, int] = {}  # Their steps, by id.
        self._remarks = Remarks(self._steps)
        self._streamed: set[str] = set()
        self._calls: dict[str, Usage] = {}  # By id, each model call's counts so far.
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
        """Return the request to stop, but only once the prompt has started. A waiting one would run all the same."""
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
                return [_quota_report(self._limit)]
            case stream.ControlResponse() if self._checks_persona:
                return self._check_persona(said.response.response or stream.InitializeResult())
            case stream.Result():
                return [*self._remarks.end(), *self._take_result(said)]
            case None:
                return [facts.Unknown(line.decode(errors="replace"))]
        return []

    def _check_persona(self, offer: stream.InitializeResult) -> list[Fact]:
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
                if said.permission_mode:  # An organisation's policy can forbid the mode that was asked for.
                    self._bypasses_permissions = said.permission_mode == "bypassPermissions"
                return [
                    facts.Ready(said.session_id, said.model, {"model": said.model, "version": said.claude_code_version})
                ]
            case "api_retry":
                return [facts.Step(None, str(said.error), retry=True)]
            # Even when prompts are skipped, Claude Code stops a risky removal. That fails no turn, because
            # the model is told why, and can go on another way.
            case "permission_denied" if not (
                self._bypasses_permissions or said.decision_reason_type in _CHOSEN_BY_USER
            ):
                self._denied.add(said.tool_name)
        return [facts.Step(None, said.subtype)] if said.subtype in _SHOWN else []

    def _take_partial(self, event: stream.ApiEvent) -> list[Fact]:
        match event.type:
            case "message_start":
                self._call = event.message.id
                return [*self._remarks.begin_call(self._call), *self._count(event.message)]
            case "content_block_delta" if event.delta.text:
                self._streamed.add(self._call)
                return [self._remarks.add(event.delta.text)]
            case "message_delta":
                self._remarks.stop_call(event.delta.stop_reason)
                return self._count(stream.Message(self._call, usage=event.usage))
        return []

    def _take_assistant(self, said: stream.Assistant) -> list[Fact]:
        message, is_own = said.message, said.parent_tool_use_id is None
        if is_own:
            self._error = said.error
        if said.error:
            return []
        found = self._count(message, is_own=is_own)
        if is_own:
            found += self._remarks.begin_call(message.id)
            self._remarks.stop_call(message.stop_reason)
        for block in message.blocks:
            if block.type == "text" and is_own and message.id not in self._streamed:
                found.append(self._remarks.add(block.text))
            elif block.type == "tool_use":
                found += self._remarks.end()
                self._tools[block.id] = step = next(self._steps)
                found.append(facts.ToolBegan(step, block.name, block.input, None if is_own else {"subagent": True}))
        return found

    def _count(self, message: stream.Message, *, is_own: bool = True) -> list[Fact]:
        """Return the call's usage so far. Its counts come several times, not always all, and only grow."""
        if (counts := message.usage) is None:
            return []
        known = self._calls.get(message.id) or Usage(message.id, message.model, shows_context=is_own)
        writes = counts.cache_creation or stream.CacheWrites()
        self._calls[message.id] = known._replace(
            input=max(known.input, counts.input_tokens or 0),
            cached_input=max(known.cached_input, counts.cache_read_input_tokens or 0),
            cache_write=max(known.cache_write, counts.cache_creation_input_tokens or 0),
            cache_write_1h=max(known.cache_write_1h, writes.ephemeral_1h_input_tokens or 0),
            output=max(known.output, counts.output_tokens or 0),
        )
        return [self._calls[message.id]]

    def _take_result(self, result: stream.Result) -> list[Fact]:
        if not self._is_answered_by(result):
            return [facts.Step(None, "the end of a turn that claude began by itself")]
        if _says_conversation_is_unknown(result):
            return [facts.UnknownConversation(), facts.Ended()]
        found: list[Fact] = []
        if result.is_error:
            self._failure = _diagnose(result, self._error, self._limit)
        elif self._denied:
            tools = ", ".join(sorted(self._denied))
            self._failure = Failure("blocked", f"claude denied a tool that needs permission ({tools})")
        elif result.structured_output is not None:
            found.append(facts.Text(next(self._steps), msgspec.json.encode(result.structured_output).decode()))
        elif not (result.result or "").strip():  # Or an earlier remark would pass for the answer.
            found.append(facts.Text(next(self._steps), ""))
        if result.total_cost_usd is not None:
            found.append(facts.TotalCost(result.total_cost_usd))
        ended = facts.Ended(
            result.session_id,
            "" if result.is_error else result.result or "",
            total=sum(each.tokens for each in result.model_usage.values()),
            extra={"conversation_cost_usd": result.total_cost_usd},
        )
        return [*found, ended]

    def _is_answered_by(self, result: stream.Result) -> bool:
        """Return whether the result is this prompt's. A failure to start names no prompt, and may come before it."""
        if result.user_message_uuids:
            return self.prompted and any(each.startswith(self._mark) for each in result.user_message_uuids)
        return result.origin is None and (self.prompted or self.prompt_context.cold)

    def failure(self, stderr: Sequence[str]) -> Failure | None:
        return self._failure


def _quota_report(limit: stream.Limit) -> QuotaReport:
    is_used_up = limit.status == "rejected" and limit.resets_at is not None
    foremost = stream.LimitWindow(1.0 if is_used_up else limit.utilization, limit.resets_at)
    reported = {limit.rate_limit_type: foremost} | (limit.unified_windows or {})
    windows = [
        Window(name, window.utilization, window.resets_at, _model_limited_by(name))
        for name, window in reported.items()
        if name and window and window.utilization is not None
    ]
    return QuotaReport(windows, limit.is_using_overage)


def _diagnose(result: stream.Result, error: str | None, limit: stream.Limit) -> Failure:
    """Return why the turn failed. `error` is the kind that its last message named, and `limit` the latest report.

    Claude Code's wording changes, so its codes are tried first.
    """
    if (result.terminal_reason or "").startswith("aborted"):
        return Failure("interrupted", result.words)
    # A passing 429 is "rejected" too, but has no reset.
    reset_at = limit.resets_at if limit.status == "rejected" and not limit.is_using_overage else None
    by_wording = provider_errors.diagnose(result.words, result.api_error_status)
    if (error == "rate_limit" and reset_at) or result.api_error == "usage_limit_reached" or error == "billing_error":
        one_model = _model_limited_by(limit.rate_limit_type) is not None
        reset_at = reset_at or by_wording.reset_at
        return Failure("quota_exhausted", result.words, holds=True, reset_at=reset_at, one_model=one_model)
    if error == "rate_limit" and not by_wording.reset_at:  # Its words for a passing limit mention the usage limit.
        return Failure("rate_limited", result.words)
    return Failure(_BY_ERROR[error], result.words) if error in _BY_ERROR else by_wording


def _model_limited_by(window: str) -> str | None:
    """Return the models that a window such as `seven_day_opus` is for, or None if it is for all of them."""
    return window.removeprefix("seven_day_") if window.startswith("seven_day_") and "oauth" not in window else None


def _says_conversation_is_unknown(result: stream.Result) -> bool:
    return any("No conversation found" in each or "requires a valid session ID" in each for each in result.errors)
