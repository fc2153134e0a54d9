"""This module splits Markdown into lines, and tells code, comments, headings and checkboxes apart."""

import functools
import re
from collections.abc import Iterable, Mapping
from typing import TYPE_CHECKING, NamedTuple

if TYPE_CHECKING:
    from markdown_it import MarkdownIt
    from markdown_it.token import Token

_HEADING = re.compile(r" {0,3}(#{1,6})\s+(.*)")
_BOX = re.compile(
    r"\s*(?:(?:[-*+]|\d+[.)])\s*|(?=\[.]))\[(\s*[xX~/>!?\u2713\u2714-]?\s*)](?![(:])(\\?\*(?=\s))?\s*(.*)"
)


class Box(NamedTuple):
    """Holds one item of a checklist."""

    ticked: bool
    text: str
    is_optional: bool = False  # Kiro puts a `*` after the box.


class Line(NamedTuple):
    """Holds one line. Code and comments have no headings or boxes, whatever they look like."""

    text: str
    is_code: bool = False
    is_comment: bool = False

    def _match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        return None if self.is_code or self.is_comment else pattern.match(self.text)

    @property
    def level(self) -> int:
        """The level of its heading, or 0 if it is none."""
        return len(found[1]) if (found := self._match(_HEADING)) else 0

    @property
    def heading(self) -> str:
        return " ".join(found[2].replace("**", "").split()) if (found := self._match(_HEADING)) else ""

    @property
    def box(self) -> Box | None:
        if found := self._match(_BOX):
            return Box(found[1].strip() in ("x", "X", "\u2713", "\u2714"), found[3], bool(found[2]))
        return None

    @property
    def indent(self) -> int:
        text = self.text.expandtabs(4)
        return len(text) - len(text.lstrip())


@functools.cache
def _block_parser() -> "MarkdownIt":
    from markdown_it import MarkdownIt  # Here, since most daemons never read a plan.

    return MarkdownIt("commonmark").disable(["inline", "lheading", "reference"])


def block_tokens(text: str) -> list["Token"]:
    """Return the tokens of the text's blocks, such as headings and code fences. What is inside a line is not parsed."""
    return _block_parser().parse(text)


def opens_comment(token: "Token") -> bool:
    """Return whether the token is a block of HTML that begins with a comment."""
    return token.type == "html_block" and token.content.lstrip().startswith("<!--")


def lines_of(text: str) -> list[Line]:
    """Split a text into lines, and mark those of code fences and comments."""
    lines = [Line(each) for each in re.split(r"\r\n?|\n", text.replace("\u00a0", " "))]
    for token in block_tokens(text):
        is_comment = opens_comment(token)
        if token.map and (is_comment or token.type == "fence"):
            for at in range(*token.map):
                lines[at] = Line(lines[at].text, not is_comment, is_comment)
    return lines


def text_of(lines: Iterable[Line]) -> str:
    """Join lines, without comments, rules and the blank lines that they leave."""
    kept = [""]
    for line in lines:
        blank = not line.text.strip()
        if line.is_code or not (line.is_comment or line.text.strip() == "---" or (blank and not kept[-1])):
            kept.append(line.text.rstrip())
    return "\n".join(kept).strip("\n")


def open_boxes_note(lines: Mapping[int, Line], outcome: str) -> list[str]:
    """Return a note on the open checkboxes among these numbered lines, which are in no task, if there are any."""
    found = [
        at
        for at, line in lines.items()
        if (line.box and not line.box.ticked) or (re.match(r"\s*[>|#].*\[ ]", line.text) and not line.is_code)
    ]
    if not found:
        return []
    places = ", ".join(str(at + 1) for at in found[:20]) + (" and more" if found[20:] else "")
    return [f"Open checkboxes are in no task, on line {places}: {lines[found[0]].text.strip()[:80]}. {outcome}"]


def below_level_two(text: str) -> str:
    """Push a text's headings down to the third level, since in a plan the second begins a task."""
    lines = lines_of(text)
    top = min((line.level for line in lines if line.level), default=3)
    deeper = max(3 - top, 0)
    return "\n".join(
        "#" * min(line.level + deeper, 6) + line.text.lstrip().lstrip("#") if line.level else line.text
        for line in lines
    )
