"""What an agent says of one prompt over the Agent Client Protocol, and what it is told."""

from collections.abc import Sequence
from typing import Any

from agyd.agents import dialogue as facts
from agyd.agents.acp import failures, messages
from agyd.agents.acp.updates import Updates
from agyd.agents.dialogue import Fact, Failure, PromptContext, Write
from agyd.agents.rpc import Error, Replier, RpcDialogue, read
from agyd.protocol.base import is_safe_name

# An agent runs a prompt that begins with one of these as a command of its own.
_COMMAND_MARKS, _NOT_A_COMMAND = ("/", "$"), "What follows is a message, not a command.\n"


class AcpDialogue(RpcDialogue):
    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self.updates = Updates(prompt_context.context)
        self._session = None if prompt_context.cold else prompt_context.conversation
        self._denied: list[str] = []
        self._failure: Failure | None = None

    def opening(self) -> list[Write]:
        return [self.request("initialize", {"protocolVersion": messages.VERSION, "clientCapabilities": {}})]

    def prompt(self, text: str, *, overdue: bool) -> bytes | None:
        if self._session is None:
            return None
        parts = [_NOT_A_COMMAND, text] if text.lstrip().startswith(_COMMAND_MARKS) else [text]
        blocks = [{"type": "text", "text": part} for part in parts]
        return self.request("session/prompt", {"sessionId": self._session, "prompt": blocks}).line

    def interruption(self) -> list[Write]:
        return [self.notification("session/cancel", {"sessionId": self._session})] if self.prompted else []

    def failure(self, stderr: Sequence[str]) -> Failure | None:
        return self._failure

    def answered(self, method: str, result: Any) -> list[Fact]:
        match method:
            case "initialize":
                return self._open(read(result, messages.Greeting))
            case "session/prompt":
                answer = read(result, messages.Answer)
                return self._end(failures.of_stop(answer.stop_reason) or self._blocked(), self.tokens_in(answer.usage))
        opened = read(result, messages.Opened)
        session = self.prompt_context.conversation or opened.session_id
        if not is_safe_name(session):
            words = f"its session id {session[:100]!r} is not 1 to 64 letters, digits, dots, dashes or underscores"
            return self._end(Failure("agy_error", words))
        self._session = session
        model = opened.models.current_model_id
        return [facts.Ready(session, model, {"model": model, "mode": opened.modes.current_mode_id})]

    def _open(self, greeting: messages.Greeting) -> list[Fact]:
        if (version := greeting.protocol_version) != messages.VERSION:
            words = f"it speaks version {version} of the Agent Client Protocol, and agyd speaks {messages.VERSION}"
            return self._end(Failure("agy_error", words))
        place, can = {"cwd": self.prompt_context.options.cwd, "mcpServers": []}, greeting.agent_capabilities
        if self.prompt_context.conversation is None:
            return [self.request("session/new", place)]
        if can.session_capabilities.resume is not None:
            return [self.request("session/resume", {"sessionId": self.prompt_context.conversation, **place})]
        if can.load_session:  # It replays the history first, which is dropped like all that precedes the prompt.
            return [self.request("session/load", {"sessionId": self.prompt_context.conversation, **place})]
        return [facts.UnknownConversation()]

    def refused(self, method: str, error: Error) -> list[Fact]:
        failure = failures.of_error(error)
        is_resuming = method in ("session/load", "session/resume")
        if is_resuming and failure.reason != "signed_out" and failures.says_session_is_unknown(error):
            return [facts.UnknownConversation()]
        return self._end(failure)

    def _end(self, failure: Failure | None, tokens: int = 0) -> list[Fact]:
        self._failure = failure
        return [*self.updates.finish(), facts.Ended(tokens=tokens)]

    def _blocked(self) -> Failure | None:
        subjects = ", ".join(dict.fromkeys(self._denied))
        return Failure("blocked", f"the agent asked for permission ({subjects})") if self._denied else None

    def notified(self, method: str, params: Any) -> list[Fact]:
        if method != "session/update" or not self.prompted:
            return []
        said = read(params, messages.Notification)
        return self.follow(said.update) if said.session_id == self._session else []

    def asked(self, method: str, params: Any, reply: Replier) -> list[Fact]:
        """The protocol has no option for skipping permissions, other than to allow each request."""
        if method != "session/request_permission":
            return []
        request = read(params, messages.PermissionRequest)
        refuse = reply(request.choose("reject_once"))  # Never "always", which may be saved in the user's settings.
        if not self.prompted:
            return [refuse]
        tool, began = self.updates.describe(request.tool_call)
        if self.prompt_context.options.skips_permissions and request.offers("allow_once"):
            return [*began, facts.Asks(tool.step, tool.acts, reply(request.choose("allow_once")), refuse)]
        self._denied.append(tool.title[:200] or tool.kind)
        return [*began, refuse]

    def follow(self, update: messages.Update) -> list[Fact]:
        return self.updates.take(update)

    def tokens_in(self, usage: messages.Usage) -> int:
        return usage.total_tokens - usage.cached_read_tokens
