"""Whose fault a failure is, and the limits on what a board may spend."""

from pathlib import Path

import pytest

from agyd.system import os_api
from tests.board.driving import BRANCH, NOT_IN_TRIAL, task
from tests.harness import until


def test_a_red_base_holds_the_board_before_a_token_is_spent(world, board):
    board.plan(task("a"), gate="./run-tests")
    report = board.run(code=3)
    assert (report["state"], report.states, world.agy_records("start")) == ("held", {"a": "waiting"}, [])
    assert (
        "already red" in report["reason"] and "exit code 127" in report["reason"] and "is paused" in board.notices()[0]
    )
    assert world.git("branch") == "* main\n" and board.worktrees() == []

    (world.project / "run-tests").touch(0o755), board.commit({"run-tests": "true"})
    assert board.run().a["attempts"] == 1

    world.git("switch", "-qc", "elsewhere", BRANCH), board.commit({"run-tests": "false"})
    board.plan(task("a"), task("b"), gate="./run-tests")
    assert "already red" in board.run(code=3)["reason"] and board.file("run-tests") == "true"


@pytest.mark.thorough
def test_a_gate_that_turns_red_by_itself_blames_no_author(world, board):
    broken = world.root / "broken"
    board.plan(task("a", f"!run touch a.txt {broken}"), gate=f"! test -e {broken}", attempts=1)
    report = board.run(code=3)
    assert (report["state"], report.states) == ("held", {"a": "queued"})
    broken.unlink()
    assert board.run().a["attempts"] == 1 and len(world.prompts()) == 1


def test_one_failure_among_many_passes_lands_and_is_reported(world, board):
    tried = world.root / "tried"
    board.plan(
        task("a", check=f"test -e {tried} || {{ {NOT_IN_TRIAL} && touch {tried} && echo under load && false; }}")
    )
    report = board.run()
    [flake] = [each for each in report.a["warnings"] if each.startswith("flaky")]
    assert "1 of 6 runs" in flake and Path(flake.split()[-1]).read_text().startswith("under load\n")
    assert report.a["attempts"] == 1


@pytest.mark.thorough
def test_an_author_cannot_change_its_checks_by_editing_the_plan(world, board):
    board.path = world.project / "plan.md"
    board.plan(task("a", f"!run echo '## a: x' | tee plan.md {board.path}", check="false"), attempts=1)
    board.commit({"plan.md": board.path.read_text()})
    assert board.run(code=3).a["cause"] == "attempts"


@pytest.mark.thorough
def test_checks_and_turns_have_limits_and_leave_no_process(world, board):
    pids = world.root / "pids"
    detached = f"python3 -ISc 'import os, time; os.setsid(); time.sleep(600)' & echo $! >> {pids}"
    board.plan(
        task("hangs", check=f"{NOT_IN_TRIAL}; {detached}; env -i sleep 600 & echo $! >> {pids}; wait"),
        task("litters", check=detached),
        check_timeout=2,
        attempts=1,
    )
    report = board.run(code=3)
    assert "no end within 2.0s" in report.hangs["reason"] and report.litters["state"] == "landed"
    started = pids.read_text().split()
    assert len(started) >= 5 and not any(os_api.process(int(pid)) for pid in started)

    board.plan(task("slow", "!sleep 600"), turn_timeout=1, attempts=1)
    assert "(timeout)" in board.run(code=3).slow["reason"]
    board.plan(
        task("loud", check=f"{NOT_IN_TRIAL}; dd if=/dev/null of=/dev/stdout bs=1024k seek=300; sleep 600"), attempts=1
    )
    assert "MiB of output" in board.run(code=3).loud["reason"]


def test_a_quota_pause_costs_no_attempt_and_words_about_one_cause_none(world, board):
    board.rules({"cut short": ["write a.txt a", "say The log said: RESOURCE_EXHAUSTED (code 429): quota reached."]})
    board.plan(task("a", "!say Starting.", "!fail quota 2h"), attempts=1)
    board.start()
    until(lambda: "quota is used up" in board("status").a["reason"], "the hold")
    assert len(world.prompts()) == 1
    board.plan(task("a", "Write a.txt."), attempts=1), board.start(), board("stop")
    world.ctl("quota", "--release")
    assert board.run().a["attempts"] == 1


@pytest.mark.thorough
def test_a_quota_that_never_comes_back_is_not_tried_for_ever(world, board):
    board.plan(task("a", "!fail quota 1s"), attempts=1)
    report = board.run(code=3)
    assert (report.a["cause"], report.a["attempts"], len(world.prompts())) == ("trouble", 1, 10)
    board.plan(task("b", "!fail credits"))
    report = board.run(code=3)
    assert report["state"] == "held" and "agyctl quota --release" in report["reason"]


