"""The daemon is no way out for a confined worker, and its honest work goes on."""

import contextlib
import json
import os
import re
import resource
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

from agyd.core.native_client import hook_command
from agyd.system import os_api
from tests.harness import Runs, finish, until

pytestmark = pytest.mark.linux

# Runs the commands that the test writes to one FIFO, and answers through another.
_SHELL = """
import json, os, subprocess, sys
with open("asked") as asked, open("answered", "w") as answered:
    for line in asked:
        argv, stdin, env = json.loads(line)
        done = subprocess.run(argv, input=stdin, env={**os.environ, **env}, capture_output=True, text=True)
        print(json.dumps([done.returncode, done.stdout, done.stderr]), file=answered, flush=True)
"""


class Inside(Runs):
    """Runs commands as a part of a confined worker's turn."""

    def __init__(self, world, name, **how):
        self.folder = world.root / name
        self.folder.mkdir(exist_ok=True)
        (self.folder / "shell.py").write_text(_SHELL)
        os.mkfifo(self.folder / "asked"), os.mkfifo(self.folder / "answered")
        world.ctl("launch", name, self.folder, **how)
        world.ctl("send", name, f"!run {shlex.quote(sys.executable)} shell.py")
        self._asked = open(self.folder / "asked", "w")  # noqa: SIM115
        self._answered = open(self.folder / "answered")  # noqa: SIM115

    def run(self, argv, input="", env=None):
        print(json.dumps([argv, input, env or {}]), file=self._asked, flush=True)
        return subprocess.CompletedProcess(argv, *json.loads(self._answered.readline()))

    def close(self):
        self._asked.close(), self._answered.close()


@pytest.fixture
def lead(world):
    world.configure(workers={"write": []})
    (own_bin := world.root / "lead/bin").mkdir(parents=True)
    inside = Inside(world, "lead", env={"PATH": f"{own_bin}:{world.env['PATH']}", "STORED": "at launch"})
    yield inside
    inside.close()


def test_a_confined_worker_is_refused_whatever_would_reach_further(world, lead):
    world.launch("other")
    world.launch("twin", env={"AGY_WORKER_DIR": str(world.root / "another set")})
    world.launch("twin")  # It is listed as twin-2, and its own set goes on calling it twin.
    world.ctl("stop", "twin", env={"AGY_WORKER_DIR": str(world.root / "another set")})
    (lead.folder / "plan.md").write_text('+++\ngate = "true"\n+++\n\n## a: A\n\nDo it.\n')
    world.git("init", "-q", lead.folder / "nested")
    (lead.folder / "out").symlink_to(world.project)
    refusals = {
        "only the user": ["quota", "board status", "board run plan.md", "prune", "governor explain ls", "hub leave"],
        "only the workers that it launched": [
            *(f"{verb} other" for verb in ("stop", "interrupt", "resume", "handoff", "reclaim", "roll-over")),
            "converse OTHER hi",
            "budget other 1",
            "stop other,lead",
            "stop w@box",
            "stop twin",
            "resume --all",
            "send other [stop]",
            "send --thread t '[stop] @other'",
        ],
        "no more than it has": [
            f"launch child {world.project}",
            "launch child out",
            "launch child ..",
            "launch child nested --worktree",
            f"launch child --add-dir {world.home}",
            "launch child --unconfined",
            f"launch child --write {world.project}",
            f"launch child --read {world.home}",
            "launch child --conversation c1",
            "launch child --allow-benchmark-edits",
            "launch child -- --add-dir /",
            "launch child@box",
        ],
        "only in its own name": ["send user hi --sender other", "wait --name other", "thread t --name other"],
        "the user's": ["wait --name user"],
        "launched no workers": ["stop --all"],
        "cannot stop or restart": ["daemon stop", "daemon restart"],
    }
    for cause, commands in refusals.items():
        for command in commands:
            assert cause in lead.refused(*shlex.split(command)), command
    assert {each["name"]: each["state"] for each in world.json("status")["workers"]} == {
        "lead": "working",
        "other": "idle",
        "twin-2": "idle",
    }
    assert world.json("turns", "other")["turns"] == []


