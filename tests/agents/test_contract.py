"""What every agent must do as a worker: agy's stand-in, and the real Claude Code, Codex, Gemini CLI and OpenCode."""

import os
import re
import shlex
import time
import uuid
from pathlib import Path
from typing import get_args

import pytest

from agyd.agents.base import Option
from agyd.agents.registry import BUILT_IN, agent_named
from agyd.system import os_api
from tests.agents.rig import real
from tests.harness import finish, kill, until

WITH_HOOKS = ["agy", real("claude"), real("codex")]
ALL = [*WITH_HOOKS, real("gemini"), real("opencode")]
SLOW_TO_START = ("gemini", "opencode")  # The whole contract on these would take CI past forty minutes.
only_with_hooks = pytest.mark.parametrize("agent", WITH_HOOKS, indirect=True)
only_real = pytest.mark.parametrize("agent", ALL[1:], indirect=True)


@pytest.fixture(params=ALL)
def agent(request, rig):
    is_asked_for = request.node.get_closest_marker("every_agent") or os.environ.get("AGYD_THOROUGH") == "all"
    if request.param in SLOW_TO_START and not is_asked_for:
        pytest.skip("slow to start: set AGYD_THOROUGH=all to run it")
    rig.use(request.param)
    return request.param


def long_command(world):
    """A step that runs until `go` exists, and a way to learn its pid."""
    path = world.root / "pid"
    step = f"!run echo $$ >> {path}; until [ -e {world.root}/go ]; do sleep 0.05; done"
    return step, lambda: int(until(lambda: path.exists() and path.read_text(), "the command"))


def answer(world, name="w"):
    return world.json("wait-for-turn", name)["turns"][0]["reply"]


def fails(world, prompt, name="w"):
    turn = world.json("converse", name, prompt, code=None)
    assert turn["state"] == "failed", turn
    return turn


@pytest.mark.every_agent
def test_turns_share_a_warm_process_and_report_what_they_did(rig, world, agent):
    world.make_repository()
    settings = rig.settings()
    rig.launch(agent)
    starts_early = agent_named(agent).starts_for_free
    early = starts_early and until(lambda: world.json("status", "w")["pid"], "the agent to start")
    script = f"!say On it.\n!run echo ran | tee by-command\n!write {world.project}/by-tool é\n!say Done: 日本語"
    first = world.json("converse", "w", script)
    assert (first["reply"], first["agent"], first["tokens"] >= 300) == ("Done: 日本語", agent, True)
    assert first["changed_files"] == ["by-command", "by-tool"]
    events = world.json("read-turn", "w")["events"]
    events = [each for each in events if "fs/write_text_file" not in each.get("text", "")]  # OpenCode offers a copy.
    kinds = [each["event"] for each in events if each["event"] not in ("step", "stderr", "governor")]
    tool = ["pre_tool_use", "post_tool_use"]
    assert kinds == ["session_start", "user_prompt_submit", "response", *tool, *tool, "response", "stop"]
    assert "ran" in next(each["text"] for each in events if each["event"] == "post_tool_use")

    assert len(rig.model.requests + world.agy_records("model_call")) == first["tokens"] / 100  # Starting was free.

    before = world.json("status", "w")
    queued = [world.out("send", "w", f"!say {number}") for number in range(2)]
    odd = "/usage @tracked.txt $(id) 'so' \"there\""
    assert world.out("converse", "w", odd) == f"You said: {odd}"
    turns = [world.json("read-turn", "w", "--turn", id) for id in queued]
    assert [(each["reply"], each["tokens"]) for each in turns] == [("0", 100), ("1", 100)]
    after = world.json("status", "w")
    assert (after["pid"], after["conversation_id"]) == (early or before["pid"], before["conversation_id"])
    assert (after["tokens"], 0 < after["context_tokens"] <= 100) == (first["tokens"] + 300, True)
    assert [peer["name"] for peer in world.json("list")["peers"] if peer["name"] != "user"] == ["w"]

    world.ctl("stop", "w")
    assert os_api.process(after["pid"]) is None
    assert sorted(os.listdir(world.project)) == [".git", "by-command", "by-tool", "tracked.txt"]
    assert rig.settings() == settings


