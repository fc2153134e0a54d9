"""Writes this release's sample ledger: `python -m tests.ledgers`. Run it once for each release, and keep the old."""

import shutil
from pathlib import Path

from agyd import __version__
from agyd.testing.scratch import scratch
from tests.board.driving import Driver, task
from tests.harness import World

with scratch() as place:
    world = World(place)
    lead = world.session("lead")
    world.session("away").kill()
    lead.ctl("launch", "auth", "--model", "gemini-x", "--budget", 10_000)
    (world.project / "benchmarks").mkdir()
    lead.ctl("converse", "auth", "!run rm -r benchmarks\n!say Refactored é.")
    lead.ctl("converse", "auth", "!fail quota 876000h", code=3)
    lead.ctl("send", "auth", "!say Queued behind the quota.")
    world.ctl("send", "lead", "read already")
    lead.ctl("wait")
    lead.ctl("send", "away", "still unread")
    lead.ctl("send", "--thread", "room", "seen")
    world.ctl("thread", "room", "--name", "away", "--timeout", 1)
    lead.ctl("send", "--thread", "room", "not seen")
    board = Driver(world)
    tasks = task("done"), task("asks", "!run agyctl send user 'Which one?'"), task("later", after="asks")
    board.plan(*tasks, model="claude-x")  # Gemini's quota is used up.
    board.run(code=3)
    world.close()
    world.ctl("daemon", "stop")
    shutil.copyfile(world.paths.ledger, Path(__file__).with_name(f"{__version__}.sqlite3"))
