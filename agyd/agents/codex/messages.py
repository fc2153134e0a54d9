"""This module describes the parts of the app server's messages that agyd reads.

`codex app-server generate-json-schema` gives the whole protocol.
"""

from typing import Any

import msgspec

from agyd.agents.rpc import Json, Shape
from agyd.agents.usage import QuotaReport, Usage, Window

_WINDOW_NAMES = {300: "five_hour", 10_080: "seven_day"}  # By their minutes.


class HasId(Shape):
    id: str


class Sandbox(Shape):
    type: str = ""


class OpenedThread(Shape):
    thread: HasId
    model: str | None = None
    approval_policy: Any = None
    sandbox: Sandbox = msgspec.field(default_factory=Sandbox)
    active_permission_profile: HasId | None = None


class Hook(Shape):
    key: str
    current_hash: str
    source: str = ""
    command: str = ""


class HooksOfFolder(Shape):
    hooks: list[Hook] = []


class Hooks(Shape):
    data: list[HooksOfFolder] = []


class TurnError(Shape):
    message: str = ""
    additional_details: str = ""
    codex_error_info: str | Json = ""


class Turn(Shape):
    id: str
    status: str = ""
    completed_at: float | None = None
    error: TurnError = msgspec.field(default_factory=TurnError)


class TurnNotification(Shape):
    turn: Turn


class ErrorNotification(Shape):
    error: TurnError
    will_retry: bool = False


class Change(Shape):
    path: str
    diff: str = ""


class Item(Shape):
    id: str
    type: str
    status: str = ""
    text: str = ""
    command: str = ""
    aggregated_output: str = ""
    exit_code: int | None = None
    changes: list[Change] = []
    server: str = ""
    tool: str = ""
    arguments: Any = None
    result: Any = None
    error: Any = None
    query: str = ""
    path: str = ""
    prompt: str = ""
    phase: str = ""  # Of a message: "commentary", "partial_answer" or "final_answer".
    kind: str = ""  # Of a subagent's activity, as is the next.
    agent_thread_id: str = ""
    model: str | None = None


class ItemNotification(Shape):
    item: Item


class Delta(Shape):
    item_id: str
    delta: str


class Tokens(Shape):
    """Holds token counts, of which the total includes all the others."""

    total_tokens: int = 0
    cached_input_tokens: int = 0
    cache_write_input_tokens: int = 0
    output_tokens: int = 0

    @property
    def charged(self) -> int:
        return self.total_tokens - self.cached_input_tokens

    def __sub__(self, other: "Tokens") -> "Tokens":
        pairs = zip(msgspec.structs.astuple(self), msgspec.structs.astuple(other), strict=True)
        return Tokens(*(now - before for now, before in pairs))

    def as_usage(self, call: str) -> Usage:
        return Usage(
            call,
            input=self.charged - self.cache_write_input_tokens - self.output_tokens,
            cached_input=self.cached_input_tokens,
            cache_write=self.cache_write_input_tokens,
            output=self.output_tokens,
        )


class TokenUsage(Shape):
    total: Tokens
    last: Tokens


class TokensNotification(Shape):
    thread_id: str
    token_usage: TokenUsage


class LimitWindow(Shape):
    used_percent: float = 0
    window_duration_mins: int | None = None
    resets_at: float | None = None


class Credits(Shape):
    has_credits: bool = False
    unlimited: bool = False


class Limits(Shape):
    """Holds one quota's windows. The quota with the id `codex` is shared, and any other is one model's."""

    limit_id: str = "codex"
    limit_name: str = ""
    primary: LimitWindow | None = None
    secondary: LimitWindow | None = None
    credits: Credits = msgspec.field(default_factory=Credits)

    def as_report(self) -> QuotaReport:
        """Return the report. Codex has no flag for overage, but spends any credits once a window is full."""
        model = None if self.limit_id == "codex" else self.limit_name or self.limit_id
        windows = []
        for name, window in (("primary", self.primary), ("secondary", self.secondary)):
            if window:
                plain_name = _WINDOW_NAMES.get(window.window_duration_mins or 0, name)
                windows.append(Window(plain_name, window.used_percent / 100, window.resets_at, model))
        is_full = any(window.used_fraction >= 1 for window in windows)
        return QuotaReport(
            windows, is_using_overage=is_full and self.credits.has_credits and not self.credits.unlimited
        )


class LimitsNotification(Shape):
    rate_limits: Limits
