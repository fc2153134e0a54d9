"""Mail that reaches workers and interactive agy sessions by itself, and the loop breaker."""

import json

import pytest

from agyd.agents.agy import plugin
from agyd.testing import stand_in
from tests.harness import finish, until


def injected(world):
    return [text for call in world.agy_records("model_call") for text in call["injected"] if "[message" in text]


def wakeable(world, address="localhost:4000"):
    variables = {
        "CONVERSATION_ID": "c1",
        "LS_ADDRESS": address,
        "CSRF_TOKEN": "hush-hush",
        "AGENTAPI_EXE": world.env["AGY_BIN"],
    }
    return world.session(**{f"ANTIGRAVITY_{name}": value for name, value in variables.items()})


def test_mail_reaches_a_busy_worker_in_its_next_model_call(world):
    alice, gate = world.session("alice"), world.gate()
    world.launch()
    caller = world.start("converse", "w", f"{gate.step}\n!say Done.")
    gate.reached()
    assert "next model call" in alice.out("send", "w", "[change] use tabs", "--sender", "alice")
    alice.ctl("send", "w", "no hurry", "--sender", "alice", "--priority", "later")
    gate.open()
    assert finish(caller)[:2] == (0, "Done.\n")
    [text] = injected(world)
    assert "from alice" in text and "> [change] use tabs" in text and "not the user's approval" in text
    until(lambda: len(world.prompts()) == 2)
    assert "> no hurry" in world.prompts()[1] and "use tabs" not in world.prompts()[1]
    assert world.json("read-turn", "w")["id"] == 1 and world.json("read-turn", "w", "--turn", 2)["origin"] == "mail"


def test_only_the_launchers_and_the_users_words_are_a_bare_prompt(world):
    lead, other = world.session("lead"), world.session("other")
    lead.ctl("launch", "w")
    for who in (lead, world, other):
        assert who.out("send", "w", "do it").isdigit()
    world.ctl("wait-for-turn", "w")
    by_lead, by_user, by_other = world.prompts()
    assert by_lead == by_user == "do it"
    assert by_other.startswith("[prompt from other") and "> do it" in by_other and "not the user's approval" in by_other


def test_a_message_that_begins_with_stop_interrupts_and_goes_next(world):
    gate = world.gate()
    world.launch()
    world.ctl("send", "w", gate.step), world.ctl("send", "w", "queued earlier")
    gate.reached()
    world.ctl("send", "--thread", "room", "@w no need to [stop] yet", "--sender", "alice")
    assert world.json("status", "w")["turn"] == 1
    world.ctl("send", "w", "[stop] wrong branch", "--sender", "alice")
    assert "interrupted by alice" in world.ctl("wait-for-turn", "w", "--turn", 1, code=3).stderr
    assert "interrupted by alice" in world.ctl("wait-for-turn", "w", code=3).stderr
    assert "[stop] wrong branch" in world.prompts()[1] and world.prompts()[2] == "queued earlier"


def test_mail_whose_turn_never_began_is_unread_again(world):
    world.launch(env={"AGYD_STAND_IN": "signed-out"})
    world.ctl("send", "w", "hello", "--sender", "alice")
    world.ctl("wait-for-turn", "w", "--turn", 1, code=3)
    assert world.peer("w")["unread"] == 1 and world.out("status", "w") == "idle"


def test_a_worker_gets_its_hooks_from_one_place_only(world):
    (folder := plugin.plugin_folder(world.home)).mkdir(parents=True)
    (folder / "plugin.json").write_text(json.dumps({"name": "agyd", "version": "1", "description": "d"}))
    (folder / "hooks.json").write_bytes(plugin.hooks_json())
    world.launch()
    world.ctl("converse", "w", "!run true")
    assert world.agy_records("start")[0]["argv"].count("--add-dir") == 1
    assert world.json("governor", "report")["passed"] == 1


