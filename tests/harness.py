"""A throwaway world in which tests drive the real agyctl, shim and daemon."""

import contextlib
import json
import os
import shlex
import shutil
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path

import pytest

from agyctl import Client
from agyd.core.native_client import hook_command
from agyd.system import os_api
from agyd.system.sockets import answers
from agyd.testing import stand_in
from agyd.testing.scratch import Scratch

PATIENCE = 30
QUICK = {"workers": {"start_gap": 0}}
# A dollar for a million tokens. With it, no daemon spends half a second on loading the list of prices.
PRICES = {"gemini-stand-in": {"input": 1, "output": 1}}

# Runs the commands that it is sent, so that they have a long-lived ancestor of their own.
_SESSION = """
import json, subprocess, sys
for line in sys.stdin:
    argv, stdin = json.loads(line)
    done = subprocess.run(argv, input=stdin, capture_output=True, text=True)
    print(json.dumps([done.returncode, done.stdout, done.stderr]), flush=True)
"""


def until(condition, what="the condition", patience=PATIENCE):
    """For what no request can wait on. Returns the condition's first true value."""
    deadline = time.monotonic() + patience
    while not (value := condition()):
        assert time.monotonic() < deadline, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


def files_holding(folder, text):
    """Return the files below the folder that hold the text. One that a daemon removes meanwhile is passed over."""
    found = []
    for path in filter(Path.is_file, folder.rglob("*")):
        with contextlib.suppress(FileNotFoundError):
            if text.encode() in path.read_bytes():
                found.append(path)
    return found


def free_port():
    """Return a port for a server to listen on. For a minute, the system gives that port to nobody else.

    A connection that has just ended holds it, which stops only those who do not ask for it by number.
    """
    with socket.create_server(("127.0.0.1", 0)) as listener, socket.create_connection(listener.getsockname()):
        listener.accept()[0].close()
        return listener.getsockname()[1]


def captures():
    if not (folder := os.environ.get("AGYD_CAPTURES")):
        pytest.skip("AGYD_CAPTURES is not set")
    return Path(folder)


class Runs:
    """The helpers that a world and a session in it share. Each has its own `run`."""

    def ctl(self, *args, code=0, **how):
        """Run agyctl, and check its exit code unless `code` is None."""
        done = self.run(["agyctl", *map(str, args)], **how)
        assert "Traceback" not in done.stderr, done.stderr
        assert code is None or done.returncode == code, (done.returncode, done.stdout, done.stderr)
        return done

    def out(self, *args, **how):
        return self.ctl(*args, **how).stdout.removesuffix("\n")

    def json(self, *args, **how):
        return json.loads(self.out(*args, "--json", **how))

    def refused(self, *args, code=1, **how):
        """The one line that agyctl gives for refusing."""
        done = self.ctl(*args, code=code, **how)
        assert done.stdout == "" and done.stderr.count("\n") == 1, (done.stdout, done.stderr)
        return done.stderr

    def hook(self, event, payload, redirect="", **how):
        """Run the installed hook command as agy does. Returns its decoded answer, or None for silence."""
        stdin = payload if isinstance(payload, str) else json.dumps(payload)
        done = self.run(["sh", "-c", f"{redirect} {hook_command(event)}"], input=stdin, **how)
        assert (done.returncode, done.stderr) == (0, "")
        return json.loads(done.stdout) if done.stdout else None


