"""This module recognises a line that begins with a key's name, in any Markdown, and says which key is meant."""

import difflib
import functools
import re
from typing import NamedTuple

from agyd.plans.fields import ALL_KEYS

# These say `after` and nothing else.
DEPENDS_ON = (
    *("depends", "depends_on", "dependson", "depend_on", "depends_upon", "dependent_on", "blocked_by", "blockedby"),
    *("waits_for", "wait_for", "waits_on", "run_after", "runs_after", "start_after", "starts_after", "comes_after"),
)
# These say `after` when tasks follow them, but a library or a tool may follow them too.
NEEDS = (
    *("dependencies", "dependency", "deps", "dep", "needs", "requires", "prerequisites", "prerequisite", "prereqs"),
    *("prereq", "follows", "builds_on", "blockers", "upstream", "predecessors"),
)
BLOCKS = ("before", "blocks", "unblocks", "required_by", "needed_by")
_CHECKS = (
    *("checks", "verify", "verification", "validate", "validation", "test", "tests", "testing", "acceptance", "proof"),
    *("done_when", "must_pass", "how_to_test", "how_to_verify", "definition_of_done", "acceptance_test"),
    *(f"{verb}_{word}" for verb in ("check", "test", "verify") for word in ("command", "cmd", "with", "by")),
    *("to_check", "to_verify", "to_test", "success", "success_criteria"),
    *("verified_by", "verification_command", "validation_command", "validation_commands", "acceptance_check"),
)
# Under a heading these stand for a check. In a task's text they are steps for its author.
RUNS = ("run", "command", "cmd")
_OTHER_NAMES = {
    **dict.fromkeys((*DEPENDS_ON, *NEEDS, *BLOCKS), "after"),
    **dict.fromkeys((*_CHECKS, *RUNS), "check"),
    **dict.fromkeys(("gate_command", "quality_gate", "the_gate"), "gate"),
    **dict.fromkeys(("set_up", "setup_command"), "setup"),
    **dict.fromkeys(("protected", "protected_paths", "protected_files"), "protect"),
    "agent": "with",
}
# As in `Accept: text/html` or `Effort: high`. They are keys only as the manual writes them.
_ALSO_PROSE = ("accept", "effort", "meets", "touches")
_MEANINGS = {**_OTHER_NAMES, **{key: key for key in ALL_KEYS}}

LIST_MARK = re.compile(r"\s*(?:[-*+\u2022]|\d{1,9}[.)])\s+(?:\[[ xX]]\s+)?")
_LEADING_MARKUP = re.compile(rf"\s*(?:#{{1,6}}\s+)?(?:{LIST_MARK.pattern})?(?:[^\w\x00-\x7f]+\s*|@)?")
_WRAPPED = re.compile(r"(\*\*|__|\*|_|`)((?:(?!\1).)+)\1\.?|[({\[](.+)[)}\]]\.?")
_WITH_SEPARATOR = re.compile(
    r"(?P<open>[*_`\"]{0,3})(?P<name>[A-Za-z][\w-]{0,40}(?: [A-Za-z]{1,20}){0,2})(?: ?\([^()]{0,40}\))?"
    r"(?P<close>[*_`\"]{0,3})\s{0,20}(?P<separator>:=|::?|[;\uff1a]|=(?!>))(?!//)(?P<value>.*)"
)
_NAMES = "|".join(name.replace("_", "[-_ ]") for name in sorted(_MEANINGS, key=len, reverse=True))
_WITHOUT_SEPARATOR = re.compile(
    rf"[*_]{{0,3}}(?P<name>{_NAMES})[*_]{{0,3}}(?:$|\s+(?:(?:[-=]>|--?|[\u2013\u2014\u2192])\s+)?(?P<value>.*))", re.I
)


class Label(NamedTuple):
    """The start of a line that may give a key, such as `**Depends on:**`, with the rest of that line."""

    name: str  # In lower case, with `_` between its words.
    separator: str  # `:`, `=`, or nothing.
    value: str
    is_plain: bool  # It is in lower case, at the margin and without markup, as the manual writes keys.

    @property
    def key(self) -> str | None:
        """The option or task key that it names, is another word for, or misspells."""
        key = _MEANINGS.get(self.name) or _misspelt(self.name)
        return None if key in _ALSO_PROSE and not self.is_plain else key


@functools.lru_cache(maxsize=1024)
def _misspelt(name: str) -> str | None:
    near = difflib.get_close_matches(name, [*ALL_KEYS, "depends_on", "blocked_by", "dependencies"], 1, 0.75)
    is_near = bool(near) and (len(name) == len(near[0]) or difflib.SequenceMatcher(None, name, near[0]).ratio() >= 0.8)
    return _MEANINGS[near[0]] if is_near else None


def with_plain_spaces(line: str) -> str:
    """Replace the no-break spaces, and remove the invisible ones, that pasted text brings."""
    return re.sub("[\u200b\ufeff]", "", re.sub("[\u00a0\u202f\u3000]", " ", line))


def tidied(line: str) -> str:
    """Remove what nobody sees of a line: odd spaces, HTML emphasis, and a closing comment or line break."""
    line = with_plain_spaces(line).rstrip()
    if line.endswith("-->") and "<!--" in line:
        line = line.rpartition("<!--")[0]
    line = re.sub(r"^(\W{0,8})<(b|strong|i|em)>([^<]{0,60})</\2>", r"\1**\3**", line)
    return re.sub(r"<br ?/?>$", "", line).rstrip()


def without_list_mark(line: str) -> str:
    """Return the line without its indent, and without the bullet, number or box that makes it a list's item."""
    return line[mark.end() :] if (mark := LIST_MARK.match(line)) else line.strip()


def read_label(line: str) -> Label | None:
    """Return the line's label: any name before `:` or `=`, or a key's name with no separator."""
    line = tidied(line)
    text = _LEADING_MARKUP.sub("", line, count=1)
    if wrapped := _WRAPPED.fullmatch(text):
        text = wrapped[2] or wrapped[3]
    is_plain = text == line and line[:1].islower()
    if found := _WITH_SEPARATOR.fullmatch(text):
        value = found["value"]
        if not found["close"] and not found["name"].endswith("_"):  # As in `**check:**`.
            value = value.removeprefix(found["open"][::-1])
        separator = {"=": "=", ";": ""}.get(found["separator"], ":")
        return Label(_plain_name(found["name"]), separator, value.strip(), is_plain)
    if found := _WITHOUT_SEPARATOR.fullmatch(text):
        return Label(_plain_name(found["name"]), "", found["value"] or "", is_plain)
    return None


def _plain_name(name: str) -> str:
    return re.sub("[- ]", "_", name.lower()).strip("_")
