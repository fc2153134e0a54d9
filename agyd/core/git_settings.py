"""This module reads what `git config --list -z` prints, and writes git's settings files."""

import os
from collections.abc import Iterable


def parse_entry(entry: str) -> tuple[str, str]:
    """Return the name and the value of one listed setting."""
    name, has_value, value = entry.partition("\n")
    return name, value if has_value else "true"


def as_file(settings: Iterable[tuple[str, str]]) -> bytes:
    """Return the text of a settings file that has these names and values."""
    return os.fsencode("".join(_as_section(name, value) for name, value in settings))


def _as_section(name: str, value: str) -> str:
    section, _, rest = name.partition(".")
    subsection, has_subsection, key = rest.rpartition(".")
    header = f"{section} {_quoted(subsection)}" if has_subsection else section
    return f"[{header}]\n\t{key} = {_quoted(value)}\n"


def _quoted(text: str) -> str:
    return '"' + text.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
