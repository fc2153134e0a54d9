"""Crashes of the daemon and of keepers, and reboots, in the middle of a turn."""

import os
import shutil
import signal

import pytest

from agyd.system import PORTABLE, os_api
from agyd.workers import journal
from tests.harness import escapee, finish, kill, until


@pytest.mark.parametrize("how", ["kill", "restart"])
def test_a_turn_and_its_queue_outlive_the_daemon(world, how):
    world.launch()
    gate = world.gate()
    prompt = f"!run echo once >> ran\n{gate.step}\n!say Finished."
    caller = world.start("converse", "w", prompt)
    gate.reached()
    world.ctl("send", "w", "queued")
    world.kill_daemon() if how == "kill" else world.ctl("daemon", "restart")
    gate.open()
    assert finish(caller)[:2] == (0, "Finished.\n")
    world.ctl("wait-for-turn", "w")
    assert world.prompts() == [prompt, "queued"] and (world.project / "ran").read_text() == "once\n"
    events = [event["event"] for event in world.json("read-turn", "w", "--turn", 1)["events"]]
    assert events == ["session_start", "user_prompt_submit", "pre_tool_use", "post_tool_use", "response", "stop"]


def test_a_turn_that_ends_while_no_daemon_runs_is_picked_up(world):
    world.launch()
    gate = world.gate()
    caller = world.start("converse", "w", f"{gate.step}\n!say Finished.")
    gate.reached()
    world.ctl("daemon", "stop")
    code, _, err = finish(caller)
    assert code == 1 and "was stopped" in err
    gate.open()
    [written] = world.paths.state.rglob("*.journal")
    until(lambda: b'"result"' in written.read_bytes())
    assert world.daemon_pid is None
    assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "Finished."


@pytest.mark.thorough
def test_stopping_the_daemon_closes_idle_processes(world):
    world.launch()
    world.ctl("converse", "w", "hi")
    world.ctl("daemon", "stop")
    until(lambda: not world.scratch.processes())
    assert world.out("converse", "w", "again") == "You said: again"


def test_a_daemon_started_from_inside_a_worker_survives_that_workers_end(world):
    world.launch("w", "--unconfined"), world.launch("other")  # A confined one has its keeper start the daemon.
    gate, second = world.gate(), world.gate("second")
    done = world.root / "done"  # A command that is slow, as one that starts a daemon can be, goes to the background.
    world.ctl("send", "w", f"{gate.step}\n!run agyctl converse other hi; touch {done}\n{second.step}")
    gate.reached()
    world.kill_daemon()
    gate.open()
    keeper = os_api.process(second.reached()["pid"]).parent
    until(done.exists, "the command to end")
    daemon, warm = world.daemon_pid, world.json("status", "other")["pid"]
    assert PORTABLE or keeper in [each.pid for each in os_api.lineage(daemon)]
    world.ctl("stop", "w")
    assert world.daemon_pid == daemon and os_api.process(warm)
    world.ctl("converse", "other", "from a person")
    assert world.prompts()[-1] == "from a person"


def test_a_killed_keeper_loses_the_turn_but_leaves_no_orphan_and_repeats_nothing(world):
    world.launch()
    gate, (escape, escaped) = world.gate(), escapee(world)
    caller = world.start("converse", "w", f"{escape}\n{gate.step}")
    agy = os_api.process(gate.reached()["pid"])
    orphan = os_api.process(escaped())
    kill(agy.parent)
    code, _, err = finish(caller)
    assert code == 3 and "(lost)" in err
    assert os_api.process(agy.pid) is None and os_api.process(orphan.pid) is None
    world.ctl("converse", "w", "next")
    assert len(world.prompts()) == 2


def test_a_warm_agy_that_was_killed_costs_no_turn(world):
    world.launch()
    world.ctl("converse", "w", "one")
    kill(world.json("status", "w")["pid"])
    assert world.out("converse", "w", "two") == "You said: two"


def test_a_prompt_that_comes_between_an_agents_exit_and_its_keepers_goes_to_a_new_process(world):
    world.launch()
    world.ctl("converse", "w", "one")
    agy = os_api.process(world.json("status", "w")["pid"])
    # The moment is too short to hit, so the keeper is frozen and its last line is written for it.
    os.kill(agy.parent, signal.SIGSTOP)
    os.kill(agy.pid, signal.SIGKILL)
    [written] = world.paths.state.rglob("*.journal")
    with written.open("ab") as file:
        file.write(journal.line(journal.Kind.EXIT, b"-9"))
    caller = world.start("converse", "w", "two")
    until(lambda: world.out("read-events", "w", "--type", "session_end"))
    if os_api.process(agy.parent):
        kill(agy.parent)
    assert finish(caller)[:2] == (0, "You said: two\n")
    assert world.prompts() == ["one", "two"]


def test_after_a_reboot_the_queue_waits_for_the_launchers_environment(world):
    world.launch(env={"BEFORE": "1"})
    gate = world.gate()
    world.ctl("send", "w", gate.step), world.ctl("send", "w", "queued")
    gate.reached()
    world.kill_daemon()
    for each in sorted(world.scratch.processes(), key=lambda each: each.ticks):
        if os_api.process(each.pid):
            kill(each.pid)
    shutil.rmtree(world.paths.runtime)
    assert "(lost)" in world.ctl("wait-for-turn", "w", "--turn", 1, code=3).stderr
    world.session("peer", PEER="1").ctl("send", "w", "from a peer")
    assert "reboot" in world.json("status", "w")["note"]
    world.ctl("converse", "w", "from the launcher", env={"AFTER": "1"})
    assert [text.count("from a peer") or text for text in world.prompts()] == [
        gate.step,
        "queued",
        1,
        "from the launcher",
    ]
    assert {"BEFORE", "PEER", "AFTER"} & {*world.agy_records("start")[-1]["env"]} == {"AFTER"}


def test_a_deleted_runtime_folder_is_rebuilt_by_the_same_daemon(world):
    world.launch(env={"KEPT": "1"})
    daemon = world.daemon_pid
    shutil.rmtree(world.paths.runtime)
    assert world.out("status", "w") == "idle" and world.daemon_pid == daemon
    world.kill_daemon()
    world.ctl("converse", "w", "hi")
    assert world.agy_records("start")[0]["env"]["KEPT"] == "1"


@pytest.mark.parametrize("command", [("converse", "w", "hi"), ("send", "w", "hi", "--await-reply", "60")])
def test_a_prompt_that_is_still_awaited_supplies_an_environment_that_was_lost_meanwhile(world, command):
    world.launch()
    gate = world.gate()
    world.ctl("send", "w", gate.step)
    gate.reached()
    caller = world.start(*command)
    until(lambda: len(world.json("turns", "w")["turns"]) == 2, "the prompt to be queued")
    shutil.rmtree(world.paths.runtime)
    world.kill_daemon()
    gate.open()
    code, out, _ = finish(caller)
    assert code == 0 and "You said: hi" in out
