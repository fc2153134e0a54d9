"""Reading what test runners write: JUnit's XML, Jest's JSON, and the totals at the end of their output. Pure.

All of it was written by the code under test, so whatever is malformed counts as no report.
"""

import io
import re
from collections import Counter
from xml.etree import ElementTree

import msgspec

from agyd.board.suite.results import Case, Outcome
from agyd.protocol.board import Counts

_ROW = re.compile(r"([\w.]+)(\[.*\]|/.*|\(.*\))", re.DOTALL)
_COLOUR = re.compile(r"\x1b\[[\d;]*m")
_TOTALS = re.compile(
    r"""^(?: =*\ ?(?=\d+\ \w+.*\ in\ [\d.]+s)   # pytest
           | \ *Tests:?\ +                      # Jest and Vitest
           | test\ result:\ \w+\.\              # cargo
           | \ *(?=\d+\ (?:pass(?:ed|ing)|pending|failing)\b)   # Mocha and Playwright
        )(.*)""",
    re.VERBOSE | re.MULTILINE,
)
_NUMBER_AND_WORD = re.compile(r"\b(\d{1,9}) ([a-z]+)")
_TAP_TOTAL = re.compile(r"^[#\N{INFORMATION SOURCE}] (pass|fail|skip|skipped|todo) +(\d{1,9})$", re.MULTILINE)
_GO_TEST = re.compile(r"^ *--- (PASS|FAIL|SKIP): ", re.MULTILINE)
_UNITTEST = re.compile(r"^Ran (\d{1,9}) tests? in .*\s+(?:OK|FAILED|NO TESTS RAN)(.*)", re.MULTILINE)
_UNITTEST_DETAIL = re.compile(r"(failures|errors|skipped|expected failures)=(\d{1,9})")
_NONE_RAN = re.compile(r"^=* ?no tests ran in |^No tests? (?:files )?found", re.MULTILINE)
_OUTCOMES: dict[str, Outcome] = {
    **dict.fromkeys(["pass", "passed", "passing", "xpassed"], "passed"),
    **dict.fromkeys(["fail", "failed", "failing", "failures", "error", "errors"], "failed"),
    **dict.fromkeys(["skip", "skipped", "pending", "ignored", "todo", "xfailed", "expected failures"], "skipped"),
}


def junit_cases(report: bytes) -> list[Case] | None:
    """Return the tests in a JUnit report, or None if it is not one."""
    cases = []
    try:
        for _, element in ElementTree.iterparse(io.BytesIO(report)):  # The root ends last.
            if element.tag == "testcase":
                cases.append(_junit_case(element))
                element.clear()
    except (ElementTree.ParseError, ValueError, LookupError):
        return None
    return cases if element.tag in ("testsuites", "testsuite") else None


def _junit_case(element: ElementTree.Element) -> Case:
    tags = {child.tag for child in element}
    outcome: Outcome = "failed" if tags & {"failure", "error"} else "skipped" if "skipped" in tags else "passed"
    name = element.get("name", "")
    title, row = found.groups() if (found := _ROW.fullmatch(name)) else (name, "")
    return Case(element.get("classname", ""), title, outcome, row=row)


class _JestTest(msgspec.Struct, rename="camel"):
    title: str
    status: str
    ancestor_titles: list[str] = []


class _JestFile(msgspec.Struct, rename="camel"):
    name: str
    assertion_results: list[_JestTest]
    status: str = ""


class _JestReport(msgspec.Struct, rename="camel"):
    test_results: list[_JestFile]


def jest_cases(report: bytes, folder: str) -> list[Case] | None:
    """Return the tests in a report in Jest's format, or None if it is not one. Files are named from `folder`."""
    try:
        files = msgspec.json.decode(report, type=_JestReport).test_results
    except (msgspec.DecodeError, UnicodeDecodeError):
        return None
    cases = []
    for file in files:
        path = file.name.removeprefix(f"{folder}/")
        if file.status == "failed" and not file.assertion_results:  # It could not be loaded.
            cases.append(Case("", path, "failed"))
        for test in file.assertion_results:
            cases.append(Case(path, test.title, _OUTCOMES.get(test.status, "skipped"), " ".join(test.ancestor_titles)))
    return cases


def printed_counts(output: str) -> Counts | None:
    """Add up the totals that test runners have printed. Return None if there are none."""
    output = _COLOUR.sub("", output)
    found = [(word, int(number)) for line in _TOTALS.findall(output) for number, word in _NUMBER_AND_WORD.findall(line)]
    found += [(word, int(number)) for word, number in _TAP_TOTAL.findall(output)]
    found += [(word.lower(), 1) for word in _GO_TEST.findall(output)]
    for ran, rest in _UNITTEST.findall(output):
        others = [(word, int(number)) for word, number in _UNITTEST_DETAIL.findall(rest)]
        found += [("passed", max(int(ran) - sum(number for _, number in others), 0)), *others]
    totals = Counter[Outcome]()
    for word, number in found:
        if word in _OUTCOMES:
            totals[_OUTCOMES[word]] += number
    if not (totals or _NONE_RAN.search(output)):
        return None
    return Counts(totals["passed"], totals["failed"], totals["skipped"])
