"""Who is who on the mesh."""

import sqlite3

from tests.e2e.test_threads import blocked_reader
from tests.harness import finish, until


def agy(conversation):
    return {"ANTIGRAVITY_CONVERSATION_ID": conversation}


def test_listen_needs_no_name_and_twice_is_harmless(world):
    session = world.session()
    name = session.json("listen")["name"]
    assert session.run(["sh", "-c", "nice agyctl listen; true"]).stdout == f"Listening as {name}\n"
    [peer] = world.json("list")["peers"]
    assert (peer["name"], peer["pid"], peer["alive"], peer["cwd"]) == (
        name,
        session.process.pid,
        True,
        str(world.project),
    )


def test_a_taken_name_gets_a_suffix_and_never_the_others_mail(world):
    world.session("alice")
    second = world.session(AGENT_PEER_NAME="Alice")
    assert "so you are Alice-2" in second.ctl("listen").stderr
    assert second.json("listen")["name"] == "Alice-2"
    world.ctl("send", "alice", "for the first")
    second.ctl("wait", "--timeout", 0.01, code=1)
    assert "live session" in world.refused("launch", "alice")


def test_a_resumed_conversation_gets_its_name_and_mail_back(world):
    world.session("alice", **agy("c1")).kill()
    assert "offline" in world.out("send", "alice", "while away")
    resumed = world.session(**agy("c1"))
    assert resumed.json("listen")["name"] == "alice"
    assert "while away" in resumed.out("wait")


def test_a_session_that_chooses_a_name_keeps_its_mail(world):
    session = world.session()
    made_up = session.json("listen")["name"]
    world.ctl("send", made_up, "early")
    session.ctl("listen", "--name", "bob")
    assert world.peer(made_up) is None and "early" in session.out("wait")
    assert "to bob, wait" in world.out("inbox") and "to bob, wait" in world.out("logs")


def test_a_conversation_has_one_name_at_a_time(world):
    session = world.session("first", **agy("c1"))
    world.ctl("send", "first", "early")
    session.ctl("listen", "--name", "second")
    assert world.peer("first") is None and "early" in session.out("wait")


def test_listening_again_changes_a_suffixed_name_only_for_the_wanted_one(world):
    first, second, third = (world.session("lead") for _ in range(3))
    world.ctl("send", "lead-3", "mine")
    second.kill()
    assert third.json("listen", "--name", "lead")["name"] == "lead-3"
    first.kill()
    assert third.json("listen", "--name", "lead")["name"] == "lead"
    assert "mine" in third.out("wait", "--timeout", 1)


def test_a_session_that_died_at_work_leaves_its_name_idle(world):
    session = world.session("lead", **agy("c1"))
    session.hook("PreInvocation", world.payload("c1"))
    session.kill()
    world.session("lead")
    assert world.peer("lead")["status"] == "idle"


def test_a_reader_ends_with_its_session_and_leaves_the_mail_to_the_next(world):
    session = world.session("lead")
    readers = world.waiter("lead"), blocked_reader(world, "lead")
    session.kill()
    until(lambda: not world.peer("lead")["alive"])
    world.ctl("send", "lead", "for the next"), world.ctl("send", "--thread", "room", "this too")
    for code, out, err in map(finish, readers):
        assert (code, out) == (1, "") and "has ended" in err
    resumed = world.session("lead")
    assert "for the next" in resumed.out("wait") and "this too" in resumed.out("thread", "room")


def test_a_reader_is_not_left_waiting_under_a_name_that_was_given_up(world):
    session = world.session()
    waiter = world.waiter(session.json("listen")["name"])
    session.ctl("listen", "--name", "bob")
    assert "changed its name" in finish(waiter)[2]


