"""A board whose authors are on other machines. They share nothing with it but the hub."""

import os
import shutil
from pathlib import Path

import pytest

from agyd.system import os_api
from tests.board.driving import BRANCH, Driver, Pause, task
from tests.harness import until

LARGE = 2_200_000  # The server takes 2 MiB at once.
WHERE = "!run echo $PLACE > {}.txt"


def machines(fleet, **env):
    desk, box = fleet.machine(), fleet.machine()
    desk.env["PLACE"], box.env["PLACE"] = "desk", "box"
    desk.env.update(env)
    board = Driver(desk)
    board.rules({"no 42": ["run echo 42 > answer"], "answers:": ["run cat ready lib.txt hint > port"]})
    box.env["AGYD_STAND_IN_SCRIPT"] = desk.env["AGYD_STAND_IN_SCRIPT"]
    fleet.hub = desk
    desk.client().start_hub("desk", "127.0.0.1:0", False)
    assert box.client().join_hub(desk.client().invite_host("box").token, True).connected
    return desk, box, board


def sites(box):
    return [path for path in box.paths.state.glob("sites/*/*/tasks/*") if path.is_dir()]


@pytest.mark.thorough
def test_tasks_are_written_there_and_land_here(fleet):
    """Each way, a bundle is too large for one message."""
    desk, box, board = machines(fleet)
    (desk.project / "large").write_bytes(os.urandom(LARGE))
    desk.git("add", "large"), desk.git("commit", "-qm", "Add a large file")
    (made := box.root / "made").write_bytes(os.urandom(LARGE))
    check = "test -e answer || { echo no $((6*7)); false; }"
    board.plan(
        task("lib", WHERE.format("lib"), f"!run cat large {made} > both", check=check),
        task("asks", "!write half x", "!run agyctl send user 'Which port?' --await-reply", after="lib"),
        hosts=["box"],
        setup="echo set up on $PLACE > ready",
        gate="test $PLACE = desk",
    )
    report = board.run(code=3, env={"AGY_BIN": "/nowhere"})
    assert (report.lib["attempts"], report.lib["tokens"], report.asks["worker"]) == (2, 500, "plan-asks@box")
    assert report.asks["reason"] == "it asks: Which port?" and Path(report.asks["worktree"], "half").exists()
    assert any("Which port?" in each["text"] for each in box.json("inbox", "--name", "user")["messages"])
    first, second, _ = box.agy_records("prompt")
    assert first["conversation"] == second["conversation"] and "check.log" not in second["text"]

    Path(report.asks["worktree"], "hint").write_text("by hand\n")
    board("answer", "asks", "Any."), board.wait()
    assert board.landed() == ["lib", "asks"] and board.files() == [
        "answer",
        "both",
        "half",
        "hint",
        "large",
        "lib.txt",
        "port",
    ]
    assert board.file("port") == "set up on box\nbox\nby hand\n"
    made.write_bytes((desk.project / "large").read_bytes() + made.read_bytes())
    assert desk.git("rev-parse", f"{BRANCH}:both") == desk.git("hash-object", made)
    assert (desk.prompts(), box.json("status")["workers"], sites(box), board.worktrees()) == ([], [], [], [])
    packs = box.paths.state.glob("sites/*/*/git/objects/pack/*.pack")
    assert sum(pack.stat().st_size for pack in packs) < 6 * LARGE  # Each of three files came once, not at every turn.
    assert not list(box.paths.hub.glob("files/*/*")) and desk.git("for-each-ref", "refs/agyd") == ""


@pytest.mark.thorough
def test_a_secret_and_a_denied_edit_there_stop_the_task_here(fleet):
    desk, _, board = machines(fleet)
    board.commit({"benchmarks/run.py": "old"})
    leak = ["write .env KEY=h4rd2guess", "say h4rd2guess"]
    board.rules({"Task leaks: ": leak, "no longer deny": ["write benchmarks/run.py new"]})
    board.plan(task("leaks", "Add it."), task("half", "!write a.txt a", "!write benchmarks/run.py new"), hosts=["box"])
    report = board.run(code=3)
    assert (report.leaks["cause"], report.half["cause"]) == ("secret", "denied_edit")
    assert board("show", "leaks")["description"].startswith("[secret]")
    board("answer", "half", "Go ahead."), board.wait(code=3)
    assert (board.landed(), board.file("benchmarks/run.py"), desk.prompts()) == (["half"], "new", [])


@pytest.mark.thorough
def test_a_task_that_was_written_there_is_shown_and_revised_here(fleet):
    desk, box, board = machines(fleet)
    board.plan(task("a", WHERE.format("a"), "!say Wrote it."), hosts=["box"])
    board.run(), board("revise", "a", WHERE.format("again")), board.wait()
    assert (board.landed(), board.file("again.txt")) == (["a", "a"], "box\n")
    first, second = box.agy_records("prompt")
    assert first["conversation"] == second["conversation"] and desk.out("board", "diff", "a").count("\n+box") == 2
    turn = next(each for each in desk.client().show_task("a").history if each.turn)
    assert "Wrote it." in desk.client().read_turn(turn.worker, turn.turn).reply


