"""This module describes the transcript that a result came from."""

import os

import msgspec

from agyd.agents.agy.transcript.log import Log
from agyd.agents.agy.transcript.outline import Outline, Skipped
from agyd.agents.agy.transcript.store import conversation_id_of


class Source(msgspec.Struct):
    path: str
    conversation: str | None
    size: int
    last_step: int | None
    # The totals are None when only the end of the file had to be read.
    steps: int | None
    turns: int | None
    skipped: Skipped


def source_of(log: Log, outline: Outline) -> Source:
    return Source(
        path=os.fsencode(log.path).decode(errors="replace"),
        conversation=conversation_id_of(log.path),
        size=log.size,
        last_step=outline.indices[-1] if outline.indices else None,
        steps=len(outline.indices) if outline.whole else None,
        turns=outline.turns if outline.whole else None,
        skipped=outline.skipped,
    )
