"""Mail and threads between machines."""

import os
import shutil
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from agyctl import Conflict, NotFound, TimedOut
from tests.harness import finish, until
from tests.hosts.fleet import sees, take, texts
from tests.interop.partners import Claude
from tests.promises.test_stored import Disk


def test_mail_crosses_with_true_receipts_and_an_answer_finds_its_question(fleet):
    desk, box = fleet.add("desk"), fleet.add("box")
    here, there = desk.client(), box.client()
    ann, _ = desk.session("ann"), box.session("bob")
    assert [(each.name, each.pid) for each in here.list_peers().peers][1:] == [("bob@box", None)]

    first = here.send("Bob@BOX", "hello")
    assert (first.status, first.detail) == ("queued", "it gets it from its next `agyctl wait`")
    assert here.inbox(id=first.id).messages[0].door is None
    assert [(each.sender, each.text) for each in there.wait("bob").messages] == [("user@desk", "hello")]
    until(lambda: here.inbox(id=first.id).messages[0].door == "wait")

    waiting = box.waiter("bob")
    asking = desk.start("send", "bob@box", "Which port?", "--sender", "ann", "--await-reply", 30)
    assert "(Answer: agyctl send ann@desk --reply-to 2 " in finish(waiting)[1]
    there.send("ann@desk", "Another matter.", "bob", reply_to=1)
    there.send("ann@desk", "8080", "bob", reply_to=2)
    assert "answering 2" in (answer := finish(asking)[1]) and "> 8080" in answer and "from bob@box" in answer

    largest = "é" * (512 * 1024)
    there.send("user@desk", largest)
    assert texts(here.wait(timeout=30)) == [largest]
    assert "on box, nobody is called 'bop'. Did you mean bob?" in ann.refused("send", "bop@box", "x")
    assert "no host is called 'bax'" in ann.refused("send", "bob@bax", "x")
    assert ann.json("send", "user@desk", "to myself")["to"] == "user"


@pytest.mark.thorough
def test_mail_for_a_sleeping_host_waits_and_what_nobody_there_takes_comes_back(fleet):
    desk, box = fleet.add("desk"), fleet.add("box")
    here = desk.client()
    box.session("bob")
    box.ctl("daemon", "stop")
    receipts = [here.send(name, f"note {n}") for n, name in enumerate(["bob@box", "nobody@box", "bob@box"])]
    assert {(each.status, each.detail) for each in receipts} == {
        ("queued", "box is offline; it is kept until box has it")
    }
    assert [(each.name, each.up, each.queued) for each in here.hub_status().hosts] == [("box", False, 3)]
    desk.kill_daemon()
    here.hub_status()
    assert [each.text for each in take(box.client(), "bob", 2)] == ["note 0", "note 2"]
    assert texts(here.wait(timeout=30))[0].startswith("Your message 2 to nobody@box came back: nobody is called")
    sees(here, "box")
    assert box.peer("bob")["unread"] == 0


def test_mail_from_a_ledger_that_was_put_back_is_not_taken_for_a_repeat(fleet):
    desk, box = fleet.add("desk"), fleet.add("box")
    here, there = desk.client(), box.client()
    box.ctl("daemon", "stop")
    backup = shutil.copy(box.paths.ledger, box.root)
    there.send("user@desk", "before")
    box.ctl("daemon", "stop")
    shutil.copy(backup, box.paths.ledger)
    there.send("user@desk", "after")
    sees(there, "desk")
    assert texts(here.wait(timeout=30)) == ["before", "after"]


