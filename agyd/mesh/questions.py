"""Records what workers have asked the user, and where each answer went."""

import re

from agyd.ledger import Ledger
from agyd.mesh.doors import turn_door
from agyd.mesh.mailboxes import Mailboxes
from agyd.mesh.worker_access import WorkerAccess
from agyd.protocol.base import USER, Address

_SHOWN_CHARACTERS = 2000
_FYI = "[fyi]"
# A mark that ends a sentence, which the one in a URL or a glob does not.
_QUESTION_MARK = re.compile(r"""\?["')\]*_]{0,3}(?:\s|$)|[\uff1f\u061f]""")


def is_fyi(text: str) -> bool:
    return text.lstrip().startswith(_FYI)


def reads_as_question(text: str) -> bool:
    return not is_fyi(text) and _QUESTION_MARK.search(text) is not None


class Questions:
    """Tracks the workers' questions to the user.

    A worker has one open question at most: its latest. Any answer closes it.
    """

    def __init__(self, ledger: Ledger, mailboxes: Mailboxes, workers: WorkerAccess) -> None:
        self._ledger = ledger
        self._mailboxes = mailboxes
        self._workers = workers

    def user_of(self, worker: str) -> str:
        """Return the name of the worker's user. That is the person on another host, if one of those launched it."""
        launcher = self._workers.launcher_of(worker) or USER
        return launcher if Address.of(launcher).name == USER else USER

    def open_one(self, asker: str) -> int | None:
        """Return the id of the message that is the worker's open question, if it has one."""
        id: int | None = self._ledger.value("SELECT message FROM questions WHERE asker = ? AND is_open", asker)
        return id

    def text_from(self, asker: str) -> str:
        sql = "SELECT CAST(substr(text, 1, ?) AS BLOB) FROM questions JOIN messages ON id = message"
        text: bytes | None = self._ledger.value(f"{sql} WHERE asker = ? AND is_open", _SHOWN_CHARACTERS, asker)
        return (text or b"").decode(errors="replace")

    def latest_answer_to(self, worker: str) -> str:
        """Return the text of the latest message to the worker that answers one of its own."""
        sql = "SELECT text FROM messages WHERE recipient = ? AND reply_to IS NOT NULL ORDER BY id DESC LIMIT 1"
        return str(self._ledger.value(sql, worker) or "")

    def sent_to_user(self, sender: str, message: int, text: str, *, awaited: bool) -> None:
        if self._workers.launcher_of(sender) is None:
            return
        is_open = awaited or reads_as_question(text)
        if is_open or not (self.open_one(sender) or is_fyi(text)):
            turn = self._workers.running_turn(sender)
            self._ledger.write("INSERT OR REPLACE INTO questions VALUES (?, ?, ?, ?)", sender, message, turn, is_open)

    def began_to_wait(self, name: str) -> None:
        """Make the worker's latest message of this turn a question.

        Whoever writes to the user and then waits has asked, however it was put.
        """
        if turn := self._workers.running_turn(name):
            self._ledger.write("UPDATE questions SET is_open = 1 WHERE asker = ? AND turn = ?", name, turn)

    def close(self, asker: str) -> None:
        self._ledger.write("DELETE FROM questions WHERE asker = ?", asker)

    def forget(self, worker: str) -> None:
        self.close(worker)
        self._ledger.write("DELETE FROM answers WHERE worker = ?", worker)

    def answered_during(self, turn: int, worker: str, answer: int) -> None:
        self._ledger.insert("answers", message=answer, worker=worker, during=turn)

    def turn_ended(self, worker: str, turn: int) -> None:
        """Queue each answer that the turn did not take as a turn of its own."""
        sql = "SELECT message FROM answers WHERE worker = ? AND during = ? ORDER BY message"
        for id in self._ledger.column(sql, worker, turn):
            answer = self._mailboxes.delivery(worker, id)
            if not answer or answer.door is not None:
                continue
            if became := self._workers.queue_answer(worker, answer.text, answer.sender):
                self._mailboxes.mark_read(worker, [id], turn_door(became))
                self._ledger.write("UPDATE answers SET became = ? WHERE message = ?", became, id)

    def latest_answered_turn(self, worker: str) -> int | None:
        """Return the turn that has the latest of the answers that were given to a running one."""
        sql = "SELECT coalesce(became, during) FROM answers WHERE worker = ? ORDER BY during DESC, message DESC LIMIT 1"
        turn: int | None = self._ledger.value(sql, worker)
        return turn

    def sequel_to(self, worker: str, turn: int) -> int | None:
        """Return the turn that an answer started, because this one ended without taking it."""
        sql = "SELECT max(became) FROM answers WHERE worker = ? AND during = ?"
        sequel: int | None = self._ledger.value(sql, worker, turn)
        return sequel
