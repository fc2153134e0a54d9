"""The ledger of every release opens whole."""

import contextlib
import shutil
import sqlite3
from pathlib import Path

import pytest

from agyd import __version__
from agyd.ledger import Ledger, opening
from agyd.protocol.errors import StorageError

HERE = Path(__file__).parent


def texts(reply):
    return [message["text"] for message in reply["messages"]]


def test_this_release_has_a_sample():
    assert (HERE / f"{__version__}.sqlite3").exists()


@pytest.mark.parametrize("sample", sorted(HERE.glob("*.sqlite3")), ids=lambda sample: sample.stem)
def test_a_released_ledger_keeps_its_workers_mail_threads_and_decisions(world, sample):
    world.configure(retention_days=36_500)
    world.paths.state.mkdir(parents=True)
    shutil.copyfile(sample, world.paths.ledger)

    worker = world.json("status", "auth")
    assert (worker["launcher"], worker["model"], worker["budget"], worker["queued"]) == ("lead", "gemini-x", 10_000, 1)
    assert worker["conversation_id"] and "quota is used up" in worker["note"]
    first, second, third = (world.json("read-turn", "auth", "--turn", turn) for turn in (1, 2, 3))
    assert (first["reply"], first["tokens"], second["reason"]) == ("Refactored é.", 200, "quota_exhausted")
    assert {"pre_tool_use", "governor", "stop"} <= {event["event"] for event in first["events"]}
    assert (third["state"], third["prompt"]) == ("queued", "!say Queued behind the quota.")

    from_peers = [each["text"] for each in world.json("inbox")["messages"] if each["sender"] in ("user", "lead")]
    assert from_peers == ["read already", "still unread"] and world.peer("lead")["unread"] == 0
    assert texts(world.json("wait", "--name", "away")) == ["still unread"]
    assert texts(world.json("thread", "room", "--name", "away")) == ["not seen"]
    assert world.json("send", "--thread", "room", "new")["seq"] == 3
    assert world.json("governor", "report")["denied"] == 1
    assert world.json("daemon", "status")["problems"] == []

    if sample.stem != "0.1.0":
        done, asks, later = world.json("board", "status", "plan")["tasks"]
        assert (done["state"], asks["cause"], later["state"]) == ("landed", "question", "waiting")
        assert done["commit"] and "Which one?" in asks["reason"]


def dump(path):
    with contextlib.closing(sqlite3.connect(path)) as ledger:
        return opening.format_of(ledger), list(ledger.iterdump())


def test_a_ledger_is_copied_aside_once_before_it_is_migrated_and_the_user_is_told_where(world, tmp_path):
    world.paths.state.mkdir(parents=True)
    shutil.copyfile(HERE / "0.1.0.sqlite3", world.paths.ledger)
    said = world.out("daemon", "restart")
    [backup] = map(Path, world.json("daemon", "restart")["ledger_backups"])
    assert str(backup) in said
    assert backup.stat().st_mode & 0o777 == 0o600
    assert dump(backup) == dump(shutil.copy(HERE / "0.1.0.sqlite3", tmp_path))


def test_a_ledger_that_cannot_be_copied_aside_is_not_migrated(tmp_path, monkeypatch):
    path = Path(shutil.copy(HERE / "0.1.0.sqlite3", tmp_path))
    before, connect = dump(path), opening.connect

    def with_a_full_disk(file, mode):
        connection = connect(file, mode)
        if file != path:
            connection.execute("PRAGMA max_page_count = 2")
        return connection

    monkeypatch.setattr(opening, "connect", with_a_full_disk)
    with pytest.raises(StorageError, match=r"cannot back up .* full"):
        Ledger(path)
    assert dump(path) == before and not opening.backups_of(path)
