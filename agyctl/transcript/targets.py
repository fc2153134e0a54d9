"""This module finds the file that records a conversation, from whatever the user calls it."""

import os
from collections.abc import Callable
from pathlib import Path

from agyd.agents.agy.transcript import store
from agyd.protocol.errors import BadInput, BadUsage, NotFound
from agyd.text import one_line

_SEE_LIST = "`agyctl transcript list` shows what there is."


def _ask_daemon(name: str) -> str | None:
    """Return the conversation of the worker or peer with this name."""
    from agyctl.client import Client  # Here, since a file or an id needs no client.

    with Client() as agyd:
        peers = agyd.list_peers(cwd="").peers
    return next((peer.conversation_id for peer in peers if peer.name.lower() == name.lower()), None)


def resolve(target: str | None, own: str | None, conversation_of: Callable[[str], str | None] = _ask_daemon) -> Path:
    """Return the log for a file, folder, conversation id or name. No target, or `current`, means `own`."""
    if not target or target == "current":
        if not own:
            raise BadUsage(f"this is not an agy conversation, so name one. {_SEE_LIST}")
        return _log_of(own)
    path, shown = Path(os.path.expanduser(target)), one_line(target)
    if log := store.log_at(path):
        return log.absolute()
    if store.is_conversation_id(target):
        return _log_of(target.lower())
    if "/" not in target and path.suffix != ".jsonl" and (conversation := conversation_of(target)):
        return _log_of(conversation)
    if os.path.isdir(path):
        raise NotFound(f"the folder {shown} contains no transcript. {_SEE_LIST}")
    if os.path.exists(path):
        raise BadInput(f"{shown} is not a regular file. Save the transcript to one first.")
    raise NotFound(f"no file, folder, worker or peer with a conversation is called {shown}. {_SEE_LIST}")


def _log_of(conversation: str) -> Path:
    if log := store.log_of(conversation, Path.home()):
        return log
    raise NotFound(
        f"conversation {one_line(conversation)} has no transcript under {Path.home() / '.gemini'}; "
        f"agy starts one at the first prompt. {_SEE_LIST}"
    )
