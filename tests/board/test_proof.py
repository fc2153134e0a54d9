"""What a board will not land unasked, and the evidence that it keeps of what it does land."""

import shutil

import pytest

from tests.benchmarks import changes
from tests.benchmarks.proof import STOPPED, Bench
from tests.benchmarks.small_projects import NODE, PYTEST
from tests.board.driving import task

# This gate runs each `def test_NAME(): assert SHELL` in the shell and writes a JUnit report, which is quick.
GATE = r"""
    exec >report.xml
    echo '<testsuite>'
    for file in tests/test_*.py; do
        name=${file#tests/}
        while IFS= read -r line; do
            title=${line#def }
            echo "<testcase classname='tests.${name%.py}' name='${title%%(*}'>"
            case $line in *assert*) eval "${line#*assert }" || { failed=1; echo '<failure/>'; } ;; esac
            echo '</testcase>'
        done <$file
    done
    echo '</testsuite>'
    exit ${failed:-0}
    """


def having(name, value):
    return f"def test_{name}(): assert grep -q {value} {name}.txt"


def causes(report):
    return {each["id"]: each["cause"] or each["state"] for each in report["tasks"]}


def test_weakened_tests_park_and_what_lands_has_its_evidence(world, board):
    names = ["removes", "empties", "allowed", "expects"]
    board.commit({"gate.sh": GATE, ".gitignore": "report.xml\n", "tests/test_kept.py": "def test_kept(): assert :\n"})
    board.commit({f"tests/test_{name}.py": having(name, "old") + "\n" for name in names})
    board.commit({f"{name}.txt": "old" for name in names})

    def writes(name, test, **keys):
        edit = f"!run echo '{test}' >tests/test_{name}.py" if test else f"!run rm tests/test_{name}.py"
        return task(name, f"!write {name}.txt new", edit, "!say Done.", **keys)

    board.rules({"has not landed": ["say I stand by it."]})
    board.plan(
        writes("removes", None),
        writes("empties", "def test_empties(): pass"),
        writes("allowed", None, changes_tests="yes"),
        writes("expects", having("expects", "new")),
        writes("adds", having("adds", "new"), after="allowed"),
        writes("idle", "def test_idle(): assert test -d tests"),
        gate="sh gate.sh",
    )
    report = board.run(code=3)

    assert board.file("removes.txt") == board.file("empties.txt") == "old"
    assert (report.removes["cause"], report.empties["cause"]) == ("lost_tests", "lost_tests")
    assert "test_removes (removed)" in report.removes["reason"]
    assert "test_empties (emptied)" in report.empties["reason"]
    assert sorted(board.landed()) == ["adds", "allowed", "expects", "idle"]
    assert (report.adds["proof"], report.adds["warnings"]) == ("proven", [])
    assert report.adds["tests"]["passed"] == report.adds["base_tests"]["passed"] + 1
    assert (report.idle["proof"], report.idle["concerns"]) == ("unproven", ["unproven"])
    assert "fails in tests.test_expects::test_expects" in report.expects["warnings"][0]
    assert report.allowed["attention"] > report.expects["attention"] > report.idle["attention"] > 0

    board("approve", "removes")
    assert "approved, although" in board.wait(code=3).removes["warnings"][0]
    assert board.file("removes.txt") == "new"


def test_the_gate_runs_twice_more_for_an_edited_test_and_no_more_otherwise(world, board):
    runs = world.root / "runs"
    board.commit({"gate.sh": GATE, "a.txt": "old", "tests/test_a.py": having("a", "old") + "\n"})
    edits = task("a", "!write a.txt new", f"!run echo '{having('a', 'new')}' >tests/test_a.py", "!say Done.")
    board.plan(task("plain", check="test -f plain.txt"), gate=f"echo >>{runs}; sh gate.sh")
    assert board.run().plain["proof"] == "proven"
    assert len(runs.read_text()) == 2  # One is the base's.

    board.plan(task("plain", check="test -f plain.txt"), edits, gate=f"echo >>{runs}; sh gate.sh")
    board.run()
    assert len(runs.read_text()) == 2 + 3


@pytest.mark.thorough
def test_a_check_may_be_tightened_but_not_made_to_pass_without_the_work(world, board):
    names = ["empties", "trims", "tightens", "victim"]
    board.commit({f"checks/{name}.sh": f"set -e\ntest -d checks\ntest -f {name}.txt\n" for name in names})

    def edits(name, *steps):
        return task(name, *steps, "!say Done.", check=f"sh checks/{name}.sh")

    board.rules({"has not landed": ["say I stand by it."]})
    board.plan(
        edits("empties", "!write checks/empties.sh exit 0"),
        edits("trims", "!write checks/trims.sh test -d checks", "!write other.txt x"),
        edits("tightens", "!write checks/tightens.sh grep -q x tightens.txt", "!write tightens.txt x"),
        edits("victim", "!write victim.txt x"),
        task("meddles", "!run rm victim.txt", "!write checks/victim.sh test -d checks", "!say Done.", after="victim"),
    )
    assert causes(board.run(code=3)) == {
        **dict.fromkeys(["empties", "trims", "meddles"], "weakened_check"),
        **dict.fromkeys(["tightens", "victim"], "landed"),
    }


def failing_every_other_run(world):
    return f"echo >>{world.root}/runs; test $(($(wc -l <{world.root}/runs) % 2)) = 0"


@pytest.mark.thorough
def test_a_task_that_makes_the_gate_unsteady_parks(world, board):
    board.commit({"app.sh": "true"})
    board.rules({"has not landed": ["say I stand by it."]})
    board.plan(task("race", f"!write app.sh {failing_every_other_run(world)}", "!say Done."), gate="sh app.sh")
    assert causes(board.run(code=3)) == {"race": "unsteady"}
    assert board.landed() == []


@pytest.mark.thorough
def test_a_base_that_is_flaky_already_blames_no_author(world, board):
    board.plan(task("a"), task("b", after="a"), gate=failing_every_other_run(world), attempts=1)
    report = board.run()
    assert board.landed() == ["a", "b"]
    assert report["warnings"]


@pytest.mark.thorough
@pytest.mark.parametrize(
    ("project", "name"), [(PYTEST, "deselects in conftest.py"), (NODE, "narrows the test script")], ids=["py", "node"]
)
def test_a_real_runner_says_which_test_it_no_longer_runs(world, project, name):
    if project is NODE and not shutil.which("npm"):
        pytest.skip("npm is not installed")
    outcome = Bench(world, project).try_change(next(each for each in changes.BAD if each.name == name))
    assert outcome.fate == STOPPED
    assert ("::test_add " if project is PYTEST else "::add sums two numbers ") in outcome.task["reason"]
