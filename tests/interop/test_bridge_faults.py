"""Bad frames, records and folders on the other side of the bridge."""

import json
import os
import signal
import socket

import pytest

from agyd.system import PORTABLE, os_api
from tests.harness import PATIENCE, captures, kill, until
from tests.interop.partners import Claude, json_lines, peer_listener, records, use_agent_peer


def frame(text, sender="theirs"):
    return (
        json.dumps({"type": "user", "from": sender, "message": {"content": text}}, ensure_ascii=False).encode() + b"\n"
    )


def connect(world, name="ours"):
    connection = socket.socket(socket.AF_UNIX)
    connection.connect(records(world)[name]["messagingSocketPath"])
    return connection


def write(world, *pieces):
    """Returns once the daemon has read it all and hung up, without a word."""
    with connect(world) as connection:
        for piece in pieces:
            connection.sendall(piece)
        connection.shutdown(socket.SHUT_WR)
        assert connection.recv(1) == b""


def mail(world):
    return [(each["sender"], each["text"]) for each in world.json("inbox", "--name", "ours")["messages"]]


def test_bad_frames_cost_only_themselves(world):
    world.session("ours")
    big = "é" * 500_000
    with connect(world) as half_open:
        half_open.sendall(b'{"type": "us')
        write(world)
        write(world, b'{"type": "auth", "token": "wrong"}\n' + frame("unwelcome"))
        write(world, b"\xff\n[]\n" + b"[" * 100_000 + b'\n{"type": "user"}\n{"type": "control"}\n', frame("after junk"))
        write(world, b'{"type": "user", "from": "theirs", "message": {"content": "half \\ud83d"}}')
        write(world, frame(big), frame("x" + big))  # One of the two is split inside a character.
        with pytest.raises(ConnectionError):
            write(world, b"x" * 20_000_000)
        assert [text for _, text in mail(world)] == ["after junk", "half ?", big, "x" + big]


def test_no_frame_passes_as_the_user_the_daemon_or_a_session_of_ours(world):
    world.session("ours")
    world.launch("w")
    claims = {"user": "peer-user", "AGYD": "peer-AGYD", "w": "peer-w", "../../x": "x", "12": "peer-12"}
    write(world, *(frame("hello", claimed) for claimed in claims))
    assert [sender for sender, _ in mail(world)] == list(claims.values())


def test_no_record_takes_a_reserved_name_or_a_live_one(world):
    world.session("ours")
    for name in ("user", "ours", "../x"):
        Claude(world, name)
    names = {peer["name"]: peer["kind"] for peer in world.json("list")["peers"]}
    assert names == {"ours": "process", "peer-user": "claude", "ours-2": "claude", "x": "claude"}


def test_bad_records_hide_no_healthy_peer(world):
    peer_listener(world, "healthy")
    record = records(world)["healthy"]
    path = record.pop("path")
    path.write_text(path.read_text() + '"junk"}\0')
    bystander = world.session().process.pid
    stale = {**record, "name": "stale", "pid": bystander, "messagingSocketPath": str(world.top / "socks/gone.sock")}
    bad = {"torn": '{"pid": 1', "list": "[]", "huge": json.dumps({**record, "pid": 10**30}), "stale": json.dumps(stale)}
    for name, content in bad.items():
        path.with_name(f"{name}.json").write_text(content)
    path.with_name("folder.json").mkdir()
    assert [peer["name"] for peer in world.json("list")["peers"]] == ["healthy"]
    path.write_text('{"pid": ')
    assert world.peer("healthy")["alive"] and world.json("send", "healthy", "hello")["status"] == "written"


def test_the_mesh_goes_on_when_the_shared_folders_cannot_be_written(world):
    (blocker := world.home / ".agent-peer").touch()
    ours = world.session("ours")
    world.ctl("send", "ours", "hello")
    world.ctl("send", "--thread", "t", "kept")
    assert "hello" in ours.out("wait") and ".agent-peer" in "".join(world.json("daemon", "status")["problems"])
    blocker.unlink()
    use_agent_peer(world)
    until(lambda: not world.json("daemon", "status")["problems"])
    assert "ours" in records(world)
    until(lambda: "kept" in str(json_lines(blocker / "threads/t.jsonl")))


