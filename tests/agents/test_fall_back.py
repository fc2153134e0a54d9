"""A worker moves from one real program to the next when its quota runs out."""

import json

import pytest

from tests.harness import finish, until

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize("agents", ["agy,claude", "claude,codex", "codex,gemini", "gemini,agy"])
def test_the_next_agent_finishes_the_turn_for_a_caller_who_is_waiting(rig, world, agents):
    first, second = agents.split(",")
    world.make_repository()
    rig.launch(agents, "w", "--brief", "-", input="Mind the herons.")
    world.ctl("converse", "w", "!say An earlier answer.")
    gate = rig.gate()
    rig.rules({"Continue this unfinished request": f"{gate.step}\n!run echo second >> log\n!say Finished."})
    caller = world.start("converse", "w", "Count the birds.\n!run echo first >> log\n!fail quota 2h", "--json")
    gate.reached()
    world.kill_daemon()
    gate.open()
    turn = json.loads(finish(caller)[1])
    assert (turn["state"], turn["reply"], turn["agent"]) == ("succeeded", "Finished.", second)
    assert (world.project / "log").read_text() == "first\nsecond\n" and turn["changed_files"] == ["log"]
    assert [(move["from_agent"], move["to_agent"]) for move in turn["moves"]] == [(first, second)]
    [opening] = rig.conversation(second)
    for part in ("Mind the herons.", "An earlier answer.", "Files changed so far: log", "> Count the birds."):
        assert part in opening
    assert "fall_back" in [each["event"] for each in world.json("read-turn", "w")["events"]]
    assert (world.json("status", "w")["agent"], world.peer("w")["kind"]) == (second, "worker")
    assert world.json("converse", "w", "!say Next.")["tokens"] == 100


def test_with_every_quota_used_up_the_turn_fails_and_the_queue_waits(rig, world):
    rig.launch("claude,agy")
    rig.model.failing = {"claude": "quota"}
    assert world.json("converse", "w", "!fail quota 3h", code=None)["reason"] == "quota_exhausted"
    world.ctl("send", "w", "!say At last.")
    until(lambda: world.json("status", "w")["standing"] == "quota", "the hold")
    rig.model.failing = {}
    world.ctl("quota", "--release")
    assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "At last."


def test_a_turn_goes_round_its_agents_only_once_even_if_the_first_has_quota_again(rig, world):
    rig.launch("agy,claude")
    gate = rig.gate()
    rig.rules({"Continue this unfinished request": f"{gate.step}\n!fail quota 2h"})
    caller = world.start("converse", "w", "!run true\n!fail quota 2h", "--json")
    gate.reached()
    world.ctl("quota", "--release")
    gate.open()
    turn = json.loads(finish(caller)[1])
    assert (turn["reason"], [move["to_agent"] for move in turn["moves"]]) == ("quota_exhausted", ["claude"])


def test_mail_that_the_old_agent_took_reaches_the_next(rig, world):
    rig.launch("claude,agy")
    world.session("bob")
    gate = rig.gate()
    caller = world.start("converse", "w", f"{gate.step}\n!run true\n!fail quota 2h")
    gate.reached()
    world.ctl("send", "w", "Leave the nests alone.", "--sender", "bob")
    gate.open()
    assert finish(caller)[0] == 0 and rig.was_shown("claude", "Leave the nests alone.")
    [opening] = rig.conversation("agy")
    assert "from bob" in opening and "> Leave the nests alone." in opening


def test_an_agent_that_had_no_quota_to_begin_with_passes_on_all_that_it_was_told(rig, world):
    rig.launch("claude,codex,agy")
    rig.model.failing = {"codex": "quota"}
    turn = world.json("converse", "w", "!say Nine herons so far.\n!run true\n!fail quota 2h")
    [opening] = rig.conversation("agy")
    assert "> Nine herons so far." in opening and turn["moves"][0]["conversation_id"] in opening


def test_a_note_that_no_model_has_read_yet_goes_to_the_next_agent(rig, world):
    rig.launch("agy,claude", "w", "--roll-over", "4000")
    rig.rules({"^Write a hand-over note": "!say Nine herons so far."})
    first = world.json("converse", "w", "!run true\n!tokens 5000\n!say Large.")
    world.ctl("converse", "w", "!fail quota 2h", code=None)
    [opening] = rig.conversation("claude")
    assert "> Nine herons so far." in opening and first["conversation_id"] in opening


def test_the_next_agent_can_search_a_conversation_that_was_adopted(rig, world):
    rig.launch("claude", "old")
    conversation = world.json("converse", "old", "!say Nine herons.")["conversation_id"]
    world.ctl("stop", "old")
    rig.launch("claude,agy", "w", "--conversation", conversation)
    rig.model.failing = {"claude": "quota"}
    world.ctl("converse", "w", "Go on.")
    assert conversation in rig.conversation("agy")[0]
