"""agyd against agent-peer and hcom, and against the bare interpreter: `python -m tests.benchmarks.speed [PART...]`.

The targets are those of the client that is installed. `CC=false pip install -e .` installs the Python one.
"""

import json
import multiprocessing
import re
import shlex
import statistics
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from agyctl import Client
from agyd.core.native_client import hook_command, native
from tests.benchmarks.measuring import (
    compare,
    cpu_seconds,
    interleaved,
    main,
    medians,
    p99,
    pss_megabytes,
    report,
    timed,
    world_on_disk,
)
from tests.benchmarks.meshes import BODY, AgentPeer, Agyd, Hcom
from tests.harness import finish, until

PAIR = ("alice", "bob")
PYTHON = [sys.executable, "-c", "pass"]
BARE_AGY = [sys.executable, "-I", "-S", str(Path(__file__).with_name("bare_agy.py"))]
SENDERS = [f"sender{letter}" for letter in "abcdefgh"]


def wake():
    with (
        Agyd.open(*PAIR) as agyd,
        AgentPeer.open(*PAIR) as agent_peer,
        Hcom.open(*PAIR) as hcom,
        Agyd.open(*PAIR) as old,
        Agyd.open(*PAIR) as crowded,
        Hcom.open(*PAIR) as crowded_hcom,
    ):
        times = medians(
            60,
            agyd=agyd.wake,
            agent_peer=agent_peer.wake,
            hcom=hcom.wake,
            old=old.with_history(1_000_000).wake,
            crowded=crowded.crowd(50).wake,
            crowded_hcom=crowded_hcom.crowd(50).wake,
            client=client_wake(agyd),
        )
    compare("Wake, against agent-peer", times, "agyd", "agent_peer", at_most=0.1)
    compare("Wake, against hcom", times, "agyd", "hcom", at_most=0.35 if native() else 1.5)
    compare("Wake with 1,000,000 stored messages, against none", times, "old", "agyd", at_most=1.2)
    compare("Wake with 50 other waiters, against none", times, "crowded", "agyd", at_most=1.2)
    compare("Wake with 50 other waiters, against hcom with 50", times, "crowded", "crowded_hcom", at_most=1)
    compare("Python client, send until received, against hcom's wake", times, "client", "hcom", at_most=0.2)


def client_wake(mesh):
    sender, receiver, pool = mesh.world.client(), mesh.world.client(), ThreadPoolExecutor(1)

    def receive():
        assert receiver.wait("bob").messages[0].text == BODY
        return time.perf_counter()

    def measure():
        received = pool.submit(receive)
        until(lambda: any(peer.status == "waiting" for peer in sender.list_peers().peers))
        began = time.perf_counter()
        sender.send("bob", BODY, "alice")
        return received.result() - began

    return measure


def send_many(env, sender, count, start):
    with Client(env) as agyd:
        agyd.list_peers()
        start.wait()
        for number in range(count):
            agyd.send("bob", f"{sender}:{number}: {BODY}", sender)


def throughput():
    """Eight senders and one receiver, until every message has been received."""

    def rate(began, count, receive):
        seen = set()
        while len(seen) < 8 * count:
            seen.update(re.findall(r"sender\w:\d+:", receive()))
        return 8 * count / (time.perf_counter() - began)

    def by_client(count=1000):
        start, receiver = multiprocessing.Barrier(9), agyd.world.client()
        senders = [
            multiprocessing.Process(target=send_many, args=(agyd.world.env, name, count, start)) for name in SENDERS
        ]
        for sender in senders:
            sender.start()
        start.wait()
        found = rate(
            time.perf_counter(), count, lambda: " ".join(each.text for each in receiver.wait("bob", 30).messages)
        )
        for sender in senders:
            sender.join()
        return found

    def by_command(mesh, count=50):
        began = time.perf_counter()
        loops = [
            "; ".join(shlex.join(mesh.send(name, "bob", f"{name}:{n}: {BODY}")) for n in range(count))
            for name in SENDERS
        ]
        senders = [mesh.world.spawn(["sh", "-ec", loop]) for loop in loops]
        found = rate(began, count, lambda: mesh.world.run(mesh.wait("bob")).stdout)
        assert [finish(sender)[0] for sender in senders] == [0] * 8
        return found

    with Agyd.open("bob", *SENDERS) as agyd, Hcom.open("bob", *SENDERS) as hcom:
        runs = [
            medians(3, agyd=by_client, command=lambda: by_command(agyd), hcom=lambda: by_command(hcom)) for _ in "123"
        ]
    for ours, how, target in [("agyd", "through the Python client", 15), ("command", "by command", None)]:
        worst = min(runs, key=lambda rates: rates[ours] / rates["hcom"])
        figures = f"{worst[ours]:,.0f} against {worst['hcom']:,.0f} a second"
        report(
            f"Eight senders {how}, against hcom: worst of three", figures, worst[ours] / worst["hcom"], at_least=target
        )


