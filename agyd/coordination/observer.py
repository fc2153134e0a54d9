"""This module shows the mesh each change in a worker: it is a peer, and its launcher hears of its turns."""

import time
from collections.abc import Callable

from agyd.coordination import notices
from agyd.coordination.board_secrets import mail_without_secrets, without_secrets
from agyd.core import message_text
from agyd.mesh.doors import turn_door
from agyd.mesh.service import Mesh
from agyd.protocol.errors import Conflict
from agyd.protocol.mesh import Kind, Message
from agyd.system import os_api
from agyd.workers.context import Ending
from agyd.workers.records import WorkerRow

# Once a person has the conversation.
_KIND_OF_SESSION: dict[str, Kind] = {"agy": "agy", "claude": "claude", "codex": "codex"}


class MeshObserver:
    """Implements the workers' `Observer`. It keeps the mesh in step, and passes each change to `on_change`."""

    def __init__(self, mesh: Mesh, on_change: Callable[[WorkerRow], None]) -> None:
        self._mesh = mesh
        self._on_change = on_change

    def check_free(self, name: str, conversation: str | None) -> None:
        if conversation and (holder := self._mesh.directory.in_conversation(conversation)) and holder.alive:
            raise Conflict(
                f"that conversation is open in {holder.kind} (pid {holder.pid}). Exit that {holder.kind} first."
            )
        if (holder := self._mesh.directory.named(name)) and holder.alive:
            raise Conflict(f"the name {holder.name} is taken by a live session. Choose another.")

    def worker_changed(self, worker: WorkerRow, keeper: os_api.Process | None, busy: bool) -> None:
        self._on_change(worker)
        directory = self._mesh.directory
        known = directory.named(worker.name)
        headless = worker.state in ("active", "stopping")
        if known and known.kind != "worker" and not headless:
            directory.change(known, reserved=worker.state != "stopped")  # A person may have it open.
        else:
            directory.put(
                worker.name,
                keeper if headless else None,
                wanted=worker.name,
                kind="worker" if headless else _KIND_OF_SESSION.get(worker.agent, "process"),
                cwd=worker.setup.cwd,
                conversation=worker.conversation,
                busy=busy and headless,
                listened=True,
                reserved=worker.state != "stopped",
                registered_at=time.time(),
            )
        if worker.state == "stopped":
            self._mesh.worker_stopped(worker.name)
        self._mesh.delivery.schedule_delivery(worker.name)

    def question_of(self, worker: WorkerRow) -> str:
        return self._mesh.question_from(worker.name)

    def mail_taken(self, worker: WorkerRow, since: float) -> list[Message]:
        latest = self._mesh.delivery.mailboxes.taken_in_mid_turn(worker.name, since)
        return message_text.those_that_fit(latest, message_text.ROOM)[::-1]

    def turn_ended(self, worker: WorkerRow, ending: Ending) -> None:
        if ending.turn.origin == "mail" and not ending.began:
            self._mesh.delivery.mailboxes.give_back(worker.name, turn_door(ending.turn.id))
        if ending.turn.origin == "mail" and ending.turn.ok:
            reply = mail_without_secrets(ending.turn.reply, worker)
            self._mesh.pass_on_reply(worker.name, ending.turn.id, reply, worker.setup.cwd)
        for name in notices.who_hears_of(worker, ending):
            self._mesh.direct.tell(name, notices.turn_ended(worker, without_secrets(ending.turn, [worker])))
        self._mesh.questions.turn_ended(worker.name, ending.turn.id)
        self._mesh.delivery.schedule_delivery(worker.name)
