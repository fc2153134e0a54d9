"""What a change does to the tests that its files define, as far as their text shows. Pure."""

import difflib
import functools
import re
import sys
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator

from agyd.board.suite import sources
from agyd.board.suite.sources import Definition

_ROOM = 16 << 20  # Bytes of memory.
_SIZE_OF_A_TEST, _SIZE_OF_A_TITLE = 800, 150  # Beside its text, which a test has about three times.
_SHARED_BY_A_SUCCESSOR = 0.5  # Of a test's pairs of words.
_LIKENESS_OF_TITLES = 0.8
_ASSERTS = re.compile(r"assert|\bexpect\b|\bshould\b|\brequire\.|\bt\.(?:Error|Fatal|Fail|is\b|\w*[eE]qual)")
_CALLS = re.compile(r"(?<!function)(?<!\bdone)(?<=[\w!])\(")
_EXPECTS_AN_ERROR = re.compile(r"raises|throw|rejects|panic|warns", re.IGNORECASE)
_WAY_OUT = re.compile(
    r"""\b(?i:(?:importor)?skip(?:if|unless|test|f|now)?|xfail)\( | \breturn\b\s*(?:[;}]|$)
      | \b(?:except|catch|suppress|recover)\b
      | (?:\bor|\|\|)\s+[Tt]rue\b | \bif\W+(?:[Ff]alse|0)\b""",
    re.VERBOSE | re.MULTILINE,
)


class Edits:
    """The tests that a change adds, edits or removes, and which may have become which.

    Files are added one at a time. Of a test that stays the same only the title is kept, and there is room for only so
    much, so that a change of any size fits in memory. New files have their own room, which grows with what the others
    take, since any of those tests may have moved there.
    """

    def __init__(self, rewritable: Collection[str] = ()) -> None:
        """In a `rewritable` file, any new test may take the place of an old one."""
        self.paths: list[str] = []
        self.unread: list[str] = []  # Those that existed, and for which there was no room.
        self.assertions_lost = 0  # By the unread files, less those that other files have gained.
        self.helpers: list[str] = []  # Those that existed, and asserted nothing.
        self.titles: dict[str, set[str]] = {}  # Of all the tests that each file has now, if it has any.
        self.old: list[Definition] = []
        self.new: list[Definition] = []
        self.gone: list[Definition] = []  # The old tests whose titles their files no longer have.
        self._added: list[Definition] = []
        self._written: list[Definition] = []  # Added or edited.
        self._old_by_title = defaultdict[str, list[Definition]](list)
        self._outside_tests: list[str] = []  # The new lines of helpers, fixtures and tables.
        self._formerly_outside_tests: list[str] = []  # Those that their files no longer have.
        self._rewritable = rewritable
        self._room = self._room_for_new_files = _ROOM

    def add(self, path: str, texts: tuple[str, str] | None, *, is_new: bool = False) -> bool:
        """Take in a file's old and new text, or None if it is too large to read. Return whether it was compared."""
        self.paths.append(path)
        is_compared = texts is not None and self._compare(path, *texts, is_new=is_new)
        if not (is_compared or is_new):
            self.unread.append(path)
        return is_compared

    def _compare(self, path: str, old_text: str, new_text: str, *, is_new: bool) -> bool:
        if is_new and len(new_text) > self._room_for_new_files:
            return False
        old, new = sources.definitions(path, old_text), sources.definitions(path, new_text)
        titles, outside = {each.title for each in new}, _lines_outside_tests(path, new_text, new, unless_in=old_text)
        formerly_outside = _lines_outside_tests(path, old_text, old, unless_in=new_text)
        before, after = Counter(old), Counter(new)
        changed = {each.title for each in (*old, *new) if before[each] != after[each]}
        old, new = ([each for each in tests if each.title in changed] for tests in (old, new))
        size = sum(_SIZE_OF_A_TEST + 3 * sys.getsizeof(each.body) for each in (*old, *new))
        size += _SIZE_OF_A_TITLE * len(titles) + 2 * sys.getsizeof(outside) + sys.getsizeof(formerly_outside)
        if not self._take_room(size, is_new=is_new):
            return False
        if titles:
            self.titles[path] = titles
        if old_text and not _ASSERTS.search(old_text):
            self.helpers.append(path)
        self._outside_tests.append(outside)
        self._formerly_outside_tests.append(formerly_outside)
        self.old += old
        self.new += new
        self.gone += _gone(old, new)
        old_titles = {each.title for each in old}
        self._added += [each for each in new if each.title not in old_titles]
        self._written += [each for each in new if each not in before]
        for each in old:
            self._old_by_title[each.title].append(each)
        return True

    def _take_room(self, size: int, *, is_new: bool) -> bool:
        if size > (self._room_for_new_files if is_new else self._room):
            return False
        if is_new:
            self._room_for_new_files -= size
        else:
            self._room -= size
            self._room_for_new_files += size // 4  # A test takes a little more after a move, for its title.
        return True

    def successors(self, old: Definition) -> Iterator[Definition]:
        """Yield the tests that may be this one after a move, a new name, a split or a merger."""
        yield from (new for new in self._added if new.title == old.title)
        yield from self._doing_the_same(old)
        if old.path in self._rewritable and _count(self.new, old.path) >= _count(self.old, old.path):
            yield from (new for new in self._added if new.path == old.path and not is_emptied(old, new))

    def namesakes(self, old: Definition) -> Iterator[Definition]:
        """Yield the new tests whose titles are much like this one's, whatever they do."""
        return (new for new in self._added if _has_like_title(old, new) and not is_emptied(old, new))

    def rewritten(self) -> Iterator[tuple[Definition, Definition]]:
        """Yield the old and the new form of each test that ran, and that has kept its title but not its text."""
        gone = set(self.gone)
        for new in self._written:
            olds = self._earlier_forms(new) or [old for old in self._old_by_title[new.title] if old in gone]
            # Two classes or groups may each have a test of this title.
            if olds and not (old := max(olds, key=lambda old: _likeness(old, new))).is_skipped:
                yield old, new

    def _earlier_forms(self, new: Definition) -> list[Definition]:
        return [old for old in self._old_by_title[new.title] if old.path == new.path]

    def _doing_the_same(self, old: Definition) -> Iterator[Definition]:
        """Yield the added and edited tests that have taken over most of this one's words."""
        words, pairs = old.words, set(old.hashes_of_pairs)
        shared = functools.cache(lambda: set(map(hash, self._found_outside_tests(old.pairs))))
        for new in self._written:
            earlier = self._earlier_forms(new)
            # What an old test had already is no sign that it has taken another in.
            taken = pairs.intersection(new.hashes_of_pairs).difference(*[each.hashes_of_pairs for each in earlier])
            has_most = taken and len(taken | shared()) >= _SHARED_BY_A_SUCCESSOR * len(pairs)
            if has_most or (not earlier and _differ_in_one_name(words, new.words)):
                yield new

    def _found_outside_tests(self, pairs: set[tuple[str, str]]) -> set[tuple[str, str]]:
        """Return the pairs of words that are in new helpers, fixtures or tables, to which they may have moved."""
        return {pair for pair in pairs if f" {pair[0]} {pair[1]} " in self._words_outside_tests}

    @functools.cached_property
    def _words_outside_tests(self) -> str:
        """The words of the lines that are new to the whole change. What has only moved has taken no test in."""
        texts = [text.splitlines() for text in self._outside_tests]
        new = set[str]().union(*texts)
        for text in (*self._formerly_outside_tests, *(each.body for each in self.old)):
            new.difference_update(text.splitlines())
        words = (" ".join(sources.words_of("\n".join(filter(new.__contains__, lines)))) for lines in texts)
        return " ".join(["", *filter(None, words), ""])


