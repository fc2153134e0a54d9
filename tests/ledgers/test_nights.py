"""A board that release 0.2.0 left in the middle of a night opens whole, and finishes."""

import contextlib
import json
import shutil
import sqlite3

import msgspec
import pytest

from agyd.board.model.states import Change, Preparing, Reviewing, Writing
from agyd.board.model.task import Task
from agyd.ledger import opening
from tests.ledgers.night import KEPT, STATES, Night
from tests.promises.released import upgrade

REPORTED = ("id", "title", "cause", "after", "worker", "log", "commit", "attempts", "tokens", "warnings", "report")


def test_each_task_of_a_released_ledger_keeps_its_state_and_its_step(tmp_path):
    with contextlib.closing(sqlite3.connect(shutil.copy(KEPT / "0.2.0.sqlite3", tmp_path))) as ledger:
        opening.migrate(ledger)
        tasks = {
            id: msgspec.json.decode(each, type=Task) for _, id, each in ledger.execute("SELECT * FROM board_tasks")
        }
    # A task to which nothing has happened has no row.
    assert {id: each.state.name for id, each in tasks.items()} | {"waits": "waiting"} == {
        **STATES,
        "reviewed": "working",
    }
    assert {id: type(each.step) for id, each in tasks.items() if each.step} == {
        **dict.fromkeys(("dropped", "held", "fails", "manual"), Preparing),
        **dict.fromkeys(("asks", "writing"), Writing),
        "reviewed": Reviewing,
    }
    assert tasks["queued"].state.request == tasks["landing"].state.request == Change(is_reviewed=True)
    fails = tasks["fails"]
    assert fails.folder.needs_merge and "test -e mended" in fails.briefing.message and not fails.attempts.is_open
    assert all(each.folder.path for each in tasks.values() if each.workers.current)


def test_a_released_ledger_is_reported_as_that_release_reported_it(world):
    world.paths.state.mkdir(parents=True)
    shutil.copyfile(KEPT / "0.2.0.sqlite3", world.paths.ledger)
    then = json.loads((KEPT / "0.2.0.json").read_text())
    now = world.json("board", "list")["boards"]
    for old, new in zip(then, now, strict=True):
        assert (new["name"], new["base"], new["state"]) == (old["name"], old["base"], "held")  # As after a reboot.
        for old_task, new_task in zip(old["tasks"], new["tasks"], strict=True):
            facts = [each for each in REPORTED if each != "tokens" or old_task["state"] != "working"]
            assert [new_task[each] for each in facts] == [old_task[each] for each in facts]
    assert any(each["warnings"] for each in now[0]["tasks"]) and any(each["log"] for each in now[0]["tasks"])


@pytest.mark.thorough
@pytest.mark.linux
def test_boards_that_the_release_began_finish_after_an_upgrade_and_repeat_no_turn(world):
    night = Night(world)
    board = night.board
    upgrade(world, night.installation)
    assert world.json("daemon", "restart")["problems"] == []
    board.reaches("landing", "landing")
    assert board("status").states == STATES

    night.turns.open(), night.check.open()
    board("answer", "asks", "Go."), board("answer", "fails", "Go."), board("answer", "manual", "Done.")
    board("approve", "held"), board("retry", "dropped")
    board.reaches("dropped", "parked"), board("approve", "dropped")
    assert [(each["id"], each["reason"]) for each in board.wait(code=None)["tasks"] if each["state"] != "landed"] == []
    assert sorted(board.landed()) == sorted(STATES.keys() - {"manual"})
    assert board.file("writing.txt") == "once\n" and {"held.txt", "dropped.txt", "fails.txt"} < set(board.files())
    assert board("status", "reviewed", "--wait").reviewed["attempts"] == 1
    assert sum("Review task" in each for each in world.prompts()) == 1
    assert world.git("worktree", "list").count("\n") == 1 and world.json("status")["workers"] == []

    board.commit({"later": "x"}), board("merge", "plan")  # That release followed no branch.
    assert (world.project / "writing.txt").exists() and "later" in board.files()
