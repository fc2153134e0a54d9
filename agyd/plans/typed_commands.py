"""This module tells a command from a sentence, and takes a command out of the Markdown that it was typed in."""

import re
import tomllib

# They only tell a command from prose where a line could be either. Any program can be a check.
_PROGRAMS = re.compile(
    r"(pytest|python[\d.]*|uvx?|tox|nox|poetry|hatch|pip3?|ruff|mypy|pyright|make|just|npm|npx|pnpm|yarn|bun|deno|node"
    r"|tsc|jest|vitest|eslint|cargo|go|mvn|gradle|dotnet|swift|bundle|rake|rspec|mix|php|composer|ctest|cmake|bazel"
    r"|docker|git|sh|bash|test|grep|diff|cmp|curl|cd|true|false|[\[!]|\.{1,2}/\S+|\S+\.sh|[A-Z_]+=\S*)(\s|$)"
)
_SHELL_SYNTAX = re.compile(r"\s--?[A-Za-z]|&&|\s\|\|?\s")
_SENTENCE_START = re.compile(
    r"(a|an|the|that|this|these|all|each|every|it|its|no|we|you|there|whether|when|should|must|ensure|confirm|verify"
    r"|run|see|same|by|manual|manually|tbd|todo|yes$)(\s|$)|\w+ (sure|the|that|it|an?) [a-z]",
    re.I,
)
_ENGLISH = re.compile(r"\s(the|a|an|is|are|has|have|should|must|that|to|of|in|on|for|and|not|no)\s|\w\.$|`")
_SENTENCE_SIGN = re.compile(
    r"^[A-Z][a-z]+(\s|$)|,\s|\s(and|or|should|must|is|are)\s|\s-\s[a-z]+ [a-z]|\s(passes|succeeds|works)$|tests pass$"
    r"|[^\s./\\][.,]$|[^/]\.\.\.$|\w!$|\s\[[a-z ]+]$|\s([-=]>|//)\s|[`\u2013\u2014\u2018\u2019\u201c\u201d\u2026\u2192]"
)
# Any words may stand in quotes, in a comment, or after `echo`.
_FREE_TEXT = re.compile(r"\"(?:[^\"\\]|\\.)*\"|'[^']*'|\s#.*|\becho [^;&|`\"']*")
_CODE_SPAN = re.compile(r"(`{1,3})(?!`)(.+?)(?<!`)\1(?!`)(.*)", re.S)
_HARMLESS_ENDING = re.compile(r"\s*((must |should )?(pass(es)?|succeeds?|exits? 0))?[.;,]?", re.I)
_ANOTHER_KEY = re.compile(r"\s[*_]*(after|depends on|check|manual|hold|budget)[*_]*:[*_]*\s", re.I)


def is_sentence(text: str) -> bool:
    """Return whether the text begins as English does, and as no command does."""
    return bool(_SENTENCE_START.match(text))


def reads_as_english(text: str) -> bool:
    """Return whether the text has a start, a word or an end that prose has and most commands lack."""
    return is_sentence(text) or bool(_ENGLISH.search(text))


def looks_like_command(text: str) -> bool:
    """Return whether the text, or the code span that it begins with, is very likely a command."""
    span = _CODE_SPAN.match(text.strip("*_"))
    text = (span[2] if span else text).strip("\"' \n").removeprefix("$ ")
    return not is_sentence(text) and bool(_PROGRAMS.match(text) or _SHELL_SYNTAX.search(text.partition("`")[0]))


def holds_command(text: str) -> bool:
    """Return whether the text is a command, or has one in a code span."""
    return any(map(looks_like_command, [*text.split("\n"), *re.findall(r"`([^`]+)`", text)]))


def command_in(text: str, *, is_toml: bool = False) -> str:
    """Return the command that a key's value gives. Raise `ValueError` with the reason if it is in doubt."""
    if emphasised := re.fullmatch(r"(\*\*|\*|_)(\S.*\S)\1\.?", text):
        text = emphasised[2]
    if span := _CODE_SPAN.fullmatch(text):
        if not _HARMLESS_ENDING.fullmatch(span[3]):
            raise ValueError("has more than one code span, or words after it")
        return span[2].strip().removeprefix("$ ")
    if is_toml and text.startswith(('"', "'")):
        try:
            return str(tomllib.loads(f"command = {text}")["command"])
        except tomllib.TOMLDecodeError:
            raise ValueError("has quotes that are not TOML's") from None
    if quoted := re.fullmatch(r"\"([^\"\\]*)\"\.?|'([^']*)'\.?", text):
        return quoted[1] or quoted[2] or ""
    text = text.removeprefix("$ ")
    unquoted = _FREE_TEXT.sub(" x", text)
    if re.match(r"\[\[?[^\s\[]", text):
        raise ValueError("is a list or a link")
    if _ANOTHER_KEY.search(unquoted):
        raise ValueError("has another key on its line")
    if is_sentence(text) or _SENTENCE_SIGN.search(unquoted):
        raise ValueError("has words or punctuation that may be no part of the command")
    return text
