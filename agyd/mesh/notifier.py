"""Runs the `notify` setting's command for the mail that reaches the user."""

import logging
import os

import anyio.to_thread

from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger
from agyd.mesh.delivery import mailbox_topic
from agyd.mesh.directory import Directory
from agyd.mesh.mailboxes import Mailboxes
from agyd.mesh.questions import Questions, reads_as_question
from agyd.protocol.base import DAEMON, USER, Address
from agyd.protocol.errors import StorageError
from agyd.protocol.mesh import Message
from agyd.system import programs
from agyd.system.environment import without_session
from agyd.text import clip, one_line, printable

log = logging.getLogger(__name__)

_TIMEOUT = 10
_TEXT_BYTES = 4000


class Notifier:
    """Follows the user's mailbox and runs one command at a time, so that no delivery ever waits for it."""

    def __init__(
        self, ledger: Ledger, wakeups: Wakeups, directory: Directory, mailboxes: Mailboxes, questions: Questions
    ) -> None:
        self._wakeups = wakeups
        self._directory = directory
        self._mailboxes = mailboxes
        self._questions = questions
        self._last_notified: int = ledger.value("SELECT coalesce(max(id), 0) FROM messages")
        self._failure = ""

    def problems(self) -> list[str]:
        """Return the command's last failure, until it next succeeds. Its user would take silence for good news."""
        return [f"{self._failure}. `agyctl wait` shows your mail."] if self._failure else []

    async def follow(self, command: str) -> None:
        with self._wakeups.listen(mailbox_topic(USER)) as wakeup:
            while command:
                try:
                    while message := self._mailboxes.next_after(USER, self._last_notified):
                        self._last_notified = message.id
                        if message.sender != USER:
                            await self._tell(command, message)
                except (StorageError, OSError, ValueError) as error:
                    log.warning("cannot run the `notify` command: %s", error)
                await wakeup.wait()

    async def _tell(self, command: str, message: Message) -> None:
        sender = Address.of(message.sender)
        is_notice, is_question = sender.name == DAEMON, self._questions.open_one(message.sender) == message.id
        is_question |= bool(sender.host) and reads_as_question(message.text)
        text = clip(
            printable(message.text if message.sender == DAEMON else f"{message.sender}: {message.text}"), _TEXT_BYTES
        )
        # The daemon may have been started by systemd or by an agent, where nothing says how to reach the desktop.
        person = self._directory.users_latest_call
        env = {
            **without_session({**os.environ, **(person.env if person else {})}),
            "AGYD_NOTIFY_KIND": "notice" if is_notice else "question" if is_question else "message",
            "AGYD_NOTIFY_FROM": message.sender,
            "AGYD_NOTIFY_ID": str(message.id),
        }
        done = await anyio.to_thread.run_sync(
            lambda: programs.run_blocking(["/bin/sh", "-c", command], env, _TIMEOUT, input=f"{text}\n"),
            abandon_on_cancel=True,
        )
        self._failure = ""
        if done.returncode:
            cause = one_line(done.stderr) or "it printed nothing"
            self._failure = f"the `notify` command failed with exit code {done.returncode}: {cause}"
            log.warning("%s", self._failure)
