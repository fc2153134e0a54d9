"""A command or a report is about this plan, in this repository."""

import pytest

from tests.board.driving import BRANCH, task


def test_new_work_under_an_id_that_has_landed_is_refused_and_a_corrected_text_is_not(world, board):
    board.plan(task("a"))
    board.run()
    rewritten = task("a", "!write other.txt x")
    retitled = task("a").replace("Do a", "Add billing")
    for tasks in ([rewritten], [task("a", check="test -e other.txt")], [retitled, task("b")]):
        board.plan(*tasks)
        assert "would not be run: a." in world.refused("board", "run", board.path)
    assert board("status").states == {"a": "landed"} and len(world.prompts()) == 1

    world.git("merge", "-q", BRANCH)
    board.plan(rewritten)
    board.run("--fresh")
    assert board.files() == ["a.txt", "other.txt"]


def test_only_a_report_looks_beyond_this_repository_unless_the_board_is_named(world, board):
    gate, other = world.gate(), world.root / "other"
    world.git("init", "-q", other)
    board.plan(task("a"), task("b", gate.step))
    board.start(), board.reaches("a", "landed"), gate.reached()
    for folder in (other, world.home):
        for command in (
            ["revert", "a"],
            ["drop", "b"],
            ["retry", "b"],
            ["approve", "b"],
            ["answer", "b", "x"],
            ["stop"],
        ):
            assert "plan/ID" in world.refused("board", *command, cwd=folder)
    assert "no board called plan" in world.refused("board", "stop", "plan", cwd=other)
    assert board("status", cwd=other).states == {"a": "landed", "b": "working"}
    assert [each["name"] for each in board("list", cwd=other)["boards"]] == ["plan"]
    assert board("revert", "plan/a", cwd=other)["state"] == "dropped"
    assert board("stop", "plan", cwd=world.home)["state"] == "stopped"


@pytest.mark.thorough
def test_a_revert_lands_on_a_red_branch_only_if_it_makes_the_branch_green(world, board):
    tasks = task("bad"), task("good"), task("next", after="good")
    board.plan(*tasks[:2], workers=1)
    board.run()
    board.plan(*tasks, gate="test ! -e bad.txt")
    assert "already red" in board.run(code=3)["reason"]
    assert "the gate" in board("revert", "good", code=3)["reason"]
    assert board("revert", "bad")["state"] == "dropped"
    assert board.run(code=3).states == {"bad": "dropped", "good": "landed", "next": "landed"}
    assert board.files() == ["good.txt", "next.txt"]
