"""This module matches paths against `benchmark_patterns`, which read like the lines of a .gitignore."""

import os
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from agyd.core.path_patterns import begins_with, parts_from_top, parts_of
from agyd.governor.files import GENERATED, Files

_UP_TO_FIRST_WILDCARD = re.compile(r"[^*?[]*(?:/|$)")


class _Pattern(NamedTuple):
    base: str  # A folder, with its final slash.
    parts: list[str]  # What must follow it, in lower case.
    folders_only: bool
    protects: bool


class Patterns:
    """Holds the patterns as they apply to one workspace. They are tried on paths whose links are resolved."""

    def __init__(self, texts: Sequence[str], root: str, home: str, files: Files) -> None:
        self._patterns = [pattern for text in texts for pattern in _interpretations(text, root, home, files)]

    @property
    def bases(self) -> list[str]:
        return list(dict.fromkeys(pattern.base for pattern in self._patterns))

    def protect(self, path: str, is_folder: bool) -> bool:
        """Return whether the path is protected. The last pattern to match decides."""
        for base, wanted, folders_only, protects in reversed(self._patterns):
            if not f"{path}/".startswith(base):
                continue
            names = path[len(base) :].lower().split("/") if f"{path}/" != base else []
            # What tools generate is protected only by a pattern that spells its name.
            if not GENERATED.isdisjoint(set(names).difference(wanted)):
                continue
            if begins_with(names[:-1] if folders_only and not is_folder else names, wanted):
                return protects
        return False


def _interpretations(text: str, root: str, home: str, files: Files) -> Iterator[_Pattern]:
    """Yield each way to read a pattern. `/a/b` may start at the workspace or be absolute, so it is taken as both."""
    protects, text = not text.startswith("!"), text.removeprefix("!").strip()
    folders_only = text.endswith("/")
    if not text:
        return
    yield _Pattern(os.path.join(root, ""), parts_from_top(text), folders_only, protects)
    if "/" not in text.rstrip("/"):
        return
    if text.startswith(("../", "~/")) or (text.startswith("/") and len(parts_of(text)) > 1):
        text = home + text[1:] if text.startswith("~") else text
        fixed = found[0] if (found := _UP_TO_FIRST_WILDCARD.match(text)) else ""
        base = os.path.join(files.real(os.path.join(root, fixed)), "")
        yield _Pattern(base, parts_of(text[len(fixed) :]), folders_only, protects)
