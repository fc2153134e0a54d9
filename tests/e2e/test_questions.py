"""A worker asks, a person answers; and what is refused because it could never end well."""

import pytest

from tests.harness import finish, until

PEERS = "not the user's approval"


def question(world, name="w"):
    return world.client().status(name).question


def test_a_plain_send_answers_a_blocked_worker_once_across_a_restart(world):
    world.launch()
    for count, asking in enumerate(["'which port' --await-reply 60", "'which port'; agyctl wait"], 1):
        world.ctl("send", "w", f"!run (agyctl send user {asking}) >answer\n!say Done.")
        assert until(lambda: question(world)) == "which port"
        world.kill_daemon()
        assert question(world) == "which port"
        receipt = world.json("send", "w", "port 8080")
        assert receipt["turn"] == count and receipt["answers"] and not question(world)
        assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "Done."
        answer = (world.project / "answer").read_text()
        assert "from the user" in answer and "> port 8080" in answer and PEERS not in answer
    assert len(world.prompts()) == 2 and world.peer("w")["unread"] == 0
    assert "8080" not in str(world.agy_records("model_call"))


def test_an_answer_that_is_printed_as_the_daemon_dies_is_printed_once_and_is_no_prompt(world):
    world.launch()
    asking = "head -c 65536 /dev/zero; agyctl send user 'which port' --await-reply 60"  # It finds its pipe full.
    world.ctl("send", "w", f"!run ({asking}) | (until [ -e go ]; do sleep 0.05; done; cat >answer)\n!say Done.")
    until(lambda: question(world))
    world.ctl("send", "w", "port 8080")
    until(lambda: not question(world))
    world.kill_daemon()
    (world.project / "go").touch()
    assert world.json("wait-for-turn", "w")["turns"][0]["reply"] == "Done."
    assert (world.project / "answer").read_text().count("> port 8080") == 1
    assert len(world.prompts()) == 1 and world.peer("w")["unread"] == 0


def test_an_answer_that_no_turn_has_taken_is_a_prompt_and_is_followed(world):
    world.launch()
    world.ctl("converse", "w", "!run agyctl send user '[fyi] half way, ok?'; agyctl send user 'See /a?b=1'")
    assert not question(world)
    world.ctl("converse", "w", "!run agyctl send user 'Which database?'; agyctl send user Thanks.")
    assert question(world) == "Which database?"
    asked = world.json("wait")["messages"][2]["id"]
    world.ctl("send", "w", "--reply-to", asked, "postgres")
    assert world.json("wait-for-turn", "w")["turns"][0]["prompt"] == "postgres" and not question(world)

    gate = world.gate()
    world.ctl("send", "w", f"!run agyctl send user 'Which version?'\n{gate.step}")
    gate.reached()
    answering = world.start("converse", "w", "sixteen")
    until(lambda: not question(world))
    world.ctl("interrupt", "w")
    assert finish(answering)[:2] == (0, "You said: sixteen\n")
    assert world.json("wait-for-turn", "w")["turns"][0]["prompt"] == "sixteen"
    assert world.prompts().count("sixteen") == 1


def test_notify_hears_of_questions_and_failures_and_holds_nothing_up(world):
    log, gate = world.root / "notified", world.root / "go"
    hang = f"for _ in $(seq 200); do [ -e {gate} ] || sleep 0.05; done"
    world.configure(notify=f'{hang}; echo "$AGYD_NOTIFY_KIND $DISPLAY $(head -1)" >>{log}; exit 1')
    world.launch()
    world.env["DISPLAY"] = ":7"  # Which the daemon was started without.
    waiting = world.start("wait")
    world.ctl("send", "w", "!run agyctl send user '$(touch pwned) ok?'\n!fail crash")
    assert "ok?" in finish(waiting)[1] and not log.exists()
    gate.touch()
    asked, failed = until(lambda: log.exists() and len(lines := log.read_text().splitlines()) == 2 and lines)
    assert asked == "question :7 w: $(touch pwned) ok?" and failed.startswith("notice :7 w turn 1 failed (crashed)")
    assert "`notify` command failed with exit code 1" in world.json("daemon", "status")["problems"][0]


