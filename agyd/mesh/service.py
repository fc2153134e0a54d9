"""Puts the mesh's parts together, and answers the requests about who is here."""

from collections.abc import Callable, Iterable
from typing import Literal, NamedTuple

import anyio.abc

from agyd.agents.agy import agentapi
from agyd.core.calls import HANDED_OVER, Call, Caller
from agyd.core.paths import Paths
from agyd.core.settings import MeshSettings
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh import sessions
from agyd.mesh.agy_door import AgyDoor
from agyd.mesh.breaker import LoopBreaker
from agyd.mesh.delivery import Delivery
from agyd.mesh.direct import DirectMessages, RemoteMail
from agyd.mesh.directory import Directory, Identity, claimed_name
from agyd.mesh.doors import REFUSED, Door, turn_door
from agyd.mesh.history import History
from agyd.mesh.notifier import Notifier
from agyd.mesh.questions import Questions
from agyd.mesh.sessions import Conversation
from agyd.mesh.threads import Mirror, Threads
from agyd.mesh.worker_access import WorkerAccess
from agyd.protocol import mesh as wire
from agyd.protocol.base import DAEMON, MAX_MESSAGE_BYTES, USER, Address, check_safe
from agyd.protocol.errors import BadInput, NotFound
from agyd.text import clip


class Outlets(NamedTuple):
    """Finds the ways out of the mesh. They are built on the mesh, and a hub comes and goes, so each is a function."""

    doors: Callable[[], Iterable[Door]]  # In the order in which they are tried.
    remote_mail: Callable[[], RemoteMail | None]
    mirror: Callable[[], Mirror | None]


