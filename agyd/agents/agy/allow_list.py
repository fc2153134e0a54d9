"""This module edits `permissions.allow` in agy's settings. It works on the text, so comments and layout survive."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path

import msgspec

from agyd.agents.agy.customisation import parse_settings
from agyd.agents.agy.plugin import SERVER_IN_AGY

_KEYS = ("permissions", "allow")
_TOKEN = re.compile(r'//[^\n]*|/\*.*?\*/|("(?:[^"\\]|\\.)*+"|\S)', re.DOTALL)


class _Permissions(msgspec.Struct):
    allow: list[str] = []


def settings_file(home: Path) -> Path:
    return home / ".gemini/antigravity-cli/settings.json"


def rule_for(tool: str) -> str:
    return f"mcp({SERVER_IN_AGY}/{tool})"


def present(text: str) -> list[str]:
    """Return the rules in the list, or raise ValueError. The functions below take only text that has passed here."""
    return msgspec.convert(parse_settings(text).get("permissions", {}), _Permissions).allow


def add(text: str, rules: Sequence[str]) -> str:
    """Add the rules at the start of the list, making the list if there is none."""
    if not any(_tokens(text)):
        text += "\n{}\n" if text else "{}\n"
    tokens = list(_tokens(text))
    at = max(
        (at for at, (path, token) in enumerate(tokens) if token[0] in "{[" and path == _KEYS[: len(path)]),
        key=lambda at: (len(tokens[at][0]), at),
    )
    (path, opening), (_, following) = tokens[at : at + 2]
    value: object = list(rules)
    for key in reversed(_KEYS[len(path) :]):
        value = {key: value}
    indent = "\n" + "  " * len(path)
    members = msgspec.json.format(msgspec.json.encode(value)).decode()[1:-2].replace("\n", indent)
    return text[: opening.end()] + members + (indent if following[0] in "}]" else ",") + text[opening.end() :]


def remove(text: str, rules: Sequence[str]) -> str:
    for rule in rules:
        inside = [token for path, token in _tokens(text) if path == (*_KEYS, "")]
        named = (at for at, token in enumerate(inside) if token[0] != "," and msgspec.json.decode(token[0]) == rule)
        if (at := next(named, None)) is None:
            continue
        comma = inside[at + 1 : at + 2] or inside[:at][-1:]
        for token in sorted([inside[at], *comma], key=re.Match.start, reverse=True):
            before = text[: token.start()]
            may_end_a_comment = "//" in before.rstrip().rpartition("\n")[2]
            text = (before if may_end_a_comment else before.rstrip()) + text[token.end() :]
    return text


def _tokens(text: str) -> Iterator[tuple[tuple[str, ...], re.Match[str]]]:
    """Yield each token with the keys that lead to it.

    A list's items have the key "", and brackets their container's.
    """
    path: list[str] = []
    previous = ""
    for token in _TOKEN.finditer(text):
        if not token[1]:
            continue
        if token[0] in "}]":
            path.pop()
        elif token[0] == ":":
            path[-1] = msgspec.json.decode(previous)
        yield tuple(path), token
        if token[0] in "{[":
            path.append("")
        previous = token[0]
