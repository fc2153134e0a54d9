"""Whether agyd grows faster than its work: `python -m tests.benchmarks.growth [PART...]`."""

import functools
import threading
import time
from concurrent.futures import ThreadPoolExecutor

from agyd.protocol.governor import Explain
from tests.benchmarks.measuring import (
    compare,
    cpu_seconds,
    interleaved,
    main,
    medians,
    p99,
    peak_megabytes,
    pss_megabytes,
    report,
    timed,
    world_on_disk,
)
from tests.benchmarks.meshes import BODY, Agyd
from tests.benchmarks.speed import hook_timer, launch_bare
from tests.unit.governor.explosive import COMMANDS


def requests():
    with world_on_disk() as world:
        agyd = world.client()
        agyd.launch("w"), agyd.listen("bob")

        def memory_after(count):
            for number in range(count // 5):
                agyd.send("bob", BODY, "alice"), agyd.wait("bob"), agyd.post(f"t{number % 50}", BODY, "alice")
                agyd.list_peers()
                with type(agyd)(world.env) as passing:
                    passing.status("w")
            return pss_megabytes([world.daemon_pid])

        warm, later = memory_after(20_000), memory_after(100_000)
    figures = f"{later:.1f} MB against {warm:.1f} MB"
    report("Daemon memory after 100,000 more requests, against 20,000", figures, later / warm, at_most=1.05)


def team_of(workers, identities):
    """Every worker runs three turns with a command in each, and every identity gets ten messages."""
    with world_on_disk() as world:
        agyd, began = world.client(), time.perf_counter()
        names = [agyd.launch(f"w{number}").name for number in range(workers)]
        peers = [agyd.listen(f"p{number}").name for number in range(identities)]
        for name in names * 3:
            agyd.send(name, "!run true")
        for peer in peers:
            for _ in range(10):
                agyd.send(peer, BODY)
            assert len(agyd.wait(peer).messages) == 10
        assert all(turn.ok for turn in agyd.wait_for_turn(names).turns)
        took = time.perf_counter() - began
        everyone = [each.pid for each in world.scratch.processes()]
        return took, cpu_seconds([world.daemon_pid]), pss_megabytes(everyone)


def tenfold():
    usual, large = team_of(10, 20), team_of(100, 200)
    for what, unit, small, big in zip(
        ("time", "daemon CPU", "PSS of all"), ("s", "s", "MB"), usual, large, strict=True
    ):
        figures = f"{big:.1f} {unit} against {small:.1f} {unit}"
        report(f"100 workers and 200 identities, against 10 and 20: {what}", figures, big / small, at_most=10)


def seconds(call, *args, **options):
    began = time.perf_counter()
    call(*args, **options)
    return time.perf_counter() - began


def backlog():
    with Agyd.open("alice", "bob") as busy, Agyd.open("alice", "bob") as calm:
        clients = {"busy": busy.with_history(100_000, read=False).world.client(), "calm": calm.world.client()}

        def send(agyd):
            took = seconds(agyd.send, "bob", BODY, "alice")
            agyd.wait("bob", fit=1)
            return took

        def wait(agyd):
            agyd.send("bob", BODY, "alice")
            return seconds(agyd.wait, "bob", fit=1)  # One message, so that both hand over as much.

        for measure in (send, wait):
            times = medians(200, **{name: functools.partial(measure, agyd) for name, agyd in clients.items()})
            compare(f"`{measure.__name__}` with 100,000 unread, against none", times, "busy", "calm", at_most=1.2)
        assert busy.world.peer("bob")["unread"] >= 99_999 and calm.world.peer("bob")["unread"] == 0


def long_turn():
    with world_on_disk() as world:
        launch_bare(world, "w")
        agyd, hook = world.client(), hook_timer(world)
        turns = {size: agyd.converse("w", f"flood {size}", 600).id for size in (1, 100)}

        def read(size):
            return timed(world, ["agyctl", "read-turn", "w", "--turn", str(turns[size])])

        peak = peak_megabytes(world.daemon_pid)
        times = medians(15, small=lambda: read(1), large=lambda: read(100))
        grew, shown = peak_megabytes(world.daemon_pid) - peak, len(world.out("read-turn", "w").encode())
        quiet, done = interleaved(200, hook=hook)["hook"], threading.Event()

        def read_on():
            while not done.is_set():
                read(100)

        with ThreadPoolExecutor(1) as pool:
            reading = pool.submit(read_on)
            try:
                busy = interleaved(200, hook=hook)["hook"]
            finally:
                done.set()
        reading.result()
    compare("`read-turn` on a 100 MB turn, against 1 MB", times, "large", "small", at_most=2)
    report("The same: MB added to the daemon's peak", f"{shown:,} bytes printed", grew, at_most=60)
    compare("Hook p99 meanwhile, against quiet", {"busy": p99(busy), "quiet": p99(quiet)}, "busy", "quiet", at_most=3)


def governor():
    with world_on_disk() as world:
        agyd = world.client()
        agyd.call(Explain("A=x; echo $A$A"))
        peak = peak_megabytes(world.daemon_pid)
        times = medians(
            5, **{name: functools.partial(seconds, agyd.call, Explain(text)) for name, text in COMMANDS.items()}
        )
        grew, worst = peak_megabytes(world.daemon_pid) - peak, max(times, key=times.get)
    report(
        f"The worst of {len(COMMANDS)} commands made to cost the governor most: seconds",
        worst,
        times[worst],
        at_most=0.5,
    )
    report("The same: MB added to the daemon's peak", "over all of them", grew, at_most=60)


if __name__ == "__main__":
    main([requests, tenfold, backlog, long_turn, governor])
