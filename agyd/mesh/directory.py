"""Keeps the names on the mesh, and the sessions that hold them."""

import contextlib
import functools
import re
import time
from collections import deque
from collections.abc import Callable, Iterator

import anyio
import anyio.abc
import msgspec

from agyd.core.calls import Caller
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh import codex_threads, sessions
from agyd.mesh.mailboxes import Mailboxes
from agyd.mesh.sessions import Conversation
from agyd.protocol.base import USER, Address, check_name, is_safe_name
from agyd.protocol.errors import Conflict, NotFound
from agyd.protocol.mesh import Kind
from agyd.system import os_api
from agyd.system.environment import NAME_VARIABLES, RUN_MARKER
from agyd.text import did_you_mean, numbered, one_line

IDENTITIES = "identities"  # The wake-up topic for any change here, deaths included.


class Identity(msgspec.Struct, frozen=True):
    """Holds one name, with the process and the conversation that have it or last had it."""

    id: int
    name: str
    wanted: str | None
    kind: Kind
    cwd: str
    conversation: str | None
    pid: int | None
    birth: str | None
    busy: bool
    listened: bool
    reserved: bool
    registered_at: float
    address: str | None  # Where it listens, if it is another product's session.
    stopped: bool  # It was a worker's name, and nobody has taken it since.

    @property
    def host(self) -> str:
        """Return the other host that it is on, or nothing for this machine."""
        return Address.of(self.name).host

    @property
    def alive(self) -> bool:
        if self.kind == "worker":
            return True
        if not (self.pid and os_api.is_alive(self.pid, self.birth)):
            return False
        return self.kind != "codex" or codex_threads.is_open(self.conversation or "", self.pid, self.birth)

    @property
    def is_foreign_and_alive(self) -> bool:
        """Return whether this is another product's live session, whose own record gives its name and address."""
        return self.address is not None and self.alive

    def is_of(self, conversation: Conversation | None, process: os_api.Process | None) -> bool:
        if conversation or self.conversation:
            return conversation is not None and conversation.id.lower() == (self.conversation or "").lower()
        return process is not None and (process.pid, process.birth) == (self.pid, self.birth)


