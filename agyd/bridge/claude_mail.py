"""Follows a message from Claude Code's socket until that session's transcript shows it.

The socket only puts a message in a queue in Claude Code's memory, so the message stays unread here meanwhile. It is
sent again only when it is known to be missing: Claude Code has reported the drop, or the transcript lacks it although
the session has ended or has emptied its queue.
"""

import logging
import time
from pathlib import Path

import anyio
import anyio.abc
import msgspec

from agyd.bridge import claude
from agyd.bridge.claude_transcripts import Transcript
from agyd.bridge.foreign_peers import ForeignPeers
from agyd.bridge.rate_limiter import ALL_REPORTED
from agyd.bridge.registry import Record
from agyd.core.folder_watch import notify_on_change
from agyd.core.threads import in_thread
from agyd.core.wakeups import Wakeup, Wakeups
from agyd.ledger import Ledger
from agyd.mesh.directory import Identity
from agyd.mesh.doors import HELD, REFUSED
from agyd.mesh.mailboxes import SOCKET, Written
from agyd.mesh.service import Mesh
from agyd.protocol.base import DAEMON, is_safe_name
from agyd.protocol.mesh import Message
from agyd.system import os_api

log = logging.getLogger(__name__)

WRITTEN = "written"  # The wake-up topic for a reason to look at the transcripts again.

_MOST_LOSSES = 2  # After that many, a message that goes missing is given up.
_ENDED = "its session ended before reading it"


class _Write(msgspec.Struct, frozen=True):
    """Records to which process and session a message was written, and when."""

    pid: int
    birth: str | None
    session: str
    cwd: str
    at: float

    @staticmethod
    def of(written: Written) -> "_Write":
        return msgspec.json.decode(written.written_to, type=_Write)


