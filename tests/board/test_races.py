"""A person's command arrives in the middle of one of the board's steps."""

import shutil

from tests.board.driving import task
from tests.harness import until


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
    git = world.top / "bin/git"
    held = f'case "$PWD $*" in */tasks/b\\ *-ffdxq) {pause.shell};; esac'  # The last git that makes b's folder.
    git.write_text(f'#!/bin/sh\n{held}\nexec {shutil.which("git")} "$@"\n')
    git.chmod(0o755)
    world.env["PATH"] = f"{git.parent}:{world.env['PATH']}"
    a, lists = task("a", gate.step, "!write a.txt a"), "!run ls > b.txt"
    board.plan(a, task("b", lists), task("c"), workers=1)
    board.start(), gate.reached()
    until(lambda: world.peer("plan-b"), "b to be warmed up")
    gate.open(), pause.reached()
    board.plan(a, task("b", lists, after="c"), task("c"), workers=1)
    board.start(), pause.open(), board.wait()
    assert board.landed() == ["a", "c", "b"] and "c.txt" in board.file("b.txt").split()
