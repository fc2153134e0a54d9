"""Threads: backlogs, presence and mentions."""

import re
import sqlite3
from contextlib import closing

from tests.harness import finish, until


def said(out):
    return re.findall("^> (.*)", out, re.M)


def post(session, text, thread="room"):
    return session.out("send", "--thread", thread, text)


def blocked_reader(world, name, *flags):
    def entries():
        with closing(sqlite3.connect(world.paths.ledger)) as ledger:
            return ledger.execute("SELECT 1 FROM members WHERE name = ? AND active", [name]).fetchall()

    reader = world.start("thread", "room", "--name", name, *flags)
    until(entries)
    return reader


def test_a_late_reader_gets_the_backlog_without_its_own_posts(world):
    alice, bob = world.session("alice"), world.session("bob")
    assert post(alice, "one").startswith("posted #1 in room")
    post(bob, "mine"), post(alice, "two"), post(alice, "elsewhere", "other")
    out = bob.out("thread", "room")
    assert said(out) == ["one", "two"] and "[thread: room #3 from alice" in out
    bob.ctl("thread", "room", "--timeout", 0.01, code=1)
    assert said(world.out("logs", "--thread", "room")) == ["one", "mine", "two"]
    assert "Did you mean room?" in world.refused("logs", "--thread", "rom")


def test_a_gated_member_is_pushed_only_what_calls_for_it(world):
    alice, bob = world.session("alice"), world.session("bob")
    bob.ctl("thread", "room", "--timeout", 0.01, code=1)
    for text in ("banter", "see `@bob`", "me@bob.example", "@bobby", "@Bob, look", "@all", "now [stop]"):
        post(alice, text)
    out = bob.out("wait")
    assert said(out) == ["@Bob, look", "@all", "now [stop]"] and "agyctl send --thread room" in out
    assert world.peer("alice")["unread"] == 0


def test_follow_pushes_everything_until_leave(world):
    alice, bob = world.session("alice"), world.session("bob")
    bob.ctl("thread", "room", "--follow", "--timeout", 0.01, code=1)
    post(alice, "followed")
    bob.ctl("thread", "room", "--leave")
    post(alice, "banter"), post(alice, "@bob still")
    assert said(bob.out("wait")) == ["followed", "@bob still"]


def test_a_blocked_reader_gets_no_push_as_well(world):
    alice, bob = world.session("alice"), world.session("bob")
    world.waiter("bob")
    reader = blocked_reader(world, "bob")
    assert "already running" in bob.refused("thread", "room")
    post(alice, "@bob hello")
    assert said(finish(reader)[1]) == ["@bob hello"]
    assert (world.peer("bob")["unread"], world.peer("bob")["status"]) == (0, "waiting")


def test_a_member_whose_reader_has_gone_is_knocked_for_mentions_made_in_the_gap(world):
    world.configure(mesh={"knock_after": 2})
    alice, bob = world.session("alice"), world.session("bob")
    post(alice, "first")
    bob.ctl("thread", "room")
    post(alice, "banter"), post(alice, "@bob in the gap")
    world.kill_daemon()
    assert said(bob.out("wait", "--timeout", 30)) == ["@bob in the gap"]


def test_a_reader_that_comes_back_in_time_is_not_knocked(world):
    alice, bob = world.session("alice"), world.session("bob")
    post(alice, "first")
    bob.ctl("thread", "room")
    post(alice, "@bob in the gap")
    bob.ctl("wait", "--timeout", 0.01, code=1)
    assert said(bob.out("thread", "room")) == ["@bob in the gap"] and world.peer("bob")["unread"] == 0


def test_mention_only_counts_what_it_passes_over(world):
    alice, bob = world.session("alice"), world.session("bob")
    reader = blocked_reader(world, "bob", "--mention-only", "--match", "land+ed")
    post(alice, "one"), post(alice, "two"), post(alice, "It LANDED")
    out = finish(reader)[1]
    assert said(out) == ["It LANDED"] and "+2 not shown: agyctl logs --thread room -n 3" in out
    post(alice, "three"), post(alice, "@bob four")
    assert said(bob.out("thread", "room", "--mention-only", "--context")) == ["three", "@bob four"]
    for flags in (
        ["--context"],
        ["--match", "x"],
        ["--mention-only", "--timeout", 1],
        ["--mention-only", "--match", "("],
    ):
        bob.refused("thread", "room", *flags, code=2)


def test_a_long_backlog_comes_in_pages(world):
    bob, agyd = world.session("bob"), world.client()
    for number in range(20):
        agyd.post("room", f"{number} {'x' * 1000}")
    pages = []
    while len(pages) == 0 or "remaining" in pages[-1]:
        pages.append(bob.out("thread", "room"))
    assert [line.split()[0] for page in pages for line in said(page)] == list(map(str, range(20)))
    assert max(len(page.encode()) for page in pages) < 8192


def test_a_stop_starts_the_next_turn_of_a_worker_that_was_reading_the_thread(world):
    gate = world.gate()
    world.launch()
    world.ctl("send", "w", gate.step)
    gate.reached()
    blocked_reader(world, "w")
    post(world, "[stop] wrong branch")
    world.ctl("wait-for-turn", "w", "--turn", 1, code=3)
    until(lambda: "> [stop] wrong branch" in world.prompts()[-1])


def test_thread_and_join_exit_as_agent_peers_do(world):
    for flags in (["--match=x"], ["--context"], ["--mention-only", "--match=("], ["--mention-only", "--timeout=1"]):
        world.refused("thread", "room", *flags, code=2)
    for command in (["join", "room"], ["thread", "room", "-i", "-I", "-a"]):
        assert "terminal" in world.refused(*command)
    world.refused("send", "--thread", "room", " ")
    world.refused("send", "--thread", "room", "bob", "an extra target")


def test_a_call_that_reaches_nobody_is_reported_and_an_answer_reaches_its_caller(world):
    client = world.client()
    world.session("ann"), world.session("api")
    receipt = client.post("t", "@apy, is @api/client broken? @all", sender="ann")
    assert receipt.detail == "" and receipt.note.startswith("Not called: @apy (nobody has that name).")
    assert client.post("t", "Over to @api.", sender="ann").note == ""
    world.kill_daemon()
    assert client.post("t", "@user do you know?", sender="api").detail == "calls user"
    assert client.post("t", "It is.", sender="api").detail == "calls ann"
    assert client.post("t", "Another matter.", sender="api").detail == ""
    assert [post.text for post in client.read_thread("t", "ann", mention_only=True).messages] == ["It is."]
    assert client.post("t", "Thanks.", sender="ann").detail == ""