@pytest.mark.thorough
def test_an_author_there_may_rewrite_the_history_that_it_was_sent_even_in_sha256(fleet):
    _, box, board = machines(fleet, GIT_DEFAULT_HASH="sha256")
    board.rules({"has not landed": ["run git reset -q --hard HEAD~1", "write a.txt good"]})
    board.plan(task("a", "!write a.txt bad", "!write junk x", check="grep -q good a.txt"), hosts=["box"], attempts=2)
    assert len(board.run().a["commit"]) == 64
    assert (board.files(), board.file("a.txt").strip(), sites(box)) == (["a.txt"], "good", [])


@pytest.mark.thorough
def test_a_task_moves_to_a_host_with_its_work_even_if_that_breaks_the_set_up(fleet):
    _, box, board = machines(fleet)
    options = {"setup": "! test -e broken", "attempts": 1}
    board.plan(task("a", "!run touch broken begun"), **options)
    assert board.run(code=3).a["cause"] == "attempts"
    board.plan(task("a", "!run rm broken; echo $PLACE >> begun"), hosts=["box"], **options)
    board.run()
    assert (board.files(), board.file("begun"), sites(box), board.worktrees()) == (["begun"], "box\n", [], [])


@pytest.mark.thorough
def test_each_host_has_its_own_number_of_workers_and_restarts_repeat_no_turn(fleet):
    desk, box, board = machines(fleet)
    gate, ids = desk.gate(), "abcd"
    board.plan(*(task(id, gate.step, WHERE.format(id)) for id in ids), hosts={"desk": 1, "Box": 2})
    board.start()
    until(lambda: (len(desk.prompts()), len(box.prompts())) == (1, 2), "three turns")
    box.kill_daemon(), box.ctl("daemon", "start"), fleet.kill_server(), desk.kill_daemon()
    assert list(board("status").states.values()) == ["working"] * 3 + ["waiting"]
    gate.open()
    report = board.wait()
    assert sorted(board.file(f"{id}.txt") for id in "abc") == ["box\n", "box\n", "desk\n"]
    assert sorted(board.landed()) == list(ids)
    assert len(desk.prompts() + box.prompts()) == 4 and report["warnings"] == []


@pytest.mark.thorough
def test_a_vanished_hosts_task_goes_to_another_and_its_late_result_never_lands(fleet):
    _, box, board = machines(fleet)
    late, pause = Pause(box, "late"), board.pause()
    steps = f"!run test $PLACE = desk || {late.shell}", "!run cat ready >> tracked.txt"
    options = {"hosts": {"box": 2, "here": 1}, "host_timeout": 1, "attempts": 1}
    board.plan(task("a", *steps, check=pause.check), setup="echo $PLACE > ready", **options)
    board.start(), late.reached(), box.ctl("daemon", "stop"), late.open()
    until(lambda: "box" in (sites(box)[0] / "tracked.txt").read_text(), "the late result")
    pause.reached()
    assert "will be stopped when box is back" in board("status").a["warnings"][0]

    box.ctl("daemon", "start")
    until(lambda: "box keeps" in str(board("status").a["warnings"]), "the site to be closed")
    pause.open()
    report = board.wait()
    assert (board.landed(), board.file("tracked.txt"), report.a["attempts"]) == (["a"], "one\ndesk\n", 1)
    assert str(sites(box)[0]) in str(report.a["warnings"]) and box.json("status")["workers"] == []


@pytest.mark.thorough
def test_the_only_host_is_waited_for_through_a_power_cut(fleet):
    _, box, board = machines(fleet)
    gate = box.gate()
    board.plan(task("a", "!run echo turn >> a.txt", gate.step), hosts=["box"], host_timeout=0.1, attempts=1)
    board.start(), gate.reached(), box.kill_everything(), shutil.rmtree(box.paths.runtime), gate.open()
    until(lambda: board("status").a["reason"] == "it waits for its host: box is offline", "box to be missed")
    assert board("status", "--timeout", 0.3, code=124).a["worker"] == "plan-a@box"
    box.ctl("daemon", "start")
    assert board.wait().a["warnings"] == [] and board.file("a.txt") == "turn\nturn\n"


@pytest.mark.thorough
def test_an_author_there_is_told_to_wrap_up_and_its_cost_is_counted_here(fleet):
    _, box, board = machines(fleet)
    board.plan(task("a", "!write a.txt a", (gate := box.gate()).step, *["!run sleep 0.1"] * 200), hosts=["box"])
    board.start(), gate.reached(), gate.open()
    report = board.run("--deadline", "8s", code=3)
    assert sum("Time to wrap up" in str(call["injected"]) for call in box.agy_records("model_call")) == 1
    assert report["cost_usd"] == pytest.approx(report["tokens"] / 1e6) and report["tokens"] >= 300