def hook_timer(world):
    """A call that the governor has to parse and rewrite."""
    call = {"name": "run_command", "args": {"CommandLine": "cd src && make test", "WaitMsBeforeAsync": 500}}
    payload = world.payload(toolCall=call, stepIdx=2)
    world.session().hook("PreToolUse", payload)  # So that the conversation is not this process's.
    argv = ["sh", "-c", hook_command("PreToolUse")]
    return lambda: timed(world, argv, json.dumps(payload).encode(), b'"overwrite"')


def thin_clients():
    with world_on_disk() as world:
        world.launch()
        bare = shlex.join([sys.executable, "-I", "-S", "-c", "pass"])
        times = medians(
            200,
            status=lambda: timed(world, ["agyctl", "status", "w"]),
            python=lambda: timed(world, PYTHON),
            hook=hook_timer(world),
            bare=lambda: timed(world, ["sh", "-c", bare]),
            node=lambda: timed(world, ["sh", "-c", "node -e ''"]),
        )
    compare("`agyctl status NAME`, against `python -c pass`", times, "status", "python", at_most=1.4)
    compare("Whole hook, against `python -I -S -c pass`", times, "hook", "bare", at_most=0.3 if native() else 1.4)
    compare("Whole hook, against an empty `node`", times, "hook", "node", at_most=0.6)


def launch_bare(world, name, folder=None, **env):
    (program := world.root / "bare-agy").write_text(f'#!/bin/sh\nexec {shlex.join(BARE_AGY)} "$@"\n')
    program.chmod(0o700)
    world.ctl("launch", name, folder or world.project, env={"AGY_BIN": str(program), **env})


def converse():
    with world_on_disk() as world:
        launch_bare(world, "bare")
        world.launch("hooked")
        (repository := world.root / "repository").mkdir()
        world.git("init", "-q", cwd=repository)
        launch_bare(world, "git", repository)
        ways = {
            name: lambda name=name: timed(world, ["agyctl", "converse", name, "hi"])
            for name in ("bare", "git", "hooked")
        }
        times = medians(100, python=lambda: timed(world, PYTHON), **ways)
    compare("Warm `converse`, against `python -c pass`", times, "bare", "python", at_most=2)
    compare("The same in a git repository", times, "git", "python", at_most=2)
    compare("The same on the stand-in, with its own time and two hooks", times, "hooked", "python")


def first_turn():
    """Both turns come after the same rest, so that neither finds the machine's caches warmer."""
    with world_on_disk() as world:
        world.ctl("daemon", "start")
        samples = {"first": [], "second": []}
        for name in "abcde":
            launch_bare(world, name, START_SECONDS="4")
            for turn in samples.values():
                time.sleep(10)
                turn.append(timed(world, ["agyctl", "converse", name, "hi"]))
    times = {turn: statistics.median(each) for turn, each in samples.items()}
    compare(
        "First turn 10 s after `launch`, with a 4 s start, against the second", times, "first", "second", at_most=1.5
    )


def hook_under_load():
    with Agyd.open(*PAIR) as mesh:
        world = mesh.world
        world.configure(workers={"max_running_turns": 20})
        mesh.with_history(1_000_000)
        names, hook, agyd = [f"w{number}" for number in range(20)], hook_timer(world), world.client()
        for name in names:
            launch_bare(world, name)
        quiet, busy = [], []
        for _ in range(3):
            quiet += interleaved(150, hook=hook)["hook"]
            for name in names:
                agyd.send(name, "stream")
            until(lambda: all(agyd.read_turn(name).events[2:] for name in names))
            done = threading.Event()

            def scan(done=done):
                while not done.is_set():
                    assert world.out("logs", "-q", "no such words") == ""

            with ThreadPoolExecutor(1) as pool:
                scanning = pool.submit(scan)
                busy += interleaved(150, hook=hook)["hook"]
                done.set()
            scanning.result()
            for name in names:
                agyd.interrupt(name)
    times = {"busy": p99(busy), "quiet": p99(quiet)}
    compare("Hook p99 while 20 workers stream and `logs -q` scans, against quiet", times, "busy", "quiet", at_most=3)


def idle():
    with Agyd.open() as agyd, AgentPeer.open() as agent_peer, Hcom.open() as hcom:
        ours, *theirs = (
            [each.pid for each in mesh.crowd(50).world.scratch.processes()] for mesh in (agyd, agent_peer, hcom)
        )
        time.sleep(12)  # Until the daemon's spare threads have ended.
        before = cpu_seconds(ours)
        time.sleep(30)
        share = (cpu_seconds(ours) - before) / 30 * 100
        memory, *others = map(pss_megabytes, (ours, *theirs))
        daemon = pss_megabytes([agyd.world.daemon_pid])
    for name, other, target in zip(("agent-peer", "hcom"), others, (1 / 3, 1 if native() else None), strict=True):
        figures = f"{memory:.0f} MB in {len(ours)} processes, {daemon:.0f} of it the daemon's, against {other:.0f} MB"
        report(f"50 idle identities with waiters: PSS, against {name}", figures, memory / other, at_most=target)
    report("The same: percent of one core", "over 30 s", share, at_most=0.1)


if __name__ == "__main__":
    main([thin_clients, wake, throughput, converse, first_turn, hook_under_load, idle])
