"""A plan's commands are tried on its base: by `board check --try`, and beside the authors of `board run`."""

import sys

import pytest

from agyd.board.model import trial
from agyd.board.model.trial import CheckOutcome, Observations
from agyd.core.shell.reading import cannot_fail, programs_needed_by
from agyd.plans import mentions
from agyd.plans.parser import parse
from agyd.protocol.board import Counts
from tests.board.driving import NOT_IN_TRIAL, task

TEST = "import unittest\nclass T(unittest.TestCase):\n    def test_it(self): pass\n"


def found(report):
    return {(each["kind"], each["task"]) for each in report["trial"]["findings"]}


def test_a_trial_names_what_is_wrong_spends_nothing_and_leaves_nothing(world, board):
    board.commit({"test_it.py": TEST, "docs/there.md": "x", ".gitignore": "made.txt\n"})
    for name in ("notes.md", "made.txt"):
        (world.project / name).write_text("mine")
    outside = world.top / "outside"
    board.plan(
        task("passes", "Read notes.md, docs/there.md, made.txt and see docs/gone.md.", check="test -e made.txt"),
        task("script", check="./checks/new.sh", after="passes"),
        task("hidden", check="test -e new.txt && no-such-tool", after="script"),
        task("inner", check="sh -c no-other-tool"),
        task("module", check=f"{sys.executable} -m no_such_module"),
        task("own", "Write tides.py.", check=f"{sys.executable} -m tides"),
        task("escapes", check=f"touch {outside}"),
        setup="touch made.txt",
        gate=f"{sys.executable} -m unittest",
    )
    refs = world.git("for-each-ref")
    report = board("check", board.path, "--try", code=3)
    assert found(report) == {
        *(("missing_program", id) for id in ("hidden", "inner", "module")),
        *(("already_passes", "passes"), ("later_program", "own"), ("uncommitted", "")),
    }
    files = [each["text"].split()[0] for each in report["trial"]["findings"] if each["kind"] == "uncommitted"]
    assert files == ["notes.md", "docs/gone.md"]
    tried = report["trial"]
    assert tried["chain"] == ["passes", "script", "hidden"] and tried["tests"]["passed"] == 1
    assert tried["least_seconds"] == pytest.approx(8 * tried["gate_seconds"]) and tried["gate_seconds"] > 0
    assert not outside.exists() and not world.prompts() and not board.worktrees()
    assert world.git("for-each-ref") == refs and not list((world.paths.state / "trials").iterdir())

    board.plan(task("slow", check="sleep 600"), gate="echo it broke; false", check_timeout=0.5)
    out = world.out("board", "check", board.path, "--try", code=3)
    assert "failed its trial" in out and "\n  it broke" in out and "did not end in the short time" in out
    board.plan(task("a", check="test -e a.txt"), setup="false")
    assert found(board("check", board.path, "--try", code=3)) == {("setup_fails", "")}
    board.plan(task("a", check="test -e a.txt"), gate="false || true")
    assert "cannot fail" in world.out("board", "check", board.path, "--try")


@pytest.mark.thorough
def test_a_board_shows_the_findings_runs_nothing_twice_and_keeps_no_author_waiting(world, board):
    runs, author, stuck = world.root / "runs", world.gate(), board.pause()
    (world.project / "notes.md").write_text("mine")
    note = f"case $PWD in */trial) echo {{}} >> {runs};; esac"
    board.plan(
        task("a", "Read notes.md.", author.step, "!write a.txt a", check=note.format("check")),
        task("b", check=f"{NOT_IN_TRIAL} || {stuck.shell}", after="a"),
        setup=note.format("set-up"),
        gate=f"echo >> {runs}.gate",
    )
    board.start()
    author.reached()
    stuck.reached()  # So the author began while a check was still being tried.
    assert runs.read_text().split() == ["set-up", "check"] and (world.root / "runs.gate").read_text() == "\n"
    expected = {("already_passes", "a"), ("cannot_fail", ""), ("uncommitted", "")}
    assert found(board("status")) == expected
    assert "The longest chain has 2 tasks: a, b." in world.out("board", "status")
    author.open()
    assert found(board.wait()) == expected and board.landed() == ["a", "b"]
    assert not board.worktrees()


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        *((each, True) for each in ("true", "echo ok", "pytest || true", "a && b || echo no", "set +e; make; exit 0")),
        *((each, False) for each in ("pytest", "a || true; b", "a || true && b", "! true", "set +e; a; exit $?")),
        ("echo $(make test)", False),
    ],
)
def test_a_gate_that_cannot_fail_is_known(command, expected):
    assert cannot_fail(command) == expected


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        ("A=1 make test | tee log && ./new.sh; $RUN", ["make", "tee"]),
        ("if [ -e x ]; then rare; fi", []),
        *((each, []) for each in (". env.sh && t", "PATH=bin t", "t || u", "f() { a; }; f", "pip install t && t")),
    ],
)
def test_only_programs_that_a_command_must_find_are_looked_up(command, expected):
    assert programs_needed_by(command) == expected


def test_paths_are_found_in_prose_but_never_outside_the_repository():
    text = "See `specs/001/`, ./a.md, (.github/x.yml) and src/app. Not /etc/passwd, ../b.md or https://x.org/c.md."
    assert mentions.paths_in(text) == ["specs/001", "a.md", ".github/x.yml", "src/app"]


def test_a_gate_that_hides_failures_and_a_program_that_a_task_adds():
    plan = parse(
        '+++\ngate="make"\nsetup="make"\n+++\n## a: Add ruff\n## b: B\nafter: a\ncheck: ruff\n## c: C\ncheck: ruff'
    )
    seen = Observations("c", 2, Counts(3, 1, 0), checks={"ruff": CheckOutcome(missing="ruff")})
    kinds = [(each.kind, each.task) for each in trial.report(plan, seen).findings]
    assert kinds == [("missing_program", "c"), ("cannot_fail", ""), ("later_program", "b")]
