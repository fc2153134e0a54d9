"""agyd against the real agent-peer."""

import os
import socket
from pathlib import Path

import psutil
import pytest

from agyd.system import os_api
from tests.harness import files_holding, finish, kill, until
from tests.interop.partners import json_lines, peer_cli, peer_inbox, peer_listener, records

TEXT = "héllo 你好 🙂 " * 600


def texts(mail):
    return [(each["sender"], each["text"]) for each in mail["messages"]]


def test_its_list_shows_ten_identities_each_with_a_pid_of_its_own(world):
    names = [f"ours-{n}" for n in range(9)]
    for name in names:
        world.session(name)
    world.launch("ours-worker")
    listed = peer_cli(world, "list")
    assert all(name in listed for name in [*names, "ours-worker"]) and "Total: 10" in listed
    for record in records(world).values():
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(record["messagingSocketPath"])
            assert os_api.peer_of(connection)[0] == record["pid"]
        assert os_api.process(record["pid"]).parent == world.daemon_pid
        assert os.stat(record["messagingSocketPath"]).st_mode & 0o777 == 0o600
    assert not (world.home / ".claude").exists()


def test_messages_cross_both_ways_whole_and_are_logged_once(world):
    peer_listener(world, "theirs")
    ours = world.session("ours")
    assert world.peer("theirs")["kind"] == "agent-peer"
    assert ours.json("send", "theirs", TEXT)["status"] == "written"
    assert TEXT.strip() in peer_cli(world, "wait", "--name", "theirs", "--timeout", 20)
    peer_cli(world, "send", "ours", f"back {TEXT}", "--sender", "theirs")
    assert texts(ours.json("wait")) == [("theirs", f"back {TEXT}")]
    world.ctl("send", "ours", "native")
    until(lambda: "native" in peer_cli(world, "logs"))
    logged = json_lines(world.home / ".agent-peer/inbox.jsonl")
    assert [(each["from"], each["to"]) for each in logged] == [("ours", "theirs"), ("theirs", "ours"), ("user", "ours")]


def test_its_await_reply_gets_our_answer(world):
    peer_listener(world, "theirs")
    ours = world.session("ours")
    asking = world.spawn(["agent-peer", "send", "ours", "ready?", "--sender", "theirs", "--await-reply", "20"])
    assert texts(ours.json("wait")) == [("theirs", "ready?")]
    ours.ctl("send", "theirs", "quite")
    code, out, _ = finish(asking)
    assert code == 0 and "quite" in out


def test_our_await_reply_gets_its_answer_whoever_asks(world):
    peer_listener(world, "theirs")
    world.session("ours")
    for count, flags in enumerate([["--sender", "ours"], ["--sender", "never-listened"], []], 1):
        asking = world.start("send", "theirs", "ready?", *flags, "--await-reply", 20)
        [question] = until(lambda count=count: peer_inbox(world, "theirs")[count - 1 :])
        peer_cli(world, "send", question["from"], f"answer {count}", "--sender", "theirs")
        code, out, _ = finish(asking)
        assert code == 0 and f"answer {count}" in out
    assert [each["from"] for each in peer_inbox(world, "theirs")] == ["ours", "never-listened", "agyd:user"]


def test_its_message_wakes_a_worker_whose_record_follows_its_state(world):
    world.launch("w")
    peer_cli(world, "send", "w", "wake up", "--sender", "theirs")
    [prompt] = until(world.prompts)
    assert "from theirs" in prompt and "> wake up" in prompt and "not the user's approval" in prompt
    gate = world.gate()
    world.ctl("send", records(world)["w"]["pid"], gate.step)
    gate.reached()
    until(lambda: records(world)["w"]["status"] == "busy")
    gate.open()
    until(lambda: records(world)["w"]["status"] == "idle")
    peer_cli(world, "wait", "--name", "w", "--timeout", 0.2, code=1)
    world.ctl("stop", "w")
    assert records(world) == {}