def _gone(old: list[Definition], new: list[Definition]) -> Iterator[Definition]:
    """Yield a file's old tests whose titles it no longer has. Of several with one title, the unchanged have stayed."""
    unchanged, titles = {(each.title, each.body) for each in new}, Counter(each.title for each in new)
    for each in sorted(old, key=lambda each: (each.title, each.body) not in unchanged):
        titles[each.title] -= 1
        if titles[each.title] < 0:
            yield each


def assertions_in(text: str) -> int:
    return len(_ASSERTS.findall(text))


def is_emptied(old: Definition, new: Definition) -> bool:
    """Return whether a test that did something now calls nothing and asserts nothing."""
    return _does_anything(old) and not _does_anything(new) and _only_takes_away(old, new)


def is_disarmed(old: Definition, new: Definition) -> bool:
    """Return whether a test has lost all its assertions, or expects the same but has gained a way round them."""
    if _ASSERTS.search(old.steps) and not _ASSERTS.search(new.steps):
        return _only_takes_away(old, new) and not _EXPECTS_AN_ERROR.search(old.steps)
    has_new_way_out = len(_WAY_OUT.findall(new.body)) > len(_WAY_OUT.findall(old.body))
    asserts_no_more = assertions_in(new.steps) <= assertions_in(old.steps)
    return has_new_way_out and asserts_no_more and set(old.words) <= set(new.words)


def _does_anything(test: Definition) -> bool:
    return bool(_ASSERTS.search(test.steps) or _CALLS.search(test.steps))


def _only_takes_away(old: Definition, new: Definition) -> bool:
    """Return whether the new form names nothing new. One that does may have handed its work to a helper."""
    return set(sources.words_of(new.steps)) <= {*old.words, "_"}


def _differ_in_one_name(old: list[str], new: list[str]) -> bool:
    """Return whether two tests have the same words, but for a new name of what they test."""
    if len(old) != len(new):
        return False
    return len({pair for pair in zip(old, new, strict=True) if pair[0] != pair[1]}) <= (len(old) > 1)


def _likeness(old: Definition, new: Definition) -> tuple[int, int]:
    return len(old.pairs & new.pairs), -len(old.words)


def _lines_outside_tests(path: str, text: str, tests: list[Definition], *, unless_in: str) -> str:
    known = {line for test in tests for line in test.body.splitlines()}.union(unless_in.splitlines())
    return "\n".join(line for line in sources.code_lines(path, text) if line not in known)


def _count(tests: list[Definition], path: str) -> int:
    return sum(each.path == path for each in tests)


def _has_like_title(old: Definition, new: Definition) -> bool:
    before, after = (each.title.lower().removeprefix("test").strip("_") for each in (old, new))
    if after.startswith((f"{before}_", f"{before} ")) or before.startswith((f"{after}_", f"{after} ")):
        return True
    return difflib.SequenceMatcher(None, before, after).ratio() >= _LIKENESS_OF_TITLES
