"""Finding tests in a project's files by pattern, in the common languages. Pure."""

import array
import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence

LONGEST_LINE = 500  # Anything longer is generated.
_MOST_COMPARED = 100_000  # Characters of one test.
_CODE = r"(?:py|[cm]?[jt]sx?|go|rs|rb|java|kt|scala|cs|swift|php|exs?|dart|lua|c|cc|cpp|sh|bats)"
_TEST_FILE = re.compile(
    rf"""(?:^|/)(?:tests?|spec|e2e|testdata|__tests__|__snapshots__|__mocks__)/(?!.*\.(?:md|rst)$)
       | (?:^|[/_.-])(?:tests?|spec|conftest|test-d)\.{_CODE}$
       | (?:^|/)test[_-][^/]*\.{_CODE}$
       | \w(?:Tests?|Spec)\.{_CODE}$""",
    re.VERBOSE,
)
_NAMED = re.compile(r"\s*(?:(?:async|public|static)\s+)*(?:def|func|function|void)\s+(test\w*)\s*[(\[]")
_NAMED_IN_GO = re.compile(r"func\s+(?:\(.*?\)\s*)?((?:Test(?!Main\b)|Fuzz)(?![a-z])\w*)\(")
_JAVASCRIPT = re.compile(r"\.[cm]?[jt]sx?$")
_FUNCTION = re.compile(r"\s*(?:async\s+)?def\s")
_TITLED = re.compile(
    r"""\s*(?:await\s+)?(?: (?:t\.)?x?(?:it|test|specify)(?:\.(?!describe|step)\w+)*(?:\(.*?\))?[\s(]+
                        | @test\s+ | [\]`]\)?\( )
        (["'`])((?:\\.|(?!\1).)+)\1""",
    re.VERBOSE,
)
_TITLE_IS_BELOW = re.compile(r"\s*x?(?:it|test)(?:\.(?!each)\w+)*(?:\.each\(.*\))?\($|\s*[\]`]\)?\($")
_TABLE = re.compile(r"\s*x?(?:it|test|describe)(?:\.\w+)*\.each\b")
_ANNOTATION = re.compile(r"\s*(?:\#\[(?:\w+::)?test\b|@(?:Parameterized)?Test\b|\[(?:Test|Fact|Theory)\b)")
_ANNOTATED = re.compile(r"[^(]*\b(?:fn|fun|void|Task)\s+(\w+)\s*\(")
_GROUP = re.compile(r"\s*(?:class\s|(?:test\.)?x?(?:describe|suite|context)\b)")
_DECORATOR = re.compile(r"\s*(?:@|\#\[)")
_CLOSING = re.compile(r"\s*[)\]}`]")
_COMMENT = re.compile(r"\s*(?:\#(?!\[)|//)")
_BLOCK_COMMENT = re.compile(r"^[ \t]*/\*.*?(?:\*/|\Z)", re.DOTALL | re.MULTILINE)
_LONG_STRING = re.compile(r"""(^[ \t]*)?(\"{3}|'{3}).*?\2""", re.DOTALL | re.MULTILINE)
# These turn a test off whatever the circumstances. The first kind stands at its head, and the second in its body.
_MARKED_SKIPPED = re.compile(
    r"""(?:@|mark\.|unittest\.)(?:skip|xfail|expectedFailure)\b(?!\(\s*(?:sys|os|platform)\.)
      | \bskip[iI]f\(\s*(?:True|true|1)\b | \bskipUnless\(\s*False\b
      | ^\s*(?:it|test|describe|suite|context)(?:\.\w+)*\.(?:skip|todo|fixme|failing|fails)\b
      | ^\s*x(?:it|test|describe|context)\b
      | \{\s*(?:skip|todo):\s*(?:true|["'`]) | \#\[(?:ignore|cfg\((?:any\(\)|false)\)) | @(?:Disabled|Ignore)\b""",
    re.VERBOSE,
)
_SKIPS_ITSELF = re.compile(
    r"\s*(?:pytest\.(?:skip|xfail)\(|self\.skipTest\(|raise .*SkipTest|(?:t|this)\.[sS]kip(?:f|Now)?\()"
)
_RETURNS = re.compile(r"\s*return(?: None| True| true| Ok\(\(\)\))?;?\s*(?:$|\#|//)")
_SKIPS_ITS_FILE = re.compile(
    r"^(?:pytestmark\s*=.*mark\.skip\b|pytest\.skip\(|raise .*SkipTest|__test__ = False|//go:build ignore)", re.M
)
_PROVES_NOTHING = re.compile(
    r"""\bassert\s+(?:True|1|1\ ==\ 1)\ *(?:$|[,\#].*) | (?:\bself\.)?\bassert[\w.]*!?\((?:(?:True|true|1)(?:,\ )?)+\)
      | \bexpect\((?:true|1)\)\.[\w.]+(?:\((?:true|1)?\))? | \bpass\b | (?:\bprint|console\.log|\bt\.Logf?)\(["'][^(]*\)
      | \s(?:\#|//)\s.*""",
    re.VERBOSE | re.MULTILINE,
)
_WORD = re.compile(r"\w+")
_FILLER = re.compile(r"assert\w*|self|expect|to[A-Z]\w*|(?:deep|strict|deepStrict)?[eE]qual|const|let|var|new|await|t")


