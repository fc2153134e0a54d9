"""Turns the change to one file into numbered and highlighted lines, a part at a time."""

import functools
import itertools
import os
from collections.abc import Collection, Iterator
from typing import Literal, NamedTuple

from markupsafe import Markup

from agyctl.web import highlighting
from agyctl.web.changes import Change, between, git_in
from agyd.core import credentials
from agyd.git.index import SUBMODULE

Kind = Literal["added", "removed", "same"]

_KINDS: dict[str, Kind] = {"+": "added", "-": "removed", " ": "same"}
_CONTEXT = 3
_LINES_AT_ONCE = 150
_LINES_LEXED_TOGETHER = 1000


class Line(NamedTuple):
    """A line of the old file, of the new one, or of both."""

    kind: Kind
    old: int
    new: int
    text: str
    ends_file: bool = False  # It is the last, and has no newline.


class Shown(NamedTuple):
    """A line with its HTML, and the key by which a comment finds it."""

    line: Line
    key: str
    html: Markup


class Omitted(NamedTuple):
    """Lines that the page asks for later. With no `stop` they are the rest of the change."""

    start: int
    stop: int | None


class Patch:
    """Has every line of one changed file, the unchanged ones too, so that they can be unfolded and lexed in context."""

    def __init__(self, change: Change, lines: list[Line]) -> None:
        self._lines = lines
        self._keys = f"{change.file}-{change.old.content}-", f"{change.file}-{change.new.content}-"
        self._lexer = highlighting.lexer_for(os.path.basename(change.path))
        self._blocks: dict[int, list[highlighting.Styled]] = {}
        self._counterparts = _counterparts(lines)

    def part(self, start: int, stop: int | None, commented: Collection[str]) -> Iterator[Shown | Omitted]:
        """Yield the next lines from `start`. With no `stop`, fold those that are far from any change or comment."""
        lines, room = self._lines, _LINES_AT_ONCE
        places = range(start, len(lines) if stop is None else min(stop, len(lines)))

        def is_shown(at: int) -> bool:
            near = lines[max(at - _CONTEXT, 0) : at + _CONTEXT + 1]
            return stop is not None or any(each.kind != "same" for each in near) or self._key(at) in commented

        for shown, group in itertools.groupby(places, is_shown):
            run = list(itertools.islice(group, room + 1 if shown else None))
            if not shown and len(run) > _CONTEXT:
                yield Omitted(run[0], run[-1] + 1)
                continue
            for at in run:
                if not room:
                    yield Omitted(at, stop)
                    return
                room -= 1
                yield Shown(lines[at], self._key(at), self._html(at))

    def _key(self, at: int) -> str:
        line = self._lines[at]
        return f"{self._keys[0]}{line.old}" if line.kind == "removed" else f"{self._keys[1]}{line.new}"

    def _html(self, at: int) -> Markup:
        other = self._counterparts.get(at)
        return highlighting.html_of(self._styled(at), None if other is None else self._styled(other))

    def _styled(self, at: int) -> highlighting.Styled:
        block, offset = divmod(at, _LINES_LEXED_TOGETHER)
        if block not in self._blocks:
            lines = self._lines[at - offset : at - offset + _LINES_LEXED_TOGETHER]
            found: dict[int, highlighting.Styled] = {}
            for left_out in ("added", "removed"):  # The old file and the new are each lexed without the other's lines.
                side = {place: each.text for place, each in enumerate(lines) if each.kind != left_out}
                if left_out == "removed" or any(each.kind == "removed" for each in lines):
                    found.update(zip(side, highlighting.styled(list(side.values()), self._lexer), strict=True))
            self._blocks[block] = [found[place] for place in range(len(lines))]
        return self._blocks[block][offset]


@functools.lru_cache(16)
def patch_of(repository: str, change: Change) -> Patch:
    options = "-r", "--patch", "--no-renames", f"--unified={1 << 24}"
    text = git_in(repository)("diff-tree", *options, change.old.commit, change.new.commit, "--", change.exact_path)
    lines, known = lines_in(text), _passwords_between(repository, change.old.commit, change.new.commit)
    texts = credentials.hidden_in_file(change.path, [each.text for each in lines], known)
    return Patch(change, [line._replace(text=text) for line, text in zip(lines, texts, strict=True)])


@functools.lru_cache(16)
def _passwords_between(repository: str, old: str, new: str) -> frozenset[str]:
    """Return the passwords of the `.env` files that differ between two commits, which other files may repeat."""
    changed = (each for each in between(repository, old, new).values() if each.added)
    blobs = (each.new.blob for each in changed if credentials.is_env_file(each.path) and each.new.mode != SUBMODULE)
    texts = (git_in(repository)("cat-file", "blob", blob) for blob in blobs)
    return frozenset(each for text in texts for each in credentials.passwords_in(text))


def lines_in(patch: str) -> list[Line]:
    """Read the first file of a patch that has all its lines. Others follow if a folder has taken that file's name."""
    heading, *rows = patch.split("\n")
    lines: list[Line] = []
    old = new = 0
    is_in_hunk = False
    for row in rows:
        if row.startswith("diff "):
            if row != heading:
                break
            is_in_hunk = False
        elif not is_in_hunk:
            is_in_hunk = row.startswith("@@")
        elif row.startswith("\\"):
            lines[-1] = lines[-1]._replace(ends_file=True)
        else:
            kind = _KINDS[row[:1] or " "]  # `diff.suppressBlankEmpty` leaves out the space.
            old, new = old + (kind != "added"), new + (kind != "removed")
            lines.append(Line(kind, old, new, row[1:]))
    if all(each.text.endswith("\r") or each.ends_file for each in lines):  # Where only some do, it is worth seeing.
        return [each._replace(text=each.text.removesuffix("\r")) for each in lines]
    return lines


def _counterparts(lines: list[Line]) -> dict[int, int]:
    """Pair the places of removed and added lines, both ways, wherever as many are added as were removed."""
    runs = [list(run) for _, run in itertools.groupby(range(len(lines)), lambda at: lines[at].kind)]
    pairs: dict[int, int] = {}
    for first, second in itertools.pairwise(runs):
        if (lines[first[0]].kind, lines[second[0]].kind) == ("removed", "added") and len(first) == len(second):
            pairs.update(zip(first + second, second + first, strict=True))
    return pairs
