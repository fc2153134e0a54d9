"""What the hub costs: python -m tests.benchmarks.hosts [PART...]"""

import time
from concurrent.futures import ThreadPoolExecutor

from tests.benchmarks.measuring import DISK, cpu_seconds, main, medians, ms, report
from tests.benchmarks.meshes import BODY
from tests.harness import until
from tests.hosts.fleet import Fleet, sees


def mesh_of(fleet, count):
    """The hub's machine, and the one with `bob` on it."""
    first, second, *_ = (fleet.add(f"h{number}") for number in range(count))
    for world in (first, second):
        world.ctl("listen", "--name", "bob")
    sees(first.client(), "h1")
    return first, second


def wake_timer(fleet, sending, to, receiving):
    sender, receiver, pool = sending.client(), receiving.client(), fleet.enter_context(ThreadPoolExecutor(1))

    def receive():
        assert receiver.wait("bob").messages[0].text == BODY
        return time.perf_counter()

    def measure():
        received = pool.submit(receive)
        until(lambda: any(peer.status == "waiting" for peer in receiver.list_peers(cwd="").peers))
        time.sleep(0.02)  # For the receipts of the last round.
        began = time.perf_counter()
        sender.send(to, BODY, "alice")
        return received.result() - began

    return measure


def pids(fleet):
    return [each.pid for world in fleet.machines for each in world.scratch.processes()]


def wake():
    with Fleet(DISK) as fleet:
        here, there = mesh_of(fleet, 2)
        alone = fleet.machine()
        alone.ctl("listen", "--name", "bob")
        times = medians(
            200, local=wake_timer(fleet, alone, "bob", alone), across=wake_timer(fleet, here, "bob@h1", there)
        )
    figures = f"{ms(times['across'])} against {ms(times['local'])}"
    report("Wake across the hub, against a machine that is alone", figures, times["across"] / times["local"], at_most=3)


def ten_hosts():
    """The CPU time of every daemon and the server together."""

    def cost(fleet, here, there):
        measure, processes = wake_timer(fleet, here, "bob@h1", there), pids(fleet)

        def of_a_message(count=20):
            before = cpu_seconds(processes)
            for _ in range(count):
                measure()
            return (cpu_seconds(processes) - before) / count

        return of_a_message

    with Fleet(DISK) as two, Fleet(DISK) as ten:
        costs = medians(15, two=cost(two, *mesh_of(two, 2)), ten=cost(ten, *mesh_of(ten, 10)))
    figures = f"{ms(costs['ten'])} against {ms(costs['two'])}"
    report("CPU for a message among ten hosts, against two", figures, costs["ten"] / costs["two"], at_most=1.1)


def idle(seconds=60):
    with Fleet(DISK) as fleet:
        member = [mesh_of(fleet, 2)[1].daemon_pid]
        time.sleep(15)  # For its spare threads to end.
        before = cpu_seconds(member)
        time.sleep(seconds)
        used = cpu_seconds(member) - before
    report(f"An idle member, in % of a core over {seconds} s", ms(used), 100 * used / seconds, at_most=0.1)


if __name__ == "__main__":
    main([wake, ten_hosts, idle])