@dataclasses.dataclass(frozen=True)
class Definition:
    """A test as its file has it."""

    path: str
    title: str
    body: str  # With its decorators or its table, and without its title.
    steps: str  # What it does when it runs, less any statement that can only pass.
    is_skipped: bool

    @property
    def is_template(self) -> bool:
        """Whether a runner fills in its title, and so reports it under other names."""
        return bool(re.search(r"%[a-z#]|\$[{\w]", self.title))

    @property
    def words(self) -> list[str]:
        """The words of its body that say what it tests."""
        return self._words.split()

    @property
    def pairs(self) -> set[tuple[str, str]]:
        """Each pair of neighbouring words. A test that shares most of these with another does much the same."""
        words = self._words[:_MOST_COMPARED].split()
        return set(itertools.pairwise(words if len(words) > 1 else ["", *words]))

    @functools.cached_property
    def hashes_of_pairs(self) -> Sequence[int]:
        """Its pairs in a form that is small enough to keep, since each test may be compared with each other."""
        return array.array("q", map(hash, self.pairs))

    @functools.cached_property
    def _words(self) -> str:
        return " ".join(words_of(self.body))  # As a list they would take ten times the memory.


def is_test_file(path: str) -> bool:
    """Return whether the file is there only for the tests: a test, or a helper or data of one."""
    return bool(_TEST_FILE.search(path))


def may_define_tests(path: str) -> bool:
    """Return whether tests are to be looked for in the file. Rust keeps them beside the code."""
    return path.endswith(".rs") or (is_test_file(path) and bool(re.search(rf"\.{_CODE}$", path)))


def words_of(code: str) -> list[str]:
    """Return the names and values in some code, without the words that every test has."""
    return [word for word in _WORD.findall(code) if not _FILLER.fullmatch(word)]


def code_lines(path: str, text: str) -> list[str]:
    """Return a file's lines without comments and docstrings. A string of several lines in Python becomes one line."""
    if path.endswith(".py"):
        text = _LONG_STRING.sub(lambda found: " ".join(found[0].split()) if found[1] is None else "", text)
    elif not path.endswith((".sh", ".bats")):
        text = _BLOCK_COMMENT.sub("", text)
    return [line[:LONGEST_LINE] for line in text.splitlines() if line.strip() and not _COMMENT.match(line)]


def definitions(path: str, text: str) -> list[Definition]:
    """Return the tests that a file defines. Each ends where the indentation goes back."""
    lines, is_file_skipped = code_lines(path, text), bool(_SKIPS_ITS_FILE.search(text))
    found, skipped_up_to, function_ends_at = [], 0, 0
    for number, line in enumerate(lines):
        if number < function_ends_at:  # No runner looks inside a Python function.
            continue
        if _FUNCTION.match(line):
            function_ends_at = _end_of(lines, number)
        if _GROUP.match(line) and any(map(_MARKED_SKIPPED.search, lines[_start_of(lines, number) : number + 1])):
            skipped_up_to = max(skipped_up_to, _end_of(lines, number))
        if (title := _title_at(path, lines, number)) is not None:
            found.append(_definition(path, title, lines, number, is_off=is_file_skipped or number < skipped_up_to))
    return found


def _definition(path: str, title: str, lines: list[str], number: int, *, is_off: bool) -> Definition:
    """Read the test that is declared on this line. `is_off` says that its whole file or group is skipped."""
    head, inside = lines[_start_of(lines, number) : number + 1], lines[number + 1 : _end_of(lines, number)]
    depth = min((_indent(line) for line in inside if not _CLOSING.match(line)), default=0)
    run = list(itertools.takewhile(lambda line: not (_indent(line) == depth and _RETURNS.match(line)), inside))
    is_marked = any(_MARKED_SKIPPED.search(line) for line in head if "param(" not in line)
    skips_itself = any(_indent(line) == depth and _SKIPS_ITSELF.match(line) for line in run)
    after_title = lines[number].partition(title)[2]
    return Definition(
        path,
        title=re.sub(r"\\(.)", r"\1", title),
        body="\n".join([*head[:-1], after_title, *inside]),
        steps=_PROVES_NOTHING.sub("", "\n".join([after_title, *run])),
        is_skipped=is_off or is_marked or skips_itself,
    )


def _title_at(path: str, lines: list[str], number: int) -> str | None:
    """Return the title of the test that is declared on this line, if one is."""
    line = lines[number]
    if path.endswith(".go"):
        return found[1] if path.endswith("_test.go") and (found := _NAMED_IN_GO.match(line)) else None
    if not _JAVASCRIPT.search(path) and (found := _NAMED.match(line)):
        return None if any("fixture" in each for each in lines[_start_of(lines, number) : number]) else found[1]
    if path.endswith((".py", ".sh")):  # There, `test "a"` declares nothing.
        return None
    if _TITLE_IS_BELOW.match(line):  # A formatter has broken the line.
        line += "".join(lines[number + 1 : number + 2]).strip()
    if found := _TITLED.match(line):
        is_group = _CLOSING.match(line) and "describe" in lines[_start_of(lines, number)]
        return None if is_group else found[2]
    if (found := _ANNOTATED.match(line)) and any(map(_ANNOTATION.match, lines[max(number - 3, 0) : number + 1])):
        return found[1]
    return None


def _indent(line: str) -> int:
    return len(line) - len(line.lstrip())


def _start_of(lines: list[str], number: int) -> int:
    """Return the first line of the decorators or the table that lead up to this line."""
    start, indent = number, _indent(lines[number])
    for above in range(number - 1, -1, -1):
        line = lines[above]
        if _indent(line) > indent or (_indent(line) == indent and line.strip() in (")", "])")):
            continue
        is_its_table = _TABLE.match(line) and _CLOSING.match(lines[number])
        if _indent(line) < indent or not (_DECORATOR.match(line) or is_its_table):
            break
        start = above
    return start


def _end_of(lines: list[str], number: int) -> int:
    """Return the number of the line after the block that begins on this one."""
    indent = _indent(lines[number])
    for below in range(number + 1, len(lines)):
        if _indent(lines[below]) <= indent and not _CLOSING.match(lines[below]):
            return below
    return len(lines)
