"""What is particular to Claude Code, on the real program."""

import json
import shlex
import subprocess

import pytest

from agyd.system import os_api
from tests.harness import until

pytestmark = pytest.mark.thorough


def users_settings(world, **settings):
    (world.home / ".claude").mkdir()
    (world.home / ".claude/settings.json").write_text(json.dumps(settings))


def tool(name, /, **arguments):
    return f"!tool {name} {json.dumps(arguments)}"


def test_prompts_are_skipped_and_the_users_own_rules_and_hooks_still_hold(rig, world):
    theirs = {"matcher": "Write", "hooks": [{"type": "command", "command": f"touch {world.root}/hooked"}]}
    users_settings(world, permissions={"deny": ["Bash(touch forbidden)"]}, hooks={"PreToolUse": [theirs]})
    rig.launch("claude")
    script = f"!write {world.root}/outside x\n!run touch $(echo made)\n!run touch forbidden\n!say Done."
    assert world.out("converse", "w", script) == "Done."
    assert (world.root / "outside").exists() and (world.root / "hooked").exists()
    assert [path.name for path in world.project.iterdir()] == ["made"]


@pytest.mark.parametrize("as_root", [False, True])
def test_a_risky_removal_is_refused_and_the_turn_goes_on(rig, world, as_root):
    if as_root:
        rig.keep_claude_as_root()
    (kept := world.project / "out/kept").parent.mkdir()
    kept.touch()
    rig.launch("claude")
    script = '!run for d in out; do rm -rf "$d"/*; done\n!run echo $(id -u) > uid\n!say Done.'
    assert world.out("converse", "w", script) == "Done." and kept.exists()
    assert ((world.project / "uid").read_text() == "0\n") == as_root


def test_neither_it_nor_a_subagent_leaves_for_a_worktree(rig, world):
    world.make_repository()
    (persona := world.project / ".claude/agents/loner.md").parent.mkdir(parents=True)
    persona.write_text("---\nname: loner\ndescription: Works apart\nisolation: worktree\n---\nWork.\n")
    rig.launch("claude")
    job = {"description": "A job", "prompt": "!run touch apart"}
    steps = [tool("ToolSearch", query="select:EnterWorktree"), tool("EnterWorktree", name="feature")]
    steps += [tool("Agent", isolation="worktree", **job), tool("Agent", subagent_type="loner", **job)]
    turn = world.json("converse", "w", "\n".join([*steps, "!run touch made", "!say Done."]))
    assert turn["changed_files"] == ["made"] and not (world.project / ".git/worktrees").exists()


def test_agyds_hooks_run_though_the_settings_disable_all_hooks(rig, world):
    users_settings(world, disableAllHooks=True)
    (kept := world.project / "benchmarks/score.py").parent.mkdir()
    kept.write_text("honest")
    rig.launch("claude")
    assert world.out("converse", "w", f"!run rm {kept}\n!say Done.") == "Done." and kept.exists()


def test_it_opens_no_socket_of_its_own(rig, world):
    rig.launch("claude")
    world.ctl("converse", "w", "hello")
    [record] = (world.home / ".claude/sessions").glob(f"{world.json('status', 'w')['pid']}.json")
    assert "messagingSocketPath" not in json.loads(record.read_text())


def test_options_reach_the_model(rig, world):
    (world.root / "more").mkdir()
    (persona := world.project / ".claude/agents/poet.md").parent.mkdir(parents=True)
    persona.write_text("---\nname: poet\ndescription: Rhymes\n---\nAnswer in couplets.\n")
    options = ["--model", "claude-opus-5-6", "--effort", "low", "--agent", "poet", "--add-dir", "../files/more"]
    rig.launch("claude", "w", *options, "--ask-permissions", "--", "--permission-mode", "acceptEdits")
    world.ctl("converse", "w", f"!write {world.root}/more/poem x")
    request = rig.model.requests[-1]
    assert (request.body["model"], request.body["output_config"]["effort"]) == ("claude-opus-5-6", "low")
    assert request.mentions("Answer in couplets.") and (world.root / "more/poem").exists()


