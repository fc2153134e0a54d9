"""Copies direct messages into agent-peer's inbox files, for its `logs`, `wait` and `--await-reply`."""

import json
import time
from collections import defaultdict
from pathlib import Path

import anyio
import msgspec

from agyd.bridge import folders, lenient_json
from agyd.bridge.folders import Folders
from agyd.ledger import Ledger, Reader

_BATCH = 5000
_BATCH_CHARACTERS = 4 * 1024 * 1024
# An agent-peer listener logs what it is sent by itself.
_NEW = """
    SELECT m.id, m.at, sender, sender_cwd, m.recipient, priority, text, i.pid,
           door IS NOT NULL OR coalesce(kind, 'process') != 'process' AS taken
    FROM messages m JOIN deliveries d ON d.recipient = m.recipient AND message = m.id
    LEFT JOIN identities i ON name = m.recipient
    WHERE m.id > ? AND m.id <= ? AND kind IS NOT 'agent-peer' ORDER BY m.id
"""


class _Line(msgspec.Struct):
    """Holds one message as it goes into an inbox file."""

    id: int
    at: float
    sender: str
    sender_cwd: str
    recipient: str
    priority: str
    text: str
    pid: int | None
    taken: bool  # By one of agyd's own doors, now or later.

    def encode(self) -> bytes:
        facts = {"from": self.sender, "from_cwd": self.sender_cwd or None, "to": self.recipient, "to_pid": self.pid}
        return lenient_json.line(
            {
                **facts,
                "recipient_name": self.recipient,
                "recipient_pid": self.pid,
                "priority": self.priority,
                "type": "user",
                "content": self.text,
                "raw": {"agyd_id": self.id},
                "received_at": self.at,
                "received_iso": time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(self.at)),
            }
        )


class Inboxes:
    """Appends each new message to agent-peer's inboxes, but only if agent-peer is in use."""

    def __init__(self, ledger: Ledger, paths: Folders) -> None:
        self._ledger = ledger
        self._folders = paths
        self._folder = paths.agent_peer
        self._copied = self._latest()
        self._lock = anyio.Lock()

    def _latest(self) -> int:
        return int(self._ledger.value("SELECT coalesce(max(id), 0) FROM messages"))

    async def copy(self) -> None:
        latest = self._latest()
        async with self._lock:
            if not self._folders.is_agent_peer_in_use():
                self._copied = latest
            while self._copied < latest:
                await self._ledger.scan(lambda reader: self._copy(reader, min(latest, self._copied + _BATCH)))

    def _copy(self, reader: Reader, through: int) -> None:
        lines: list[tuple[_Line, bytes]] = []
        size = 0
        for line in reader.each(_Line, _NEW, self._copied, through):
            lines.append((line, line.encode()))
            if (size := size + len(line.text)) > _BATCH_CHARACTERS:
                through = line.id
                break
        if lines:
            _append(self._folder / "inbox.jsonl", b"".join(encoded for _, encoded in lines))
        self._copied = through
        by_name = defaultdict(list)
        for line, encoded in lines:
            by_name[line.recipient].append((line, encoded))
        for name, own in by_name.items():
            self._move_cursor(name, [line for line, _ in own])
            _append(self._folder / "inboxes" / f"{name}.jsonl", b"".join(encoded for _, encoded in own))

    def _move_cursor(self, name: str, lines: list[_Line]) -> None:
        """Keep `agent-peer wait` from repeating what a door has taken. Without a cursor it would skip the rest."""
        cursor, taken = self._folder / "cursors" / f"{name}.json", [line.at for line in lines if line.taken]
        if taken or not cursor.exists():
            folders.replace(cursor, json.dumps({"last_read_at": max(taken, default=lines[0].at - 0.001)}))


def _append(path: Path, lines: bytes) -> None:
    folders.make(path.parent)
    with path.open("ab") as file:
        file.write(lines)
