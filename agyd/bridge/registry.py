"""Reads the session records and keys of agent-peer and Claude Code, and writes agyd's own."""

import contextlib
import hashlib
import json
import os
import time
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Annotated, NamedTuple

import msgspec

from agyd import __version__
from agyd.bridge import folders, lenient_json
from agyd.bridge.folders import Folders
from agyd.protocol.mesh import Kind
from agyd.system import os_api
from agyd.system.sockets import answers

_MAX_BYTES = 64 * 1024
_AGENT_TYPES = {"worker": "AGY", "agy": "AGY", "codex": "CODEX"}


class Record(msgspec.Struct, frozen=True, rename="camel"):
    """Holds what a session's record file says, in either product's form."""

    socket: Annotated[str, msgspec.Meta(pattern=r"^/[^\x00]+$")] = msgspec.field(name="messagingSocketPath")
    pid: int = 0
    name: str | None = None
    session_id: str | None = None
    cwd: str | None = None
    status: str | None = None
    status_updated_at: float | None = None  # In milliseconds, as is `started_at`.
    started_at: float = 0
    proc_start: str | int | None = None
    pid_domain: str | None = None
    managed_by_agent_peer: bool = False
    agent_type: str | None = None
    codex_thread_id: str | None = None
    harness_pid: int | None = None
    spare: object = None
    parked_job_id: object = None
    agyd_ledger: str | None = None  # Says which daemon wrote it.

    @property
    def kind(self) -> Kind:
        if self.agent_type == "CODEX" and self.codex_thread_id:
            return "codex"
        return "agent-peer" if self.managed_by_agent_peer else "claude"

    @property
    def is_checkable(self) -> bool:
        """Return whether it says when its process started.

        On Linux agent-peer's do not, in any form that can be confirmed.
        """
        return bool(os_api.START_STAMP.fullmatch(str(self.proc_start)))

    @property
    def is_from_here(self) -> bool:
        """Return whether the record was written in this pid namespace.

        A pid from another pid namespace, such as a container's, means nothing in this one.
        """
        domain = self.pid_domain or ""
        return ":pid:[" not in domain or domain.endswith(os_api.pid_namespace())

    def process(self) -> os_api.Process | None:
        if self.kind == "codex" and (codex := os_api.process(self.harness_pid or 0)) and "codex" in codex.name:
            return codex  # Its queue works without the listener, which Codex often ends.
        found = os_api.process(self.pid)
        return found if found and (not self.is_checkable or os_api.start_stamp(found) == str(self.proc_start)) else None


class _Key(msgspec.Struct, rename="camel"):
    peer_token: str


class Entry(NamedTuple):
    """Holds a record, with the paths of its file and its key."""

    record: Record
    path: Path
    key: Path

    def token(self) -> str | None:
        key = lenient_json.parse(_read(self.key), _Key)
        return key.peer_token if key else None

    def remove_if_dead(self) -> bool:
        """Remove a dead session's record, key and socket, with agent-peer's link to that.

        Return whether it was dead.
        """
        socket = Path(self.record.socket)
        if not self.record.is_from_here or self.record.process() or answers(socket):
            return False
        doomed = [self.path, self.key]
        if socket.name == f"{self.record.pid}.sock" and socket.is_socket():
            links = (each for each in socket.parent.glob("*.sock") if each.is_symlink())
            doomed += [socket, *(link for link in links if link.readlink() == socket)]
        remove(doomed)
        return True


def _read(path: Path) -> bytes:
    with contextlib.suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                return file.read(_MAX_BYTES)
    return b""


def _claude_key(folder: Path, pid: int, socket: str) -> Path:
    return folder / f"{pid}.{hashlib.sha256(socket.encode()).hexdigest()}.key"


def _files(paths: Folders, socket: Path) -> list[tuple[Path, Path]]:
    """Return the record and key for a holder's socket: in agent-peer's folder, then in Claude Code's."""
    pid, own, claudes = int(socket.stem), paths.sessions, paths.claude_sessions
    return [
        (own / f"agyd.{pid}.json", own / f"agyd.{pid}.key"),
        (claudes / f"{pid}.json", _claude_key(claudes, pid, str(socket))),
    ]


