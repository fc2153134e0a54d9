"""This module follows one prompt through Codex's app server."""

from collections.abc import Sequence
from typing import Any

from agyd.agents import dialogue as facts
from agyd.agents import provider_errors
from agyd.agents.codex import failures, hooks, messages, threads
from agyd.agents.codex.items import Items
from agyd.agents.dialogue import Fact, Failure, PromptContext, Write
from agyd.agents.rpc import Error, Json, Replier, RpcDialogue, read
from agyd.agents.usage import Usage, Window

# Nobody is there to ask. If permissions are skipped, Codex's own options see to it that it does not.
_DENIALS: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}


class CodexDialogue(RpcDialogue):
    """Opens the worker's thread, starts a turn on it, and follows that turn until its subagents have ended too."""

    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self._thread = None if prompt_context.cold else prompt_context.conversation
        self._config: Json = {}
        self._turn: str | None = None
        self._finished: dict[str, messages.Turn] = {}
        self._items = Items()
        self._working: dict[str, str | None] = {}  # The threads at work, each with its turn once that has started.
        self._has_finished: set[str] = set()  # The threads that have completed a turn.
        self._counts = TokenCounts()
        self._windows: list[Window] = []
        self._denied: list[str] = []
        self._failure: Failure | None = None

    def opening(self) -> list[Write]:
        return [self.request("initialize", threads.INITIALIZE_PARAMS)]

    def prompt(self, text: str, *, overdue: bool) -> bytes | None:
        if self._thread is None:
            return None
        return self.request("turn/start", {"threadId": self._thread, "input": [{"type": "text", "text": text}]}).line

    def interruption(self) -> list[Write]:
        own = {self._thread: self._turn} if self._thread and self._turn not in self._finished else {}
        return [
            self.request("turn/interrupt", {"threadId": thread, "turnId": turn}, subject=turn)
            for thread, turn in (own | self._working).items()
            if turn
        ]

    def failure(self, stderr: Sequence[str]) -> Failure | None:
        return self._failure

    def on_result(self, method: str, result: Any) -> list[Fact]:
        match method:
            case "initialize":
                return [self.notification("initialized", {}), self.request("hooks/list", {})]
            case "hooks/list":
                self._config = hooks.trust(read(result, messages.Hooks))
                return [self._open()]
            case "thread/start" if self.prompt_context.conversation:
                sample = read(result, messages.OpenedThread)
                resume = threads.parameters(self.prompt_context, self._config) | threads.permissions_of(sample)
                leave = self.request("thread/unsubscribe", {"threadId": sample.thread.id})
                return [leave, self.request("thread/resume", resume)]
            case "thread/start" | "thread/resume":
                opened = read(result, messages.OpenedThread)
                self._thread = opened.thread.id
                if method == "thread/start":
                    self._counts.expect_new_figures(self._thread)
                return [
                    facts.Ready(self._thread, opened.model, {"model": opened.model, **threads.permissions_of(opened)})
                ]
            case "turn/start":
                self._turn = read(result, messages.TurnNotification).turn.id
                return [facts.Began(), *self._end_if_finished()]
        return []

    def _open(self) -> Write:
        prompt_context, given = self.prompt_context, threads.parameters(self.prompt_context, self._config)
        if prompt_context.options.skips_permissions:
            method = "thread/resume" if prompt_context.conversation else "thread/start"
            return self.request(method, given | threads.SKIPPING_PERMISSIONS)
        # A resumed thread keeps the permissions that it last had. A throwaway one shows those of the user's settings.
        return self.request("thread/start", {"ephemeral": True} if prompt_context.conversation else given)

    def on_error(self, method: str, error: Error) -> list[Fact]:
        if method in ("turn/interrupt", "thread/unsubscribe"):
            return []
        if method == "thread/resume" and failures.says_thread_is_unknown(error.words):
            return [facts.UnknownConversation()]
        self._failure = provider_errors.diagnose(f"Codex refused {method}: {error.words}")
        return [facts.Ended()]

    def on_request(self, method: str, params: Any, reply: Replier) -> list[Fact]:
        if method == "item/tool/requestUserInput":
            return [reply({"answers": {}})]
        if method not in _DENIALS:
            return []
        if not self.prompt_context.options.skips_permissions:  # Otherwise the model is told, and can go on.
            self._denied.append(_subject_of(method, params))
        return [reply(_DENIALS[method])]

    def on_notification(self, method: str, params: Any) -> list[Fact]:
        if not (self.prompted and isinstance(params, dict)):
            return []
        thread = str(params.get("threadId", self._thread))
        match method:
            case "thread/tokenUsage/updated":
                usage = self._counts.take(
                    read(params, messages.TokensNotification), is_own_thread=thread == self._thread
                )
                return [usage] if usage else []
            case "account/rateLimits/updated":
                report = read(params, messages.LimitsNotification).rate_limits.as_report()
                self._windows = list(report.windows) or self._windows
                return [report] if report.windows else []
            case "turn/started":
                self._working[thread] = read(params, messages.TurnNotification).turn.id
                return self._end_if_finished()
            case "turn/completed":
                turn = read(params, messages.TurnNotification).turn
                self._finished[turn.id] = turn
                self._has_finished.add(thread)
                self._working.pop(thread, None)
                return self._end_if_finished()
            case "thread/closed" if thread in self._working:
                del self._working[thread]
                return self._end_if_finished()
            case "item/started":
                self._note_item(thread, read(params, messages.ItemNotification).item)
        return self._follow(method, params) if thread == self._thread else []

    def _note_item(self, thread: str, item: messages.Item) -> None:
        """Note what an item on any thread shows of the model calls and subagents to come."""
        if item.type not in ("userMessage", "hookPrompt", "contextCompaction"):
            self._counts.expect_new_figures(thread)
        if item.type == "subAgentActivity" and item.kind == "started":
            self._counts.models[item.agent_thread_id] = item.model
            self._counts.expect_new_figures(item.agent_thread_id)
            if item.agent_thread_id not in self._has_finished:
                self._working.setdefault(item.agent_thread_id, None)

    def _follow(self, method: str, params: Json) -> list[Fact]:
        """Return the remarks and steps in a notification about the worker's own thread."""
        match method:
            case "item/started":
                return self._items.started(read(params, messages.ItemNotification).item)
            case "item/agentMessage/delta":
                return self._items.continued(read(params, messages.Delta))
            case "item/completed":
                return self._items.completed(read(params, messages.ItemNotification).item)
            case "error" if (notice := read(params, messages.ErrorNotification)).will_retry:
                return [facts.Step(None, failures.words_of(notice.error), retry=True)]
        return []

    def _end_if_finished(self) -> list[Fact]:
        """End the prompt once its turn is over and no subagent is at work. A failed turn stops its subagents."""
        if self._thread is None or (turn := self._finished.get(self._turn or "")) is None:
            return []
        self._failure = failures.diagnose(turn, self._windows)
        if self._working:
            return [*self.interruption()] if self._failure else [facts.Waiting()]
        if self._denied and not self._failure:
            self._failure = Failure("blocked", f"Codex asked for permission ({', '.join(dict.fromkeys(self._denied))})")
        ended = facts.Ended(answer=self._items.answer, total=self._counts.total_of(self._thread))
        return [*self._items.finish(), ended]


