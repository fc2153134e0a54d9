"""An agent can be ended whatever else has failed, and only when the user says so does its dev server go with it."""

import os
import shutil
import signal
import time
from pathlib import Path

import pytest

from agyd.system import os_api
from tests.e2e.test_faults import fill, small_disk  # noqa: F401
from tests.harness import escapee, finish, kill, until

BRAKES = [
    ("interrupt", "interrupted"),
    pytest.param("stop", "stopped", marks=pytest.mark.thorough),
    pytest.param(None, "timeout", marks=pytest.mark.thorough),
]


def in_mid_turn(world, *flags):
    """A worker's agent, which has left a command running and now thinks for ever."""
    world.configure(workers={"exit_grace": 0.5})
    world.launch("w", *flags)
    world.ctl("send", "w", f"{serve(world)}\n{world.gate().step}")
    return os_api.process(world.gate().reached()["pid"])


def serve(world):
    return escapee(world)[0]


def server(world):
    return escapee(world)[1]()


def has_ended(*pids):
    return until(lambda: not any(map(os_api.process, pids)), "the processes to end")


@pytest.mark.parametrize(("verb", "reason"), BRAKES)
def test_the_brakes_work_on_a_frozen_keeper(world, verb, reason):
    agent = in_mid_turn(world, "--turn-timeout", 600 if verb else 5)
    os.kill(agent.parent, signal.SIGSTOP)
    os.kill(agent.pid, signal.SIGSTOP)  # Or its own timeout would end it.
    if verb:
        world.ctl(verb, "w")
    assert has_ended(agent.pid, agent.parent, server(world))
    assert until(lambda: world.json("read-turn", "w").get("reason")) == reason


@pytest.mark.parametrize(("verb", "reason"), BRAKES)
def test_the_brakes_work_on_a_full_disk(world, small_disk, verb, reason):  # noqa: F811
    agent = in_mid_turn(world, "--turn-timeout", 600 if verb else 5)
    os.kill(agent.pid, signal.SIGSTOP)
    fill(small_disk)
    if verb:
        world.ctl(verb, "w", code=None)
    assert has_ended(agent.pid, server(world))
    small_disk.unlink()
    assert until(lambda: world.json("read-turn", "w").get("reason")) == reason


@pytest.mark.thorough
def test_a_restart_does_not_give_a_turn_its_time_again(world):
    agent = in_mid_turn(world, "--turn-timeout", 6)
    os.kill(agent.pid, signal.SIGSTOP)
    give_up_at = time.monotonic() + 60
    while (turn := world.client().wait_for_turn("w", 2).turns[0]).state == "running":
        assert time.monotonic() < give_up_at
        world.kill_daemon()
    assert turn.reason == "timeout"


def test_a_turn_whose_state_folder_is_deleted_fails_and_the_next_one_runs(world):
    agent = in_mid_turn(world)
    waiter = world.start("wait-for-turn", "w")
    shutil.rmtree(world.paths.state / "workers")
    world.gate().open()
    code, _, said = finish(waiter)
    assert code == 3 and "deleted" in said and has_ended(agent.pid)
    assert world.out("converse", "w", "!say Back.") == "Back."


@pytest.mark.thorough
def test_an_agent_that_a_lost_ledger_leaves_unwatched_is_ended_and_named(world):
    agent = in_mid_turn(world)
    world.kill_daemon()
    for path in world.paths.state.glob(f"{world.paths.ledger.name}*"):
        path.unlink()
    world.ctl("daemon", "start")
    assert f"pid {agent.pid}" in str(world.json("daemon", "status", code=None)) and has_ended(agent.pid)


@pytest.mark.thorough
def test_a_server_outlives_its_idle_agent_and_goes_only_with_stop(world):
    world.configure(workers={"idle_timeout": 0})
    world.launch()
    world.ctl("converse", "w", f"{serve(world)}\n!say Serving.")
    until(lambda: world.json("status", "w")["pid"] is None, "the idle agent to be closed")
    world.ctl("converse", "w", "!fail crash", code=3)
    world.ctl("daemon", "restart"), world.ctl("handoff", "w")
    assert os_api.process(server(world))
    world.ctl("stop", "w")
    assert os_api.process(server(world)) is None


@pytest.mark.thorough
def test_an_agent_that_would_take_its_server_along_is_not_closed_for_being_idle(world):
    world.configure(workers={"idle_timeout": 0})
    world.launch()
    command = f"echo $$ > {world.root}/escapee; exec tail -f /dev/null"
    world.ctl("converse", "w", f'!tool run_command {{"CommandLine": "{command}", "IsDaemon": true}}\n!say Serving.')
    starts = world.agy_records("start")
    world.ctl("daemon", "restart")
    world.ctl("converse", "w", "Is it up?")
    assert os_api.process(server(world)) and world.agy_records("start") == starts


@pytest.mark.thorough
def test_a_crash_during_a_launch_leaves_the_name_and_the_branch_free(world):
    world.make_repository()
    launcher = world.start("launch", "w", "--worktree", "--setup", f"touch {world.root}/begun; tail -f /dev/null")
    until((world.root / "begun").exists)
    kill(launcher.pid), world.kill_everything()
    world.launch("w", "--worktree")
    assert world.git("for-each-ref", "refs/agyd/pins").count("\n") == 1
    assert (Path(world.json("status", "w")["cwd"]) / "tracked.txt").exists()


@pytest.mark.thorough
@pytest.mark.parametrize("number", [-5, 10**30])
def test_an_absurd_count_of_tokens_costs_nothing_else(world, number):
    agyd = world.client()
    agyd.launch("w", budget=10_000)
    assert agyd.converse("w", f"!tokens {number}\n!run true\n!say Odd.").reply == "Odd."
    assert agyd.converse("w", "!say Fine.").ok and 0 < agyd.status("w").tokens < 10_000
