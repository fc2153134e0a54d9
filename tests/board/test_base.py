"""Following a base that moves, fixing one that is red, and merging into it."""

import shutil
import sys

import pytest

from tests.board.driving import BRANCH, task
from tests.board.test_crashes import put_git


def at(world, name, **where):
    return world.git("rev-parse", name, **where).strip()


@pytest.mark.thorough
def test_the_base_is_taken_before_a_landing_and_at_the_end_and_merge_moves_it_to_what_passed(world, board):
    gate, pause, passed = world.gate(), board.pause(), world.root / "passed"
    check = f"test -e b.txt && test -e second && {pause.shell}"
    board.plan(
        task("a", "!write a.txt a", f"!run agyctl board merge 2> {world.root}/refusal || true"),
        task("b", gate.step, "!write b.txt b", after="a", check=check),
        gate=f"git rev-parse HEAD >> {passed}",
    )
    board.start(), gate.reached(), board.commit({"second": "2"}), gate.open()
    pause.reached(), board.commit({"third": "3"}), pause.open()
    report = board.wait()
    assert board.files() == ["a.txt", "b.txt", "second", "third"] and report.b["attempts"] == 1
    assert (report["follows"], report["base"], report["base_problem"]) == ("main", at(world, "main"), "")
    assert "confined" in (world.root / "refusal").read_text()
    assert "second" not in world.out("board", "diff") and "+a" in world.out("board", "diff")

    board.commit({"fourth": "4"})
    (world.project / "tracked.txt").write_text("mine\n")
    merged = world.client().merge_board()
    assert merged.commit == at(world, "main") == at(world, BRANCH) and world.git("status", "-s") == " M tracked.txt\n"
    assert set(world.git("rev-list", "--first-parent", "main").split()) <= set(passed.read_text().split())
    assert "main has all that is on" in world.out("board", "status") and "already has" in world.out("board", "merge")
    world.git("reset", "-q", "--keep", "HEAD^2")  # The user undoes the merge, and then thinks again.
    assert board("merge")["commit"] == at(world, "main") == merged.commit


def test_a_conflict_goes_to_an_author_who_answers_only_for_their_own_part_of_the_merge(world, board):
    board.commit({"test_old.py": "def test_old():\n    assert True\n", "guarded": "1"})
    board.rules(
        {
            "markers are left": ["write tracked.txt both"],
            "Task merge-base": ["say Done."],
        }
    )
    board.plan(task("a", "!write tracked.txt ours"), protect=["guarded"])
    board.run()
    world.git("rm", "-q", "test_old.py"), board.commit({"tracked.txt": "theirs", "guarded": "2"})
    report = board("sync")
    added = report["tasks"][-1]
    assert (added["id"], added["added"], added["state"], added["attempts"]) == ("merge-base", True, "landed", 2)
    assert added["warnings"] == [] and "conflicts in: tracked.txt" in world.prompts()[1]
    assert world.git("log", "-1", "--format=%P", BRANCH).split() == [report.a["commit"], at(world, "main")]
    assert (board.file("tracked.txt").strip(), board.files(), board.worktrees()) == ("both", ["guarded"], [])
    assert "base's own work" in world.refused("board", "revert", "merge-base")


@pytest.mark.thorough
def test_merge_changes_nothing_when_its_time_runs_out_or_the_base_has_broken_a_check(world, board):
    pause = board.pause()
    board.rules({"does not pass every check": ["say STATUS: blocked"]})
    board.plan(task("a", check="test ! -e theirs"), gate=f"test ! -e theirs || {pause.shell}")
    board.run(), board.commit({"theirs": "x"})
    before = at(world, "main")
    world.out("board", "merge", "--timeout", "0.2s", code=124), pause.open()
    assert "a (its author stopped" in world.refused("board", "merge") and at(world, "main") == before
    board("drop", "a")
    assert board("merge")["commit"] == at(world, "main") != before


@pytest.mark.thorough
def test_merge_runs_the_landed_tasks_checks_on_a_board_that_has_not_ended(world, board):
    breaks, stuck = task("b", "!write a.txt broken", after="a"), task("c", world.gate().step, after="b")
    board.plan(task("a", check="grep -qx a a.txt"), breaks, stuck)
    board.start(), board.reaches("b", "landed")
    before = at(world, "main")
    assert "fails its check on agyd-board/plan: a (" in world.refused("board", "merge")
    board("stop")
    assert "fails its check" in world.refused("board", "merge") and at(world, "main") == before
    board("revert", "b")
    assert board("merge")["commit"] == at(world, "main") != before


