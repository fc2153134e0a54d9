"""`agyctl daemon merge` brings a lost ledger back, and keeps all that was accepted since."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from agyd.ledger import Ledger, merging, opening
from agyd.protocol.errors import StorageError

HERE = Path(__file__).parent


def texts(mail):
    return [message.text for message in mail.messages]


def lose_to_corruption(world):
    """Spoil a page that holds no row, and return the file that the next daemon keeps aside."""
    with contextlib.closing(sqlite3.connect(world.paths.ledger)) as ledger:
        [(page,)] = ledger.execute("SELECT rootpage FROM sqlite_master WHERE name = 'decisions_of_note'")
    with world.paths.ledger.open("r+b") as file:
        file.seek((page - 1) * 4096)
        file.write(b"\xff" * 4096)
    world.ctl("daemon", "start")
    [kept] = world.paths.state.glob("*.corrupt-*[0-9]")
    return kept


def lose_but_for_a_backup(world):
    return world.paths.ledger.rename(world.root / "backup")


@pytest.mark.parametrize("lose", [lose_to_corruption, pytest.param(lose_but_for_a_backup, marks=pytest.mark.thorough)])
@pytest.mark.thorough
def test_a_merge_keeps_the_mail_threads_and_workers_of_both_ledgers(world, lose):
    agyd, bob = world.client(), world.session("bob")
    world.launch("early"), world.launch("twice")
    first = agyd.converse("early", "!say From before.")
    agyd.send("bob", "old mail", sender="ann"), agyd.post("room", "old post", sender="ann")
    world.ctl("daemon", "stop")
    earlier = lose(world)

    bob.ctl("listen", "--name", "bob")
    world.launch("twice"), agyd.converse("twice", "!say From after.")
    agyd.send("bob", "new mail", sender="ann"), agyd.post("room", "new post", sender="ann")
    merged = world.json("daemon", "merge", earlier)

    assert merged["stopped"] == ["twice"] and Path(merged["backup"]).exists()
    assert world.json("daemon", "status")["problems"] == []
    assert not any(world.json("daemon", "merge", merged["file"])["added"].values())
    mail, before = texts(agyd.wait("bob")), world.json("read-turn", "early")
    assert sorted(mail) == ["new mail", "old mail"]
    assert texts(agyd.read_thread("room", "bob")) == ["old post", "new post"]
    assert (before["reply"], world.json("read-turn", "twice")["reply"]) == ("From before.", "From after.")
    assert agyd.converse("early", "hi").ok and agyd.post("room", "next", sender="ann").seq == 3
    if lose is lose_to_corruption:
        assert mail == ["old mail", "new mail"] and before["id"] == first.id


@pytest.mark.parametrize("sample", ["0.1.0", "0.2.0"])
def test_a_released_ledger_merges_whole_into_a_new_one_and_adds_nothing_to_its_own_successor(tmp_path, sample):
    earlier = Path(shutil.copy(HERE / f"{sample}.sqlite3", tmp_path))
    successor = Path(shutil.copy(earlier, tmp_path / "successor"))
    assert not any(merging.merge(earlier, successor).added.values())
    added = merging.merge(earlier, tmp_path / "new").added
    with contextlib.closing(opening.connect(successor, "ro")) as whole:
        assert added == {table: whole.execute(f"SELECT count(*) FROM {table}").fetchone()[0] for table in added}
    with contextlib.closing(opening.connect(tmp_path / "new", "ro")) as new:
        assert not new.execute("PRAGMA foreign_key_check").fetchall()


def test_mail_that_waited_for_another_host_is_queued_again_behind_newer_mail(tmp_path):
    for name, number in (("earlier", 5), ("current", 90)):
        with contextlib.closing(Ledger(tmp_path / name)) as ledger:
            ledger.insert("messages", at=number, sender="ann", recipient="bob@box", text=name)
            ledger.insert("hosts", name="box", epoch=name.encode(), last_number=number)
            ledger.insert("outbox", host="box", number=number, item=name.encode())
    for _ in range(2):
        assert merging.merge(tmp_path / "earlier", tmp_path / "current").incomplete == []
    with contextlib.closing(opening.connect(tmp_path / "current", "ro")) as ledger:
        queued = ledger.execute("SELECT number, item, last_number FROM outbox, hosts ORDER BY number").fetchall()
    assert queued == [(90, b"current", 91), (91, b"earlier", 91)]


@pytest.mark.thorough
def test_a_file_that_is_no_ledger_is_refused_and_the_daemon_runs_on(world):
    world.launch()
    assert "cannot salvage" in world.refused("daemon", "merge", world.paths.config)
    assert "ledger in use" in world.refused("daemon", "merge", world.paths.ledger)
    assert "there is no file" in world.refused("daemon", "merge", "missing")
    assert world.json("daemon", "status")["workers"] == 1


def test_an_sqlite_that_is_too_old_is_named(tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 31, 1))
    with pytest.raises(StorageError, match=r"needs 3\.32"):
        Ledger(tmp_path / "ledger")
