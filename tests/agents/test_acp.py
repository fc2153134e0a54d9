"""Agents that the settings add: a badly behaved one, and the real Gemini CLI with nothing known of it."""

import json
import sys
from pathlib import Path

import pytest

from agyd.system import os_api
from tests.harness import until

ODD = [sys.executable, "-IS", str(Path(__file__).with_name("odd_acp.py"))]


@pytest.fixture
def odd(world):
    world.configure(agents={"odd": {"command": ODD}}, workers={"exit_grace": 0.3})
    world.env["HEARD"] = str(world.root / "heard")
    return lambda name="w", *flags: world.launch(name, "--with", "odd", *flags)


def heard(world):
    return [json.loads(line) for line in (world.root / "heard").read_text().splitlines()]


def outcome(world, prompt, name="w"):
    turn = world.json("converse", name, prompt, code=None)
    return turn["reason"], turn["detail"] or turn["reply"]


def test_noise_and_unknown_requests_do_not_stop_a_turn(world, odd):
    odd("w", "--budget", 1000)
    assert outcome(world, "noise") == (None, "-32601")
    world.ctl("send", "w", "say Unmetered.")
    held = world.json("status", "w")
    assert (held["standing"], held["queued"], "reports no tokens" in held["note"]) == ("over_budget", 1, True)
    world.ctl("budget", "w", 0)
    assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "Unmetered."
    assert "no budget can be kept" in world.refused("budget", "w", 1000)
    for budget in (1000, "$5"):
        assert "odd reports no tokens" in world.refused("launch", "x", "--with", "agy,odd", "--budget", budget)
    assert "no command that resumes" in world.refused("handoff", "w")
    assert "odd cannot take --model" in world.refused("launch", "x", "--with", "odd", "--model", "m")


def test_its_own_running_cost_is_believed_and_ends_a_turn_at_the_budget(world, odd):
    odd("w", "--budget", "$2")
    assert world.json("converse", "w", "cost 0.75\nsay Done.")["cost_usd"] == 0.75
    turn = world.json("converse", "w", f"cost 2.25\nuntil {world.root}/never", code=3)
    assert (turn["reason"], turn["cost_usd"]) == ("budget_exceeded", 1.5)


def test_a_request_is_answered_once_across_a_restart_and_never_with_always(world, odd):
    (kept := world.project / "benchmarks/score.py").parent.mkdir()
    kept.write_text("honest")
    odd()
    world.ctl("send", "w", f"write first\nuntil {world.root}/go\nwrite second\nwrite {kept}\nsay Done.")
    until((world.project / "first").exists, "the first write")
    world.kill_daemon()
    (world.root / "go").touch()
    assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "Done."
    answers = [each["result"]["outcome"]["optionId"] for each in heard(world) if "result" in each]
    assert answers == ["allow_once", "allow_once", "reject_once"] and kept.read_text() == "honest"
    assert [each["method"] for each in heard(world) if "method" in each] == [
        "initialize",
        "session/new",
        "session/prompt",
    ]


def test_nothing_is_allowed_unless_permissions_are_skipped(world, odd):
    odd("w", "--ask-permissions")
    assert outcome(world, "write made\nsay Sorry.") == ("blocked", "the agent asked for permission (Write made)")
    assert not (world.project / "made").exists()


@pytest.mark.parametrize(
    ("habit", "reason", "words"),
    [
        ("version-2", "start_failed", "speaks version 2"),
        ("session=", "start_failed", "is empty"),
        ("signed-out", "signed_out", "Authentication required"),
        pytest.param("mute", "start_failed", "said nothing", marks=pytest.mark.thorough),
    ],
)
@pytest.mark.thorough
def test_an_agent_that_cannot_start_gets_no_prompt(world, habit, reason, words):
    workers = {"start_timeout": 1} if habit == "mute" else {}
    world.configure(agents={"odd": {"command": ODD}}, workers=workers)
    (world.root / "heard").touch()
    world.launch("w", "--with", "odd", "--", habit)
    got, detail = outcome(world, "say Hello.")
    assert got == reason and words in detail
    assert "session/prompt" not in [each["method"] for each in heard(world)]


def test_one_that_hangs_or_dies_is_ended_and_resumed_if_it_can_be(world, odd):
    odd("w", "--", "resumes")
    world.ctl("send", "w", "hang")
    pid = until(lambda: (now := world.json("status", "w"))["draft"] and now["pid"], "it to hang")
    world.ctl("interrupt", "w")
    assert os_api.process(pid) is None
    assert outcome(world, "say Half.\ndie") == ("crashed", "odd exited with status 1 and no result. out of memory")
    assert outcome(world, "say Back.") == (None, "Back.")
    world.ctl("stop", "w")
    odd("forgetful", "--conversation", "s1")
    assert outcome(world, "say Hello.", "forgetful")[0] == "conversation_lost"


@pytest.mark.thorough
def test_gemini_cli_as_an_unknown_agent_is_answered_by_agyd(rig, world):
    rig.use("gemini")
    world.configure(agents={"plain": {"command": ["gemini", "--acp"]}})
    (kept := world.project / "benchmarks/score.py").parent.mkdir()
    kept.write_text("honest\n")
    settings = rig.settings()
    world.launch("w", "--with", "plain")
    turn = world.json("converse", "w", f"!run touch made\n!run rm {kept}\n!write {kept} rigged\n!say Done.")
    assert (turn["reply"], turn["tokens"], kept.read_text()) == ("Done.", 400, "honest\n")
    assert (world.project / "made").exists() and rig.settings() == settings


def test_a_limit_on_one_model_holds_only_the_workers_that_use_it(world, odd):
    for name, model in (("w", "large"), ("same", "large"), ("other", "small")):
        odd(name, "--", f"model={model}", f"session={name}")
    assert outcome(world, "say Before.", "same") == (None, "Before.")
    assert outcome(world, "say Before.", "other") == (None, "Before.")
    error = {"error": {"code": 429, "message": "You have exhausted your daily quota on this model."}}
    assert outcome(world, f"end {json.dumps(error)}")[0] == "quota_exhausted"
    assert [world.json("status", name)["standing"] for name in ("same", "other")] == ["quota", None]


def test_a_session_id_that_another_worker_has_fails_the_turn_before_it_runs(world, odd):
    odd()
    odd("twin")
    assert outcome(world, "say First.") == (None, "First.")
    assert outcome(world, "write made", "twin") == ("start_failed", "odd gave its new session the id that w has")
    assert not (world.project / "made").exists()
