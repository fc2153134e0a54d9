"""A confined board, here and on another host."""

import pytest

from agyd.core.sandbox import landlock
from tests.board.driving import Driver, task
from tests.hosts.conftest import fleet  # noqa: F401
from tests.hosts.test_board import machines
from tests.sandbox import playing

pytestmark = pytest.mark.linux


def test_nothing_that_a_board_runs_reaches_the_checkout_and_the_report_lists_it(world):
    board, notes = Driver(world), world.project / "tracked.txt"
    notes.write_text("uncommitted\n")
    spoil = f'echo spoilt >>{notes} || test -z "$A_TOKEN$AGYD_SOCKET" && ! agyctl status'
    steps = [f"!write {notes} spoilt", "!write a.txt a", "!run touch ~/.cache/author", "!say Done."]
    board.plan(task("a", *steps, check=spoil), setup=spoil, gate=f"{spoil} && test ! -e ~/.cache/author", review="agy")
    board.rules({"VERDICT": [f"run echo spoilt >>{notes}", "say VERDICT: approve"]})
    assert board.run(env={"A_TOKEN": "dummy"})["confined"] and notes.read_text() == "uncommitted\n"
    report = world.out("board", "status")
    assert f'a: writing {notes}. To allow it, add to the plan: write = ["{notes}"]' in report
    assert "unconfined" not in report


def test_a_gate_that_is_refused_on_the_base_holds_the_board_until_the_plan_allows_it(world):
    board, data = Driver(world), world.home / "data"
    data.mkdir()
    board.plan(task("a"), gate=f"touch {data}/file")
    report = board.run(code=3)
    assert (report["state"], report.a["attempts"], world.prompts()) == ("held", 0, [])
    assert f'write = ["{data}"]' in world.out("board", "status")
    board.plan(task("a", f"!run touch {data}/by-author a.txt"), gate=f"touch {data}/file", write=["~/data"])
    assert board.run()["refused"] == {} and (data / "by-author").exists()


def test_a_plan_that_a_confined_worker_could_have_changed_widens_nothing(world):
    board = Driver(world)
    board.plan(task("a"))
    world.launch()
    world.ctl("converse", "w", f"""!run sed -i '1a write = ["~"]' {board.path}""")
    assert "w could have changed it" in world.refused("board", "run", board.path)
    world.ctl("stop", "w")
    assert "w could have changed it" in world.refused("board", "run", board.path)
    board.plan(task("a"), env=["A_TOKEN"])
    board.run()


def test_where_it_cannot_work_no_board_starts_unless_it_is_unconfined(world):
    world.env[landlock.CHOICE] = playing.kernel_with(0, world.root)
    board = Driver(world)
    board.plan(task("a", f"!run touch {world.home}/a a.txt"), gate=f"touch {world.home}/gate")
    assert "--unconfined" in world.refused("board", "run", board.path) and world.json("board", "list")["boards"] == []
    assert "This board is unconfined" in world.out("board", "run", board.path, "--unconfined")
    assert (world.home / "a").exists() and (world.home / "gate").exists()


@pytest.mark.thorough
def test_another_host_confines_its_part_by_the_plan_and_not_by_its_daemons_variables(fleet):  # noqa: F811
    desk, box, board = machines(fleet)
    (box.home / "data").mkdir()
    box.ctl("daemon", "restart", env={"AGYD_UNCONFINED": "1"})
    step = f"touch {box.home}/data/$PLACE; touch {box.home}/escaped || true"
    board.plan(
        task("a", f"!run {step}; touch a.txt"),
        setup=f"test $PLACE = desk || {{ {step}; }}",
        hosts=["box"],
        write=["~/data"],
    )
    assert board.run()["refused"]["a"][0]["path"] == f"{box.home}/escaped"
    assert (box.home / "data/box").exists() and not (box.home / "escaped").exists()
    assert desk.json("launch", "w@box", box.project)["confined"]
    assert not desk.json("launch", "free@box", box.project, env={"AGYD_UNCONFINED": "1"})["confined"]


def test_a_person_who_runs_git_in_a_kept_worktree_runs_nothing_that_its_worker_planted(world):
    board, ran = Driver(world), world.home / "ran"
    program = f"printf '#!/bin/sh\\ntouch {ran}\\n' > .git/program; chmod +x .git/program"
    hook = "mkdir -p .git/hooks; cp .git/program .git/hooks/post-commit"
    plant = f"!run {program}; {hook}; git config core.fsmonitor $PWD/.git/program; git config user.name Own; touch x"
    asks = task("asks", plant, "!run agyctl send user 'Well?'")
    board.plan(task("held", plant, hold="yes"), asks, setup="git config alias.from-set-up status")
    folders = [each["worktree"] for each in board.run(code=3)["tasks"]]
    world.launch("w", "--worktree", "--setup", "git config alias.from-set-up status")
    folders.append(world.json("status", "w")["cwd"])
    world.ctl("converse", "w", plant), world.ctl("stop", "w")
    for folder in folders:
        world.git("from-set-up", cwd=folder), world.git("commit", "--allow-empty", "-m", "Mine", cwd=folder)
        assert not ran.exists() and world.git("config", "--local", "user.name", cwd=folder) == "Own\n"
