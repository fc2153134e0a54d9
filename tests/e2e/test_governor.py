"""The governor's decisions, through the real shim and daemon."""

import json
import os
import shutil
import uuid

import pytest

from agyd.system.environment import RUN_MARKER
from tests.e2e.governed import Agent, events, ledger, tool
from tests.harness import captures
from tests.unit.governor.cases import GENERATIONS, OPT_IN, Place, load_cases, outcome


def need_rtk(world):
    if not shutil.which("rtk", path=world.env["PATH"]):
        pytest.skip("RTK is not installed")


def write_lines(path, count):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(f"line {number}\n" for number in range(1, count + 1)))
    return path


@pytest.mark.parametrize("rtk", [False, True], ids=["plain", "rtk"])
@pytest.mark.thorough
def test_each_labelled_case_gets_its_decision_under_both_generations_of_names(world, rtk):
    captures()
    if rtk:
        need_rtk(world)
    world.configure(governor={"rtk_interactive": True, "rules": dict.fromkeys(OPT_IN, "on")})
    world.ctl("daemon", "start")
    found, expected = {}, {}
    for case in (case for case in load_cases() if case.profile == "balanced"):
        for generation in GENERATIONS:
            place = Place(world.root / case.id / generation, str(uuid.uuid4()))
            env = {"HOME": str(place.home), "PATH": world.env["PATH"] if rtk else os.defpath}
            answer = world.hook("PreToolUse", case.prepare(place, generation).decode(), env=env)
            found[case.id, generation] = outcome(answer and json.dumps(answer)), "force_ask" in str(answer)
            expected[case.id, generation] = case.expected(rtk=rtk), "force_ask" in case.why
    assert found == expected
    report = world.json("governor", "report")
    assert report["passed"] + report["rewritten"] + report["denied"] == len(expected) > 0


def test_strikes_outlast_the_daemon_and_the_fifth_asks_the_user(world):
    world.ctl("daemon", "start")
    agent = Agent(world)
    assert [agent.check("task-7"), agent.check("task-9")] == [None, None]
    first = agent.check()
    assert first["decision"] == "deny" and "End your turn" in first["reason"]
    assert agent.check("task-9")["decision"] == "deny"
    world.kill_daemon()
    world.ctl("daemon", "start")
    assert [agent.check()["decision"] for _ in range(4)] == ["deny", "deny", "force_ask", "deny"]
    assert world.json("governor", "report")["held"] == 0


def test_a_worker_is_denied_what_a_user_would_be_asked_and_its_launcher_is_told_once(world):
    cases = write_lines(world.project / "benchmarks/cases.json", 1)
    lead = world.session("lead")
    lead.ctl("launch", "w", world.project)
    lead.ctl("converse", "w", f"!write {cases} []\n!run rm {cases}")
    assert cases.read_text() == "line 1\n"
    results = events(world, "w", "post_tool_use")
    assert ["your launcher is told" in each["text"] for each in results] == [True, True]
    mail = lead.out("wait", "--timeout", 5)
    assert mail.count("The governor denied w") == 1 and "benchmarks/cases.json" in mail


def test_launch_can_allow_benchmark_edits(world):
    cases = write_lines(world.project / "benchmarks/cases.json", 1)
    world.launch("w", "--allow-benchmark-edits")
    world.ctl("converse", "w", f"!write {cases} []")
    assert cases.read_text().strip() == "[]"


@pytest.mark.parametrize(("default", "other"), [("balanced", "strict"), ("strict", "balanced")])
def test_a_profile_given_at_launch_overrides_the_settings_for_that_worker_alone(world, default, other):
    world.configure(governor={"profile": default})
    path = write_lines(world.project / "big.py", 3000)
    world.launch(default)
    world.launch(other, "--profile", other)
    for name, seen in {"balanced": "Showing lines 1 to 800", "strict": "Read at most 150 at a time"}.items():
        world.ctl("converse", name, f"!read {path}")
        assert seen in events(world, name, "post_tool_use")[0]["text"]


