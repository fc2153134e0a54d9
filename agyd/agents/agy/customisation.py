"""This module reads what the user has set up in agy: permission rules, plugins, MCP servers and instructions."""

import os
import re
from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import Any

import msgspec

from agyd.agents.agy.brain import data_folder
from agyd.agents.reading import read_end

_SETTINGS_SIZE = 1 << 20
# agy accepts comments and trailing commas. Strings are matched first so that they are kept whole.
_STRING = r'("(?:[^"\\]|\\.)*+"?)'
_COMMENT = re.compile(rf"{_STRING}|//[^\n]*|/\*.*?(?:\*/|\Z)", re.DOTALL)
_TRAILING_COMMA = re.compile(rf"{_STRING}|,(?=\s*[\]}}])", re.DOTALL)
_INSTRUCTIONS = re.compile(
    r"/(?:SKILL|AGENTS|GEMINI|CLAUDE)\.md$"
    r"|/\.(?:agents?|gemini|claude|codex)/(?:skills|rules|workflows|plugins)/"
    r"|/\.gemini/(?:config|antigravity[^/]*/(?:mcp|skills|builtin|plugins))/"
    r"|/\.(?:agents?|gemini(?:/antigravity[^/]*)?)/[^/]+\.json$"
)


class _Permissions(msgspec.Struct):
    deny: list[str] | None = None
    ask: list[str] | None = None


def is_instructions(path: str) -> bool:
    """Return whether the file is a skill, a rule, a tool schema or configuration, which are of no use in part."""
    return _INSTRUCTIONS.search(path) is not None


def restricted_commands(home: str, brain: str) -> list[str]:
    """Return the commands that the user's deny and ask rules name, such as `git push` for `command(git push)`."""
    rules: list[str] = []
    for folder in {f"{home}/.gemini/antigravity-cli", data_folder(brain)} - {""}:
        try:
            table = _load(f"{folder}/settings.json").get("permissions") or {}
            permissions = msgspec.convert(table, _Permissions)
        except ValueError:
            return ["*"]  # Rules that cannot be read may name anything.
        rules += (permissions.deny or []) + (permissions.ask or [])
    return [found[1] for rule in rules if (found := re.fullmatch(r"\s*command\((.*)\)\s*", rule))]


def rule_names(rule: str, argv: Sequence[str]) -> bool:
    """Return whether a rule may cover a command. Its words are tried as text, as globs and as expressions."""
    words = rule.removeprefix("regex:").removesuffix(":*").split()
    return all(
        word == given or fnmatchcase(given, word) or matches(word, given)
        for word, given in zip(words, argv, strict=False)
    ) or matches(f"(?:{' '.join(words)})(?: .*)?", " ".join(argv))


def has_plugin(name: str, home: str, workspaces: Sequence[str]) -> bool:
    folders = [f"{home}/.gemini/config", *(f"{workspace}/.agents" for workspace in workspaces)]
    if not any(os.path.isdir(f"{folder}/plugins/{name}") for folder in folders):
        return False
    return look_up(f"{folders[0]}/config.json", "plugins", name, "enabled") is not False


def has_mcp_server(name: str, tool: str, home: str, brain: str, workspaces: Sequence[str]) -> bool:
    for folder in (f"{home}/.gemini/config", *(f"{workspace}/.agents" for workspace in workspaces)):
        server = look_up(f"{folder}/mcp_config.json", "mcpServers", name)
        if isinstance(server, dict):
            return not server.get("disabled")
    return os.path.isfile(f"{data_folder(brain)}/mcp/{name}/{tool}.json")


def matches(expression: str, text: str) -> bool:
    """Match one of the user's expressions, in linear time. One that is not valid matches nothing."""
    import re2  # Here, since it takes 2 MB and few users have such expressions.

    options = re2.Options()
    options.log_errors = False
    options.max_mem = 1 << 18  # The library keeps the last 128 expressions.
    try:
        return re2.fullmatch(expression, text, options) is not None
    except re2.error:
        return False


def parse_settings(text: str) -> dict[str, Any]:
    text = _COMMENT.sub(r"\1", text)
    return msgspec.json.decode(_TRAILING_COMMA.sub(r"\1", text).strip() or "{}", type=dict[str, Any])


def _load(path: str) -> dict[str, Any]:
    return parse_settings(read_end(path, _SETTINGS_SIZE).decode("utf-8-sig"))


def look_up(path: str, *keys: str) -> object:
    try:
        value: Any = _load(path)
        for key in keys:
            value = value[key]
    except (ValueError, KeyError, TypeError):
        return None
    return value
