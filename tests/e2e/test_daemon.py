"""Starting, stopping and talking to the daemon."""

import fcntl
import json
import os
import shutil
import socket
import sqlite3
import stat
import sys
from pathlib import Path

import msgspec
import pytest

from agyd import starter
from agyd.core.paths import private_folder, shipped
from agyd.protocol import frames
from agyd.system import os_api
from tests.harness import finish, until


def daemons(world):
    return [each.pid for each in world.scratch.processes() if "--detached" in os_api.arguments(each.pid)]


def raw_answer(world, data):
    with socket.socket(socket.AF_UNIX) as client, client.makefile("rb") as answer:
        client.connect(str(world.paths.socket))
        client.sendall(data)
        return msgspec.msgpack.decode(answer.read(int.from_bytes(answer.read(4))))


def test_twenty_racing_clients_start_one_daemon_despite_a_stale_socket(world):
    world.ctl("status")
    world.kill_daemon()
    assert world.paths.socket.is_socket()
    clients = [world.start("status", "nobody") for _ in range(20)]
    assert {finish(client) for client in clients} == {(0, "gone\n", "")}
    assert daemons(world) == [world.daemon_pid]


@pytest.mark.thorough
def test_start_status_restart_and_stop(world):
    assert world.json("daemon", "status", code=1) == {"running": False, "pid": None}
    first = world.json("daemon", "start")["pid"]
    assert world.json("daemon", "status")["pid"] == first == world.daemon_pid
    assert world.json("daemon", "restart")["pid"] != first and os_api.process(first) is None
    world.ctl("daemon", "stop")
    assert daemons(world) == [] and not world.paths.socket.exists()
    assert "not running" in world.out("daemon", "stop")
    assert "is listening" in world.paths.log.read_text()


def test_help_and_completion_start_no_daemon(world):
    assert "converse" in world.out("--help") and "--worktree" in world.out("launch", "--help")
    assert "_AGYCTL_COMPLETE" in world.run(["agyctl"], {"_AGYCTL_COMPLETE": "source_bash"}).stdout
    words = {"_AGYCTL_COMPLETE": "complete_bash", "COMP_WORDS": "agyctl read-", "COMP_CWORD": "1"}
    assert world.run(["agyctl"], words).stdout.split() == ["read-turn", "read-events"]
    assert world.daemon_pid is None


def test_a_usage_error_exits_2(world):
    assert "Did you mean 'status'" in world.ctl("sttus", code=2).stderr
    assert "--nope" in world.ctl("status", "--nope", code=2).stderr


def test_a_second_daemon_is_refused_and_a_foreground_one_logs_plain_lines(world):
    daemon = world.spawn(["agyd"])
    assert "is listening at" in daemon.stderr.readline()
    second = world.run(["agyd"])
    assert second.returncode == 1 and f"pid {daemon.pid}" in second.stderr
    daemon.terminate()
    assert finish(daemon) == (0, "", "agyd: agyd has stopped\n")


def test_a_daemon_that_only_carries_mail_loads_no_other_feature(world):
    with (log := world.root / "imports").open("w") as stderr:
        world.spawn([sys.executable, "-X", "importtime", "-m", "agyd"], stderr=stderr)
    until(lambda: "is listening at" in log.read_text(), "the daemon")

    def loaded():
        return {line.split()[-1] for line in log.read_text().splitlines()}

    world.ctl("listen", "--name", "bob")
    world.ctl("send", "bob", "hello")
    assert "hello" in world.out("wait", "--name", "bob") and world.json("daemon", "status")["problems"] == []
    libraries = {"cryptography", "genai_prices", "httpx2", "markdown_it", "nats", "re2", "rich", "tree_sitter"}
    features = {"agyd.board.runner", "agyd.forge", "agyd.governor.judge", "agyd.hosts.hub", "agyd.plans.parser"}
    assert not loaded() & (libraries | features)
    assert world.json("board", "list")["boards"] == [] and "agyd.board.runner" in loaded()


def test_a_client_that_looks_elsewhere_is_told_where_the_daemon_is(world):
    world.ctl("status")
    assert str(world.paths.socket) in world.refused("status", env={"AGYD_SOCKET": str(world.root / "other.sock")})
    pid = world.daemon_pid
    assert world.json("daemon", "status", env={"XDG_RUNTIME_DIR": str(world.root / "next-login")})["pid"] == pid


def test_a_daemon_that_cannot_start_says_why_at_once_and_in_the_log(world):
    world.paths.ledger.mkdir(parents=True)
    done = world.ctl("status", "--json", code=1)
    error = json.loads(done.stdout)["error"]
    assert error["code"] == "unreachable" and error["message"] in done.stderr
    assert str(world.paths.ledger) in error["message"] and error["message"] in world.paths.log.read_text()


