"""The agy-shaped front, driven directly: real engine, scripted model."""

import json
import os
import shlex
import signal
import subprocess
import sys
from contextlib import contextmanager

from tests.engine import ScriptedModel, call, install, poll, run
from tests.harness import until

HOOK = """
import json, sys
payload = json.load(sys.stdin)
print(json.dumps(payload), file=open("seen", "a"))
call = payload.get("toolCall", {}) if payload["hookEventName"] == "PreToolUse" else {}
if call.get("name") == "manage_task":
    print(json.dumps({"decision": "deny", "reason": "wait to be woken"}))
elif call.get("args", {}).get("CommandLine") == "cat wrong":
    print(json.dumps({"decision": "allow", "overwrite": {"CommandLine": "cat note"}}))
"""


def write_hooks(folder):
    handler = {"command": shlex.join([sys.executable, "-I", "-S", "-c", HOOK])}
    group = [{"matcher": "*", "hooks": [handler]}]
    folder.mkdir(parents=True)
    events = {"PreToolUse": group, "PostToolUse": group, "Stop": [handler]}
    (folder / "hooks.json").write_text(json.dumps({"test": events}))


@contextmanager
def started(agy, root, prompt, *arguments):
    command = [agy, "--input-format", "stream-json", "--output-format", "stream-json", *arguments]
    env = {"HOME": str(root / "home"), "PATH": os.environ["PATH"]}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([*command, "--add-dir", root / "extra"], cwd=root, env=env, **pipes) as front:
        try:
            print(json.dumps({"event": "user", "message": {"content": prompt}}), file=front.stdin, flush=True)
            yield front
        finally:
            front.terminate()


def test_the_engine_works_obeys_hooks_is_interrupted_and_resumes(tmp_path):
    write_hooks(tmp_path / "extra/.agents")
    note = {
        "TargetFile": str(tmp_path / "note"),
        "CodeContent": "apple",
        "Overwrite": True,
        "Description": "A",
    }
    script = [
        call("write_to_file", **note),
        run("cat wrong"),
        run("sleep 60", 500),
        poll,
        "waiting",
        "resumed",
    ]
    with ScriptedModel(script) as model:
        agy = install(tmp_path / "a bin", model.url)
        with started(agy, tmp_path, "first prompt") as front:
            logs = lambda: (tmp_path / "home").rglob("transcript_full.jsonl")  # noqa: E731
            until(lambda: any('"content":"waiting' in log.read_text() for log in logs()), "the answer")
            front.send_signal(signal.SIGINT)
            lines = front.stdout.readlines()
            interrupted = json.loads(lines[-1])["result"]
            assert (front.wait(), interrupted["error"]) == (1, "interrupted")
        assert r"Command exited with code 0.\n\nCommand output:\napple" in "".join(lines)
        assert '"state":"ERROR","step_type":"tool","tool_name":"manage_task"' in "".join(lines)
        assert "denied by pre-tool hook: wait to be woken" in model.requests[-1].tool_results[-1]

        with started(agy, tmp_path, "second prompt", "--conversation", interrupted["conversation_id"]) as front:
            resumed = json.loads(front.communicate()[0].splitlines()[-1])["result"]
        assert (front.returncode, resumed["status"], resumed["response"]) == (0, "SUCCESS", "resumed\n")
        assert "first prompt" in model.requests[-1].text
        assert resumed["usage"]["total_tokens"] > interrupted["usage"]["total_tokens"] > 0

    seen = [json.loads(line) for line in (tmp_path / "extra/.agents/seen").read_text().splitlines()]
    ended = [payload["toolCall"]["name"] for payload in seen if payload["hookEventName"] == "PostToolUse"]
    assert ended[:2] == ["write_to_file", "run_command"]
    assert (seen[-1]["hookEventName"], seen[-1]["lastUserInput"]) == ("Stop", "second prompt")
