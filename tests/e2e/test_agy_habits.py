"""What agy is known to do that would mislead a supervisor who took its output at its word."""

import fcntl
import os
import time

import pytest

from agyd.testing import stand_in
from tests.harness import until

BACKGROUND = '!tool run_command {"CommandLine": "tail -f /dev/null", "WaitMsBeforeAsync": 1}'
DAEMON = '!tool run_command {"CommandLine": "tail -f /dev/null", "IsDaemon": true}'


@pytest.mark.thorough
def test_an_old_error_beside_a_new_answer_is_no_failure_and_holds_nobody(world):
    agyd = world.client()
    agyd.launch("w")
    assert agyd.converse("w", "!fail model-error Error 500").reason == "rate_limited"
    assert agyd.converse("w", "!say In the same process.").ok
    assert agyd.converse("w", "!fail model-error Error 500").reason == "rate_limited"  # The same words, but new.

    assert agyd.converse("w", "!fail quota 90h").reason == "quota_exhausted"
    assert agyd.quota(release=True).released
    world.ctl("daemon", "restart")
    turn = agyd.converse("w", "!run true\n!say In a new process.")
    assert (turn.ok, turn.reply, agyd.quota().holds) == (True, "In a new process.", [])

    conversation = agyd.stop("w").conversation_id
    agyd.launch("heir", conversation=conversation)
    assert agyd.converse("heir", "!say Under a new name.").ok
    assert agyd.quota().holds == []
    assert agyd.converse("heir", "!say Half an answer.\n!fail quota 90h").reason == "quota_exhausted"


@pytest.mark.thorough
def test_each_wording_of_a_refusal_is_told_apart(world):
    wordings = {
        "429 Third-party quota reached. Resets in 3h.": "quota_exhausted",
        "429 You have exhausted your quota on this model. It will reset after 3h0m0s.": "quota_exhausted",
        "429 You are out of credits.": "quota_exhausted",
        "429 Your prepaid balance is depleted.": "quota_exhausted",
        "429 The project has exceeded its spending cap.": "quota_exhausted",
        "500 Our servers are experiencing high traffic right now.": "rate_limited",
        "400 API key not valid. Please pass a valid API key.": "signed_out",
        "401 The request had invalid credentials.": "signed_out",
    }
    agyd = world.client()
    agyd.launch("w")
    for wording, reason in wordings.items():
        assert agyd.converse("w", f"!fail api-error {wording}").reason == reason, wording
        released = agyd.quota(release=True).released
        assert bool(released) == (reason == "quota_exhausted"), wording
        if "3h" in wording:
            assert released[0].until == pytest.approx(time.time() + 3 * 3600, abs=300), wording


def test_a_hold_covers_the_model_that_agy_really_used(world):
    world.launch("saved", env={"AGYD_STAND_IN": "saved-model=claude-sonnet"})
    world.launch("gemini", "--model", "gemini-flash")
    world.ctl("converse", "saved", "!fail quota", code=3)
    assert [hold["models"] for hold in world.json("quota")["holds"]] == ["Claude and GPT"]
    assert world.out("converse", "gemini", "!say Not held.", 20) == "Not held."


def test_progress_and_the_budget_go_on_behind_an_open_command(world):
    agyd, gate = world.client(), world.gate()
    agyd.launch("w", budget=30_000)
    calls = [f"!run touch {number}" for number in range(40)]
    agyd.send("w", "\n".join([BACKGROUND, "!tokens 10000", calls[0], gate.step, *calls[1:]]))
    gate.reached()
    until(lambda: agyd.status("w").tokens >= 10_000, "the tokens to be counted")
    gate.open()
    [turn] = agyd.wait_for_turn("w", 20).turns
    assert turn.reason == "budget_exceeded"
    assert 30_000 <= turn.tokens <= 50_100 and len(os.listdir(world.project)) <= 3


def test_a_daemon_command_is_no_failed_step_and_its_turn_is_counted_once(world):
    agyd = world.client()
    agyd.launch("w")
    turn = agyd.converse("w", f"{DAEMON}\n!run true\n!say Serving.", with_events=True)
    assert (turn.ok, turn.reply, turn.tokens) == (True, "Serving.", 300)
    assert [event for event in turn.events if event.failed] == []
    assert [event.event for event in turn.events].count("pre_tool_use") == 2


def test_a_conversation_that_another_agy_has_open_is_left_alone(world):
    world.launch("w")
    world.ctl("converse", "w", "first")
    conversation = world.json("handoff", "w")["conversation_id"]
    with (world.home / stand_in.DATA / f"presence/{conversation}.lock").open() as presence:
        fcntl.flock(presence, fcntl.LOCK_EX | fcntl.LOCK_NB)  # As the agy in a person's terminal does.
        assert "open" in world.refused("reclaim", "w")
    world.ctl("reclaim", "w")
    world.ctl("converse", "w", "second")
    assert world.prompts() == ["first", "second"]


def test_the_desktop_apps_agy_is_found_and_told_not_to_replace_itself(world):
    del world.env["AGY_BIN"]
    world.env["PATH"] = os.pathsep.join([world.env["PATH"].partition(os.pathsep)[0], os.defpath])
    stand_in.install(world.home / ".gemini/bin")
    world.launch("w")
    world.ctl("converse", "w", "hello")
    assert world.agy_records("start")[-1]["env"]["AGY_CLI_DISABLE_AUTO_UPDATE"] == "true"
