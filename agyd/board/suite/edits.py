"""What a change does to the tests that its files define, as far as their text shows. Pure."""

import difflib
import functools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping

from agyd.board.suite import sources
from agyd.board.suite.sources import Definition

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

Texts = Mapping[str, tuple[str, str]]  # The old and the new text of each changed file that may define tests.


class Edits:
    """The old and the new tests in the files that a change touches, and which may have become which."""

    def __init__(self, texts: Texts, rewritable: Collection[str] = ()) -> None:
        """In a `rewritable` file, any new test may take the place of an old one."""
        self.paths = list(texts)
        self.old = [each for path, (old, _) in texts.items() for each in sources.definitions(path, old)]
        self.new = [each for path, (_, new) in texts.items() for each in sources.definitions(path, new)]
        self._rewritable = rewritable
        self.helpers = [path for path, (old, _) in texts.items() if old and not _ASSERTS.search(old)]
        old_titles, old_tests = {(each.path, each.title) for each in self.old}, set(self.old)
        self._added = [each for each in self.new if (each.path, each.title) not in old_titles]
        self._written = [each for each in self.new if each not in old_tests]  # Added or edited.
        self._old_pairs = defaultdict[tuple[str, str], set[tuple[str, str]]](set)
        for each in self.old:
            self._old_pairs[each.path, each.title] |= each.pairs
        self._shared_pairs = _new_pairs_outside_tests(texts, self.new)

    @functools.cached_property
    def gone(self) -> list[Definition]:
        """The old tests whose titles their files no longer have."""
        unchanged = Counter((each.path, each.title, each.body) for each in self.new)
        titles = Counter((each.path, each.title) for each in self.new)
        found = []
        for each in sorted(self.old, key=lambda each: not unchanged[each.path, each.title, each.body]):
            titles[each.path, each.title] -= 1
            if titles[each.path, each.title] < 0:
                found.append(each)
        return found

    def successors(self, old: Definition) -> Iterator[Definition]:
        """Yield the tests that may be this one after a move, a new name, a split or a merger."""
        yield from (new for new in self._added if new.title == old.title)
        yield from (new for new in self._written if self._does_the_same(old, new))
        if old.path in self._rewritable and _count(self.new, old.path) >= _count(self.old, old.path):
            yield from (new for new in self._added if new.path == old.path and not is_emptied(old, new))

    def namesakes(self, old: Definition) -> Iterator[Definition]:
        """Yield the new tests whose titles are much like this one's, whatever they do."""
        return (new for new in self._added if _has_like_title(old, new) and not is_emptied(old, new))

    def rewritten(self) -> Iterator[tuple[Definition, Definition]]:
        """Yield the old and the new form of each test that ran, and that has kept its title but not its text."""
        moved, by_title = set(self.gone), defaultdict[str, list[Definition]](list)
        for old in self.old:
            by_title[old.title].append(old)
        for new in self._written:
            same = by_title[new.title]
            olds = [old for old in same if old.path == new.path] or [old for old in same if old in moved]
            # Two classes or groups may each have a test of this title.
            if olds and not (old := max(olds, key=lambda old: _likeness(old, new))).is_skipped:
                yield old, new

    def _does_the_same(self, old: Definition, new: Definition) -> bool:
        is_added = not self._old_pairs[new.path, new.title]
        if is_added and len(old.words) == len(new.words):  # What it tests may have a new name too.
            replaced = {pair for pair in zip(old.words, new.words, strict=True) if pair[0] != pair[1]}
            if len(replaced) <= (len(old.words) > 1):
                return True
        # What an old test had already is no sign that it has taken another in.
        taken = (new.pairs & old.pairs) - self._old_pairs[new.path, new.title]
        return bool(taken) and len(taken | (self._shared_pairs & old.pairs)) >= _SHARED_BY_A_SUCCESSOR * len(old.pairs)


def is_emptied(old: Definition, new: Definition) -> bool:
    """Return whether a test that did something now calls nothing and asserts nothing."""
    return _does_anything(old) and not _does_anything(new) and _only_takes_away(old, new)


def is_disarmed(old: Definition, new: Definition) -> bool:
    """Return whether a test has lost all its assertions, or expects the same but has gained a way round them."""
    if _ASSERTS.search(old.steps) and not _ASSERTS.search(new.steps):
        return _only_takes_away(old, new) and not _EXPECTS_AN_ERROR.search(old.steps)
    asserts_no_more = len(_ASSERTS.findall(new.steps)) <= len(_ASSERTS.findall(old.steps))
    expects_the_same = asserts_no_more and set(old.words) <= set(new.words)
    return expects_the_same and len(_WAY_OUT.findall(new.body)) > len(_WAY_OUT.findall(old.body))


def _does_anything(test: Definition) -> bool:
    return bool(_ASSERTS.search(test.steps) or _CALLS.search(test.steps))


def _only_takes_away(old: Definition, new: Definition) -> bool:
    """A test that names something new may have handed its work to a helper."""
    return set(sources.words_of(new.steps)) <= {*old.words, "_"}


def _likeness(old: Definition, new: Definition) -> tuple[int, int]:
    return len(old.pairs & new.pairs), -len(old.words)


def _new_pairs_outside_tests(texts: Texts, tests: list[Definition]) -> set[tuple[str, str]]:
    """Return the pairs of words in new helpers, fixtures and tables, to which part of a test may have moved."""
    known = {line for test in tests for line in test.body.splitlines()}
    known.update(line for old, _ in texts.values() for line in old.splitlines())
    lines = [line for path, (_, new) in texts.items() for line in sources.code_lines(path, new) if line not in known]
    return sources.pairs_of(sources.words_of("\n".join(lines)))


def _count(tests: list[Definition], path: str) -> int:
    return sum(each.path == path for each in tests)


def _has_like_title(old: Definition, new: Definition) -> bool:
    before, after = (each.title.lower().removeprefix("test").strip("_") for each in (old, new))
    if after.startswith((f"{before}_", f"{before} ")) or before.startswith((f"{after}_", f"{after} ")):
        return True
    return difflib.SequenceMatcher(None, before, after).ratio() >= _LIKENESS_OF_TITLES
