"""Rare orders of events, each of which is forced here."""

import contextlib
import os
import signal
import sys

import pytest

from agyd import starter
from agyd.system import os_api
from tests.agents.test_acp import ODD
from tests.harness import PATIENCE, finish, until

# The loop's timers count whole milliseconds, so a wait can end just before its time. Here that moment is longer.
_WAKES_EARLY = """
from agyd.agents.transcripts import Transcript
from agyd.core.wakeups import Wakeup
from agyd.workers import attempt

Transcript.has_silent_subagents, attempt._SUBAGENT_CHECK = True, 0.1
wait, price, read = Wakeup.wait, attempt.Attempt._price_calls, attempt.Attempt._read_transcript
Wakeup.wait = lambda self, timeout=float("inf"): wait(self, timeout - 0.01)
attempt.Attempt._price_calls = lambda self: time.sleep(0.02) or price(self)

def counted(self):
    with (files / "reads").open("a") as reads:
        reads.write("." * bool(self.progress.open_tools))
    read(self)

attempt.Attempt._read_transcript = counted
"""


def test_silent_subagents_are_still_watched_after_a_timer_fires_early(world):
    world.start_changed_daemon(_WAKES_EARLY)
    world.launch()
    world.ctl("send", "w", "!run sleep 600")
    reads = world.root / "reads"
    until(lambda: reads.exists() and len(reads.read_text()) > 12, "more looks at the transcript")


# While the file `slow` exists, a wait that has run out of time stays in its last sync.
_SLOW_SYNC = """
import sys, anyio
from agyd.ledger import Ledger

synced = Ledger.synced

async def slowly(self):
    while sys._getframe(1).f_code.co_name == "wait" and (files / "slow").exists():
        (files / "syncing").touch()
        await anyio.sleep(0.01)
    await synced(self)

Ledger.synced = slowly
"""


def test_a_failure_just_after_a_wait_has_given_up_is_told_to_the_launcher(world):
    world.start_changed_daemon(_SLOW_SYNC)
    world.launch()
    gate = world.gate()
    world.ctl("send", "w", gate.step)
    agent = gate.reached()["pid"]
    (world.root / "slow").touch()
    waiting = world.start("wait-for-turn", "w", "--timeout", "0.1")
    until((world.root / "syncing").exists)
    os.kill(agent, signal.SIGKILL)
    until(lambda: world.json("status", "w")["standing"] in ("failed", "held"))
    (world.root / "slow").unlink()
    assert "crashed" not in "".join(finish(waiting)[1:])
    assert "turn 1 failed (crashed)" in world.out("wait", "--timeout", PATIENCE)


def test_a_reply_reaches_a_caller_that_comes_back_from_a_restart_after_the_turn_has_ended(world):
    world.session("ann")
    world.launch()
    gate = world.gate()
    asking = world.start("send", "w", f"\n{gate.step}\n!say Port 80.\n", "--sender", "ann", "--await-reply", 600)
    gate.reached()
    asking.send_signal(signal.SIGSTOP)
    world.kill_daemon()
    gate.open()
    world.ctl("wait-for-turn", "w", "--turn", 1)
    asking.send_signal(signal.SIGCONT)
    code, out, err = finish(asking)
    assert (code, out.count("Port 80.")) == (0, 1), err


# While the file `slow` exists, a turn that is over is still being looked at for the files that it changed.
_SLOW_END = """
import anyio
from agyd.workers.turn_runner import TurnRunner

changed = TurnRunner._changed_files

async def slowly(self):
    while (files / "slow").exists():
        (files / "asked" if self.turn.cancel else files / "ending").touch()
        await anyio.sleep(0.01)
    return await changed(self)

TurnRunner._changed_files = slowly
"""


def test_an_interrupt_returns_though_the_turn_has_just_failed_and_its_agent_stays_for_a_server(world):
    world.start_changed_daemon(_SLOW_END)
    world.launch()
    world.ctl("converse", "w", '!tool run_command {"CommandLine": "exec sleep 600", "IsDaemon": true}\n!say Serving.')
    (world.root / "slow").touch()
    world.ctl("send", "w", "!fail model-error")
    until((world.root / "ending").exists)
    interrupting = world.start("interrupt", "w")
    until((world.root / "asked").exists)
    (world.root / "slow").unlink()
    assert finish(interrupting)[0] == 0


# While the file `slow` exists, an interrupt has not reached the agent, and no door has been tried.
_SLOW_INTERRUPT = """
import anyio
from agyd.mesh.delivery import Delivery
from agyd.workers.attempt import Attempt

must_end, try_door = Attempt._must_end, Delivery._try_door

def late(self, now):
    if is_due := must_end(self, now):
        (files / "asked").touch()
    return is_due and not (files / "slow").exists()

async def slowly(self, name):
    while (files / "slow").exists():
        await anyio.sleep(0.01)
    return await try_door(self, name)

Attempt._must_end, Delivery._try_door = late, slowly
"""