@pytest.mark.thorough
def test_a_turn_outlives_the_daemon_and_runs_once(rig, world, agent):
    rig.allow_tools(agent)
    rig.launch(agent)
    gate, (step, command) = rig.gate(), long_command(world)
    world.ctl("send", "w", f"{gate.step}\n!run echo once >> log\n{step}\n!run touch unwatched\n!say Finished.")
    world.ctl("send", "w", "!run echo next >> log")
    gate.reached()
    world.kill_daemon()
    pid = world.json("status", "w")["pid"]
    gate.open()
    command()
    world.ctl("daemon", "stop")
    (world.root / "go").touch()
    until((world.project / "unwatched").exists, "the turn to go on with no daemon")
    world.ctl("daemon", "start")
    world.ctl("wait-for-turn", "w")
    turn = world.json("read-turn", "w", "--turn", 1)
    assert (turn["state"], turn["reply"]) == ("succeeded", "Finished.")
    assert [each["event"] for each in turn["events"]].count("pre_tool_use") == 3
    assert (world.project / "log").read_text() == "once\nnext\n"
    assert world.json("status", "w")["pid"] == pid


def test_a_daemon_killed_while_the_agent_starts_runs_the_turn_once(rig, world, agent):
    rig.launch(agent)
    world.ctl("send", "w", "!run echo once >> log\n!say Finished.")
    until(lambda: world.json("status", "w")["pid"], "the agent to start")
    world.kill_daemon()
    assert answer(world) == "Finished."
    assert (world.project / "log").read_text() == "once\n"


@pytest.mark.every_agent
def test_an_interrupt_ends_the_command_and_the_conversation_goes_on(rig, world, agent):
    rig.launch(agent)
    world.ctl("converse", "w", "Remember the heron.")
    conversation, (step, command) = world.json("status", "w")["conversation_id"], long_command(world)
    world.ctl("send", "w", f"{step}\n!run touch too-late")
    pid = command()
    world.ctl("interrupt", "w")
    assert os_api.process(pid) is None and world.json("read-turn", "w")["reason"] == "interrupted"
    turn = world.json("converse", "w", "!say Still here.")
    assert (turn["reply"], turn["conversation_id"], turn["tokens"]) == ("Still here.", conversation, 100)
    assert rig.conversation(agent)[0] == "Remember the heron." and os.listdir(world.project) == []


def test_a_crash_is_reported_and_not_run_again(rig, world, agent):
    rig.launch(agent)
    step, command = long_command(world)
    world.ctl("converse", "w", "hello")
    caller = world.start("converse", "w", step, "--json")
    pid = command()
    kill(world.json("status", "w")["pid"])
    assert '"crashed"' in finish(caller)[1] and os_api.wait_for_exit(pid, 10)
    assert world.out("converse", "w", "!say Back.") == "Back." and command() == pid


def test_a_conversation_is_handed_off_reclaimed_and_adopted(rig, world, agent):
    rig.launch(agent)
    conversation = world.json("converse", "w", "Remember the heron.")["conversation_id"]
    pid = world.json("status", "w")["pid"]
    program, *arguments = shlex.split(world.out("handoff", "w"))
    assert (os.path.basename(program), arguments[-1], os_api.process(pid)) == (agent, conversation, None)
    world.ctl("reclaim", "w")
    gate = rig.gate()
    world.ctl("send", "w", gate.step)
    gate.reached()
    world.ctl("stop", "w")
    advice = world.json("read-turn", "w")["next_step"].split("`")[1]
    world.ctl(*advice.split()[1:])
    turn = world.json("converse", "w", "!say Adopted.")
    assert (turn["agent"], turn["conversation_id"], turn["tokens"]) == (agent, conversation, 100)
    assert rig.conversation(agent)[0] == "Remember the heron."


def test_an_unknown_conversation_is_lost_and_gets_no_prompt(rig, world, agent):
    rig.launch(agent, "w", "--conversation", uuid.uuid4())
    assert fails(world, "!run touch made")["reason"] == "conversation_lost"
    assert os.listdir(world.project) == []


