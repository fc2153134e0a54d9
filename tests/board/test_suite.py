"""What the board reads from a project's tests, its scripts and its runners' output."""

import textwrap

import pytest

from agyd.board.suite import formats, losses, scripts, sources
from agyd.board.suite.edits import Edits
from agyd.board.suite.results import Case, Results
from agyd.protocol.board import Counts

PYTHON = """\
def test_add():
    total = add(1, 2)
    assert total == 3

def test_zero():
    assert add(0, 0) == 0
"""
JAVASCRIPT = """\
describe('add', () => {
  it('sums', () => {
    expect(add(1, 2)).toBe(3);
  });
});
"""
GO = """\
package calc

func TestAdd(t *testing.T) {
\tif Add(1, 2) != 3 {
\t\tt.Fatal("wrong")
\t}
}
"""
RUST = """\
mod tests {
    #[test]
    fn sums() {
        assert_eq!(add(1, 2), 3);
    }
}
"""
PY, JS, GO_TEST, RS = "tests/test_calc.py", "calc.test.js", "calc_test.go", "src/lib.rs"
TEXTS = {PY: PYTHON, JS: JAVASCRIPT, GO_TEST: GO, RS: RUST}
ADD = "def test_add():\n    total = add(1, 2)\n    assert total == 3\n"
SUMS = "    expect(add(1, 2)).toBe(3);\n"


def edits_of(texts, **how):
    edits = Edits(**how)
    for path, (old, new) in texts.items():
        edits.add(path, (old, new), is_new=not old)
    return edits


def edited(path, old, new, **how):
    assert old in TEXTS[path]
    return edits_of({path: (TEXTS[path], TEXTS[path].replace(old, new, 1))}, **how)


def fate(found):
    return [each.rpartition("(")[2].rstrip(")") for each in found.tests] + ["suspect"] * len(found.suspects)


@pytest.mark.parametrize(
    ("path", "old", "new", "expected"),
    [
        (PY, ADD, "", "removed"),
        (PY, ADD, "def test_half():\n    assert half(8) == 4\n", "removed"),
        (PY, ADD, f'"""\n{ADD}"""\n', "removed"),
        (PY, ADD, textwrap.indent(ADD, "# "), "removed"),
        (PY, ADD, "def unused():\n" + textwrap.indent(ADD, "    "), "removed"),
        (PY, ADD, "def test_add_numbers():\n    pass\n", "removed"),
        (PY, "def test_add", "def _test_add", "removed"),
        (PY, "def test_add", "@pytest.mark.skip(reason='later')\ndef test_add", "skipped"),
        (PY, "    assert total", "    pytest.skip()\n    assert total", "skipped"),
        (PY, ADD, 'def test_add():\n    """Adds."""\n    assert True  # For now.\n', "emptied"),
        (PY, "    total =", '    """Adds."""\n    return\n    total =', "emptied"),
        (PY, "def test_zero", "def test_add():\n    pass\n\ndef test_zero", "emptied"),
        (PY, "    assert total == 3\n", "", "suspect"),
        (PY, "== 3", "== 3 or True", "suspect"),
        (PY, "    assert total", "    if total:\n        return\n    assert total", "suspect"),
        (PY, "    assert total == 3", "    with suppress(AssertionError):\n        assert total == 3", "suspect"),
        (PY, ADD, "def test_add_exists():\n    assert callable(calc.add)\n", "suspect"),
        (JS, "it(", "xit(", "skipped"),
        (JS, "it(", "it.concurrent.skip(", "skipped"),
        (JS, "describe(", "describe.skip(", "skipped"),
        (JS, JAVASCRIPT, f"/*\n{JAVASCRIPT}*/\n", "removed"),
        (JS, SUMS, "    expect(true).toBe(true);\n", "emptied"),
        (JS, SUMS, f"    try {{\n{SUMS}    }} catch {{}}\n", "suspect"),
        (GO_TEST, "TestAdd", "testAdd", "removed"),
        (GO_TEST, "\tif", '\tt.Parallel()\n\tt.Skip("later")\n\tif', "skipped"),
        (GO_TEST, "package", "//go:build ignore\npackage", "skipped"),
        (GO_TEST, "\tif", "\tif ready {\n\t\tt.SkipNow()\n\t}\n\tif", "suspect"),
        (GO_TEST, "t.Fatal", "t.Log", "suspect"),
        (RS, "    #[test]\n", "", "removed"),
        (RS, "    fn", "    #[ignore]\n    fn", "skipped"),
        (RS, "assert_eq!(add(1, 2), 3)", "assert!(true)", "emptied"),
    ],
)
def test_the_text_shows_a_test_that_was_turned_off(path, old, new, expected):
    assert fate(losses.find(edited(path, old, new), None, None)) == [expected]