def test_hooks_leave_no_starters_waiting_behind_another(world):
    with (private_folder(world.paths.state) / "start.lock").open("w") as turnstile:
        fcntl.flock(turnstile, fcntl.LOCK_EX)
        assert world.hook("Stop", world.payload()) is None
        starters = world.scratch.processes()
        assert all(os_api.wait_for_exit(each.pid, 20) for each in starters)
    assert world.daemon_pid is None
    world.hook("Stop", world.payload())
    until(lambda: starter.answers(world.paths.socket), "a hook to start the daemon")


# In a /run of its own. A read-only parent keeps even root from making the folder again.
LOGOUT = """
mount -t tmpfs tmpfs /run && mkdir -p /run/user/0 /run/login && mount -t tmpfs tmpfs /run/login
export XDG_RUNTIME_DIR=/run/login/me && mkdir $XDG_RUNTIME_DIR
agyctl launch before . >&2 && agyctl daemon status --json
rm -r $XDG_RUNTIME_DIR
for _ in $(seq 100); do mount -o remount,bind,ro /run/login && break; sleep 0.1; done  # Busy during any write.
agyctl launch between . >&2 && agyctl daemon status --json
mount -o remount,bind,rw /run/login && mkdir $XDG_RUNTIME_DIR
agyctl daemon status --json && agyctl daemon restart >&2
agyctl converse before hi --json && agyctl converse between hi --json
"""


@pytest.mark.thorough
@pytest.mark.skipif(not shutil.which("unshare") or os.getuid() != 0, reason="needs a mount namespace")
@pytest.mark.linux
def test_the_daemon_and_its_workers_outlast_a_logout_and_the_next_login(world):
    done = world.run(["unshare", "--mount", "sh", "-ec", LOGOUT])
    assert done.returncode == 0, done.stderr
    *daemons, first, second = map(json.loads, done.stdout.splitlines())
    assert [Path(each["socket"]).parts[2] for each in daemons] == ["login", "user", "login"]
    assert len({each["pid"] for each in daemons}) == 1 and first["reply"] == second["reply"] == "You said: hi"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"[workers]\nidle_timout = 1", "idle_timout"),
        (b"[workers]\nidle_timeout = 'soon'", "workers.idle_timeout"),
        (b"[workers", "config.toml"),
        ("retention_days = 1".encode("utf-16"), "UTF-8"),
    ],
)
@pytest.mark.thorough
def test_bad_settings_are_named_and_leave_a_running_daemon_alone(world, content, cause):
    pid = world.json("daemon", "start")["pid"]
    world.paths.config.write_bytes(content)
    assert cause in world.refused("daemon", "restart") and world.daemon_pid == pid
    world.kill_daemon()
    assert cause in world.refused("status")


def test_settings_saved_on_windows_read_the_same(world):
    world.paths.config.write_bytes("\ufeff[governor]\r\nprofile = 'strict'\r\n".encode())
    assert world.json("governor", "explain", "true")["profile"] == "strict"


def test_bad_frames_are_answered_and_harm_nobody(world):
    pid = world.json("daemon", "start")["pid"]
    assert "over the limit" in raw_answer(world, (2**31).to_bytes(4))[2]
    assert "malformed" in raw_answer(world, b"\0\0\0\3\xc1\xc1\xc1")[2]
    newer = frames.Command(frames.VERSION + 1, b"12345678", b"status\0", b"/", b"", 0, 0, 0, 0)
    assert b"agyctl daemon restart" in raw_answer(world, frames.encode(newer))[2]
    request = {"type": "Stop", "name": "w", "new": 1}
    call = msgspec.msgpack.encode([3, frames.CALL_VERSION, b"12345678", request, b"/", b"", 0])
    refusal = raw_answer(world, len(call).to_bytes(4) + call)[2]
    assert "unknown field `new`" in refusal and "agyctl daemon restart" in refusal
    assert world.json("daemon", "status")["pid"] == pid


def test_everything_is_private_whatever_the_umask(world):
    world.launch(umask=0)
    world.ctl("converse", "w", "hi", umask=0)
    for top in (world.paths.state, world.paths.runtime):
        modes = {path: stat.S_IMODE(path.lstat().st_mode) for path in (top, *top.rglob("*")) if not path.is_symlink()}
        assert {path: mode for path, mode in modes.items() if mode & 0o077} == {}


@pytest.mark.skipif(os.getuid() != 0, reason="needs root, to act as a second user")
@pytest.mark.linux
def test_a_second_user_is_let_in_by_no_socket_even_with_the_modes_opened(world):
    world.launch()
    world.ctl("converse", "w", "hi")
    world.top.chmod(0o755)
    sockets = [path for path in world.top.rglob("*") if path.is_socket() and not path.is_symlink()]
    command = frames.Command(frames.VERSION, b"12345678", b"status\0", b"/", b"", 0, 0, 0, 0)
    visitor = """
import os, socket, sys
os.setuid(65534)
try:
    open(sys.argv[1]).close()
    print("read")
except PermissionError:
    pass
for path in sys.argv[3:]:
    os.chdir("/")
    with socket.socket(socket.AF_UNIX) as client:
        try:
            client.connect(f"/proc/self/fd/{path}")
            client.sendall(bytes.fromhex(sys.argv[2]) + b"\\nprompt 99 {}\\nclose\\n")
            print("answered" if client.recv(1) else "", end="")
        except (PermissionError, ConnectionError):
            pass
"""
    held = [os.open(path, os.O_PATH) for path in sockets]
    argv = [sys.executable, "-c", visitor, str(world.paths.ledger), frames.encode(command).hex(), *map(str, held)]
    for mode in (0o600, 0o666):
        for path in sockets:
            path.chmod(mode)
        done = world.run(argv, pass_fds=held)
        assert (done.returncode, done.stdout, done.stderr) == (0, "", "")
    list(map(os.close, held))
    assert len(sockets) >= 2 and world.json("converse", "w", "still warm")["state"] == "succeeded"
    assert len(world.agy_records("start")) == 1


