"""This module lists the conversations on this machine, newest first."""

from datetime import UTC, datetime
from pathlib import Path

import msgspec

from agyctl.transcript.options import DEFAULT_LISTED
from agyd.agents.agy.transcript import store
from agyd.agents.agy.transcript.log import open_log
from agyd.protocol.errors import BadInput
from agyd.text import one_line


class Conversation(msgspec.Struct):
    id: str
    product: str
    title: str
    workspaces: list[str]
    modified: datetime
    size: int
    path: str


class Listing(msgspec.Struct):
    conversations: list[Conversation]
    more: bool


def list_conversations(home: Path, containing: str | None = None, limit: int = DEFAULT_LISTED) -> Listing:
    """Return the newest conversations whose id, title or workspace has `containing` in it, in any letter case."""
    summaries = store.summaries(home)
    wanted = (containing or "").casefold()
    found: list[Conversation] = []
    for log in sorted(store.stored(home), key=lambda log: log.modified, reverse=True):
        title, workspaces = summaries.get(log.id, ("", []))
        title = one_line(title or _opening_words(log.path))
        if any(wanted in text.casefold() for text in (log.id, title, *workspaces)):
            if len(found) >= limit:
                return Listing(found, more=True)
            modified = datetime.fromtimestamp(int(log.modified), UTC)
            found.append(Conversation(log.id, log.product, title, workspaces, modified, log.size, str(log.path)))
    return Listing(found, more=False)


def _opening_words(path: Path) -> str:
    try:
        with open_log(path) as log:
            return next((step.text for step in log.head() if step.role in ("user", "subagent")), "")
    except BadInput:
        return "(unreadable)"
