"""Tasks that need a person, and what that person can do."""

import shutil
from pathlib import Path

import pytest

from agyd.protocol.errors import BadInput
from agyd.system import os_api
from tests.board.driving import BRANCH, task
from tests.harness import finish, until

ASK = "!run agyctl send user 'Which port?'"


@pytest.mark.thorough
def test_each_kind_of_trouble_parks_its_task_alone_until_a_person_steers_it(world, board):
    told = world.root / "told"
    world.configure(notify=f"cat >> {told}")
    board.rules({"user answers:\\s+8080": ["write port 8080"], "protected paths": ["run rm -r ci; touch fair"]})
    board.plan(
        task("asks", ASK),
        task("child", after="asks"),
        task("idle", "!say It is done already."),
        task("sly", "!run mkdir ci; touch ci/run"),
        task("fails", check="echo no; false"),
        task("held", hold="yes"),
        task("vault", "Make the keys.", manual="yes", check=f"test -e {world.root}/keys"),
        task("fine"),
        task("bold"),
        protect=["ci/**", "bold.txt"],
        attempts=2,
    )
    report = board.run(code=3)
    causes = {each["id"]: each["cause"] for each in report["tasks"] if each["state"] == "parked"}
    assert list(causes.values()) == ["question", "no_change", "protected", "attempts", "hold", "manual", "protected"]
    assert (board.landed(), report.child["reason"]) == (["fine"], "it waits for asks (parked)")
    assert Path(report.fails["log"]).read_text() == "no\n" and report.fails["attempts"] == 2
    text = world.out("board", "status")
    marks = ["Needs you", "Which port?", "agyctl board answer plan/asks", "Landed", report.fine["commit"][:10]]
    assert sorted(marks, key=text.index) == marks
    until(lambda: told.exists() and "has ended" in told.read_text(), "the last notice")
    assert all(f"{id} is parked" in told.read_text() for id in causes)

    prompts = world.prompts()
    world.kill_daemon()
    assert board.run(code=3).states == report.states and world.prompts() == prompts

    board("answer", "vault", "Not really.")
    assert "failed" in board.wait(code=3).vault["reason"]
    (world.root / "keys").touch()
    board("answer", "vault", "They are in the vault."), board("answer", "plan/ASKS", "8080")
    board("approve", "idle"), board("approve", "held"), board("retry", "sly"), board("drop", "fails")
    board("approve", "bold")
    report = board.wait(code=3)
    assert [id for id, state in report.states.items() if state != "landed"] == ["fails"]
    assert board.files() == ["bold.txt", "child.txt", "fair", "fine.txt", "held.txt", "port"]
    assert (report.asks["attempts"], report.idle["commit"]) == (1, None)
    assert Path(report.fails["worktree"], "fails.txt").exists() and len(board.worktrees()) == 1


@pytest.mark.thorough
def test_an_answer_reaches_an_author_that_waits_for_it_by_either_way(world, board):
    waits = {"a": f"{ASK} --await-reply > a", "b": "!run agyctl send user 'Name a port.'; agyctl wait > b"}
    board.rules({"^8082": ["write c 8082"]})
    board.plan(task("a", waits["a"]), task("b", waits["b"]), task("c", ASK), workers=1)
    assert set(board.run(code=3).states.values()) == {"parked"}
    assert [world.json("status", f"plan-{id}")["state"] for id in "abc"] == ["working", "working", "idle"]
    board("answer", "a", "8080"), world.ctl("send", "plan-b", "8081"), world.ctl("send", "plan-c", "8082")
    board.reaches("b", "landed"), board.reaches("c", "landed"), board.wait()
    assert ["8080" in board.file("a"), "8081" in board.file("b"), "8082" in board.file("c")] == [True] * 3
    assert len(world.prompts()) == 4


