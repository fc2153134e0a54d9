"""One thread, with members on agyd and on the real agent-peer."""

import json
import os

from tests.harness import finish, until
from tests.interop.partners import json_lines, peer_cli, peer_inbox, peer_listener, use_agent_peer


def file_of(world, suffix="jsonl"):
    return world.home / f".agent-peer/threads/t.{suffix}"


def theirs(world):
    return [each["content"] for each in json_lines(file_of(world)) if "event" not in each]


def ours(world):
    return [json.loads(line) for line in world.out("logs", "--thread", "t", "-a", "--raw", code=None).splitlines()]


def post(world, text, sender="theirs"):
    peer_cli(world, "send", "--thread", "t", text, "--sender", sender)


def test_racing_posts_appear_once_and_in_one_order_on_both_sides(world):
    use_agent_peer(world)
    world.ctl("list")
    loop = 'for n in $(seq 10); do "$0" send --thread t "$1 $n" --sender "$1" || exit; done'
    posters = {"a": "agyctl", "b": "agent-peer", "c": "agyctl", "d": "agent-peer"}
    for process in [world.spawn(["sh", "-c", loop, program, name]) for name, program in posters.items()]:
        assert finish(process)[0] == 0
    until(lambda: len(theirs(world)) >= 40 and len(ours(world)) >= 40)
    for posts, text in ((json_lines(file_of(world)), "content"), (ours(world), "text")):
        assert [each["seq"] for each in posts] == list(range(1, 41))
        for name in posters:
            assert [each[text] for each in posts if each[text][0] == name] == [f"{name} {n}" for n in range(1, 11)]
    assert [each["text"] for each in ours(world)] == theirs(world)


def test_a_post_is_in_the_file_by_the_time_it_is_accepted(world):
    use_agent_peer(world)
    agyd = world.client()
    for count in range(1, 4):
        agyd.post("t", f"post {count}")
        assert len(theirs(world)) == count


def test_a_thread_opens_with_its_history_which_wakes_nobody(world):
    post(world, "read before")
    peer_cli(world, "thread", "t", "--name", "mover", "--timeout", 1)
    post(world, "old news for @w")
    world.launch("w")
    world.ctl("send", "--thread", "t", "new")
    read = lambda name: [each["text"] for each in world.json("thread", "t", "--name", name)["messages"]]  # noqa: E731
    assert read("newcomer") == ["read before", "old news for @w", "new"]
    assert read("mover") == ["old news for @w", "new"]
    assert world.peer("w")["unread"] == 0 and world.prompts() == []
    until(lambda: (cursor := world.home / ".agent-peer/cursors/thread.t.newcomer.json").exists() and cursor.read_text())
    peer_cli(world, "thread", "t", "--name", "newcomer", "--timeout", 0.2, code=1)


def test_a_blocked_reader_on_either_side_gets_the_others_post(world):
    world.ctl("list")
    reader = world.start("thread", "t", "--name", "ours")
    post(world, "für euch")
    assert "für euch" in finish(reader)[1]
    reader = world.spawn(["agent-peer", "thread", "t", "--name", "theirs", "--timeout", "20"])
    world.ctl("send", "--thread", "t", "für uns", "--sender", "ours")
    assert "für uns" in finish(reader)[1]


def test_a_mention_wakes_its_target_once(world):
    peer_listener(world, "theirs")
    member, stranger = world.session("member"), world.session("stranger")
    member.ctl("thread", "t", "--leave")
    until(file_of(world, "presence.json").exists)
    post(world, "@member @stranger @theirs look")  # agent-peer pushes this to the stranger, and the file has it too.
    world.ctl("send", "--thread", "t", "no mention, and from nobody who was called")
    member.ctl("send", "--thread", "t", "@theirs your turn")
    for session in (member, stranger):
        assert [each["text"] for each in session.json("wait")["messages"]] == ["@member @stranger @theirs look"]
        session.ctl("wait", "--timeout", 0.2, code=1)
    [push] = until(lambda: peer_inbox(world, "theirs"))
    assert push["content"].startswith("[thread: t #3 from member · ") and "@theirs your turn" in push["content"]


def test_its_follower_gets_every_post_of_ours(world):
    peer_listener(world, "theirs")
    peer_cli(world, "thread", "t", "--name", "theirs", "--follow", "--timeout", 0.1, code=1)
    world.ctl("send", "--thread", "t", "plain")
    [push] = until(lambda: peer_inbox(world, "theirs"))
    assert "]: plain\n" in push["content"]


def test_a_post_is_kept_while_the_file_is_locked_and_mirrored_after_a_crash(world):
    post(world, "first")
    file_of(world, "lock").write_text(str(os.getpid()))
    assert world.json("send", "--thread", "t", "second")["seq"] == 2
    until(lambda: "t.lock is locked" in "".join(world.json("daemon", "status")["problems"]))
    world.kill_daemon()
    assert theirs(world) == ["first"]
    file_of(world, "lock").write_text("not a pid")
    world.ctl("list")
    until(lambda: theirs(world) == ["first", "second"])
    post(world, "third")
    until(lambda: [each["text"] for each in ours(world)] == ["first", "second", "third"])


def test_a_torn_or_replaced_file_loses_and_repeats_nothing(world):
    post(world, "first", sender="user")
    whole = file_of(world).read_text()
    file_of(world).write_text(whole + '{"seq": 2, "ts": 1, "fr')
    world.ctl("send", "--thread", "t", "second")
    until(lambda: '"second"' in file_of(world).read_text())
    assert "second" in peer_cli(world, "logs", "--thread", "t")
    file_of(world).write_text(whole)
    post(world, "third")
    until(lambda: len(ours(world)) >= 3)
    found = [(each["sender"], each["text"]) for each in ours(world)]
    assert found == [("peer-user", "first"), ("user", "second"), ("theirs", "third")]