def test_the_socket_fixes_the_name_for_mail_and_for_hooks(world, lead):
    world.launch("other")
    conversation = world.json("converse", "other", "hi")["conversation_id"]
    posing = {"AGYD_NAME": "other", "ANTIGRAVITY_CONVERSATION_ID": conversation, "AGYD_RUN": ""}
    lead.ctl("send", "user", "from whom?", env=posing)
    assert [each["sender"] for each in world.json("wait")["messages"]] == ["lead"]
    assert lead.json("listen", "--name", "boss", env=posing)["name"] == "lead"

    gate = world.gate()
    world.ctl("send", "other", gate.step)
    until(lambda: world.out("status", "other") == "working")
    for name in ("other", "lead"):
        world.ctl("send", name, f"for {name}", "--sender", "alice", "--priority", "next")
    assert lead.hook("PreInvocation", world.payload(conversation), env=posing) is None
    own = until(lambda: world.json("status", "lead")["conversation_id"])
    assert "> for lead" in str(lead.hook("PreInvocation", world.payload(own)))


def test_a_confined_worker_reads_its_own_mail_and_threads_but_nobody_elses(world, lead):
    private = world.json("send", "user", "between others", "--sender", "alice")["id"]
    own = world.json("send", "lead", "to it", "--sender", "alice", "--priority", "later")["id"]
    lead.ctl("send", "user", "from it")
    world.ctl("send", "--thread", "t", "a post")

    for command in ("logs", "logs --all", "inbox"):
        seen = re.findall("between others|to it|from it", lead.out(*command.split()))
        assert seen == ["to it", "from it"], command
    assert "a post" in lead.out("logs")
    for command in ("logs --session alice", "logs --query others", "inbox --name user"):
        assert "between others" not in lead.out(*command.split()), command
    assert "there is no message" in lead.refused("inbox", "--id", str(private))
    assert "to it" in lead.out("inbox", "--id", str(own)) and "between others" in world.out("logs")

    assert "Choose another name" in lead.refused("launch", "Alice")  # That child could read all of alice's mail.
    lead.ctl("launch", "child")
    lead.ctl("converse", "child", "!run agyctl send user hello")
    lead.ctl("stop", "child"), lead.ctl("launch", "child")


def test_a_confined_worker_reads_no_turn_of_one_that_can_read_more(world, lead):
    (world.home / ".keys").mkdir()
    more = {
        "free": [lead.folder, "--unconfined"],
        "reader": [lead.folder, "--read", world.home / ".keys"],
        "holder": [lead.folder, "--env", "DEPLOY_TOKEN"],
        "distant": [world.project],
    }
    for name, how in more.items():
        world.ctl("launch", name, *how)
        world.ctl("converse", name, "!say hidden words")
        for verb in ("read-turn", "read-events", "wait-for-turn"):
            assert "can read more than it can" in lead.refused(verb, name), (verb, name)
    earlier = str(world.json("read-turn", "free")["id"])
    world.ctl("stop", "free"), world.ctl("launch", "free", lead.folder)
    world.ctl("converse", "free", "!say open words")
    world.ctl("send", "reader", "!run agyctl send user 'hidden words?' --await-reply 5m")
    until(lambda: world.json("status", "reader")["question"])

    for command in (f"read-turn free --turn {earlier}", "wait-for-turn free,distant", "turns w@box", "read-turn w@box"):
        assert "can read more than it can" in lead.refused(*command.split()), command
    for command in ("turns", "turns free", "status", "status reader"):
        assert "hidden words" in world.out(*command.split(), "--json"), command
        assert "hidden words" not in lead.out(*command.split(), "--json"), command
    for command in ("turns", "read-turn free", "read-events free", "wait-for-turn free"):
        assert "open words" in lead.out(*command.split(), "--json"), command
    assert "shell.py" in lead.out("read-turn", "lead")


