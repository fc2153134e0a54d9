"""What the benchmarks share: isolation, interleaved timing, and a table of targets."""

import contextlib
import os
import random
import statistics
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

from agyd.system import os_api
from agyd.testing.scratch import scratch
from tests.harness import World

DISK = Path(os.environ.get("AGYD_BENCH_DISK", "/var/tmp"))  # Not /tmp, which is often memory.
PAUSES = random.Random(1)


def isolate():
    """Run again with no network and a process table of its own, so that nothing gets out or is left."""
    if not os.environ.get("AGYD_BENCH_ISOLATED"):
        own = ["--map-root-user"] * bool(os.getuid()) + ["--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
        os.environ["AGYD_BENCH_ISOLATED"] = "1"
        inside = 'PATH=$PATH:/usr/sbin:/sbin ip link set lo up && "$@"; exit'  # hcom wakes waiters over loopback.
        os.execvp("unshare", ["unshare", *own, "sh", "-c", inside, "sh", *sys.orig_argv])


@contextlib.contextmanager
def world_on_disk():
    with scratch(DISK) as place:
        world = World(place)
        try:
            yield world
        finally:
            world.close()


def timed(world, argv, input=b"", expected=b""):
    """Seconds from spawn to exit. A timeout would make `subprocess` poll, so there is none."""
    began = time.perf_counter()
    done = subprocess.run(argv, env=world.env, cwd=world.project, input=input, capture_output=True)
    assert done.returncode == 0 and expected in done.stdout, done
    return time.perf_counter() - began


def interleaved(rounds, **measures):
    """Each measure's samples, taken in a shuffled order each round, after one round of warm-up."""
    samples, order = defaultdict(list), list(measures)
    for _ in range(rounds + 1):
        PAUSES.shuffle(order)
        for name in order:
            samples[name].append(measures[name]())
    return {name: values[1:] for name, values in samples.items()}


def medians(rounds, **measures):
    return {name: statistics.median(values) for name, values in interleaved(rounds, **measures).items()}


def p99(samples):
    return sorted(samples)[-(len(samples) // 100) - 1]


def pss_megabytes(pids):
    rollups = (Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in pids)
    return sum(int(text.split("\nPss:")[1].split()[0]) for text in rollups) / 1024


def peak_megabytes(pid):
    return int(Path(f"/proc/{pid}/status").read_text().split("\nVmHWM:")[1].split()[0]) / 1024


def cpu_seconds(pids):
    threads = (path for pid in pids for path in Path(f"/proc/{pid}/task").glob("*/schedstat"))
    return sum(int(path.read_text().split()[0]) for path in threads) / 1e9


def until_asleep(process):
    """Blocked in the kernel, on three looks in a row."""
    asleep = 0
    while asleep < 3:
        assert os_api.process(process.pid), process.communicate()
        time.sleep(0.003)
        state = Path(f"/proc/{process.pid}/stat").read_text().rpartition(") ")[2][0]
        asleep = asleep + 1 if state == "S" else 0


def ms(seconds):
    return f"{seconds * 1000:.1f} ms"


def report(measure, figures, ratio, *, at_most=None, at_least=None):
    if at_most is None and at_least is None:
        verdict = "no target"
    else:
        met = ratio <= at_most if at_least is None else ratio >= at_least
        verdict = f"{'met' if met else 'MISSED'}: {f'≤ {at_most:.3g}' if at_least is None else f'≥ {at_least:.3g}'}"
    print(f"| {measure} | {figures} | {ratio:.3g} | {verdict} |", flush=True)


def compare(measure, times, ours, theirs, **target):
    report(measure, f"{ms(times[ours])} against {ms(times[theirs])}", times[ours] / times[theirs], **target)


def main(parts):
    """Run the parts named on the command line, or all."""
    isolate()
    by_name = {part.__name__: part for part in parts}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"no part is called {', '.join(unknown)}. Choose from: {', '.join(by_name)}.")
    print("| Measure | Figures | Ratio | Target |\n|---|---|---|---|")
    for name in sys.argv[1:] or by_name:
        by_name[name]()