@pytest.mark.parametrize("text", ["[stop] Use the other branch.", "Use the other branch."])
def test_no_hook_hands_mail_to_a_turn_that_is_being_interrupted(world, text):
    world.start_changed_daemon(_SLOW_INTERRUPT)
    world.session("bob")
    world.launch()
    first, second = world.gate("first"), world.gate("second")
    world.ctl("send", "w", f"{first.step}\n{second.step}")
    first.reached()
    (world.root / "slow").touch()
    world.start("send", "w", text, "--sender", "bob")
    until(lambda: text in world.out("inbox"))
    if not text.startswith("[stop]"):
        world.start("interrupt", "w")
    until((world.root / "asked").exists)
    first.open()
    second.reached()
    (world.root / "slow").unlink()
    second.open()
    until(lambda: text in world.prompts()[-1], "a turn with the mail")


_SHOWS_A_WAIT = """
wait = Delivery.wait
Delivery.wait = lambda *arguments: (files / "waiting").touch() or wait(*arguments)
"""


def test_no_wait_hands_mail_to_a_turn_that_is_being_interrupted(world):
    world.start_changed_daemon(_SLOW_INTERRUPT + _SHOWS_A_WAIT)
    world.session("bob")
    world.launch()
    gate, text = world.gate(), "Use the other branch."
    world.ctl("send", "w", f"!run agyctl wait\n{gate.step}")
    until((world.root / "waiting").exists)
    (world.root / "slow").touch()
    world.start("interrupt", "w")
    until((world.root / "asked").exists)
    world.ctl("send", "w", text, "--sender", "bob")
    (world.root / "slow").unlink()
    gate.open()
    until(lambda: text in world.prompts()[-1], "a turn with the mail")


def test_mail_that_came_while_the_first_turn_was_queued_reaches_the_agent_that_takes_over(world):
    heard = world.root / "heard"
    world.configure(agents={"odd": {"command": ODD}}, workers={"max_running_turns": 1})
    world.env["HEARD"] = str(heard)
    world.session("bob")
    world.launch("ahead")
    world.launch("w", "--with", "agy,odd")
    gate = world.gate()
    world.ctl("send", "ahead", gate.step)
    gate.reached()
    world.ctl("send", "w", "!fail quota 2h")
    world.ctl("send", "w", "Leave the nests alone.", "--sender", "bob")
    gate.open()
    world.ctl("wait-for-turn", "w", code=None)
    assert "Leave the nests alone." in str(world.agy_records("model_call"))
    assert "Leave the nests alone." in heard.read_text()


def test_two_questions_of_one_peer_that_share_a_turn_are_both_answered(world):
    world.session("ann")
    world.launch()
    gate = world.gate()
    world.ctl("send", "w", gate.step)
    gate.reached()
    flags = "--sender", "ann", "--priority", "later", "--await-reply", 600
    asking = [world.start("send", "w", f"{text}\n!say Port 80, on box.\n", *flags) for text in ("Port?", "Host?")]
    until(lambda: world.out("inbox").count("Port 80, on box.") == 2)
    gate.open()
    assert ["Port 80, on box." in finish(each)[1] for each in asking] == [True, True]


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux has inotify")
@pytest.mark.parametrize("change", ["made", "removed"])
def test_a_folder_is_watched_though_it_changes_as_the_watch_is_set(tmp_path, monkeypatch, change):
    from inotify_simple import INotify

    from agyd.system.linux import FolderWatch

    folder, add_watch = tmp_path / "sessions", INotify.add_watch
    if change == "removed":
        folder.mkdir()
    pending = [folder.mkdir if change == "made" else folder.rmdir]

    def late(self, *arguments):
        while pending:
            pending.pop()()
        return add_watch(self, *arguments)

    monkeypatch.setattr(INotify, "add_watch", late)
    with contextlib.closing(FolderWatch([folder])) as watch:
        watch.rearm()
        folder.mkdir(exist_ok=True)
        (folder / "new").touch()
        assert os_api.readable_within(watch.fileno(), 0)


# The socket goes just as the starter would have found the new daemon there.
_STARTS_AT_A_LOGOUT = """
import os
from agyd import starter

answers, pending = starter.answers, [os.unlink]

def after_a_logout(path):
    if pending and answers(path):
        pending.pop()(path)
    return answers(path)

starter.answers = after_a_logout
starter.start(os.environ)
assert not pending
"""


def test_a_start_ends_though_the_socket_is_deleted_as_the_daemon_becomes_ready(world):
    code, _, err = finish(world.spawn([sys.executable, "-c", _STARTS_AT_A_LOGOUT]))
    assert code == 0, err
    assert starter.answers(world.paths.socket)
