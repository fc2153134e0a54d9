"""This module words how to ask for what was cut, as a shell command or as an MCP call."""

import shlex
from collections.abc import Callable, Mapping

import msgspec

# Takes the arguments of a further query on the same conversation, named as in `Query`.
Hint = Callable[[Mapping[str, object]], str]

_OPTIONS = {"step_index": "step", "include_thinking": "thinking", "include_tool_calls": "tool-calls"}


def command_hint(target: str | None) -> Hint:
    def hint(arguments: Mapping[str, object]) -> str:
        words = ["agyctl", "transcript", "query", *([target] if target else [])]
        for name, value in arguments.items():
            words.append("--" + _OPTIONS.get(name, name.replace("_", "-")))
            if value is not True:
                words.append(",".join(value) if isinstance(value, tuple) else str(value))
        return shlex.join(words)

    return hint


def tool_hint(arguments: Mapping[str, object]) -> str:
    pairs = (f"{_camel(name)}={msgspec.json.encode(value).decode()}" for name, value in arguments.items())
    return f"query_transcript({', '.join(pairs)})"


def _camel(name: str) -> str:
    first, *rest = name.split("_")
    return first + "".join(map(str.title, rest))
