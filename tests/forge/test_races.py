"""The board or its branch changes before or during `board pr`."""

from tests.board.driving import BRANCH, task
from tests.harness import finish


def pausing_git(world, pause, subcommand):
    """Return variables with which a command's git waits before that subcommand."""
    return world.wrap_git(f'case " $* " in *" {subcommand} "*) {pause.shell};; esac')


def test_a_task_that_lands_during_the_push_is_reported_as_not_included(world, board, github):
    pause, gate = board.pause(), world.gate()
    board.plan(task("a"), task("b", gate.step, "!write b.txt b", after="a"), brief="Closes #3")
    board.start(), gate.reached()
    pushed = world.git("rev-parse", BRANCH).strip()
    pr = world.start("board", "pr", env=pausing_git(world, pause, "push"))
    pause.reached(), gate.open(), board.wait(), pause.open()
    assert finish(pr)[0] == 0
    [pull] = github.pulls.values()
    assert "Closes" not in pull["body"] and f"1 of 2 tasks landed. {pushed[:10]} passed" in pull["body"]


def test_a_commit_that_was_taken_off_is_not_pushed_when_the_board_cannot_be_synced(world, board, github):
    board.plan(task("a"), task("b", after="a"))
    board.run()
    world.git("branch", "-f", BRANCH, f"{BRANCH}~"), board.commit({"private": "x"})
    assert "has been moved" in world.refused("board", "pr")
    assert not world.git("ls-remote", github.bare, BRANCH)


def test_pr_ends_if_fresh_replaces_its_board_before_it_syncs(world, board, github):
    pause = board.pause()
    board.plan(task("a"))
    board.run(), board("merge")
    pr = world.start("board", "pr", env=pausing_git(world, pause, "ls-remote"))
    pause.reached()
    board.plan(task("b"))
    board.run("--fresh"), pause.open()
    assert "--fresh has replaced" in finish(pr)[2]


def test_a_commit_that_was_taken_off_is_not_pushed_while_the_board_runs(world, board, github):
    gate = world.gate()
    board.plan(task("a"), task("b", after="a"), task("c", gate.step, after="b"))
    board.start(), gate.reached()
    world.git("branch", "-f", BRANCH, f"{BRANCH}~"), board.commit({"private": "x"})
    assert "has been moved" in world.refused("board", "pr")
    assert not world.git("ls-remote", github.bare, BRANCH)


def test_a_branch_that_was_never_made_is_not_said_to_have_been_moved(world, board, github):
    board.commit({"private": "x"}), board.plan(task("a"), gate="false")
    board.start(), world.ctl("board", "status", "--wait", code=3)
    assert "the gate has not passed" in world.refused("board", "pr")
