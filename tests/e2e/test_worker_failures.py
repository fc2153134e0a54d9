"""Each known way in which headless agy fails, acted out by the stand-in."""

import pytest

from agyd.system import os_api
from tests.harness import until


@pytest.mark.parametrize(
    ("failure", "reason", "words"),
    [
        ("quota", "quota_exhausted", "Resets in"),
        ("credits", "quota_exhausted", "credits"),
        ("rate-limit", "rate_limited", "429"),
        ("model-error", "rate_limited", "Error 500"),
        ("model-error The request is malformed", "agy_error", "malformed"),
        ("crash", "crashed", "status 2"),
        ("silent-exit", "crashed", "status 0"),
        ("canceled", "agy_error", "CANCELED"),
        ("old-timeout", "timeout", "print timeout"),
    ],
)
@pytest.mark.thorough
def test_a_failure_has_a_reason_its_text_and_a_next_step(world, failure, reason, words):
    world.launch()
    done = world.ctl("converse", "w", f"!say Half way.\n!run true\n!fail {failure}", code=3)
    turn = world.json("read-turn", "w")
    assert (done.stdout, turn["reason"]) == ("Half way.\n", reason)
    assert f"({reason})" in done.stderr and words in done.stderr and turn["next_step"] in done.stderr
    world.ctl("quota", "--release")
    assert world.out("converse", "w", "!say Fine again.") == "Fine again."
    assert len(world.prompts()) == 2


def test_an_empty_reply_is_no_success(world):
    world.launch()
    assert world.json("converse", "w", "!fail empty", code=3)["reason"] == "empty_reply"


def test_a_stale_error_is_shown_beside_the_complete_reply(world):
    world.launch()
    done = world.ctl("converse", "w", "!say All done.\n!fail stale-error old trouble", code=3)
    assert done.stdout == "All done.\n" and "old trouble" in done.stderr and "All done" not in done.stderr


def test_a_denied_tool_is_reported_as_blocked(world):
    assert world.launch("w", "--ask-permissions").stderr == ""
    assert world.json("converse", "w", "!run touch made", code=3)["reason"] == "blocked"
    assert not (world.project / "made").exists()


def test_failed_tools_retries_and_questions_do_not_fail_the_turn(world):
    world.launch()
    turn = world.json("converse", "w", "!read missing.txt\n!fail retries 2\n!fail question\n!say ok", "--with-turn")
    kinds = [(event["event"], event.get("failed", False)) for event in turn["events"]]
    assert turn["reply"] == "ok"
    assert ("post_tool_use", True) in kinds and kinds.count(("retry", False)) == 2 and ("step", False) in kinds


@pytest.mark.parametrize("start_up", ["", "init-after-input"])
def test_a_lost_conversation_is_never_replaced(world, start_up):
    world.configure(workers={"init_wait": 8 if not start_up else 0.5})
    world.launch("w", "--conversation", "00000000-0000-4000-8000-000000000000", env={"AGYD_STAND_IN": start_up})
    assert world.json("converse", "w", "!sleep 5\n!run touch made", code=3)["reason"] == "conversation_lost"
    assert world.json("status", "w")["conversation_id"] == "00000000-0000-4000-8000-000000000000"
    assert not (world.project / "made").exists()
    assert start_up or world.prompts() == []


def test_a_resume_works_when_init_waits_for_the_prompt(world):
    world.configure(workers={"init_wait": 0.1, "idle_timeout": 0})
    world.launch(env={"AGYD_STAND_IN": "init-after-input"})
    world.ctl("converse", "w", "one")
    until(lambda: world.json("status", "w")["pid"] is None)
    assert world.out("converse", "w", "two") == "You said: two"


def test_being_signed_out_is_tried_once_more_and_then_explained(world):
    world.launch(env={"AGYD_STAND_IN": "signed-out"})
    done = world.ctl("converse", "w", "hi", code=3)
    assert "(signed_out)" in done.stderr and "Run `agy`" in done.stderr
    # The process that was started early may have ended before the turn, so starts cannot be counted.
    assert [each["event"] for each in world.json("read-turn", "w")["events"]].count("session_end") == 2


def test_a_false_sign_out_goes_unnoticed(world):
    world.launch(env={"AGYD_STAND_IN": "signed-out-once"})
    assert world.out("converse", "w", "hi") == "You said: hi"
    assert world.prompts() == ["hi"]


def test_a_start_that_fails_says_why_and_spares_other_workers(world):
    world.configure(workers={"start_timeout": 3})
    world.launch("hangs", env={"AGYD_STAND_IN": "no-init"})
    world.launch("settings", env={"AGYD_STAND_IN": "bad-settings"})
    world.launch("model", "--model", "unknown-1")
    world.launch("fine")
    world.ctl("send", "hangs", "hi")
    world.ctl("converse", "fine", "hi")
    turns = [world.json("converse", name, "hi", code=3) for name in ("settings", "model")]
    turns += world.json("wait-for-turn", "hangs", code=3)["turns"]
    assert [turn["reason"] for turn in turns] == ["start_failed"] * 3
    assert "unknown-1" in turns[1]["detail"] and "deadline" in turns[2]["detail"]


def test_an_agy_or_a_folder_that_has_gone_fails_the_turn(world):
    (world.root / "brief").mkdir()
    world.ctl("launch", "w", world.root / "brief")
    (world.root / "brief").rmdir()
    turn = world.json("converse", "w", "hi", code=3)
    assert turn["reason"] == "start_failed" and "brief" in turn["detail"]


def test_silence_ends_at_the_turn_deadline_with_the_conversation_saved(world):
    world.launch("w", "--turn-timeout", 0.1)
    assert world.json("converse", "w", "!fail silence", code=3)["reason"] == "timeout"
    assert world.json("status", "w")["conversation_id"]


@pytest.mark.thorough
def test_a_background_command_shows_in_status_and_the_timeout_releases_the_reply(world):
    world.launch("w", "--turn-timeout", 3)
    server = '{"CommandLine": "sleep 0.1; python -c \'import signal; signal.pause()\'", "WaitMsBeforeAsync": 1}'
    world.configure(governor={"rules": {"window": "off"}})
    world.ctl("daemon", "restart")
    world.ctl("send", "w", f"!tool run_command {server}\n!say It is up.")
    until(lambda: "background" in world.json("status", "w")["note"])
    [turn] = world.json("wait-for-turn", "w", code=3)["turns"]
    assert (turn["reason"], turn["reply"]) == ("timeout", "It is up.")


def test_an_agy_that_hangs_after_its_answer_is_killed(world):
    world.configure(workers={"idle_timeout": 0, "exit_grace": 1})
    world.launch()
    assert world.out("converse", "w", "!say Done.\n!fail hang") == "Done."
    assert os_api.wait_for_exit(world.agy_records("start")[0]["pid"], 30)
    assert world.out("converse", "w", "!say Again.") == "Again."


def test_workers_share_a_folder_and_a_home(world):
    for name in "abc":
        world.launch(name)
        world.ctl("send", name, f"!write {name}.txt {name}")
    world.ctl("wait-for-turn", "a,b,c")
    assert sorted(path.name for path in world.project.iterdir()) == ["a.txt", "b.txt", "c.txt"]
