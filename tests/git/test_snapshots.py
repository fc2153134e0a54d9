"""Which files a turn is said to have changed."""

import time

import pytest

from agyd.git.snapshots import changed_since, snapshot


@pytest.mark.parametrize(
    ("command", "changed"),
    [
        ("true", []),
        ("echo KEY= > .env", [".env"]),
        ("rm .env; touch new.log", [".env", "new.log"]),
        ("echo new > data/deep/users.db", ["data/deep/users.db"]),
        ("rm data/deep/users.db", ["data/"]),
        ("rm -r data", ["data/"]),
        ("cd data; touch $(seq 50)", ["data/"]),
        ("mkdir __pycache__; touch __pycache__/a.pyc", []),
    ],
)
def test_changes_to_ignored_files_are_found(world, command, changed):
    (world.project / ".gitignore").write_text(".env\n*.log\ndata/\n__pycache__/\n")
    world.make_repository()
    world.run(["sh", "-ec", "echo KEY=dummy > .env; mkdir -p data/deep; echo old > data/deep/users.db"])
    before = snapshot(str(world.project), world.env)
    time.sleep(0.02)  # File times lag behind the clock by a tick.
    world.run(["sh", "-ec", command])
    assert changed_since(before, world.env) == changed


def test_more_files_than_are_listed_are_still_counted(world):
    world.make_repository()
    world.launch()
    turn = world.client().converse("w", "!run touch $(seq 1500)")
    assert (len(turn.changed_files), turn.changed_files_left_out) == (1000, 500)
    assert " 1,500 " in world.out("turns") and "1,500 files changed" in world.out("read-turn", "w")
