"""An agent is started at `launch`, so that the first turn does not wait for it."""

import pytest

from agyd.agents.instructions import fingerprint
from agyd.system import os_api
from tests.harness import kill, until


def early_agent(world, name="w"):
    return until(lambda: world.client().status(name).pid, "the agent to be started")


def test_the_first_turn_takes_the_process_that_launch_started(world):
    world.launch()
    pid = early_agent(world)
    until(lambda: world.agy_records("start"))
    assert world.agy_records("model_call") == [] and world.out("status", "w") == "idle"
    turn = world.client().converse("w", "hi", with_events=True)
    assert [start["pid"] for start in world.agy_records("start")] == [pid]
    assert turn.ok and turn.events[0].event == "session_start"
    assert turn.conversation_id == world.agy_records("prompt")[0]["conversation"]


def test_only_so_many_are_started_early_and_a_used_one_makes_room(world):
    world.configure(workers={"early_starts": 1})
    agyd = world.client()
    agyd.launch("first"), agyd.launch("second")
    early_agent(world, "first")
    agyd.converse("first", "hi"), agyd.launch("third")
    assert early_agent(world, "third") and agyd.status("second").pid is None


def test_one_that_stays_unused_is_closed_and_leaves_no_conversation_to_resume(world):
    world.configure(workers={"idle_timeout": 1})
    world.launch()
    [start] = until(lambda: world.agy_records("start"))
    until(lambda: os_api.process(start["pid"]) is None, "the agent to be closed")
    assert world.out("read-events", "w") == "" and world.out("converse", "w", "hi") == "You said: hi"
    assert "--conversation" not in world.agy_records("start")[-1]["argv"]


def test_one_that_dies_or_outlives_its_daemon_costs_no_turn(world):
    agyd = world.client()
    agyd.launch("dies"), agyd.launch("outlives")
    orphan = early_agent(world, "outlives")
    kill(early_agent(world, "dies"))
    assert agyd.converse("dies", "one").ok
    world.kill_daemon()
    turn = agyd.converse("outlives", "two")
    assert turn.ok and turn.conversation_id and os_api.process(orphan) is None
    assert world.prompts() == ["one", "two"]


def test_one_whose_instructions_have_changed_is_replaced_before_the_first_prompt(world):
    world.launch()
    early = early_agent(world)
    (world.project / "AGENTS.md").write_text("Never push.")
    assert world.out("converse", "w", "hi") == "You said: hi"
    assert world.agy_records("prompt")[0]["pid"] != early


@pytest.mark.parametrize(
    ("file", "matters"),
    [
        *((f"repo/app/{name}", True) for name in ("CLAUDE.md", "GEMINI.md", ".mcp.json", ".claude/settings.json")),
        *((name, True) for name in ("repo/AGENTS.md", "repo/.agents/rules/deep/a.md", "repo/app/docs/style.md")),
        *((f"home/{name}", True) for name in (".codex/AGENTS.md", ".claude/skills/a/SKILL.md", "mine.md")),
        *((name, False) for name in ("repo/app/main.py", "repo/other/AGENTS.md", "home/.claude/history.jsonl")),
    ],
)
def test_which_files_count_as_instructions(tmp_path, file, matters):
    (app := tmp_path / "repo/app").mkdir(parents=True)
    (app / "CLAUDE.md").write_text("See @docs/style.md, @~/mine.md and @CLAUDE.md.")
    (path := tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
    before = fingerprint([str(app)], {"HOME": str(tmp_path / "home")})
    path.write_text("Never push.")
    assert (fingerprint([str(app)], {"HOME": str(tmp_path / "home")}) != before) == matters
