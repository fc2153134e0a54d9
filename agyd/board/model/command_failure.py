"""A failure of one of the plan's commands."""

from typing import NamedTuple

from agyd.core.commands import CommandResult
from agyd.text import one_line


class CommandFailure(NamedTuple):
    """One of the plan's commands, and how it failed."""

    name: str  # "set-up", "gate" or "check".
    command: str
    result: CommandResult

    @property
    def summary(self) -> str:
        return f"the {self.name} `{one_line(self.command)}` failed ({self.result.failure})"
