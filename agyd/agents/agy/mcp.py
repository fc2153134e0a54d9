"""This module describes agy as an MCP client: how it says who is calling, and what limits it sets."""

from collections.abc import Mapping
from typing import NamedTuple

PAGE_BYTES = 4000  # A result over 4,096 bytes (10 KB since 1.4.7) is saved to a file instead of shown.
CALL_LIMIT = 180  # In seconds. The plugin asks for what older builds impose anyway.
LONGEST_WAIT = CALL_LIMIT - 30


class Conversations(NamedTuple):
    own: str | None
    root: str | None  # Differs for a subagent.


def conversations_in(meta: Mapping[str, object]) -> Conversations:
    """Return the conversations that a call names.

    One server serves all of an agy process's; other clients name none.
    """

    def given(key: str) -> str | None:
        value = meta.get(f"antigravity.google/{key}")
        return value if isinstance(value, str) and value else None

    own = given("conversation_id")
    return Conversations(own, given("root_conversation_id") or own)
