"""The ledger by itself: bad values, bad rows, and files that vanish under it."""

import contextlib
import shutil
from pathlib import Path

import msgspec
import pytest

from agyd.ledger import Ledger, as_json
from agyd.protocol.errors import StorageError


class Row(msgspec.Struct):
    id: int
    count: int
    text: str
    names: list[str]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "ledger.sqlite3"


@contextlib.contextmanager
def opened(path):
    with contextlib.closing(Ledger(path)) as ledger:
        ledger.write("CREATE TABLE IF NOT EXISTS t (id INTEGER PRIMARY KEY, count, text TEXT, names JSON TEXT)")
        yield ledger


def add(ledger, text):
    return ledger.insert("t", count=1, text=text, names="[]")


def texts(path):
    with opened(path) as ledger:
        return ledger.column("SELECT text FROM t")


async def test_a_value_that_sqlite_cannot_hold_is_made_to_fit(path):
    with opened(path) as ledger:
        id = ledger.insert("t", count=2**63, text="a\ud800", names=as_json(["\udc00b"]))
        assert ledger.all(Row, "SELECT * FROM t WHERE id < ?", 10**30) == [Row(id, 2**63 - 1, "a?", ["?b"])]


async def test_a_bad_row_costs_only_itself_and_is_reported_once(path, caplog):
    with opened(path) as ledger:
        ledger.write("INSERT INTO t VALUES (1, 'many', '', '[]'), (2, 1, '', '[cut'), (3, 1, NULL, '{}')")
        ledger.write("INSERT INTO t VALUES (4, 1, CAST(x'61ff' AS TEXT), '[\"a\"]')")
        sound = Row(4, 1, "a\ufffd", ["a"])
        assert ledger.one(Row, "SELECT * FROM t") == sound
        assert await ledger.scan(lambda reader: reader.all(Row, "SELECT * FROM t")) == [sound]
        assert len(caplog.records) == 3 and "3 damaged rows" in ledger.problems()[0]
        for names in ("names", "names || ''"):
            assert list(ledger.decoded(list[str], f"SELECT {names}, id FROM t")) == [[], ["a"]]


@pytest.mark.parametrize("lost", ["", "-wal", "-shm"])
async def test_nothing_is_acknowledged_once_a_file_has_gone_and_nothing_earlier_is_lost(path, lost):
    with opened(path) as ledger:
        await ledger.accept(b"first", int, lambda: add(ledger, "accepted"))
        Path(f"{path}{lost}").unlink()
        with pytest.raises(StorageError, match="deleted"):
            await ledger.accept(b"second", int, lambda: add(ledger, "refused"))
    [kept] = [path] if lost else path.parent.glob("*.deleted-*")
    assert texts(kept)[0] == "accepted"


async def test_a_backup_that_is_moved_over_a_ledger_in_use_is_not_damaged(path):
    with opened(path) as ledger:
        add(ledger, "backed up")
    backup = shutil.copy(path, path.with_name("backup"))
    with opened(path) as ledger:
        add(ledger, "later")
        backup.replace(path)
        with pytest.raises(StorageError, match="replaced"):
            await ledger.synced()
    [kept] = path.parent.glob("*.deleted-*")
    assert (texts(path), texts(kept)) == (["backed up"], ["backed up", "later"])