def test_a_worker_reaches_its_launcher_and_cannot_take_the_users_mail(world):
    lead = world.session("lead")
    lead.ctl("launch", "w")
    lead.kill()
    assert world.json("prune")["removed"] == []
    script = "agyctl send lead one; agyctl send launcher two; agyctl wait --name user 2>refusal"
    world.ctl("converse", "w", f"!run {script}")
    assert [each["text"] for each in world.session("lead").json("wait")["messages"]] == ["one", "two"]
    assert "an agent cannot take it" in (world.project / "refusal").read_text()
    person = world.session("desk")
    person.ctl("send", "user", "a note")
    assert "> a note" in person.out("wait", "--name", "user")


def test_nothing_meant_for_a_stopped_worker_reaches_its_successor(world):
    gate, ann = world.gate(), world.session("ann")
    world.launch()
    world.ctl("send", "w", f"!run agyctl thread t --follow --timeout 0.01; agyctl send user 'Sure?'\n{gate.step}")
    gate.reached()
    asking = world.start("send", "w", "old mail", "--sender", "ann", "--await-reply")
    until(lambda: world.peer("w")["unread"])
    world.ctl("stop", "w")
    code, _, err = finish(asking)
    assert code == 1 and "the worker was stopped" in err and "stopped before it read" in ann.out("wait")
    world.kill_daemon()
    assert "has been stopped" in world.refused("send", "w", "old job")
    assert "@w (stopped)" in ann.ctl("send", "--thread", "t", "@w old post").stderr
    world.launch()
    assert not question(world)
    ann.ctl("send", "--thread", "t", "old thread")
    world.ctl("converse", "w", "new job")
    assert world.peer("w")["unread"] == 0 and "old" not in str(world.prompts()[1:])
    assert not [call for call in world.agy_records("model_call") if call["injected"]]


@pytest.mark.parametrize(
    ("first", "last"),
    [
        ("converse c hi", "converse a hi"),
        pytest.param("send c hi --await-reply", "wait-for-turn a", marks=pytest.mark.thorough),
        pytest.param("wait-for-turn c", "send a hi --await-reply", marks=pytest.mark.thorough),
    ],
)
def test_the_worker_that_would_close_a_ring_of_waits_is_told_at_once(world, first, last):
    gate, client = world.gate(), world.client(AGYD_UNCONFINED="1")  # A confined worker waits only for its children.
    for name in "abc":
        client.launch(name)
    client.send("c", f"{gate.step}\n!run agyctl {last} 2>refusal; agyctl send b done\n!say Free.")
    waits = {name: world.project / f"{name}.waits" for name in "ab"}
    for name, command in (("b", first), ("a", "wait-for-turn b")):
        client.send(name, f"!run agyctl {command} >{waits[name]} 2>&1 & sleep 1; touch {name}.ready; wait")
    until(lambda: (world.project / "a.ready").exists() and (world.project / "b.ready").exists())
    gate.open()
    assert all(turn.ok for turn in client.wait_for_turn("a,b,c", 30).turns)
    assert (
        "c would wait for a, which is waiting for b, which is waiting for c" in (world.project / "refusal").read_text()
    )
    assert client.status("a").queued == 0 and world.peer("a")["unread"] == 0


def test_whoever_a_worker_has_asked_answers_with_a_plain_send_and_what_is_for_later_is_a_new_job(world):
    lead, peer = world.session("lead"), world.session("peer")
    lead.ctl("launch", "w", world.project)
    cases = [
        (lead, "lead 'which port' --await-reply 60", "your launcher's answer"),
        (lead, "launcher 'which port?'; agyctl wait", "your launcher's answer"),
        (peer, "peer 'which port' --await-reply 60", "come from peers"),
        (world, "user 'which port' --await-reply 60", "the user's own answer"),
    ]
    for asked, asking, label in cases:
        turn = lead.json("send", "w", f"!run (agyctl send {asking}) >answer")["turn"]
        assert "which port" in asked.out("wait")
        job = asked.json("send", "w", "a new job", "--priority", "later")["turn"]
        asked.ctl("send", "w", "port 8080")
        assert job == turn + 1 and world.ctl("wait-for-turn", "w", "--turn", job)
        answer = (world.project / "answer").read_text()
        assert "> port 8080" in answer and label in answer and "a new job" not in answer
