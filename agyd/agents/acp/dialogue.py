"""This module follows one prompt over the Agent Client Protocol."""

import base64
import contextlib
import itertools
import re
from collections.abc import Sequence
from typing import Any

from agyd.agents import dialogue as facts
from agyd.agents import provider_errors
from agyd.agents.acp import messages
from agyd.agents.acp.updates import Updates
from agyd.agents.base import is_conversation_id
from agyd.agents.dialogue import Fact, Failure, PromptContext, Write
from agyd.agents.rpc import METHOD_NOT_FOUND, Error, Json, Replier, RpcDialogue, read
from agyd.agents.usage import Usage

# An agent runs a prompt that begins with one of these as a command of its own.
_COMMAND_MARKS, _NOT_A_COMMAND = ("/", "$"), "What follows is a message, not a command.\n"
_WHOLE_TURN = "turn"  # The name of the one call that stands for all of a turn's.
_AUTHENTICATION_REQUIRED, _NOT_FOUND = -32000, -32002
_NO_SESSION = re.compile(r"not found|no (previous|such) session|(invalid|unknown) session", re.I)

_STOPS = {
    "cancelled": Failure("interrupted", "the agent ended the turn as cancelled"),
    "max_tokens": Failure("agy_error", "the agent stopped at its limit of tokens"),
    "max_turn_requests": Failure(
        "agy_error", "the agent stopped at its limit of model calls, or found itself in a loop"
    ),
    "refusal": Failure("agy_error", "the agent refused to go on"),
}
_ENCODED = "base64."  # Begins the id of a conversation whose session's id had to be encoded.


class AcpDialogue(RpcDialogue):
    """Opens or resumes a session, prompts it, and answers its requests for permission."""

    has_transcript = False  # Whether the agent's transcript counts its tokens, so that no estimate is needed.

    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self.updates = Updates()
        self.counts = TokenCounts(prompt_context.context, estimates=not self.has_transcript)
        self._wanted = _session_of(prompt_context.conversation) if prompt_context.conversation else None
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
                failure = _failure_of_stop(answer.stop_reason) or self._blocked()
                return [*self.count_turn(answer.usage), *self._end(failure)]
        opened = read(result, messages.OpenedSession)
        session = self._wanted or opened.session_id
        conversation = self.prompt_context.conversation or _conversation_of(session)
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
        failure = _failure_of_error(error)
        if method in ("session/load", "session/resume") and failure.reason != "signed_out":
            is_lost = error.code == METHOD_NOT_FOUND or _says_session_is_unknown(error)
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
        """Answer a request for permission. The protocol's only way to skip permissions is to allow each one."""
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


class TokenCounts:
    """Counts each model call if the agent reports each, as Qwen Code does, and otherwise the turn as one record.

    The turn's count comes only with its answer. Until then it has used at least what the conversation has gained.
    """

    def __init__(self, context: int, *, estimates: bool) -> None:
        self._context = context
        self._estimates = estimates
        self._estimate = Usage(_WHOLE_TURN, shows_context=False)
        self._reports_each_call = False
        self._calls = itertools.count()

    def take(self, update: messages.Update) -> list[Fact]:
        """Return what an update of any kind says of tokens."""
        if isinstance(counts := update.meta.get("usage"), dict):
            self._reports_each_call = True
            is_own = "parentToolCallId" not in update.meta
            usage = read(counts, messages.Tokens).as_usage(str(next(self._calls)), shows_context=is_own)
            return [*self._drop_estimate(), usage]
        if update.session_update != "usage_update":
            return []
        cost = [facts.TotalCost(update.cost.amount or 0)] if update.cost and update.cost.currency == "USD" else []
        gained, self._context = max(update.used - self._context, 0), update.used
        if self._reports_each_call or not self._estimates:
            return [*cost, facts.ContextSize(update.used)]
        self._estimate = self._estimate._replace(input=self._estimate.input + gained)
        return [*cost, self._estimate, facts.ContextSize(update.used)]

    def finish(self, counts: messages.Tokens) -> list[Fact]:
        """Return the record that the answer's counts make, if they say more than is known."""
        usage = counts.as_usage(_WHOLE_TURN, shows_context=False)
        return [usage] if usage.tokens > self._estimate.tokens and not self._reports_each_call else []

    def _drop_estimate(self) -> list[Fact]:
        had_one, self._estimate = self._estimate.tokens > 0, self._estimate._replace(input=0)
        return [self._estimate] if had_one else []


def _failure_of_stop(reason: str) -> Failure | None:
    """Return the failure that a prompt's stop reason stands for, or None for an ordinary end."""
    if reason == "end_turn":
        return None
    return _STOPS.get(reason) or Failure("agy_error", f"the agent ended the turn as {reason[:200]!r}")


def _failure_of_error(error: Error) -> Failure:
    """Return the failure that a JSON-RPC error describes, mostly by its wording. Its code may be an HTTP status."""
    if error.code == _AUTHENTICATION_REQUIRED:
        return Failure("signed_out", error.words)
    return provider_errors.diagnose(error.words, error.code if 400 <= error.code < 600 else None)


def _says_session_is_unknown(error: Error) -> bool:
    return error.code == _NOT_FOUND or _NO_SESSION.search(error.words) is not None


def _conversation_of(session: str) -> str:
    """Return an id that is safe in paths. A session's may be any text, and is encoded unless it is safe already."""
    if is_conversation_id(session) and not session.startswith(_ENCODED):
        return session
    return _ENCODED + base64.urlsafe_b64encode(session.encode()).decode().rstrip("=")


def _session_of(conversation: str) -> str:
    """Return the id that the agent knows the conversation by."""
    if conversation.startswith(_ENCODED):
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(conversation.removeprefix(_ENCODED) + "==").decode()
    return conversation
