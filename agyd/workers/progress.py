"""A turn so far, folded from its journal records, and the verdict on it. No I/O and no clock."""

import dataclasses
from collections import deque
from typing import Any, NamedTuple

import msgspec

from agyd.agents.agy import failures, stream
from agyd.protocol.workers import Event, EventType, Reason
from agyd.text import clip, plural
from agyd.workers.journal import Kind, Record

MAX_EVENT_TEXT = 256 * 1024


@dataclasses.dataclass
class Progress:
    """Between turns, one with no `turn` takes the stray records."""

    turn: int | None = None
    prompt: str = ""
    conversation: str | None = None  # The one expected or, for a first turn, the one that agy made.
    cold: bool = False  # The process was started for this turn.

    initialised: bool = False
    replaced: bool = False  # agy has opened some other conversation.
    taken: bool = False  # The keeper has passed the prompt on.
    began: bool = False  # agy has acted on it.
    asked_to_end: bool = False  # Before there was a result.
    result: stream.Result | None = None
    exit_status: int | None = None
    step_tokens: int = 0
    retries: int = 0
    waiting_for_tasks: bool = False
    streaming: bool = False
    responses: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    open_tools: dict[int, str] = dataclasses.field(default_factory=dict)
    stderr: deque[str] = dataclasses.field(default_factory=lambda: deque(maxlen=20))

    @property
    def ready(self) -> bool:
        return self.initialised or not self.cold

    @property
    def last_response(self) -> str:
        return "".join(next(reversed(self.responses.values()), []))

    @property
    def draft(self) -> str:
        return self.last_response if self.streaming else ""

    @property
    def note(self) -> str:
        if not self.ready:
            return "agy is starting"
        if self.waiting_for_tasks:
            return "waiting for a background command to end"
        return f"retrying after {plural(self.retries, 'model error')}" if self.retries else ""

    def take(self, record: Record) -> list[Event]:
        text = record.data.decode(errors="replace") if record.kind != Kind.OUT else ""
        match record.kind:
            case Kind.OUT if record.data.strip():
                return self._take_output(record.at, stream.decode_line(record.data))
            case Kind.ERR if text.strip():
                self.stderr.append(clip(text, 4000))
                self.waiting_for_tasks |= failures.says_waiting_for_tasks(text)
                self.replaced |= failures.says_conversation_is_unknown(text)
                return [self._event(record.at, "stderr", text)]
            case Kind.PROMPT if text == str(self.turn):
                self.taken = True
                return self._submitted(record.at)
            case Kind.UNREAD if not self.began:
                self.taken = False
            case Kind.CLOSING:
                self.asked_to_end |= self.result is None
            case Kind.EXIT:
                self.exit_status = int(text)
                return [self._event(record.at, "session_end", extra={"exit_status": self.exit_status})]
        return []

    def close_tools(self, at: float) -> list[Event]:
        """A tool's step may never finish, as when the turn is interrupted."""
        return [
            self._event(at, "post_tool_use", "(the turn ended first)", step=step, tool=tool, failed=True)
            for step, tool in self.open_tools.items()
        ]

    def _take_output(self, at: float, said: stream.StreamEvent) -> list[Event]:
        match said:
            case stream.Init():
                self.initialised = True
                self._compare(said.conversation_id)
                extra = {**said.extra, "conversation_id": said.conversation_id}
                return [self._event(at, "session_start", extra=extra), *self._submitted(at)]
            case stream.Step():
                # One that follows the result, as when a background task ends, belongs to no turn.
                return (Progress() if self.result else self)._take_step(at, said)
            # A failure to start is a lone result, and may come before the prompt.
            case stream.Result() if self.result is None and (self.taken or not self.ready):
                self.result = said
                self._compare(said.conversation_id)
                return []
            case stream.Result():
                return [self._event(at, "unknown", f"a result that answers no prompt: {said.error}")]
            case stream.Unknown():
                return [self._event(at, "unknown", said.line)]

    def _submitted(self, at: float) -> list[Event]:
        """The prompt may be written before agy has started, and counts only from then."""
        return [self._event(at, "user_prompt_submit", self.prompt)] if self.taken and self.ready else []

    def _compare(self, conversation: str) -> None:
        self.conversation = self.conversation or conversation or None
        self.replaced |= bool(conversation) and conversation.lower() != (self.conversation or "").lower()

    def _take_step(self, at: float, step: stream.Step) -> list[Event]:
        self.began |= self.taken
        self.waiting_for_tasks = False
        self.streaming = step.is_response and not step.done
        self.retries = self.retries + 1 if step.is_retry else 0
        if step.done:
            self.step_tokens += step.usage.total_tokens
        index = step.step_index
        common: dict[str, Any] = {"step": index, "extra": step.extra or None}
        if step.is_response:
            pieces = self.responses.setdefault(index, []) if self.taken else []
            pieces.append(step.text_delta)
            said = "".join(pieces) if step.done else ""
            return [self._event(at, "response", said, **common)] if said.strip() or step.extra else []
        if step.tool:
            events = []
            if index not in self.open_tools:
                self.open_tools[index] = step.tool
                arguments = step.tool_info.parameters
                events.append(self._event(at, "pre_tool_use", tool=step.tool, tool_input=arguments, **common))
            if step.done:
                tool, text = self.open_tools.pop(index), step.tool_result
                events.append(self._event(at, "post_tool_use", text, tool=tool, failed=step.failed, **common))
            return events
        if not step.done or (step.is_prompt and not step.extra):
            return []
        return [self._event(at, "retry" if step.is_retry else "step", step.step_type, **common)]

    def _event(self, at: float, kind: EventType, text: str = "", **fields: Any) -> Event:
        return Event(at, kind, turn=self.turn, text=clip(text, MAX_EVENT_TEXT), **fields)