def test_a_subagent_cannot_take_its_parents_mail(world):
    parent = world.session("parent", **agy("root"))
    parent.hook("PreInvocation", world.payload("child", lastUserInput=""))
    world.ctl("send", "parent", "yours"), world.ctl("send", "--thread", "room", "yours too")
    for command in (["wait"], ["thread", "room"], ["inbox", "--clear"]):
        done = parent.run(["env", "ANTIGRAVITY_CONVERSATION_ID=child", "agyctl", *command])
        assert done.returncode == 1 and "subagent" in done.stderr
    assert "yours" in parent.out("wait")


def test_a_death_shows_at_once_and_a_reused_pid_fools_nobody(world):
    first, second = world.session("first"), world.session("second")
    first.kill()
    assert (world.peer("first")["alive"], world.peer("first")["status"]) == (False, "offline")
    ledger = sqlite3.connect(world.paths.ledger, isolation_level=None)
    ledger.execute("UPDATE identities SET pid = ? WHERE name = 'first'", [second.process.pid])
    ledger.execute("UPDATE identities SET birth = 'earlier' WHERE name = 'first'")
    ledger.close()
    assert not world.peer("first")["alive"]
    assert world.json("send", second.process.pid, "by pid")["to"] == "second"


def test_prune_spares_the_living_and_unread_mail(world):
    world.session("live"), world.session("dead").kill(), world.session("has-mail").kill(), world.launch()
    world.ctl("send", "has-mail", "keep me")
    pruned = world.json("prune")
    assert (pruned["removed"], pruned["kept_for_mail"]) == (["dead"], ["has-mail"])
    assert {peer["name"] for peer in world.json("list")["peers"]} == {"live", "has-mail", "w"}
    assert world.json("list", "--cwd", "no-such-folder")["peers"] == []


def test_nobody_can_claim_to_be_the_user(world):
    world.session("bob")
    assert "reserved" in world.refused("listen", "--name", "user")
    assert "reserved" in world.refused("send", "bob", "hi", "--sender", "USER")
    assert "reserved" in world.refused("send", "bob", "hi", env={"AGYD_NAME": "user"})
    world.ctl("send", "bob", "from an agent", env=agy("c1"))
    world.launch()
    world.ctl(
        "converse", "w", "!run env -u AGYD_NAME -u AGENT_PEER_NAME -u ANTIGRAVITY_CONVERSATION_ID agyctl send bob x"
    )
    world.ctl("send", "bob", "from a person")
    assert [message["sender"] for message in world.json("inbox")["messages"]] == ["agy-c1", "w", "user"]


def test_an_agy_session_is_a_peer_from_its_first_hook_and_its_subagents_are_not(world):
    world.client().list_peers()
    session = world.session()
    session.hook("PreInvocation", world.payload("aaaa"))
    session.hook("PreInvocation", world.payload("child", lastUserInput=""))
    [peer] = world.json("list")["peers"]
    assert (peer["name"], peer["kind"], peer["status"], peer["pid"]) == ("agy-aaaa", "agy", "busy", session.process.pid)
    session.hook("Stop", world.payload("aaaa", fullyIdle=True))
    assert world.peer("agy-aaaa")["status"] == "idle"


def test_a_new_conversation_takes_the_last_offline_in_the_cli_but_not_in_the_ide(world):
    world.client().list_peers()
    cli, ide = world.session(), world.session()
    in_ide = {"artifactDirectoryPath": "/h/.gemini/antigravity-ide/brain/x", "transcriptPath": ""}
    for number in "12":
        cli.hook("PreInvocation", world.payload(f"cli{number}"))
        ide.hook("PreInvocation", world.payload(f"ide{number}", **in_ide))
    assert [peer["name"] for peer in world.json("list")["peers"] if not peer["alive"]] == ["agy-cli1"]


def test_a_worker_is_one_peer_whatever_its_hooks_say(world):
    world.launch()
    assert "Listening as w" in world.out("converse", "w", "!run agyctl listen --name other", "--with-turn")
    until(lambda: world.peer("w")["status"] == "idle")
    assert [(peer["name"], peer["kind"]) for peer in world.json("list")["peers"]] == [("w", "worker")]
