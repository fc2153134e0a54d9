"""The stand-in behaves as agy does, seen from outside its process."""

import fcntl
import json
import os
import re
import signal
import subprocess
from contextlib import contextmanager

import pytest

from agyd.testing import stand_in
from agyd.testing.script import load_rules
from tests.harness import until

STREAM = ["--input-format", "stream-json", "--output-format", "stream-json"]
SKIP = "--dangerously-skip-permissions"


def line(prompt):
    return json.dumps({"event": "user", "message": {"content": prompt}}) + "\n"


class Agy:
    def __init__(self, root):
        self.home, self.project = root / "a home", root / "a project"
        self.project.mkdir()
        self.program = stand_in.install(root / "a bin")
        self.env = {"HOME": str(self.home), "PATH": os.environ["PATH"]}

    def run(self, *arguments, stdin="", **env):
        options = {"cwd": self.project, "env": self.env | env, "text": True, "capture_output": True}
        return subprocess.run([self.program, *arguments], input=stdin, **options)

    def ask(self, prompt, *arguments, **env):
        done = self.run(*STREAM, SKIP, *arguments, stdin=line(prompt), **env)
        events = [json.loads(text) for text in done.stdout.splitlines()]
        done.steps = [event["step_update"] for event in events if "step_update" in event]
        done.tools = [s["tool_info"] for s in done.steps if "tool_info" in s and s["state"] != "ACTIVE"]
        done.result = events[-1].get("result") if events else None
        return done

    @contextmanager
    def started(self, prompt):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [self.program, *STREAM, SKIP]
        with subprocess.Popen(command, cwd=self.project, env=self.env, text=True, **pipes) as process:
            try:
                print(line(prompt), end="", file=process.stdin, flush=True)
                yield process
            finally:
                process.kill()

    def hook(self, event, command, folder=None):
        handler = {"command": command}
        entry = {"matcher": "*", "hooks": [handler]} if event.endswith("ToolUse") else handler
        folder = folder or self.project / ".agents"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / "hooks.json").write_text(json.dumps({"test": {event: [entry]}}))


@pytest.fixture
def agy(tmp_path):
    return Agy(tmp_path)


def test_an_unknown_flag_is_a_usage_error(agy):
    assert agy.run("--version", AGYD_STAND_IN="version=1.1.2").stdout == "1.1.2\n"
    assert agy.run("--colour").returncode == 2
    assert agy.run("--print-timeout", "90").returncode == 2


def test_a_resumed_conversation_counts_on_and_an_unknown_one_is_replaced(agy):
    first = agy.ask("héllo").result
    assert first["response"] == "You said: héllo\n"
    second = agy.ask("!tokens 1000\n!say hi", "--conversation", first["conversation_id"]).result
    assert (second["num_turns"], second["usage"]["total_tokens"]) == (2, 1100)
    lost = agy.ask("hello", "--conversation", "nowhere")
    assert "not found" in lost.stderr
    assert lost.result["conversation_id"] not in ("nowhere", first["conversation_id"])
    assert [start["fds"] for start in stand_in.records(agy.home, "start")] == [[0, 1, 2]] * 3


def test_a_long_prompt_is_cut_without_a_word(agy):
    assert agy.ask("x" * 200_000).result["status"] == "SUCCESS"
    assert len(stand_in.records(agy.home, "prompt")[0]["text"]) == 191_986


def test_commands_really_run_each_as_a_session_leader(agy):
    done = agy.ask("!write a.txt apple\n!run cat a.txt; kill -0 -$$\n!read a.txt")
    assert done.tools[1]["output"] == "Command exited with code 0.\n\nCommand output:\napple"
    assert done.tools[2]["output"].endswith("apple")


def test_a_command_is_denied_unless_permissions_are_skipped(agy):
    done = agy.run("-p", "!run touch made", "--output-format", "json")
    assert json.loads(done.stdout)["denied_actions"]
    assert not (agy.project / "made").exists()


BACKGROUND = '!tool run_command {"CommandLine": "read line; echo late", "WaitMsBeforeAsync": 1}'


def test_a_background_task_holds_the_turn_and_then_wakes_the_model(agy):
    agy.hook("PostToolUse", "cat >> ../posts")
    os.mkfifo(agy.project / "gate")
    with agy.started(BACKGROUND.replace("read line", "cat gate") + "\n!say done") as process:
        assert process.stderr.readline().startswith("root agent idle")
        assert not (agy.project / "posts").exists()
        (agy.project / "gate").write_text("")
        printed, _ = process.communicate()
    assert json.loads(printed.splitlines()[-1])["result"]["status"] == "SUCCESS"
    assert json.loads((agy.project / "posts").read_text())["stepIdx"] == 2
    [wake_up] = stand_in.records(agy.home, "model_call")[-1]["injected"]
    assert "finished with result" in wake_up and "late" in wake_up


def test_a_task_can_be_polled_and_killed(agy):
    done = agy.ask(BACKGROUND + '\n!tool manage_task {"Action": "status"}\n!tool manage_task {"Action": "kill"}')
    assert "Status: RUNNING" in done.tools[1]["output"]
    assert done.result["status"] == "SUCCESS"


