"""A worker's early check waits in the hook. The test fires that hook while the stand-in's turn stands at a gate."""

import json
import time

import pytest

from tests.e2e.governed import Agent, events, is_blocked, ledger, tool
from tests.harness import finish, kill, until

SILENCE = (0, "", "")


@pytest.fixture
def worker(world):
    """In mid-turn, with its one free check on task-7 used."""
    gate = world.gate()
    world.launch("w")
    world.ctl("send", "w", gate.step)
    agent = Agent(world, gate.reached()["conversation"])
    until(lambda: world.json("status", "w")["conversation_id"], "the conversation to be known")
    assert agent.check() is None
    return agent


def wait_for_hold(world):
    until(lambda: world.json("governor", "report")["held"], "the check to be held")


@pytest.mark.parametrize(
    "release",
    [
        pytest.param(Agent.end_task_by_hook, id="task's hook"),
        pytest.param(Agent.end_task_on_disk, id="task's message"),
        pytest.param(lambda agent: agent.world.ctl("send", "w", "news", "--sender", "ann"), id="mail"),
        pytest.param(lambda agent: agent.world.ctl("interrupt", "w"), id="interrupt"),
        pytest.param(lambda agent: agent.world.ctl("stop", "w"), id="stop"),
        pytest.param(lambda agent: kill(agent.world.json("status", "w")["pid"]), id="turn's end"),
        pytest.param(lambda agent: agent.world.kill_daemon(), id="daemon's death"),
    ],
)
@pytest.mark.thorough
def test_a_held_check_passes_as_soon_as_it_is_released(world, worker, release):
    check = worker.start_check()
    wait_for_hold(world)
    assert check.poll() is None
    release(worker)
    assert not is_blocked(check, 15)  # Half of the backoff.
    assert finish(check) == SILENCE


def test_a_hold_outlasts_the_shims_patience_ends_when_due_and_is_no_strike(world, worker):
    due = time.time() + 3
    with ledger(world) as rows:
        state = json.loads(rows.execute("SELECT state FROM polling").fetchone()[0])
        rows.execute("UPDATE polling SET state = ?", [json.dumps(state | {"curves": {"task-7": [1, due - 30]}})])
    assert worker.check() is None
    assert time.time() >= due - 0.01
    assert world.json("governor", "report")["held_seconds"] > 0
    assert world.json("governor", "reset")["strikes"] == 0
    worker.start_check()
    until(lambda: len(events(world, "w", "governor")) == 2, "the next hold")
    assert 30 < int(events(world, "w", "governor")[1]["text"].split()[-2]) <= 75


def test_what_is_not_for_the_running_turn_leaves_a_check_held(world, worker):
    check = worker.start_check()
    wait_for_hold(world)
    world.ctl("send", "w", "the next prompt")
    world.ctl("send", "w", "no hurry", "--sender", "ann", "--priority", "later")
    assert worker.check("task-9") is None
    assert is_blocked(check, 1)


def test_an_interrupt_reaches_an_agy_that_is_waiting_for_its_own_held_hook(world):
    server = tool("run_command", CommandLine="tail -f /dev/null", WaitMsBeforeAsync=0)
    world.launch("w")
    world.ctl("send", "w", "\n".join([server, *[tool("manage_task", Action="status")] * 2]))
    wait_for_hold(world)
    world.ctl("interrupt", "w")
    assert world.json("read-turn", "w")["reason"] == "interrupted"
    assert 0 < world.json("governor", "report")["held_seconds"] < 15
    assert world.out("converse", "w", "!say back") == "back"


def test_a_worker_that_has_been_handed_to_a_person_is_denied_and_never_held(world):
    world.launch("w")
    world.ctl("converse", "w", "hello")
    person = Agent(world, world.json("handoff", "w")["conversation_id"])
    assert person.check() is None
    assert person.check()["decision"] == "deny"
