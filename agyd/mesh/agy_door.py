"""Wakes an interactive agy session through `agy agentapi`."""

import contextlib
import hashlib
import time
from pathlib import Path

import msgspec

from agyd.agents.agy import agentapi
from agyd.core import secret_files
from agyd.core.paths import Paths
from agyd.mesh.directory import Identity
from agyd.mesh.doors import Closed, DoorFailed, NoticeDoor
from agyd.system import environment, programs

# Esc ends a turn without firing any hook, so a session that has been quiet this long may be idle.
_BUSY_FOR = 60
_TIMEOUT = 10


class _SavedEndpoint(msgspec.Struct):
    birth: str | None  # The address and token are good for one process only.
    program: str
    env: bytes


class AgyDoor(NoticeDoor):
    """Wakes an idle agy with a notice, at the address that the session handed over when it ran `listen`."""

    def __init__(self, paths: Paths) -> None:
        self._paths = paths
        self._last_hook: dict[int, float] = {}

    @property
    def _folder(self) -> Path:
        return self._paths.runtime / "endpoints"

    def _path(self, conversation: str) -> Path:
        return self._folder / hashlib.sha256(conversation.lower().encode()).hexdigest()[:32]

    def remember(self, peer: Identity, endpoint: agentapi.Endpoint) -> None:
        stored = _SavedEndpoint(peer.birth, endpoint.program, environment.pack(endpoint.env))
        secret_files.write(self._paths, self._path(endpoint.conversation), msgspec.msgpack.encode(stored))

    def forget(self, peer: Identity) -> None:
        self._last_hook.pop(peer.id, None)
        if peer.conversation:
            self._path(peer.conversation).unlink(missing_ok=True)

    def heard_from(self, peer: Identity) -> None:
        self._last_hook[peer.id] = time.time()

    def _endpoint(self, peer: Identity) -> agentapi.Endpoint | None:
        with contextlib.suppress(FileNotFoundError, msgspec.DecodeError):
            if peer.conversation:
                saved = secret_files.read(self._paths, self._path(peer.conversation))
                stored = msgspec.msgpack.decode(saved, type=_SavedEndpoint)
                if stored.birth == peer.birth:
                    return agentapi.Endpoint(stored.program, peer.conversation, environment.unpack(stored.env))
        return None

    def serves(self, peer: Identity) -> bool:
        return peer.kind == "agy" and peer.alive

    def closed(self, peer: Identity, urgent: bool) -> Closed | None:
        can_wake = self._endpoint(peer) is not None
        quiet_at = self._last_hook.setdefault(peer.id, time.time()) + _BUSY_FOR
        if peer.busy and (not can_wake or time.time() < quiet_at):
            return Closed("it is working, and gets it at its next step", quiet_at if can_wake else None)
        return None if can_wake else Closed("it is idle, and cannot be woken until it runs `agyctl listen`")

    async def announce(self, peer: Identity, notice: str) -> None:
        if (endpoint := self._endpoint(peer)) is None:
            raise DoorFailed("its address has gone")
        answer = await programs.run(endpoint.command("New mail", notice), endpoint.env, _TIMEOUT)
        if failure := agentapi.failure_in(answer.stdout, answer.stderr):
            raise DoorFailed(f"agentapi failed: {failure}")