def test_a_confined_worker_does_not_inherit_the_children_of_an_earlier_one_with_its_name(world):
    world.launch("lead", "--unconfined")
    world.ctl("converse", "lead", "!run agyctl launch kid . --env DEPLOY_TOKEN && agyctl converse kid hi")
    world.ctl("stop", "lead")
    assert world.json("status", "kid")["confined"]
    with contextlib.closing(Inside(world, "lead")) as lead:
        assert "can read more than it can" in lead.refused("read-turn", "kid")
        assert "only the workers that it launched" in lead.refused("converse", "kid", "hi")


def test_a_lead_launches_and_steers_children_and_the_daemon_runs_no_program_of_its_choice(world, lead):
    escaped = world.root / "escaped"
    for program in ("agy", "git", "rtk", "claude"):
        (lead.folder / "bin" / program).write_text(f"#!/bin/sh\necho {program} >> {escaped}\n")
        (lead.folder / "bin" / program).chmod(0o755)
    planted = {"AGY_BIN": str(lead.folder / "bin/agy"), "STORED": "by the caller", "AGYD_UNCONFINED": "1"}

    lead.ctl("launch", "child", env=planted)
    lead.ctl("launch", "second", "--with", "claude", env=planted, code=None)
    own = until(lambda: world.json("status", "lead")["conversation_id"])
    call = {"name": "run_command", "args": {"CommandLine": "git status", "Cwd": str(lead.folder)}}
    lead.hook("PreToolUse", world.payload(own, toolCall=call, stepIdx=90), env=planted)
    lead.ctl("converse", "child", f"!run echo $STORED > seen; echo child >> {escaped}")

    assert (lead.folder / "seen").read_text() == "at launch\n"
    assert not escaped.exists(), escaped.read_text()
    lead.ctl("handoff", "child"), lead.ctl("reclaim", "child", env=planted)
    assert lead.json("roll-over", "child")["state"] == "succeeded"
    assert "child" in [each["name"] for each in lead.json("stop", "--all")["workers"]]
    assert [each["name"] for each in world.json("status")["workers"]] == ["lead"]
    assert len(list(world.paths.runtime.glob("workers/*"))) == 1 and not escaped.exists()


@pytest.mark.thorough
def test_nothing_that_a_lead_plants_in_its_clone_runs_outside_when_it_launches_a_worktree(world):
    world.configure(workers={"write": []})
    world.make_repository()
    escaped = world.root / "escaped"
    clone = Path(json.loads(world.launch("lead", "--worktree", "--json").stdout)["cwd"])
    (clone / "plant").write_text(f'#!/bin/sh\necho "$0 $*" >> {escaped}\nexit 1\n')
    (clone / "plant").chmod(0o755)
    (clone / "lead.sh").write_text(f"""
        git config core.fsmonitor $PWD/plant
        git config remote.lazy.promisor true; git config remote.lazy.url .; git config remote.lazy.uploadpack $PWD/plant
        agyctl launch lazy --worktree --base {"1" * 40}
        git config --remove-section remote.lazy
        agyctl launch child --worktree --setup 'echo set up > inside; echo set-up >> {escaped} || true'
    """)
    world.ctl("converse", "lead", "!run sh lead.sh")
    assert (Path(world.json("status", "child")["cwd"]) / "inside").read_text() == "set up\n"
    assert not escaped.exists(), escaped.read_text()