class Mesh:
    """Holds the directory, the mail and the threads, and keeps them right as sessions and workers come and go."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        paths: Paths,
        settings: MeshSettings,
        workers: WorkerAccess,
        outlets: Outlets,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._remote_mail = outlets.remote_mail
        self.workers = workers
        self.agy_door = AgyDoor(paths)
        self.breaker = breaker = LoopBreaker(settings.wake_limit, settings.wake_window)
        self.directory = Directory(ledger, wakeups, tasks, workers.renamed, self._name_taken)
        self.delivery = Delivery(ledger, wakeups, self.directory, outlets.doors, workers.is_turn_ending, tasks)
        self.questions = Questions(ledger, self.delivery.mailboxes, workers)
        self.notifier = Notifier(ledger, wakeups, self.directory, self.delivery.mailboxes, self.questions)
        self.direct = DirectMessages(
            ledger, wakeups, self.directory, self.delivery, breaker, workers, self.questions, outlets.remote_mail
        )
        self.threads = Threads(
            ledger, wakeups, self.directory, self.delivery, breaker, workers, settings.knock_after, outlets.mirror
        )
        self.history = History(ledger, wakeups, self.directory)

    def recover(self) -> None:
        """Go on from where an earlier daemon left off."""
        for identity in self.directory.everyone():
            if identity.pid and identity.alive:
                self.directory.watch(identity.pid)
        for name in self.delivery.mailboxes.with_unread():
            self.delivery.schedule_delivery(name)

    def question_from(self, name: str) -> str:
        """Return what that worker has asked the user and has no answer to, or nothing."""
        return self.questions.text_from(name)

    def _name_taken(self, before: Identity, after: Identity) -> None:
        """Keep a dead session's mail and threads from another project's agent that has merely taken its name.

        A plain process has asked for the name itself, and is given no mail until it asks for that too.
        """
        is_new_worker = after.kind == "worker" and before.kind != "worker"
        if is_new_worker and self.directory.here and not self.directory.allows_workers:
            self.delivery.mailboxes.refuse_from_other_hosts(after.name, f"{REFUSED}that name has become a worker's")
        if before.reserved or after.kind == "process":
            return
        is_resumed = before.conversation is not None and before.conversation == after.conversation
        is_same_process = before.pid is not None and (before.pid, before.birth) == (after.pid, after.birth)
        is_expected = not before.listened and after.kind != "worker"  # A sender's answers wait for it to listen.
        if not (is_resumed or is_same_process or is_expected or sessions.is_one_project(before.cwd, after.cwd)):
            self._return_mail(
                after.name,
                door=f"{REFUSED}its name has gone to another project",
                event=f"{after.name} is now a session in another project, and the earlier one ended",
            )

    def worker_stopped(self, name: str) -> None:
        """End a stopped worker's mail, questions and threads, unless a person has its conversation open."""
        peer = self.directory.named(name)
        self.questions.forget(name)
        if peer is None or peer.alive or peer.stopped:
            return
        self.directory.change(peer, stopped=True)
        self._return_mail(name, door=f"{REFUSED}the worker was stopped", event=f"{name} was stopped")

    def _return_mail(self, name: str, *, door: str, event: str) -> None:
        """Close a name's unread mail with this door, take the name out of its threads, and tell the senders."""
        senders = self.delivery.mailboxes.unread_senders(name)
        self.delivery.mailboxes.mark_all_read(name, door)
        self.threads.forget(name)
        notice = f"{event} before it read all of your mail. `agyctl inbox --name {name}` shows which."
        for sender in senders:
            if sender.lower() not in (DAEMON, name.lower()) and not self.delivery.is_stopped(sender):
                self.direct.tell(sender, notice, wake=False)

    def pass_on_reply(self, worker: str, turn: int, reply: str, cwd: str) -> None:
        """Give the reply of a turn that mail started to those who want an answer, and were sent none.

        It calls nobody else, so that two workers who name each other do not answer each other for ever.
        """
        if not (reply := clip(reply, MAX_MESSAGE_BYTES)).strip():
            return
        for message in self.delivery.mailboxes.taken_by(worker, turn_door(turn)):
            if not message.thread:
                self.direct.answer_for(worker, message, reply)
            elif self.threads.is_unanswered(message, worker):
                self._post_reply(Address.of(message.thread), worker, reply, cwd)

    def _post_reply(self, thread: Address, worker: str, reply: str, cwd: str) -> None:
        if not thread.host:
            self.threads.add(thread.name, worker, reply, cwd, calls=False)
        elif thread.host in self.directory.hosts and (remote := self._remote_mail()):
            remote.forward_post(thread, worker, reply, cwd)

    async def listen(self, request: wire.Listen, call: Call) -> wire.Listening:
        caller = call.caller
        wanted, cwd = claimed_name(caller, request.name), caller.path(request.cwd or ".")
        if not cwd.is_dir():
            raise BadInput(f"{request.cwd!r} is not a folder. Check the path.")
        conversation = sessions.conversation_of(caller)
        if request.codex_thread is not None:
            conversation = Conversation(check_safe(request.codex_thread, "Codex thread id"), "codex")
        is_agy = conversation is not None and conversation.kind == "agy"
        endpoint = agentapi.endpoint_in(caller.env, conversation.id) if conversation and is_agy else None
        if conversation and conversation.id in self.directory.subagents:
            raise BadInput("a subagent is not a peer. Ask the agent that started you to listen.")
        worker = self.directory.named(caller.confined_as) or self.directory.worker_above(caller.pid)
        peer = worker or self.directory.register(wanted, conversation, sessions.owner_of(caller), str(cwd))
        if endpoint and peer.kind == "agy":
            self.agy_door.remember(peer, endpoint)
        unread = self.delivery.mailboxes.count(peer.name)
        self.delivery.schedule_delivery(peer.name)
        await self._ledger.synced()
        note = ""
        if wanted and wanted.lower() != peer.name.lower():
            why = f"Another live session is called {wanted}"
            if peer.reserved or peer.address:
                why = f"{'A worker' if peer.reserved else 'A session of another product'} keeps its name"
            note = f"{why}, so you are {peer.name}."
        return wire.Listening(peer.name, peer.kind, unread, note)

    def seen_by_hook(self, conversation: str, caller: Caller, cwd: str, *, alone_in_process: bool) -> Identity:
        """Return the identity of an interactive agy session, which is a peer from its first hook."""
        peer = self.directory.in_conversation(conversation)
        if peer is None or not (peer.alive and peer.listened):
            with self._ledger.transaction():
                peer = self.directory.register(None, Conversation(conversation, "agy"), sessions.owner_of(caller), cwd)
                if alone_in_process:
                    self.directory.take_others_offline(peer)
        self.agy_door.heard_from(peer)
        return peer

    def set_busy(self, peer: Identity, busy: bool) -> None:
        if peer.busy != busy:
            self.directory.change(peer, busy=busy)
            self.delivery.schedule_delivery(peer.name)

    async def wait(self, request: wire.Wait, call: Call) -> None:
        if call.bookmark == HANDED_OVER:  # More mail would take the place of what the client has.
            return
        name = self.directory.reader_name(call.caller, request.name)
        peer = self.directory.named(name)
        if not (name == USER or (peer and peer.listened) or self.delivery.door_to(peer) or call.caller.is_agent):
            raise NotFound(
                f"{name} has never listened, so nothing can reach it. Run `agyctl listen --name {name}` first."
            )
        self.directory.ensure(name, call.caller.cwd)
        if peer and peer.kind == "worker":
            self.direct.began_to_wait(name)
        with self.workers.blocked(name):
            await self.delivery.wait(name, call, request.timeout, request.fit)

    def peers(self) -> wire.Peers:
        peers = sorted(map(self._describe, self.directory.everyone()), key=lambda peer: not peer.alive)
        return wire.Peers(peers, self.delivery.mailboxes.count(USER))

    def _describe(self, identity: Identity) -> wire.Peer:
        waiting = self.delivery.is_waiting(identity.name)
        alive = waiting or identity.alive
        status: Literal["idle", "busy", "waiting", "offline"]
        status = "offline" if not alive else "busy" if identity.busy else "waiting" if waiting else "idle"
        unread = self.delivery.mailboxes.count(identity.name)
        pid = identity.pid if alive else None
        return wire.Peer(identity.name, identity.kind, status, alive, unread, identity.cwd, pid, identity.conversation)

    async def list_peers(self, request: wire.ListPeers, call: Call) -> wire.Peers:
        everyone = self.peers()
        here = [peer for peer in everyone.peers if (request.cwd or "").lower() in peer.cwd.lower()]
        return wire.Peers(here, everyone.unread_for_user)

    def forget_the_dead(self, registered_before: float) -> wire.Pruned:
        """Remove the names of ended sessions, but for those that have unread mail or a worker."""
        removed, kept, launchers = [], [], self.workers.launchers()
        with self._ledger.transaction():
            for identity in self.directory.everyone():
                peer = self._describe(identity)
                if peer.alive or identity.reserved or identity.registered_at >= registered_before:
                    continue
                if peer.unread:
                    kept.append(peer.name)
                elif peer.name.lower() not in launchers:
                    self.directory.remove(identity)
                    self.agy_door.forget(identity)
                    removed.append(peer.name)
        return wire.Pruned(removed, kept)

    async def prune(self, request: wire.Prune, call: Call) -> wire.Pruned:
        return await self._ledger.accept(call.id, wire.Pruned, lambda: self.forget_the_dead(float("inf")))
