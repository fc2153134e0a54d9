"""Rare orders of events, each of which is forced here."""

import contextlib
import os
import signal
import sys

import pytest

from agyd.system import os_api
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
