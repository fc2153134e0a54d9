"""This module formats one step as Markdown.

Its words are quoted or fenced, so that they cannot pass for another step.
"""

import re
import sys
from typing import NamedTuple

from agyd.agents.agy.transcript.steps import CAPTIONS, TOLD_BY_ROLE, Call, Step
from agyd.text import backticks_around, one_line, plural, printable


class Limits(NamedTuple):
    """Bounds each part of a page, in characters. `arguments` instead counts the arguments of all of a step's calls."""

    message: int
    output: int
    thinking: int
    argument: int
    arguments: int
    page: int


COMPACT = Limits(message=2_000, output=300, thinking=1_000, argument=160, arguments=24, page=12_000)
FULL = Limits(message=6_000, output=3_000, thinking=4_000, argument=1_000, arguments=40, page=48_000)
UNCUT = Limits(*[sys.maxsize] * len(Limits._fields))

_BASE64 = re.compile(r"[A-Za-z0-9+/]{200,}={0,2}")


def heading(step: Step) -> str:
    words = [f"Step {step.index}", step.role]
    if step.type not in TOLD_BY_ROLE:
        words.append(step.tool or step.type)
    if step.sender:
        words.append(f"from {step.sender}")
    if step.exit_code is not None:
        words.append(f"exit {step.exit_code}")
    elif step.failed:
        words.append("failed")
    if step.status not in (None, "DONE", "ERROR"):
        words.append("in the background" if step.status == "RUNNING" else step.status)
    return " · ".join(one_line(word, 80) for word in words)


def code(text: str) -> str:
    """Return the text as an inline code span, whatever backticks it holds."""
    ticks = backticks_around(text, 1)
    padding = " " if "`" in text else ""
    return f"{ticks}{padding}{printable(text)}{padding}{ticks}".replace("\n", "\\n")


def _fenced(text: str) -> str:
    fence = backticks_around(text, 3)
    return f"{fence}\n{text}\n{fence}"


def _quoted(text: str) -> str:
    return "\n".join(f"> {line}" if line else ">" for line in text.split("\n"))


class Block:
    """Formats one step within `limits`. `text` is the Markdown, and `cut` tells whether anything was left out."""

    def __init__(self, step: Step, limits: Limits, show_calls: bool = True) -> None:
        self.cut = False
        self._limits = limits
        parts = [f"### {heading(step)}" + (f" · {one_line(step.time, 40)}" if step.time else "")]
        if step.thinking.strip():
            parts.append("Thinking:\n" + _quoted(self._fit(step.thinking, limits.thinking)))
        if step.text.strip():
            limit = limits.message if step.role in ("user", "assistant", "subagent") else limits.output
            frame = _fenced if step.role == "tool" else _quoted
            parts.append(frame(self._fit(step.text, limit)))
        if step.calls and show_calls:
            parts.append(self._calls(step.calls))
        elif step.calls:
            parts.append("Calls " + one_line(", ".join(call.name for call in step.calls)) + ".")
        if step.shortened:
            fields = one_line(" and ".join(step.shortened))
            parts.append(f"agy shortened the {fields} in this file; transcript_full.jsonl has the rest.")
        self.text = "\n\n".join(parts)

    def _fit(self, text: str, limit: int) -> str:
        """Shorten a text to its two ends, since a command's verdict is as often last as first."""
        text = printable(text).strip("\n")
        if self._limits is UNCUT:
            return text
        text, blobs = _BASE64.subn(lambda blob: f"[{len(blob[0]):,} characters cut]", text)
        self.cut |= bool(blobs)
        if len(text) <= limit:
            return text
        self.cut = True
        head, tail = text[: limit * 2 // 3], text[-(limit // 3) :]
        return f"{head} [{len(text) - len(head) - len(tail):,} characters cut] {tail}"

    def _calls(self, calls: tuple[Call, ...]) -> str:
        lines: list[str] = []
        room = self._limits.arguments
        for done, call in enumerate(calls):
            if room <= 0:
                self.cut = True
                lines.append(f"- [{plural(len(calls) - done, 'call')} cut]")
                break
            args = [pair for pair in call.flat_args() if self._limits is UNCUT or pair[0] not in CAPTIONS]
            shown = [self._argument(key, value) for key, value in args[:room]]
            if len(args) > room:
                self.cut = True
                shown.append(f"[{plural(len(args) - room, 'argument')} cut]")
            room -= len(args) or 1
            separator = "\n\n" if self._limits is UNCUT else " "
            lines.append(separator.join([f"- **{one_line(call.name, 80)}**", *shown]))
        return ("\n\n" if self._limits is UNCUT else "\n").join(lines)

    def _argument(self, key: str, value: str) -> str:
        name, text = one_line(key, 80), self._fit(value, self._limits.argument)
        if self._limits is UNCUT and "\n" in text:
            return f"{name}:\n{_fenced(text)}"
        return f"{name}: {code(text) if text else '(empty)'}"
