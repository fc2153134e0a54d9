"""This module copies what can still be read of a corrupt ledger into a sound one.

The sqlite3 shell's `.recover` finds more, but some systems' builds of it, such as Debian 12's, fail on any file.
"""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from agyd.ledger import opening
from agyd.protocol.errors import BadInput, Conflict

_DERIVED = ("backlogs",)  # Triggers fill these again.
_LONGEST_GAP = 10_000  # Of row numbers that cannot be read, before the rest of a table is given up.

Row = tuple[Any, ...]


def salvage(damaged: Path, sound: Path) -> list[str]:
    """Write the readable rows of `damaged` to the new file `sound`, and return the tables that have lost some."""
    if sound.exists():
        raise Conflict(f"{sound} exists. Move it away first.")
    try:
        with contextlib.closing(opening.open_damaged(damaged)) as old:
            old.text_factory = lambda data: data.decode(errors="replace")
            version = opening.format_of(old)
            if not (0 < version <= len(opening.MIGRATIONS) and _tables(old)):
                raise sqlite3.DatabaseError("it has no tables that this agyd knows")
            sound.touch(0o600)
            with contextlib.closing(opening.connect(sound, "rw")) as new:
                opening.migrate(new, version)
                return _copy(old, new)
    except sqlite3.Error as error:
        sound.unlink(missing_ok=True)
        raise BadInput(f"cannot salvage {damaged}: {error}. `sqlite3 FILE .recover` may find more.") from None


def _tables(ledger: sqlite3.Connection) -> dict[str, str]:
    return dict(ledger.execute("SELECT name, sql FROM sqlite_master WHERE type = 'table'"))


def _copy(old: sqlite3.Connection, new: sqlite3.Connection) -> list[str]:
    incomplete = set[str]()
    new.execute("BEGIN")
    for table, definition in _tables(new).items():
        if table in _DERIVED:
            continue
        # The + keeps a column that is declared JSON from being decoded.
        columns = [f'+"{column[1]}"' for column in new.execute(f"PRAGMA table_info({table})")]
        insertion = f"INSERT OR IGNORE INTO {table} VALUES ({', '.join('?' * len(columns))})"
        read = _in_order if "WITHOUT ROWID" in definition else _by_number
        new.execute(f"DELETE FROM {table}")
        for row in read(old, table, ", ".join(columns)):
            if row is None or not new.execute(insertion, row).rowcount:
                incomplete.add(table)
    for table in _tables(new):  # Parents come first.
        for _, _, parent, own, theirs, *_ in new.execute(f"PRAGMA foreign_key_list({table})").fetchall():
            key = theirs or new.execute("SELECT name FROM pragma_table_info(?) WHERE pk", [parent]).fetchone()[0]
            sql = f"DELETE FROM {table} WHERE {own} NOTNULL AND {own} NOT IN (SELECT {key} FROM {parent})"
            if new.execute(sql).rowcount:
                incomplete.add(table)
    new.execute("COMMIT")
    return sorted(incomplete)


def _in_order(old: sqlite3.Connection, table: str, columns: str) -> Iterator[Row | None]:
    """Yield the table's rows up to the first damage, and then None, which stands for rows that cannot be read."""
    try:
        yield from old.execute(f"SELECT {columns} FROM {table} NOT INDEXED")
    except sqlite3.DatabaseError:
        yield None


def _by_number(old: sqlite3.Connection, table: str, columns: str) -> Iterator[Row | None]:
    """Yield the table's rows by their numbers, going on past a bad page. None stands for one that cannot be read."""
    number = last_read = 0
    while number < last_read + _LONGEST_GAP:
        try:
            sql = f"SELECT rowid, {columns} FROM {table} WHERE rowid >= ? ORDER BY rowid LIMIT 1"
            if (row := old.execute(sql, [number + 1]).fetchone()) is None:
                return
        except sqlite3.DatabaseError:
            number += 1
            yield None
        else:
            number = last_read = max(row[0], number + 1)
            yield row[1:]
