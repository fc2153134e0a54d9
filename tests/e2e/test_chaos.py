"""Senders, threads, workers and hooks at work while processes are killed and frozen, the disk fills and folders vanish.

`AGYD_CHAOS=long pytest -s tests/e2e/test_chaos.py` runs the long form. AGYD_CHAOS_SEED picks another seed,
which fixes the choices though not their timing.
"""

import contextlib
import itertools
import json
import os
import random
import re
import resource
import shutil
import signal
import sqlite3
import threading
import time
from collections import Counter, defaultdict
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from agyctl import Logs
from agyd.core.thin import hook_command
from agyd.protocol.errors import StorageError
from agyd.system import PORTABLE, kernel
from tests.harness import until

MESSAGES, FAULTS = (10_000, 320) if os.environ.get("AGYD_CHAOS") == "long" else (300, 16)
VICTIMS = {
    "daemon": "--detached",
    "keeper": "workers.keeper",
    "holder": "holder",
    "client": r"agyctl(-python)? (--take-over|send|wait|thread)",
}
FOLDERS = {"runtime": "run/agyd", "sockets": "socks", "worker": "home/.local/state/agyd/workers/*"}
HARMED = ("lost", "start_failed")
LABEL = re.compile(r"\b(s\d)-(\d+)\b")


