"""What agyd reads of the app server's messages. `codex app-server generate-json-schema` gives the whole protocol."""

from typing import Any

import msgspec

from agyd.agents.rpc import Json, Shape


class Named(Shape):
    id: str


class Sandbox(Shape):
    type: str = ""


class Opened(Shape):
    thread: Named
    model: str | None = None
    approval_policy: Any = None
    sandbox: Sandbox = msgspec.field(default_factory=Sandbox)
    active_permission_profile: Named | None = None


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
    error: TurnError = msgspec.field(default_factory=TurnError)


class AboutTurn(Shape):
    turn: Turn


class Trouble(Shape):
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


class AboutItem(Shape):
    item: Item


class Delta(Shape):
    item_id: str
    delta: str


class Tokens(Shape):
    total_tokens: int = 0
    cached_input_tokens: int = 0

    @property
    def charged(self) -> int:
        return self.total_tokens - self.cached_input_tokens


class TokenUsage(Shape):
    total: Tokens
    last: Tokens


class AboutTokens(Shape):
    thread_id: str
    token_usage: TokenUsage


class Window(Shape):
    used_percent: float = 0
    resets_at: float | None = None


class Limits(Shape):
    primary: Window | None = None
    secondary: Window | None = None


class AboutLimits(Shape):
    rate_limits: Limits
