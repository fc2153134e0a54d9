"""This module holds and prints the lines in which an install, an uninstall or a check reports."""

from collections.abc import Sequence
from typing import Literal

import msgspec

from agyd.text import printable

Level = Literal["ok", "note", "problem", "pending", "done", "kept", "held", "broken", "unshown"]


class Line(msgspec.Struct, frozen=True):
    level: Level
    topic: str
    text: str
    fix: str = ""


def needs_attention(lines: Sequence[Line]) -> bool:
    return any(line.level in ("problem", "pending", "broken") for line in lines)


def render(lines: Sequence[Line]) -> str:
    rows = []
    for line in lines:
        level = "ok" if line.level == "held" else line.level  # An assumption that held.
        rows.append(f"{level:<8}{line.topic:<10}{line.text}")
        if line.fix:
            rows.append(f"{'':<18}{line.fix}")
    return printable("\n".join(rows))
