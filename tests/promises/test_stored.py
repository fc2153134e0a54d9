"""Accepted means stored: synced before it is acknowledged or acted on, and whole or not at all."""

import contextlib
import shutil
import sqlite3
import sys

import pytest

# The daemon, on a disk that keeps of the ledger only what it held when a finished sync began. Each sync is slow, so
# that an answer which does not wait for it comes first.
_DAEMON = """
import errno, os, pathlib, subprocess, sys, time
ledger, platter = map(pathlib.Path, sys.argv[1:])
del sys.argv[1:]

def sync(file):
    if os.fstat(file).st_ino not in [each.stat().st_ino for each in ledger.parent.glob(f"{ledger.name}*")]:
        return
    if (platter / "failing").exists():
        raise OSError(errno.EIO, os.strerror(errno.EIO))
    # By another process, since closing a file here would drop SQLite's locks on it.
    held = {ledger.name + end: subprocess.check_output(["cat", f"{ledger}{end}"]) for end in ("", "-wal")}
    time.sleep(0.05)
    for name, data in held.items():
        (platter / "new").write_bytes(data)
        (platter / "new").rename(platter / name)

os.fsync = os.fdatasync = sync
if sys.platform == "darwin":
    from agyd.system import os_api
    os_api.sync_data = sync
from agyd.__main__ import main
main()
"""


class Disk:
    def __init__(self, world):
        self.world = world
        self.platter = world.root / "platter"
        self.platter.mkdir()
        daemon = world.spawn([sys.executable, "-c", _DAEMON, world.paths.ledger, self.platter])
        assert "is listening" in daemon.stderr.readline()

    def holds(self, text):
        return any(text.encode() in path.read_bytes() for path in self.platter.glob("ledger*"))

    def cut_power(self):
        self.world.kill_everything()
        shutil.rmtree(self.world.paths.runtime)
        for path in self.world.paths.state.glob("ledger*"):
            path.unlink()
        for path in self.platter.glob("ledger*"):
            shutil.copy(path, self.world.paths.state)
        for path in self.world.paths.state.rglob("*.journal"):
            path.write_bytes(b"")


@pytest.fixture
def disk(world):
    return Disk(world)


def texts(reply):
    return [message["text"] for message in reply["messages"]]


def test_whatever_was_acknowledged_survives_a_power_cut(world, disk):
    agyd, gate = world.client(), world.gate()
    requests = {
        "the-peer": lambda text: agyd.listen(text),
        "the-worker": lambda text: agyd.launch(text),
        "the message": lambda text: agyd.send("the-peer", text, "alice"),
        "the post": lambda text: agyd.post("room", text, "alice"),
        gate.step: lambda text: agyd.send("the-worker", text),
        "the queued prompt": lambda text: agyd.send("the-worker", text),
    }
    for text, request in requests.items():
        request(text)
        assert disk.holds(text)
    disk.cut_power()
    assert texts(world.json("wait", "--name", "the-peer"))[0] == "the message"
    assert texts(world.json("thread", "room", "--name", "the-peer")) == ["the post"]
    assert world.json("read-turn", "the-worker", "--turn", 2)["prompt"] == "the queued prompt"


def test_a_power_cut_just_after_agy_got_a_prompt_does_not_run_it_again(world, disk):
    first, second = world.gate("first"), world.gate("second")
    world.launch()
    world.ctl("send", "w", first.step), world.ctl("send", "w", second.step)
    first.reached(), first.open()
    second.reached()
    disk.cut_power()
    second.open()
    world.ctl("converse", "w", "after the reboot")
    assert world.prompts() == [first.step, second.step, "after the reboot"]
    assert world.json("read-turn", "w", "--turn", 2)["reason"] == "lost"


def test_a_sync_that_fails_is_an_error(world, disk):
    world.session("bob")
    (disk.platter / "failing").touch()
    assert "Input/output error" in world.refused("send", "bob", "in doubt")


def test_a_send_that_fails_half_way_leaves_no_trace(world):
    bob = world.session("bob")
    with contextlib.closing(sqlite3.connect(world.paths.ledger, isolation_level=None)) as ledger:
        overflow = "SELECT abs(-9223372036854775807 - 1)"  # A message's delivery is written after the message.
        ledger.execute(f"CREATE TRIGGER fault BEFORE INSERT ON deliveries BEGIN {overflow}; END")
        world.refused("send", "bob", "refused")
        ledger.execute("DROP TRIGGER fault")
    world.ctl("send", "bob", "accepted")
    assert texts(bob.json("wait")) == ["accepted"] and "refused" not in world.out("logs")
