"""Workers from launch to handoff, on the stand-in."""

import itertools
import json
import os
import pty
import signal

import pytest

from agyd.system import os_api
from tests.harness import escapee, files_holding, finish, until


def test_two_turns_share_one_warm_process_and_then_hand_off(world):
    launched = world.launch("auth")
    assert "skips permission prompts" in launched.stderr and launched.stderr.count("\n") == 1
    assert world.out("converse", "auth", "Refactor the auth module", 300) == "You said: Refactor the auth module"
    assert world.out("converse", "auth", "!say On it.\n!run true\n!say Added tests.", 300) == "Added tests."
    [start] = world.agy_records("start")
    conversation = world.json("status", "auth")["conversation_id"]
    assert world.out("handoff", "auth") == f"agy --conversation {conversation}"
    assert os_api.process(start["pid"]) is None
    assert list(world.project.iterdir()) == []


def test_agy_is_started_with_the_options_and_never_the_prompt(world):
    (world.root / "more").mkdir()
    world.launch("w", "--model", "gemini-x", "--effort", "low", "--add-dir", "../files/more", "--", "--mode", "plan")
    world.ctl("converse", "w", "a secret")
    [start] = world.agy_records("start")
    argv = " ".join(start["argv"])
    folders = [os.path.realpath(value) for flag, value in itertools.pairwise(start["argv"]) if flag == "--add-dir"]
    assert folders[:2] == [str(world.project), str(world.root / "more")]
    assert "--model gemini-x" in argv and "--effort low" in argv
    assert argv.endswith("--mode plan") and "--disable-slash-commands" in argv and "secret" not in argv
    assert start["cwd"] == str(world.project)


def test_agy_gets_the_launchers_environment_and_none_of_the_daemons(world):
    world.ctl("daemon", "start", env={"ONLY_DAEMON": "1"})
    session = {"CLAUDECODE": "1", "ANTIGRAVITY_CSRF_TOKEN": "t", "CODEX_THREAD_ID": "c", "AGYD_NAME": "lead"}
    world.launch(env={"ONLY_LAUNCHER": "hush-hush", **session}, umask=0o027)
    world.ctl("converse", "w", "hi", env={"ONLY_PROMPTER": "1"})
    [start] = world.agy_records("start")
    assert (start["env"]["ONLY_LAUNCHER"], start["env"]["AGYD_NAME"], start["umask"]) == ("hush-hush", "w", 0o027)
    assert not {"ONLY_DAEMON", "ONLY_PROMPTER", "CLAUDECODE", "ANTIGRAVITY_CSRF_TOKEN", "CODEX_THREAD_ID"} & {
        *start["env"]
    }
    assert sorted(map(int, start["fds"])) == [0, 1, 2]
    assert files_holding(world.paths.state, "hush-hush") == []


def test_a_workers_files_go_where_the_launcher_says_and_go_with_it(world):
    theirs = world.top / "workers/w/notes.txt"
    theirs.parent.mkdir(parents=True)
    theirs.touch()
    world.launch(env={"AGY_WORKER_DIR": "../workers"})
    world.ctl("converse", "w", "hi")
    assert list(theirs.parent.glob("*/*.journal"))
    world.ctl("stop", "w")
    assert list(theirs.parent.iterdir()) == [theirs]


@pytest.mark.parametrize(
    "prompt", ["- a list\n- of 'things' \"quoted\"", "/model x", "日本語 🙂 $(id) `id`", "--flag=1 x"]
)
@pytest.mark.thorough
def test_a_prompt_arrives_word_for_word(world, prompt):
    world.launch()
    world.ctl("converse", "w", prompt)
    world.ctl("converse", "w", "-", input=prompt)
    assert world.prompts() == [prompt, prompt]


