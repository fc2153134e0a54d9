"""What the board's own code saw when it verified a commit. It is stored as JSON, so a new field needs a default."""

from typing import NamedTuple

import msgspec

from agyd.core.commands import CommandResult
from agyd.text import one_line


class Evidence(msgspec.Struct, frozen=True, omit_defaults=True):
    """One thing that a verifier saw."""

    kind: str  # What was looked at, such as "gate" or "test edits".
    summary: str  # A sentence for the report.
    is_warning: bool = False  # The report shows it, although it did not stop the task.
    is_failure: bool = False
    log: str | None = None  # The file with a command's output.


class Verification(msgspec.Struct, frozen=True):
    """All the evidence from one run of the verifiers on one commit."""

    commit_id: str
    at: float
    evidence: list[Evidence]


class CommandFailure(NamedTuple):
    """One of the plan's commands, and how it failed."""

    name: str  # "set-up", "gate" or "check".
    command: str
    result: CommandResult

    @property
    def summary(self) -> str:
        return f"the {self.name} `{one_line(self.command)}` failed ({self.result.failure})"
