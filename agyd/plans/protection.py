"""This module says which paths a plan's `protect` covers. Paths are given from the repository's top folder."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase

from agyd.core.path_patterns import begins_with, parts_from_top

_CLASSES = {"digit": "0-9", "alpha": "a-zA-Z", "alnum": "a-zA-Z0-9", "lower": "a-z", "upper": "A-Z", "space": " \t"}


class _Pattern:
    """Matches as a line of a .gitignore does. One that protects also matches all that git's pathspec would."""

    def __init__(self, text: str) -> None:
        self.protects = not text.startswith("!")
        text = text.removeprefix("!").strip()
        self._folders_only = text.endswith("/")
        self._parts = parts_from_top(re.sub(r"/\*\*$", "/*", _for_fnmatch(text)))  # A file `a` is not in `a/**`.
        self._literal = text.removeprefix("./").strip("/")
        self._pathspec = _for_fnmatch(self._literal)

    def matches(self, path: str) -> bool:
        names = path.lower().split("/")
        if begins_with(names[:-1] if self._folders_only else names, self._parts):
            return True
        if f"{path}/".startswith(f"{self._literal}/"):  # As `app/[id]` is both a name and a pattern.
            return True
        # In a pathspec `*` crosses folders, so `tests/*.py` also covers `tests/unit/a.py`.
        return self.protects and fnmatchcase(path, self._pathspec)


def _for_fnmatch(pattern: str) -> str:
    """Rewrite what git's wildcards have and Python's lack: `[^a]`, `[[:digit:]]` and the backslash."""
    pattern = re.sub(r"\[:(\w+):]", lambda found: _CLASSES.get(found[1], found[0]), pattern.replace("[^", "[!"))
    return re.sub(r"\\(.)", lambda found: f"[{found[1]}]" if found[1] in "*?[" else found[1], pattern)


def protected(paths: Iterable[str], patterns: Sequence[str]) -> list[str]:
    """Return those of the paths that the patterns protect. The last pattern to match a path decides."""
    last_first = [_Pattern(text) for text in reversed(patterns)]
    return [path for path in paths if next((each.protects for each in last_first if each.matches(path)), False)]


def count_matches(paths: Sequence[str], patterns: Sequence[str]) -> dict[str, int]:
    """Map each pattern to the number of paths that it matches."""
    return {text: sum(map(_Pattern(text).matches, paths)) for text in patterns}