def test_the_print_timeout_releases_a_held_reply(agy):
    done = agy.ask(BACKGROUND + "\n!say held", "--print-timeout", "1s")
    assert (done.returncode, done.result["finished_reason"]) == (3, "print_timeout")
    assert done.result["response"] == "held\n"


def test_an_interrupt_ends_the_process_with_an_error_result(agy):
    with agy.started("!say half\n!until never") as process:
        next(text for text in process.stdout if "text_delta" in text)
        process.send_signal(signal.SIGINT)
        result = json.loads(process.stdout.readlines()[-1])["result"]
        assert (process.wait(), result["error"], result["response"]) == (1, "interrupted", "half\n")


@pytest.mark.parametrize(
    ("step", "exit_code", "status", "said"),
    [
        ("fail quota 1h2m", 3, "ERROR", "Resets in 1h2m."),
        ("fail api-error 400 API key not valid", 3, "ERROR", "INVALID_ARGUMENT"),
        ("fail credits", 3, "ERROR", "credits balance"),
        ("fail rate-limit", 3, "ERROR", "AGY_ERROR"),
        ("fail retries", 0, "SUCCESS", "error_message"),
        ("fail model-error", 0, "ERROR", "Error 500"),
        ("fail crash", 2, None, "panic"),
        ("fail silent-exit", 0, None, "user_input"),
        ("fail empty", 0, "SUCCESS", '"response":""'),
        ("fail canceled", 0, "CANCELED", '"response":""'),
        ("fail stale-error", 0, "ERROR", '"response":"You said'),
        ("fail old-timeout", 0, "SUCCESS", "[agy] print timeout"),
        ("fail question", 0, "SUCCESS", '"unknown"'),
        ("dance", 3, "ERROR", "no step is called 'dance'"),
    ],
)
def test_each_failure_is_acted_out(agy, step, exit_code, status, said):
    done = agy.ask(f"!{step}")
    assert (done.returncode, done.result and done.result["status"]) == (exit_code, status)
    assert said in done.stdout + done.stderr


def test_a_hang_after_the_answer_outlasts_end_of_input_and_signals(agy):
    with agy.started("!say all done\n!fail hang") as process:
        result = next(json.loads(text)["result"] for text in process.stdout if '"result"' in text)
        assert result["response"] == "all done\n"
        process.stdin.close()
        process.send_signal(signal.SIGINT)
        with pytest.raises(subprocess.TimeoutExpired):
            process.wait(0.2)


def test_a_late_init_loses_no_prompt(agy):
    assert agy.ask("hello", AGYD_STAND_IN="init-after-input").result["response"] == "You said: hello\n"


def test_a_false_sign_out_happens_once(agy):
    results = [agy.ask("hello", AGYD_STAND_IN="signed-out-once").result for _ in range(2)]
    assert [result["status"] for result in results] == ["ERROR", "SUCCESS"]


@pytest.mark.parametrize(
    ("command", "made"),
    [
        ("true", ["asked"]),
        ("echo {}", []),
        ("exit 1", []),
        ("""echo '{"decision":"allow","extra":1}'""", []),
        ("""echo '{"decision":"allow","overwrite":{"CommandLine":"touch other"}}'""", ["other"]),
    ],
)
def test_only_silence_or_a_valid_answer_lets_a_tool_run(agy, command, made):
    plugin = agy.home / ".gemini/config/plugins/test"
    agy.hook("PreToolUse", command, plugin)
    (plugin / "plugin.json").write_text('{"name": "test"}')
    assert agy.ask("!run touch asked").result["status"] == "SUCCESS"
    assert os.listdir(agy.project) == made


def test_rules_answer_prompts_and_injected_messages(agy, tmp_path):
    script = tmp_path / "script.toml"
    script.write_text('[[rule]]\nwhen = "^Fix"\nsteps = ["say fixed"]\n[[rule]]\nwhen = "ping"\nsteps = ["say pong"]')
    once = """[ -e sent ] || { touch sent; echo '{"decision":"continue","reason":"ping"}'; }"""
    agy.hook("Stop", once, tmp_path / "extra/.agents")
    done = agy.ask("Fix it", "--add-dir", tmp_path / "extra", AGYD_STAND_IN_SCRIPT=str(script))
    assert done.result["response"] == "fixed\npong\n"


def test_an_injected_step_reaches_the_same_model_call(agy):
    agy.hook("PreInvocation", """echo '{"injectSteps":[{"systemMessage":{"systemMessage":"mail"}}]}'""")
    agy.ask("hello")
    assert [call["injected"] for call in stand_in.records(agy.home, "model_call")] == [["mail"]]


def test_agentapi_needs_the_variables_that_a_command_gets(agy):
    send = '!run "$ANTIGRAVITY_AGENTAPI_EXE" agentapi send-message --title T C hello'
    assert "recipientId" in agy.ask(send).tools[0]["output"]
    assert "code = Unavailable" in agy.run("agentapi", "send-message", "C", "hello").stdout
    stand_in.fail_agentapi(agy.home, "Unauthenticated")
    assert "code = Unauthenticated" in agy.ask(send).tools[0]["output"]