class Faults:
    """Each raises IndexError or ProcessLookupError if it finds nothing to harm."""

    def __init__(self, world, random):
        self.world = world
        self.random = random

    def rounds(self):
        """Every kind once in each round, and every kill twice."""
        faults = [(harm, victim) for harm in (self.kill, self.kill, self.freeze) for victim in VICTIMS]
        faults += [(self.delete, folder) for folder in FOLDERS] + [(self.fill_disk, "daemon")] * (not PORTABLE)
        while True:
            yield from self.random.sample(faults, len(faults))

    def choose(self, victim):
        pids = [each.pid for each in self.world.scratch.processes()]
        return self.random.choice([pid for pid in pids if re.search(VICTIMS[victim], " ".join(kernel.arguments(pid)))])

    def kill(self, victim):
        os.kill(self.choose(victim), signal.SIGKILL)

    def freeze(self, victim):
        os.kill(pid := self.choose(victim), signal.SIGSTOP)
        time.sleep(self.random.uniform(0.1, 2))  # A hook gives up after 1.5 s.
        os.kill(pid, signal.SIGCONT)

    def delete(self, folder):
        shutil.rmtree(self.random.choice(list(self.world.root.glob(FOLDERS[folder]))), ignore_errors=True)

    def fill_disk(self, victim):
        """A limit on file size stands in for the disk, since any user can set one."""
        resource.prlimit(pid := self.choose(victim), resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
        time.sleep(self.random.uniform(0.2, 1))
        lift_limit(pid)
        for heir in self.world.scratch.processes():
            lift_limit(heir.pid)


def lift_limit(pid):
    with contextlib.suppress(ProcessLookupError):
        resource.prlimit(pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)


class Chaos:
    def __init__(self, world):
        self.world = world
        self.random = random.Random(int(os.environ.get("AGYD_CHAOS_SEED", "1")))
        self.over = threading.Event()
        self.accepted = defaultdict(list)  # By sender.
        self.refused = 0
        self.received = []
        self.turns = {}
        self.faults = Counter()

    def numbers(self):
        """Paced by the faults, so that these land all through the traffic."""
        for number in itertools.count():
            self.over.wait(0.002 if number * 4 * FAULTS < MESSAGES * (self.faults.total() + 1) else 0.05)
            if self.over.is_set():
                return
            yield number

    def send(self, sender, to):
        agyd = self.world.client()
        for number in self.numbers():
            text = f"{sender}-{number}"
            try:
                agyd.post("room", text, sender) if to == "room" else agyd.send(to, text, sender)
            except StorageError:
                self.refused += 1
            else:
                self.accepted[sender].append(number)

    def send_by_command(self):
        for number in self.numbers():
            if self.world.ctl("send", "reader", f"s9-{number}", "--sender", "s9", code=None).returncode == 0:
                self.accepted["s9"].append(number)

    def read(self, *argv):
        """Whatever a command has printed has been handed over, even if it was then killed."""
        done = self.world.ctl(*argv, "--timeout", 0.2, "--json", code=None)
        self.received += LABEL.findall(done.stdout)
        return done.returncode == 0

    def hook(self):
        payload = json.dumps(self.world.payload("hooked"))
        answer = self.agent.run(["sh", "-c", hook_command("PreInvocation")], payload)
        assert answer.returncode == 0
        self.received += LABEL.findall(answer.stdout)
        return bool(answer.stdout)

    def readers(self):
        return (
            lambda: self.read("wait", "--name", "reader"),
            lambda: self.read("thread", "room", "--name", "member"),
            self.hook,
        )

    def repeat(self, step):
        while not self.over.wait(0.02):
            step()

    def prompt(self, worker):
        agyd = self.world.client()
        for number in itertools.takewhile(lambda _: not self.over.wait(0.1), itertools.count()):
            label = f"{worker}{number}"
            with contextlib.suppress(StorageError):
                self.turns[label] = agyd.converse(worker, f"!run echo {label} >> {self.world.project}/ran", 60)

    def share_sent(self):
        return sum(map(len, list(self.accepted.values()))) / MESSAGES

    def do_harm(self):
        faults = Faults(self.world, self.random).rounds()
        while self.faults.total() < FAULTS or self.share_sent() < 1:
            if self.over.wait(self.random.uniform(0.05, 0.5)):
                return
            if self.share_sent() < min(self.faults.total() / FAULTS, 1):
                continue  # Or a slow machine would do little but restart the daemon.
            harm, target = next(faults)
            with contextlib.suppress(IndexError, ProcessLookupError):
                harm(target)
                self.faults[f"{harm.__name__} {target}"] += 1

    def run(self):
        self.world.session("reader"), self.world.session("member")
        self.agent = self.world.session(ANTIGRAVITY_CONVERSATION_ID="hooked")
        self.agent.ctl("listen", "--name", "agent")
        self.world.launch("wa"), self.world.launch("wb")
        jobs = [(self.send, f"s{n}", to) for n, to in enumerate(["reader", "agent", "room", "room"])]
        jobs += [(self.send_by_command,), (self.prompt, "wa"), (self.prompt, "wb"), (self.do_harm,)]
        jobs += [(self.repeat, step) for step in self.readers()]
        with ThreadPoolExecutor(len(jobs)) as pool:
            running = [pool.submit(*job) for job in jobs]
            for job in running:
                job.add_done_callback(lambda _: self.over.set())
        for job in running:
            job.result()
        for step in self.readers():
            while step():
                pass


def descriptors(pid):
    return psutil.Process(pid).num_fds()


@pytest.mark.timeout(60 + 10 * FAULTS)
def test_nothing_accepted_is_lost_reordered_or_run_twice(world):
    chaos = Chaos(world)
    chaos.run()

    agyd = world.client()
    stored = [LABEL.search(each.text) for page in agyd.stream(Logs(None)) for each in page.messages]
    stored = [label.groups() for label in stored if label]
    assert len(stored) == len(set(stored))
    for sender, accepted in chaos.accepted.items():
        first_seen = [int(number) for name, number in dict.fromkeys(chaos.received) if name == sender]
        assert first_seen == sorted(first_seen) and set(accepted) <= set(first_seen)

    ran = Counter((world.project / "ran").read_text().split())
    assert set(ran.values()) == {1} and len(set(world.prompts())) == len(world.prompts())
    assert all(ran[label] if turn.ok else turn.reason in HARMED for label, turn in chaos.turns.items())
    assert all(agyd.converse(worker, "still there?").ok for worker in ("wa", "wb"))

    world.ctl("stop", "wa"), world.ctl("stop", "wb")
    world.close()
    until(lambda: not any(peer["alive"] for peer in world.json("list")["peers"]))
    worn = world.daemon_pid
    until(lambda: [each.pid for each in world.scratch.processes()] == [worn], "every process but the daemon to end")
    left_open = descriptors(worn)
    fresh = world.json("daemon", "restart")["pid"]
    assert left_open <= descriptors(fresh) + 3  # SQLite keeps the files of a closed reader for the next.
    world.ctl("daemon", "stop")
    assert [path for path in world.root.rglob("*") if path.is_socket()] == []
    with contextlib.closing(sqlite3.connect(world.places.ledger)) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    outcomes = Counter(turn.reason or "succeeded" for turn in chaos.turns.values())
    repeats = len(chaos.received) - len(set(chaos.received))
    print(f"\n{len(stored)} messages, {repeats} handed over twice, {chaos.refused} refused; turns {dict(outcomes)}")
    print(dict(sorted(chaos.faults.items())))
