"""A person's command arrives in the middle of one of the board's steps."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.board.driving import task
from tests.harness import finish, until


def test_a_sync_during_the_last_steps_has_them_taken_again(world, board):
    pause = board.pause()
    board.rules({"does not pass every check": ["say STATUS: blocked"]})
    check = f"test ! -e theirs && {{ test ! -e b.txt || {pause.shell}; }}"
    board.plan(task("a", check=check), task("b", after="a"))
    board.start(), pause.reached(), board.commit({"theirs": "x"})
    before = world.git("rev-parse", "main")
    world.ctl("board", "sync"), pause.open()
    assert board.wait(code=3).states == {"a": "parked", "b": "landed"}
    assert "a (its author stopped" in world.refused("board", "merge") and world.git("rev-parse", "main") == before


def test_a_dependency_that_is_added_while_the_folder_is_made_reaches_the_author(world, board):
    pause, gate = board.pause(), world.gate()
    held = f'case "$PWD $*" in */tasks/b\\ *-ffdxq) {pause.shell};; esac'  # The last git that makes b's folder.
    world.env |= world.wrap_git(held)
    a, lists = task("a", gate.step, "!write a.txt a"), "!run ls > b.txt"
    board.plan(a, task("b", lists), task("c"), workers=1)
    board.start(), gate.reached()
    until(lambda: world.peer("plan-b"), "b to be warmed up")
    gate.open(), pause.reached()
    board.plan(a, task("b", lists, after="c"), task("c"), workers=1)
    board.start(), pause.open(), board.wait()
    assert board.landed() == ["a", "c", "b"] and "c.txt" in board.file("b.txt").split()


@pytest.mark.parametrize("revision", ["say STATUS: blocked", "write a.txt renamed"], ids=["blocked", "fails"])
def test_merge_runs_a_check_that_the_last_steps_left_out_since_its_task_was_being_revised(world, board, revision):
    board.rules({"Rename it": [revision]})
    a = task("a", check="grep -qx a a.txt")
    board.plan(a, attempts=1)
    board.run(), board("revise", "a", "Rename it."), board.wait(code=3)
    board.plan(a, task("b", "!write a.txt broken"), attempts=1)
    assert board.run(code=3).states == {"a": "parked", "b": "landed"}
    board("drop", "a")
    assert "fails its check on agyd-board/plan: a (" in world.refused("board", "merge")


def test_the_base_may_outdate_a_manual_tasks_check_once_it_has_all_of_the_branch(world, board):
    board.plan(task("a"), task("look", manual="true", check="test -e a.txt", after="a"))
    board.run(code=3), board("approve", "look"), board.wait(), board("merge")
    world.git("rm", "-q", "a.txt"), world.git("commit", "-qm", "By hand")
    assert board("merge")["commit"] == world.git("rev-parse", "main").strip()
    assert board.run().states == {"a": "landed", "look": "landed"}


def test_a_task_whose_commit_was_taken_off_the_branch_is_neither_checked_nor_run_again(world, board):
    board.plan(task("a"), task("b", check="test -e b.txt", after="a"))
    board.run()
    world.git("branch", "-f", "agyd-board/plan", "agyd-board/plan~")
    assert board("merge")["left_out"] == ["b"]
    assert board.run().states == {"a": "landed", "b": "landed"} and len(world.prompts()) == 2


def test_a_task_is_still_checked_if_only_its_revision_was_taken_off_the_branch(world, board):
    board.rules({"Add notes": ["write notes.txt x"], "a.txt": ["say STATUS: blocked"]})
    board.plan(a := task("a", check="grep -qx a a.txt"))
    board.run(), board("revise", "a", "Add notes."), board.wait()
    world.git("branch", "-f", "agyd-board/plan", "agyd-board/plan~")
    board.plan(a, task("b", "!write a.txt broken"))
    assert "parked" in board.run(code=3).states.values()
    assert "nothing was merged" in world.refused("board", "merge")


def test_merge_says_so_if_fresh_replaces_its_board_during_the_checks(world, board):
    pause, gate = board.pause(), world.gate()
    a = task("a", check=f"test ! -e b.txt || {pause.shell}")
    board.plan(a, task("b", after="a"), task("c", gate.step, after="b"))
    board.start(), gate.reached(), board("stop"), board("drop", "c")
    before, merging = world.git("rev-parse", "main"), world.start("board", "merge")
    pause.reached()
    world.git("branch", "-D", "agyd-board/plan"), board.plan(task("d")), board.run("--fresh"), pause.open()
    assert "--fresh has replaced" in finish(merging)[2] and world.git("rev-parse", "main") == before


# While a file has a function's name, that function of the board's service stays in its sync of the ledger.
_SLOW_SYNC = """
import sys, anyio
from agyd.ledger import Ledger

synced = Ledger.synced

async def slowly(self):
    while sys._getframe(1).f_globals["__name__"] == "agyd.board.service":
        if not (files / sys._getframe(1).f_code.co_name).exists():
            break
        (files / "syncing").touch()
        await anyio.sleep(0.01)
    await synced(self)

Ledger.synced = slowly
"""


@pytest.mark.parametrize(("slow", "timeout", "is_told"), [("run", 0, False), ("_watch", 0.01, True)])
def test_an_agent_is_told_of_a_boards_end_only_if_its_wait_misses_it(world, board, slow, timeout, is_told):
    world.start_changed_daemon(_SLOW_SYNC)
    lead, gate = world.session("lead"), world.gate()
    board.plan(task("a", gate.step, "!write a.txt a"))
    (world.root / slow).touch()
    with ThreadPoolExecutor(1) as pool:
        running = pool.submit(lead.ctl, "board", "run", board.path, "--timeout", timeout, code=124 if is_told else 0)
        until((world.root / "syncing").exists), gate.open()
        until(lambda: "has ended" in str(board.notices()))
        (world.root / slow).unlink()
        running.result()
    assert ("has ended" in world.out("inbox", "--name", "lead")) == is_told
