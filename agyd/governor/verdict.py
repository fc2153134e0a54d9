"""This module defines the session that is judged, and the verdict on its call."""

from collections.abc import Mapping
from typing import Literal

import msgspec

from agyd.agents.agy import hooks
from agyd.protocol.policy import Profile, RuleName

Decision = Literal["pass", "rewrite", "hold", "deny", "ask"]


class Session(msgspec.Struct, frozen=True, kw_only=True):
    """Describes the agent whose call is judged.

    `path`, `home` and `config_home` are its PATH, HOME and XDG_CONFIG_HOME.
    """

    is_agy: bool = True
    worker: bool = False
    skips_permissions: bool = False
    profile: Profile = "balanced"
    benchmark_edits: bool = False
    path: str = ""
    home: str = ""
    config_home: str = ""


def session_in(env: Mapping[str, str], profile: Profile) -> Session:
    """Return an interactive session with this environment."""
    return Session(
        profile=profile,
        path=env.get("PATH", ""),
        home=env.get("HOME", ""),
        config_home=env.get("XDG_CONFIG_HOME", ""),
    )


class Hold(msgspec.Struct, frozen=True):
    """Says that a poll is to wait for a task, and until when at most."""

    task: str
    until: float
    pace: float  # Seconds between the model's looks at the task, were it not held.


class Saving(msgspec.Struct, frozen=True):
    """Estimates what a decision saves. A negative figure is a cost."""

    bytes: int = 0  # Kept out of the history, and so out of every later request.
    requests: int = 0

    def __add__(self, other: "Saving") -> "Saving":
        return Saving(self.bytes + other.bytes, self.requests + other.requests)


class ObservedVerdict(msgspec.Struct, frozen=True):
    """Says what the rules that only observe would have done."""

    decision: Decision
    reason: str
    saving: Saving


class Verdict(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Says what is to happen to one tool call, and which rules decided that."""

    decision: Decision = "pass"
    rules: tuple[RuleName, ...] = ()
    observed: tuple[RuleName, ...] = ()  # Rules that would have acted, but are set to observe.
    reason: str = ""
    changes: dict[str, str | int] = {}  # A hold may have some too, for when it ends.
    hold: Hold | None = None
    saving: Saving = Saving()
    would: ObservedVerdict | None = None
    edits: tuple[str, ...] = ()  # The files that the call changes, if it goes ahead.
    guarded_file: str = ""  # The project's file on whose account the call was stopped.
    tell_launcher: bool = False  # A worker has no user to ask, so it was denied.

    def answer(self) -> bytes:
        """Return what the hook prints, whether at once or when the hold ends."""
        if self.decision == "deny":
            return hooks.deny(self.reason)
        if self.decision == "ask":
            return hooks.force_ask(self.reason)
        return hooks.overwrite(self.changes)
