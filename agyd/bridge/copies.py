"""Erases the copies of agyd's messages and posts from agent-peer's files, when the ledger is deleted."""

import contextlib
import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from agyd.bridge import lenient_json

_Record = dict[str, Any]


def erase_copies(agent_peer: Path) -> int:
    """Erase every copy in agent-peer's folder, and return how many there were. What agent-peer wrote stays."""
    inboxes = [*agent_peer.glob("inbox.jsonl"), *agent_peer.glob("inboxes/*.jsonl")]
    messages = sum(_erase_in(path, _erased_message) for path in inboxes)
    return messages + sum(_erase_in(path, _erased_post) for path in agent_peer.glob("threads/*.jsonl"))


def _erased_message(record: _Record) -> str | None:
    return "" if isinstance(raw := record.get("raw"), dict) and "agyd_id" in raw else None


def _erased_post(record: _Record) -> str | None:
    """Return a post without its text. The line stays, because agent-peer's cursors count on its number."""
    if "agyd_id" not in record:
        return None
    return json.dumps({"seq": record.get("seq"), "ts": record.get("ts"), "from": record.get("from"), "content": ""})


def _erase_in(path: Path, erased: Callable[[_Record], str | None]) -> int:
    """Overwrite lines where they stand, so that nothing is lost that agent-peer appends meanwhile."""
    count = position = 0
    with contextlib.suppress(FileNotFoundError), path.open("r+b") as file:
        for line in file:
            record = lenient_json.parse(line, _Record) if b'"agyd_id"' in line else None
            if record and (replacement := erased(record)) is not None:
                os.pwrite(file.fileno(), replacement.encode().ljust(len(line.rstrip(b"\n"))), position)
                count += 1
            position += len(line)
    return count
