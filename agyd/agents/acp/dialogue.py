"""This module follows one prompt over the Agent Client Protocol."""

from collections.abc import Sequence
from typing import Any

from agyd.agents import dialogue as facts
from agyd.agents.acp import failures, messages
from agyd.agents.acp.session_ids import conversation_of, session_of
from agyd.agents.acp.token_counts import TokenCounts
from agyd.agents.acp.updates import Updates
from agyd.agents.base import is_conversation_id
from agyd.agents.dialogue import Fact, Failure, PromptContext, Write
from agyd.agents.rpc import METHOD_NOT_FOUND, Error, Json, Replier, RpcDialogue, read

# An agent runs a prompt that begins with one of these as a command of its own.
_COMMAND_MARKS, _NOT_A_COMMAND = ("/", "$"), "What follows is a message, not a command.\n"


class AcpDialogue(RpcDialogue):
    """Opens or resumes a session, prompts it, and answers its requests for permission."""

    has_transcript = False  # Whether the agent's transcript counts its tokens, so that no estimate is needed.

    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self.updates = Updates()
        self.counts = TokenCounts(prompt_context.context, estimates=not self.has_transcript)
        self._wanted = session_of(prompt_context.conversation) if prompt_context.conversation else None
        self._session = None if prompt_context.cold else self._wanted
        self._ways_to_resume: list[str] = []  # The methods that the agent offers, and that have not been tried.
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

    def on_result(self, method: str, result: Any) -> list[Fact]:
        match method:
            case "initialize":
                return self._open(read(result, messages.InitializeResult))
            case "session/prompt":
                answer = read(result, messages.Answer)
                failure = failures.of_stop(answer.stop_reason) or self._blocked()
                return [*self.count_turn(answer.usage), *self._end(failure)]
        opened = read(result, messages.OpenedSession)
        session = self._wanted or opened.session_id
        conversation = self.prompt_context.conversation or conversation_of(session)
        if not (session and is_conversation_id(conversation)):
            return self._end(Failure("agy_error", f"its session id {session[:100]!r} is empty or too long to keep"))
        self._session = session
        model = opened.models.current_model_id
        return [facts.Ready(conversation, model, {"model": model, "mode": opened.modes.current_mode_id})]

    def _open(self, result: messages.InitializeResult) -> list[Fact]:
        if (version := result.protocol_version) != messages.VERSION:
            words = f"it speaks version {version} of the Agent Client Protocol, and agyd speaks {messages.VERSION}"
            return self._end(Failure("agy_error", words))
        if self._wanted is None:
            return [self.request("session/new", self._place())]
        offers = result.agent_capabilities
        if offers.session_capabilities.resume is not None:
            self._ways_to_resume.append("session/resume")
        if offers.load_session:  # It replays the history first, which is dropped like all that precedes the prompt.
            self._ways_to_resume.append("session/load")
        return self._resume()

    def _place(self) -> Json:
        return {"cwd": self.prompt_context.options.cwd, "mcpServers": []}

    def _resume(self) -> list[Fact]:
        """Try the next way of resuming the session. An agent may offer one that it lacks."""
        if not self._ways_to_resume:
            return [facts.UnknownConversation()]
        return [self.request(self._ways_to_resume.pop(0), {"sessionId": self._wanted, **self._place()})]

    def on_error(self, method: str, error: Error) -> list[Fact]:
        failure = failures.of_error(error)
        if method in ("session/load", "session/resume") and failure.reason != "signed_out":
            is_lost = error.code == METHOD_NOT_FOUND or failures.says_session_is_unknown(error)
            if is_lost or self._ways_to_resume:
                return self._resume()
        return self._end(failure)

    def _end(self, failure: Failure | None) -> list[Fact]:
        self._failure = failure
        return [*self.updates.finish(), facts.Ended()]

    def _blocked(self) -> Failure | None:
        subjects = ", ".join(dict.fromkeys(self._denied))
        return Failure("blocked", f"the agent asked for permission ({subjects})") if self._denied else None

    def on_notification(self, method: str, params: Any) -> list[Fact]:
        if method != "session/update" or not self.prompted:
            return []
        said = read(params, messages.Notification)
        return self.follow(said.update) if said.session_id == self._session else []

    def on_request(self, method: str, params: Any, reply: Replier) -> list[Fact]:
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
        """Return the facts in an update of the worker's own session."""
        return [*self.updates.take(update), *self.counts.take(update)]

    def count_turn(self, counts: messages.Tokens) -> list[Fact]:
        """Return the usage in the counts that come with the answer."""
        return self.counts.finish(counts)
