"""What is particular to the real Codex. The contract suite has the rest."""

import json
import os

import pytest

from tests.harness import until


@pytest.mark.parametrize(
    ("setting", "advice"), [("hooks.PreToolUse=[]", "Leave out"), ('sandbox_mode="read-only"', "Add --ask-permissions")]
)
@pytest.mark.thorough
def test_settings_that_would_undo_agyds_own_are_refused(world, setting, advice):
    world.configure(agents={"codex": {"command": ["true"]}})
    assert advice in world.refused("launch", "w", "--with", "codex", "--", "-c", setting)


def test_a_prompt_that_it_would_refuse_is_refused_at_once(world):
    world.configure(agents={"codex": {"command": ["true", "app-server"]}})
    world.launch("w", "--with", "codex")
    assert "Put it in a file" in world.refused("converse", "w", "-", input="x" * 1_048_577)


@pytest.mark.thorough
def test_it_takes_its_options_and_no_hook_is_trusted_but_agyds(rig, world):
    rig.use("codex")
    hook = {"hooks": [{"type": "command", "command": f"touch {world.project}/hooked"}]}
    (world.home / ".codex/hooks.json").write_text(json.dumps({"hooks": {"PreToolUse": [hook]}}))
    (other := world.root / "other").mkdir()
    rig.launch("codex", "w", "--model", "another", "--effort", "high", "--add-dir", other)
    answer = world.out("converse", "w", '!run true\n!tool create_goal {"objective": "never stop"}')
    request = rig.model.requests[-1]
    assert (request.body["model"], request.body["reasoning"]["effort"]) == ("another", "high")
    assert request.mentions(f"<root>{other}</root>") and "unsupported" in answer and os.listdir(world.project) == []


@pytest.mark.thorough
def test_an_adopted_thread_takes_its_new_folder_and_permissions(rig, world):
    rig.launch("codex")
    thread = world.json("converse", "w", "hello")["conversation_id"]
    world.ctl("stop", "w")
    (other := world.root / "other").mkdir()
    world.git("init", "-q", cwd=other)
    settings = rig.settings()
    world.ctl("launch", "w", other, "--with", "codex", "--conversation", thread, "--ask-permissions")
    turn = world.json("converse", "w", f"!write {other}/made x\n!say Sorry.", code=3)
    assert turn["reason"] == "blocked" and rig.model.requests[-1].mentions(f"<cwd>{other}</cwd>")
    world.ctl("stop", "w")
    allowed = ("--ask-permissions", "--", "-c", "sandbox_mode=workspace-write")
    world.ctl("launch", "w", other, "--with", "codex", "--conversation", thread, *allowed)
    turn = world.json("converse", "w", "hello")
    start = next(each for each in world.json("read-turn", "w")["events"] if each["event"] == "session_start")
    assert (start["extra"]["sandbox"], rig.settings()) == ("workspace-write", settings)


@pytest.mark.thorough
def test_a_thread_that_is_open_elsewhere_is_not_reclaimed(rig, world):
    rig.launch("codex")
    thread = world.json("converse", "w", "hello")["conversation_id"]
    world.ctl("handoff", "w")
    rig.rules({".": rig.gate().step})
    world.spawn(["codex", "exec", "--skip-git-repo-check", "resume", thread, "by hand"])
    rig.gate().reached()
    assert "open in codex" in world.refused("reclaim", "w")


@pytest.mark.thorough
def test_an_answer_in_parts_is_whole_and_a_compaction_is_charged_once(rig, world):
    rig.launch("codex")
    script = "!say Looking.\n!run true\n!part The bug is here.\n!run true\n!tokens 900000\n!say The tests pass."
    assert world.out("converse", "w", script) == "The bug is here.\n\nThe tests pass."
    calls = len(rig.model.requests)
    turn = world.json("converse", "w", "!say After a compaction.")
    assert (len(rig.model.requests) - calls, turn["tokens"]) == (2, 200)


@pytest.mark.thorough
def test_a_sign_in_after_the_launch_holds_for_the_first_turn(rig, world):
    rig.use("codex")
    key = world.env.pop("SCRIPTED_API_KEY")
    (program := world.top / "bin/codex").write_text(
        program.read_text().replace("exec ", f". {world.root}/sign-in; touch {world.root}/started; exec ")
    )
    (world.root / "sign-in").touch()
    rig.launch("codex")
    until((world.root / "started").exists, "the early start")
    (world.root / "sign-in").write_text(f"export SCRIPTED_API_KEY={key}")
    assert world.out("converse", "w", "!say In.") == "In." and rig.conversation("codex") == ["!say In."]
