"""Setting up a hub, and taking it down."""

import json
import shutil
import socket
import stat
from types import SimpleNamespace

import pytest

from agyctl import NotFound
from agyd.hosts import hub
from agyd.hosts.membership import Hub
from agyd.hosts.nats_server import make_certificate
from tests.harness import files_holding, until
from tests.hosts.fleet import nats_server, sees, take, texts


def test_one_machine_is_in_no_hub(world):
    assert "in no hub" in world.out("hub", "status", code=1)
    assert "no host is called 'box'" in world.refused("send", "bob@box", "hello")


def test_three_commands_make_a_mesh_and_a_revoked_host_is_cut_off(fleet):
    desk, box = fleet.machine(), fleet.machine()
    fleet.hub = desk
    assert "cannot be a host's name" in desk.refused("hub", "start", "--name", "a.b")
    assert "Write it as ADDR:PORT" in desk.refused("hub", "start", "--name", "desk", "--listen", "4222")
    with socket.create_server(("127.0.0.1", 0)) as taken:
        listen = f"127.0.0.1:{taken.getsockname()[1]}"
        assert "address already in use" in desk.refused("hub", "start", "--name", "desk", "--listen", listen)
    assert f"desk is the hub at tls://{listen}" in desk.out("hub", "start", "--name", "Desk", "--listen", listen)
    token = desk.out("hub", "invite", "box")
    assert "not a whole token" in box.refused("hub", "join", input=token[:-9])
    assert "\n" not in token and "desk  up" in box.out("hub", "join", input=f"{token[:80]}\r\n{token[80:]}\n")
    secret = json.loads(box.paths.membership.read_text())["own"]["password"]
    for world in (desk, box):
        holders = files_holding(world.paths.state, secret)
        assert {(each.parent.name, stat.S_IMODE(each.stat().st_mode)) for each in holders} == {("hub", 0o600)}

    here, there = desk.client(), box.client()
    desk.ctl("hub", "stop")
    assert not fleet.server() and "cannot be reached" in until(lambda: there.hub_status().problem)
    assert there.send("user@desk", "kept").status == "queued" and there.send("user", "local").id
    desk.ctl("hub", "start")
    sees(there, "desk")
    assert texts(here.wait(timeout=30)) == ["kept"]

    desk.ctl("hub", "revoke", "box")
    assert there.send("user@desk", "too late").status == "queued"
    assert "it has been revoked" in until(lambda: "revoked" in (problem := there.hub_status().problem) and problem)
    assert "revoked" in str(box.json("daemon", "status")["problems"])
    with pytest.raises(NotFound):
        here.send("user@box", "to nobody")
    assert "agyctl hub revoke box" in box.ctl("hub", "leave").stderr
    assert "never confirmed" in take(there, "user", 2)[1].text and not box.paths.hub.exists()
    assert "revoked" in (said := box.refused("hub", "join", input=token)) and "agyctl hub invite box" in said

    there.join_hub(here.invite_host("box").token)
    there.send("user@desk", "back")
    assert texts(here.wait(timeout=30)) == ["back"]
    there.leave_hub()
    until(lambda: not here.hub_status().hosts)
    assert "hub stop" in desk.refused("hub", "leave")
    here.stop_hub(), here.leave_hub()
    assert not fleet.server() and not desk.paths.hub.exists()


def test_by_default_the_hub_listens_on_loopback_and_its_server_is_looked_for_in_usr_sbin(monkeypatch):
    assert Hub("password", {}).listen == "127.0.0.1:4222"
    monkeypatch.setattr(shutil, "which", lambda name, path: f"/usr/sbin/{name}" if "/usr/sbin" in path else None)
    call = SimpleNamespace(caller=SimpleNamespace(env={"PATH": "/nowhere"}, cwd="/"))
    assert hub._find_server(call) == "/usr/sbin/nats-server"


def test_a_missing_server_is_named(world):
    if nats_server() == "/usr/sbin/nats-server":
        pytest.skip("it is installed where agyd always looks")
    with pytest.raises(NotFound, match="apt install nats-server"):
        world.client(PATH="/nowhere").start_hub("desk")


@pytest.mark.thorough
def test_a_server_with_another_certificate_is_refused(fleet):
    desk, box = fleet.add("desk"), fleet.machine()
    token = desk.out("hub", "invite", "box")
    desk.ctl("hub", "stop")
    make_certificate(desk.paths.hub)
    desk.ctl("hub", "start")
    assert "does not show the certificate" in box.refused("hub", "join", input=token)
