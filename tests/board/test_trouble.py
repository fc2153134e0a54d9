"""One task's trouble with git is its own, and a board stays within its bounds."""

import os
import tracemalloc

import pytest

from agyd.board import logs
from agyd.board.verify import diffs
from tests.board.driving import task


@pytest.mark.thorough
def test_tasks_that_git_cannot_use_park_and_the_rest_land(world, board):
    library = world.root / "library"
    world.git("init", "-q", library), board.commit({"code": "shared\n"}, library)
    world.git("-c", "protocol.file.allow=always", "submodule", "add", "-q", library, "lib")
    board.commit({".gitattributes": "*.bin filter=broken\n"})
    for name, value in {"clean": "cat", "smudge": "false", "required": "true"}.items():
        world.git("config", f"filter.broken.{name}", value)
    board.plan(
        task("inside", "!run git -C lib -c user.name=x -c user.email=x@example.com commit -qm x --allow-empty"),
        task("modules", "!run echo '[broken' >> .gitmodules"),
        task("filter", "!write new.bin x"),
        task("fine"),
        attempts=1,
    )
    report = board.run(code=3)
    assert report.states == {"inside": "parked", "modules": "parked", "filter": "parked", "fine": "landed"}
    assert "submodule lib" in report.inside["reason"] and ".gitmodules" in report.modules["reason"]
    assert "fresh clone" in report.filter["reason"]


@pytest.mark.thorough
def test_a_boards_logs_are_cut_and_go_when_it_does(world, board):
    board.plan(task("a", check="echo first; head -c 9000000 /dev/zero; echo last"))
    commit = board.run().a["commit"]
    [log] = world.paths.state.glob(f"boards/*/logs/a-{commit[:10]}-check.log")
    kept = log.read_bytes()
    assert len(kept) == logs.MOST_FOR_ONE and kept.startswith(b"first\n") and kept.endswith(b"last\n")
    world.git("merge", "-q", "agyd-board/plan"), board.plan(task("b")), board.run("--fresh")
    assert not log.parents[1].exists()


@pytest.mark.thorough
def test_check_timeout_also_ends_a_git_that_hangs_in_a_worktree(world, board):
    board.commit({".gitattributes": "*.bin filter=hung\n"})
    world.git("config", "filter.hung.clean", "sleep 30; cat")
    board.plan(task("a", "!write new.bin x"), check_timeout=2)
    assert board.run("--timeout", "25", code=3).a["cause"] == "trouble"


def test_the_oldest_logs_make_room(tmp_path, monkeypatch):
    monkeypatch.setattr(logs, "MOST_FOR_A_BOARD", 25)
    for age, name in enumerate("cba"):
        (tmp_path / f"{name}.log").write_text("0123456789")
        os.utime(tmp_path / f"{name}.log", (100 - age, 100 - age))
    logs.keep_within_limits(tmp_path / "c.log")
    assert sorted(os.listdir(tmp_path)) == ["b.log", "c.log"]


def test_a_patch_of_any_size_is_read_in_bounded_memory_and_hides_no_test():
    def patch():
        yield from ("diff --git a/bulk.js b/bulk.js", "+++ b/bulk.js", "@@")
        yield from (f"+{n:0400}" for n in range(100_000))
        yield from ("diff --git a/test_a.py b/test_a.py", "+++ b/test_a.py", "@@", "-    assert gone()")

    tracemalloc.start()
    changes, (_, peak) = diffs.changes_in(patch()), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    deleted, unread = diffs.edits_to_tests(changes, [])
    assert peak < 20 << 20 and "gone()" in deleted and "bulk.js" in unread


@pytest.mark.thorough
def test_stop_does_not_wait_for_a_filter_that_hangs_while_a_worktree_is_cleared_away(world, board):
    pause, gate = board.pause(), world.gate()
    board.commit({".gitattributes": "tracked.txt filter=hung\n"})
    world.git("config", "filter.hung.clean", f"case $GIT_INDEX_FILE in */agyd-index-*) {pause.shell};; esac; cat")
    board.plan(task("a"), task("b", gate.step))
    board.start(), pause.reached()
    assert "stopped before git could tell" in board("stop").a["warnings"][0]
