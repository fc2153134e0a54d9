"""Reading what a task did, sending it back after it has landed, and keeping earlier work true."""

import pty
from pathlib import Path

import pytest

from agyd.protocol.board import ReadTimeline, WatchBoard
from tests.board.driving import BRANCH, task


def test_a_landed_task_is_revised_in_its_own_conversation_and_reverted_whole(world, board):
    board.rules({"Shout it": ["run cat b.txt > seen; echo HELLO > a.txt", "say Louder."], "Break it": ["write bug x"]})
    greets = task("a", "!write a.txt hello", "!say CAVEAT: too quiet", check="test -e a.txt")
    board.plan(greets, task("b"), gate="test ! -e bug", workers=1, attempts=1)
    assert board.run().a["proof"] == "proven"
    board("revise", "a", "Shout it.")
    revised = board.wait().a
    commits = revised["commits"]
    assert revised["proof"] == "unproven" and revised["warnings"][:2] == [
        f"of {commits[0][:10]}, before a revision, its author warns: too quiet",
        f"its revision {commits[1][:10]} is unproven: its check passes without its change too",
    ]
    first, _, revision = world.agy_records("prompt")
    assert revision["conversation"] == first["conversation"] and "The user asks for changes" in revision["text"]
    assert (board.landed(), len(commits), board.file("seen").strip()) == (["a", "b", "a"], 2, "b")

    shown = board("show", "a")
    assert [(each["path"], each["added"], each["removed"]) for each in shown["files"]] == [
        ("a.txt", 2, 1),
        ("seen", 1, 0),
    ]
    assert [each["commit_id"] for each in shown["evidence"]][::2] == commits  # Between them is its check on b's commit.
    assert shown["task"]["diffstat"] == {"files": 2, "added": 3, "removed": 1}
    text = world.out("board", "show", "a")
    assert all(
        each in text for each in ("Louder.", "the gate `test ! -e bug` passed", "user asked for changes: Shout it.")
    )
    patch, whole = world.out("board", "diff", "a"), world.out("board", "diff")
    assert "+hello" in patch and "+HELLO" in patch and "b.txt" not in patch
    assert "+hello" not in whole and "b.txt" in whole and "+HELLO" in world.client().diff_board().patch
    for setting in ("core.pager", "pager.diff"):
        world.git("config", setting, f"(echo {setting}; cat) >> {world.root / setting}")
        screen, terminal = pty.openpty()
        with open(screen), open(terminal) as stdout:
            assert world.start("board", "diff", "a", stdout=stdout).wait() == 0
        paged = (world.root / setting).read_text()
        assert paged.count(setting) == 1 and paged.count("diff --git a/a.txt") == 2

    board("revise", "a", "Break it.")
    assert board.wait(code=3).a["cause"] == "attempts" and "b/bug" in world.out("board", "diff", "a")
    assert board("drop", "a")["state"] == "landed" and board("revert", "a")["state"] == "dropped"
    assert board.files() == ["b.txt"] and all(each in world.git("log", "-1", BRANCH) for each in commits)


def test_the_diff_of_a_parked_task_is_what_approve_would_land(world, board):
    asks = task("a", "!run seq 200000 > long", "!run agyctl send user 'Which port?'")
    board.plan(asks, setup="echo made > by-set-up")
    folder = Path(board.run(code=3).a["worktree"])
    (folder / "by-hand").write_text("mine\n")
    client, before = world.client(), world.git("status", "--short", cwd=folder)
    shown = client.show_task("a")
    assert [(each.path, each.added) for each in shown.files] == [("by-hand", 1), ("long", 200_000)]
    assert "+mine" in world.out("board", "diff", "a") and client.show_task("a").spans == shown.spans
    assert world.git("status", "--short", cwd=folder) == before
    board("approve", "a")
    assert "large" in board.wait().a["concerns"] and world.git("diff", shown.spans[0].head, BRANCH) == ""


def test_a_revision_whose_conversation_is_lost_begins_a_new_one_that_is_told_the_task(world, board):
    board.rules({"Add more": ["write more x"], "Task a": ["write a.txt a"]})
    board.plan(task("a", "Write a.txt."), attempts=1)
    board.run()
    world.run(["sh", "-c", "rm -r ~/.gemini/antigravity-cli/brain/* ~/.gemini/antigravity-cli/conversations/*"])
    board("revise", "a", "Add more."), board.wait()
    first, *_, last = world.agy_records("prompt")
    assert last["conversation"] != first["conversation"] and "Write a.txt." in last["text"] and "more" in board.files()


@pytest.mark.thorough
def test_the_task_that_broke_an_earlier_check_is_found_and_must_mend_it(world, board):
    runs = world.root / "runs"
    board.rules(
        {
            "has not landed": ["run git checkout $(git log -1 --format=%H --grep=^a:) -- a.txt"],
            "does not pass every": ["write beside x"],
        }
    )
    harmless = [task(id, check=f"test -e {id}.txt && echo >> {runs}", after=after) for id, after in ("ba", "dc")]
    board.plan(
        task("a", check="grep -qx a a.txt"),
        harmless[0],
        task("c", "!write a.txt broken", after="b"),
        *harmless[1:],
        workers=1,
    )
    report = board.run()
    assert board.landed() == ["a", "b", "c", "d", "c"] and board.file("a.txt").strip() == "a"
    assert [each["attempts"] for each in report["tasks"]] == [1, 1, 3, 1]
    assert len(runs.read_text()) == 5  # Each as it landed and on both last tips, but d had passed on the first.
    assert "it broke what had landed in a" in world.out("board", "show", "c")


def test_a_watcher_hears_of_a_change_and_can_read_the_timeline_and_the_turns_of_a_worker_that_has_gone(world, board):
    board.plan(task("a"), task("b", after="never"), task("never", "By hand.", manual="true"))
    board.run(code=3)
    client = world.client()
    before = client.call(WatchBoard())
    assert client.call(WatchBoard(before.board.key, before.stamp, timeout=0.05)) == before
    phases = client.call(ReadTimeline()).phases
    assert [each.activity for each in phases["a"]] == ["writing", "waiting", "testing", "finished"]
    assert "b" not in phases
    [turn] = [each for each in client.show_task(f"{before.board.key}/a").history if each.turn]
    assert "Did a." in client.read_turn(turn.worker, turn.turn).reply
    board("drop", "b")
    assert client.call(WatchBoard(seen=before.stamp, timeout=30)).stamp != before.stamp
