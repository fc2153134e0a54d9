"""The blocks of docs/guides/scripts.md, run as they stand against the stand-in."""

import re
import shutil
from pathlib import Path

import pytest
import tomlkit

PAGE = (Path(__file__).parents[2] / "docs/guides/scripts.md").read_text()
RECIPES = dict(re.findall(r"^## ([^\n]+)\n.*?^```sh\n(.*?)^```", PAGE, re.MULTILINE | re.DOTALL))
PARTS = ("api", "cli", "web")


@pytest.fixture
def cook(world):
    """Runs a recipe with these rules for the model. No worker may be left afterwards."""
    world.make_repository()
    world.git("config", "user.name", "t")
    world.git("config", "user.email", "t@example.com")

    def cook(title, rules):
        script = world.root / "rules.toml"
        script.write_text(tomlkit.dumps({"rule": [{"when": when, "steps": steps} for when, steps in rules.items()]}))
        done = world.run(["bash", "-eo", "pipefail", "-c", RECIPES[title]], {"AGYD_STAND_IN_SCRIPT": str(script)})
        assert done.returncode == 0, done.stderr
        assert world.json("status")["workers"] == []
        return done.stdout

    return cook


def test_the_first_block_rehearses(world):
    assert "You said: Hello" in world.run(["sh", "-ec", PAGE.split("```sh\n")[1].split("```")[0]]).stdout


def test_every_block_on_the_page_has_a_test_here():
    assert list(RECIPES) == [
        "Delegate",
        "Fan out",
        "Queue a night's work",
        "Pipeline",
        "Review in a thread",
        "Hand off",
    ]
    assert PAGE.count("```") == 2 * (1 + len(RECIPES))


@pytest.mark.skipif(not shutil.which("jq"), reason="jq is not installed")
def test_delegating_gives_the_answer_and_the_files_that_changed(cook):
    out = cook("Delegate", {"token expiry": ["write test_expiry.py pass", "say Added one test."]})
    assert "\nAdded one test.\ntest_expiry.py\n" in out


def test_fanning_out_merges_all_the_work_and_leaves_no_worktree(world, cook):
    commit = "run git add . && git commit -qm Document"
    out = cook("Fan out", {f"the {part} package": [f"write {part}.md About {part}", commit] for part in PARTS})
    assert sorted(re.findall(r"(\w+) turn \d+: succeeded", out)) == list(PARTS)
    assert [(world.project / f"{part}.md").read_text().strip() for part in PARTS] == [f"About {p}" for p in PARTS]
    assert world.git("branch") == "* main\n"
    assert world.git("for-each-ref", "refs/agyd/pins") == ""


def test_fanning_out_keeps_a_failed_turns_commit_on_its_branch(world, cook):
    rules = {f"the {part} package": [f"write {part}.md x", "run git add . && git commit -qm Half"] for part in PARTS}
    rules["the cli package"].append("fail crash")
    cook("Fan out", rules)
    assert sorted(path.name for path in world.project.glob("*.md")) == ["api.md", "web.md"]
    assert "cli.md" in world.git("ls-tree", "agyd/cli")


def test_a_nights_queue_is_briefed_once_and_summed_up(world, cook):
    out = cook("Queue a night's work", {".": ["say Done."]})
    assert ["Run the tests" in prompt for prompt in world.prompts()] == [True, False, False]
    assert "Remove dead code." in out and "3 turns: 3 succeeded" in out


def test_a_night_that_fails_keeps_the_rest_of_its_queue(world):
    script = RECIPES["Queue a night's work"].replace("Add type hints.", "!fail crash").replace("8h", "0.1s")
    world.run(["bash", "-c", script])
    assert [turn["state"] for turn in world.json("turns")["turns"][1:]] == ["queued", "queued"]


def test_a_pipeline_feeds_one_answer_to_the_next_worker(world, cook):
    out = cook("Pipeline", {"^Plan": ["say Use a $bucket of `tokens`."], "^Carry out": ["say Built."]})
    assert world.prompts()[1].rstrip() == "Carry out this plan:\nUse a $bucket of `tokens`."
    assert "\nBuilt.\n" in out


def test_a_pipeline_goes_no_further_than_a_failed_turn(world, cook):
    cook("Pipeline", {"^Plan": ["fail crash"]})
    assert len(world.prompts()) == 1


def test_a_review_passes_between_workers_and_comes_back_to_the_person(world, cook):
    post = "run agyctl send --thread review"
    rules = {
        "@critic Review": [f"{post} '@author The count is off by one.'"],
        "@author The count": ["write tracked.txt two", f"{post} '@critic Fixed.'"],
        "@critic Fixed": [f"{post} '@user Approved.'"],
    }
    out = cook("Review in a thread", rules)
    assert re.findall(r"#(\d) from (\w+)", out) == [
        ("4", "critic"),
        *(("1", "user"), ("2", "critic"), ("3", "author"), ("4", "critic")),
    ]
    assert (world.project / "tracked.txt").read_text().strip() == "two"


def test_a_handoff_keeps_one_conversation_from_worker_to_person_and_back(world, cook):
    person = world.root / "person/agy"  # Types one prompt into the conversation, and exits.
    person.parent.mkdir()
    person.write_text('#!/bin/sh\nexec "$AGY_BIN" "$@" -p "Use a lock."\n')
    person.chmod(0o700)
    world.env["PATH"] = f"{person.parent}:{world.env['PATH']}"
    out = cook("Hand off", {"flaky": ["say A race."], "^Apply": ["say Locked."]})
    prompts = world.agy_records("prompt")
    assert [text.split()[0] for text in world.prompts()] == ["Find", "Use", "Apply"]
    assert len({each["conversation"] for each in prompts}) == 1
    assert "\nLocked.\n" in out