class Outcome(NamedTuple):
    reason: Reason | None  # None for success.
    detail: str = ""
    reply: str = ""


def judge(progress: Progress, cancel: Reason | None = None) -> Outcome:
    """`cancel` is why agyd asked agy to end, if it did. agy's wording of an interruption is not relied on."""
    result = progress.result
    remarks = "".join(piece for pieces in progress.responses.values() for piece in pieces)
    answer = progress.last_response
    if result and result.structured_output is not None and not answer.strip():
        answer = msgspec.json.encode(result.structured_output).decode()
    # With no step behind it, the response in a failed result is the previous turn's.
    if result and not progress.responses and (progress.began or result.status == "SUCCESS"):
        answer = answer or result.response
    partial = (answer if answer.strip() else remarks).rstrip("\n")

    if progress.replaced:
        return Outcome("conversation_lost", f"agy no longer knows conversation {progress.conversation}")
    if cancel and (result is None or progress.asked_to_end):
        return Outcome(cancel, "", partial)
    if result is None and progress.exit_status is None:
        return Outcome("lost", "its keeper ended without a word, as in a reboot", partial)
    if failure := failures.diagnose(result, progress.stderr):
        reason, words = failure
        if result is None:
            words = f"agy exited with status {progress.exit_status} and no result. {words}".strip()
        if not progress.ready and reason in ("crashed", "agy_error"):
            reason = "start_failed"
        return Outcome(reason, words, partial)
    if not (progress.ready or progress.began):
        return Outcome("start_failed", "agy gave a result without having started")
    if not answer.strip():
        return Outcome("empty_reply", "agy reported success but gave no answer", partial)
    return Outcome(None, "", partial)


def tokens_used(progress: Progress, total_before: int | None) -> tuple[int, int | None]:
    """This turn's tokens, and agy's running total after it. A failed turn may report a total of zero."""
    reported = progress.result.usage.total_tokens if progress.result else 0
    if total_before is None:
        return progress.step_tokens, reported or None
    used = max(reported - total_before, progress.step_tokens)
    return used, reported or total_before + used


_NEXT_STEPS: dict[Reason, str] = {
    "agy_error": "See `agyctl read-turn {name}`, then prompt again.",
    "blocked": "Allow the tool in agy's settings, or launch without --ask-permissions.",
    "budget_exceeded": "Raise the budget with `agyctl budget {name} TOKENS`, then prompt again.",
    "cancelled": "It never ran. Send it again if it is still wanted.",
    "wrong_folder": "",
    "conversation_lost": "Check the id and HOME, or start afresh: `agyctl stop {name}`, then launch it again.",
    "crashed": "Check the files with `agyctl read-turn {name}`, then prompt again.",
    "empty_reply": "See what it did with `agyctl read-turn {name}`, then ask for a summary.",
    "interrupted": "Prompt again to go on in the same conversation.",
    "lost": "It was not run again. Check the files and `agyctl read-turn {name}`, then prompt again.",
    "quota_exhausted": "It was not run again, and queued turns wait for the reset. See `agyctl quota`.",
    "rate_limited": "agy has already retried. Prompt again in a few minutes.",
    "signed_out": "Run `agy` in a terminal to sign in, then prompt again.",
    "start_failed": "Check that `agy` starts in the worker's folder with the same options, then prompt again.",
    "stopped": "Adopt its conversation with `agyctl launch {name} --conversation ID` to go on.",
    "timeout": "Prompt again to go on, or launch with a longer --turn-timeout.",
}


def next_step(reason: Reason, worker: str) -> str:
    return _NEXT_STEPS[reason].format(name=worker)
