"""This module finds a plan's criteria: the list in its brief, below a heading or a label such as `### Criteria`."""

import re

from agyd.plans.labels import LIST_MARK

MOST_CRITERIA = 50
_TITLE = re.compile(r"[#*_\s]*((acceptance|success) )?criteria[:*_\s]*", re.IGNORECASE)


def criteria_in(brief: str) -> list[str]:
    """Return the criteria in their order, which numbers them from 1. Each is made one line."""
    lines = brief.split("\n")
    start = next((at + 1 for at, line in enumerate(lines) if _TITLE.fullmatch(line)), len(lines))
    found: list[str] = []
    margin, follows_a_gap = 0, False
    for line in lines[start:]:
        indent, mark = len(line) - len(line.lstrip()), LIST_MARK.match(line)
        if line.startswith("#"):
            break
        if mark and (not found or indent <= margin + 1):
            found.append(line[mark.end() :].strip())
            margin = indent
        elif found and line.strip():
            if follows_a_gap and indent <= margin:
                break
            found[-1] += f" {line.strip()}"
        follows_a_gap = not line.strip()
    return found
