"""Whatever is wrong with agyd, the installed hook command prints nothing and exits 0.

`World.hook` checks the exit code and stderr. The call that is used would be denied if all were well.
"""

import json
import os
import shlex
import signal
import subprocess
import sys

import pytest

from agyd.core.native_client import hook_command, native
from agyd.core.paths import shipped
from tests.e2e.governed import Agent
from tests.harness import until

SHIM = shipped("hooks") / "shim.py"
SILENCE = (0, "", "")

pytestmark = pytest.mark.each_client


@pytest.fixture
def sleep(world):
    world.configure(governor={"rules": {"sleep": "on"}})
    call = {"name": "run_command", "args": {"CommandLine": "sleep 60"}}
    return json.dumps(world.payload(toolCall=call))


def answer_of(world, command, stdin):
    done = world.run(["sh", "-c", command], input=stdin)
    return done.returncode, done.stdout, done.stderr


def test_a_hook_that_finds_no_daemon_passes_and_starts_one_for_the_next(world, sleep):
    for _ in ("never started", "killed"):
        assert world.hook("PreToolUse", sleep) is None
        until(lambda: world.daemon_pid, "the daemon to start")
        world.ctl("daemon", "start")
        assert world.hook("PreToolUse", sleep)["decision"] == "deny"
        world.kill_daemon()


@pytest.mark.thorough
def test_a_hook_does_not_undo_daemon_stop(world, sleep):
    world.ctl("daemon", "start")
    world.ctl("daemon", "stop")
    assert world.hook("PreToolUse", sleep) is None
    until(lambda: not world.scratch.processes(), "no process to be left")
    world.ctl("daemon", "start")
    assert world.hook("PreToolUse", sleep)["decision"] == "deny"


def test_a_frozen_daemon_is_given_up_on(world, sleep):
    world.ctl("daemon", "start")
    os.kill(pid := world.daemon_pid, signal.SIGSTOP)
    try:
        assert world.hook("PreToolUse", sleep, timeout=10) is None
    finally:
        os.kill(pid, signal.SIGCONT)
    assert world.hook("PreToolUse", sleep)["decision"] == "deny"


def test_a_daemon_of_another_protocol_version_is_passed_over(world, sleep):
    newer = "from agyd.protocol import frames; frames.VERSION += 1; from agyd.__main__ import main; main()"
    assert "is listening" in world.spawn([sys.executable, "-c", newer]).stderr.readline()
    assert world.hook("PreToolUse", sleep) is None


@pytest.mark.parametrize("removed", [sys.executable, str(SHIM)], ids=["interpreter", "package"])
def test_an_uninstalled_agyd_blocks_nothing(world, sleep, removed):
    def without(*paths):
        command = hook_command("PreToolUse")
        for path in filter(None, paths):
            command = command.replace(shlex.quote(path), str(world.root / "gone"))
        return answer_of(world, command, sleep)

    world.ctl("daemon", "start")
    assert without(removed, native()) == SILENCE
    assert "deny" in without(native())[1]  # As after an upgrade on a machine that has lost its compiler.


@pytest.mark.thorough
def test_garbage_on_stdin_passes_and_harms_nothing(world, sleep):
    world.ctl("daemon", "start")
    pid = world.daemon_pid
    odd_fields = [
        {"conversationId": 7},
        {"conversationId": "../\0\n", "toolCall": {"name": "manage_task", "args": {"TaskId": []}}},
        {"toolCall": {"name": "run_command", "args": "sleep 60"}},
        {"toolCall": {"name": "write_file", "args": {"Path": "a\0b"}}},
        {"toolCall": {"name": "read_file", "args": {"Path": "a\0b", "StartLine": "1e999"}}},
        {"toolCall": {"name": "x"}, "stepIdx": 10**30, "cwd": "\0", "transcriptPath": "/\0"},
        {"artifactDirectoryPath": "/\0", "workspacePaths": ["\0"], "fullyIdle": False},
    ]
    garbage = [b"", b"{}", b"null", b"\xff\xfe\0", b"[" * 100_000, sleep[:-9].encode(), b" " * 20_000_000 + b"{}"]
    for stdin in [*garbage, *(json.dumps(world.payload() | fields).encode() for fields in odd_fields)]:
        for event in ("PreToolUse", "PostToolUse", "PreInvocation", "Stop"):
            assert answer_of(world, hook_command(event), stdin) == SILENCE
    assert world.hook("NewEvent", sleep) is None
    assert (Agent(world).run("sleep 60")["decision"], world.daemon_pid) == ("deny", pid)


def test_stdin_that_never_ends_is_given_up_on_and_a_daemon_is_started_all_the_same(world):
    assert world.spawn(["sh", "-c", hook_command("PreToolUse")], stdin=subprocess.PIPE).wait(10) == 0
    until(lambda: world.daemon_pid, "the daemon to start")
