"""This module asks the daemon which conversation a name stands for."""

from agyctl.client import Client


def conversation_of(name: str) -> str | None:
    with Client() as agyd:
        peers = agyd.list_peers(cwd="").peers
    return next((peer.conversation_id for peer in peers if peer.name.lower() == name.lower()), None)
