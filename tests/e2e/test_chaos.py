"""Mail, threads, workers, hooks and a board, while processes are killed and frozen, the disk fills and folders vanish.

`AGYD_CHAOS=long pytest -s tests/e2e/test_chaos.py` runs the long form, and AGYD_CHAOS_MESSAGES and AGYD_CHAOS_KILLS
any other size. AGYD_CHAOS_SEED picks another seed, which fixes the choices though not their timing.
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
from agyd.core.native_client import hook_command
from agyd.protocol.board import AnswerTask, RunBoard
from agyd.protocol.errors import BadInput, Conflict, DaemonUnreachable, StorageError
from agyd.system import PORTABLE, os_api
from tests.board.driving import BRANCH, Driver, task
from tests.harness import until

IS_LONG = os.environ.get("AGYD_CHAOS") == "long"
MESSAGES = int(os.environ.get("AGYD_CHAOS_MESSAGES", 100_000 if IS_LONG else 300))
KILLS = int(os.environ.get("AGYD_CHAOS_KILLS", 2000 if IS_LONG else 8))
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
        """Every kind once in each round, and every kill up to five times."""
        kills = [self.kill] * min(max(KILLS // len(VICTIMS), 1), 5)
        faults = [(harm, victim) for harm in (*kills, self.freeze) for victim in VICTIMS]
        faults += [(self.delete, folder) for folder in FOLDERS] + [(self.fill_disk, "daemon")] * (not PORTABLE)
        while True:
            yield self.random.sample(faults, len(faults))

    def choose(self, victim):
        pids = [each.pid for each in self.world.scratch.processes()]
        return self.random.choice([pid for pid in pids if re.search(VICTIMS[victim], " ".join(os_api.arguments(pid)))])

    def kill(self, victim):
        os.kill(self.choose(victim), signal.SIGKILL)

    def freeze(self, victim):
        os.kill(pid := self.choose(victim), signal.SIGSTOP)
        time.sleep(self.random.uniform(0.1, 2))  # A hook gives up after 1.5 s.
        os.kill(pid, signal.SIGCONT)

    def delete(self, folder):
        shutil.rmtree(self.random.choice(list(self.world.top.glob(FOLDERS[folder]))), ignore_errors=True)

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
        self.kills = 0
        self.board, self.tender = Driver(world), world.client()
        self.tasks, self.parked = [], Counter()

    def numbers(self):
        """Paced by the faults, so that these land all through the traffic."""
        for number in itertools.count():
            self.over.wait(0.002 if number * 4 * KILLS < MESSAGES * (self.kills + 1) else 0.05)
            if self.over.is_set():
                return
            yield number

    @contextlib.contextmanager
    def unless_the_disk_is_full(self):
        try:
            yield
        except (StorageError, DaemonUnreachable) as refusal:
            # Unlike a full disk, the limit on file size keeps a daemon from starting.
            assert isinstance(refusal, StorageError) or "free space" in str(refusal)
            self.refused += 1

    def send(self, sender, to):
        agyd = self.world.client()
        for number in self.numbers():
            text = f"{sender}-{number}"
            with self.unless_the_disk_is_full():
                agyd.post("room", text, sender) if to == "room" else agyd.send(to, text, sender)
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

    def repeat(self, step, rest=0.02):
        while not self.over.wait(rest):
            step()

    def prompt(self, worker):
        agyd = self.world.client()
        for number in itertools.takewhile(lambda _: not self.over.wait(0.1), itertools.count()):
            label = f"{worker}{number}"
            with self.unless_the_disk_is_full():
                self.turns[label] = agyd.converse(worker, f"!run echo {label} >> {self.world.root}/ran", 60)

    def tend_board(self):
        """Take it up if it is held, and tell a parked task again what to do. True once all has landed."""
        while len(self.tasks) < 2 + self.kills // 10:
            self.tasks.append(f"t{len(self.tasks)}")
        gate = f"git rev-parse HEAD >> {self.world.root}/passed"
        self.board.plan(*(task(id, f"!write {id}.txt {id}", check=f"test -s {id}.txt") for id in self.tasks), gate=gate)
        with self.unless_the_disk_is_full(), contextlib.suppress(Conflict, BadInput):  # The last is git's full disk.
            report = self.tender.call(RunBoard(str(self.board.path), timeout=2))
            for each in report.tasks:
                if each.state == "parked":
                    self.parked[each.cause] += 1
                    self.tender.call(AnswerTask(each.id, f"Again:\n!write {each.id}.txt {each.id}"))
            return report.all_landed
        return False

    def share_sent(self):
        return sum(map(len, list(self.accepted.values()))) / MESSAGES

    def do_harm(self):
        for faults in Faults(self.world, self.random).rounds():
            for harm, target in faults:
                self.wait_for_traffic()
                if self.over.wait(self.random.uniform(0.02, 0.3)):
                    return
                with contextlib.suppress(IndexError, ProcessLookupError):
                    harm(target)
                    self.faults[f"{harm.__name__} {target}"] += 1
                    self.kills += harm.__name__ == "kill"
            print(f"{self.kills} kills, {self.share_sent():.0%} of the messages", flush=True)
            if self.kills >= KILLS:
                self.wait_for_traffic()
                return

    def wait_for_traffic(self):
        """Or a slow machine would do little but restart the daemon."""
        while self.share_sent() < min(self.kills / KILLS, 1) and not self.over.wait(0.02):
            pass

    def run(self):
        self.world.session("reader"), self.world.session("member")
        self.agent = self.world.session(ANTIGRAVITY_CONVERSATION_ID="hooked")
        self.agent.ctl("listen", "--name", "agent")
        self.world.launch("wa"), self.world.launch("wb")
        jobs = [(self.send, f"s{n}", to) for n, to in enumerate(["reader", "agent", "room", "room"])]
        jobs += [(self.send_by_command,), (self.prompt, "wa"), (self.prompt, "wb"), (self.do_harm,)]
        jobs += [(self.repeat, step) for step in self.readers()] + [(self.repeat, self.tend_board, 1)]
        with ThreadPoolExecutor(len(jobs)) as pool:
            running = [pool.submit(*job) for job in jobs]
            for job in running:
                job.add_done_callback(lambda _: self.over.set())
        for job in running:
            job.result()
        for step in self.readers():
            while step():
                pass
        while not self.tend_board():  # The test's time limit bounds this.
            time.sleep(0.1)


def descriptors(pid):
    return psutil.Process(pid).num_fds()


@pytest.mark.timeout(240 + 20 * KILLS + MESSAGES / 10)
@pytest.mark.thorough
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

    ran = Counter((world.root / "ran").read_text().split())
    prompts = [prompt for prompt in world.prompts() if prompt.startswith("!run echo")]
    assert set(ran.values()) == {1} and len(set(prompts)) == len(prompts)
    assert not [turn for label, turn in chaos.turns.items() if not (ran[label] if turn.ok else turn.reason in HARMED)]
    assert all(agyd.converse(worker, "still there?").ok for worker in ("wa", "wb"))

    assert sorted(chaos.board.landed()) == sorted(chaos.tasks)
    assert chaos.board.files() == sorted(f"{id}.txt" for id in chaos.tasks)
    assert set(world.git("rev-list", f"main..{BRANCH}").split()) <= set((world.root / "passed").read_text().split())
    world.git("fsck", "--no-dangling")

    world.ctl("stop", "wa"), world.ctl("stop", "wb")
    world.close()
    until(lambda: not any(peer["alive"] for peer in world.json("list")["peers"]))
    worn = world.daemon_pid
    until(lambda: [each.pid for each in world.scratch.processes()] == [worn], "every process but the daemon to end")
    left_open = descriptors(worn)
    fresh = world.json("daemon", "restart")["pid"]
    assert left_open <= descriptors(fresh) + 3  # SQLite keeps the files of a closed reader for the next.
    world.ctl("daemon", "stop")
    assert [path for path in world.top.rglob("*") if path.is_socket()] == []
    with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
    outcomes = Counter(turn.reason or "succeeded" for turn in chaos.turns.values())
    repeats = len(chaos.received) - len(set(chaos.received))
    print(f"\n{len(stored)} messages, {repeats} handed over twice, {chaos.refused} refused; turns {dict(outcomes)}")
    print(f"{len(chaos.tasks)} tasks landed once each; parked on the way: {dict(chaos.parked)}")
    print(dict(sorted(chaos.faults.items())))
