"""What only a daemon that sees every session's tool calls can tell them."""

import time

import pytest

from tests.e2e.governed import Agent
from tests.harness import until

PATIENCE = 0.5


def told(agent):
    """What the agent reads at its next step."""
    answer = agent.fire("PreInvocation")
    return answer["injectSteps"][0]["systemMessage"]["systemMessage"] if answer else ""


def test_two_live_sessions_that_edit_one_file_are_each_told_once(world):
    world.ctl("daemon", "start")
    (world.project / "alias").symlink_to(".")
    gone = world.session()
    first, second, bystander = (Agent(world, runs=world.session()) for _ in range(3))
    Agent(world, runs=gone).call("write_file", Path="shared.py")
    gone.kill()
    for _ in range(2):
        first.call("write_file", Path=str(world.project / "shared.py"))
        second.call("replace_file_content", TargetFile="alias/shared.py")
        bystander.call("read_file", Path="shared.py")
        bystander.call("write_file", Path="own.py")
    for agent in (first, second):
        assert told(agent).count(f"has just edited {world.project}/shared.py too") == 1
        agent.call("edit_file", Path="shared.py")
    assert [told(agent) for agent in (first, second, bystander)] == ["", "", ""]


def test_a_worker_hears_of_a_collision_at_its_next_step_and_no_turn_starts_for_it(world):
    for name in ("early", "late"):
        world.launch(name)
        world.ctl("converse", name, f"!write {world.project}/shared.py {name}")
    world.ctl("converse", "early", "next")
    injected = [str(call["injected"]) for call in world.agy_records("model_call") if call["injected"]]
    assert len(injected) == 2 and "early has just edited" in injected[0] and "late has just edited" in injected[1]
    assert len(world.prompts()) == 3


@pytest.fixture
def idle(world):
    """An interactive agent that has listened, and ended its turn with task-7 running."""
    world.configure(mesh={"missed_wake_after": PATIENCE})
    conversation = world.payload()["conversationId"]
    variables = {
        "ANTIGRAVITY_CONVERSATION_ID": conversation,
        "ANTIGRAVITY_AGENTAPI_EXE": world.env["AGY_BIN"],
        "ANTIGRAVITY_LS_ADDRESS": "127.0.0.1:1",  # Never dialled: the stand-in only takes notes.
        "ANTIGRAVITY_CSRF_TOKEN": "token",
    }
    agent = Agent(world, conversation, runs=world.session("ann", **variables))
    (agent.system / "tasks").mkdir(parents=True)
    (agent.system / "tasks/task-7.log").touch()
    agent.fire("PreInvocation")
    assert agent.fire("Stop", fullyIdle=False) is None
    return agent


@pytest.mark.parametrize("ending", [Agent.end_task_by_hook, Agent.end_task_on_disk])
@pytest.mark.thorough
def test_an_agent_that_sleeps_through_its_tasks_end_is_woken_once(world, idle, ending):
    ending(idle)
    [wake] = until(lambda: world.agy_records("agentapi"), "the wake-up")
    assert wake["conversation"] == idle.id and "1 unread message" in wake["text"]
    idle.end_task_on_disk()
    idle.end_task_by_hook()
    time.sleep(3 * PATIENCE)
    assert len(world.agy_records("agentapi")) == 1
    assert told(idle).count("task-7 has ended") == 1


def test_an_agent_that_agy_wakes_itself_is_left_alone(world, idle):
    idle.end_task_on_disk()
    idle.fire("PreInvocation")
    idle.fire("Stop", fullyIdle=True)
    time.sleep(3 * PATIENCE)
    assert (world.agy_records("agentapi"), told(idle)) == ([], "")