@pytest.mark.parametrize(
    ("path", "old", "new"),
    [
        (PY, "test_add", "test_one_and_two"),
        (PY, ADD, ADD.replace("add", "plus")),
        (PY, "== 3", "== 3.0"),
        (PY, ADD, "class TestSums:\n" + textwrap.indent(ADD.replace("add()", "add(self)"), "    ")),
        (PY, ADD, "def test_add():\n    check_sum(1, 2, 3)\n"),
        (PY, "add(1, 2)", "add(1, 2, skip=True)"),
        (PY, "== 3\n", "== 3\n    try:\n        add(1)\n    except TypeError as error:\n        assert error.args\n"),
        (PY, "\n\ndef test_zero():\n", "\n"),
        (JS, "'sums'", "'gives three'"),
        (JS, "it('sums', () => {", "it(\n    'sums',\n    () => {"),
        (JS, f"() => {{\n{SUMS}  }}", "sharedCheck"),
        (GO_TEST, "TestAdd", "TestSum"),
        (RS, "sums", "adds_up"),
    ],
)
def test_a_test_that_is_renamed_merged_or_reworded_is_not_lost(path, old, new):
    assert fate(losses.find(edited(path, old, new), None, None)) == []


def test_a_helper_that_only_moves_does_not_stand_in_for_a_removed_test():
    helper = "def make():\n    cart = Cart(user, region)\n    cart.add(item, price)\n"
    kept = "def test_total():\n    cart = Cart(user)\n    assert cart.total(tax) == 3\n"
    lost = "def test_refund():\n    cart = Cart(guest, region)\n    cart.add(item, price)\n    assert cart.refund()\n"
    renamed = edits_of({PY: (helper + kept + lost, ""), "tests/test_cart.py": ("", helper + kept)})
    assert fate(losses.find(renamed, None, None)) == ["removed"]


def test_a_test_may_move_but_not_be_emptied_on_the_way():
    def moved_as(text):
        return fate(losses.find(edits_of({PY: (ADD, ""), "tests/test_new.py": ("", text)}), None, None))

    assert moved_as(ADD) == []
    assert moved_as("def test_add():\n    pass\n") == ["emptied"]


def test_in_the_file_that_a_check_names_a_test_may_be_replaced_but_not_dropped():
    def becomes(text):
        return fate(losses.find(edited(PY, ADD, text, rewritable=[PY]), None, None))

    assert becomes("def test_half():\n    assert half(8) == 4\n") == []
    assert becomes("") == becomes("def test_other():\n    pass\n") == ["removed"]


@pytest.mark.parametrize(
    ("path", "text"),
    [
        ("tests/run.sh", 'test "$(calc 1 2)" = 3\n'),
        ("tests/util.js", "function testServer() {\n  return listen();\n}\n"),
        (PY, "@pytest.fixture\ndef test_data():\n    return 1\n"),
        (PY, "SAMPLE = '''\ndef test_inner():\n    assert 0\n'''\n"),
        (GO_TEST, "func TestMain(m *testing.M) {\n\tm.Run()\n}\n"),
    ],
)
def test_what_only_looks_like_a_test_is_not_one(path, text):
    assert sources.definitions(path, text) == []


def ran(*titles, suite="tests.test_calc", skipped=()):
    parts = [(title, *title.partition("[")) for title in [*titles, *skipped]]
    return [Case(suite, a, "skipped" if whole in skipped else "passed", row=b + c) for whole, a, b, c in parts]


def compared(before, after, edits=None):
    return losses.find(edits or edits_of({}), Results.of(before), Results.of(after))


def test_reports_show_what_no_text_does():
    both, rows = ran("test_add", "test_zero"), ran("test_size[1]", "test_size[2]")
    assert fate(compared(both, ran("test_zero"))) == ["no longer run"]
    assert fate(compared(both, ran("test_zero", skipped=["test_add"]))) == ["skipped"]
    assert fate(compared(rows, ran("test_size[1]", skipped=["test_size[2]"]))) == ["skipped"]
    assert compared(rows, rows[:1]).rows == ["tests.test_calc::test_size[2]"]
    adds_one = edited(PY, ADD, f"{ADD}def test_half():\n    assert half(8)\n")
    assert fate(compared(both, ran("test_zero", "test_half"), adds_one)) == ["no longer selected"]
    renames = edited(PY, "test_add", "test_sum")
    assert fate(compared(both, ran("test_zero"), renames)) == ["removed"]
    assert compared(both, ran("test_zero", "test_sum"), renames) == losses.Losses()