@pytest.mark.thorough
@pytest.mark.parametrize("command", [("send", "user@box", "hello"), ("post", "t@box", "hello"), ("status", "w@box")])
def test_a_host_that_joined_meanwhile_is_known_to_the_first_command_after_a_start(fleet, command):
    _, laptop = fleet.add("desk"), fleet.add("laptop")
    laptop.ctl("daemon", "stop")
    fleet.add("box", allow_workers=True)
    # The server is frozen until the request is in, so that the daemon cannot have connected first.
    os.kill(server := fleet.server().pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        try:
            laptop.ctl("daemon", "start")
            asking = pool.submit(getattr(laptop.client(), command[0]), *command[1:])
            laptop.ctl("daemon", "status")
        finally:
            os.kill(server, signal.SIGCONT)
        assert asking.result()


@pytest.mark.thorough
def test_a_try_at_connecting_that_began_before_a_command_does_not_decide_it(fleet):
    _, laptop = fleet.add("desk"), fleet.add("laptop")
    laptop.ctl("daemon", "stop")
    fleet.add("box")
    os.kill(server := fleet.server().pid, signal.SIGSTOP)
    with ThreadPoolExecutor() as pool:
        try:
            laptop.ctl("daemon", "start")
            asking = pool.submit(laptop.client().send, "user@box", "hello")
            until(lambda: "WARNING" in laptop.paths.log.read_text().rpartition("is listening")[2], "a try to fail")
        finally:
            os.kill(server, signal.SIGCONT)
        assert asking.result()


def test_a_thread_has_one_home_and_calls_people_on_any_host(fleet):
    desk, box = fleet.add("desk"), fleet.add("box")
    here, there = desk.client(), box.client()
    desk.session("ann"), box.session("bob"), box.session("cy")
    assert here.post("plan", "Ready, @bob@box? @dan@box, @eve@bax", "ann").note.startswith("Not called: @eve@bax")
    shown = box.out("wait", "--name", "bob")
    assert "[thread: plan@desk #1 from ann@desk" in shown and "agyctl send --thread plan@desk" in shown
    assert texts(here.wait("ann", 30)) == ["Not called by your post in plan@desk: @dan@box (nobody has that name)."]

    answer = there.post("plan@desk", "Yes.", "bob")
    assert (answer.status, answer.seq, answer.detail) == ("posted", 2, "calls ann@desk")
    assert [(each.thread, each.sender) for each in here.wait("ann", 30).messages] == [("plan", "bob@box")]
    there.post("plan@desk", "Over to @cy.", "bob")
    assert texts(there.wait("cy", 30)) == ["Over to @cy."]

    posts = there.read_thread("plan@desk", "cy").messages
    assert [each.seq for each in posts] == [1, 2, 3] and there.inbox(id=posts[1].id).messages[0].text == "Yes."
    with pytest.raises(TimedOut):
        there.read_thread("plan@desk", "cy", timeout=0.05)
    reading = box.start("thread", "plan@desk", "--name", "cy", "--mention-only")
    here.post("plan", "Chatter.", "ann"), here.post("plan", "Thanks, @cy", "ann")
    assert "> Thanks, @cy" in (read := finish(reading)[1]) and "Chatter" not in read
    assert box.out("logs", "--thread", "plan@desk").count("[thread: plan@desk") == 5


def test_another_hosts_user_is_not_ours_and_a_ring_through_two_hosts_is_held(fleet):
    desk, box = (fleet.add(name, mesh={"wake_limit": 2}) for name in ("desk", "box"))
    here, there = desk.client(), box.client()
    desk.session("a"), desk.session("c"), box.session("b")
    details = []
    for _ in range(5):
        details += [here.send("b@box", "x", "a").detail, there.send("c@desk", "x", "b").detail]
        assert "loop breaker" not in details[-1] + details[-2]
    for _ in range(5):
        details += [here.send("b@box", "x", "a").detail, there.send("c@desk", "x", "b").detail]
        here.send("a", "x", "c")
    assert "loop breaker" in details[-1] and "loop breaker" in details[-2]


def test_without_leave_no_other_host_wakes_or_steers_a_worker(fleet):
    desk, box = fleet.add("desk"), fleet.add("box")
    here, there = desk.client(), box.client()
    box.session("w").kill()
    here.send("w@box", "left for a later worker")
    there.launch("w"), there.converse("w", "warm up")
    for attempt in (
        lambda: here.send("w@box", "a prompt"),
        lambda: here.send("w@box", "[stop] mail", sender="ann"),
        lambda: here.send(f"{box.peer('w')['pid']}@box", "by its pid"),
        lambda: here.converse("w@box", "a prompt"),
        lambda: here.launch("x@box"),
        lambda: here.stop("w@box"),
        lambda: here.read_turn("w@box"),
    ):
        with pytest.raises(Conflict, match="--allow-workers"):
            attempt()
    assert "@w (a worker, which other hosts may not wake)" in here.post("t@box", "@w wake up").note
    here.post("t", "@w@box wake up")
    assert "may not wake" in texts(here.wait(timeout=30))[0]
    assert here.list_workers().workers == []
    there.converse("w", "!run agyctl thread t --timeout 0.05 >seen")
    assert len(box.prompts()) == 2 and box.peer("w")["unread"] == 0 and not (box.project / "seen").read_text()
    with pytest.raises(NotFound):
        here.status("w@nowhere")


@pytest.mark.thorough
def test_the_hub_carries_mail_between_hosts_that_are_never_awake_together(fleet):
    _, laptop, box = (fleet.add(name) for name in ("desk", "laptop", "box"))
    box.ctl("daemon", "stop")
    laptop.ctl("send", "user@box", "Good night.")
    assert [each["queued"] for each in laptop.json("hub", "status")["hosts"]] == [1, 0]
    laptop.ctl("daemon", "stop")
    assert texts(box.client().wait(timeout=30)) == ["Good night."]


@pytest.mark.thorough
def test_another_products_session_can_answer_another_host(fleet):
    desk, box = fleet.add("desk"), fleet.add("box", mesh={"bridge": True})
    claude = Claude(box, "claude")
    until(lambda: desk.peer("claude@box"))
    asking = desk.start("send", "claude@box", "ready?", "--await-reply", 30)
    [question] = claude.received()
    assert "user@desk" in question["name"]
    claude.ask("send", question["from"], "quite")
    assert "> quite" in finish(asking)[1]


def test_a_host_confirms_mail_only_once_it_would_survive_a_power_cut(fleet):
    desk, box = fleet.add("desk"), fleet.add("box")
    box.ctl("daemon", "stop")
    disk, here = Disk(box), desk.client()
    sees(here, "box")
    here.post("t", "Join me, @user@box")  # It is the one kind of item that gets no receipt, whose sending syncs too.
    until(lambda: box.client().list_peers().unread_for_user)
    sees(here, "box")
    disk.cut_power()
    assert texts(box.client().wait(timeout=5)) == ["Join me, @user@box"]


@pytest.mark.thorough
def test_a_new_machine_with_a_revoked_hosts_name_gets_nothing_that_was_meant_for_the_old(fleet):
    desk, laptop, old = fleet.add("desk"), fleet.add("laptop", allow_workers=True), fleet.add("box")
    old.client().launch("w@laptop", laptop.project)
    old.ctl("daemon", "stop")
    laptop.ctl("send", "user@box", "for the old box")
    laptop.ctl("daemon", "stop")
    desk.ctl("hub", "stop")  # So the server never hears that the name was free, and keeps what it held for it.
    desk.ctl("hub", "revoke", "box"), desk.ctl("hub", "invite", "box")
    desk.ctl("hub", "start")
    new = fleet.add("box")
    assert "replaced by another machine" in texts(laptop.client().wait(timeout=30))[0]
    laptop.ctl("send", "user@box", "for the new box")
    assert texts(new.client().wait(timeout=30)) == ["for the new box"]
    assert laptop.client().status("w").launcher == "user"


def test_a_workers_plain_reply_reaches_a_thread_on_another_host(fleet):
    desk, box = fleet.add("desk"), fleet.add("box", allow_workers=True)
    box.launch()
    desk.client().post("t", "@w@box which port?")
    assert [(each.thread, each.sender) for each in desk.client().wait(timeout=30).messages] == [("t", "w@box")]