def test_the_quota_report_starts_no_conversation(agy):
    result = json.loads(agy.run("-p", "/usage", "--output-format", "json").stdout)
    assert result["conversation_id"] == ""
    assert [b["window"] for b in result["command"]["data"]["groups"][0]["buckets"]] == ["weekly", "5h"]


def test_it_works_in_the_workspace_that_sorts_first_as_a_uri_with_links_unresolved(agy, tmp_path):
    early, late = tmp_path / "über", tmp_path / "~late"
    agy.hook("Stop", "cat > payload", early / ".agents")
    late.symlink_to(early)
    for added, expected in ((early, early), (late, agy.project)):
        done = agy.ask(f"!run pwd\n!write {added.name} x", "--add-dir", added, AGYD_STAND_IN="saved-model=claude-x")
        payload = json.loads((early / ".agents/payload").read_text())
        assert (payload["cwd"], payload["modelName"]) == (str(expected), "claude-x")
        assert str(expected) in done.tools[0]["output"] and (expected / added.name).exists()
    (link := tmp_path / "!early").symlink_to(agy.project)
    assert str(link) in agy.ask("!run pwd", "--add-dir", early, PWD=str(link)).tools[0]["output"]


def test_a_model_error_is_repeated_beside_later_answers(agy):
    failed = agy.ask("!fail quota").result
    later = agy.ask("!say fine", "--conversation", failed["conversation_id"])
    assert (later.result["status"], later.result["error"]) == ("ERROR", failed["error"])
    assert (later.result["response"], later.stderr) == ("fine\n", "")


def test_an_open_command_holds_back_later_steps_and_a_daemons_never_closes(agy):
    with agy.started(BACKGROUND + "\n!run touch later\n!until never") as process:
        until((agy.project / "later").exists)
        [presence] = agy.home.rglob("presence/*.lock")
        with presence.open() as lock, pytest.raises(BlockingIOError):
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
        process.kill()
        assert "touch later" not in process.stdout.read()
    done = agy.ask('!tool run_command {"CommandLine": "sleep 0.05", "IsDaemon": true}\n!sleep 0.2\n!say up')
    assert (done.tools, done.steps[-1]["text_delta"]) == ([], "p\n")


def test_the_hooks_that_were_loaded_are_listed(agy):
    agy.hook("Stop", "true")
    [hook] = json.loads(agy.run("-p", "/hooks", "--output-format", "json").stdout)["command"]["data"]["hooks"]
    assert (hook["name"], [action["event"] for action in hook["actions"]]) == ("test", ["Stop"])


@pytest.mark.parametrize(
    ("script", "cause"),
    [
        ('[[rules]]\nwhen = "a"\nsteps = []', "no key is called 'rules'"),
        ('[rule]\nwhen = "a"\nsteps = []', "double brackets"),
        ('rule = [{when = "a", steps = []}, {when = "a", step = []}]', "rule 2: no key is called 'step'"),
        ('rule = [{when = "a", steps = "say hi"}]', "a list of strings"),
        ('rule = [{when = "a", steps = ["!say hi"]}]', "no step is called '!say'"),
        ('rule = [{when = "*.py", steps = []}]', "not a regular expression"),
        (r'rule = [{when = "\bfix", steps = []}]', "backspace"),
        ('rule = [{when = "costs $5", steps = []}]', "can match nothing"),
        ('rule = [{when = "2^8", steps = []}]', "can match nothing"),
    ],
)
def test_a_fault_in_a_script_is_named(tmp_path, script, cause):
    (path := tmp_path / "script.toml").write_text(script)
    with pytest.raises(ValueError, match=re.escape(cause)):
        load_rules(str(path))


def test_a_sound_script_loads_however_it_was_saved(tmp_path):
    patterns = [r"costs \$5", r"a[^b]$", r"(?m)^a$\n^b", r"[a$b]", r"a|^b", r"\bé", r"\s^a"]
    script = "".join(f"[[rule]]\r\nwhen = '{pattern}'\r\nsteps = ['say hi']\r\n" for pattern in patterns)
    (path := tmp_path / "script.toml").write_bytes(script.encode("utf-8-sig"))
    assert [rule.when.pattern for rule in load_rules(str(path))] == patterns


def test_a_status_line_is_added_once_it_is_asked_for_unless_the_script_has_its_own_way(agy):
    answers = {
        "!say Unasked.": "Unasked.\n",
        "End with STATUS: done": "You said: End with STATUS: done\nSTATUS: done\n",
        "!say First.\n!say Last.": "First.\nLast.\nSTATUS: done\n",
        "!say **STATUS:** blocked": "**STATUS:** blocked\n",
        "!say Silent.\n!no-status": "Silent.\n",
    }
    events = map(json.loads, agy.run(*STREAM, SKIP, stdin="".join(map(line, answers))).stdout.splitlines())
    results = [event["result"] for event in events if "result" in event]
    assert [result["response"] for result in results] == list(answers.values())
    resumed = agy.ask("!say Again.", "--conversation", results[0]["conversation_id"])
    assert resumed.result["response"] == "Again.\nSTATUS: done\n"
