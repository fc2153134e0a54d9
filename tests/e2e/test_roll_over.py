"""A worker that goes on in a new conversation, from its own hand-over note."""

import random
import shutil
import time

import pytest

from agyctl import Conflict
from agyd.system import os_api
from tests.board.driving import Driver, task
from tests.harness import finish, until

NOTE = "The parser is half done."
SERVER = '!tool run_command {"CommandLine": "tail -f /dev/null", "IsDaemon": true}'
LONG_WORK = "Write the parser.\n!sleep 0\n!tokens 5000\n!run echo first >> log\n!say Stopping here."


def launch(world, *note_steps, **options):
    """A worker whose model writes a note when asked, and finishes an unfinished request."""
    (rules := world.root / "rules.toml").write_text(f"""
        [[rule]]
        when = "^Write a hand-over note"
        steps = {list(note_steps or [f"say {NOTE}"])}
        [[rule]]
        when = "Continue this unfinished|stays as it is"
        steps = ["run echo second >> log", "say All done."]
    """)
    agyd = world.client(AGYD_STAND_IN_SCRIPT=str(rules))
    agyd.launch("w", **options)
    return agyd


def conversations(world):
    """For each prompt, the number of the conversation that got it."""
    ids = [record["conversation"] for record in world.agy_records("prompt")]
    return [list(dict.fromkeys(ids)).index(id) for id in ids]


def test_the_new_conversation_begins_with_the_brief_the_note_and_a_search_that_works(world):
    agyd = launch(world, brief="Use tabs.", budget=10_000)
    first = agyd.converse("w", "!say The word is aardvark.")
    assert NOTE in world.out("roll-over", "w") + world.out("read-turn", "w", "--turn", first.id + 1)
    asked = world.agy_records("prompt")[1]
    assert all(topic in asked["text"] for topic in ("goal", "decisions", "state of the files", "left to do", "failed"))
    assert os_api.process(asked["pid"]) is None
    with pytest.raises(Conflict, match="done nothing"):
        agyd.roll_over("w")
    second = agyd.converse("w", "Go on.\n!say Going.")
    agyd.converse("w", "And again.")

    opening = world.prompts()[2]
    assert conversations(world) == [0, 0, 1, 1] and world.prompts()[3] == "And again."
    assert opening.startswith("Use tabs.") and opening.index(NOTE) < opening.index("Go on.")
    [search] = [line.partition(": ")[2] for line in opening.splitlines() if line.startswith("To search")]
    assert "The word is aardvark" in world.run(["sh", "-c", search.replace("WORD", "aardvark")]).stdout

    worker, history = agyd.status("w"), agyd.turns("w")
    assert (worker.tokens, worker.budget, history.totals.tokens) == (400, 10_000, 400)
    assert [turn.conversation_id for turn in history.turns[::2]] == [first.conversation_id, second.conversation_id]
    assert agyd.read_turn("w", first.id).reply == "The word is aardvark."
    handed = world.ctl("handoff", "w")
    assert second.conversation_id in handed.stdout and first.conversation_id in handed.stderr


def test_a_large_context_rolls_over_before_the_next_turn_and_only_if_asked(world):
    agyd = launch(world, roll_over=4000)
    agyd.launch("plain")
    for name in ("w", "plain"):
        agyd.converse(name, "!sleep 0\n!tokens 5000\n!say Large.")
        turn = agyd.converse(name, "!say Small.")
        assert (turn.reply, len(turn.moves)) == ("Small.", name == "w")
    assert conversations(world) == [0, 0, 1, 2, 2] and len(agyd.turns("w").turns) == 2


def test_a_long_turn_rolls_over_in_the_middle_and_is_one_turn_to_its_caller(world):
    world.make_repository()
    gate = world.gate()
    agyd = launch(world, gate.step[1:], f"say {NOTE}", roll_over=4000)
    world.session("bob")
    caller = world.start("converse", "w", LONG_WORK, "--json")
    gate.reached()
    assert agyd.status("w").note == "writing a hand-over note"
    world.ctl("send", "w", "Mind the comments.", "--sender", "bob")
    queued = agyd.send("w", "!say Next.")
    gate.open()
    assert finish(caller)[0] == 0 and agyd.wait_for_turn("w", 20).turns[0].id == queued.turn

    turn, _ = agyd.turns("w").turns
    assert (turn.reply, turn.changed_files, turn.tokens) == ("All done.", ["log"], 10_500)
    assert (world.project / "log").read_text() == "first\nsecond\n" and conversations(world) == [0, 0, 1, 1]
    assert NOTE in world.prompts()[2] and "Write the parser." in world.prompts()[2]
    assert any("end your turn now" in str(call["injected"]) for call in world.agy_records("model_call"))
    [told] = [call for call in world.agy_records("model_call") if "Mind the comments" in str(call["injected"])]
    assert told["conversation"] == turn.conversation_id


@pytest.mark.parametrize("failure", ["fail empty", pytest.param("fail crash", marks=pytest.mark.thorough)])
def test_without_a_note_the_old_conversation_stays_and_the_work_goes_on(world, failure):
    agyd = launch(world, failure, roll_over=4000)
    turn = agyd.converse("w", LONG_WORK)
    assert (turn.reply, turn.moves) == ("All done.", [])
    world.ctl("roll-over", "w", code=3)
    assert agyd.converse("w", "!say Still here.").ok and set(conversations(world)) == {0}


