"""What workers get right with no option given: failures that stay visible, separate sets, and a steady clock."""

import sqlite3
from contextlib import closing

import pytest

from agyctl import Conflict, NotFound
from tests.harness import until


def test_a_later_success_does_not_hide_a_failure_of_which_the_sender_did_not_know(world):
    agyd = world.client()
    agyd.launch("w")
    failed = agyd.send("w", "!fail empty").turn
    until(lambda: agyd.status("w").failure)
    later = agyd.send("w", "Build on that.").turn
    for flags in ([], ["--any"]):
        said = world.ctl("wait-for-turn", "w", *flags, code=3).stderr
        assert f"turn {failed} failed (empty_reply)" in said and f"Turn {later} ran after it" in said
    assert agyd.wait_for_turn("w", turn=later).turns[0].ok

    agyd.send("w", "Mend it.")
    assert agyd.wait_for_turn("w").turns[0].ok, "the sender has been told by now"
    assert not agyd.converse("w", "!fail empty").ok
    agyd.send("w", (gate := world.gate()).step)
    agyd.cancel("w", agyd.send("w", "Not wanted after all.").turn)
    agyd.send("w", "Last.")
    gate.open()
    assert agyd.wait_for_turn("w").turns[0].reply == "You said: Last."


def test_each_worker_dir_has_workers_of_its_own_under_the_same_names(world):
    sets = {name: world.client(AGY_WORKER_DIR=name and str(world.root / name)) for name in ("one", "two", "")}
    for name, agyd in sets.items():
        (project := world.project / f"of-{name}").mkdir()
        agyd.launch("task", str(project))
    for name, agyd in sets.items():
        agyd.send("task", f"!write sent{name} x")
        assert agyd.converse("task", f"!write asked{name} x").ok and agyd.wait_for_turn("task").turns[0].ok
        assert {file.name for file in (world.project / f"of-{name}").iterdir()} == {f"sent{name}", f"asked{name}"}
        assert agyd.turns("task").totals.turns == 2
        with pytest.raises(Conflict, match="is taken"):
            agyd.launch("task")
    assert [len(agyd.list_workers().workers) for agyd in sets.values()] == [1, 1, 3]

    stranger = world.client(AGY_WORKER_DIR=str(world.root / "three"))
    for request in (stranger.converse, stranger.send):
        with pytest.raises(NotFound, match="under this AGY_WORKER_DIR"):
            request("task", "!write stray x")
    assert stranger.status("task").state == "gone"
    assert "task-3" in world.refused("uninstall", "--delete-ledger", env={"AGY_WORKER_DIR": str(world.root / "three")})
    assert world.client(AGYD_LISTED_NAMES="1").status("task").cwd.endswith("of-one")
    sets["two"].stop_many(all=True)
    assert [agyd.status("task").state for agyd in sets.values()] == ["idle", "gone", "idle"]


@pytest.mark.parametrize(("column", "reason"), [("started_at", None), ("started_monotonic", "timeout")])
def test_only_time_spent_awake_counts_against_a_turn_that_a_new_daemon_picks_up(world, column, reason):
    """A step of the wall clock and a suspend both leave the start further back by that clock alone."""
    agyd, gate = world.client(), world.gate()
    agyd.launch("w", turn_timeout=3600)
    agyd.send("w", f"{gate.step}\n!say Done.")
    gate.reached()
    world.kill_daemon()
    with closing(sqlite3.connect(world.paths.ledger)) as ledger, ledger:
        ledger.execute(f"UPDATE turns SET {column} = {column} - 86400")
    world.ctl("wait-for-turn", "w", 1, code=None)
    gate.open()
    assert agyd.wait_for_turn("w").turns[0].reason == reason
