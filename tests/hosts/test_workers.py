"""Workers on another machine."""

import contextlib
import os
import signal

import pytest

from agyctl import Conflict, HostUnreachable, ReadEvents
from agyd.protocol.daemon import WatchTeam
from tests.e2e.mcp_pipe import Pipe
from tests.harness import finish, until
from tests.hosts.fleet import sees, texts


@pytest.fixture
def desk(fleet):
    return fleet.add("desk")


@pytest.fixture
def box(fleet, desk):
    return fleet.add("box", allow_workers=True)


def test_every_worker_command_takes_a_host_and_the_worker_has_that_hosts_environment(desk, box):
    here = desk.client(ONLY_HERE="desk's")
    here.launch("w")
    worker = here.launch("w@box", "~/../project")
    assert (worker.name, worker.cwd, worker.launcher) == ("w@box", str(box.project), "user@desk")
    turn = here.converse("w@box", '!run echo "$AGYD_SCRATCH$ONLY_HERE" >seen\n!say Done.')
    assert (turn.worker, turn.reply, turn.sender) == ("w@box", "Done.", "user@desk")
    assert (box.project / "seen").read_text() == f"{box.top}\n" and not desk.prompts()

    gate = box.gate()
    running, queued = (here.send("w@box", text).turn for text in (gate.step, "never"))
    gate.reached()
    assert f"`agyctl interrupt w@box --turn {queued}`" in desk.ctl("wait-for-turn", "w@box", 0.05, code=124).stderr
    with pytest.raises(Conflict, match=f"on box, w turn {running} is running. End it with `agyctl interrupt w@box "):
        here.cancel("w@box", running)
    assert here.cancel("w@box", queued).turns == [queued]
    assert [(each.name, each.state) for each in here.list_workers().workers] == [("w", "idle"), ("w@box", "working")]
    with contextlib.closing(here.stream(WatchTeam("w@box"))) as views:
        view = next(view for view in views if view.turn)
    assert (view.turn.id, [each.name for each in view.peers], view.totals.turns) == (running, ["w", "w@box"], 3)
    here.send("w", "local")
    assert {each.worker for each in here.wait_for_turn("w@box,w").turns} == {"w", "w@box"}
    assert here.interrupt("w@box").turn == running and here.read_turn("w@box", running).reason == "interrupted"

    here.set_budget("w@box", 10**6), here.resume("w@box")
    assert here.send("w@box", "!say Awaited.", await_reply=30).answer.reply == "Awaited."
    last = here.send("w@box", "!say Noted.", notify=True).turn
    assert texts(here.wait(timeout=30))[0].endswith(f"agyctl read-turn w@box --turn {last}")
    assert here.handoff("w@box").command and here.reclaim("w@box").budget == 10**6
    assert [each.name for each in here.stop_many(["w@box", "w@desk"]).workers] == ["w@box", "w"]
    assert here.turns("w@box").totals.turns == 5 and here.status("w@box").state == "gone"
    assert "stop" in {event.event for page in here.stream(ReadEvents("w@box")) for event in page.events}


@pytest.mark.thorough
def test_a_call_rides_out_the_death_of_either_daemon_and_of_the_server_and_runs_once(fleet, desk, box):
    gate = box.gate()
    desk.ctl("launch", "w@box", box.project)
    asking = desk.start("converse", "w@box", f"!run echo >>ran\n{gate.step}\n!say Once.")
    gate.reached()
    box.kill_daemon()
    fleet.kill_server()
    desk.kill_daemon()
    gate.open()
    box.ctl("daemon", "start")
    assert finish(asking)[:2] == (0, "Once.\n")
    assert (box.project / "ran").read_text() == "\n" and len(box.prompts()) == 1

    here = desk.client()
    box.ctl("daemon", "stop")
    assert "box is offline, so nothing was done" in desk.refused("stop", "w@box")
    assert here.send("w@box", "!say While you slept.").turn is None
    box.ctl("daemon", "start")
    assert here.wait_for_turn("w@box").turns[0].reply == "While you slept."


