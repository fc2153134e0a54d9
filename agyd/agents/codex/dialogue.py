"""What Codex's app server says of one prompt, and what it is told."""

from collections.abc import Sequence
from typing import Any

from agyd.agents import dialogue as facts
from agyd.agents.codex import failures, hooks, messages, threads
from agyd.agents.codex.items import Items
from agyd.agents.dialogue import Fact, Failure, PromptContext, Write
from agyd.agents.rpc import Error, Json, Replier, RpcDialogue, read

# Nobody is there to ask. If permissions are skipped, Codex's own options see to it that it does not.
_DENIALS: dict[str, Json] = {
    "item/commandExecution/requestApproval": {"decision": "decline"},
    "item/fileChange/requestApproval": {"decision": "decline"},
    "item/permissions/requestApproval": {"permissions": {}},
    "mcpServer/elicitation/request": {"action": "decline"},
}


class CodexDialogue(RpcDialogue):
    def __init__(self, prompt_context: PromptContext) -> None:
        super().__init__(prompt_context)
        self._thread = None if prompt_context.cold else prompt_context.conversation
        self._config: Json = {}
        self._turn: str | None = None
        self._finished: dict[str, messages.Turn] = {}
        self._items = Items()
        self._has_worked: set[str] = set()  # The threads, subagents' too, whose model has been heard in this turn.
        self._totals: dict[str, int] = {}
        self._reset_at: float | None = None
        self._denied: list[str] = []
        self._failure: Failure | None = None

    def opening(self) -> list[Write]:
        return [self.request("initialize", threads.GREETING)]

    def prompt(self, text: str, *, overdue: bool) -> bytes | None:
        if self._thread is None:
            return None
        return self.request("turn/start", {"threadId": self._thread, "input": [{"type": "text", "text": text}]}).line

    def interruption(self) -> list[Write]:
        return [self.request("turn/interrupt", {"threadId": self._thread, "turnId": self._turn})] if self._turn else []

    def failure(self, stderr: Sequence[str]) -> Failure | None:
        return self._failure

    def answered(self, method: str, result: Any) -> list[Fact]:
        match method:
            case "initialize":
                return [self.notification("initialized", {}), self.request("hooks/list", {})]
            case "hooks/list":
                self._config = hooks.trust(read(result, messages.Hooks))
                return [self._open()]
            case "thread/start" if self.prompt_context.conversation:
                sample = read(result, messages.Opened)
                resume = threads.parameters(self.prompt_context, self._config) | threads.permissions_of(sample)
                leave = self.request("thread/unsubscribe", {"threadId": sample.thread.id})
                return [leave, self.request("thread/resume", resume)]
            case "thread/start" | "thread/resume":
                opened = read(result, messages.Opened)
                self._thread = opened.thread.id
                return [
                    facts.Ready(self._thread, opened.model, {"model": opened.model, **threads.permissions_of(opened)})
                ]
            case "turn/start":
                self._turn = read(result, messages.AboutTurn).turn.id
                return [facts.Began(), *self._end_if_finished()]
        return []

    def _open(self) -> Write:
        prompt_context, given = self.prompt_context, threads.parameters(self.prompt_context, self._config)
        if prompt_context.options.skips_permissions:
            method = "thread/resume" if prompt_context.conversation else "thread/start"
            return self.request(method, given | threads.SKIPPING_PERMISSIONS)
        # A resumed thread keeps the permissions that it last had. A throwaway one shows those of the user's settings.
        return self.request("thread/start", {"ephemeral": True} if prompt_context.conversation else given)

    def refused(self, method: str, error: Error) -> list[Fact]:
        if method in ("turn/interrupt", "thread/unsubscribe"):
            return []
        if method == "thread/resume" and failures.says_thread_is_unknown(error.words):
            return [facts.UnknownConversation()]
        self._failure = Failure("agy_error", f"Codex refused {method}: {error.words}")
        return [facts.Ended()]

    def asked(self, method: str, params: Any, reply: Replier) -> list[Fact]:
        if method == "item/tool/requestUserInput":
            return [reply({"answers": {}})]
        if method not in _DENIALS:
            return []
        self._denied.append(_subject_of(method, params))
        return [reply(_DENIALS[method])]

    def notified(self, method: str, params: Any) -> list[Fact]:
        if not (self.prompted and isinstance(params, dict)):
            return []
        thread = params.get("threadId", self._thread)
        match method:
            case "thread/tokenUsage/updated":
                return self._count(read(params, messages.AboutTokens))
            case "account/rateLimits/updated":
                self._reset_at = failures.reset_time(read(params, messages.AboutLimits).rate_limits) or self._reset_at
            case "item/started" if read(params, messages.AboutItem).item.type != "userMessage":
                self._has_worked.add(str(thread))
        return self._follow(method, params) if thread == self._thread else []

    def _follow(self, method: str, params: Json) -> list[Fact]:
        match method:
            case "item/started":
                return self._items.started(read(params, messages.AboutItem).item)
            case "item/agentMessage/delta":
                return self._items.continued(read(params, messages.Delta))
            case "item/completed":
                return self._items.completed(read(params, messages.AboutItem).item)
            case "error" if (trouble := read(params, messages.Trouble)).will_retry:
                return [facts.Step(None, failures.words_of(trouble.error), retry=True)]
            case "turn/completed":
                turn = read(params, messages.AboutTurn).turn
                self._finished[turn.id] = turn
                return self._end_if_finished()
        return []

    def _count(self, update: messages.AboutTokens) -> list[Fact]:
        """Old figures are sent again on a resume and after an error, so only a rise in the total is new."""
        thread, usage = update.thread_id, update.token_usage
        before = self._totals.get(thread, usage.total.charged - usage.last.charged * (thread in self._has_worked))
        self._totals[thread] = usage.total.charged
        if (used := usage.total.charged - before) <= 0:
            return []
        return [facts.Usage(used, usage.last.total_tokens if thread == self._thread else 0)]

    def _end_if_finished(self) -> list[Fact]:
        if self._thread is None or (turn := self._finished.get(self._turn or "")) is None:
            return []
        self._failure = failures.diagnose(turn, self._reset_at)
        if self._denied and not self._failure:
            self._failure = Failure("blocked", f"Codex asked for permission ({', '.join(dict.fromkeys(self._denied))})")
        # What it said before its last tool is no answer.
        silence = [facts.Text(next(self._items.numbers), "")] * self._items.ends_in_tool
        return [*silence, facts.Ended(total=self._totals.get(self._thread, 0))]


def _subject_of(method: str, params: Any) -> str:
    match params:
        case {"command": str(subject)} | {"message": str(subject)} | {"reason": str(subject)}:
            return subject[:200]
    return "to change files" if "fileChange" in method else "to leave its sandbox"