def test_failures_have_the_same_reasons(rig, world, agent):
    rig.launch(agent)
    auth = "api-error 401 Unauthorized" if agent == "agy" else "auth"
    for kind, reason in (("rate-limit", "rate_limited"), (auth, "signed_out")):
        assert fails(world, f"!fail {kind}")["reason"] == reason
    assert world.out("converse", "w", "!say Well again.") == "Well again."


@only_real
def test_a_fault_of_the_provider_or_the_account_is_named_as_one(rig, world, agent):
    rig.launch(agent)
    for kind, reason in (("server", "rate_limited"), ("disabled", "signed_out"), ("spend-limit", "quota_exhausted")):
        assert fails(world, f"!fail {kind}")["reason"] == reason
    assert world.json("status", "w")["standing"] == "quota"


@only_real
@pytest.mark.every_agent
def test_an_answer_is_whole_or_the_turn_fails(rig, world, agent):
    rig.launch(agent)
    assert world.out("converse", "w", "!break\n!say VERDICT: changes") == "VERDICT: changes"
    turn = world.json("converse", "w", "!cut\n!say One half, another half.", code=None)
    if agent == "claude":  # It asks the model for the rest.
        assert (turn["state"], turn["reply"]) == ("succeeded", "One half, another half.")
    elif agent != "gemini":  # Gemini CLI does not tell that an answer was cut off.
        assert (turn["reason"], turn["reply"]) == ("agy_error", "One half, a")


@only_real
@pytest.mark.every_agent
def test_a_subagents_work_and_tokens_are_inside_the_turn_and_its_budget(rig, world, agent):
    world.make_repository()
    rig.allow_tools(agent)
    rig.launch(agent, "w", "--budget", "30k")
    job = "!tokens 7000 ;; !cached 500 ;; !run sleep 1; touch late ;; !say The child."
    turn = world.json("converse", "w", f"!cached 900\n!delegate {job}\n!say The parent.")
    assert (turn["reply"], turn["changed_files"], turn["tokens"]) == ("The parent.", ["late"], 14_200)
    assert world.json("status", "w")["context_tokens"] in range(990, 1001)
    assert world.json("converse", "w", "!say Alone.")["tokens"] == 100
    runaway = f"!tokens 20000 ;; !run true ;; {rig.gate().step}"
    assert fails(world, f"!delegate {runaway}\n!say The parent.")["reason"] == "budget_exceeded"


@pytest.mark.every_agent
def test_a_used_up_quota_holds_that_providers_turns_until_its_reset(rig, world, agent):
    rig.launch(agent)
    rig.launch(agent, "same")
    turn = fails(world, "!fail quota 2h")
    assert turn["reason"] == "quota_exhausted" and turn["detail"]
    world.ctl("send", "same", "!say At last.")
    held = world.json("status", "same")
    assert held["standing"] == "quota" and held["held_until"] == pytest.approx(time.time() + 7200, abs=120)
    if agent != "agy":
        world.launch("other")
        assert world.out("converse", "other", "!say Not held.") == "Not held."
    world.ctl("quota", "--release")
    assert answer(world, "same") == "At last."


def test_a_budget_ends_a_turn_in_the_middle(rig, world, agent):
    rig.launch(agent, "w", "--budget", 5000)
    turn = fails(world, f"!tokens 3000\n!run true\n!run true\n!run true\n{rig.gate().step}")
    assert turn["reason"] == "budget_exceeded" and turn["tokens"] >= 5000
    assert "budget" in world.refused("converse", "w", "more")


def test_a_turn_that_overruns_times_out(rig, world, agent):
    rig.launch(agent, "w", "--turn-timeout", 1)
    assert fails(world, rig.gate().step)["reason"] == "timeout"


def test_it_works_in_its_worktree_and_speaks_as_itself(rig, world, agent):
    world.make_repository()
    lead = world.session("lead")
    lead.ctl("launch", "w", "--with", agent, "--worktree")
    assert lead.json("converse", "w", "!run touch made; agyctl send lead hello")["changed_files"] == ["made"]
    assert os.path.exists(f"{world.json('status', 'w')['cwd']}/made") and not (world.project / "made").exists()
    assert [(each["sender"], each["text"]) for each in lead.json("wait")["messages"]] == [("w", "hello")]


