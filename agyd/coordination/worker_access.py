"""This module gives the mesh the little that it needs from the workers."""

import contextlib
from collections.abc import Callable

from agyd.coordination.board_secrets import mail_without_secrets
from agyd.protocol.errors import Conflict
from agyd.workers.service import Workers


class WorkersOnMesh:
    """Implements the mesh's `WorkerAccess`. The workers are built after the mesh, so a function finds them."""

    def __init__(self, workers: Callable[[], Workers]) -> None:
        self._workers = workers

    def launcher_of(self, name: str) -> str | None:
        return self._workers().records.launcher_of(name)

    def launchers(self) -> set[str]:
        return {worker.launcher.lower() for worker in self._workers().records.workers()}

    def depth_of(self, name: str) -> int:
        worker = self._workers().records.named(name)
        return worker.depth if worker else 0

    def running_turn(self, name: str) -> int | None:
        worker = self._workers().records.named(name)
        return self._workers().records.running_turn(worker.id) if worker else None

    def is_turn_ending(self, name: str) -> bool:
        turn = self.running_turn(name)
        return turn is not None and self._workers().records.cancel_of(turn) is not None

    def reply_to_mail(self, turn: int) -> str:
        records = self._workers().records
        found = records.turn(turn)
        is_reply = found.origin == "mail" and found.ok
        return mail_without_secrets(found.reply, records.worker_of(found)) if is_reply else ""

    def blocked(self, name: str) -> contextlib.AbstractContextManager[None]:
        return self._workers().queries.lending_a_place(name)

    def queue_answer(self, name: str, text: str, sender: str) -> int | None:
        worker = self._workers().records.named(name)
        if worker and worker.state == "active":
            with contextlib.suppress(Conflict):  # Its queue is full, so the answer stays in its mail.
                return self._workers().queue_mail(worker, text, sender, urgent=False)
        return None

    def interrupt(self, name: str, by: str) -> None:
        if worker := self._workers().records.named(name):
            self._workers().end_running_turn(worker, by)

    def renamed(self, old: str, new: str) -> None:
        self._workers().rename_session(old, new)
