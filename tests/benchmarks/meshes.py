"""agyd, agent-peer and hcom behind one small interface, each in a world of its own."""

import contextlib
import sqlite3
import subprocess
import time

from agyd.system import os_api
from tests.benchmarks.measuring import PAUSES, until_asleep, world_on_disk
from tests.harness import finish, until

BODY = "a message of about a hundred bytes, " + "x" * 64
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


class Mesh:
    def __init__(self, world):
        self.world = world

    @classmethod
    @contextlib.contextmanager
    def open(cls, *names):
        with world_on_disk() as world:
            mesh = cls(world)
            for name in names:
                mesh.join(name)
            yield mesh

    def block(self, name):
        waiter = self.world.spawn(self.wait(name))
        until_asleep(waiter)
        return waiter

    def crowd(self, count):
        """So many more sessions, each with a waiter."""
        for number in range(count):
            self.join(f"idle{number}")
            self.block(f"idle{number}")
        return self

    def wake(self):
        """Seconds from starting `send` until a blocked waiter has exited with the message."""
        waiter = self.block("bob")
        time.sleep(PAUSES.uniform(0.01, 0.11))
        began = time.perf_counter()
        sender = self.world.spawn(self.send("alice", "bob", BODY))
        assert os_api.wait_for_exit(waiter.pid, 30)
        took = time.perf_counter() - began
        assert BODY in finish(waiter)[1] and finish(sender)[0] == 0
        return took


class Agyd(Mesh):
    def join(self, name):
        self.world.ctl("listen", "--name", name)

    def wait(self, name):
        return ["agyctl", "wait", "--name", name]

    def send(self, sender, to, text):
        return ["agyctl", "send", to, text, "--sender", sender]

    def with_history(self, count, read=True):
        """Copies of one real message, all to the session that waits."""
        self.wake()
        self.world.ctl("daemon", "stop")
        with contextlib.closing(sqlite3.connect(self.world.paths.ledger)) as ledger, ledger:
            numbers = f"WITH RECURSIVE n(i) AS (SELECT 2 UNION ALL SELECT i + 1 FROM n WHERE i < {count})"
            columns = "at, sender, sender_cwd, recipient, text"
            ledger.execute(
                f"{numbers} INSERT INTO messages (id, {columns}) SELECT i, {columns} FROM n, messages WHERE id = 1"
            )
            ledger.execute(
                f"{numbers} INSERT INTO deliveries (message, recipient, door) SELECT i, 'bob', ? FROM n",
                ["wait" if read else None],
            )
            ledger.execute(
                f"{numbers} INSERT INTO calls SELECT CAST(printf('%016d', i) AS BLOB), ?, x'01' FROM n", [time.time()]
            )
        assert self.world.json("inbox", "--limit", 1)["messages"][0]["id"] == count
        return self


class AgentPeer(Mesh):
    def join(self, name):
        self.world.spawn(["agent-peer", "listen", "--name", name, "--force"], **QUIET)
        until((self.world.top / f"socks/{name}.sock").exists)

    def wait(self, name):
        return ["agent-peer", "wait", "--name", name]

    def send(self, sender, to, text):
        return ["agent-peer", "send", to, text, "--sender", sender]


class Hcom(Mesh):
    def join(self, name):
        self.world.env["HCOM_DIR"] = str(self.world.home / "hcom")
        assert self.world.run(["hcom", "start", "--as", name]).returncode == 0

    def wait(self, name):
        return ["hcom", "listen", "--name", name]

    def send(self, sender, to, text):
        return ["hcom", "send", "--quiet", "--name", sender, f"@{to}", "--", text]
