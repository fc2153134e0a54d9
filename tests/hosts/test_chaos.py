"""Three hosts write to each other while daemons and the server are killed, and the server's store is deleted.

AGYD_CHAOS_MESSAGES=10000 makes it the long run, and AGYD_CHAOS_SEED another one.
"""

import collections
import contextlib
import itertools
import os
import random
import shutil
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agyctl import Logs
from tests.harness import kill, until
from tests.hosts.fleet import sees

MESSAGES = int(os.environ.get("AGYD_CHAOS_MESSAGES", 600))
BETWEEN_FAULTS = 100  # Messages.


@pytest.mark.thorough
@pytest.mark.timeout(120 + MESSAGES // 4)
def test_no_message_is_lost_doubled_or_reordered(fleet):
    dice = random.Random(os.environ.get("AGYD_CHAOS_SEED", "1"))
    worlds = {name: fleet.add(name) for name in ("a", "b", "c")}
    clients = {name: world.client() for name, world in worlds.items()}
    pairs = list(itertools.permutations(worlds, 2))
    each_sends, sent, faults = -(-MESSAGES // len(pairs)), [], collections.Counter()
    for world in worlds.values():
        world.session("reader")

    def write(here, there):
        for number in range(each_sends):
            while len(sent) > (faults.total() + 1.5) * BETWEEN_FAULTS and not breaking.done():
                time.sleep(0.01)  # With the hub down, sending is so quick that it would outrun the faults.
            sent.append(clients[here].send(f"reader@{there}", str(number), "writer"))

    def read(here):
        """A page comes again if the daemon dies before it is confirmed, but with the same ids."""
        taken = {}
        while len(taken) < 2 * each_sends:
            taken |= {message.id: message for message in clients[here].wait("reader", 100).messages}
        return list(taken.values())

    def delete_the_store():
        with contextlib.suppress(ProcessLookupError):
            os.kill(until(fleet.server).pid, signal.SIGSTOP)
        shutil.rmtree(fleet.hub.paths.hub / "store", ignore_errors=True)
        fleet.kill_server()

    def kill_daemon(name):
        return lambda: kill(until(lambda: worlds[name].daemon_pid))

    def break_things():
        ways = {"store": delete_the_store, "server": fleet.kill_server, **{name: kill_daemon(name) for name in worlds}}
        while True:
            for way in dice.sample(sorted(ways), len(ways)):
                if (due := (faults.total() + 1) * BETWEEN_FAULTS) >= MESSAGES:
                    return
                for here, there in pairs:  # Each fault is to meet a mesh that is at work.
                    until(lambda: any(h.name == there and h.up for h in clients[here].hub_status().hosts))  # noqa: B023
                    if dice.random() < 0.2:
                        break
                until(lambda: len(sent) >= due)
                time.sleep(dice.uniform(0, 0.05))
                ways[way]()
                faults[way] += 1

    with ThreadPoolExecutor(10) as pool:
        breaking = pool.submit(break_things)
        reading = {name: pool.submit(read, name) for name in worlds}
        for writing in [pool.submit(write, *pair) for pair in pairs]:
            writing.result()
        breaking.result()
    expected = list(map(str, range(each_sends)))
    for here, there in pairs:
        sees(clients[here], there)
    for here, there in pairs:
        stored = [
            each for page in clients[there].stream(Logs(None, session=f"writer@{here}")) for each in page.messages
        ]
        assert [each.text for each in stored] == expected
        assert [each.text for each in reading[there].result() if each.sender == f"writer@{here}"] == expected
    for client in clients.values():
        ours = lambda: [each for page in client.stream(Logs(None, session="writer")) for each in page.messages]  # noqa: B023, E731
        until(lambda: {each.door for each in ours()} == {"wait"}, "every receipt")  # noqa: B023
    assert len(faults) == 5
    print(f"{len(sent):,} messages; {dict(faults)}; receipts {dict(collections.Counter(each.status for each in sent))}")