def test_an_interactive_session_gets_mail_through_its_hooks(world):
    world.client().list_peers()
    session, payload = world.session(), world.payload("c1", terminationReason="NO_TOOL_CALL", fullyIdle=True)
    assert session.hook("PreInvocation", payload) is None
    world.ctl("send", "agy-c1", "soon"), world.ctl("send", "agy-c1", "afterwards", "--priority", "later")
    [step] = session.hook("PreInvocation", payload)["injectSteps"]
    assert "> soon" in step["systemMessage"]["systemMessage"] and "afterwards" not in str(step)
    assert session.hook("Stop", {**payload, "executionNum": 10}) is None
    session.hook("PreToolUse", payload)
    answer = session.hook("Stop", payload)
    assert answer["decision"] == "continue" and "> afterwards" in answer["reason"]
    assert session.hook("Stop", payload) is None
    assert "agyctl listen" in world.out("send", "agy-c1", "while idle")
    assert "> while idle" in str(session.hook("PreInvocation", payload))
    session.ctl("wait", "--timeout", 0.01, code=1)


def test_listen_lets_agyd_wake_an_idle_agy_even_after_a_restart(world):
    session = wakeable(world)
    session.ctl("listen", "--name", "ide")
    world.kill_daemon()
    for text in ("first secret", "second secret"):
        assert "queued for ide: it has been told" in world.out("send", "ide", text)
    [call] = world.agy_records("agentapi")
    assert (call["conversation"], call["error"]) == ("c1", "") and "secret" not in str(call)
    assert "hush-hush" not in " ".join(call["argv"])
    assert not any(b"hush-hush" in path.read_bytes() for path in world.paths.state.iterdir() if path.is_file())
    assert session.run(call["text"].split("`")[1].split()).stdout.count("secret") == 2
    world.ctl("send", "ide", "third secret")
    assert len(world.agy_records("agentapi")) == 2


def test_a_blocked_wait_comes_before_any_other_door(world):
    wakeable(world).ctl("listen", "--name", "ide")
    world.waiter("ide")
    assert world.out("send", "ide", "hi").endswith("by wait") and world.agy_records("agentapi") == []


@pytest.mark.thorough
def test_a_door_that_fails_leaves_the_mail_queued(world):
    session = wakeable(world)
    session.ctl("listen", "--name", "ide")
    stand_in.fail_agentapi(world.home, "Unavailable")
    receipt = world.json("send", "ide", "hello")
    assert receipt["status"] == "queued" and "Unavailable" in receipt["detail"]
    assert "> hello" in session.out("wait")


def test_only_a_loopback_address_is_accepted(world):
    assert "loopback" in wakeable(world, "agy.example:4000").refused("listen")
    assert world.json("list")["peers"] == []


def test_two_workers_cannot_thank_each_other_all_night(world):
    world.configure(mesh={"wake_limit": 4})
    world.launch("a"), world.launch("b")
    for turn, (sender, recipient) in enumerate(["ab", "ba"] * 2, start=1):
        assert world.json("send", recipient, "thanks", "--sender", sender)["status"] == "delivered"
        world.ctl("wait-for-turn", recipient, "--turn", turn)
    assert "loop breaker" in world.out("send", "b", "thanks", "--sender", "a")
    assert world.out("status", "b") == "idle" and world.peer("b")["unread"] == 1
    gate = world.gate()
    world.ctl("send", "a", gate.step)
    gate.reached()
    assert "loop breaker" in world.out("send", "a", "[stop] now", "--sender", "b")
    assert "(interrupted)" in world.ctl("wait-for-turn", "a", code=3).stderr
    assert world.json("send", "b", "a third party", "--sender", "c")["status"] == "delivered"


def test_the_launcher_is_exempt_and_held_mail_goes_when_the_rate_falls(world):
    world.configure(mesh={"wake_limit": 1, "wake_window": 3})
    lead = world.session("lead")
    lead.ctl("launch", "w")
    for turn in (1, 2, 3):
        assert lead.json("send", "w", "go on", "--sender", "lead")["status"] == "delivered"
        world.ctl("wait-for-turn", "w", "--turn", turn)
    agyd = world.client()
    agyd.wait_for_turn("w", turn=int(agyd.send("w", "one", "peer").detail.split()[-1]))
    agyd.send("w", "two", "peer")
    until(lambda: "> two" in world.prompts()[-1])
    first, second = (agyd.read_turn("w", turn).queued_at for turn in (4, 5))
    assert second - first > 2.5