def test_rtk_is_for_workers_that_skip_permissions(world):
    need_rtk(world)
    world.configure(governor={"rules": {"rtk": "on"}})
    world.make_repository()
    world.launch("free")
    world.launch("asking", "--ask-permissions")
    world.ctl("converse", "free", "!run git status")
    world.ctl("converse", "asking", "!run git status", code=3)
    assert [each["extra"]["changes"] for each in events(world, "free", "governor")] == [
        {"CommandLine": "rtk git status"}
    ]
    result = events(world, "free", "post_tool_use")[0]["text"]
    assert "code 0" in result and "main" in result and "On branch" not in result
    assert events(world, "asking", "governor") == []
    assert Agent(world).run("git status") is None


def test_a_workers_subagent_is_governed_as_that_worker_but_is_no_peer(world):
    write_lines(world.project / "benchmarks/cases.json", 1)
    gate = world.gate()
    world.launch("w")
    world.ctl("send", "w", gate.step)
    gate.reached()
    world.ctl("send", "w", "for the parent", "--sender", "ann")
    marker = world.agy_records("start")[-1]["env"][RUN_MARKER]
    subagent = Agent(world, uuid.uuid4().hex, env={RUN_MARKER: marker})
    subagent.common["lastUserInput"] = ""
    assert subagent.fire("PreInvocation") is None
    assert subagent.run("rm -r benchmarks")["decision"] == "deny"
    assert [each["extra"]["rules"] for each in events(world, "w", "governor")] == [["benchmarks"]]
    assert subagent.id not in world.out("list", "--json")


def test_a_workers_decisions_show_in_its_events_and_its_turn_and_the_model_is_told_of_a_cut(world):
    world.configure(governor={"rules": {"reads": "on", "sleep": "on"}})
    path = write_lines(world.project / "big.py", 3000)
    world.launch("w")
    world.ctl("converse", "w", "\n".join([f"!read {path}", "!run sleep 60", tool("search_web", query="x")]))
    cut, denied = events(world, "w", "governor")
    assert (cut["tool"], cut["extra"]["changes"]) == ("read_file", {"StartLine": 1, "EndLine": 150})
    assert (denied["extra"]["decision"], denied["extra"]["rules"]) == ("deny", ["sleep"])
    assert "big.py was cut to lines 1-150 of 3000" in str(world.agy_records("model_call")[1]["injected"])
    turn = world.out("read-turn", "w")
    marks = [
        "### read_file",
        "> governor: rewrite (reads)",
        "### run_command",
        "> governor: deny (sleep)",
        "### search",
    ]
    assert sorted(marks, key=turn.index) == marks


def test_a_rule_that_only_observes_is_reported_and_changes_nothing(world):
    world.configure(governor={"rules": {"sleep": "observe"}})
    world.ctl("daemon", "start")
    assert Agent(world).run("sleep 60") is None
    shown = world.out("governor", "report")
    assert "sleep (observed)  pass (would deny)" in shown and "A long sleep" in shown
    assert "Saved about 0 bytes" in shown and "would have cost about 46," in shown


def test_explain_judges_by_the_ledger_and_leaves_it_as_it_was(world):
    # The bridge writes to the ledger in the background.
    world.configure(governor={"rules": {"sleep": "on"}}, mesh={"bridge": False})
    world.ctl("daemon", "start")
    agent = Agent(world)
    agent.check()
    poll = agent.common | {"toolCall": {"name": "manage_task", "args": {"Action": "status", "TaskId": "task-7"}}}

    def decision(*args, **how):
        reply = world.json("governor", "explain", *args, **how)
        return reply["decision"], *reply["rules"]

    with ledger(world) as rows:
        before = list(rows.iterdump())
        assert decision("-", input=json.dumps(poll)) == ("deny", "polling")
        assert decision(json.dumps(poll, indent=2), "--worker") == ("hold", "polling")
        assert decision('{ "make"; }') == decision("make test") == ("pass",)
        shown = world.out("governor", "explain", "sleep 2m")
        assert list(rows.iterdump()) == before
    assert shown.startswith("decision: deny\nrule:     sleep\nprofile:  balanced\nreason:   A long sleep")
    assert "nothing to explain" in world.refused("governor", "explain", " ")
    for broken in ('{"toolCall": ', json.dumps(agent.common)):
        assert "not a PreToolUse payload" in world.refused("governor", "explain", broken)


