"""Kills and reboots, each at a chosen step. `test_chaos.py` has them at random."""

import shutil
import time

import psutil
import pytest

from agyd.system import os_api
from tests.board.driving import BRANCH, task
from tests.harness import finish, until
from tests.promises.test_stored import Disk


def put_git(world, pattern, deed):
    """Puts a git on the path that does the deed once, at the first arguments that match."""
    died = world.root / "died"
    world.env |= world.wrap_git(f'case "$*" in {pattern}) mkdir {died} && {{ {deed}; exit; }}; esac')
    return died


@pytest.mark.parametrize("when", [pytest.param("before", marks=pytest.mark.thorough), "after"])
def test_a_kill_at_the_swap_lands_the_task_once_even_if_it_is_no_longer_the_tip(world, board, when):
    move = f'{shutil.which("git")} "$@"' if when == "after" else ":"
    died = put_git(world, f"*update-ref*{BRANCH}*[0-9a-f]", f"{move}; kill -9 $PPID")
    board.plan(task("a", "!run echo line >> tracked.txt"))
    board.start()
    until(lambda: died.exists() and not world.daemon_pid, "the daemon to die")
    board.commit_on_branch({"theirs": "x"})
    report = board.wait()
    assert board.landed() == (["a", "By hand"] if when == "after" else ["By hand", "a"])
    assert report.a["commit"] in world.git("rev-list", BRANCH) and len(world.prompts()) == 1


def test_a_power_cut_just_after_the_swap_lands_the_task_once(world, board):
    disk = Disk(world)
    died = put_git(world, f"*update-ref*{BRANCH}*[0-9a-f]", f'{shutil.which("git")} "$@"; kill -9 $PPID')
    board.plan(task("a", "!run echo line >> tracked.txt"))
    board.start()
    until(lambda: died.exists() and not world.daemon_pid, "the daemon to die")
    disk.cut_power()
    assert board.run().a["commit"] == world.git("rev-parse", BRANCH).strip()
    assert (board.landed(), board.file("tracked.txt"), len(world.prompts())) == (["a"], "one\nline\n", 1)


@pytest.mark.parametrize("verb", ["commit-tree", "update-ref"])
def test_a_git_that_is_killed_parks_no_task(world, board, verb):
    died = put_git(world, f"*{verb}*", "kill -9 $$")
    board.plan(task("a"), task("b"), attempts=1)
    board.run()
    assert died.exists() and sorted(board.landed()) == ["a", "b"]


@pytest.mark.thorough
def test_a_restart_hires_nobody_twice_ends_stray_checks_and_lands_nothing_that_was_dropped(world, board):
    gate, pause = world.gate(), board.pause()
    board.plan(task("a", gate.step, "!write a.txt a"), task("b", check=pause.check))
    run = world.start("board", "run", board.path)
    gate.reached(), pause.reached(), world.kill_daemon()
    stray, _ = pause.reached(2)
    assert not os_api.process(stray)
    board("drop", "b"), world.kill_daemon(), pause.open(), gate.open()
    assert finish(run)[0] == 3
    assert (board.landed(), len(world.agy_records("start")), board("status").a["attempts"]) == (["a"], 2, 1)


@pytest.mark.thorough
def test_after_a_reboot_it_waits_to_be_run_and_goes_on_from_where_it_stood(world, board):
    gate, pause = world.gate(), board.pause()
    board.plan(
        task("a"),
        task("b", "!run echo $SECRET | tr a-z A-Z >> b.txt", gate.step, after="a"),
        task("c", check=pause.check, after="a"),
        attempts=1,
        env=["SECRET"],
    )
    board.run("--detach", env={"SECRET": "hunter2"}), gate.reached(), pause.reached()
    world.kill_everything(), shutil.rmtree(world.paths.runtime), gate.open(), pause.open()
    (world.project / f".git/refs/heads/{BRANCH}.lock").touch()
    report = board.wait(code=3)
    assert report["state"] == "held" and "restarted" in board.notices()[0] and len(world.prompts()) == 3
    board.run(env={"SECRET": "renewed"})
    assert (sorted(board.landed()), board.file("b.txt")) == (["a", "b", "c"], "HUNTER2\nRENEWED\n")
    assert not any(b"hunter2" in path.read_bytes() for path in world.paths.state.glob("ledger*"))


@pytest.mark.thorough
def test_work_outlives_a_worktree_that_was_deleted(world, board):
    board.plan(task("a", hold="yes"))
    shutil.rmtree(board.run(code=3).a["worktree"])
    world.git("worktree", "prune"), world.git("gc", "-q", "--prune=now")
    board("approve", "a"), board.wait()
    assert (board.files(), world.git("for-each-ref", "refs/agyd")) == (["a.txt"], "")


@pytest.mark.thorough
def test_a_board_that_waits_does_nothing(world, board):
    board.plan(task("asks", "!run agyctl send user 'Well?'"), task("paused", "!fail quota 2h"), workers=1)
    board.start()
    until(lambda: "quota" in board("status").paused["reason"], "the hold")
    daemon, prompts = psutil.Process(world.daemon_pid), world.prompts()

    def sleeps_through_three_seconds():
        before = daemon.num_ctx_switches()
        time.sleep(3)
        return daemon.num_ctx_switches() == before

    until(sleeps_through_three_seconds, "the daemon to sleep")
    assert world.prompts() == prompts