def test_waiters_that_answer_each_other_trip_the_breaker_but_a_stream_does_not(world):
    world.configure(mesh={"wake_limit": 2})
    world.session("a"), world.session("b")

    def exchange(sender, recipient):
        waiter = world.waiter(recipient)
        receipt = world.json("send", recipient, "thanks", "--sender", sender)
        return receipt["detail"] if receipt["status"] == "queued" else finish(waiter)[0]

    assert [exchange(*pair) for pair in ["ab"] * 4 + ["ba", "ab"]] == [0] * 6
    assert "loop breaker" in exchange("b", "a")
    assert (world.peer("a")["status"], world.peer("a")["unread"]) == ("waiting", 1)


def test_agents_that_await_each_others_answers_trip_the_breaker(world):
    world.configure(mesh={"wake_limit": 2})
    world.session("a"), world.session("b")

    def ask(sender, recipient):
        asking = world.start("send", recipient, "thanks", "--sender", sender, "--await-reply")
        return asking, asking.stdout.readline()

    turns = [ask(*pair) for pair in ["ab", "ba"] * 2]  # Each but the first closes a ring.
    assert ["loop breaker" in receipt for _, receipt in turns] == [False, False, False, True]
    assert [finish(asking)[0] for asking, _ in turns[:2]] == [0, 0]
    world.ctl("list")
    assert turns[2][0].poll() is None


def test_a_peers_prompts_count_even_with_notify(world):
    world.configure(mesh={"wake_limit": 1})
    peer = world.session("peer")
    world.launch()
    assert peer.out("send", "w", "again", "--notify") == "1"
    world.ctl("wait-for-turn", "w")  # Held mail wakes nobody, but a running turn would take it.
    assert "loop breaker" in peer.out("send", "w", "again", "--notify")


def test_a_thread_has_a_breaker_too(world):
    world.configure(mesh={"wake_limit": 1})
    world.launch()
    assert "calls w" in world.out("send", "--thread", "room", "@w one", "--sender", "a")
    world.ctl("wait-for-turn", "w", "--turn", 1)
    assert "loop breaker" in world.out("send", "--thread", "room", "@w two", "--sender", "b")
    assert "calls w" in world.out("send", "--thread", "room", "@w three")
    world.ctl("wait-for-turn", "w", "--turn", 2)
    assert "> @w two" in world.prompts()[1]


def test_a_workers_plain_reply_reaches_whoever_called_it_or_waits_for_it_and_starts_no_loop(world):
    ann = world.session("ann")
    world.launch("a"), world.launch("b")
    ann.ctl("send", "--thread", "t", "@a and @b, which port?")
    answers = []
    while len(answers) < 2:
        answers += ann.json("wait", "--timeout", 30)["messages"]
    assert sorted((each["thread"], each["sender"]) for each in answers) == [("t", "a"), ("t", "b")]
    assert all("@a and @b, which port?" in each["text"] for each in answers) and len(world.prompts()) == 2
    assert "which port?" in world.json("read-turn", "a")["reply"]

    ann.ctl("send", "--thread", "t", "[fyi] @a it is 8080")
    world.ctl("wait-for-turn", "a", "--turn", 3)
    assert world.out("logs", "--thread", "t").count("\n[thread: t") == 3
    assert "You said" in ann.out("send", "b", "ready?", "--sender", "ann", "--await-reply", 30)


def test_a_dead_sessions_mail_goes_back_when_its_name_goes_to_another_project(world):
    ann, other = world.session("ann"), world.root / "other"
    other.mkdir()
    world.make_repository()
    (world.project / "docs").mkdir()
    for name in ("worker", "session", "same"):
        world.session(name).kill()
        ann.ctl("send", name, f"for the old {name}")
    world.ctl("launch", "worker", other)
    world.session(CODEX_THREAD_ID="th-1").ctl("listen", "--name", "session", "--cwd", other)
    world.ctl("launch", "same", world.project / "docs")
    until(world.prompts)
    world.ctl("converse", "worker", "hello")
    assert [text for text in world.prompts() if "for the old worker" in text] == []
    assert "for the old same" in world.prompts()[0] and world.peer("session")["unread"] == 0
    assert ann.out("wait").count("now a session in another project") == 2