class World(Runs):
    def __init__(self, scratch: Scratch):
        self.scratch = scratch
        self.top, self.home, self.project = scratch.root, scratch.home, scratch.project
        # A test's own files go here. Workers and gates are confined, and may also write this folder.
        self.root = self.top / "files"
        self.root.mkdir(exist_ok=True)
        self.env, self.paths = scratch.env, scratch.paths
        self._open = contextlib.ExitStack()
        self.configure()

    def close(self):
        self._open.close()

    def configure(self, **tables):
        """Settings for the next daemon, such as `workers={"idle_timeout": 0}`."""
        import tomlkit

        merged = {**tables, "workers": {**QUICK["workers"], "write": [str(self.root)], **tables.get("workers", {})}}
        self.scratch.configure(tomlkit.dumps({"prices": PRICES, "stay_awake": False, **merged}))

    def run(self, argv, env=None, input="", **how):
        how = {"cwd": self.project, "text": isinstance(input, str), "timeout": 2 * PATIENCE, **how}
        done = subprocess.run(argv, env={**self.env, **(env or {})}, input=input, capture_output=True, **how)
        if not how["text"]:
            done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
        return done

    def spawn(self, argv, env=None, **how):
        """A process in the background, which is killed with the world at the latest."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
        how = {"cwd": self.project, "text": True, **pipes, **how}
        process = self._open.enter_context(subprocess.Popen(argv, env={**self.env, **(env or {})}, **how))
        self._open.callback(process.kill)
        return process

    def start(self, *args, **how):
        """agyctl in the background. It hears SIGINT even where pytest ignores that, as in a shell's background job."""
        if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
            signal.signal(signal.SIGINT, lambda *_: None)  # A child inherits an ignored signal, but not a handler.
        return self.spawn(["agyctl", *map(str, args)], **how)

    def start_changed_daemon(self, changes):
        """Start a daemon after running this code in it. The code can use `time`, and `files` for the test's folder."""
        before = f"import pathlib, time\nfiles = pathlib.Path({str(self.root)!r})"
        daemon = self.spawn([sys.executable, "-c", f"{before}\n{changes}\nfrom agyd.__main__ import main\nmain()"])
        assert "is listening" in daemon.stderr.readline()

    def client(self, **env):
        return self._open.enter_context(Client({**self.env, **env}, self.project))

    def session(self, name=None, **env):
        """A live session of its own, which has listened if it is given a name."""
        session = Session(self.spawn([sys.executable, "-c", _SESSION], env, stdin=subprocess.PIPE))
        if name:
            session.ctl("listen", "--name", name)
        return session

    def launch(self, name="w", *flags, **how):
        return self.ctl("launch", name, self.project, *flags, **how)

    def peer(self, name):
        return next((peer for peer in self.json("list")["peers"] if peer["name"] == name), None)

    def waiter(self, name, *flags, **how):
        """A `wait` that is known to be blocked."""
        process = self.start("wait", "--name", name, *flags, **how)
        until(lambda: self.peer(name)["status"] == "waiting", f"{name} to wait")
        return process

    def agy_records(self, kind):
        return stand_in.records(self.home, kind)

    def prompts(self):
        return [stand_in.without_rule(record["text"]) for record in self.agy_records("prompt")]

    def gate(self, name="gate"):
        return Gate(self, self.root / name)

    def payload(self, conversation=None, **fields):
        """A hook payload of an interactive CLI session."""
        conversation = conversation or str(uuid.uuid4())
        brain = self.home / ".gemini/antigravity-cli/brain" / conversation
        return {
            "conversationId": conversation,
            "workspacePaths": [str(self.project)],
            "artifactDirectoryPath": str(brain),
            "transcriptPath": str(brain / ".system_generated/logs/transcript_full.jsonl"),
            "lastUserInput": "go",
            **fields,
        }

    @property
    def daemon_pid(self):
        return os_api.lock_holder(self.paths.lock)

    def kill_daemon(self):
        kill(self.daemon_pid)
        # A child that it was just starting has a copy of its socket for a moment, and a hook would take that for it.
        until(lambda: self.daemon_pid or not answers(self.paths.socket), "the daemon's socket to close")

    def kill_everything(self):
        """As a power cut does. Parents go first, so that none lives to see its child end."""
        while alive := sorted(self.scratch.processes(), key=lambda each: each.ticks):
            for each in alive:
                with contextlib.suppress(ProcessLookupError):
                    kill(each.pid)

    def git(self, *args, cwd=None):
        done = self.run(["git", "-c", "user.name=t", "-c", "user.email=t@example.com", *args], cwd=cwd or self.project)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def wrap_git(self, first):
        """Return variables with which git runs this line of shell before it does its work."""
        (git := self.top / "bin/wrapped/git").parent.mkdir(exist_ok=True)
        git.write_text(f'#!/bin/sh\n{first}\nexec {shutil.which("git")} "$@"\n')
        git.chmod(0o755)
        return {"PATH": f"{git.parent}:{self.env['PATH']}"}

    def make_repository(self):
        (self.project / "tracked.txt").write_text("one\n")
        self.git("init", "-q", "-b", "main")
        self.git("add", ".")
        self.git("commit", "-qm", "Start")


class Session(Runs):
    def __init__(self, process):
        self.process = process

    def run(self, argv, input=""):
        self.process.stdin.write(json.dumps([argv, input]) + "\n")
        self.process.stdin.flush()
        return subprocess.CompletedProcess(argv, *json.loads(self.process.stdout.readline()))

    def kill(self):
        self.process.kill()
        self.process.wait()


class Gate:
    """Holds a stand-in's turn in the middle of a model call until it is opened."""

    def __init__(self, world, path):
        self._world, self._path = world, path
        self.step = f"!until {path}"

    def reached(self):
        calls = lambda: self._world.agy_records("model_call")  # noqa: E731
        return until(lambda: [call for call in calls() if str(self._path) in str(call["step"])], "the gate")[-1]

    def open(self):
        self._path.touch()


def escapee(world):
    """A step that leaves a process in a session of its own, and a way to learn its pid."""
    path = world.root / "escapee"
    script = "import os, time; os.fork() and os._exit(0); os.setsid(); print(os.getpid(), flush=True); time.sleep(600)"
    step = f"!run {shlex.join([sys.executable, '-I', '-S', '-c', script])} >{path} 2>/dev/null"
    return step, lambda: int(until(lambda: path.exists() and path.read_text()))


def kill(pid):
    os.kill(pid, signal.SIGKILL)
    assert os_api.wait_for_exit(pid, PATIENCE)


def finish(process):
    """The exit code, stdout and stderr of a process that is expected to end."""
    out, err = process.communicate(timeout=PATIENCE)
    return process.returncode, out, err
