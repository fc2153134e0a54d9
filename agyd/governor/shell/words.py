"""This module expands words as bash does: quotes, variables, `~`, braces and globs."""

import math
import os
import re
from collections.abc import Callable, Iterator, Mapping
from itertools import islice

from tree_sitter import Node

from agyd.governor.files import Files
from agyd.governor.shell.command import UNKNOWN, glob_matches, resolve

MOST_WORDS = 200
_MOST_BRACES = 8
_EXPANDS = ("expansion", "substitution")  # The ends of the names of the nodes that make new text.

# A quoted character that would otherwise be special travels as a private-use one until expansion is over.
_QUOTE = {ord(character): 0x10FF00 + ord(character) for character in "*?[]{},~ \t\n"}
_UNQUOTE = {hidden: shown for shown, hidden in _QUOTE.items()}
_EMPTY = "\U0010ff00"  # Keeps "" a word.
_BRACES = re.compile(r"\{([^{},]*,[^{}]*)\}|\{(\d{1,9})\.\.(\d{1,9})\}")
_VARIABLE = re.compile(r"\$(\w+|[@*])|\$\{(\w+|[@*])(?:\[[@*]\])?(?::?[-=]([^$`'\"]*)|:?\?[^$`]*)?\}")
_PRODUCT = re.compile(r"\$\(\(( *\d{1,9}(?: *\* *\d{1,9}){0,3} *)\)\)")
_EVERY_WORD = re.compile(r'"\$(?:@|\{@\}|\{\w+\[@\]\})"')
_GLOB = re.compile(r"[*?]|\[[^\[\]]+\]")


def source(node: Node) -> str:
    return (node.text or b"").decode(errors="replace")


class Expander:
    """Turns nodes of the syntax tree into words.

    `substitute` is called to read the commands inside a node, and returns what they print.
    """

    def __init__(self, variables: Mapping[str, str], files: Files, substitute: Callable[[Node], str]) -> None:
        self._variables = variables
        self._files = files
        self._substitute = substitute

    def text(self, node: Node) -> str:
        """Return the value as an assignment sees it: one word, not matched against files."""
        return _unquote(self._tilde(self._marked(node)))

    def words(self, node: Node) -> list[str]:
        """Return the arguments that the node becomes."""
        fields: list[str] = []
        for number, text in enumerate(islice(_braces(self._marked(node)), MOST_WORDS)):
            self._files.budget.spend(len(text) if number else 0)
            fields += text.split()[: MOST_WORDS - len(fields)]
        return [word for field in fields for word in self._glob(self._tilde(field))][:MOST_WORDS]

    def _marked(self, node: Node) -> str:
        text = source(node)
        match node.type:
            case "word" | "number" | "brace_expression":
                text = re.sub(r"\\(.)", lambda found: found[1].translate(_QUOTE), text)
            case "raw_string" | "ansi_c_string":
                text = text.removeprefix("$")[1:-1].translate(_QUOTE) or _EMPTY
            case "string":
                quoted = self._double_quoted(node)
                text = quoted if _EVERY_WORD.fullmatch(text) else quoted.translate(_QUOTE) or _EMPTY
            case "concatenation" | "command_name":
                text = "".join(self._marked(child) for child in node.children)
            case "simple_expansion" | "expansion" if found := _VARIABLE.fullmatch(text.strip()):
                text = self._variables.get(found[1] or found[2], found[3] or UNKNOWN)
            case "arithmetic_expansion" if found := _PRODUCT.fullmatch(text.strip()):
                text = str(math.prod(map(int, found[1].split("*"))))
            case _ if node.is_named:
                text = self._substitute(node)
        self._files.budget.spend(len(text) if not node.named_child_count or node.type.endswith(_EXPANDS) else 0)
        return text

    def _double_quoted(self, node: Node) -> str:
        raw = node.text or b""
        pieces, done = [], 1
        for child in node.named_children:
            if child.type != "string_content":
                # The grammar counts white space before an expansion as a part of it.
                start = child.end_byte - node.start_byte - len((child.text or b"").lstrip())
                pieces += [_unescape(raw[done:start]), self._marked(child)]
                done = child.end_byte - node.start_byte
        return "".join([*pieces, _unescape(raw[done:-1])])

    def _tilde(self, text: str) -> str:
        if text == "~" or text.startswith("~/"):
            return self._variables.get("HOME", UNKNOWN).translate(_QUOTE) + text[1:]
        return text

    def _glob(self, text: str) -> list[str]:
        if UNKNOWN in text or not _GLOB.search(text):
            return [_unquote(text)]
        cwd = self._variables["PWD"]
        found = ["/" if text.startswith("/") else ""]
        for part in filter(None, text.split("/")):
            found = [os.path.join(base, name) for base in found for name in self._matches(cwd, base, part)]
            del found[MOST_WORDS:]
        if text.endswith("/"):
            found = [f"{word}/" for word in found if self._files.is_folder(resolve(cwd, word))]
        return [word for word in found if self._files.exists(resolve(cwd, word))] or [_unquote(text)]

    def _matches(self, cwd: str, base: str, part: str) -> list[str]:
        pattern = _unquote(part)
        if not _GLOB.search(part):
            return [pattern]
        self._files.budget.spend()
        names = self._files.names(resolve(cwd, base or "."))
        return [name for name in names if glob_matches(name, pattern) and (name[0] != "." or part[0] == ".")]


def _braces(text: str, depth: int = 0) -> Iterator[str]:
    found = _BRACES.search(text) if depth < _MOST_BRACES else None
    if found is None:
        yield text
        return
    choices = found[1].split(",") if found[1] else range(int(found[2]), int(found[3]) + 1) or [found[2]]
    for choice in choices:
        yield from _braces(f"{text[: found.start()]}{choice}{text[found.end() :]}", depth + 1)


def _unescape(raw: bytes) -> str:
    return re.sub(r'\\([$`"\\])|\\\n', r"\1", raw.decode(errors="replace"))


def _unquote(text: str) -> str:
    return text.replace(_EMPTY, "").translate(_UNQUOTE)
