"""This module finds where Antigravity's command line, app and IDE keep their conversations."""

import os
import re
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote

from agyd.agents.agy.transcript.records import FULL_NAME, SHORT_NAME

DATA_FOLDERS = {"cli": "antigravity-cli", "app": "antigravity", "ide": "antigravity-ide"}

_LOGS = Path(".system_generated", "logs")
# A UUID. A subagent's has no dashes.
_ID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


class Stored(NamedTuple):
    id: str
    product: str
    path: Path
    modified: float
    size: int


class Summary(NamedTuple):
    title: str
    workspaces: list[str]


def is_conversation_id(text: str) -> bool:
    return _ID.fullmatch(text) is not None


def conversation_id_of(path: Path) -> str | None:
    """Return a log's conversation, which only its place names."""
    return path.parents[2].name if path.parent.parts[-2:] == _LOGS.parts else None


def log_at(path: Path) -> Path | None:
    """Return the fullest log in a conversation's folder, in one of its folders of logs, or at a file's path."""
    if os.path.isfile(path):
        return _log_in(path.parent) if path.name == SHORT_NAME else path
    return _log_in(path / _LOGS) or _log_in(path / _LOGS.name) or _log_in(path)


def _log_in(folder: Path) -> Path | None:
    logs = [folder / name for name in (FULL_NAME, SHORT_NAME) if os.path.isfile(folder / name)]
    return min(logs, key=lambda log: log.stat().st_size == 0, default=None)


def log_of(conversation: str, home: Path) -> Path | None:
    """Return the conversation's log, or the latest written if several products hold a copy."""
    folders = (_data_folder(product, home) / "brain" / conversation / _LOGS for product in DATA_FOLDERS)
    return max(filter(None, map(_log_in, folders)), key=os.path.getmtime, default=None)


def stored(home: Path) -> Iterator[Stored]:
    for product in DATA_FOLDERS:
        for folder in (_data_folder(product, home) / "brain").glob("*"):
            if log := _log_in(folder / _LOGS):
                status = log.stat()
                yield Stored(folder.name, product, log, status.st_mtime, status.st_size)


def summaries(home: Path) -> dict[str, Summary]:
    """Return titles and workspaces by conversation id, as far as agy's own index can be read just now."""
    import sqlite3

    found = {}
    for product in DATA_FOLDERS:
        index = (_data_folder(product, home) / "conversation_summaries.db").absolute()
        try:
            with closing(sqlite3.connect(f"{index.as_uri()}?mode=ro", uri=True, timeout=0.2)) as database:
                rows = database.execute(
                    "SELECT conversation_id, title, workspace_uris FROM conversation_summaries"
                ).fetchall()
        except sqlite3.Error:
            continue
        for conversation, title, uris in rows:
            workspaces = [unquote(path) for path in re.findall(r"file://([^\"',\s]+)", str(uris))]
            found[conversation] = Summary(str(title or ""), workspaces)
    return found


def _data_folder(product: str, home: Path) -> Path:
    return home / ".gemini" / DATA_FOLDERS[product]