def test_a_prompt_file_reads_the_same_however_it_was_saved(world):
    world.launch()
    (world.project / "windows.txt").write_bytes("\ufeffone\r\ntwo é".encode())
    (world.project / "wide.txt").write_text("one", "utf-16")
    world.ctl("converse", "w", "--file", "windows.txt", 30)
    assert world.prompts() == ["one\ntwo é"]
    assert "UTF-8" in world.refused("converse", "w", "--file", "wide.txt")
    assert "No such file" in world.refused("converse", "w", "--file", "missing.txt")


def test_a_long_prompt_arrives_whole_or_is_refused(world):
    world.launch()
    assert "160,000" in world.refused("converse", "w", "-", input="é" * 80_000)  # The first comes after the rule.
    world.ctl("converse", "w", "hello")
    world.ctl("converse", "w", "-", input="é" * 80_000)
    assert "160,000" in world.refused("converse", "w", "-", input="é" * 80_001)
    assert world.prompts() == ["hello", "é" * 80_000]


def test_bad_input_is_refused_in_one_line_and_changes_nothing(world):
    world.configure(workers={"early_starts": 0})
    world.launch("taken")
    before = world.json("status"), world.json("list")
    refusals = [
        (("launch", "w", "nowhere"), {}, "not a folder"),
        (("launch", "TAKEN"), {}, "is taken"),
        (("launch", "../x"), {}, "cannot be a name"),
        (("launch", "a@b"), {}, "cannot be a name"),
        (("launch", "User"), {}, "reserved"),
        (("launch", "w", "--conversation", "../x"), {}, "conversation id"),
        (("launch", "w", "--", "-p", "hi"), {}, "sets agy's -p"),
        (("launch", "w"), {"AGY_BIN": "no-such-agy"}, "AGY_BIN"),
        (("launch", "w"), {"AGYD_STAND_IN": "version=1.1.14"}, "too old"),
        (("launch", "w", "--worktree"), {}, "not in a git repository"),
        (("converse", "taken", " \u200b\n"), {}, "empty"),
        (("converse", "takne", "hi"), {}, "Did you mean taken?"),
        (("read-turn", "taken"), {}, "not been prompted"),
        (("handoff", "taken"), {}, "no conversation"),
        (("reclaim", "taken"), {}, "not handed off"),
    ]
    for argv, env, cause in refusals:
        assert cause in world.refused(*argv, env=env)
    assert "'nan'" in world.ctl("converse", "taken", "hi", "--timeout", "nan", code=2).stderr
    world.ctl("read-events", "taken", "--type", "nonsense", code=2)
    assert (world.json("status"), world.json("list")) == before
    assert [path.name for path in (world.paths.state / "workers").iterdir()] == ["taken"]


def test_an_agy_that_was_too_old_launches_once_it_is_updated_behind_a_shim(world):
    shim, version = world.root / "shim", world.root / "version"
    shim.write_text(f'#!/bin/sh\n[ "$1" = --version ] && exec cat {version}\nexec {world.env["AGY_BIN"]} "$@"\n')
    shim.chmod(0o755), version.write_text("1.1.14"), world.ctl("list")
    assert "too old" in world.refused("launch", "w", env={"AGY_BIN": str(shim)})
    version.write_text("1.1.15")
    world.ctl("launch", "w", env={"AGY_BIN": str(shim)})


def test_concurrent_prompts_queue_and_each_gets_its_own_reply(world):
    world.launch()
    gate = world.gate()
    ids = [world.out("send", "w", text) for text in (gate.step, "second", "third")]
    assert world.out("status", "w") == "working"
    callers = [world.start("converse", "w", f"!say reply {n}") for n in range(5)]
    until(lambda: world.json("status", "w")["queued"] == 7)
    gate.open()
    assert [finish(caller)[:2] for caller in callers] == [(0, f"reply {n}\n") for n in range(5)]
    assert world.prompts()[:3] == [gate.step, "second", "third"]
    assert world.json("read-turn", "w", "--turn", ids[1])["reply"] == "You said: second"
    assert world.out("status", "w") == "idle"


def test_wait_for_turn_sees_a_turn_that_has_already_ended(world):
    world.launch()
    world.ctl("converse", "w", "!fail empty", code=3)
    assert "empty_reply" in world.out("wait-for-turn", "w", code=3)
    world.ctl("converse", "w", "hi")
    assert "succeeded" in world.out("wait-for-turn", "w")