def test_switched_off_the_bridge_touches_nothing(world):
    world.configure(mesh={"bridge": False})
    world.session("ours").ctl("send", "--thread", "t", "hello")
    assert not (world.home / ".agent-peer").exists() and not (world.top / "socks").exists()


def test_captured_frames_and_threads_are_understood(world):
    folder = captures() / "mesh"
    (threads := world.home / ".agent-peer/threads").mkdir(parents=True)
    (threads / "demo.jsonl").write_bytes((folder / "thread-demo.jsonl").read_bytes())
    world.session("ours")
    write(world, (folder / "frames-to-managed-peer.ndjson").read_bytes().partition(b"\n")[2])
    assert mail(world) == [("alice", "[fyi]: héllo")]
    posts = world.json("thread", "demo", "--name", "ours")["messages"]
    assert [post["text"] for post in posts] == ["[fyi]: hello @bob", "banter", "@carol done"]


# The part of an endpoint that keeps its record current takes a moment to end.
_SLOW_TO_CLOSE = """
import anyio
from agyd.bridge import endpoints

keep_current = endpoints._keep_current

async def slowly(*arguments):
    try:
        await keep_current(*arguments)
    finally:
        with anyio.CancelScope(shield=True):
            await anyio.sleep(1.5)

endpoints._keep_current = slowly
"""


def test_a_holder_is_replaced_though_its_endpoint_is_slow_to_close(world):
    world.start_changed_daemon(_SLOW_TO_CLOSE)
    world.session("ours")
    kill(holder := records(world)["ours"]["pid"])
    until(lambda: records(world).get("ours", {}).get("pid", holder) != holder, "another holder")


# The daemon is told to stop in the middle of looking a sender up.
_STOPS_IN_A_LOOK_UP = """
import signal, anyio
from agyd.bridge.inbound import Inbound

sender = Inbound._sender

async def slowly(self, *arguments):
    signal.raise_signal(signal.SIGTERM)
    await anyio.sleep(0.3)
    return await sender(self, *arguments)

Inbound._sender = slowly
"""


def test_a_message_that_is_being_taken_in_as_the_daemon_stops_is_kept(world):
    world.start_changed_daemon(_STOPS_IN_A_LOOK_UP)
    world.session("ours")
    daemon = world.daemon_pid
    write(world, frame("one"), frame("two"))
    assert os_api.wait_for_exit(daemon, PATIENCE)
    assert [text for _, text in mail(world)] == ["one", "two"]


def test_messages_that_a_held_up_daemon_has_not_looked_at_when_it_stops_are_kept(world):
    world.session("ours")
    daemon, texts = world.daemon_pid, [f"number {number}" for number in range(20)]
    os.kill(daemon, signal.SIGSTOP)
    for text in texts:
        with connect(world) as connection:
            connection.sendall(frame(text))
    os.kill(daemon, signal.SIGTERM), os.kill(daemon, signal.SIGCONT)
    assert os_api.wait_for_exit(daemon, PATIENCE)
    assert [text for _, text in mail(world)] == texts


# The daemon is told to stop when a relay has accepted a connection, and has yet to say so.
_STOPS_BEFORE_A_RELAY_SPEAKS = """
import signal, anyio
from agyd.bridge.holders import Relay

accept = Relay.accept

async def late(self, listener):
    Relay.accept = accept
    link = await accept(self, listener)
    signal.raise_signal(signal.SIGTERM)
    await anyio.sleep(0.2)
    return link

Relay.accept = late
"""


@pytest.mark.skipif(not PORTABLE, reason="only macOS has relays")
def test_a_message_that_only_a_relay_has_seen_when_the_daemon_stops_is_kept(world):
    world.start_changed_daemon(_STOPS_BEFORE_A_RELAY_SPEAKS)
    world.session("ours")
    daemon = world.daemon_pid
    with connect(world) as connection:
        connection.sendall(frame("one"))
        connection.shutdown(socket.SHUT_WR)
        assert os_api.wait_for_exit(daemon, PATIENCE)
    assert [text for _, text in mail(world)] == ["one"]