@pytest.mark.thorough
def test_an_edited_plan_is_taken_up_and_nothing_that_landed_is_repeated(world, board):
    board.plan(task("a"), task("b", check="false"), task("gone", check="false"), attempts=1)
    first = board.run(code=3)
    board.plan(task("A", "!write a.txt again"), task("b"), task("c", after="A, b"), attempts=1)
    report = board.run()
    assert report.states == {"a": "landed", "b": "landed", "c": "landed", "gone": "dropped"}
    assert (report.a["commit"], board.landed()) == (first.a["commit"], ["a", "b", "c"])
    assert "not run again: a." in report["warnings"][0] and Path(report.gone["worktree"], "gone.txt").exists()


@pytest.mark.thorough
def test_an_edit_reaches_a_task_that_is_about_to_land(world, board):
    pause = board.pause()
    board.plan(task("a", check=pause.check), task("b", check=pause.check))
    board.start(), pause.reached()
    until(lambda: set(board("status").states.values()) == {"queued", "landing"}, "both to be in line")
    board.plan(task("a", "!write a.txt new", check=pause.check), task("b", check=pause.check, hold="yes"))
    board.start(), pause.open()
    report = board.wait(code=3)
    assert (board.file("a.txt").strip(), report.a["attempts"], report.b["cause"]) == ("new", 1, "hold")
    assert "The user has rewritten your task" in world.prompts()[-1]


@pytest.mark.thorough
def test_a_task_that_is_given_a_dependency_waits_for_it_and_gets_its_work(world, board):
    gate = world.gate()
    steps = {"parked": ["!run cp lib.txt parked.txt"], "busy": [gate.step, "!run cp lib.txt busy.txt"]}
    board.plan(*(task(id, *each) for id, each in steps.items()))
    board.start(), gate.reached(), board.reaches("parked", "parked")
    board.plan(task("lib"), *(task(id, *each, after="lib") for id, each in steps.items()))
    assert board.start().states["busy"] == "waiting"
    board.reaches("lib", "landed"), gate.open(), board.wait()
    assert board.files() == ["busy.txt", "lib.txt", "parked.txt"]
    assert all("Did lib." in each for each in world.prompts()[-2:])


def test_another_plan_of_the_same_name_is_refused_even_if_it_shares_an_id(world, board):
    board.plan(task("setup", manual="yes"), task("one", manual="yes"))
    board.run(code=3)
    other = world.project / board.path.name
    other.write_text(task("setup", "Something else.", manual="yes") + task("two", manual="yes"))
    assert "Rename your plan's file" in world.refused("board", "run", other)
    other.write_text(board.path.read_text() + task("two", manual="yes"))
    assert list(board("run", other, code=3).states) == ["setup", "one", "two"]
    board("run", other.rename(world.project / "later.md"), code=3)
    assert board("status")["name"] == "later"


def test_the_commits_of_a_task_that_is_dropped_in_mid_turn_outlive_its_worktree(world, board):
    gate, commit = world.gate(), "git -c user.name=x -c user.email=x@example.com commit -qm Mine"
    board.plan(task("a", f"!run touch mine; git add mine; {commit}", gate.step))
    board.start(), gate.reached()
    shutil.rmtree(board("drop", "a")["worktree"])
    assert world.git("for-each-ref", "--format=%(subject)", "refs/agyd/boards") == "Mine\n"


@pytest.mark.thorough
def test_a_board_begins_anew_only_from_a_head_that_has_its_work(world, board):
    gate = world.gate()
    board.plan(task("a", gate.step, "!write a.txt a"), task("b", after="a"))
    board.start(), gate.reached(), board.commit({"later": "2"}), gate.open(), board.wait()
    board.plan(task("a", gate.step, "!write a.txt a"), task("b"), task("c"))
    assert board.run()["warnings"] == [] and board.files() == ["a.txt", "b.txt", "c.txt", "later"]
    assert "Merge it or delete it" in world.refused("board", "run", board.path, "--fresh")

    world.git("merge", "-q", "--no-edit", BRANCH)
    board.plan(task("c"), task("d", "!run cp later d.txt"))
    board.run()
    assert (board.landed(), board.file("d.txt")) == (["d"], "2")
    world.git("branch", "-D", BRANCH)
    board.plan(task("d", "!write d.txt anew"), task("e"))
    assert any("no longer has the commits of d" in each for each in board.run()["warnings"])
    world.git("branch", "-D", BRANCH)
    board.run("--fresh")
    assert sorted(board.landed()) == ["d", "e"] and len(board("list")["boards"]) == 1