@pytest.mark.thorough
def test_an_agent_that_is_signed_out_holds_the_board_and_the_next_run_brings_its_environment(world, board):
    board.plan(task("a"), attempts=1)
    report = board.run(code=3, env={"AGYD_STAND_IN": "signed-out"})
    assert (report["state"], report.a["state"]) == ("held", "waiting") and "signed in" in report["reason"]
    assert board.run().a["attempts"] == 1


@pytest.mark.thorough
def test_budgets_end_turns_that_are_running_and_what_is_written_still_lands(world, board):
    gate = world.gate()
    spend = {id: ["!tokens 1000", f"!write {id}.txt x", f"!write {id}.txt y", gate.step] for id in "bc"}
    board.plan(
        task("a"), task("b", *spend["b"], budget=1500), task("c", *spend["c"]), task("d"), workers=1, budget=4000
    )
    report = board.run(code=3)
    assert report.states == {"a": "landed", "b": "parked", "c": "waiting", "d": "waiting"}
    assert (report["state"], report["tokens"], report.b["cause"]) == ("held", 4200, "budget")
    assert board.run(code=3)["tokens"] == 4200 and len(world.prompts()) == 3
    board.plan(task("a"), task("b"), task("c"), task("d"), budget=4300, workers=1)
    assert board.run(code=3)["tokens"] <= 4400
    board.plan(task("a"), task("b"), task("c"), task("d"))
    assert board.run().c["attempts"] == 1


@pytest.mark.thorough
def test_a_branch_that_is_checked_out_stays_still(world, board):
    pause = board.pause()
    board.plan(task("a", check=pause.check))
    board.start(), pause.reached(), world.git("switch", "-q", BRANCH), pause.open()
    report = board.wait(code=3)
    assert (report.states, board.landed()) == ({"a": "queued"}, []) and "checked out" in report["reason"]
    assert world.git("status", "--porcelain") == ""
    world.git("switch", "-q", "main")
    assert board.run().a["attempts"] == 1 and board.landed() == ["a"]


@pytest.mark.thorough
def test_a_branch_that_moves_under_a_passing_candidate_costs_only_another_test(world, board):
    pause, seen = board.pause(), world.root / "seen"
    board.plan(task("a", check=f"test -e a.txt && {pause.shell}"), gate=f"git rev-parse HEAD >> {seen}")
    board.start(), pause.reached(), board.commit_on_branch({"theirs": "x"}), pause.open(), board.wait()
    assert (board.landed(), len(pause.reached()), len(world.prompts())) == (["By hand", "a"], 2, 1)
    assert set(world.git("rev-list", BRANCH).split()) < set(seen.read_text().split())


@pytest.mark.thorough
def test_a_swap_that_git_refuses_keeps_the_queue_and_a_merge_that_fails_keeps_its_work(world, board):
    pause, gate, lock = board.pause(), world.gate(), world.project / f".git/refs/heads/{BRANCH}.lock"
    clash = task("clash", "!write a.txt mine", gate.step)
    board.plan(task("a", check=pause.check), task("b", gate.step, "!write b.txt b"), clash, workers=3, attempts=1)
    board.start(), pause.reached(), gate.open(), board.reaches("b", "queued"), board.reaches("clash", "queued")
    lock.touch(), pause.open()
    report = board.wait(code=3)
    assert (report["state"], board.landed()) == ("held", []) and lock.name in report["reason"]
    lock.unlink()
    report = board.run(code=3)
    assert (board.landed(), len(world.prompts())) == (["a", "b"], 3) and "conflicts" in report.clash["reason"]
    assert Path(report.clash["worktree"], "a.txt").read_text() == "mine"


@pytest.mark.thorough
def test_a_worker_is_replaced_only_once_it_is_dead(world, board):
    board.plan(task("a", hold="yes"))
    board.run(code=3)
    [old] = world.agy_records("start")
    assert os_api.process(old["pid"])
    board.plan(task("a", f"!run kill -0 {old['pid']} || touch alone"), brief="A new brief needs a new worker.")
    board.run()
    assert (board.files(), len(world.agy_records("start"))) == (["a.txt", "alone"], 2)


@pytest.mark.thorough
def test_a_reviewer_reads_each_diff_and_only_its_verdict_counts(world, board):
    board.rules(
        {
            r"Review task a[\s\S]*\+tidy": ["run touch scribble", "say **VERDICT: approve**"],
            "Review task a": ["say Make it tidy.\nVERDICT: revise"],
            "Review task b|had no verdict": ["say I cannot say VERDICT: approve"],
            "Make it tidy": ["write a.txt tidy"],
        }
    )
    board.plan(task("a"), task("b"), review="agy")
    report = board.run(code=3)
    assert (report.a["attempts"], report.b["cause"], board.files()) == (2, "unreviewed", ["a.txt"])
    assert board.file("a.txt").strip() == "tidy" and report.a["tokens"] == 700
    board("approve", "b"), board.wait()
    assert (board.worktrees(), world.json("status")["workers"]) == ([], [])