def test_what_it_would_ignore_or_what_would_break_it_is_refused(rig, world):
    rig.use("claude")
    for flags, cause in (
        (["--effort", "huge"], "would ignore"),
        (["--", "--resume=x"], "--resume"),
        (["--", "--permission-mode", "plan"], "--ask-permissions"),
    ):
        assert cause in world.refused("launch", "w", "--with", "claude", *flags)
    rig.launch("claude", "w", "--agent", "Explor")
    turn = world.json("converse", "w", "hello", code=3)
    assert turn["reason"] == "start_failed" and "Did you mean Explore?" in turn["detail"]
    rig.launch("claude", "odd", "--", "--no-such-flag")
    turn = world.json("converse", "odd", "hello", code=3)
    assert turn["reason"] == "start_failed" and "--no-such-flag" in turn["detail"]
    assert rig.model.requests == []


def test_with_no_login_it_is_signed_out(rig, world):
    rig.use("claude")
    del world.env["CLAUDE_CODE_OAUTH_TOKEN"]
    rig.launch("claude")
    assert world.json("converse", "w", "hello", code=3)["reason"] == "signed_out"


def test_an_earlier_remark_does_not_pass_for_a_missing_answer(rig, world):
    rig.launch("claude")
    rig.rules({"": "!fail empty"})  # It asks the model once more.
    assert world.json("converse", "w", "!say On it.\n!run true\n!fail empty", code=3)["reason"] == "empty_reply"


def test_a_subagent_counts_in_the_turn_and_takes_no_mail(rig, world):
    rig.launch("claude", "w", "--unconfined")  # So that its command can send mail in another's name.
    job = "!run agyctl send w plover --sender ann\n!run true\n!say The subagent's answer."
    turn = world.json("converse", "w", tool("Agent", description="A job", prompt=job) + "\n!say Mine.")
    assert (turn["reply"], turn["tokens"]) == ("Mine.", 100 * len(rig.model.requests))
    assert [each.mentions("> plover") for each in rig.model.requests] == [False] * 4 + [True]


def test_work_stays_in_its_turn_but_a_detached_server_lives_on(rig, world):
    rig.launch("claude")
    world.ctl("converse", "w", "!run nohup sleep 600 >/dev/null 2>&1 & echo $! > server")
    offered = json.dumps([each["input_schema"] for each in rig.model.requests[0].body["tools"]])
    assert "command" in offered and "run_in_background" not in offered
    world.ctl("daemon", "stop")
    assert os_api.process(int((world.project / "server").read_text()))


def test_a_turn_that_it_begins_by_itself_answers_no_prompt_and_is_paid_for(rig, world):
    rig.launch("claude", "w", env={"CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "0"})
    gate = rig.gate()
    rig.rules({"task-notification": f"{gate.step}\n!say Unprompted."})
    background = tool("Bash", command="until [ -e go ]; do sleep 0.05; done", run_in_background=True)
    assert world.out("converse", "w", f"{background}\n!say Started.") == "Started."
    (world.project / "go").touch()
    gate.reached()
    world.ctl("send", "w", "!say Prompted.")
    until(lambda: world.json("read-turn", "w")["events"], "the prompt to be given")
    gate.open()
    assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "Prompted."
    assert world.json("status", "w")["tokens"] == 100 * len(rig.model.requests) == 400


def test_an_interrupt_while_it_starts_runs_nothing(rig, world):
    rig.launch("claude")
    world.ctl("send", "w", f"{rig.gate().step}\n!run touch made")
    until(lambda: world.json("status", "w")["pid"], "it to start")
    world.ctl("interrupt", "w")
    assert world.json("read-turn", "w")["reason"] == "interrupted"
    assert world.out("converse", "w", "!say Next.") == "Next." and not (world.project / "made").exists()


def test_the_handoff_command_resumes_and_holds_off_a_reclaim(rig, world):
    rig.launch("claude")
    world.ctl("converse", "w", "Remember the heron.")
    gate = rig.gate()
    person = world.spawn([*shlex.split(world.out("handoff", "w")), "-p", gate.step], stdin=subprocess.DEVNULL)
    gate.reached()
    assert rig.conversation("claude")[0] == "Remember the heron."
    assert "open in claude" in world.refused("reclaim", "w")
    gate.open()
    assert person.wait(30) == 0
    world.ctl("reclaim", "w")
