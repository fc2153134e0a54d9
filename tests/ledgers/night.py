"""Has release 0.2.0 run two boards until a task is in every state, with an author's and a reviewer's turn running.

`python -m tests.ledgers.night` keeps that ledger, and what 0.2.0 reported of it, in `nights/`.
"""

import contextlib
import json
import sqlite3
from pathlib import Path

from agyd.testing.scratch import scratch
from tests.board.driving import Driver, task
from tests.harness import World, until
from tests.promises.released import install_release

KEPT = Path(__file__).with_name("nights")
STATES = {
    "landed": "landed",
    "dropped": "dropped",
    "asks": "parked",
    "held": "parked",
    "fails": "parked",
    "manual": "parked",
    "writing": "working",
    "waits": "waiting",
    "landing": "landing",
    "queued": "queued",
}


class Night:
    def __init__(self, world):
        self.installation = install_release(world)
        self.board = board = Driver(world)
        self.turns, self.check, last = world.gate("turns"), board.pause(), world.gate("last")
        board.commit({"tests/test_old.py": "def test_old():\n    assert 1\n"})
        board.rules(
            {
                "Review task": [self.turns.step.removeprefix("!"), "say VERDICT: approve"],
                r"answers:\s+Go": ["write answered x", "write mended x"],
                "no status line": ["say STATUS: done"],
            }
        )
        board.path = world.root / "reviewed.md"
        board.plan(task("reviewed"), review="agy")
        board.start(), self.turns.reached()

        board.path = world.root / "plan.md"
        board.plan(
            task("landed", "!write landed.txt x", "!run rm tests/test_old.py"),
            task("dropped", hold="yes"),
            task("asks", "!run agyctl send user 'Which one?'"),
            task("held", hold="yes"),
            task("fails", check="test -e mended"),
            task("manual", manual="yes"),
            task("writing", "!run echo once >> writing.txt", self.turns.step, "!say Wrote it."),
            task("waits", after="writing"),
            task("landing", last.step, "!write landing.txt x", check=self.check.shell),
            task("queued", f"!until {world.root}/pause.reached", "!write queued.txt x"),
            workers=8,
            attempts=1,
        )
        board.start()
        early = {**STATES, "dropped": "parked", "landing": "working", "queued": "working"}
        until(lambda: board("status").states == early, "the first tasks to settle")
        board("drop", "dropped"), last.open()
        until(lambda: board("status").states == STATES, "a task in every state")
        self.reports = board("list")["boards"]


if __name__ == "__main__":
    with scratch() as place:
        world = World(place)
        night = Night(world)
        world.kill_daemon()
        KEPT.mkdir(exist_ok=True)
        (KEPT / "0.2.0.sqlite3").unlink(missing_ok=True)
        with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger:
            ledger.execute("VACUUM INTO ?", [str(KEPT / "0.2.0.sqlite3")])
        (KEPT / "0.2.0.json").write_text(json.dumps(night.reports, indent=1) + "\n")
        world.close()