def test_a_wait_that_times_out_or_is_interrupted_leaves_the_turn_running(world):
    world.launch()
    gate = world.gate()
    assert "agyctl wait-for-turn w --turn 1" in world.ctl("converse", "w", gate.step, 0.01, code=124).stderr
    leader, terminal = pty.openpty()
    caller = world.start("converse", "w", "next", stderr=terminal)
    assert b"turn 2" in os.read(leader, 1000)
    caller.send_signal(signal.SIGINT)
    assert caller.wait() == 130
    assert b"agyctl interrupt w" in os.read(leader, 1000)
    os.close(leader), os.close(terminal)
    gate.open()
    assert "turn 2: succeeded" in world.out("wait-for-turn", "w")


def test_progress_shows_only_on_a_terminal(world):
    world.launch()
    assert world.ctl("converse", "w", "!run echo hello").stderr == ""
    leader, terminal = pty.openpty()
    assert finish(world.start("converse", "w", "!run echo hello\n!say ok", stderr=terminal))[:2] == (0, "ok\n")
    assert b"run_command echo hello" in os.read(leader, 10_000)
    os.close(leader), os.close(terminal)


def test_read_turn_shows_the_whole_turn_with_results_cut(world):
    world.launch()
    world.ctl("converse", "w", "first")
    world.ctl("converse", "w", "!tokens 7\n!run seq 100 130; printf '\\033[2J'\n!say Counted.")
    short, full = world.out("read-turn", "w"), world.out("read-turn", "w", "--full")
    for expected in ("14 tokens", "## Prompt from user", "### run_command", "\n100\n", "## Answer\n\nCounted."):
        assert expected in short and expected in full
    assert "\n130" not in short and "--full" in short and "\n130" in full
    assert "\x1b" not in full


def test_events_keep_what_agyd_does_not_know(world):
    world.launch()
    odd = {"event": "step_update", "step_update": {"step_index": 90, "state": "DONE", "step_type": "dream", "mood": 3}}
    world.ctl("converse", "w", f'!emit {{"event":"novel","x":1}}\n!emit not json\n!emit {json.dumps(odd)}\n!say ok')
    events = [json.loads(line) for line in world.out("read-events", "w").splitlines()]
    assert [each["text"] for each in events if each["event"] == "unknown"] == ['{"event":"novel","x":1}', "not json"]
    assert [each["extra"] for each in events if each.get("text") == "dream"] == [{"mood": 3}]
    assert json.loads(world.out("read-events", "w", "--last", 1))["event"] == "stop"
    assert json.loads(world.out("read-events", "w", "--type", "response"))["text"] == "ok\n"


def test_following_events_rides_out_a_crash_and_ends_with_the_worker(world):
    world.launch()
    follower = world.start("read-events", "w", "--follow", "--type", "stop")
    world.ctl("converse", "w", "one")
    assert json.loads(follower.stdout.readline())["turn"] == 1
    world.kill_daemon()
    world.ctl("converse", "w", "two")
    assert json.loads(follower.stdout.readline())["turn"] == 2
    world.ctl("stop", "w")
    assert finish(follower)[:2] == (0, "")


def test_an_idle_process_is_closed_and_the_conversation_resumed(world):
    world.configure(workers={"idle_timeout": 0})
    world.launch()
    world.ctl("converse", "w", "one")
    until(lambda: world.json("status", "w")["pid"] is None)
    assert world.json("converse", "w", "two")["tokens"] == 100
    first, second = world.agy_records("prompt")
    assert first["pid"] != second["pid"] and first["conversation"] == second["conversation"]


