"""This module turns the protocol's session ids, which may be any text, into ids that are safe in paths, and back."""

import base64
import contextlib

from agyd.agents.base import is_conversation_id

_ENCODED = "base64."


def conversation_of(session: str) -> str:
    """Return the session's id itself if it is safe, and otherwise an encoding of it."""
    if is_conversation_id(session) and not session.startswith(_ENCODED):
        return session
    return _ENCODED + base64.urlsafe_b64encode(session.encode()).decode().rstrip("=")


def session_of(conversation: str) -> str:
    """Return the id that the agent knows the conversation by."""
    if conversation.startswith(_ENCODED):
        with contextlib.suppress(ValueError):
            return base64.urlsafe_b64decode(conversation.removeprefix(_ENCODED) + "==").decode()
    return conversation