def _subject_of(method: str, params: Any) -> str:
    match params:
        case {"command": str(subject)} | {"message": str(subject)} | {"reason": str(subject)}:
            return subject[:200]
    return "to change files" if "fileChange" in method else "to leave its sandbox"


class TokenCounts:
    """Counts the model calls of one turn, on the worker's thread and on its subagents' threads.

    Codex sends old figures again on a resume, after an error and before a compaction, so only a rise in a thread's
    total is a call. A thread's first figures in a turn are new only if its model has been heard by then.
    """

    def __init__(self) -> None:
        self.models: dict[str, str | None] = {}  # By thread.
        self._heard: set[str] = set()
        self._totals: dict[str, messages.Tokens] = {}

    def expect_new_figures(self, thread: str) -> None:
        self._heard.add(thread)

    def total_of(self, thread: str) -> int:
        return self._totals.get(thread, messages.Tokens()).charged

    def take(self, update: messages.TokensNotification, *, is_own_thread: bool) -> Usage | None:
        """Return the call that the update reports, or None if it reports nothing new."""
        thread, total = update.thread_id, update.token_usage.total
        before, self._totals[thread] = self._totals.get(thread), total
        if before is not None:
            gained = total - before
        else:
            gained = update.token_usage.last if thread in self._heard else messages.Tokens()
        if gained.charged <= 0:
            return None
        usage = gained.as_usage(f"{thread}:{total.total_tokens}")
        return usage._replace(model=self.models.get(thread), shows_context=is_own_thread)
