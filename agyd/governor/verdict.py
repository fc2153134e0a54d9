"""Who is judged, and what is decided."""

from typing import Literal

import msgspec

from agyd.agents.agy import hooks
from agyd.protocol.policy import Profile, RuleName

Decision = Literal["pass", "rewrite", "hold", "deny", "ask"]


class Session(msgspec.Struct, frozen=True, kw_only=True):
    """`path`, `home` and `config_home` are agy's own PATH, HOME and XDG_CONFIG_HOME."""

    worker: bool = False
    skips_permissions: bool = False
    profile: Profile = "balanced"
    benchmark_edits: bool = False
    path: str = ""
    home: str = ""
    config_home: str = ""


class Hold(msgspec.Struct, frozen=True):
    task: str
    until: float


class Verdict(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True):
    decision: Decision = "pass"
    rules: tuple[RuleName, ...] = ()
    observed: tuple[RuleName, ...] = ()  # Rules that would have acted, but are set to observe.
    reason: str = ""
    changes: dict[str, str | int] = {}  # A hold may have some too, for when it ends.
    hold: Hold | None = None
    saved_bytes: int = 0  # An estimate, of the one tool result.
    tell_launcher: bool = False  # A worker has no user to ask, so it was denied.

    def answer(self) -> bytes:
        """What the hook prints: at once, or when the hold ends."""
        if self.decision == "deny":
            return hooks.deny(self.reason)
        if self.decision == "ask":
            return hooks.force_ask(self.reason)
        return hooks.overwrite(self.changes)
