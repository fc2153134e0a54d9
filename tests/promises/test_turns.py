"""A turn runs at most once and within the cap, and `stop` keeps the work but not the secrets."""

from pathlib import Path

import pytest

from agyd.system import os_api
from tests.harness import files_holding, until


def test_a_turn_that_had_begun_is_not_tried_again_after_a_sign_out(world):
    world.launch()
    prompt = f"!run echo once >> {world.project}/ran\n!fail model-error authentication required"
    assert world.json("converse", "w", prompt, code=3)["reason"] == "signed_out"
    assert world.prompts() == [prompt] and (world.project / "ran").read_text() == "once\n"


def test_not_one_turn_more_than_the_cap_runs_even_after_a_crash(world):
    world.configure(workers={"max_running_turns": 2})
    agyd, gates = world.client(), {name: world.gate(name) for name in "abcd"}
    for name in "dcba":  # The order of the prompts counts, and not this one.
        agyd.launch(name)
    for name, gate in gates.items():
        agyd.send(name, gate.step)

    def check(running, waiting):
        for name in running:
            gates[name].reached()
        until(lambda: all("waiting for a place" in agyd.status(name).note for name in waiting), f"{waiting} to wait")
        assert len(world.prompts()) == len(gates) - len(waiting)

    check("ab", "cd")
    gates["a"].open()
    check("bc", "d")
    world.kill_daemon()
    check("bc", "d")
    gates["c"].open()
    check("bd", "")


def test_a_worker_whose_agent_is_still_starting_keeps_its_place_in_the_line(world):
    world.configure(workers={"max_running_turns": 1, "start_gap": 2})
    agyd = world.client()
    agyd.launch("ready"), agyd.launch("starting")
    agyd.send("starting", "first"), agyd.send("ready", "second")
    world.ctl("wait-for-turn", "ready,starting")
    assert world.prompts() == ["first", "second"]


def test_after_a_crash_the_line_forms_again_with_the_oldest_prompt_first(world):
    world.configure(workers={"max_running_turns": 1, "early_starts": 0})
    agyd, before, during = world.client(), world.gate("before"), world.gate("during")
    for name in "abc":
        agyd.launch(name)
    agyd.send("c", before.step), agyd.send("c", "older"), agyd.send("b", during.step), agyd.send("a", "newer")
    before.open(), during.reached()
    world.kill_daemon()
    assert [agyd.status(name).standing for name in "ac"] == ["waiting_for_place"] * 2
    during.open()
    world.ctl("wait-for-turn", "a,b,c")
    assert world.prompts() == [before.step, during.step, "older", "newer"]


@pytest.mark.thorough
def test_a_worker_in_trouble_does_not_hold_up_the_line(world):
    world.configure(workers={"max_running_turns": 1})
    agyd = world.client()
    agyd.launch("troubled"), agyd.converse("troubled", "hi")
    [journal] = world.paths.state.rglob("*.journal")
    journal.unlink(), journal.mkdir()
    agyd.launch("other"), agyd.send("troubled", "cannot start")
    until(lambda: agyd.status("troubled").standing == "trouble", "the trouble to show")
    assert agyd.converse("other", "hello", timeout=20).ok


def test_stop_keeps_a_worktree_whose_only_work_is_a_file_that_git_ignores(world):
    (world.project / ".gitignore").write_text(".env\n")
    world.make_repository()
    world.launch("w", "--worktree")
    worktree = Path(world.json("status", "w")["cwd"])
    (worktree / ".env").write_text("PORT=8123\n")
    said = world.ctl("stop", "w")
    assert (worktree / ".env").read_text() == "PORT=8123\n" and str(worktree) in said.stdout + said.stderr


def test_a_launchers_secrets_are_in_no_record_or_argv_and_go_with_its_worker(world):
    world.ctl("list")
    world.launch(env={"SOME_TOKEN": "hush-hush"})
    world.ctl("converse", "w", "!run true")
    assert world.agy_records("start")[0]["env"]["SOME_TOKEN"] == "hush-hush"
    assert files_holding(world.paths.state, "hush-hush") == []
    assert not any("hush-hush" in " ".join(os_api.arguments(each.pid)) for each in world.scratch.processes())
    world.ctl("stop", "w")
    assert files_holding(world.paths.runtime, "hush-hush") == []
