"""Two machines in network namespaces of the test's own, with a cable between them that is pulled."""

import os
import shutil
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from agyctl import Client
from tests.hosts.fleet import sees, take

AS_ROOT = ["--map-root-user"] * bool(os.getuid())
HOLD = ["sh", "-c", "echo && exec cat"]


class Namespace:
    """It has no way out. Clients reach its daemon by the socket's path, and may not start one outside it."""

    def __init__(self, world, unshare):
        self._world = world
        world.env["PATH"] += ":/usr/sbin:/sbin"
        holder = world.spawn([*unshare, "--net", *HOLD], stdin=subprocess.PIPE)
        if not holder.stdout.readline():
            pytest.skip(f"cannot make a network namespace: {holder.stderr.read()}")
        self.pid = str(holder.pid)
        self.enter = ["nsenter", "-t", self.pid, "--net", *["--user", "--preserve-credentials"] * bool(AS_ROOT)]

    def run(self, command):
        done = self._world.run([*self.enter, *command.split()])
        assert done.returncode == 0, done.stderr

    def boot(self, address):
        for command in ("link set lo up", f"address add {address}/24 dev cable", "link set cable up"):
            self.run(f"ip {command}")
        self.run("agyctl daemon start")
        return Client(self._world.env, self._world.project, autostart=False)


@pytest.mark.thorough
@pytest.mark.timeout(240)
def test_mail_and_a_waiting_call_outlast_a_cut_link(fleet):
    if not all(
        shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin:/sbin") for name in ("unshare", "nsenter", "ip")
    ):
        pytest.skip("needs unshare, nsenter and ip")
    desk, box = fleet.machine(), fleet.machine()
    near = Namespace(desk, ["unshare", *AS_ROOT])
    far = Namespace(box, [*near.enter, "unshare"])
    near.run(f"ip link add cable type veth peer name cable netns {far.pid}")
    with ThreadPoolExecutor(1) as pool, near.boot("192.0.2.1") as here, far.boot("192.0.2.2") as there:
        here.start_hub("desk", "192.0.2.1:4222")
        there.join_hub(here.invite_host("box").token, allow_workers=True)
        gate = box.gate()
        here.launch("w@box", box.project)
        asking = pool.submit(here.converse, "w@box", f"{gate.step}\n!say Meanwhile.", 200)
        gate.reached()

        far.run("ip link set cable down")
        gate.open()
        count, deadline = 0, time.monotonic() + 90
        while there.hub_status().connected:  # Until it has given the connection up, with mail in it.
            assert time.monotonic() < deadline
            receipts = here.send("user@box", str(count)), there.send("user@desk", str(count))
            assert [each.status for each in receipts] == ["queued", "queued"]
            count += 1
        assert count and there.wait_for_turn("w").turns[0].ok and not asking.done()

        far.run("ip link set cable up")
        sees(there, "desk")
        assert asking.result(60).reply == "Meanwhile." and len(box.prompts()) == 1
        sees(here, "box")
        for client in (here, there):
            assert [each.text for each in take(client, "user", count)] == list(map(str, range(count)))