def test_it_never_rolls_over_under_a_running_command(world):
    agyd = launch(world, roll_over=4000)
    assert agyd.converse("w", f"{SERVER}\n{LONG_WORK}").reply == "Stopping here."
    with pytest.raises(Conflict, match="still running"):
        agyd.roll_over("w")
    assert agyd.converse("w", "!say Next.").moves == [] and conversations(world) == [0, 0]


def test_a_command_that_starts_during_the_note_calls_the_roll_over_off(world):
    agyd = launch(world, SERVER[1:], f"say {NOTE}")
    agyd.converse("w", "hello")
    assert "still running" in world.ctl("roll-over", "w", code=3).stderr
    assert agyd.status("w").moves == []


def test_a_long_note_is_cut_and_the_cut_says_how_to_read_the_rest(world):
    agyd = launch(world, f"say {'word ' * 6000}aardvark")
    agyd.converse("w", "hello"), agyd.roll_over("w"), agyd.converse("w", "!say I will read the rest.")
    opening = world.prompts()[-1]
    assert 24_000 < len(opening) < 25_000 and "aardvark" not in opening
    command = opening.partition("(Cut. All of it: ")[2].partition(")")[0]
    assert "aardvark" in world.run(command.split()).stdout


@pytest.mark.thorough
def test_the_turn_timeout_covers_the_whole_of_a_turn_that_rolls_over(world):
    """Each segment is well within the limit, and the first two together are too."""
    (rules := world.root / "slow.toml").write_text("""
        [[rule]]
        when = "Continue this unfinished"
        steps = ["sleep 9", "say All done."]
    """)
    agyd = world.client(AGYD_STAND_IN_SCRIPT=str(rules))
    agyd.launch("w", roll_over=4000, turn_timeout=12)
    turn = agyd.converse("w", LONG_WORK.replace("!sleep 0", "!sleep 6"))
    assert (turn.reason, len(turn.moves)) == ("timeout", 1)


def test_a_restart_after_the_worker_was_told_to_stop_does_not_take_its_last_remark_for_the_answer(world):
    agyd, gate = launch(world, roll_over=4000), world.gate()
    agyd.send("w", LONG_WORK.replace("!say", f"{gate.step}\n!say"))
    gate.reached()
    world.kill_daemon()
    gate.open()
    assert agyd.wait_for_turn("w").turns[0].reply == "All done." and NOTE in world.prompts()[-1]


def test_growth_is_measured_from_where_the_conversation_started(world):
    agyd = launch(world, roll_over=60_000)
    turns = [agyd.converse("w", f"!tokens {size}\n!run true\n!say Done.") for size in (62_000, 70_000, 91_000)]
    assert [turn.moves for turn in turns] == [[]] * 3
    agyd.converse("w", "!tokens 93000\n!say Grown.")
    turns = [agyd.converse("w", "!tokens 62000\n!run true\n!say Done.") for _ in range(2)]
    assert [len(turn.moves) for turn in turns] == [1, 0]


def test_a_size_below_any_conversations_start_does_not_roll_over_for_ever(world):
    turn = launch(world, roll_over=50).converse("w", LONG_WORK, 20)
    assert (turn.reply, len(turn.moves)) == ("All done.", 1)


@pytest.mark.thorough
def test_kills_at_any_point_of_a_roll_over_lose_and_repeat_nothing(world):
    agyd, chance, rounds = launch(world, roll_over=4000), random.Random(17), 4
    for _ in range(rounds):
        id = agyd.send("w", LONG_WORK).turn
        while not agyd.read_turn("w", id).ended:
            time.sleep(chance.uniform(0, 0.3))
            world.kill_daemon()
        assert agyd.read_turn("w", id).ok
    # A hook that finds no daemon fails open, so a turn may miss its wrap-up, and roll over before the next one.
    turns = agyd.turns("w").turns
    lines = (world.project / "log").read_text().split()
    assert lines.count("first") == rounds and lines.count("second") == [t.reply for t in turns].count("All done.")
    moves = sum(len(turn.moves) for turn in turns)
    assert moves == max(conversations(world)) == sum(NOTE in prompt for prompt in world.prompts()) >= rounds - 1
    until(lambda: agyd.status("w").state == "idle")


def test_a_boards_authors_roll_over_unasked(world):
    board, gate = Driver(world), world.gate()
    board.plan(task("a", gate.step))
    board.start()
    gate.reached()
    assert [worker.roll_over for worker in world.client().list_workers().workers] == [60_000]


def test_a_roll_over_that_is_still_awaited_supplies_an_environment_that_was_lost_meanwhile(world):
    agyd, gate = launch(world), world.gate()
    agyd.send("w", gate.step)
    gate.reached()
    caller = world.start("roll-over", "w")
    until(lambda: len(agyd.turns("w").turns) == 2, "the roll-over to be queued")
    shutil.rmtree(world.paths.runtime)
    world.kill_daemon()
    gate.open()
    assert finish(caller)[0] == 0 and agyd.converse("w", "hi").ok
    assert conversations(world) == [0, 0, 1]
