"""These pure functions keep of a text only what a person sees on the forge's page.

An agent would obey a hidden instruction as readily as a visible one, and nobody would have approved it.
"""

import re
import unicodedata
from html.parser import HTMLParser

from markdown_it import MarkdownIt
from mdit_py_plugins.footnote import footnote_plugin

from agyd.text import backticks_around, quoted

_LONGEST = 100_000  # Characters. GitHub itself takes no more than 65,536.
_DEEPEST = 8  # Of lists and quotations that are marked.
# Variation selectors and fillers, which draw nothing although Unicode does not class them as controls.
_BLANK = re.compile("[\u034f\u115f\u1160\u17b4\u17b5\u180b-\u180f\u3164\ufe00-\ufe0f\uffa0\U000e0000-\U000e0fff]")
_HTML_COMMENT = re.compile(r"<!--.*?(-->|\Z)|<!\[CDATA\[.*?(]]>|\Z)|<[!?].*?(>|\Z)", re.DOTALL)
_TERMINAL_CODE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(\x07|\x1b\\))")
_TIMESTAMP = re.compile(r"^\d{4}-\d\d-\d\dT[\d:.]+Z ", re.MULTILINE)
_ITEM_MARK = re.compile(r"(- |^[ \d.-]*\d\. )\Z", re.MULTILINE)
_UNSHOWN = {
    "script",
    "style",
    "template",
    "noscript",
    "title",
    "iframe",
    "object",
    "svg",
    "math",
    "video",
    "audio",
    "rp",
}
_EMPTY = {"img", "br", "hr", "input", "source", "wbr", "meta", "link", "col", "area", "embed", "track", "base"}
_BLOCKS = {"p", "div", "blockquote", "table", "details", "summary", "h1", "h2", "h3", "h4", "h5", "h6", "hr"}
_MARKDOWN = MarkdownIt("commonmark").enable(["table", "strikethrough"]).use(footnote_plugin, inline=False)
_MARKDOWN.add_render_rule("footnote_anchor", lambda *_: "")
# A column's alignment would be a `style`, and whatever has one is taken to be hidden.
for _cell in ("th_open", "td_open"):
    _MARKDOWN.add_render_rule(_cell, lambda self, tokens, at, *_: f"<{tokens[at].tag}>")


def of_plain(text: str) -> str:
    """Return the text without the characters that take no room."""
    kept = (each for each in text if each in "\n\t" or unicodedata.category(each) not in ("Cc", "Cf", "Co", "Cs"))
    return _BLANK.sub("", "".join(kept))


def of_log(text: str) -> str:
    """Return a CI log without its colours and times, and without the clearing up that follows its last error."""
    text = _TIMESTAMP.sub("", of_plain(_TERMINAL_CODE.sub("", text)))
    before, mark, after = text.rpartition("##[error]")
    return (before + mark + after.partition("\n")[0] if mark else text).strip("\n")


def of_markdown(text: str) -> str:
    """Return what the rendered page shows, as simple Markdown.

    So comments, attributes, the targets of links, the descriptions of images and unused definitions are all left out.
    """
    page = _Page()
    page.feed(_HTML_COMMENT.sub("", _MARKDOWN.render(text[:_LONGEST])))  # It is not closed, so a cut tag stays unread.
    return of_plain(page.whole_text()).strip()


def _number(attribute: str, otherwise: int) -> int:
    return int(attribute) if re.fullmatch("[0-9]{1,9}", attribute) else otherwise


class _Page(HTMLParser):
    """Collects the text of rendered HTML, and keeps its paragraphs, lists and code."""

    def __init__(self) -> None:
        super().__init__()
        self.text = ""
        self._hiding: list[str] = []  # The open elements whose contents are not shown.
        self._lists: list[int | None] = []  # For each open list, the number of its next item, if it has numbers.
        self._before_quotes: list[str] = []  # The text before each open quotation. `text` has only what is inside.
        self._code: str | None = None  # The text of the open block of code.
        self._language = ""

    def whole_text(self) -> str:
        while self._before_quotes:
            self._end_quote()
        if self._hiding:
            self._break("\n\n")
            self.text += f"(The rest is left out, since it follows an unclosed `<{self._hiding[0][:20]}>`.)"
        return self.text

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        given = {name: value or "" for name, value in attrs}
        is_hidden = tag in _UNSHOWN or "hidden" in given or "style" in given or tag in self._hiding
        if is_hidden and tag not in _EMPTY:
            self._hiding.append(tag)
        elif self._hiding:
            return
        elif tag == "pre":
            self._code, self._language = "", ""
        elif self._code is not None:
            self._language = "suggestion" if given.get("class") == "language-suggestion" else self._language
        elif tag == "li":
            self._begin_item(given.get("value", ""))
        elif tag == "blockquote" and len(self._before_quotes) < _DEEPEST:
            self._before_quotes.append(self.text)
            self.text = ""
        else:
            self._mark(tag)
            if tag in ("ul", "ol"):
                self._lists.append(_number(given.get("start", ""), 1) if tag == "ol" else None)

    def handle_endtag(self, tag: str) -> None:
        if self._hiding:
            if tag == self._hiding[-1]:
                self._hiding.pop()
        elif tag == "pre" and self._code is not None:
            fence = backticks_around(self._code, 3)
            self._break("\n\n")
            self.text += f"{fence}{self._language}\n{self._code.rstrip()}\n{fence}\n\n"
            self._code = None
        elif tag == "blockquote" and self._before_quotes:
            self._end_quote()
        elif self._code is None:
            if tag in ("ul", "ol") and self._lists:
                self._lists.pop()
            self._mark(tag)

    def handle_data(self, data: str) -> None:
        if self._hiding:
            return
        if self._code is not None:
            self._code += data
        else:
            self.text += data.lstrip("\n") if self._is_after_mark() or self.text.endswith(("\n", "| ")) else data

    def _begin_item(self, value: str) -> None:
        """Write a list item's bullet, or the number that the page shows for it."""
        self._break("\n")
        self.text += "".join("  " if each is None else "   " for each in self._lists[:-1][:_DEEPEST])
        if not self._lists or (number := self._lists[-1]) is None:
            self.text += "- "
        else:
            number = _number(value, number)
            self.text += f"{number}. "
            self._lists[-1] = number + 1

    def _is_after_mark(self) -> bool:
        return _ITEM_MARK.search(self.text[-40:]) is not None

    def _end_quote(self) -> None:
        """Mark what somebody has quoted, since those are not their own words."""
        self.text = f"{self._before_quotes.pop().rstrip()}\n\n{quoted(of_plain(self.text).strip())}\n\n"

    def _mark(self, tag: str) -> None:
        """Write what stands at either end of an element."""
        if tag in _BLOCKS or (tag in ("ul", "ol") and not self._lists):
            self._break("\n\n")
        elif tag in ("br", "tr"):
            self._break("\n")
        elif tag in ("td", "th") and not self.text.endswith("| "):
            self.text += "| " if self.text.endswith("\n") else " | "
        else:
            self.text += {"code": "`", "s": "~~", "del": "~~"}.get(tag, "")

    def _break(self, gap: str) -> None:
        if not (self._is_after_mark() or self.text.endswith(gap)):
            self.text = self.text.rstrip() + gap