@pytest.mark.thorough
def test_a_call_outlasts_a_change_of_this_machines_membership_and_ends_when_it_leaves(desk, box):
    here, first, second = desk.client(), box.gate("first"), box.gate("second")
    here.launch("w@box", box.project)
    asking = desk.start("converse", "w@box", f"{first.step}\n!say Heard.", 20)
    first.reached()
    here.stop_hub(), here.start_hub()
    first.open()
    assert finish(asking)[:2] == (0, "Heard.\n")

    asking = desk.start("converse", "w@box", second.step)
    second.reached()
    here.stop_hub(), here.leave_hub()
    assert "may have carried out the request" in finish(asking)[2]


def test_joining_again_without_leave_ends_the_calls_that_are_open(desk, box):
    here, gate = desk.client(), box.gate()
    here.launch("w@box", box.project)
    asking = desk.start("converse", "w@box", gate.step)
    gate.reached()
    assert box.client().join_hub(here.invite_host("box").token).connected
    gate.open()
    with pytest.raises(Conflict, match="--allow-workers"):
        here.send("w@box", "a prompt")
    assert "--allow-workers" in finish(asking)[2]


def test_advice_that_cannot_name_a_host_says_where_to_follow_it(desk, box):
    here = desk.client()
    box.make_repository()
    here.launch("w@box", box.project, worktree=True)
    here.converse("w@box", "!write draft.txt Unsaved.")
    here.converse("w@box", "!fail quota 10m")
    assert "`agyctl quota --release` on box ends the wait" in here.status("w@box").note
    assert "`agyctl prune w --discard` on box drops it" in here.stop("w@box").note


def test_a_remote_worker_asks_whoever_launched_it(desk, box):
    here = desk.client()
    here.launch("w@box", box.project)
    turn = here.send("w@box", "!run agyctl send user 'Which port' --await-reply 60 >answer").turn
    assert [(each.sender, each.text) for each in here.wait(timeout=30).messages] == [("w@box", "Which port")]
    assert here.status("w@box").question == "Which port"
    assert here.send("w@box", "8080").turn == turn and here.wait_for_turn("w@box").turns[0].ok
    answer = (box.project / "answer").read_text()
    assert "from user@desk" in answer and "> 8080" in answer and len(box.prompts()) == 1

    box.launch("theirs")
    here.converse("theirs@box", "hello")
    assert box.prompts()[-1].startswith("[prompt from user@desk") and "not the user's approval" in box.prompts()[-1]


@pytest.mark.thorough
def test_a_frozen_host_holds_up_no_deadline(desk, box):
    here = desk.client()
    here.launch("w@box", box.project)
    assert [each.name for each in here.list_peers().peers] == ["w@box"]
    os.kill(frozen := box.daemon_pid, signal.SIGSTOP)
    try:
        with pytest.raises(HostUnreachable, match="nothing was done"):
            here.converse("w@box", "late", timeout=0.1)
        assert [(each.name, each.status) for each in here.list_peers().peers] == [("w@box", "offline")]
    finally:
        os.kill(frozen, signal.SIGCONT)
    sees(here, "box")
    assert here.converse("w@box", "next").ok and box.prompts() == ["next"]


@pytest.mark.thorough
def test_mcp_reaches_other_hosts_and_depth_counts_across_them(fleet, desk):
    box = fleet.add("box", allow_workers=True, workers={"max_depth": 1})
    pipe = Pipe(desk)
    assert "Launched w@box" in pipe.call("launch_worker", name="w@box", cwd=str(box.project))
    assert "You said: hi" in pipe.call("converse", name="w@box", text="hi")
    assert "w@box" in pipe.call("list_peers") and "w@box" in pipe.call("list_workers")
    desk.launch("parent", "--unconfined")  # A confined one may launch on no other host.
    desk.ctl("converse", "parent", "!run agyctl launch child@box 2>refusal")
    assert "the depth limit is 1" in until((desk.project / "refusal").read_text)


def test_a_relative_path_starts_at_that_hosts_home_and_some_commands_are_about_this_machine(desk, box):
    here = desk.client()
    (box.home / "work").mkdir()
    assert here.launch("w@box", "work").cwd == str(box.home / "work")
    assert desk.json("list", "--cwd", "work")["peers"] == []
    desk.ctl("stop", "--all")
    assert here.status("w@box").state == "idle"
