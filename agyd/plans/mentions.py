"""This module finds the paths that a plan's prose names."""

import re

from agyd.plans.model import Plan

_PATH = re.compile(
    r"(?<![\w./:~$@-])(?:\./)?((?:\.?\w[\w.@+-]{0,99}/){1,20}(?:[\w.@+-]{0,99}\w)?|\w[\w.-]{0,99}\.\w{1,8})"
)
_DOCUMENT = re.compile(
    r"\b(?:read|see|follow|consult|described in)\s+[`\"'(]?(?:\./)?(\w[\w./-]{0,200}\.(?:md|rst|txt|pdf))\b", re.I
)


def paths_in(text: str) -> list[str]:
    """Return each word that could be a path from the top folder."""
    found = (path.rstrip("/") for path in _PATH.findall(text))
    return list(dict.fromkeys(path for path in found if not {"..", ".git"} & set(path.split("/"))))


def named_paths(plan: Plan) -> dict[str, list[str]]:
    """Map each path in the plan's prose to the ids of the tasks that name it. The brief counts as the id ""."""
    found: dict[str, list[str]] = {}
    for id, text in _texts(plan):
        for path in paths_in(text):
            found.setdefault(path, []).append(id)
    return found


def documents_to_read(plan: Plan) -> set[str]:
    """Return the documents that the plan says to read, and names in no other way, so that no task would write them."""
    told = {path for _, text in _texts(plan) for path in _DOCUMENT.findall(text)}
    otherwise = {path for _, text in _texts(plan) for path in paths_in(_DOCUMENT.sub("", text))}
    return told - otherwise - {path for spec in plan.tasks for path in spec.touches}


def _texts(plan: Plan) -> list[tuple[str, str]]:
    return [("", plan.brief), *((spec.id, f"{spec.title}\n{spec.body}") for spec in plan.tasks if not spec.manual)]
