"""Keeps the other products' live sessions in the directory, as identities with an address."""

import time
from collections.abc import Callable, Collection
from pathlib import Path

import anyio

from agyd.bridge import names
from agyd.bridge.rate_limiter import RateLimiter
from agyd.bridge.registry import Entry, Record, Registry
from agyd.core.threads import in_thread
from agyd.ledger import Ledger
from agyd.mesh.delivery import Delivery
from agyd.mesh.directory import Directory, Identity
from agyd.protocol.base import is_safe_name
from agyd.system import environment, os_api
from agyd.system.sockets import answers

Sessions = dict[os_api.Process, Entry]


class ForeignPeers:
    """Reads the other products' records, gives each live session a name here, and takes the dead ones offline."""

    def __init__(self, ledger: Ledger, directory: Directory, delivery: Delivery, registry: Registry) -> None:
        self._ledger = ledger
        self._directory = directory
        self._delivery = delivery
        self._registry = registry
        self._lock = anyio.Lock()
        self.live: dict[str, Entry] = {}  # By our name for it, in lower case.
        self._limiters: dict[str, RateLimiter] = {}  # By socket.
        self._seen: set[str] = set()
        self.claude_sockets: Path | None = None  # Where Claude Code was last seen to listen.

    def entry_of(self, name: str) -> Entry | None:
        return self.live.get(name.lower())

    def limiter_of(self, name: str) -> RateLimiter:
        """Return the session's rate limiter. Only Claude Code has limits, so any other session's is never used up."""
        entry = self.entry_of(name)
        return self._limiters.get(entry.record.socket, RateLimiter()) if entry else RateLimiter()

    def may_be_back(self, name: str) -> bool:
        """Return whether this was a foreign session's name, and is offline as far as is known."""
        known = self._directory.named(name) if name.lower() in self._seen else None
        return known is not None and not known.alive

    def _name_where(self, matches: Callable[[Record], bool]) -> str | None:
        found = (self._directory.named(name) for name, entry in self.live.items() if matches(entry.record))
        return next((identity.name for identity in found if identity and identity.address), None)

    def name_at(self, socket: str) -> str | None:
        return self._name_where(lambda record: record.socket == socket)

    def last_name_at(self, socket: str) -> str | None:
        """Return the name of the session at this socket, even if it has just ended."""
        sql = "SELECT name FROM identities WHERE address = ? ORDER BY registered_at DESC"
        return self.name_at(socket) or self._ledger.value(sql, socket)

    def name_for(self, claimed: str) -> str | None:
        """Return our name for the live session that calls itself this."""
        return self._name_where(lambda record: (record.name or "").lower() == claimed.lower())

    def sender(self, claimed: str) -> str:
        """Return the name for a sender that cannot be checked. It is never that of a session of agyd's."""
        if known := self.name_for(claimed):
            return known
        name = names.acceptable(claimed)
        if (holder := self._directory.named(name)) and not self._is_free(holder):
            return self._directory.first_free(f"{names.OUTSIDER}{name}"[:64], self._is_free)
        return holder.name if holder else name

    def _is_free(self, holder: Identity) -> bool:
        return not (holder.alive or holder.reserved or self._delivery.is_waiting(holder.name))

    async def refresh(self) -> None:
        async with self._lock:
            self._admit(await in_thread(self._find_sessions, set(self._directory.holders)))

    def begin(self) -> None:
        """Read the records before the first call is answered, which may come from inside one of these sessions."""
        self._admit(self._find_sessions(()))

    async def prune(self, *, own_only: bool) -> list[str]:
        """Remove the files of the sessions that are proven dead, and return their names."""

        def prune() -> list[str]:
            entries = (each for each in self._registry.entries() if self._is_own(each.record) or not own_only)
            return [names.acceptable(each.record.name) for each in entries if each.remove_if_dead()]

        async with self._lock:
            return await in_thread(prune)

    def _is_own(self, record: Record) -> bool:
        return record.agyd_ledger == str(self._ledger.path)

    def _find_sessions(self, holders: Collection[int]) -> Sessions:
        found: Sessions = {}
        reached = {(entry.record.pid, entry.record.socket) for entry in self.live.values()}
        for entry in sorted(self._registry.entries(but=holders), key=lambda entry: -entry.record.started_at):
            record = entry.record
            if self._is_own(record) or record.spare or record.parked_job_id or not record.is_from_here:
                continue
            if (process := record.process()) is None or process in found:
                continue
            # A stale record's pid may be another process's by now, but then nothing listens.
            is_proven = record.is_checkable or process.pid != record.pid or (record.pid, record.socket) in reached
            if is_proven or answers(Path(record.socket)):
                found[process] = entry
        return found

    def _admit(self, sessions: Sessions) -> None:
        known = {(each.pid, each.birth): each for each in self._directory.foreigners()}
        live = {}
        for process, entry in reversed(sessions.items()):  # The oldest has first call on a name.
            if self._is_a_workers(process):
                continue
            identity = self._put(entry.record, process, known.pop((process.pid, process.birth), None))
            live[identity.name.lower()] = entry
        for gone in known.values():
            if self._directory.named(gone.name) == gone:  # Or a new process has just taken its name.
                self._directory.change(gone, pid=None, birth=None, busy=False)
        arrived, self.live = [name for name in live if live[name] != self.live.get(name)], live
        self._seen.update(arrived)
        for name in arrived:
            self._delivery.schedule_delivery(name)
        claudes = [entry.record.socket for entry in live.values() if entry.record.kind == "claude"]
        self._limiters = {socket: self._limiters.get(socket) or RateLimiter() for socket in claudes}
        folders = [Path(socket).parent for socket in claudes]
        if folders and self.claude_sockets not in folders:
            self.claude_sockets = folders[0]

    def _is_a_workers(self, process: os_api.Process) -> bool:
        """Return whether the process is part of a worker.

        Claude Code registers itself even when it runs as a worker, which is on the mesh already.
        """
        env = environment.unpack(os_api.environment(process.pid))
        named = self._directory.named(env.get(environment.NAME_VARIABLES[0], ""))
        is_marked = environment.RUN_MARKER in env and named is not None and named.reserved
        return is_marked or self._directory.worker_above(process.pid) is not None

    def _handed_off_to(self, record: Record, process: os_api.Process) -> Identity | None:
        """Return the worker whose conversation a person has open in this Claude Code."""
        peer = self._directory.in_conversation(record.session_id or "")
        if peer and peer.reserved and peer.kind == record.kind == "claude":
            return peer if peer.pid == process.pid or not peer.alive else None
        return None

    def _put(self, record: Record, process: os_api.Process, known: Identity | None) -> Identity:
        wanted, thread = names.acceptable(record.name or f"{record.kind}-{record.pid}"), record.codex_thread_id or ""
        facts = {
            "wanted": wanted,
            "kind": record.kind,
            "cwd": record.cwd or "",
            "conversation": thread if record.kind == "codex" and is_safe_name(thread) else None,
            "busy": record.status == "busy",
            "address": record.socket,
        }
        if worker := self._handed_off_to(record, process):
            facts |= {"wanted": worker.name, "conversation": worker.conversation}
        if known and known != worker and (worker or (known.reserved and known.kind == "claude")):
            self._directory.change(known, pid=None, birth=None, busy=False)  # It has changed conversations.
            known = None
        known = worker or known
        if known and all(getattr(known, column) == value for column, value in facts.items()):
            return known
        with self._ledger.transaction():
            if known and (worker or (known.wanted or "").lower() == wanted.lower()):
                return self._directory.put(known.name, process, **facts)
            name = self._directory.first_free(wanted, lambda holder: holder == known or self._is_free(holder))
            if known and known.name.lower() != name.lower():
                self._directory.pass_on(known, name)
            return self._directory.put(name, process, **facts, listened=True, registered_at=time.time())
