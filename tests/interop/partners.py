"""The other side of the bridge: the real agent-peer, and strict stand-ins for Claude Code and Codex."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

from agyd.system import PORTABLE
from tests.harness import Runs, until

_CODEX = """#!{python} -IS
import json, os, sys
_, verb, thread_flag, thread, message_flag, message = sys.argv
assert (verb, thread_flag, message_flag) == ("queue", "--thread", "--message")
if os.path.exists("{queue}.broken"):
    sys.exit("no such thread")
with open("{queue}", "a") as queue:
    print(json.dumps([thread, message]), file=queue)
"""


def json_lines(path):
    return [json.loads(line) for line in path.read_text().split("\n")[:-1]] if path.exists() else []


def records(world):
    """The records in agent-peer's folder, by name."""
    found = {}
    for path in world.home.glob(".agent-peer/sessions/*.json"):
        try:
            record = json.loads(path.read_text())
        except (FileNotFoundError, ValueError):
            continue
        found[record.get("name")] = {**record, "path": path}
    return found


def peer_cli(runs, *args, code=0):
    done = runs.run(["agent-peer", *map(str, args)])
    assert done.returncode == code, (done.stdout, done.stderr)
    return done.stdout


def use_agent_peer(world):
    """Until it has handled mail, agyd copies nothing for it."""
    peer_cli(world, "inbox", "--name", "anyone")


def peer_listener(world, name):
    process = world.spawn(["agent-peer", "listen", "--name", name])
    until(lambda: any(each.get("pid") == process.pid for each in records(world).values()), f"{name} to listen")
    return process


def peer_inbox(world, name):
    return json_lines(world.home / f".agent-peer/inboxes/{name}.jsonl")


def install_codex(world):
    """Returns the file that it queues in, and a PATH that finds it."""
    program, queue = world.top / "bin/codex", world.root / "codex-queue"
    program.write_text(_CODEX.format(python=sys.executable, queue=queue))
    program.chmod(0o700)
    return queue, f"{program.parent}:{world.env['PATH']}"


def codex_listener(world, name, thread, path):
    """agent-peer's listener below a process called codex, which stays. Returns the listener's pid."""
    if PORTABLE:
        pytest.skip("macOS shows neither a link's name nor a shell's environment")
    (harness := world.root / "codex").symlink_to("/bin/sh")
    script = 'agent-peer listen --name "$0"; read -r _'
    world.spawn([harness, "-c", script, name], {"PATH": path, "CODEX_THREAD_ID": thread}, stdin=subprocess.PIPE)
    return until(lambda: records(world).get(name), f"{name} to listen")["pid"]


class Claude(Runs):
    """Drives the stand-in in claude_stand_in.py."""

    def __init__(self, world, name, *, holds=False, sockets=None):
        self._inbox = world.root / f"claude-{len(list(world.root.glob('claude-*')))}"
        self._inbox.touch()
        folder = sockets or world.env["AGENT_PEER_SOCKET_DIR"]
        program = [sys.executable, "-I", "-S", Path(__file__).with_name("claude_stand_in.py")]
        self.process = world.spawn(
            [*program, name, folder, self._inbox, "hold" if holds else ""], stdin=subprocess.PIPE
        )
        self.ask("peers")

    def ask(self, *order):
        self.process.stdin.write(json.dumps(order) + "\n")
        self.process.stdin.flush()
        answer = self.process.stdout.readline()
        assert answer, self.process.stderr.read()
        return json.loads(answer)

    def run(self, argv, input=""):
        return subprocess.CompletedProcess(argv, *self.ask("run", argv))

    def received(self, count=1):
        found = until(lambda: len(lines := json_lines(self._inbox)) >= count and lines, "Claude to get mail")
        assert not [each for each in found if "violation" in each], found
        return found
