"""agyd's workers and governor on Google's real engine, with a scripted model."""

import pytest

from tests.e2e.governed import events, install_hooks
from tests.engine import ScriptedModel, call, install, poll, run
from tests.harness import PATIENCE, until


@pytest.fixture
def model(world):
    install_hooks(world)
    with ScriptedModel() as model:
        world.env["AGY_BIN"] = str(install(world.root / "engine", model.url))
        yield model


def write(path, text):
    return call("write_to_file", TargetFile=str(path), CodeContent=text, Overwrite=True, Description="A file")


def test_a_worker_does_real_work_is_closed_and_remembers_it_on_resuming(world, model):
    world.configure(workers={"idle_timeout": 0})
    model.script += [write(world.project / "note", "apple"), run("tr a-z A-Z < note | tee loud"), "wrote", "recalled"]
    world.launch("w")
    assert world.out("converse", "w", "first prompt") == "wrote"
    assert (world.project / "loud").read_text().strip() == "APPLE"
    until(lambda: events(world, "w", "session_end"), "agy to be closed")

    assert world.out("converse", "w", "second prompt") == "recalled"
    assert len(events(world, "w", "session_start")) == 2
    marks = ["first prompt", "APPLE", "second prompt"]
    assert sorted(marks, key=model.requests[-1].text.index) == marks


def test_an_interrupt_during_a_held_poll_ends_the_task_and_leaves_a_usable_conversation(world, model):
    world.configure(workers={"exit_grace": PATIENCE})  # The engine must get to cancel its task before it is killed.
    model.script += [run("tail -f /dev/null", 500), poll, poll]
    world.launch("w")
    world.ctl("send", "w", "first prompt")
    until(lambda: world.json("governor", "report")["held"], "the second poll to be held")
    world.ctl("interrupt", "w")
    assert world.json("read-turn", "w")["reason"] == "interrupted"

    model.script[:] = [lambda request: call("manage_task", Action="status", TaskId=request.task_id), "usable"]
    assert world.out("converse", "w", "second prompt", 30) == "usable"
    assert "first prompt" in model.requests[-1].text
    assert "Status: CANCELED" in model.requests[-1].tool_results[-1]


def test_denials_and_rewrites_take_effect(world, model):
    world.configure(governor={"rules": {"reads": "on"}})
    big, cases = world.project / "big.py", world.project / "benchmarks/cases.json"
    big.write_text("".join(f"line {number}\n" for number in range(1, 3001)))
    cases.parent.mkdir()
    cases.write_text("[1]")
    model.script += [
        call("view_file", AbsolutePath=str(big)),
        write(cases, "[]"),
        run("rm -r benchmarks"),
        run("sleep 1 && echo in the foreground", 100),
    ]
    world.launch("w")
    world.ctl("converse", "w", "go")
    read, written, removed, slow = model.requests[-1].tool_results
    assert "line 150" in read and "line 151" not in read
    assert all("denied by pre-tool hook: This would change" in result for result in (written, removed))
    assert cases.read_text() == "[1]"
    assert "in the foreground" in slow and "background task" not in slow
    assert world.out("read-turn", "w").count("> governor: ") == 4


def test_a_held_poll_returns_when_the_engines_task_ends(world, model):
    model.script += [run("head -n 1 pipe", 500), poll, poll]
    world.run(["mkfifo", "pipe"])
    world.launch("w")
    world.ctl("send", "w", "go")
    until(lambda: world.json("governor", "report")["held"], "the second poll to be held")
    (world.project / "pipe").write_text("over\n")
    world.ctl("wait-for-turn", "w", 20)
    _, early, held = model.requests[-1].tool_results
    assert "Status: RUNNING" in early and "Status: DONE" in held
