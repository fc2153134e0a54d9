"""This module defines the facts that agyd learns from any agent, and the `Dialogue` that finds them in its output.

A dialogue follows one prompt. It does no I/O and reads no clock, because after a restart it is given the same lines
again and must give the same facts and the same `Write`s.
"""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

from agyd.agents.tool_hooks import Act
from agyd.agents.usage import QuotaReport, Usage
from agyd.protocol.workers import Reason

Extra = dict[str, Any] | None  # Whatever the agent said that has no field here.


class Options(NamedTuple):
    """Holds the options that the worker was launched with."""

    cwd: str
    skips_permissions: bool = True
    add_dirs: Sequence[str] = ()
    turn_timeout: float = 0
    model: str | None = None
    effort: str | None = None
    persona: str | None = None  # From --agent.
    extra: Sequence[str] = ()


class PromptContext(NamedTuple):
    """Holds what a dialogue is told about its prompt and the conversation that the prompt joins."""

    key: str  # Names this prompt among the worker's. Empty between turns, when there is none.
    options: Options
    conversation: str | None = None  # None if the process is to begin one.
    cold: bool = False  # The process was started for this prompt.
    past_errors: Sequence[str] | None = ()  # The `Ended.error`s of this conversation; None if they are not known.
    context: int = 0  # The conversation's size before this prompt, or 0 if that is not known.


class Write(NamedTuple):
    """The process is to be sent this line. It gets each key once, however often that is offered. A key has no space."""

    key: str
    line: bytes


class Ready(NamedTuple):
    """A new process has opened this conversation."""

    conversation: str
    model: str | None = None
    extra: Extra = None


class UnknownConversation(NamedTuple):
    """The agent could not resume the conversation that it was asked for."""


class Began(NamedTuple):
    """The agent has acted on the prompt, which must never be given again. `Text`, tools and `Step` say so too."""


class Text(NamedTuple):
    """The model has said this piece of a remark. The last remark is the answer."""

    step: int
    piece: str
    done: bool = True
    extra: Extra = None


class ToolBegan(NamedTuple):
    """The model has called a tool."""

    step: int
    tool: str
    arguments: dict[str, Any] | None = None
    extra: Extra = None


class ToolEnded(NamedTuple):
    """The tool that began at this step has given its result."""

    step: int
    text: str = ""
    failed: bool = False
    extra: Extra = None
    edited: Sequence[str] = ()  # From an agent that has no hook to show it.


class Asks(NamedTuple):
    """A tool that has begun waits for permission. The user allows it, unless it would change a protected file."""

    step: int
    acts: Sequence[Act]
    allow: Write
    refuse: Write  # It has the same key, so a replay cannot give both.


class Step(NamedTuple):
    """The agent took some other step, such as a compaction. With `retry`, the model failed and is being asked again."""

    step: int | None
    kind: str
    retry: bool = False
    extra: Extra = None


class ContextSize(NamedTuple):
    """The conversation now has this many tokens, says an agent that reports its size apart from its usage."""

    tokens: int


class TotalCost(NamedTuple):
    """The whole conversation has cost this much so far, by the agent's own figure."""

    usd: float


class Waiting(NamedTuple):
    """The model has answered, and the turn stays open for a background command or a subagent."""


class Unknown(NamedTuple):
    """The agent printed a line that agyd does not understand."""

    line: str


class Ended(NamedTuple):
    """The agent has finished with the prompt, or its process failed to start. `Dialogue.failure` says how it went."""

    conversation: str = ""
    answer: str = ""  # Used if the last remark is empty.
    total: int = 0  # The tokens of the whole conversation so far, if the agent counts them.
    error: str = ""  # For `PromptContext.past_errors`. Its stderr is then given a moment to catch up.
    extra: Extra = None


Fact = (
    Write
    | Ready
    | UnknownConversation
    | Began
    | Text
    | ToolBegan
    | ToolEnded
    | Asks
    | Step
    | Usage
    | ContextSize
    | TotalCost
    | QuotaReport
    | Waiting
    | Unknown
    | Ended
)


class Failure(NamedTuple):
    """Says why a prompt failed. The fields after `words` describe a quota that is used up."""

    reason: Reason
    words: str  # The agent's own.
    holds: bool = False  # It is certain enough that other turns should wait for the reset.
    reset_in: float | None = None
    reset_at: float | None = None
    one_model: bool = False  # The limit is on the worker's model alone, and the agent's other models still work.


class Dialogue(abc.ABC):
    """Turns one agent's lines about one prompt into facts, and says what to write to the agent."""

    def __init__(self, prompt_context: PromptContext) -> None:
        self.prompt_context = prompt_context
        self.prompted = False  # Set from outside, once the prompt is on its way. Earlier lines do not answer it.

    def opening(self) -> list[Write]:
        """Return what a new process is told first."""
        return []

    @abc.abstractmethod
    def prompt(self, text: str, *, overdue: bool) -> bytes | None:
        """Return the line that carries the prompt, or None until the process is ready for it.

        `overdue` says that the process has been slow to speak.
        """

    @abc.abstractmethod
    def take(self, line: bytes) -> list[Fact]:
        """Return the facts in a line of stdout. After `Ended`, the lines go to a dialogue with no prompt."""

    def take_stderr(self, line: str) -> list[Fact]:
        """Return the facts in a line of stderr."""
        return []

    def interruption(self) -> list[Write]:
        """Return the lines that end the turn, after which stdin is closed. With none, the process gets SIGINT."""
        return []

    @abc.abstractmethod
    def failure(self, stderr: Sequence[str]) -> Failure | None:
        """Return why the prompt failed, if it did. It is asked after `Ended`, or after an exit without it."""