class Directory:
    """Gives sessions their names, says which name a caller has, and notices when a session's process ends."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        tasks: anyio.abc.TaskGroup,
        renamed: Callable[[str, str], None],
        name_taken: Callable[[Identity, Identity], None],
    ) -> None:
        self._renamed = renamed
        self._name_taken = name_taken
        self._ledger = ledger
        self._wakeups = wakeups
        self._tasks = tasks
        self._watched: set[int] = set()
        self._seen_alive: dict[int | None, str | None] = {}  # Of those, by pid: the birth.
        self._readers: dict[anyio.CancelScope, Identity] = {}
        self._cached_query = functools.lru_cache(4096)(self._read)  # Every call and every hook asks several times.
        ledger.on_rollback.append(self._cached_query.cache_clear)
        self.here = ""  # This machine's name in a hub.
        self.hosts: set[str] = set()  # The others in it.
        self.allows_workers = False  # Whether those may steer this one's.
        self.holders: dict[int, str] = {}  # The pids by which other products know our names.
        self.users_latest_call: Caller | None = None
        self.subagents: deque[str] = deque(maxlen=1000)  # Conversations that speak as their parent.

    def everyone(self) -> list[Identity]:
        return self._ledger.all(Identity, "SELECT * FROM identities ORDER BY name")

    def foreigners(self) -> list[Identity]:
        """Return the other products' sessions that were last seen alive."""
        return self._ledger.all(Identity, "SELECT * FROM identities WHERE address IS NOT NULL AND pid IS NOT NULL")

    def join(self, here: str, hosts: set[str], *, allows_workers: bool) -> None:
        self.here, self.hosts, self.allows_workers = here, hosts, allows_workers

    def local(self, name: str) -> str:
        """Return the name without its host, if that is this machine."""
        address = Address.of(name)
        return address.name if address.host == self.here else str(address)

    def blocks_remote_sender(self, sender: str, name: str) -> bool:
        """Return whether the sender is on another host, and may not reach this name.

        Whoever can message a worker can run commands here, so another host cannot unless that is allowed.
        """
        if self.allows_workers or not Address.of(sender).host:
            return False
        return (peer := self.named(name)) is not None and peer.reserved

    def why_closed(self) -> str:
        return (
            "workers are closed to other hosts. Run its `agyctl hub join`, or `hub start`, again with --allow-workers."
        )

    def check_open(self, sender: str, name: str) -> None:
        if self.blocks_remote_sender(sender, name):
            raise Conflict(f"{name} is a worker, and {self.why_closed()}")

    def named(self, name: str) -> Identity | None:
        """Return the identity with this name, if there is one.

        Any name on another host stands for whoever may have it there.
        """
        if not (address := Address.of(name)).host:
            return self._newest("name = ?", name)
        if address.host not in self.hosts or not is_safe_name(address.name):
            return None
        return Identity(0, str(address), None, "process", "", None, None, None, False, True, False, 0, None, False)

    def in_conversation(self, id: str) -> Identity | None:
        return self._newest("conversation = ?", id)

    def _newest(self, condition: str, *values: object) -> Identity | None:
        return next(iter(self._cached_query(condition, *values)), None)

    def _read(self, condition: str, *values: object) -> list[Identity]:
        sql = f"SELECT * FROM identities WHERE {condition} ORDER BY registered_at DESC"
        return self._ledger.all(Identity, sql, *values)

    def _changed(self) -> None:
        self._cached_query.cache_clear()
        self._wakeups.notify(IDENTITIES)

    def _in_process(self, process: os_api.Process) -> Identity | None:
        return self._newest("pid = ? AND birth = ?", process.pid, process.birth)

    def find(self, target: str) -> Identity:
        """Return the identity with this exact name or pid, or raise `NotFound`. A near miss is only ever suggested."""
        if not (target.isascii() and target.isdigit() and len(target) < 10):
            found = self.named(target)
        elif (pid := int(target)) in self.holders:
            found = self.named(self.holders[pid])
        else:
            found = self._in_process(process) if (process := os_api.process(pid)) else None
        if found:
            return found
        if (host := Address.of(target).host) and host not in self.hosts:
            hint = did_you_mean(host, self.hosts) or " `agyctl hub status` shows those of this machine's hub."
            raise NotFound(f"no host is called {one_line(host, 80)!r}.{hint}")
        hint = did_you_mean(target, self._ledger.column("SELECT name FROM identities"))
        raise NotFound(f"nobody is called {one_line(target, 80)!r}.{hint or ' `agyctl list` shows who is here.'}")

    def name_of(self, caller: Caller, claimed: str | None = None) -> str:
        """Return the caller's name: the one it gives, else its conversation's, else an ancestor's, else `user`."""
        if caller.remote_name:
            return caller.remote_name
        if own := caller.confined_as:
            if claimed is not None and claimed.lower() != own.lower():
                raise Conflict(f"{own} is confined, and can act only in its own name. Leave out the other name.")
            return own
        if (claimed := claimed_name(caller, claimed)) is not None:
            known = self._suffixed_from(claimed, caller) or self.named(claimed)
            return known.name if known else claimed
        conversation = sessions.conversation_of(caller)
        if conversation and conversation.id not in self.subagents:
            known = self.in_conversation(conversation.id) or self.worker_above(caller.pid)
            if known and (known.kind != "codex" or known.alive):  # Codex has no hook to say that it is back.
                return known.name
            listened = known is not None and known.listened
            return self.register(None, conversation, sessions.owner_of(caller), caller.cwd, listened).name
        if name := self.name_in_lineage(caller.pid):
            return name
        if caller.is_agent:
            return self.register(None, None, sessions.owner_of(caller), caller.cwd).name
        self.users_latest_call = caller
        return USER

    def reader_name(self, caller: Caller, claimed: str | None) -> str:
        """Return the name whose mail the caller may take. A subagent speaks as its parent, but does not read as it."""
        if caller.remote_name:
            return caller.remote_name
        conversation = sessions.conversation_of(caller)
        if claimed is None and conversation and conversation.id in self.subagents:
            raise Conflict("a subagent has no mail, and would take its parent's. Ask the agent that started you.")
        if (claimed or "").lower() == USER:  # For a person whose shell has listened, and so has another name.
            if conversation or caller.is_agent or RUN_MARKER in caller.env:
                raise Conflict("that mail is the user's, and an agent cannot take it. Leave out --name for your own.")
            return USER
        return self.name_of(caller, claimed)

    def name_in_lineage(self, pid: int) -> str | None:
        return next(
            (known.name for each in sessions.lineage(pid) if (known := self._in_process(each)) and known.listened), None
        )

    def worker_above(self, pid: int) -> Identity | None:
        """Return the worker that this process is a part of: its agent, or anything that the agent has started."""
        for each in sessions.lineage(pid):
            if (known := self._in_process(each)) and known.kind == "worker":
                return known
        return None

    def _suffixed_from(self, wanted: str, caller: Caller) -> Identity | None:
        """Return the caller's own identity, if it asked for this name and got a suffix.

        A session that got a suffix must not read the mail of the one whose name it wanted.
        """
        for each in self._cached_query("wanted = ? AND wanted != name", wanted):
            if each.is_of(sessions.conversation_of(caller), sessions.owner_of(caller)):
                return each
        return None

    def register(
        self,
        wanted: str | None,
        conversation: Conversation | None,
        process: os_api.Process | None,
        cwd: str,
        listened: bool = True,
    ) -> Identity:
        """Give a session a name: the one it has, the one it wants if no live session has it, or a suffixed one."""
        own = self.in_conversation(conversation.id) if conversation else process and self._in_process(process)
        if own and (own.kind == "worker" or own.is_foreign_and_alive):
            return own
        asks_again = own and wanted and (own.wanted or "").lower() == wanted.lower()
        if own and (wanted is None or own.reserved):
            name, wanted = own.name, own.wanted
        elif wanted is None:
            name = self.first_free(_made_up_name(conversation, process), lambda holder: False)
        else:
            name = self.first_free(
                wanted, lambda holder: holder.is_of(conversation, process) or not (holder.alive or holder.reserved)
            )
            if own and asks_again and name != wanted:
                name = own.name  # One suffix is no better than another.
        kind: Kind = conversation.kind if conversation else "process"
        with self._ledger.transaction():
            if own and own.name.lower() == name.lower():
                kind, conversation = own.kind, conversation or _conversation(own)
            elif own and (own.wanted is None or asks_again or own.kind == "agy"):
                self.pass_on(own, name)  # Otherwise it holds both. Hooks bring mail to one name only.
            return self.put(
                name,
                process,
                wanted=wanted,
                kind=kind,
                cwd=cwd,
                conversation=conversation.id if conversation else None,
                busy=bool(own and own.busy and own.alive),
                listened=listened,
                registered_at=time.time(),
            )

    def first_free(self, base: str, can_take: Callable[[Identity], bool]) -> str:
        names = numbered(base, base[:58])
        return next(name for name in names if (holder := self.named(name)) is None or can_take(holder))

    def pass_on(self, old: Identity, name: str) -> None:
        """Move a session's mail and threads to the new name that it goes by."""
        if earlier := self.named(name):  # Its mail is dealt with before the two mailboxes become one.
            self._name_taken(earlier, msgspec.structs.replace(old, name=name))
            self.remove(earlier)
        Mailboxes(self._ledger).rename(old.name, name)
        for sql in (
            "UPDATE OR IGNORE members SET name = ? WHERE name = ?",
            "UPDATE OR IGNORE callers SET called = ? WHERE called = ?",
            "UPDATE OR IGNORE callers SET caller = ? WHERE caller = ?",
        ):
            self._ledger.write(sql, name, old.name)
        self._renamed(old.name, name)
        self.remove(old)
        self._end_readers(lambda reader: reader.id == old.id)

    def put(self, name: str, process: os_api.Process | None, **columns: object) -> Identity:
        """Create or overwrite the identity with this name."""
        columns.update(name=name, pid=process and process.pid, birth=process and process.birth)
        columns = {"address": None, "stopped": False, **columns}
        if known := self.named(name):
            self._ledger.update("identities", known.id, **columns)
        else:
            self._ledger.insert("identities", **{"registered_at": time.time(), **columns})
        if process:
            self.watch(process.pid)
        self._changed()
        identity = self.named(name)
        assert identity
        if known:
            self._name_taken(known, identity)
        return identity

    def ensure(self, name: str, cwd: str) -> bool:
        """Give a sender that never listened a mailbox, so that no answer is lost. Return whether it needed one."""
        if name == USER or Address.of(name).host or self.named(name):
            return False
        self.put(name, None, wanted=name, kind="process", cwd=cwd)
        return True

    def change(self, identity: Identity, **columns: object) -> None:
        self._ledger.update("identities", identity.id, **columns)
        self._changed()

    def take_others_offline(self, identity: Identity) -> None:
        self._ledger.write(
            "UPDATE identities SET pid = NULL, birth = NULL, busy = 0"
            " WHERE pid = ? AND kind = 'agy' AND conversation != ?",
            identity.pid,
            identity.conversation,
        )
        self._changed()

    def remove(self, identity: Identity) -> None:
        self._ledger.write("DELETE FROM identities WHERE id = ?", identity.id)
        self._changed()

    @contextlib.contextmanager
    def while_session_lasts(self, name: str) -> Iterator[None]:
        """End a blocked reader when its session ends, since it would then take mail that nobody sees."""
        with anyio.CancelScope() as scope:
            if (peer := self.named(name)) and peer.kind != "worker":
                self._readers[scope] = peer
            try:
                yield
            finally:
                self._readers.pop(scope, None)
        if scope.cancelled_caught:
            raise NotFound(f"the session {name} has ended or changed its name. Its mail is kept.")

    def _end_readers(self, matches: Callable[[Identity], bool]) -> None:
        for scope, reader in self._readers.items():
            if matches(reader):
                scope.cancel()

    def is_alive(self, peer: Identity) -> bool:
        """Return `peer.alive` as of the event loop's last look, which spares a read of the process table."""
        if peer.kind != "codex" and self._seen_alive.get(peer.pid, "") == peer.birth:
            return True
        if (alive := peer.alive) and peer.pid in self._watched:
            self._seen_alive[peer.pid] = peer.birth
        return alive

    def watch(self, pid: int) -> None:
        """Notify `IDENTITIES` when this process ends."""

        async def until_it_ends() -> None:
            with contextlib.suppress(OSError), os_api.exit_descriptor(pid) as ended:
                await anyio.wait_readable(ended)
            self._watched.remove(pid)
            self._seen_alive.pop(pid, None)
            self._end_readers(lambda reader: reader.pid == pid)
            self._wakeups.notify(IDENTITIES)

        if pid not in self._watched:
            self._watched.add(pid)
            self._tasks.start_soon(until_it_ends)


def claimed_name(caller: Caller, flag: str | None) -> str | None:
    name = flag if flag is not None else next(filter(None, map(caller.env.get, NAME_VARIABLES)), None)
    return None if name is None else check_name(name)


def _conversation(identity: Identity) -> Conversation | None:
    return Conversation(identity.conversation, identity.kind) if identity.conversation else None


def _made_up_name(conversation: Conversation | None, process: os_api.Process | None) -> str:
    if conversation:
        words = f"{conversation.kind}-{conversation.id[:8]}"
    else:
        words = f"{process.name}-{process.pid}" if process else ""
    name = re.sub(r"[^A-Za-z0-9]+", "-", words).strip("-")
    return name if name[:1].isalpha() else f"agent-{name}".rstrip("-")