@pytest.mark.parametrize(
    ("keep", "junk", "called"), [(4096, b"\xff" * 20_000, "corrupt"), (0, b"", "emptied")], ids=["corrupt", "emptied"]
)
@pytest.mark.thorough
def test_a_damaged_ledger_is_kept_aside_with_a_message(world, keep, junk, called):
    world.launch()
    world.ctl("daemon", "stop")
    damaged = world.paths.ledger.read_bytes()[:keep] + junk
    world.paths.ledger.write_bytes(damaged)
    assert f"{called} ledger was kept aside" in world.ctl("status").stderr
    [kept] = [path for path in world.paths.state.glob("*.corrupt-*") if path.name[-1].isdigit()]
    assert kept.read_bytes() == damaged and str(kept) in world.out("daemon", "status")


@pytest.mark.thorough
def test_a_corrupt_ledger_is_salvaged_as_the_output_says_and_costs_only_its_bad_page(world):
    agyd, notes = world.client(), [f"note {number:02} {'x' * 1500}" for number in range(20)]
    bob, _ = world.session("bob"), agyd.launch("w")
    for note in notes:
        agyd.send("bob", note)
    world.ctl("daemon", "stop")
    with world.paths.ledger.open("r+b") as file:
        file.seek(file.read().rindex(b"note 10") // 4096 * 4096)
        file.write(b"\xff" * 4096)
    assert "daemon merge" in world.ctl("status").stderr
    [kept] = world.paths.state.glob("*.corrupt-*[0-9]")
    said = world.out("daemon", "salvage", kept).splitlines()
    assert said[0] == "Salvaged all but some rows of deliveries, messages."
    assert world.run(["sh", "-ec", said[-1]]).returncode == 0
    assert agyd.converse("w", "hi").ok and world.peer("bob")["unread"] == 18
    read = [message["text"] for message in bob.json("wait")["messages"]]
    assert read == [note for note in notes if note in read] and len(read) == 18
    assert "cannot salvage" in world.refused("daemon", "salvage", world.paths.log)


def test_a_newer_ledger_is_refused_and_untouched(world):
    world.launch()
    world.ctl("daemon", "stop")
    ledger = sqlite3.connect(world.paths.ledger)
    ledger.execute("PRAGMA user_version = 999")
    ledger.close()
    before = world.paths.ledger.read_bytes()
    assert "newer agyd" in world.refused("status")
    assert world.paths.ledger.read_bytes() == before


@pytest.mark.skipif(not shutil.which("unshare") or os.getuid() != 0, reason="needs a network namespace")
@pytest.mark.linux
def test_no_daemon_is_started_from_inside_agys_sandbox(world):
    done = world.run(["unshare", "--net", "agyctl", "list"], {"ANTIGRAVITY_CONVERSATION_ID": "c"})
    assert done.returncode == 1 and "MCP" in done.stderr and world.daemon_pid is None


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd")
def test_the_units_pass_systemds_own_check(world):
    units = sorted(map(str, shipped("systemd").iterdir()))
    done = world.run(["systemd-analyze", "--user", "verify", "--recursive-errors=no", *units])
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.skipif(not shutil.which("systemd-socket-activate"), reason="needs systemd")
def test_socket_activation_notifies_and_leaks_nothing_to_agy(world):
    world.paths.runtime.mkdir(0o700)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
        manager.bind(str(world.root / "notify"))
        manager.settimeout(30)
        passed = [f"--setenv={name}" for name in (*world.env, f"NOTIFY_SOCKET={world.root}/notify")]
        activator = world.spawn(
            [
                "systemd-socket-activate",
                "-l",
                world.paths.socket,
                *passed,
                shutil.which("agyd", path=world.env["PATH"]),
            ]
        )
        until(lambda: starter.answers(world.paths.socket))
        world.launch()
        assert manager.recv(100) == b"READY=1"
    assert world.json("daemon", "status")["pid"] == activator.pid
    world.ctl("converse", "w", "hi")
    assert sorted(map(int, world.agy_records("start")[0]["fds"])) == [0, 1, 2]
    world.ctl("daemon", "stop")
    assert activator.wait() == 0 and world.paths.socket.exists()