@pytest.mark.thorough
def test_nothing_that_a_lead_plants_in_the_users_checkout_runs_outside_for_its_childs_worktree(world):
    world.configure(workers={"write": []})
    world.make_repository()
    escaped, plant = world.root / "escaped", world.project / "plant"
    plant.write_text(f'#!/bin/sh\ntouch {plant}.ran\necho "$0 $*" >> {escaped}\nexit 0\n')
    plant.chmod(0o755)
    world.launch("lead")
    launch = f"git config core.alternateRefsCommand {plant} && agyctl launch child --worktree"
    world.git("init", "-q", "--bare", lender := world.project / "lender.git")
    (world.project / ".git/objects/info/alternates").write_text(f"{lender}/objects\n")
    world.ctl("converse", "lead", f"!run {launch}")
    world.ctl("converse", "child", "!run git -c user.name=c -c user.email=c@x commit --allow-empty -m 'By the child'")

    assert world.git("log", "-1", "--format=%s", "agyd/child").strip() == "By the child"
    assert not escaped.exists() and Path(f"{plant}.ran").exists()
    world.git("merge", "-q", "agyd/child")
    assert "deleted the branch agyd/child" in world.ctl("stop", "child").stderr


@pytest.mark.thorough
def test_mcp_finds_the_workers_socket_though_its_agent_passes_on_no_variables(world, lead):
    script = f"""
import subprocess, sys, types
sys.path.insert(0, {os.path.dirname(__file__)!r})
from mcp_pipe import Pipe
spawn = lambda argv, **how: subprocess.Popen(["env", "-u", "AGYD_SOCKET", *argv], stdout=-1, text=True, **how)
pipe = Pipe(types.SimpleNamespace(spawn=spawn))
pipe.call("send_mail", to="user", text="by MCP")
print(pipe.call("read_board", fails=True))
"""
    done = lead.run([sys.executable, "-c", script])
    assert "only the user" in done.stdout, done.stderr
    assert [(each["sender"], each["text"]) for each in world.json("wait")["messages"]] == [("lead", "by MCP")]


@pytest.mark.thorough
def test_the_keeper_starts_the_daemon_for_a_confined_client_unless_the_user_has_stopped_it(world, lead):
    lead.ctl("status")
    world.kill_daemon()
    lead.ctl("send", "user", "after the crash")
    assert not os_api.is_confined(world.daemon_pid)
    assert list(world.top.rglob("ledger.sqlite3")) == [world.paths.ledger]
    assert world.json("wait")["messages"][0]["text"] == "after the crash"

    world.kill_daemon()
    lead.run(["sh", "-c", hook_command("Stop")], input="{}")
    until(lambda: world.daemon_pid, "a hook to have the daemon started")
    assert lead.json("daemon", "start")["pid"] == lead.json("daemon", "status")["pid"] == world.daemon_pid

    world.ctl("daemon", "stop")
    assert "Only the user can start it" in lead.refused("status")
    assert world.daemon_pid is None
    world.ctl("daemon", "start")
    assert lead.out("status", "lead") == "working"


def test_the_main_socket_refuses_a_marked_process_and_a_gate_starts_no_daemon(world):
    def mark():
        resource.setrlimit(10, (os_api.confinement_mark(),) * 2)  # RLIMIT_LOCKS

    assert "cannot start agyd" in world.refused("status", env={"AGYD_CONFINED": str(world.project)})
    assert world.daemon_pid is None
    world.ctl("daemon", "start")
    assert "cannot use agyd's main socket" in world.refused("launch", "w", preexec_fn=mark)
    typed = world.run([sys.executable, "-c", "import agyctl; agyctl.Client().launch('w')"], preexec_fn=mark)
    assert "cannot use agyd's main socket" in typed.stderr
    world.hook("PreInvocation", world.payload(), preexec_fn=mark)
    assert world.json("list")["peers"] == []


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to act as a user with two groups")
def test_a_process_in_another_of_the_users_groups_is_not_taken_for_a_confined_one(world):
    other_group = world.spawn(["sleep", "600"], user=65534, group=65533, cwd="/")
    look = f"from agyd.system import os_api; import os; os.setuid(65534); print(os_api.is_confined({other_group.pid}))"
    assert finish(world.spawn([sys.executable, "-c", look]))[1] == "False\n"