def test_mail_waits_for_a_listener_that_is_away(world):
    first = peer_listener(world, "theirs")
    assert world.session().json("listen", "--name", "theirs")["name"] == "theirs-2"
    assert "taken" in world.refused("launch", "theirs")
    first.terminate()
    finish(first)
    assert [world.json("send", "theirs", "kept")["status"] for _ in range(2)] == ["queued"] * 2
    peer_listener(world, "theirs")
    until(lambda: len(peer_inbox(world, "theirs")) >= 2)
    assert [each["content"] for each in peer_inbox(world, "theirs")] == ["kept", "kept"]  # A repeat is left as it is.


def test_a_record_outlasts_its_holder_and_the_daemon_but_not_its_session(world):
    theirs = peer_listener(world, "theirs")
    ours = world.session("ours")
    world.ctl("send", "ours", "once")
    until(lambda: peer_inbox(world, "ours"))
    for end in (kill, lambda holder: world.kill_daemon(), lambda holder: world.ctl("daemon", "restart")):
        old = records(world)["ours"]
        end(old["pid"])
        assert os_api.wait_for_exit(old["pid"], 20)
        world.ctl("list")
        until(lambda old=old: not old["path"].exists() and "ours" in records(world))
        assert not Path(old["messagingSocketPath"]).exists()
    peer_cli(world, "send", "ours", "twice", "--sender", "theirs")
    until(lambda: len(peer_inbox(world, "ours")) > 1)
    assert [each["content"] for each in peer_inbox(world, "ours")] == ["once", "twice"]
    holder = records(world)["ours"]["pid"]
    ours.kill()
    until(lambda: not psutil.pid_exists(holder), "the holder to be reaped")
    assert [each["pid"] for each in records(world).values()] == [theirs.pid]


def test_prune_removes_only_the_proven_dead(world):
    dead, live = peer_listener(world, "dead"), peer_listener(world, "live")
    dead.kill()
    dead.wait()
    world.session("ours")
    assert set(records(world)) == {"dead", "live", "ours"}
    assert world.json("prune")["removed"] == ["dead"]
    assert set(records(world)) == {"live", "ours"}
    assert {path.stem for path in world.top.glob("socks/*")} == {
        "live",
        str(live.pid),
        str(records(world)["ours"]["pid"]),
    }


def test_a_session_of_ours_may_use_its_command_under_its_own_name(world):
    one, other = world.session("one"), world.session("other")
    peer_cli(one, "send", "other", "hello", "--sender", "one")
    assert texts(other.json("wait")) == [("one", "hello")]


def test_a_socket_whose_record_was_never_written_is_cleared_by_the_next_daemon(world):
    session = world.session("brief")
    world.kill_daemon()
    session.kill()
    [record] = (world.home / ".agent-peer/sessions").glob("*.json")
    record.unlink()
    world.ctl("list")
    assert [*(world.top / "socks").iterdir(), *record.parent.iterdir()] == []


@pytest.mark.thorough
def test_mail_is_copied_only_once_agent_peer_is_in_use_and_the_copies_go_with_the_ledger(world):
    def copies(text):
        return {each.name for each in files_holding(world.home / ".agent-peer", text)}

    world.session("ours")
    world.ctl("send", "ours", "early secret"), world.ctl("send", "--thread", "t", "early secret post")
    world.ctl("daemon", "stop")
    assert not copies("secret")

    world.ctl("list")
    assert "early secret post" in peer_cli(world, "thread", "t", "--name", "theirs", "--timeout", 20)
    peer_cli(world, "send", "--thread", "t", "their own post", "--sender", "theirs")
    world.ctl("send", "ours", "late secret")
    until(lambda: copies("secret") == {"inbox.jsonl", "ours.jsonl", "t.jsonl"})
    world.ctl("uninstall", "--delete-ledger")
    assert not copies("secret") and copies("their own post")
    assert "their own post" in peer_cli(world, "thread", "t", "--name", "reader", "--timeout", 1)
    peer_cli(world, "logs")
