"""A board that is run from an active environment with an editable install tests the commit, and changes nothing."""

import venv
from pathlib import Path

from tests.board.driving import task
from tests.fingerprints import fingerprint

# What an editable install does, to whichever environment is active.
INSTALL = 'echo "$PWD/src" >"$(echo "$VIRTUAL_ENV"/lib/*/site-packages)/calc.pth"'


def activate(world):
    prefix = world.project / ".venv"
    venv.create(prefix, symlinks=True)
    world.env |= {"VIRTUAL_ENV": str(prefix), "PATH": f"{prefix}/bin:{world.env['PATH']}"}
    (next(prefix.glob("lib/*/site-packages")) / "dependency.py").touch()
    assert world.run(["sh", "-c", INSTALL]).returncode == 0


def test_the_gate_and_the_authors_import_their_own_copy(world, board):
    board.commit({"src/calc.py": "VALUE = 1\n", ".gitignore": ".venv/\n__pycache__/\n"})
    activate(world)
    before = fingerprint(world.project)
    seen = "!run python -c 'import calc, dependency; print(calc.VALUE)' >seen.txt"
    board.plan(
        task(
            "good",
            "!write src/calc.py VALUE = 2",
            seen,
            f"!run {INSTALL}",
            check="python -c 'import calc; assert calc.VALUE == 2'",
        ),
        task("bad", "!write src/calc.py this is not Python (", after="good"),
        gate="python -c 'import calc, dependency'",
        attempts=1,
    )
    report = board.run(code=3)
    assert report.states == {"good": "landed", "bad": "parked"} and "gate" in report.bad["reason"]
    assert board.file("seen.txt") == "2\n" and fingerprint(world.project) == before


def test_a_gate_that_names_the_checkout_is_refused_before_any_worker_starts(world, board):
    board.plan(task("a"), gate=f"cd {world.project} && make")
    for verb in ("check", "run"):
        assert "Write `.` in its place" in world.refused("board", verb, board.path)
    assert not world.agy_records("start")


def test_a_workers_set_up_and_its_later_turns_use_the_worktrees_environment(world, board):
    board.commit({"src/calc.py": "", ".gitignore": ".venv/\n__pycache__/\n"})
    activate(world)
    before = fingerprint(world.project)
    world.launch("w", "--worktree", "--setup", INSTALL)
    folder = Path(world.json("status", "w")["cwd"])
    look = "!run python -c 'import calc; print(calc.__file__)' >seen.txt"
    world.ctl("converse", "w", "!run rm -r .git/agyd-environment")
    world.ctl("converse", "w", look)
    assert (folder / "seen.txt").read_text() == f"{folder}/src/calc.py\n" and fingerprint(world.project) == before
    world.ctl("converse", "w", "!run python -m venv --without-pip .venv")
    world.ctl("converse", "w", "!run echo $VIRTUAL_ENV >seen.txt")
    assert (folder / "seen.txt").read_text() == f"{folder}/.venv\n"
