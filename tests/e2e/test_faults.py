"""A machine that misbehaves: a full disk, no descriptors, a stepped clock; and what retention drops."""

import asyncio
import contextlib
import os
import resource
import shutil
import signal
import socket
import sqlite3
import subprocess
import sys

import pytest

from agyctl import AsyncClient, DaemonUnreachable, entry
from agyd import starter
from agyd.system import os_api
from tests.harness import PATIENCE, finish, until


@pytest.fixture
def small_disk(world):
    """The state folder on 2 MiB of its own. Yields a file that fills it when written to the end."""
    disk = world.paths.state.parent
    disk.mkdir(parents=True)
    if subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", disk], capture_output=True).returncode:
        pytest.skip("needs the right to mount")
    yield disk / "filler"
    subprocess.run(["umount", "--lazy", disk], check=True)


def fill(path):
    with contextlib.suppress(OSError), path.open("wb", buffering=0) as file:
        while True:
            file.write(b"x" * 4096)


def test_a_full_disk_refuses_new_work_and_loses_no_running_turn(world, small_disk):
    bob, gate = world.session("bob"), world.gate()
    world.launch()
    caller = world.start("converse", "w", f"{gate.step}\n!run seq 5000\n!say Finished.")
    gate.reached()
    fill(small_disk)
    assert "free space" in world.refused("send", "bob", "refused")
    assert "free space" in world.refused("send", "w", "refused")
    gate.open()
    until(lambda: any("Finished" in call["step"] for call in world.agy_records("model_call")))
    assert world.out("status", "w") == "working"
    small_disk.unlink()
    assert finish(caller)[:2] == (0, "Finished.\n") and len(world.prompts()) == 1
    world.ctl("send", "bob", "accepted")
    assert [message["text"] for message in bob.json("wait")["messages"]] == ["accepted"]


def test_the_daemon_starts_on_a_full_disk(world, small_disk):
    world.session("bob"), world.launch()
    world.ctl("send", "bob", "kept")
    world.ctl("daemon", "stop")
    for _ in range(2):
        fill(small_disk.with_name(f"filler-{os.urandom(4).hex()}"))
        assert world.out("status", "w") == "idle" and "kept" in world.out("logs")
        assert "free space" in world.refused("send", "bob", "x" * 50_000)
        world.kill_daemon()


@pytest.mark.thorough
async def test_every_client_gives_up_on_a_frozen_daemon_and_restart_replaces_it(world):
    world.session("bob"), world.launch()
    (world.project / "long.txt").write_text("x" * 900_000)
    blocked, agyd = world.waiter("bob", "--timeout", 3), world.client()
    agyd.status("w")  # It keeps this connection.
    os.kill(frozen := world.daemon_pid, signal.SIGSTOP)
    commands = [["wait", "--name", "bob"], ["status", "--json"], ["send", "bob", "--file", "long.txt"]]
    callers = [blocked, *(world.start(*command) for command in commands)]
    async with AsyncClient(world.env) as awaited:
        calls = [asyncio.to_thread(agyd.wait, "bob", 0.1), asyncio.to_thread(agyd.send, "nobody", "x" * 900_000)]
        calls += [awaited.list_peers(), awaited.send("nobody", "x" * 900_000)]
        errors = await asyncio.gather(*calls, return_exceptions=True)
    assert [(type(error), str(error)) for error in errors] == [(DaemonUnreachable, entry.FROZEN)] * len(calls)
    assert {finish(caller)[::2] for caller in callers} == {(1, f"agyctl: {entry.FROZEN}\n")}
    assert world.json("daemon", "restart")["pid"] != frozen
    assert "agyd has stopped" in world.paths.log.read_text()


def test_a_deleted_ledger_acknowledges_nothing_and_can_be_gone_back_to(world):
    bob, pid = world.session("bob"), world.daemon_pid
    world.ctl("send", "bob", "accepted")
    shutil.rmtree(world.paths.state)
    assert "deleted" in world.refused("send", "bob", "refused")
    until(lambda: world.daemon_pid and starter.answers(world.paths.socket), "it to start anew by itself")
    [kept] = world.paths.state.glob("*.deleted-*")
    assert world.daemon_pid != pid and str(kept) in world.out("daemon", "status")
    assert world.out("daemon", "merge", kept).startswith("Added ")
    assert [message["text"] for message in bob.json("wait")["messages"]] == ["accepted"]
    pid = world.daemon_pid
    shutil.rmtree(world.paths.state)
    assert world.json("daemon", "stop")["pid"] == pid and not world.paths.state.exists()


