"""What is particular to the real Gemini CLI. The contract suite has the rest."""

import pytest


@pytest.mark.parametrize(("flag", "advice"), [("--resume=1", "Leave it out"), ("-y", "Add --ask-permissions")])
def test_arguments_that_would_undo_agyds_own_are_refused(world, flag, advice):
    world.configure(agents={"gemini": {"command": ["true"]}})
    assert advice in world.refused("launch", "w", "--with", "gemini", "--", flag)


@pytest.mark.thorough
def test_it_works_in_a_folder_that_is_not_trusted_with_the_options_given(rig, world):
    rig.use("gemini")
    del world.env["GEMINI_CLI_TRUST_WORKSPACE"], world.env["GEMINI_CLI_NO_RELAUNCH"]
    (other := world.root / "other").mkdir()
    settings = rig.settings()
    rig.launch("gemini", "w", "--model", "gemini-2.5-flash", "--add-dir", other)
    # Even in yolo mode it asks before a build, once it has edited a build file.
    script = f"!write {other}/note x\n!write {world.project}/Makefile all:\n!run make; touch built\n!say Built."
    assert world.out("converse", "w", script) == "Built."
    assert (other / "note").exists() and (world.project / "built").exists()
    start = next(each for each in world.json("read-turn", "w")["events"] if each["event"] == "session_start")
    assert start["extra"]["model"] == "gemini-2.5-flash" and start["extra"]["mode"] == "yolo"
    assert world.out("converse", "w", "/init") == "You said: /init"
    assert not (world.project / "GEMINI.md").exists() and rig.settings() == settings
    assert not (world.home / ".gemini/trustedFolders.json").exists()
