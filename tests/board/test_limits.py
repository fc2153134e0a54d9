"""A board's budget in money, its deadline, its reserve of quota, and what it says at its end."""

import json
import re
import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import pytest

from agyd.system import os_api, power
from tests.agents.test_acp import ODD
from tests.board.driving import task
from tests.harness import free_port, until


def test_a_budget_in_money_covers_authors_and_reviewers(board, world):
    world.configure(prices={"mine": {"input": 1000, "output": 1000}, "dear": {"input": 1e4, "output": 1e4}})
    board.rules({"VERDICT": ["say VERDICT: approve"]})
    costly = task("b", "!tokens 2000", "!write b.txt b", world.gate().step, after="a")
    board.plan(task("a"), costly, model="mine", effort="low", review="agy", review_model="dear", budget="$3")
    report = board.run(code=3)
    assert (report["state"], report.states) == ("held", {"a": "landed", "b": "waiting"})
    assert (report.a["cost_usd"], report["cost_usd"], report["budget_usd"]) == (1.2, 3.2, 3)
    assert "$3.20 of $3.00 at API prices" in world.out("board", "status")
    starts = [" ".join(each["argv"]) for each in world.agy_records("start") if "--model" in each["argv"]]
    assert {("--model mine" in each, "--effort low" in each) for each in starts} == {(True, True), (False, False)}


@pytest.mark.thorough
def test_a_budget_that_cannot_be_counted_stops_the_board_and_then_the_plan(board, world):
    world.configure(agents={"odd": {"command": ODD}})
    board.plan(task("a", "say so"), task("b", after="a"), with_="odd", budget="1M")
    report = board.run("--unconfined", code=3)
    assert report["state"] == "held" and "odd reports no tokens" in report["reason"]
    assert "odd reports no tokens" in world.refused("board", "check", board.path)


@pytest.mark.thorough
def test_a_turn_that_an_agents_mail_starts_ends_with_the_budget_or_the_board(board, world):
    never, slow, woken = world.gate(), board.pause(), board.pause("woken")
    board.rules(
        {"Linger": [f"run {woken.shell}"], "Splurge": ["tokens 9000", "run true", never.step.removeprefix("!")]}
    )
    parked = [task(id, "!say STATUS: blocked", budget="5k") for id in "ab"]
    board.plan(*parked, task("c", f"!run {slow.shell}"), workers=3)
    board.start(), board.reaches("a", "parked"), board.reaches("b", "parked")

    def mail(name, text):
        world.ctl("send", name, text, "--sender", "peer")

    def ended(name):
        turns = world.json("turns", name)["turns"]
        return sum(each["origin"] == "mail" and each["reason"] == "interrupted" for each in turns)

    mail("plan-b", "Linger."), woken.reached()
    mail("plan-a", "Splurge.")
    until(lambda: ended("plan-a"), "the budget to end the turn")
    assert not ended("plan-b")
    board("stop")
    until(lambda: ended("plan-b"), "the stop to end the turn")
    mail("plan-b", "Linger again.")
    until(lambda: ended("plan-b") == 2, "a stopped board to end a new turn")


def daemon_that_can_sleep(world):
    """Start a daemon, and return a function that moves its wall clock and no other, as a suspend does."""
    (asleep := world.root / "asleep").write_text("")
    clock = "real = time.time; time.time = lambda: real() + 60 * (files / 'asleep').stat().st_size"
    quick = "from agyd.board import runner; runner._RECHECK_DEADLINE = 0.05"
    world.start_changed_daemon(f"{clock}; {quick}")
    return lambda minutes: asleep.write_text(asleep.read_text() + "x" * minutes)


@pytest.mark.thorough
def test_at_a_deadline_finished_work_lands_and_the_rest_is_kept_for_the_next_run(board, world):
    sleep = daemon_that_can_sleep(world)
    in_time, never = board.pause(), world.gate()
    board.rules({"there is time again": ["say Finished."]})
    board.plan(
        task("done", "!write done.txt x", f"!run {in_time.shell}", "!say Done."),
        task("partial", "!write partial.txt x", f"!run {in_time.shell}", "!say STATUS: partial"),
        task("stuck", "!write stuck.txt x", never.step, "!say Done."),
        task("later", after="done"),
        workers=3,
        deadline="1h",
    )
    assert "not a deadline" in world.ctl("board", "run", board.path, "--deadline", "7", code=2).stderr
    deadline = board.run("--detach", "--deadline", "8h")["deadline"]
    in_time.reached(2), never.reached()
    assert board.start()["deadline"] == deadline, "looking in on the board moved its deadline"
    assert "End your turn within 7h1" in world.prompts()[0]

    sleep(7 * 60 + 20)  # Far past the limit of a turn.
    until(lambda: board("status")["reason"] == "wrapping up")
    in_time.open()
    board.reaches("done", "landed"), board.reaches("partial", "waiting")
    assert sum("Time to wrap up" in str(call["injected"]) for call in world.agy_records("model_call")) == 2
    assert board("status").states == {"done": "landed", "partial": "waiting", "stuck": "working", "later": "waiting"}

    sleep(41)
    report = board.wait(code=3)
    assert (report["state"], report.stuck["state"]) == ("held", "waiting") and "deadline" in report["reason"]
    assert Path(report.stuck["worktree"], "stuck.txt").exists() and not report.later["attempts"]
    never.open()
    report = board.run()
    assert board.files() == ["done.txt", "later.txt", "partial.txt", "stuck.txt"]
    assert {each["attempts"] for each in report["tasks"]} == {1}


