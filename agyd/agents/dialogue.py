"""One prompt to an agent's process, from its lines of output to what they mean. No I/O and no clock.

After a restart the same lines are taken again, so they must give the same facts and the same `Write`s.
"""

import abc
from collections.abc import Sequence
from typing import Any, NamedTuple

from agyd.agents.tool_hooks import Act
from agyd.protocol.workers import Reason

Extra = dict[str, Any] | None  # Whatever the agent said that has no field here.


class Options(NamedTuple):
    """What `launch` chose."""

    cwd: str
    skips_permissions: bool = True
    add_dirs: Sequence[str] = ()
    turn_timeout: float = 0
    model: str | None = None
    effort: str | None = None
    persona: str | None = None  # From --agent.
    extra: Sequence[str] = ()


class PromptContext(NamedTuple):
    key: str  # Names this prompt among the worker's. Empty between turns, when there is none.
    options: Options
    conversation: str | None = None  # None if the process is to begin one.
    cold: bool = False  # The process was started for this prompt.
    past_errors: Sequence[str] | None = ()  # The `Ended.error`s of this conversation; None if they are not known.
    context: int = 0  # The conversation's size before this prompt, or 0 if that is not known.


class Write(NamedTuple):
    """A line for the process. It gets each key once, however often that is offered. A key has no space."""

    key: str
    line: bytes


class Ready(NamedTuple):
    """A new process has opened this conversation."""

    conversation: str
    model: str | None = None
    extra: Extra = None


class UnknownConversation(NamedTuple):
    """It could not resume the one asked for."""


class Began(NamedTuple):
    """It has acted on the prompt, which must never be given again. `Text`, tools and `Step` say so too."""


class Text(NamedTuple):
    """A piece of one of the model's remarks. The last remark is the answer."""

    step: int
    piece: str
    done: bool = True
    extra: Extra = None


class ToolBegan(NamedTuple):
    step: int
    tool: str
    arguments: dict[str, Any] | None = None
    extra: Extra = None


class ToolEnded(NamedTuple):
    step: int
    text: str = ""
    failed: bool = False
    extra: Extra = None
    edited: Sequence[str] = ()  # From an agent that has no hook to show it.


class Asks(NamedTuple):
    """A tool that has begun waits for an answer. The user allows it, unless it would change a protected file."""

    step: int
    acts: Sequence[Act]
    allow: Write
    refuse: Write  # It has the same key, so a replay cannot give both.


class Step(NamedTuple):
    """Any other step, such as a compaction. With `retry`, the model failed and is being asked again."""

    step: int | None
    kind: str
    retry: bool = False
    extra: Extra = None


class Usage(NamedTuple):
    tokens: int  # Input and output since the last `Usage`, less what was read from the cache.
    context: int = 0  # The whole size of the latest model call, or 0 if that is not known.


class Waiting(NamedTuple):
    """The model has answered, and the turn stays open for a background command."""


class Unknown(NamedTuple):
    line: str


class Ended(NamedTuple):
    """The prompt's last word, or the failure of a process to start. `Dialogue.failure` says how it went."""

    conversation: str = ""
    answer: str = ""  # Used if the last remark is empty.
    tokens: int = 0  # For this prompt, if the agent counts that.
    total: int = 0  # For the whole conversation, if it counts that.
    error: str = ""  # For `Scene.past_errors`. Its stderr is then given a moment to catch up.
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
    | Waiting
    | Unknown
    | Ended
)


class Failure(NamedTuple):
    reason: Reason
    words: str  # The agent's own.
    # For a quota that is used up: whether that is sure enough to hold other turns, and until when, if it says.
    holds: bool = False
    reset_in: float | None = None
    reset_at: float | None = None


class Dialogue(abc.ABC):
    def __init__(self, prompt_context: PromptContext) -> None:
        self.prompt_context = prompt_context
        self.prompted = False  # Set from outside, once the prompt is on its way. Earlier lines do not answer it.

    def opening(self) -> list[Write]:
        """What a new process is told first."""
        return []

    @abc.abstractmethod
    def prompt(self, text: str, *, overdue: bool) -> bytes | None:
        """The line that carries it, or None until it can be said. `overdue`: the process has been slow to speak."""

    @abc.abstractmethod
    def take(self, line: bytes) -> list[Fact]:
        """A line of stdout. After `Ended`, the lines go to a dialogue with no prompt."""

    def take_stderr(self, line: str) -> list[Fact]:
        return []

    def interruption(self) -> list[Write]:
        """What ends the turn, after which stdin is closed. With nothing, the process gets SIGINT instead."""
        return []

    @abc.abstractmethod
    def failure(self, stderr: Sequence[str]) -> Failure | None:
        """Asked after `Ended`, or after an exit without it. `stderr` holds the latest lines."""
