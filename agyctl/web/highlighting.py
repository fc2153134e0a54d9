"""Colours lines of code, and marks the words in which a changed line differs from the one that it replaces."""

import functools
import itertools
import re
from collections.abc import Sequence

from markupsafe import Markup
from pygments.lexer import Lexer
from pygments.lexers import find_lexer_class_for_filename
from pygments.token import Token

from agyd.text import printable

Styled = list[tuple[str, str]]  # The pieces of one line, each as its CSS class and its text.

_LONGEST_LEXED = 500  # Some lexers take quadratic time over a line.
_LONGEST_SHOWN = 5000
_WORD = re.compile(r"\w+|.")
_STYLES = {
    Token.Comment: "remark",
    Token.String.Doc: "remark",
    Token.String: "string",
    Token.Number: "number",
    Token.Keyword: "keyword",
    Token.Operator.Word: "keyword",
    Token.Name.Builtin: "number",
    Token.Name.Attribute: "number",
    Token.Name.Class: "name",
    Token.Name.Function: "name",
    Token.Name.Decorator: "name",
    Token.Name.Tag: "name",
    Token.Generic.Heading: "name",
    Token.Generic.Subheading: "name",
}


@functools.lru_cache(256)
def lexer_for(file_name: str) -> Lexer | None:
    found = find_lexer_class_for_filename(file_name)
    return found() if found else None


def styled(lines: Sequence[str], lexer: Lexer | None) -> list[Styled]:
    """Split each line into coloured pieces. Together they are always the line's text, whatever a lexer makes of it."""
    texts = list(map(_legible, lines))
    source = "".join(f"{text if len(text) <= _LONGEST_LEXED else ''}\n" for text in texts)
    lexed: list[Styled] = [[]]
    tokens = lexer.get_tokens_unprocessed(source) if lexer else ()
    for style, run in itertools.groupby(tokens, lambda token: _style_of(token[1])):
        first, *rest = "".join(token[2] for token in run).split("\n")
        lexed[-1].append((style, first))
        lexed += [[(style, each)] for each in rest]
    pairs = zip(texts, itertools.chain(lexed, itertools.repeat([])), strict=False)
    return [pieces if _text_of(pieces) == text else [("", text)] for text, pieces in pairs]


def html_of(line: Styled, counterpart: Styled | None = None) -> Markup:
    """Return a line's HTML. If it is much like its counterpart, what differs is marked."""
    text = _text_of(line)
    start, stop = _difference(text, _text_of(counterpart)) if counterpart else (0, 0)
    if start == stop:
        return _spans(line, 0, len(text))
    parts = _spans(line, 0, start), _spans(line, start, stop), _spans(line, stop, len(text))
    return Markup("{}<mark>{}</mark>{}").format(*parts)


def _difference(text: str, other: str) -> tuple[int, int]:
    """Return where the words that differ start and stop, or nowhere if that is most of both lines."""
    ours, theirs = _WORD.findall(text), _WORD.findall(other)
    before = _common_start(ours, theirs)
    after = _common_start(ours[len(before) :][::-1], theirs[len(before) :][::-1])
    start, tail = sum(map(len, before)), sum(map(len, after))
    shared = len(text[:start].lstrip()) + tail
    return (start, len(text) - tail) if 3 * shared >= min(len(text.strip()), len(other.strip())) else (0, 0)


def _common_start(ours: list[str], theirs: list[str]) -> list[str]:
    return [word for word, _ in itertools.takewhile(lambda pair: pair[0] == pair[1], zip(ours, theirs, strict=False))]


def _spans(line: Styled, start: int, stop: int) -> Markup:
    parts, at = [], 0
    for style, text in line:
        if part := text[max(start - at, 0) : max(stop - at, 0)]:
            parts.append(Markup('<span class="{}">{}</span>').format(style, part) if style else part)
        at += len(text)
    return Markup().join(parts)


def _text_of(line: Styled) -> str:
    return "".join(text for _, text in line)


def _legible(line: str) -> str:
    rest = len(line) - _LONGEST_SHOWN
    return printable(f"{line[:_LONGEST_SHOWN]}… and {rest:,} more characters" if rest > 0 else line)


@functools.cache
def _style_of(kind: tuple[str, ...]) -> str:
    return next((style for family, style in _STYLES.items() if kind[: len(family)] == family), "")