def test_mail_arrives_once_and_a_shared_file_is_noticed(rig, world, agent):
    rig.launch(agent)
    step, command = long_command(world)
    world.ctl("send", "w", f"{step}\n!run true\n!say Mine.")
    command()
    world.ctl("send", "w", "The bird is a plover.", "--sender", "ann")
    (world.root / "go").touch()
    assert answer(world) == "Mine."
    until(lambda: rig.was_shown(agent, "> The bird is a plover."), "the mail")
    world.ctl("converse", "w", f"!write {world.project}/shared.py mine")
    origins = [each["origin"] for each in world.json("turns", "w")["turns"]]
    assert origins == (["prompt", "mail", "prompt"] if agent in ("gemini", "opencode") else ["prompt", "prompt"])
    world.launch("other")
    world.ctl("converse", "other", f"!write {world.project}/shared.py theirs\n!run true")
    assert rig.was_shown("agy", f"w has just edited {world.project}/shared.py too")


def test_permissions_can_be_left_to_the_agent(rig, world, agent):
    rig.launch(agent, "w", "--ask-permissions")
    step = f"!write {world.project}/made x" if agent == "codex" else "!run touch made"  # Codex tries it in a sandbox.
    assert fails(world, f"{step}\n!say I could not.")["reason"] == "blocked"
    assert os.listdir(world.project) == []


def test_an_option_that_it_lacks_is_refused(rig, world, agent):
    refusal = world.ctl("launch", "w", "--with", agent, "--profile", "strict", code=int(agent != "agy")).stderr
    assert (f"{agent} cannot take --profile" in refusal) == (agent != "agy")


@only_with_hooks
def test_benchmark_files_are_protected(rig, world, agent):
    (kept := world.project / "benchmarks/score.py").parent.mkdir()
    kept.write_text("honest\n")
    rig.launch(agent)
    turn = world.json("converse", "w", f"!run cd benchmarks && rm score.py\n!write {kept} rigged\n!say Refused.")
    assert (turn["reply"], kept.read_text()) == ("Refused.", "honest\n")
    denials = [each for each in world.json("read-turn", "w")["events"] if each["event"] == "governor"]
    assert [each["extra"]["rules"] for each in denials] == [["benchmarks"]] * 2


def test_a_worker_rolls_over_between_turns(rig, world, agent):
    rig.launch(agent, "w", "--roll-over", "20k")
    rig.rules({"Write a hand-over note": "!say The note: a heron."})
    first = world.json("converse", "w", "!run true\n!tokens 30000\n!say Large.")
    second = world.json("converse", "w", "!say Small.")
    assert second["reply"] == "Small." and second["conversation_id"] != first["conversation_id"]
    [opening] = rig.conversation(agent)
    assert "> The note: a heron." in opening and world.json("status", "w")["context_tokens"] <= 100


@only_with_hooks
def test_a_worker_rolls_over_in_mid_turn(rig, world, agent):
    rig.launch(agent, "w", "--roll-over", "20k")
    rig.rules(
        {
            "this conversation has grown costly": "!say Half way.",
            "Continue this unfinished request": "!run echo second >> log\n!say All done.",
            "Write a hand-over note": "!say The note.",
        }
    )
    turn = world.json("converse", "w", "!run true\n!tokens 30000\n!run echo first >> log\n!say Half way.")
    assert (turn["reply"], [each["kind"] for each in turn["moves"]]) == ("All done.", ["roll_over"])
    assert rig.was_shown(agent, "has grown costly") and (world.project / "log").read_text() == "first\nsecond\n"


def test_the_manual_says_which_options_each_agent_takes():
    page = (Path(__file__).parents[2] / "docs/reference/agents.md").read_text()
    agents = [agent_named(name) for name in (*BUILT_IN, "any-other")]
    for option in set(get_args(Option)) - {"--"}:
        cells = re.search(rf"^\| `{option}` \| (.*) \|$", page, re.M)[1].split(" | ")
        assert [cell.startswith("yes") for cell in cells] == [option in agent.takes for agent in agents], option