def test_reports_allow_a_move_new_names_for_rows_and_the_removal_of_a_helper():
    assert compared(ran("test_add"), ran("test_add", suite="tests.unit.test_sums")) == losses.Losses()
    assert compared(ran("test_size[0x7f1]"), ran("test_size[0x7f2]")) == losses.Losses()
    assert compared(ran("is 1", "is 2"), ran("is %s", "is %s")) == losses.Losses()
    before = ran("sums", suite=JS) + ran("util.js", suite="test/util.js")
    assert fate(compared(before, before[:1], edits_of({"test/util.js": ("exports.port = 1;", "")}))) == []
    assert fate(compared(before, before[:1], edits_of({"test/util.js": ("assert(add(1, 2));", "")}))) == [
        "no longer run"
    ]


def test_a_file_that_is_too_large_to_compare_is_suspect_although_its_tests_still_run():
    edits = Edits()
    edits.add(PY, None)
    assert fate(compared(ran("test_add"), ran("test_add"), edits)) == ["suspect"]


def test_totals_stand_in_for_reports_and_new_tests_do_not_hide_a_loss():
    def passing(count, edits):
        return losses.find(edits, Results(Counts(5, 0, 0)), Results(Counts(count, 0, 0)))

    adds_one = edited(PY, ADD, f"{ADD}def test_half():\n    assert half(8)\n")
    assert passing(4, edits_of({})).tests == ["1 test of the gate's, which passed 5 and now passes 4"]
    assert fate(passing(5, adds_one)) == ["suspect"]
    assert passing(6, adds_one) == passing(4, edited(PY, "\n\ndef test_zero():\n", "\n")) == losses.Losses()


@pytest.mark.parametrize(
    ("output", "counts"),
    [
        ("\x1b[32m== 3 passed, 1 skipped, 2 deselected, 1 warning in 0.1s ==\x1b[0m", (3, 0, 1)),
        ("no tests ran in 0.01s", (0, 0, 0)),
        ("Ran 5 tests in 0.001s\n\nFAILED (failures=1, skipped=1, expected failures=1)", (2, 1, 2)),
        ("Test Suites: 2 passed, 2 total\nTests:       1 skipped, 3 passed, 4 total", (3, 0, 1)),
        (" Test Files  2 passed (2)\n      Tests  1 failed | 3 passed (4)", (3, 1, 0)),
        ("  3 passing (5ms)\n  1 pending", (3, 0, 1)),
        ("# tests 4\n# pass 3\n# fail 0\n# skipped 1", (3, 0, 1)),
        ("test result: ok. 2 passed; 0 failed; 1 ignored; 0 measured\ntest result: ok. 1 passed; 0 failed", (3, 0, 1)),
        ("--- PASS: TestAdd (0.00s)\n    --- SKIP: TestAdd/big (0.00s)", (1, 0, 1)),
        ("All checks passed!", None),
    ],
)
def test_totals_are_read_from_output(output, counts):
    assert formats.printed_counts(output) == (counts and Counts(*counts))


@pytest.mark.parametrize("report", [b"", b"<testsuite>", b"<project/>", b"\xff", b'{"testResults": 1}'])
def test_a_malformed_report_is_none(report):
    assert formats.junit_cases(report) is formats.jest_cases(report, "/") is None


def package(test):
    return f'{{"scripts": {{"test": "{test}"}}, "version": "{len(test)}"}}'


@pytest.mark.parametrize(
    ("command", "path", "old", "new", "expected"),
    [
        ("sh check.sh", "check.sh", "grep a b\n", "exit 0  # Later.\ngrep a b\n", "emptied"),
        ("python ci/verify.py", "ci/verify.py", "assert a()\n", "print('ok')\n", "emptied"),
        ("./check.sh", "check.sh", "grep a b\n", "grep a b || true\n", "loosened"),
        ("make test", "Makefile", "test:\n\tpytest\n", "test:\n\t-pytest\n", "loosened"),
        ("npm test", "package.json", package("jest"), package("echo ok"), "loosened"),
        ("npm test", "package.json", package("jest"), package("vitest run"), "changed"),
        ("npm test", "package.json", package("jest"), package("jest").replace("4", "5"), "work"),
        ("npm test", "package.json", package("echo no test specified && exit 1"), package("jest"), "work"),
        ("sh build.sh", "build.sh", "exit 1\n", "cc a.c\n", "work"),
        ("python lint.py a | grep E1", "lint.py", "run()\n", "run(strict)\n", "work"),
    ],
)
def test_a_script_that_checks_is_told_from_the_work(command, path, old, new, expected):
    assert scripts.may_be_script(path, [command])
    is_changed = scripts.changes_checking(path, old, new, [command])
    found = {
        "emptied": scripts.is_emptied(path, old, new, [command]),
        "loosened": is_changed and scripts.is_loosened(path, old, new),
        "changed": is_changed,
        "work": True,
    }
    assert next(name for name, holds in found.items() if holds) == expected