def test_merge_runs_the_landed_tasks_checks_after_a_revert_on_a_board_that_has_ended(world, board):
    board.plan(task("a"), task("b", check="test -e a.txt -a -e b.txt"), workers=1)
    board.run(), board("revert", "a")
    before = at(world, "main")
    assert "fails its check on agyd-board/plan: b (" in world.refused("board", "merge") and at(world, "main") == before
    board.rules({"does not pass every check": ["write a.txt again"]})
    board.run(code=3)
    assert board("merge")["commit"] == at(world, "main") != before and board.file("a.txt").strip() == "again"


@pytest.mark.thorough
def test_a_task_may_fix_a_red_gate_and_the_others_wait_for_it(world, board):
    board.plan(task("other"), task("fix", "!write fixed yes"), gate="test -e fixed")
    assert "`fixes_gate: yes`" in board.run(code=3)["reason"]
    board.rules({"Try again": ["write fixed yes"]})
    board.plan(task("other"), task("fix", "!write wrong x", fixes_gate="yes"), gate="test -e fixed", attempts=1)
    report = board.run(code=3)
    assert (report["state"], report.other["reason"]) == ("ended", "it waits for fix (parked)")
    assert "has not passed" in world.refused("board", "merge")
    board("answer", "fix", "Try again."), board.wait()
    assert board.landed() == ["fix", "other"]


@pytest.mark.thorough
def test_after_a_squash_the_next_run_starts_from_the_base_and_earlier_tasks_can_still_be_changed(world, board):
    board.rules({"Again": ["run echo more >> b.txt"]})
    tasks = [task("a"), task("b", check="test -e b.txt"), task("c", check="test -e c.txt")]
    board.plan(*tasks), board.run()
    world.git("merge", "-q", "--squash", BRANCH), world.git("commit", "-qm", "Squashed")
    world.git("rm", "-q", "c.txt"), board.commit({"util": "u", "b.txt": "changed\n"})
    board.plan(*tasks, task("d", "!run cp util d.txt"))
    [warning] = board.run()["warnings"]
    assert "Take c out of the plan" in warning and (board.landed(), board.file("d.txt")) == (["d"], "u")
    board.plan(*tasks[:2], task("d", "!run cp util d.txt")), board.run()
    world.git("reflog", "expire", "--expire=now", "--all"), world.git("gc", "-q", "--prune=now")
    assert "+a" in world.out("board", "diff", "a")
    board("revise", "b", "Again."), board.wait(), board("revert", "a")
    assert (board.files(), board.file("b.txt")) == (["b.txt", "d.txt", "util"], "changed\nmore\n")

    world.git("merge", "-q", "--squash", BRANCH), world.git("commit", "-qm", "Squashed")
    board("revert", "d"), board("merge")  # The board does not yet know of the squash.
    assert board.files() == ["b.txt", "util"] and at(world, "main") == at(world, BRANCH)
    board.plan(task("e")), board.run()
    world.git("merge", "-q", "--squash", BRANCH), world.git("commit", "-qm", "Squashed")
    board.plan(task("a", "!write new x")), board.run("--fresh")
    assert board.landed() == ["a"] and len(world.git("for-each-ref", "refs/agyd").splitlines()) == 1