def test_only_so_many_turns_run_at_once(world):
    world.configure(workers={"max_running_turns": 1})
    gate = world.gate()
    for name in "abc":
        world.launch(name)
    world.ctl("send", "a", gate.step)
    gate.reached()
    world.ctl("send", "b", "for b"), world.ctl("send", "c", "for c")
    assert "waiting for a place" in world.json("status", "c")["note"]
    world.ctl("stop", "b")
    assert world.prompts() == [gate.step]
    gate.open()
    world.ctl("wait-for-turn", "a,c")
    assert world.prompts() == [gate.step, "for c"]


def test_a_lead_that_waits_on_its_worker_does_not_keep_it_from_running(world):
    world.configure(workers={"max_running_turns": 1})
    world.launch("lead")
    world.ctl("converse", "lead", "!run agyctl launch sub . && agyctl converse sub hi 5 && touch answered")
    assert (world.project / "answered").exists()


def test_a_worker_that_waits_for_mail_or_a_post_does_not_keep_others_from_running(world):
    world.configure(workers={"max_running_turns": 1})
    agyd = world.client()
    agyd.launch("w"), agyd.launch("other")
    agyd.send("w", "!run agyctl send user Port --await-reply && agyctl wait && agyctl thread t --mention-only")
    for release in (["w", "8080"], ["w", "mail", "--sender", "ann"], ["--thread", "t", "@w hi"]):
        assert agyd.converse("other", "hello", timeout=20).ok
        world.ctl("send", *release)
    world.ctl("wait-for-turn", "w")


@pytest.mark.parametrize("verb", ["interrupt", "stop", "handoff"])
@pytest.mark.thorough
def test_ending_a_turn_leaves_no_descendant(world, verb):
    world.launch()
    gate, (step, pid) = world.gate(), escapee(world)
    caller = world.start("converse", "w", f"{step}\n!say So far.\n{gate.step}")
    agy, escaped = gate.reached()["pid"], pid()
    world.ctl(verb, "w")
    assert os_api.process(escaped) is None and os_api.process(agy) is None
    code, out, err = finish(caller)
    assert (code, out) == (3, "So far.\n") and ("(stopped)" if verb == "stop" else "(interrupted)") in err


def test_an_interrupted_worker_goes_on_with_its_queue(world):
    world.launch()
    gate = world.gate()
    world.ctl("send", "w", gate.step), world.ctl("send", "w", "next")
    gate.reached()
    assert world.json("interrupt", "w")["turn"] == 1
    world.ctl("wait-for-turn", "w")
    assert world.json("interrupt", "w")["turn"] is None


def test_stop_removes_the_worker_and_another_can_adopt_its_conversation(world):
    world.launch()
    world.ctl("converse", "w", "one")
    conversation = world.json("status", "w")["conversation_id"]
    assert "already has" in world.refused("launch", "twin", "--conversation", conversation.upper())
    assert world.out("stop", "w") == f"agy --conversation {conversation}"
    assert world.out("status", "w") == "gone"
    world.launch("heir", "--conversation", conversation)
    assert world.json("converse", "heir", "two")["tokens"] == 100
    assert {record["conversation"] for record in world.agy_records("prompt")} == {conversation}


def test_a_worker_is_left_alone_from_handoff_until_reclaim(world):
    world.launch()
    world.ctl("converse", "w", "one")
    conversation = world.json("handoff", "w")["conversation_id"]
    assert "agyctl reclaim w" in world.refused("send", "w", "two")
    assert "queued" in world.out("send", "w", "some mail", "--sender", "peer")
    person = world.session()
    assert "some mail" in str(person.hook("PreInvocation", world.payload(conversation)))
    assert "open in agy" in world.refused("reclaim", "w")
    person.kill()
    world.ctl("reclaim", "w", env={"RECLAIMER": "1"})
    world.ctl("converse", "w", "three")
    assert world.prompts() == ["one", "three"]
    assert world.agy_records("start")[-1]["env"]["RECLAIMER"] == "1"


def test_workers_launch_workers_only_so_deep(world):
    world.configure(workers={"max_depth": 1})
    world.launch("lead")
    turn = world.out("converse", "lead", "!run agyctl launch sub", "--with-turn")
    assert "depth limit" in turn and world.out("status", "sub") == "gone"