@pytest.mark.thorough
def test_the_user_is_told_once_that_every_host_is_down(fleet):
    desk, box, board = machines(fleet)
    board.plan(task("a"), hosts=["box"], host_timeout=0.1)
    box.ctl("daemon", "stop"), board.start()
    [notice] = until(board.notices, "a notice")
    assert "Board plan waits" in notice and "box is offline" in notice
    desk.kill_daemon(), board("status", "--timeout", 0.3, code=124)
    box.ctl("daemon", "start"), board.wait()
    assert [each for each in board.notices() if "has ended" not in each] == [notice]


@pytest.mark.thorough
def test_stop_and_a_budget_end_a_turn_there_and_bring_its_work_here(fleet):
    desk, box, board = machines(fleet)
    gate = box.gate()
    spend = task("b", "!write b.txt b", "!tokens 1000", "!run true", "!sleep 600", budget=500)
    board.plan(task("a", "!write a.txt a", gate.step), spend, hosts=["box"])
    board.start(), gate.reached(), board.reaches("b", "parked")
    report = board("stop")
    assert [path.name for each in report["tasks"] for path in Path(each["worktree"]).glob("?.txt")] == [
        "a.txt",
        "b.txt",
    ]
    assert {each["state"] for each in box.json("status")["workers"]} == {"idle"}

    board.plan(task("a", "!run cp a.txt more.txt"))
    assert board.run().a["attempts"] == 1 and board.files() == ["a.txt", "more.txt"]
    assert (len(desk.prompts()), sites(box), box.json("status")["workers"]) == (1, [], [])


@pytest.mark.thorough
def test_a_host_that_cannot_work_is_named_and_one_that_is_down_is_waited_for(fleet):
    desk, box, board = machines(fleet)
    shut = fleet.add("shut")
    board.plan(task("a"), hosts=["box"])
    agy = Path(box.env["AGY_BIN"])
    agy.rename(aside := agy.with_name("aside"))
    assert "AGY_BIN" in desk.refused("board", "run", board.path)
    aside.rename(agy)
    desk.git("clone", "-q", "--depth=1", f"file://{desk.project}", desk.root / "shallow")
    assert "--unshallow" in desk.refused("board", "run", board.path, cwd=desk.root / "shallow")
    for hosts, why in ((["bax"], "Did you mean box?"), (["shut"], "--allow-workers")):
        board.plan(task("a"), hosts=hosts)
        assert why in desk.refused("board", "run", board.path)
    assert board("list")["boards"] == []
    shut.ctl("daemon", "stop"), board.start(), shut.ctl("daemon", "start")
    assert "--allow-workers" in board.wait(code=3)["reason"] and not (shut.paths.state / "sites").exists()

    board.plan(task("a"), hosts=["box"], setup="test $PLACE = desk")
    assert "a cannot be started on box, the set-up" in board.run(code=3)["reason"]

    board.plan(task("a"), hosts=["box"]), box.ctl("daemon", "stop"), board.start()
    assert "box gets no tasks for now" in desk.out("board", "status")
    box.ctl("daemon", "start")
    report = board.wait()
    assert (report.a["attempts"], report.a["warnings"], board.landed(), sites(box)) == (1, [], ["a"], [])


@pytest.mark.thorough
def test_an_author_there_resolves_a_conflict_with_the_base(fleet):
    desk, box, board = machines(fleet)
    board.rules({"Task merge-base": ["run grep -v '^[<=>]' tracked.txt > both; mv both tracked.txt"]})
    board.plan(task("a", "!run echo $PLACE > tracked.txt"), hosts=["box"])
    board.run(), board.commit({"tracked.txt": "theirs\n"}), board("merge")
    assert (desk.project / "tracked.txt").read_text() == "box\ntheirs\n" and len(box.prompts()) == 2


@pytest.mark.thorough
def test_a_restart_while_a_host_unpacks_a_bundle_costs_the_task_nothing(fleet):
    _, box, board = machines(fleet)
    pause, slow = Pause(box, "unpacking"), box.root / "slow"
    box.env |= box.wrap_git(f'case "$*" in *unbundle*) test -e {slow} && {pause.shell};; esac')
    box.ctl("daemon", "restart")
    board.plan(task("a", "!run agyctl send user 'Which port?' --await-reply"), hosts=["box"])
    Path(board.run(code=3).a["worktree"], "hint").write_text("by hand\n")
    slow.touch(), board("answer", "a", "Any.")
    [first] = pause.reached()
    box.ctl("daemon", "restart")
    until(lambda: not os_api.process(first), "the call to be given up")
    pause.open(), board.wait()
    assert board.file("hint") == "by hand\n" and not list(box.paths.hub.glob("files/*/*"))
