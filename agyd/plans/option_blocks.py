"""This module reads a block of options, in TOML or YAML: the plan's front matter, or a code fence in its brief."""

import re
import tomllib
from collections.abc import Iterator
from typing import Any

from agyd.plans.fields import OPTIONS, Values, value_of
from agyd.plans.findings import Findings
from agyd.text import did_you_mean

# Editors and site generators keep these in YAML front matter.
_ABOUT_THE_FILE = ("title", "name", "description", "author", "date", "created", "updated", "status", "tags")
_ENTRY = re.compile(r"\s*[\"']?([A-Za-z][\w-]*)[\"']?\s*([=:])")

_Entries = Iterator[tuple[int, str, Any]]


def _key_of(name: str) -> str:
    return re.sub("[- ]", "_", name.lower())


def names_in(lines: list[str]) -> list[str]:
    """Return the keys that these lines would set."""
    return [_key_of(found[1]) for line in lines if (found := _ENTRY.match(line))]


def read_block(lines: list[str], start: int, options: Values, findings: Findings) -> None:
    """Set the options in `lines`, the first of which is line `start` of the plan."""
    is_yaml = next((found[2] for line in lines if (found := _ENTRY.match(line))), "=") == ":"
    for at, name, value in (_yaml_entries if is_yaml else _toml_entries)(lines, start, findings):
        key = _key_of(name)
        if key not in OPTIONS:
            offer = did_you_mean(key, OPTIONS) or f" The options are {', '.join(OPTIONS)}."
            findings.refuse(at, f"there is no option `{name}`.{offer}")
        elif not isinstance(value, str):
            options.set(at, key, value)
        elif OPTIONS[key] == "command" and (code := re.fullmatch(r"`([^`]*)`\.?", value.strip())):
            options.set(at, key, code[1])
        else:
            options.set(at, key, value_of(value, OPTIONS[key]))


def _toml_entries(lines: list[str], start: int, findings: Findings) -> _Entries:
    try:
        table = tomllib.loads("\n".join(lines))
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        line = int(found[1]) if (found := re.search(r"at line (\d+)", str(error))) else len(lines)
        cause = str(error).partition(" (at ")[0]
        remedy = 'Write an option as `gate = "pytest -q"`, in straight quotes.'
        findings.refuse(start + line - 1, f"this is not TOML: {cause}. {remedy}")
        return
    line_of = {re.split(r"[=.\]]", line)[0].strip(" \t[\"'"): at for at, line in enumerate(lines, start)}
    for name, value in table.items():
        yield line_of.get(name, start), name, value


def _yaml_entries(lines: list[str], start: int, findings: Findings) -> _Entries:
    """Yield the line, name and value of each entry. Values are text, so `gate: true` is the command `true`."""
    import yaml  # Here, since most plans have no YAML.

    text = "\n".join(lines)
    remedy = 'Write an option as `gate: "pytest -q"`, in straight quotes.'
    try:
        root = yaml.compose(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError) as error:
        at = start + min(getattr(getattr(error, "problem_mark", None), "line", 0), len(lines) - 1)
        findings.refuse(at, f"this is not YAML: {getattr(error, 'problem', 'it cannot be read')}. {remedy}")
        return
    if root.id != "mapping":
        findings.refuse(start, f"this sets no option. {remedy}")
        return
    for name, node in root.value:
        at, key = start + name.start_mark.line, _key_of(str(name.value))
        if key in _ABOUT_THE_FILE and key not in OPTIONS:
            continue
        typed = text[node.start_mark.index : node.end_mark.index]
        is_folded = node.id == "scalar" and not node.style and "\n" in typed
        if typed.startswith(("!", "&", "\u201c", "\u2018")) or is_folded:
            findings.refuse(at, f"YAML would not read `{key}` as it is typed. {remedy}")
        elif node.id == "scalar":
            yield at, str(name.value), node.value.strip()
        elif node.id == "sequence":
            yield at, str(name.value), [_flat(item) for item in node.value]
        else:
            table = {str(_flat(inner)): str(_flat(item)) for inner, item in node.value}
            numbers = {inner: int(item) for inner, item in table.items() if re.fullmatch(r"[0-9]{1,9}", item)}
            yield at, str(name.value), table | numbers


def _flat(node: Any) -> str | None:
    return str(node.value) if node.id == "scalar" else None