@pytest.mark.thorough
def test_a_board_waits_with_less_than_its_reserve_left_until_the_reserve_is_lowered(board, world):
    board.plan(task("a"), reserve="60%")  # The stand-in has 50% of its week left.
    board.start()
    reason = until(lambda: board("status").a["reason"], "the task to be delayed")
    assert "has 50% left, which is under the reserve of 60%" in reason and world.prompts() == []
    assert "Turns on Gemini models are waiting until" in world.out("quota")
    board.plan(task("a"), reserve="50%")
    assert board.run().a["attempts"] == 1


def power_program(world, name, script):
    (world.scratch.power / name).write_text(f"#!/bin/sh\n{script}\n")


@pytest.mark.thorough
def test_the_machine_is_kept_awake_only_while_there_is_work_and_never_after_a_crash(board, world):
    locks = world.root / "locks"
    refuses_sleep = 'case "$1" in *sleep) echo Access denied >&2; exit 1;; esac'  # As it does for a remote login.
    power_program(world, "systemd-inhibit", f'{refuses_sleep}; echo $$ >> {locks}; shift 4; exec "$@"')
    world.configure(stay_awake=True)

    def alive():
        return [pid for pid in map(int, locks.read_text().split()) if not os_api.wait_for_exit(pid, 0)]

    in_gate = board.pause()
    board.plan(task("a"), gate=f"[ ! -e a.txt ] || {in_gate.shell}")
    assert board.start()["warnings"] == []
    in_gate.reached()
    assert len(alive()) == 1  # No turn is running.
    in_gate.open(), board.wait()
    until(lambda: not alive(), "the lock to be released")

    power_program(world, "systemd-inhibit", "exit 1")
    power_program(world, "caffeinate", f'echo $$ >> {locks}; shift; exec "$@"')
    world.launch(), world.ctl("send", "w", world.gate().step)
    until(alive, "the lock to be taken for a turn")
    world.kill_daemon()
    until(lambda: not alive(), "the lock to end with the daemon")


def test_a_run_says_what_could_end_it_and_its_notice_sums_it_up(board, world):
    power_program(world, "systemd-inhibit", "echo Failed to connect to bus >&2; exit 1")
    power_program(world, "loginctl", 'case "$1" in show-user) echo Linger=no;; *) echo KillUserProcesses=yes;; esac')
    (world.scratch.power / "caffeinate").unlink()
    world.configure(stay_awake=True, prices={"gemini-stand-in": {"input": 1000, "output": 1000}})
    board.plan(task("a"), task("sign", manual="yes"))
    shown = world.out("board", "run", board.path, code=3)
    assert "cannot keep this machine awake, since systemd-inhibit failed: Failed to connect to bus." in shown
    assert "loginctl enable-linger" in shown or "/system.slice/" in power.own_cgroup()
    assert re.fullmatch(
        r"Board plan has ended: 1 landed, 1 parked.\nNeeds you:\n- sign: only a person can do it\nLanded:\n- Do a\n"
        r"Spent: \$0.20 at API prices, 200 tokens, \S+\nThe report: agyctl board status plan",
        board.notices()[-1],
    )


@pytest.mark.thorough
def test_the_manuals_line_for_ntfy_reaches_the_real_server(board, world):
    if not (ntfy := shutil.which("ntfy", path=f"{sys.prefix}/conda/bin") or shutil.which("ntfy")):
        pytest.skip("ntfy is not installed")
    address = f"127.0.0.1:{free_port()}"
    (empty := world.root / "ntfy.yml").touch()
    world.spawn([ntfy, "serve", "--config", empty, "--listen-http", address], stderr=subprocess.DEVNULL)
    guide = Path(__file__).parents[2].joinpath("docs/guides/limits.md").read_text()
    line = re.search(r"^notify = .*", guide, re.M)[0].replace("https://ntfy.sh", f"http://{address}")
    world.configure(**tomllib.loads(line))

    def received():
        topic = re.search(r"http://[\w.:/-]+", line)[0]
        answer = world.run(["curl", "-sf", f"{topic}/json?poll=1"])
        return None if answer.returncode else [json.loads(each)["message"] for each in answer.stdout.splitlines()]

    until(lambda: received() == [], "the server")
    board.plan(task("a").replace("Do a", "Say “olá” & @all"))
    board.run()
    assert until(received) == board.notices() and "Say “olá” & @all" in received()[0]
