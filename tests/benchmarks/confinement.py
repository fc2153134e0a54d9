"""What confinement costs: `python -m tests.benchmarks.confinement [PART...]`.

The targets are for the wrapper that is installed. With AGYD_CONFINER set to nothing, the Python one is timed.
"""

import os
import shlex
import subprocess
import time

from agyd.core import sandbox
from tests.benchmarks.measuring import main, medians, ms, report, world_on_disk
from tests.benchmarks.speed import BARE_AGY

ROUNDS = int(os.environ.get("AGYD_BENCH_ROUNDS", 40))


def report_added(measure, times, limit):
    added = times["confined"] - times["free"]
    figures = f"{ms(times['confined'])} against {ms(times['free'])}"
    report(f"{measure}: milliseconds added", figures, added * 1000, at_most=limit)


def seconds_for(work):
    def measure():
        began = time.perf_counter()
        work()
        return time.perf_counter() - began

    return measure


def start():
    """From a prompt to its answer, for a worker whose agent has to start."""
    with world_on_disk() as world:
        world.configure(workers={"early_starts": 0})
        (program := world.root / "bare-agy").write_text(f'#!/bin/sh\nexec {shlex.join(BARE_AGY)} "$@"\n')
        program.chmod(0o700)
        agyd = world.client(AGY_BIN=str(program))

        def first_turn(unconfined):
            def launch_and_ask():
                agyd.launch("w", unconfined=unconfined)
                assert agyd.converse("w", "hello").ok

            seconds = seconds_for(launch_and_ask)()
            agyd.stop("w")
            return seconds

        times = medians(ROUNDS, confined=lambda: first_turn(False), free=lambda: first_turn(True))
    report_added("A launch and a first turn, confined against not", times, 30)


def command():
    """One command of an agent's, and one of a gate's."""
    with world_on_disk() as world:
        confinement = sandbox.confine(str(world.project), world.env, world.paths)
        # What stands for the agent runs a command for each line that it reads, as the real ones do.
        agent = ["sh", "-c", "while read line; do bash -c true; echo; done"]
        wrapped = sandbox.wrap_agent(confinement, agent, world.env, sandbox.AgentAccess(), str(world.paths.socket))
        agents = {"confined": wrapped, "free": (agent, {})}
        running = {name: world.spawn(argv, env, stdin=subprocess.PIPE) for name, (argv, env) in agents.items()}

        def by_agent(name):
            print(file=running[name].stdin, flush=True)
            assert running[name].stdout.readline() == "\n"

        def by_gate(confinement):
            argv, env = sandbox.wrap(confinement, ["bash", "-c", "true"], world.env)
            subprocess.run(argv, env=env, cwd=world.project, check=True)

        times = medians(ROUNDS, **{name: seconds_for(lambda name=name: by_agent(name)) for name in agents})
        report_added("An agent's command, confined against not", times, 20)
        times = medians(
            ROUNDS, confined=seconds_for(lambda: by_gate(confinement)), free=seconds_for(lambda: by_gate(None))
        )
        report_added("A gate's command, confined against not", times, 20)


if __name__ == "__main__":
    main([start, command])