def keys_without_record(paths: Folders, socket: Path) -> list[Path]:
    return [key for record, key in _files(paths, socket) if not os.path.exists(record)]


class Registry:
    """Reads the records in both products' folders. Every method blocks on the disk."""

    def __init__(self, paths: Folders) -> None:
        self._folders = paths
        self._last_read: dict[str, Entry] = {}

    def entries(self, but: Collection[int] = ()) -> list[Entry]:
        """Return every record, agent-peer's first. One that is caught mid-write counts as it was last read."""
        skipped = {f"{prefix}{pid}.json" for pid in but for prefix in ("", "agyd.")}
        found = {path: self._entry(Path(path)) or self._last_read.get(path) for path in self._paths(skipped)}
        self._last_read = {path: entry for path, entry in found.items() if entry}
        return list(self._last_read.values())

    def _paths(self, skipped: set[str]) -> Iterator[str]:
        for folder in (self._folders.sessions, self._folders.claude_sessions):
            with contextlib.suppress(OSError):
                for name in os.listdir(folder):
                    if name.endswith(".json") and ".tmp." not in name and name not in skipped:
                        yield f"{folder}/{name}"

    def _entry(self, path: Path) -> Entry | None:
        if (record := lenient_json.parse(_read(path), Record)) is None:
            return None
        key = path.with_suffix(".key")
        if path.parent == self._folders.claude_sessions:
            pid = int(path.stem) if path.stem.isdecimal() else 0  # The file's name counts, and not its field.
            record, key = msgspec.structs.replace(record, pid=pid), _claude_key(path.parent, pid, record.socket)
        return Entry(record, path, key) if 0 < record.pid < 2**31 else None


class Listing(NamedTuple):
    """Holds the parts of one of agyd's records that can change."""

    name: str
    kind: Kind
    cwd: str
    busy: bool
    pid: int | None
    conversation: str | None
    for_claude: bool


class Publication:
    """Writes and withdraws the record and key of one holder, in agent-peer's folder and in Claude Code's."""

    def __init__(self, paths: Folders, ledger: Path, holder: os_api.Process, socket: Path, session: str) -> None:
        pid, began = holder.pid, int(time.time() * 1000)
        self._own, self._claudes = _files(paths, socket)
        self._process = {"procStart": os_api.start_stamp(holder), "pidDomain": os_api.pid_domain()}
        self._fixed = {
            "pid": pid,
            "sessionId": session,
            "startedAt": began,
            "nameSince": began,
            "nameSource": "user",
            "messagingSocketPath": str(socket),
            "version": __version__,
            "peerProtocol": 1,
            "peerFeatures": [],
            "kind": "interactive",
            "entrypoint": "agyd",
            "transport": "socket",
            "registryVersion": 1,
            "managedByAgentPeer": True,
            "agydLedger": str(ledger),
        }

    def write(self, listing: Listing, token: str) -> None:
        """Write the record, and its key if that is new.

        It has no `codexThreadId`, with which senders would go around agyd's queue.
        """
        now, agent_type = int(time.time() * 1000), _AGENT_TYPES.get(listing.kind, "AGENT")
        record = {
            **self._fixed,
            **self._process,
            "name": listing.name,
            "cwd": listing.cwd,
            "status": "busy" if listing.busy else "idle",
            "updatedAt": now,
            "statusUpdatedAt": now,
            "agentType": agent_type,
            "harnessPid": listing.pid,
            **({"agyConversationId": listing.conversation} if listing.conversation and agent_type == "AGY" else {}),
        }
        for path, key in [self._own, self._claudes] if listing.for_claude else [self._own]:
            if not path.exists():
                folders.replace(key, json.dumps({"peerToken": token, **self._process}))
            folders.replace(path, json.dumps(record))

    def withdraw(self) -> None:
        remove([*self._claudes, *self._own])


def remove(paths: list[Path]) -> None:
    for path in paths:
        with contextlib.suppress(OSError):
            path.unlink()