@pytest.mark.parametrize("command", ["version", "merge-base"])
def test_a_git_that_is_killed_during_a_request_is_named_and_the_request_can_be_repeated(world, board, command):
    board.plan(task("a"))
    board.run()
    env = world.wrap_git(f'case " $* " in *" {command} "*) kill -9 $$;; esac')
    refusal = world.refused("board", "run", board.path, env=env)
    assert f"git failed: git {command}: ended by signal 9" in refusal
    board.run()


def test_every_run_and_a_merge_name_the_tasks_whose_commits_were_taken_off_the_branch(world, board):
    board.plan(task("a"), task("b", after="a"), task("c", after="b"))
    board.run()
    tip, user = world.git("rev-parse", BRANCH).strip(), ("-c", "user.name=u", "-c", "user.email=u@example.com")
    world.git(*user, "rebase", "-q", "--onto", f"{BRANCH}~2", f"{BRANCH}~", BRANCH)
    world.git("switch", "-q", "main")
    without_b, warning = world.git("rev-parse", BRANCH).strip(), "no longer has the commits of b, which"
    assert warning in board.run()["warnings"][0] and warning in board.run()["warnings"][0]
    world.git("branch", "-f", BRANCH, tip)
    assert board.run()["warnings"] == []
    world.git("branch", "-f", BRANCH, without_b)
    assert board("merge")["left_out"] == ["b"] and not (world.project / "b.txt").exists()


@pytest.mark.thorough
def test_a_revert_goes_through_the_gate(world, board):
    needs_b = "test -e b.txt || ! test -e c.txt"
    board.plan(task("a"), task("b", after="a"), task("c", after="a"), gate=needs_b, workers=1)
    board.run()
    assert "Revert or drop them first: b, c." in world.refused("board", "revert", "a")
    assert "the gate" in board("revert", "b", code=3)["reason"] and board.landed() == ["a", "b", "c"]
    assert board("revert", "c")["state"] == "dropped"
    board.wait(code=3)  # The gate's worktree is removed after the verdict.
    assert (board.landed()[3:], board.files(), board.worktrees()) == (["Revert c"], ["a.txt", "b.txt"], [])
    board("retry", "c"), board.wait()
    assert board.files() == ["a.txt", "b.txt", "c.txt"]


@pytest.mark.thorough
def test_stop_ends_turns_and_checks_and_run_goes_on_at_no_cost_in_attempts(world, board):
    gate, pause = world.gate(), board.pause()
    board.plan(task("a", "!run echo half >> a.txt", gate.step), task("b", check=pause.check))
    run = world.start("board", "run", board.path)
    agent, [check] = gate.reached()["pid"], pause.reached()
    report = board("stop")
    assert (report["state"], report.states, finish(run)[0]) == ("stopped", {"a": "waiting", "b": "queued"}, 3)
    assert not os_api.process(agent) and not os_api.process(check)
    gate.open(), pause.open()
    report = board.run()
    assert (report.a["attempts"], report.b["attempts"], board.file("a.txt")) == (1, 1, "half\nhalf\n")
    assert "cut short" in world.prompts()[-1] and len(world.prompts()) == 3


