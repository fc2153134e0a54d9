"""This module finds the tasks that a piece of text names, and the order that a sentence claims for them."""

import re
from collections.abc import Iterable, Iterator
from typing import NamedTuple

NUMBERED = ("task", "step", "phase", "story", "part", "iteration", "milestone")  # As in `## Task 1: title`.

_NUMBERED = re.compile(rf"\b({'|'.join(NUMBERED)})s? #?(?=\d)", re.I)
_WORD = r"\w(?:[\w.-]{0,80}\w)?"
_FILLERS = ("and", "both", "the", "task", "tasks", "then")
_NOTHING = re.compile(
    r"[\W_]*(none|nothing|n/?a|no dependencies|null)[\W_]*|\s*([-~\u2013\u2014]+|\[\s*]|\"\")\s*", re.I
)
_REMARK = re.compile(r"\([^()]*\)|\s#\s.*|\s(?:--?|[\u2013\u2014])\s.*")
_WAITS = re.compile(
    rf"(?:\b(?P<subject>{_WORD}):? (?:is |comes |runs )?)?"
    r"\b(?:(?P<firm>depends on|blocked by|waits for|(?:come|start|this) after)|after|needs|requires|once|when):? "
    rf"(?:the )?(?:task )?(?P<awaited>{_WORD})(?P<ending>\s*(?:[.,;)\]]|and\b|task\b|$))?",
    re.I,
)
_ARROW = re.compile(rf"\b({_WORD}) ?(?:--?>|\u2192|=>) ?(?=({_WORD}))")


def words_of(text: str) -> list[str]:
    """Split a text into the words that could name a task. `Task 2` is one word, `Task-2`."""
    return re.findall(_WORD, _NUMBERED.sub(r"\1-", text))


class Claim(NamedTuple):
    """Prose that says one task waits for another. It is harmless if an `after` says so too."""

    at: int
    waiter: str
    awaited: str
    is_firm: bool  # It can hardly mean anything else.


class TaskNames:
    """Knows the ids of a plan's tasks, and the other ways in which people write them."""

    def __init__(self, ids: Iterable[str]) -> None:
        self.ids = list(ids)
        self._by_name = {id.lower(): id for id in self.ids}

    def find(self, word: str) -> str | None:
        """Return the id that a word of an `after` stands for. `2` and `Task 2` stand for each other."""
        word = word.lower()
        kind, _, number = word.partition("-")
        if word in self._by_name:
            return self._by_name[word]
        if kind in NUMBERED:
            return self._by_name.get(number) or self._by_name.get(kind + number)
        numbered = [self._by_name[name] for each in NUMBERED if (name := f"{each}-{word}") in self._by_name]
        return numbered[0] if len(numbered) == 1 else None

    def listed_in(self, text: str) -> tuple[list[str], list[str]]:
        """Read the value of an `after`. Return the ids in it, and the words that are no id."""
        text = _NUMBERED.sub(r"\1-", text)
        listed = _REMARK.sub(" ", text) if _REMARK.sub("", text).strip() else text
        words = re.findall(r"[^\s,;`\"'\[\]()*&+#\u201c\u201d\u2018\u2019]+", listed)
        words = [word if self.find(word) else word.strip("_.") for word in words]
        ids = [id for word in words if (id := self.find(word))]
        if not ids and _NOTHING.fullmatch(listed):
            return [], [f"({id})" for id in self.mentioned_in(text)]
        unknown = [word for word in words if word and not self.find(word) and word.lower() not in _FILLERS]
        only_in_remarks = [id for id in self.mentioned_in(text) if id not in ids]
        if not ids and not unknown and text.strip():  # As in `after: ...`.
            unknown = [text.strip()]
        return ids, unknown or [f"({id})" for id in only_in_remarks]

    def mentioned_in(self, text: str) -> list[str]:
        """Return the ids that are words of a sentence. A bare number or the article `a` is taken for none."""
        words = words_of(re.sub(r"\b[Aa] (?=\w)", "", text))
        return [id for word in words if not word[0].isdigit() and (id := self.find(word))]

    def claims_in(self, line: str, at: int, own_id: str | None) -> Iterator[Claim]:
        """Yield each order of two tasks that a line of prose states. `own_id` is the task that it belongs to."""
        line = _NUMBERED.sub(r"\1-", re.sub(r"[`*]", "", line))
        for found in _WAITS.finditer(line):
            awaited = self._by_name.get(found["awaited"].lower())
            subject = self._by_name.get((found["subject"] or "").lower())
            is_article = found["awaited"] == "a" and found["ending"] is None
            if awaited and (waiter := subject or own_id) and not is_article:
                is_firm = found["ending"] is not None and bool(found["firm"] or (subject and not own_id))
                yield Claim(at, waiter, awaited, is_firm)
        for first, second in _ARROW.findall(line):
            if first.lower() in self._by_name and second.lower() in self._by_name:
                yield Claim(at, self._by_name[second.lower()], self._by_name[first.lower()], own_id is None)
