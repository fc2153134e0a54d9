"""What the stand-in does not act out: a few lines of Python play an agy with one oddity each."""

import shutil
import sys
from pathlib import Path

from agyd.system import os_api
from agyd.testing.stand_in import without_rule
from tests.harness import until

_PRELUDE = """
import json, os, select, sys

def line(event, **payload):
    return json.dumps({"event": event, "conversation_id": "c1", event: payload}) + "\\n"

def said(index, text):
    return line("step_update", step_index=index, state="DONE", step_type="agent_response", text_delta=text)

def out(*lines):
    print(*lines, sep="", end="", flush=True)

INIT, SUCCESS = line("init"), line("result", status="SUCCESS")
if "--version" in sys.argv:
    sys.exit(print("1.5.13"))
"""


def launch(world, *lines, flags=()):
    program = world.root / "odd-agy"
    program.write_text("\n".join([f"#!{sys.executable} -IS", _PRELUDE, *lines]))
    program.chmod(0o700)
    world.launch("w", *flags, env={"AGY_BIN": str(program)})


def test_a_prompt_that_a_departing_agy_never_read_goes_to_the_next_one(world):
    launch(
        world,
        "out(INIT)",
        "out(said(1, json.loads(input())['message']['content']), SUCCESS)",
        "select.select([0], [], [])",
    )
    prompts = ["one", "two", "x" * 100_000]
    assert [without_rule(world.out("converse", "w", text)) for text in prompts] == prompts


def test_a_prompt_that_agy_read_is_never_offered_again(world):
    launch(world, "out(INIT)", "input()", "out(said(1, 'one'), SUCCESS)", "input()")
    world.ctl("converse", "w", "one")
    assert world.json("converse", "w", "two", code=3)["reason"] == "crashed"


def test_what_agy_says_after_its_result_is_not_the_answer(world):
    launch(world, "out(INIT)", "for _ in sys.stdin: out(said(1, 'The answer.'), SUCCESS, said(2, 'A task ended.'))")
    turn = world.json("converse", "w", "hi", "--with-turn")
    assert turn["reply"] == "The answer." and "A task ended." not in str(turn)
    assert "A task ended." in world.out("read-events", "w")


def test_a_result_that_cannot_be_read_still_ends_the_turn(world):
    launch(world, "out(INIT)", "for _ in sys.stdin: out(said(1, 'Done.'), line('result', status={'code': 0}))")
    turn = world.json("converse", "w", "hi", 10, code=3)
    assert (turn["reason"], turn["reply"]) == ("agy_error", "Done.") and '"code": 0' in turn["detail"]


def test_a_result_from_before_the_prompt_is_no_success(world):
    launch(world, "out(line('result', status='SUCCESS', response='Old.'))", "input()", flags=("--conversation", "c1"))
    assert world.json("converse", "w", "hi", code=3)["reason"] == "start_failed"


def test_a_flood_on_stderr_is_thinned_and_its_end_is_kept(world):
    launch(world, "out(INIT)", "input()", "sys.stderr.write('noise\\n' * 1_000_000 + 'error: the cause\\n')")
    turn = world.json("converse", "w", "hi", 10, code=3)
    assert turn["reason"] == "crashed" and "the cause" in turn["detail"]
    assert 100 < world.out("read-events", "w").count("noise") < 10_000


def test_an_agy_that_reads_nothing_and_ignores_signals_is_still_ended(world):
    deaf = "import signal; signal.signal(signal.SIGINT, signal.SIG_IGN); out(INIT); signal.pause()"
    world.configure(workers={"exit_grace": 1})
    launch(world, deaf)
    world.ctl("send", "w", "x" * 100_000)
    pid = until(lambda: (worker := world.json("status", "w"))["conversation_id"] and worker["pid"])
    world.ctl("interrupt", "w")
    assert os_api.process(pid) is None and world.json("read-turn", "w")["reason"] == "interrupted"


def test_a_keeper_that_could_not_start_does_not_hold_up_a_handoff(world):
    world.configure(workers={"idle_timeout": 0})
    world.ctl("launch", "w", "--conversation", "c1", env={"AGY_WORKER_DIR": str(world.root / "files")})
    world.ctl("install")
    [folder] = Path(world.root, "files/w").iterdir()
    shutil.rmtree(folder)
    folder.touch()
    assert world.json("converse", "w", "hi", code=3)["reason"] == "start_failed"
    assert world.out("handoff", "w", timeout=10) == "agy --conversation c1"