@pytest.mark.thorough
def test_a_person_may_take_over_a_worker_or_its_worktree(world, board):
    gates = [world.gate(name) for name in ("first", "second")]
    board.plan(*(task(id, f"!write {id}.txt x", gate.step) for id, gate in zip("ab", gates, strict=True)))
    board.start(), gates[0].reached(), gates[1].reached()
    world.ctl("handoff", "plan-a"), world.ctl("stop", "plan-b")
    report = board.wait(code=3)
    assert (report.a["cause"], report.b["cause"]) == ("interrupted", "interrupted")
    board("retry", "a")
    assert "agyctl reclaim plan-a" in board.wait(code=3).a["reason"]
    Path(report.a["worktree"], "a.txt").write_text("by hand")
    gates[1].open(), board("approve", "a"), board("retry", "b")
    assert board.wait().b["tokens"] > 300 and board.file("a.txt") == "by hand"


@pytest.mark.thorough
def test_an_author_can_neither_launch_a_worker_nor_widen_its_plan(world, board):
    board.path = world.project / "plan.md"
    widen = """!run (echo +++; echo 'write = ["~/data"]'; tail -n +2 plan.md) > new && mv new plan.md"""
    board.plan(task("a", "!run agyctl launch helper 2> a.txt; echo >> plan.md"), task("b", widen))
    board.commit({"plan.md": board.path.read_text()})
    board.rules({"only the user may": ["say No."]})
    report = board.run(code=3)
    assert "cannot launch workers" in board.file("a.txt")
    assert (report.b["cause"], report.b["reason"]) == ("protected", "it widens confinement in plan.md")
    board("approve", "b"), board.wait()
    assert board.file("plan.md").splitlines()[1] == 'write = ["~/data"]'


@pytest.mark.thorough
def test_an_agent_can_run_a_board_and_a_boards_worker_cannot_steer_one(world, board):
    board.plan(task("a", "!run agyctl board drop b 2> a.txt"), task("b", manual="yes"))
    lead = world.session("lead", AGYD_UNCONFINED="1")  # Confinement would refuse the worker first.
    lead.ctl("board", "run", board.path, "--detach"), board.wait(code=3)
    assert "cannot run or steer" in board.file("a.txt") and "has ended" in lead.out("wait")
    board.plan(task("a", "!run agyctl board drop b 2> a.txt"), task("b", manual="yes"), task("c", manual="yes"))
    told = world.json("inbox", "--name", "lead")["messages"]
    lead.ctl("board", "run", board.path, code=3)  # It is waiting on the board, so it needs no mail.
    assert world.json("inbox", "--name", "lead")["messages"] == told


def test_mistakes_are_refused_before_anything_is_made(world, board):
    assert "no board has been run" in world.refused("board", "status")
    board.plan(task("a", after="b"), task("b", after="a"))
    assert "plan.md:6: these wait in a cycle" in world.refused("board", "check", board.path)
    board.plan(task("a", with_="agi"))
    assert "task a: no agent is called 'agi'" in world.refused("board", "check", board.path)
    board.plan(task("b", after="a"), task("a", check="make"), gate=None)
    assert "nothing would verify b" in world.refused("board", "run", board.path)
    board.plan(task("b", after="a"), task("a", check="make"))
    assert [each["id"] for each in board("check", board.path)["tasks"]] == ["a", "b"]
    assert "Run it in a git repository" in world.refused("board", "run", board.path, cwd=world.home)
    assert "no worker could be launched" in world.refused("board", "run", board.path, env={"AGY_BIN": "/nowhere"})
    board.path.write_bytes(board.path.read_text().encode("utf-16"))
    assert "Save it as UTF-8" in world.refused("board", "run", board.path)
    for path in (board.path, world.root, world.root / "absent.md"):
        with pytest.raises(BadInput):
            world.client().run_board(str(path))
    assert (board("list")["boards"], world.prompts(), world.git("branch")) == ([], [], "* main\n")

    board.plan(task("keys", manual="yes"), gate=None)
    assert board.run(code=3).states == {"keys": "parked"}
    assert "Did you mean keys?" in world.refused("board", "retry", "key")
    assert "only a landed task" in world.refused("board", "revert", "keys")
    assert "no board is called" in world.refused("board", "stop", "other")
