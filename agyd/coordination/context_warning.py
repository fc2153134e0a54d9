"""This module tells an interactive session that its context has grown costly. A worker is rolled over instead."""

import anyio.to_thread
from msgspec.structs import replace

from agyd.agents.agy.hooks import Payload
from agyd.agents.agy.transcript.context import context_tokens
from agyd.governor.service import Governor
from agyd.mesh.service import Mesh


async def warn_if_costly(payload: Payload, name: str, governor: Governor, mesh: Mesh) -> None:
    """Send the session a notice, once in each conversation, when its context passes the limit."""
    conversation, limit = payload.conversation_id, governor.settings.context_notice
    if not limit or governor.state_of(conversation).told_costly:
        return
    tokens = await anyio.to_thread.run_sync(context_tokens, payload.transcript_path)
    if tokens < limit:
        return
    before = await governor.update(conversation, lambda state: replace(state, told_costly=True))
    if not before.told_costly:
        mesh.direct.tell(name, _notice(tokens), wake=False)


def _notice(tokens: int) -> str:
    return (
        f"This conversation has grown to about {tokens:,} tokens, and every step sends all of it again. "
        "Finish what you are doing. Then tell the user that a new conversation would cost less, and offer to write "
        "a hand-over note to a file for it: the goal, decisions, state of the files, what is left and what failed."
    )
