"""Tells a Codex session that it has mail, through `codex queue`."""

import os

from agyd.bridge.endpoints import PeerEndpoints
from agyd.mesh.directory import Identity
from agyd.mesh.doors import Closed, DoorFailed, NoticeDoor
from agyd.mesh.mailboxes import Mailboxes
from agyd.system import environment, os_api, programs
from agyd.text import one_line

_TIMEOUT = 10


class CodexDoor(NoticeDoor):
    """Queues a notice in a Codex thread, which starts a turn there once the thread is idle."""

    def __init__(self, mailboxes: Mailboxes, endpoints: PeerEndpoints) -> None:
        self._mailboxes = mailboxes
        self._endpoints = endpoints

    def serves(self, peer: Identity) -> bool:
        return peer.kind == "codex" and peer.conversation is not None and peer.alive

    def closed(self, peer: Identity, urgent: bool) -> Closed | None:
        return None

    async def announce(self, peer: Identity, notice: str) -> None:
        if peer.address:  # It may well answer with agent-peer's command.
            for sender in self._mailboxes.unread_senders(peer.name):
                await self._endpoints.of(sender)
        argv = ["codex", "queue", "--thread", peer.conversation or "", "--message", notice]
        done = await programs.run(argv, _environment_for(peer), _TIMEOUT)
        if done.returncode:
            raise DoorFailed(f"`codex queue` failed: {one_line(done.stderr) or f'exit code {done.returncode}'}")


def _environment_for(peer: Identity) -> dict[str, str]:
    """Return the environment in which to run `codex queue`.

    The session knows where its Codex and its queue are, which a daemon under systemd does not.
    """
    own = environment.unpack(os_api.environment(peer.pid or 0))
    path = os.pathsep.join([*os.get_exec_path(own), *os.get_exec_path()])
    return {**environment.without_session(own or os.environ), "PATH": path}