def test_the_report_is_net_of_what_the_governor_caused_for_everyone_or_for_one(world):
    world.configure(governor={"rules": {"reads": "on", "sleep": "on"}})
    assert world.out("governor", "report").startswith("0 passed, 0 rewritten, 0 delayed")
    path = write_lines(world.project / "big.py", 3000)
    one, other, patient = Agent(world), Agent(world), Agent(world)
    one.call("view_file", AbsolutePath=str(path))
    one.run("make")
    other.run("sleep 60")
    for step, wait in ((2, 0), (4, 9999)):  # Only the first would have gone to the background.
        for event in ("PreToolUse", "PostToolUse"):
            call = {"name": "run_command", "args": {"CommandLine": "make", "WaitMsBeforeAsync": wait}}
            patient.fire(event, toolCall=call, stepIdx=step)
    everyone = world.json("governor", "report")
    cut, denied, raised = (world.json("governor", "report", agent.id) for agent in (one, other, patient))
    assert [everyone[key] for key in ("passed", "rewritten", "held", "denied")] == [1, 3, 0, 1]
    assert cut["saved_bytes"] == pytest.approx(path.stat().st_size * (800 - 150) / 3000, rel=0.05)
    assert cut["net_bytes"] == 2 * cut["saved_bytes"]
    assert denied["net_bytes"] < -denied["denial_bytes"] == -46_000
    assert (raised["spared_requests"], raised["net_bytes"]) == (1, 46_000 - 3 * 95)
    assert everyone["net_bytes"] == cut["net_bytes"] + denied["net_bytes"] + raised["net_bytes"]
    shown = world.out("governor", "report", "--last", 3)
    assert "1 model request spared and 1 caused" in shown and "A long sleep" in shown and "cut to lines" not in shown
    assert "nobody" in world.refused("governor", "report", "nobody")


def test_reset_clears_strikes_and_leaves_the_backoff(world):
    world.ctl("daemon", "start")
    one, other = Agent(world, runs=world.session()), Agent(world, runs=world.session())
    for _ in range(5):
        one.check()
        other.check()
    assert world.out("governor", "reset", one.id) == "Cleared 4 strikes in 1 conversation"
    assert (one.check()["decision"], other.check()["decision"]) == ("deny", "force_ask")
    other.check()
    assert world.out("governor", "reset") == "Cleared 2 strikes in 2 conversations"
    assert "nobody" in world.refused("governor", "reset", "nobody")


def grow(agent, tokens):
    """Gives the conversation a transcript whose latest request was this large, half of it cached."""
    usage = {"input_tokens": tokens // 2, "cache_read_tokens": tokens // 2}
    (agent.system / "logs").mkdir(parents=True, exist_ok=True)
    with (agent.system / "logs/transcript_full.jsonl").open("a") as log:
        print(json.dumps({"step_index": tokens, "type": "PLANNER_RESPONSE", **usage}), file=log)


def test_an_interactive_session_is_told_once_that_its_context_has_grown_costly(world):
    world.ctl("daemon", "start")
    agent = Agent(world, runs=world.session())
    grow(agent, 90_000)
    assert agent.fire("PreInvocation") is None
    grow(agent, 120_000)
    notice = str(agent.fire("PreInvocation"))
    assert "about 120,000 tokens" in notice and "hand-over note" in notice
    grow(agent, 500_000)
    world.ctl("daemon", "restart")
    assert agent.fire("PreInvocation") is None


def test_no_notice_of_cost_goes_to_a_worker_or_when_it_is_turned_off(world):
    world.configure(governor={"context_notice": 1})
    world.launch("w")
    world.ctl("converse", "w", "!run true\n!run true")
    assert not any(call["injected"] for call in world.agy_records("model_call"))
    world.configure(governor={"context_notice": 0})
    world.ctl("daemon", "restart")
    grow(agent := Agent(world, runs=world.session()), 500_000)
    assert agent.fire("PreInvocation") is None