@pytest.mark.thorough
def test_a_remote_base_that_is_red_rewritten_deleted_or_out_of_reach_is_not_taken(world, board):
    remote, theirs, gate = world.top / "remote.git", world.top / "theirs", world.gate()
    world.git("clone", "-q", "--bare", ".", remote), world.git("remote", "add", "origin", remote)
    world.git("clone", "-q", remote, theirs)

    def push(files):
        board.commit(files, theirs), world.git("push", "-qf", "origin", "main", cwd=theirs)

    def problem():
        before = at(world, BRANCH), at(world, "main")
        said = board("sync", code=3)["base_problem"]
        assert "nothing was merged" in world.refused("board", "merge") and said in world.out("board", "status")
        assert (at(world, BRANCH), at(world, "main")) == before
        return said

    board.plan(task("a"), base="origin/nowhere")
    assert "origin/nowhere, does not exist" in world.refused("board", "run", board.path)
    push({"first": "1"})
    board.plan(task("a", gate.step, "!run cp first a.txt"), base="origin/main", gate="test ! -e bug")
    board.start(), gate.reached(), push({"bug": "x"}), gate.open()
    assert "is red" in board.wait()["base_problem"] and board.files() == ["a.txt", "first"]
    assert "is red" in board.notices()[-1] and "is red" in problem()
    world.git("reset", "-q", "--hard", "HEAD~2", cwd=theirs), push({"other": "2"})
    assert "was rewritten" in problem()
    world.git("branch", "-m", "main", "gone", cwd=remote)
    assert "does not exist" in problem()
    remote.rename(aside := world.top / "aside")
    assert "cannot be reached" in problem()
    aside.rename(remote), world.git("branch", "-m", "gone", "main", cwd=remote)

    world.git("fetch", "-q"), world.run(["sh", "-c", "git config user.name t; git config user.email t@example.com"])
    world.git(*problem().split("`")[1].split()[1:]), world.git("switch", "-q", "main")
    push({"last": "3"}), board("merge")
    assert at(world, "main") == at(world, BRANCH) and board.files() == ["a.txt", "last", "other"]
    assert at(world, "origin/main") != at(world, "main", cwd=remote) != at(world, "main")
    board.plan(task("b"))
    assert board.run()["follows"] == "main"


@pytest.mark.thorough
def test_a_merge_that_fails_or_breaks_a_check_goes_to_an_author_at_no_cost_in_attempts(world, board):
    board.commit({"needed": "x"})
    board.rules(
        {
            "does not pass every": ["write needed again"],
            "no longer has": ["run git reset -q --hard ORIG_HEAD; git rm -q clash"],
            "Task merge-base": ["run git reset -q --hard HEAD^; touch sneaky"],
        }
    )
    board.plan(task("a", check="test -e needed"), gate="! test -e a.txt -a -e clash", attempts=1)
    board.run()
    world.git("rm", "-q", "needed"), board.commit({"clash": "x"})
    assert "until the task merge-base has landed" in world.refused("board", "merge")
    assert "undid the merge" in board("status")["tasks"][-1]["reason"] and "On that merge" in world.prompts()[1]
    board("retry", "merge-base"), board.wait(), board("merge")
    assert "the base's new commits broke its check" in world.out("board", "show", "a")
    assert (world.project / "needed").read_text().strip() == "again" and not (world.project / "clash").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("step", [f"*update-ref*{BRANCH}*[0-9a-f]", "*--ff-only*"], ids=["sync", "fast-forward"])
def test_a_board_from_a_detached_head_is_merged_once_through_a_kill(world, board, step):
    armed = world.root / "armed"
    git = f'{shutil.which("git")} "$@"'
    died = put_git(world, step, f"{git}; if test -e {armed}; then kill -9 $PPID; else rmdir {world.root}/died; fi")
    world.git("switch", "-q", "--detach"), board.plan(task("a")), board.run()
    assert "follows no branch" in world.refused("board", "merge")
    world.git("switch", "-q", "main"), board.commit({"later": "x"}), armed.touch()
    assert board("merge") and died.exists()
    assert at(world, "main") == at(world, BRANCH) and world.git("rev-list", "--count", "main") == "4\n"
    assert world.git("status", "-s") == ""


@pytest.mark.thorough
def test_a_fix_may_not_lose_the_failing_test_and_a_merge_may_lose_only_what_the_base_removed(world, board):
    def test(name, passes=True):
        return {f"test_{name}.py": f"def test_{name}():\n    assert {passes}\n"}

    board.commit(test("red", "open('fixed')") | test("old") | test("kept") | {".gitignore": "__pycache__\n"})
    board.rules(
        {
            "test_red": ["run git checkout -q main -- test_red.py; echo ours | tee fixed tracked.txt"],
            "test_kept": ["run git checkout -q main -- test_kept.py"],
            "Task merge-base": ["run echo both > tracked.txt; rm test_kept.py"],
        }
    )
    gate = f"{sys.executable} -m pytest -q -p no:cacheprovider --disable-plugin-autoload"
    board.plan(task("fix", "!run rm test_red.py", fixes_gate="yes"), gate=gate)
    assert board.run().fix["attempts"] == 2
    world.git("rm", "-q", "test_old.py"), board.commit({"tracked.txt": "theirs"})
    assert board("sync", timeout=120)["tasks"][-1]["attempts"] == 2 and "test_old" not in world.prompts()[-1]
    assert board.files() == [".gitignore", "fixed", "test_kept.py", "test_red.py"]