@pytest.mark.thorough
def test_a_damaged_worker_or_turn_costs_only_itself_and_leaves_no_agent_unwatched(world):
    agyd, gate = world.client(), world.gate()
    world.make_repository()
    worktree = agyd.launch("spoilt", worktree=True).cwd
    agyd.launch("w"), agyd.converse("w", "first"), agyd.send("w", gate.step), agyd.send("w", "third")
    agent = gate.reached()["pid"]
    agyd.send("w", "fourth")
    world.kill_daemon()
    with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger, ledger:
        ledger.execute("UPDATE workers SET setup = '{cut', reported_model = 'm' WHERE name = 'spoilt'")
        ledger.execute("UPDATE workers SET tokens = 'many', errors = '7' WHERE name = 'w'")
        ledger.execute("UPDATE turns SET changed_files = '[1]' WHERE id = 1")
        ledger.execute("UPDATE turns SET phase = 'odd' WHERE id = 2")
        ledger.execute("UPDATE turns SET state = 'soon', queued_at = 'noon' WHERE id = 3")
    assert "(lost)" in world.out("wait-for-turn", "w", code=3) and os_api.wait_for_exit(agent, PATIENCE)
    assert world.prompts() == ["first", gate.step, "fourth"]
    assert all("damaged" in world.json("read-turn", "w", "--turn", id, code=None)["detail"] for id in (1, 2, 3))
    until(lambda: world.out("status", "spoilt", code=None) == "gone")
    assert os.path.isdir(worktree) and "damaged rows" in world.out("daemon", "status")
    agyd.launch("spoilt")
    assert agyd.converse("spoilt", "again").ok


@pytest.mark.linux
def test_running_out_of_descriptors_only_delays(world):
    world.session("bob"), world.launch()
    daemon = world.daemon_pid
    limit = len(os.listdir(f"/proc/{daemon}/fd")) + 30
    resource.prlimit(daemon, resource.RLIMIT_NOFILE, (limit, limit))
    with contextlib.ExitStack() as hogs:
        for _ in range(60):
            hogs.enter_context(socket.socket(socket.AF_UNIX)).connect(str(world.paths.socket))
        until(lambda: "cannot accept" in world.paths.log.read_text())
        sender = world.start("send", "bob", "patient")
        assert world.hook("PreToolUse", world.payload(toolCall={"name": "run_command", "args": {}})) is None
    assert finish(sender)[0] == 0 and world.peer("bob")["alive"]
    assert world.out("converse", "w", "hi") == "You said: hi" and world.daemon_pid == daemon


@pytest.mark.parametrize("days", [1, -1])
def test_a_stepped_clock_ends_no_wait_and_no_turn(world, days):
    (clock := world.root / "clock").touch()
    offset = f"os.path.getsize('{clock}') * {days * 86_400}"
    stepped = f"import os, time; real = time.time; time.time = lambda: real() + {offset}"
    daemon = world.spawn([sys.executable, "-c", f"{stepped}; from agyd.__main__ import main; main()"])
    assert "is listening" in daemon.stderr.readline()
    gate = world.gate()
    world.session("bob"), world.launch("w", "--turn-timeout", 600)
    waiter, caller = world.waiter("bob", "--timeout", 600), world.start("converse", "w", f"{gate.step}\n!say Done.")
    gate.reached()
    world.ctl("send", "w", "one", "--sender", "bob")
    clock.write_text("x")
    world.ctl("send", "w", "two", "--sender", "bob")
    first, second = (message["at"] for message in world.json("inbox")["messages"])
    assert round((second - first) / 86_400) == days
    gate.open()
    assert finish(caller)[:2] == (0, "Done.\n") and world.peer("w")["unread"] == 0
    world.ctl("send", "bob", "still here")
    assert "> still here" in finish(waiter)[1]


def test_retention_drops_old_records_and_never_mail(world):
    gone = world.session("gone")
    world.ctl("send", "gone", "old and read"), gone.ctl("wait")
    gone.kill(), world.session("has-mail").kill()
    world.ctl("send", "has-mail", "old but unread")
    for name in ("live", "stopped"):
        world.launch(name)
        world.ctl("converse", name, "!run true")
    world.ctl("stop", "stopped"), world.ctl("daemon", "stop")
    [journal] = world.paths.state.rglob("*.journal")
    os.utime(journal, (0, 0))
    with contextlib.closing(sqlite3.connect(world.paths.ledger, isolation_level=None)) as ledger:
        aged = ("events", "decisions", "polling", "calls")
        for table in (*aged, "workers", "messages"):
            assert ledger.execute(f"UPDATE {table} SET at = at - 31 * 86400").rowcount
        ledger.execute("UPDATE identities SET registered_at = 0")
        world.ctl("daemon", "start")
        until(lambda: not journal.exists())
        assert [ledger.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in aged] == [0] * 4
        assert ledger.execute("SELECT name FROM workers").fetchall() == [("live",)]
    assert [(peer["name"], peer["unread"]) for peer in world.json("list")["peers"]] == [("live", 0), ("has-mail", 1)]
    assert world.json("read-turn", "live")["state"] == "succeeded"
    assert "old and read" in world.out("logs", "--all")
