"""A failure of one of the plan's commands."""

from typing import NamedTuple

from agyd.core.commands import TIMED_OUT, CommandResult
from agyd.text import one_line


class CommandFailure(NamedTuple):
    """One of the plan's commands, and how it failed."""

    name: str  # "set-up", "gate" or "check".
    command: str
    result: CommandResult

    @property
    def is_gates(self) -> bool:
        """Whether the command is one that every commit must pass, and not a task's check."""
        return self.name in ("set-up", "gate")

    @property
    def has_timed_out(self) -> bool:
        return self.result.failure.startswith(TIMED_OUT)

    @property
    def summary(self) -> str:
        return f"the {self.name} `{one_line(self.command)}` failed ({self.result.failure})"
