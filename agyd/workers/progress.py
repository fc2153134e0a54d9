"""This module works out the state of one segment of a turn from its journal records, with no I/O and no clock."""

import dataclasses
import logging
import math
from collections import deque
from typing import Any

from agyd.agents import dialogue as facts
from agyd.agents.base import is_conversation_id
from agyd.agents.dialogue import Dialogue, Fact
from agyd.agents.transcripts import RecordedReply
from agyd.agents.usage import QuotaReport, Usage, UsageTally, plausible_tokens
from agyd.protocol.workers import Event, EventType
from agyd.text import clip, plural
from agyd.workers.journal import Kind, Record

log = logging.getLogger(__name__)

MAX_EVENT_TEXT = 256 * 1024


@dataclasses.dataclass
class Progress:
    """Accumulates what has happened in one segment, record by record, and turns the records into events.

    Between turns, one with no `turn` takes the stray records.
    """

    agent: str
    dialogue: Dialogue
    turn: int | None = None
    prompt: str = ""

    born_at: float = math.inf  # Of the process, if this segment is its first.
    initialised: bool = False
    replaced: bool = False  # The agent has not opened the conversation that it was asked to.
    taken: bool = False  # The keeper has passed the prompt on.
    began: bool = False  # The agent has acted on it.
    spoke: bool = False  # The model has.
    asked_to_end: bool = False  # Before there was a result.
    ended: facts.Ended | None = None
    exit_status: int | None = None
    model: str | None = None
    # Either source may lag behind the other or lack some calls, so the one with more tokens is believed.
    in_stream: UsageTally = dataclasses.field(default_factory=UsageTally)
    in_transcript: UsageTally = dataclasses.field(default_factory=UsageTally)
    total_cost_usd: float | None = None  # Of the whole conversation, by the agent's own figure.
    # Yet to be stored, each with its time.
    quota_reports: list[tuple[QuotaReport, float]] = dataclasses.field(default_factory=list)
    recorded_reply: RecordedReply | None = None
    context: int = 0
    first_context: int = 0
    tools_begun: int = 0
    retries: int = 0
    waiting_for_tasks: bool = False
    streaming: bool = False
    responses: dict[int, list[str]] = dataclasses.field(default_factory=dict)
    open_tools: dict[int, str] = dataclasses.field(default_factory=dict)
    stderr: deque[str] = dataclasses.field(default_factory=lambda: deque(maxlen=20))
    writes: list[facts.Write] = dataclasses.field(default_factory=list)  # Yet to be offered to the keeper.
    asks: list[facts.Asks] = dataclasses.field(default_factory=list)  # Yet to be answered.
    edited: list[str] = dataclasses.field(default_factory=list)  # Yet to be told of.

    def __post_init__(self) -> None:
        self.key, self.cold = self.dialogue.prompt_context.key, self.dialogue.prompt_context.cold
        # The conversation that is expected, or else the one that the agent makes.
        self.conversation = self.dialogue.prompt_context.conversation
        self.writes += self.dialogue.opening() if self.cold else []

    @property
    def ready(self) -> bool:
        """Whether the agent has finished starting."""
        return self.initialised or not self.cold

    @property
    def tokens(self) -> int:
        return max(self.in_stream.tokens, self.in_transcript.tokens)

    @property
    def calls(self) -> list[Usage]:
        """The model calls so far, subagents' included, whose tokens add up to `tokens`."""
        return max(self.in_transcript, self.in_stream, key=lambda tally: tally.tokens).calls

    @property
    def last_response(self) -> str:
        return "".join(next(reversed(self.responses.values()), []))

    @property
    def draft(self) -> str:
        """The part of a reply that the agent is writing now."""
        return self.last_response if self.streaming else ""

    @property
    def note(self) -> str:
        """What the agent is waiting for, in words for `agyctl status`."""
        if not self.ready:
            return f"{self.agent} is starting"
        if self.waiting_for_tasks:
            return "waiting for a background command to end"
        return f"retrying after {plural(self.retries, 'model error')}" if self.retries else ""

    def take(self, record: Record) -> list[Event]:
        """Apply one journal record, and return the events that it stands for."""
        text = record.data.decode(errors="replace") if record.kind != Kind.OUT else ""
        match record.kind:
            case Kind.OUT if record.data.strip():
                # A line that follows the result, as when a background task ends, belongs to no turn.
                return (self._afterwards() if self.ended else self)._take_line(record)
            case Kind.ERR if text.strip():
                self.stderr.append(clip(text, 4000))
                meant = [each for fact in self.dialogue.take_stderr(text) for each in self._fold(record.at, fact)]
                return [self._event(record.at, "stderr", text), *meant]
            case Kind.PID:
                self.born_at = record.at
            case Kind.PROMPT if text == self.key:
                self.taken = self.dialogue.prompted = True
                return self._submitted(record.at)
            case Kind.UNREAD if not self.began:
                self.taken = False
            case Kind.CLOSING:
                self.asked_to_end |= self.ended is None
            case Kind.EXIT:
                self.exit_status = int(text)
                return [self._event(record.at, "session_end", extra={"exit_status": self.exit_status})]
        return []

    def take_from_transcript(self, calls: list[Usage]) -> None:
        for call in calls:
            self.in_transcript.add(call)
            self.note_context(call.context)

    def _note_streamed_context(self, tokens: int) -> None:
        if self.in_stream.tokens >= self.in_transcript.tokens:
            self.note_context(tokens)

    def note_context(self, tokens: int) -> None:
        if plausible_tokens(tokens):
            self.context, self.first_context = tokens, self.first_context or tokens

    def close_tools(self, at: float, *, failed: bool) -> list[Event]:
        """Return a closing event for each tool that is still open.

        A tool stays open if the turn was cut short, or if its command was meant to go on.
        """
        text = "(the turn ended first)" if failed else "(still running in the background)"
        return [
            self._event(at, "post_tool_use", text, step=step, tool=tool, failed=failed)
            for step, tool in self.open_tools.items()
        ]

    def _afterwards(self) -> "Progress":
        prompt_context = self.dialogue.prompt_context._replace(key="", conversation=self.conversation, cold=False)
        return Progress(
            self.agent, type(self.dialogue)(prompt_context), writes=self.writes, quota_reports=self.quota_reports
        )

    def _take_line(self, record: Record) -> list[Event]:
        try:
            meant = self.dialogue.take(record.data)
        except Exception:  # Or one odd line would stall the worker for good, since it is taken again at each try.
            log.exception("cannot follow a line of %s's", self.agent)
            meant = [facts.Unknown(record.data.decode(errors="replace"))]
        return [event for fact in meant for event in self._fold(record.at, fact)]

    def _fold(self, at: float, fact: Fact) -> list[Event]:
        match fact:
            case facts.Write():
                self.writes.append(fact)
            case facts.Asks():
                self.asks.append(fact)
            case facts.Ready() if self.cold and not self.initialised:
                self.initialised, self.model = True, fact.model
                self._compare(fact.conversation)
                extra = {**(fact.extra or {}), "conversation_id": fact.conversation}
                return [self._event(at, "session_start", extra=extra), *self._submitted(at)]
            case facts.Ready():
                self._compare(fact.conversation)
            case facts.UnknownConversation():
                self.replaced = True
            case facts.Waiting():
                self.waiting_for_tasks = True
            case Usage():
                self.in_stream.add(fact)
                self._note_streamed_context(fact.context)
            case facts.ContextSize():
                self._note_streamed_context(fact.tokens)
            case facts.TotalCost():
                self.total_cost_usd = fact.usd
            case QuotaReport():
                self.quota_reports.append((fact, at))
            case facts.Ended() if self.taken or not self.ready:
                self.ended = fact
                self._compare(fact.conversation)
            case facts.Unknown():
                return [self._event(at, "unknown", fact.line)]
            case facts.Began():
                self.began |= self.taken
            case facts.Text() | facts.ToolBegan() | facts.ToolEnded() | facts.Step():
                return self._fold_step(at, fact)
        return []

    def _submitted(self, at: float) -> list[Event]:
        """Return the event for the prompt, once it has been passed on and the agent has also started."""
        return [self._event(at, "user_prompt_submit", self.prompt)] if self.taken and self.ready else []

    def _compare(self, conversation: str) -> None:
        if self.conversation is None and is_conversation_id(conversation):
            self.conversation = conversation
        self.replaced |= bool(conversation and self.conversation and conversation.lower() != self.conversation.lower())

    def _fold_step(self, at: float, step: facts.Text | facts.ToolBegan | facts.ToolEnded | facts.Step) -> list[Event]:
        self.began |= self.taken
        self.spoke |= self.taken and not isinstance(step, facts.Step)
        self.waiting_for_tasks = False
        self.streaming = isinstance(step, facts.Text) and not step.done
        self.retries = self.retries + 1 if isinstance(step, facts.Step) and step.retry else 0
        common: dict[str, Any] = {"step": step.step if abs(step.step or 0) < 2**53 else None, "extra": step.extra}
        match step:
            case facts.Text():
                pieces = self.responses.setdefault(step.step, []) if self.taken else []
                pieces.append(step.piece)
                said = "".join(pieces) if step.done else ""
                return [self._event(at, "response", said, **common)] if said.strip() or step.extra else []
            case facts.ToolBegan() if step.step not in self.open_tools:
                self.open_tools[step.step] = step.tool
                self.tools_begun += 1
                return [self._event(at, "pre_tool_use", tool=step.tool, tool_input=step.arguments, **common)]
            case facts.ToolEnded() if step.step in self.open_tools:
                tool = self.open_tools.pop(step.step)
                self.edited += step.edited
                return [self._event(at, "post_tool_use", step.text, tool=tool, failed=step.failed, **common)]
            case facts.Step():
                return [self._event(at, "retry" if step.retry else "step", step.kind, **common)]
        return []

    def _event(self, at: float, kind: EventType, text: str = "", **fields: Any) -> Event:
        return Event(at, kind, turn=self.turn, text=clip(text, MAX_EVENT_TEXT), **fields)
