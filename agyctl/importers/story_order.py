"""Reads the order of Spec Kit's user stories from the prose of its closing Dependencies section.

A wrong edge only costs time, and a missing one breaks a task. So any phase that is named in a statement about a story
is taken to come before it, unless that clause denies it.
"""

import dataclasses
import itertools
import re
from collections.abc import Iterator

from agyd.plans.markdown import Line

_ABOUT_ORDER = re.compile(r"dependenc|\border\b", re.I)
_ABOUT_STEPS = re.compile(r"within|parallel", re.I)
_NUMBERS = r"\d{1,4}(?:\.\d+)?(?:(?:\s*(?:[-\u2013,/&+]|to|and))+\s*\d{1,4}\b)*"
_NAME = re.compile(rf"\b(?:(?P<story>US|stor(?:y|ies))|(?P<phase>phases?)|T)[ -]?(?P<numbers>{_NUMBERS})", re.I)
_CLAUSE_END = re.compile(r"[;\u2013\u2014]\s|\.\s|\s-\s|\b(?:but|though|although|however|except)\b|,\s(?=[a-z]+ [a-z])")
_DENIES = re.compile(r"\bno\s+(\w+\s+)?dep|\bindependent|\bparallel|\balongside|\bnot\s+depend|\bany order", re.I)
_WAITS = re.compile(r"\b(depends?|after|needs?|requires?|waits?|once|builds? on|extends?|(re)?uses?)\b", re.I)
_BLOCKS = re.compile(r"\b(blocks|unblocks|before|required by|prerequisite for)\b", re.I)
_GROUNDWORK = re.compile(r"set-?up|foundation", re.I)
_AFTER_DENIAL = re.compile(r"\b(after|once)\b.*", re.I)
_UNNAMED = re.compile(r"\b(previous|other|earlier|all|both) .*stor|\bstor(y|ies)\b(?![ -]?\d)", re.I)
_ARROW = re.compile(r"--?>|\u2192|\u25b6")


@dataclasses.dataclass
class PhaseNames:
    """Holds what the closing section may call a phase."""

    id: str
    names: set[str]  # Such as `phase 3`, `story 1` and `step 12`.
    is_story: bool


class StoryOrder:
    """Collects the phases that each story waits for, one statement at a time."""

    def __init__(self, phases: list[PhaseNames]) -> None:
        self.after: dict[str, list[str]] = {phase.id: [] for phase in phases}
        self._phases = phases
        self._stated: set[str] = set()
        self._doubtful: set[str] = set()

    def is_known(self, id: str) -> bool:
        """Return whether the story has a statement of its own, and all that is said of it was understood."""
        return id in self._stated and id not in self._doubtful

    def read(self, statement: str) -> None:
        for before, later in itertools.pairwise(map(self._named, _ARROW.split(statement))):
            for story in later:
                self.after[story.id] += [each.id for each in before if self._is_earlier(each, story)]
        subject, said = _split(statement)
        subjects = self._named(re.sub(r"\bT\d+", "", subject))
        for story in subjects:
            for clause in _CLAUSE_END.split(said) if story.is_story else ():
                self._read_clause(clause, story, is_alone=len(subjects) == 1)

    def _read_clause(self, clause: str, story: PhaseNames, *, is_alone: bool) -> None:
        denial = _DENIES.search(clause)
        affirmed, *blocked = _BLOCKS.split(clause[: denial.start()] if denial else clause)
        if denial and (resumed := _AFTER_DENIAL.search(clause, denial.end())):  # "In parallel with US2 after US1".
            affirmed += f" {resumed[0]}"
        waits = bool(_WAITS.search(affirmed))
        for other in self._named(affirmed):
            if self._is_earlier(other, story) or (waits and other.is_story and is_alone):
                self.after[story.id].append(other.id)
        for other in self._named(" ".join(blocked)):
            if other.is_story:
                self.after[other.id].append(story.id)
        is_understood = bool(names_in(affirmed) or _GROUNDWORK.search(affirmed)) and not _UNNAMED.search(affirmed)
        if waits and not is_understood:
            self._doubtful.add(story.id)
        elif is_alone and (denial or waits):
            self._stated.add(story.id)

    def _named(self, text: str) -> list[PhaseNames]:
        names = names_in(text)
        return [phase for phase in self._phases if phase.names & names]

    def _is_earlier(self, phase: PhaseNames, than: PhaseNames) -> bool:
        return self._phases.index(phase) < self._phases.index(than)


def names_in(text: str) -> set[str]:
    """Return the phases, stories and steps that a text names, with each range spelt out."""
    names: set[str] = set()
    for found in _NAME.finditer(text):
        kind = "story" if found["story"] else "phase" if found["phase"] else "step"
        numbers = {each.lstrip("0") or "0" for each in re.findall(r"\d+(?:\.\d+)?", found["numbers"])}
        for first, last in re.findall(r"(\d+)\s*(?:[-\u2013]|to)\s*(\d+)", found["numbers"]):
            numbers.update(map(str, range(int(first), int(last) + 1)))
        names.update(f"{kind} {number}" for number in numbers)
    return names


def read_order(lines: list[Line], phases: list[PhaseNames]) -> StoryOrder:
    """Read what the file's sections on dependencies say of each story."""
    order = StoryOrder(phases)
    for statement in _statements(lines):
        order.read(statement)
    return order


def _split(statement: str) -> tuple[str, str]:
    """Split a statement into what it is about and what it says, at a colon or else at its first verb."""
    starts = [found.start() for pattern in (_WAITS, _DENIES, _BLOCKS) if (found := pattern.search(statement))]
    at = min([*starts, statement.find(":") if ":" in statement else len(statement)])
    return statement[:at], statement[at:]


def _statements(lines: list[Line]) -> Iterator[str]:
    """Yield each item, row or paragraph of the sections on dependencies, with the lines that it wraps over."""
    level, is_about_stories, statement = 0, False, ""
    for line in lines:
        text = re.sub(r"[*`]", "", line.text).strip()
        has_own_subject = re.match(r"[-+]|\d+\.", text) and names_in(_split(text)[0])
        goes_on = line.indent > 0 and not line.is_code and not has_own_subject
        if statement and not (text and goes_on):
            yield statement
            statement = ""
        if line.level:
            level = level if 0 < level < line.level else line.level if _is_about_order(line.heading) else 0
            is_about_stories = bool(level) and not _ABOUT_STEPS.search(re.sub(r"(?i)dependenc.*", "", line.heading))
        elif is_about_stories and not line.is_comment:
            statement = f"{statement} {text}".strip()[:2000]
    if statement:
        yield statement


def _is_about_order(heading: str) -> bool:
    return bool(_ABOUT_ORDER.search(heading)) and not re.match(r"\W*Phase\s+\d", heading, re.I)
