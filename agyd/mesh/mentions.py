"""Decides whom a thread's post calls, and so to whom it is pushed. It does no I/O."""

import functools
import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import msgspec

from agyd.core.message_text import STOP

# Each begins with a literal, which the engine finds many times faster.
_FENCE = re.compile(r"```+|~~~+")
_TICKS = re.compile(r"``*")
_MENTION = re.compile(r"@(?<![\w.+@/-]@)([A-Za-z0-9_.-]{1,70}+(?:@[\w-]{1,32}+(?!\.\w))?)(?![\w@]|/[\w@.*-])", re.ASCII)
MAX_NAMED = 200


class Mentions(NamedTuple):
    names: frozenset[str]  # In lower case.
    everyone: bool

    def include(self, name: str) -> bool:
        return self.everyone or name.lower() in self.names


class Member(msgspec.Struct, frozen=True):
    name: str
    cursor: int = 0
    active: bool = False  # Whether it is reading the thread, and has not only peeked or left.
    follows: bool = False
    seen_at: float = 0  # When its reader was last there.


@functools.lru_cache(4)  # The mirror and every reader ask about the same post.
def mentions_in(text: str) -> Mentions:
    prose = " ".join(piece for block in _outside_fences(text) for piece in _outside_spans(block))
    tokens = list(dict.fromkeys(token.lower() for token in _MENTION.findall(prose)))[:MAX_NAMED]
    names = frozenset(name for token in tokens for name in (token, token.rstrip(".-")))
    return Mentions(names, "all" in names or STOP in prose)


def _outside_fences(text: str) -> Iterator[str]:
    """Yield the text outside code fences. A fence that is never closed runs to the end."""
    start, opened = 0, ""
    for fence in _FENCE.finditer(text):
        if not opened:
            yield text[start : fence.start()]
            opened = fence[0]
        elif fence[0].startswith(opened):
            start, opened = fence.end(), ""
    if not opened:
        yield text[start:]


def _outside_spans(text: str) -> Iterator[str]:
    """Yield the text outside inline code. Inline code lies between two runs of backticks of one length."""
    runs = list(_TICKS.finditer(text))
    last_of_length = {len(run[0]): run.start() for run in runs}
    start, opened = 0, ""
    for run in runs:
        if run[0] == opened:
            start, opened = run.end(), ""
        elif not opened and run.start() < last_of_length[len(run[0])]:
            yield text[start : run.start()]
            opened = run[0]
    yield text[start:]


def pushes(
    mentions: Mentions, sender: str, members: Iterable[Member], now: float, knock_after: float
) -> dict[str, float]:
    """Return to whom the post is pushed, and from when. An active member's reader first gets time to come back."""
    found = dict.fromkeys(mentions.names, 0.0)
    for member in members:
        if mentions.include(member.name) or (member.follows and not member.active):
            knock_at = member.seen_at + knock_after
            found[member.name.lower()] = knock_at if member.active and knock_at > now else 0
    found.pop(sender.lower(), None)
    return found
