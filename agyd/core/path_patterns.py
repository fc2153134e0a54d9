"""This module matches paths as a .gitignore does, in any letter case, for `protect` and `benchmark_patterns`."""

from fnmatch import fnmatchcase


def parts_of(pattern: str) -> list[str]:
    """Split a pattern at its slashes, in lower case."""
    return [part for part in pattern.lower().split("/") if part not in ("", ".")]


def parts_from_top(pattern: str) -> list[str]:
    """Return what a path from the top folder must begin with. A pattern with no inner slash matches at any depth."""
    return parts_of(pattern) if "/" in pattern.rstrip("/") else ["**", *parts_of(pattern)]


def begins_with(names: list[str], wanted: list[str]) -> bool:
    """Return whether the path with these lower-case names, or a folder above it, is what a pattern's parts name."""
    reached = {0}
    for part in wanted:
        if part == "**":
            reached = set(range(min(reached), len(names) + 1))
        elif not (reached := {at + 1 for at in reached if at < len(names) and fnmatchcase(names[at], part)}):
            return False
    return True
