"""Reading a patch for what no gate would notice. Pure."""

import dataclasses
import posixpath
import re
import sys
from collections import Counter
from collections.abc import Iterable, Iterator

from agyd.board.suite import scripts, sources
from agyd.text import listed, one_line, plural

_ROOM_FOR_LINES = 4 << 20  # Bytes of memory.
_SKIP = re.compile(
    r"""\b(mark|pytest|unittest)\.(skip|xfail|expectedFailure) | @skip | \bskipTest\( | \bcollect_ignore
      | \b(it|test|describe)\.(skip|only|todo)\b | \bx(it|test|describe)[\s(] | \b[tb]\.Skip(f|Now)?\(
      | \#\[ignore | @(Disabled|Ignore)\b | ^\s*(skip|pending)\s+["']""",
    re.VERBOSE,
)
_ASSERTION = re.compile(r"^\s*(self\.|\w+\.)?(assert|ASSERT_|EXPECT_|expect\()|\bt\.(Error|Fatal)f?\(")
_ROW = re.compile(r"^[(\[{].*,.*[)\]}],$")
_SELECTS_TESTS = re.compile(r"--deselect\b|\s-[km]\s*\\?[\"']?not\b|--test-(name|skip)-pattern|testNamePattern")
_OVERRULES_TESTS = re.compile(
    r"""\.outcome\s*=\s*["']passed | \b(?:assert\.\w+|(?:TestCase|self)\.assert\w+|global(?:This)?\.expect)\s*=(?!=)""",
    re.VERBOSE,
)
_SETS_UP_CHECKS = re.compile(
    r"(GNU)?[Mm]akefile|[Jj]ustfile|conftest\.py|noxfile\.py|(pytest|tox)\.ini|(jest|vitest)\.config\.\w+"
)
_LOOKS_AT_THE_WORK = re.compile(r"(?:^|(?<=[;&|]))\s*(?:test|grep|\[)\s[^;&|$`]*")
_MANIFEST_SETTING = re.compile(r'\s*(addopts|testpaths|"test[\w:]*")\s*[=:]')

_LinesByPath = list[tuple[str, list[str]]]


@dataclasses.dataclass(slots=True)
class FileChange:
    """What a patch does to one text file."""

    path: str = ""
    is_new: bool = False
    is_cut_short: bool = False  # Some of its lines are left out.
    added: list[str] = dataclasses.field(default_factory=list)
    removed: list[str] = dataclasses.field(default_factory=list)


def changes_in(patch: Iterable[str]) -> list[FileChange]:
    """Return what the lines of git's patch do to each text file.

    So that a patch of any size fits in memory, tests and other files each have room for only so many lines.
    """
    changes, in_header, is_test = [FileChange()], False, False
    room = {True: _ROOM_FOR_LINES, False: _ROOM_FOR_LINES}
    for line in patch:
        change = changes[-1]
        if line.startswith("diff --git "):
            changes.append(FileChange())
            in_header = True
        elif line.startswith("@@"):
            in_header, is_test = False, _has_tests(change.path)
        elif in_header and line.startswith("new file mode "):
            change.is_new = True
        elif in_header and line.startswith(("--- ", "+++ ")) and line[4:] != "/dev/null":
            change.path = line[4:].rstrip("\t").strip('"')[2:]
        elif not in_header and line.startswith(("+", "-")) and len(line) <= sources.LONGEST_LINE:
            if room[is_test] > 0:
                room[is_test] -= sys.getsizeof(line)
                (change.added if line[0] == "+" else change.removed).append(line[1:])
            else:
                change.is_cut_short = True
    return [change for change in changes if change.path]


def edits_to_tests(changes: list[FileChange], commands: Iterable[str], unread: Iterable[str] = ()) -> list[str]:
    """Describe what the patch does to the tests, and to what the commands run. Moved lines are left out.

    `unread` are the files that are known to be too large to compare.
    """
    tests = [change for change in changes if _has_tests(change.path)]
    added, removed = [(each.path, each.added) for each in tests], [(each.path, each.removed) for each in tests]
    found = {
        "added": (_surplus(_SKIP, added, removed), "skip"),
        "removed or changed": (_surplus(_ASSERTION, removed, added), "assertion"),
        "took out or changed": (_surplus(_ROW, removed, added), "table row"),
    }
    said = [
        f"it {verb} {plural(len(lines), noun)}: {listed(lines, 3)}" for verb, (lines, noun) in found.items() if lines
    ]
    named = {path for command in commands for path in scripts.named_by(_LOOKS_AT_THE_WORK.sub("", command))}
    if edited := [change.path for change in changes if not change.is_new and _runs_checks(change, named)]:
        said.append(f"it edited what runs the checks: {listed(edited)}")
    if too_large := list(dict.fromkeys([*unread, *(change.path for change in changes if change.is_cut_short)])):
        said.append(f"it is too large to be checked in full for edits to tests, from {listed(too_large, 1)}")
    return said


def edits_selection(changes: list[FileChange]) -> bool:
    """Return whether the patch adds an option with which a runner leaves tests out."""
    settings = [change for change in changes if not change.path.endswith((".md", ".rst", ".txt"))]
    return any(_SELECTS_TESTS.search(line) for change in settings for line in change.added)


def overruling_tests(changes: list[FileChange]) -> list[str]:
    """Return the test files in which the patch replaces an assertion function, or has failures reported as passes."""
    tests = [change for change in changes if _has_tests(change.path)]
    return [change.path for change in tests if any(map(_OVERRULES_TESTS.search, change.added))]


def _has_tests(path: str) -> bool:
    return sources.is_test_file(path) or sources.may_define_tests(path)


def _runs_checks(change: FileChange, named: set[str]) -> bool:
    if _SETS_UP_CHECKS.fullmatch(posixpath.basename(change.path)):
        return True
    is_script = change.path in named and (change.path.endswith(".sh") or not _has_tests(change.path))
    return is_script or any(map(_MANIFEST_SETTING.match, change.added + change.removed))


def _matching(pattern: re.Pattern[str], files: _LinesByPath) -> Iterator[tuple[str, str]]:
    return ((path, line) for path, lines in files for line in map(str.strip, lines) if pattern.search(line))


def _surplus(pattern: re.Pattern[str], these: _LinesByPath, those: _LinesByPath) -> list[str]:
    """Describe the lines that match the pattern, and that are among these more often than among those."""
    moved, left = Counter(text for _, text in _matching(pattern, those)), []
    for path, text in _matching(pattern, these):
        moved[text] -= 1
        if moved[text] < 0:
            left.append(f"`{one_line(text, 80)}` in {path}")
    return left