class ClaudeMail:
    """Decides, for each message that was written to Claude Code, whether it has been read or must be sent again."""

    def __init__(
        self,
        ledger: Ledger,
        wakeups: Wakeups,
        mesh: Mesh,
        foreign_peers: ForeignPeers,
        projects: Path,
        tasks: anyio.abc.TaskGroup,
    ) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._mesh = mesh
        self._mailboxes = mesh.delivery.mailboxes
        self._foreign_peers = foreign_peers
        self._projects = projects
        self._tasks = tasks
        self._transcripts: dict[str, Transcript] = {}  # By session.
        self._watched: set[str] = set()
        self._watching = anyio.CancelScope()

    def wrote(self, message: Message, peer: Identity, record: Record) -> None:
        write = _Write(peer.pid or 0, peer.birth, record.session_id or "", record.cwd or "", time.time())
        self._mailboxes.mark_written(peer.name, message.id, msgspec.json.encode(write).decode())
        self._wakeups.notify(WRITTEN)

    def is_left_over(self, peer: Identity) -> bool:
        """Return whether mail for this peer was written to a session that has ended, and is yet to be looked for."""
        writes = (_Write.of(each) for each in self._mailboxes.written() if each.recipient.lower() == peer.name.lower())
        return any(write.pid != peer.pid and not os_api.is_alive(write.pid, write.birth) for write in writes)

    def dropped(self, message: Message, recipient: str, *, ended: bool) -> None:
        """Queue a message again that Claude Code says it has dropped, for want of room or because it was quitting."""
        if not (self._mailboxes.door_of(recipient, message.id) or "").startswith((SOCKET, HELD)):
            return
        if ended:
            self._queue_again(message, recipient)
        else:
            log.info("Message %d to %s is queued again: Claude Code had no room for it.", message.id, recipient)
            self._mailboxes.queue_again(recipient, message.id, was_lost=False)
        self._mesh.delivery.schedule_delivery(recipient)

    async def check(self) -> None:
        """Look for each written message in its session's transcript, and watch the transcripts that lack one."""
        outstanding = self._mailboxes.written()
        # Each session is looked at before its transcript, which by then holds all that the session had done.
        records = {each.written_to: self._live_record(each) for each in outstanding}
        ended = {each.written_to for each in outstanding if self._has_ended(each)}
        transcripts = {each.written_to: self._transcripts_of(each, records[each.written_to]) for each in outstanding}
        in_use = {transcript for each in transcripts.values() for transcript in each}
        for transcript in in_use:
            await in_thread(transcript.read_on)
        for each in self._mailboxes.written():
            if (key := each.written_to) in transcripts:
                self._settle(each, transcripts[key], records[key], has_ended=key in ended)
        self._watch({str(each.path.parent) for each in in_use} if self._mailboxes.written() else set())
        live = {entry.record.session_id for entry in self._foreign_peers.live.values()}
        self._transcripts = {id: each for id, each in self._transcripts.items() if id in live or each in in_use}

    def _has_ended(self, written: Written) -> bool:
        write = _Write.of(written)
        return not os_api.is_alive(write.pid, write.birth)

    def _live_record(self, written: Written) -> Record | None:
        records = (entry.record for entry in self._foreign_peers.live.values())
        return next((record for record in records if record.pid == _Write.of(written).pid), None)

    def _transcripts_of(self, written: Written, record: Record | None) -> list[Transcript]:
        """Return the transcripts that may show the message. After `/clear`, the same process writes a new one."""
        write = _Write.of(written)
        sessions = [each for each in (write.session, record and record.session_id) if each and is_safe_name(each)]
        return [self._transcripts.setdefault(id, Transcript(self._projects, id, write.cwd)) for id in sessions]

    def _settle(
        self, written: Written, transcripts: list[Transcript], record: Record | None, *, has_ended: bool
    ) -> None:
        name = written.recipient
        if (message := self._mailboxes.delivery(name, written.message)) is None:
            return
        is_held = (written.door or "").startswith(HELD)
        if any(claude.wire_id(message) in each.read_ids for each in transcripts):
            self._mailboxes.mark_read(
                name, [message.id], written.door if written.door and not is_held else "transcript"
            )
        elif not has_ended and (is_held or not _has_emptied_its_queue(record, _Write.of(written))):
            return
        elif any(each.hides_ids for each in transcripts) or not (has_ended or any(each.exists for each in transcripts)):
            self._mailboxes.mark_read(name, [message.id], SOCKET)  # This session leaves no proof either way.
        elif written.losses >= _MOST_LOSSES:
            self._give_up(message, name)
        elif has_ended:
            self._queue_again(message, name)
        else:
            self._foreign_peers.limiter_of(name).drops[message.id] += 1
            self._mailboxes.queue_again(name, message.id, was_lost=True)
        self._mesh.delivery.schedule_delivery(name)

    def _queue_again(self, message: Message, name: str) -> None:
        with self._ledger.transaction():
            self._mailboxes.queue_again(name, message.id, was_lost=True)
            self._tell_sender(message, name, f"queued again: {_ENDED}. It gets it when it is back.")

    def _give_up(self, message: Message, name: str) -> None:
        door = f"{REFUSED}Claude Code was given it {_MOST_LOSSES + 1} times, and never read it."
        with self._ledger.transaction():
            self._mailboxes.mark_read(name, [message.id], door)
            self._tell_sender(message, name, door)

    def _tell_sender(self, message: Message, name: str, fate: str) -> None:
        notice = claude.notice(message, name, fate)
        log.info("%s", notice)
        if message.sender != DAEMON:
            self._mesh.direct.tell(message.sender, notice)

    def _watch(self, folders: set[str]) -> None:
        if folders != self._watched:
            self._watching.cancel()
            self._watched, self._watching = folders, anyio.CancelScope()
            if folders:
                self._tasks.start_soon(self._pass_on_changes, sorted(folders), self._watching)

    async def _pass_on_changes(self, folders: list[str], scope: anyio.CancelScope) -> None:
        changed = Wakeup()
        with scope:
            async with anyio.create_task_group() as tasks:
                tasks.start_soon(notify_on_change, folders, changed)
                while True:
                    await changed.wait(ALL_REPORTED)  # A session that stays idle is news too.
                    self._wakeups.notify(WRITTEN)


def _has_emptied_its_queue(record: Record | None, write: _Write) -> bool:
    """Return whether the session has finished a turn since the write, and has had time to report any drop."""
    if record is None or record.status != "idle":
        return False
    return write.at < (record.status_updated_at or 0) / 1000 < time.time() - ALL_REPORTED
