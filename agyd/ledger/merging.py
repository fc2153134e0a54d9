"""This module adds what an earlier ledger holds to the one that is in use, which loses nothing.

The earlier ledger is salvaged into a scratch copy. That copy is changed until it fits beside the current ledger, and
then its rows are inserted in one transaction. Where both have a row for the same thing, the current one wins, so a
second merge of the same file adds nothing.

A ledger that replaces a lost one numbers its rows above the lost one's, so usually every row keeps its id. Where ids
do clash, as with a backup, the earlier rows get new ones.
"""

import contextlib
import sqlite3
import tempfile
import time
from pathlib import Path
from typing import Any, NamedTuple

from agyd.ledger import opening
from agyd.ledger.salvage import salvage
from agyd.protocol.errors import BadInput, StorageError

# When a row `a` of one ledger and a row `b` of the other are the same thing. In other tables all columns must agree.
_SAME = {
    "workers": "a.folder = b.folder",
    "turns": "a.worker_id = b.worker_id AND a.queued_at = b.queued_at",
    "identities": "a.name = b.name",
    # A post that has been read back from agent-peer's thread file has a rounded time.
    "messages": "a.text = b.text AND a.sender = b.sender AND a.thread IS b.thread AND a.recipient IS b.recipient"
    " AND abs(a.at - b.at) < iif(a.thread IS NULL, 1e-9, 1)",
    "boards": "json_extract(a.record, '$.name') = json_extract(b.record, '$.name')"
    " AND json_extract(a.record, '$.repository') = json_extract(b.record, '$.repository')",
}
# The columns that hold another table's ids, besides those that the schema declares.
_REFERENCES = {
    "messages": [("messages", "reply_to"), ("cleared", "message")],
    "turns": [
        *(("workers", "held_by"), ("events", "turn"), ("moves", "turn"), ("questions", "turn")),
        *(("answers", "during"), ("answers", "became")),
    ],
}
_NOT_COPIED = ("sqlite_sequence", "backlogs", "sharing")  # Each ledger keeps these up by itself.
_STOPPED_NOTE = "Stopped when two ledgers were merged, because its name or its conversation had been taken since."


class Merged(NamedTuple):
    """Says what a merge did."""

    backup: Path  # The current ledger, as it was before.
    added: dict[str, int]  # How many rows each table gained.
    incomplete: list[str]  # The tables of which some rows could not be read.
    stopped: list[str]  # The earlier ledger's workers that had to give way to newer ones.
    boards_left_out: list[str]


def merge(earlier: Path, current: Path) -> Merged:
    """Merge `earlier`, which is only read and may be damaged, into `current`, which no daemon may have open."""
    if current.exists() and earlier.exists() and earlier.samefile(current):
        raise BadInput(f"{earlier} is the ledger in use. Name one that was kept aside, or a backup.")
    with tempfile.TemporaryDirectory(dir=current.parent) as folder:
        scratch = Path(folder, "earlier")
        incomplete = salvage(earlier, scratch)
        try:
            with contextlib.closing(opening.connect(scratch, "rw")) as copy:
                opening.migrate(copy)
            with contextlib.closing(opening.open_for_writing(current)) as ledger:
                backup = opening.back_up(ledger, current)
                ledger.executescript("PRAGMA foreign_keys = OFF; PRAGMA synchronous = FULL;")
                ledger.execute("ATTACH ? AS old", [str(scratch)])
                with ledger:
                    ledger.execute("BEGIN IMMEDIATE")
                    return _Merge(ledger).run(backup, incomplete)
        except sqlite3.Error as error:
            raise StorageError(f"cannot merge {earlier}: {error}. Both ledgers are as they were.") from error


class _Merge:
    """Works on a connection in which `main` is the current ledger, and `old` is the scratch copy of the earlier one."""

    def __init__(self, ledger: sqlite3.Connection) -> None:
        self._ledger = ledger
        self._tables = self._column("SELECT name FROM main.sqlite_master WHERE type = 'table'")  # Parents come first.

    def run(self, backup: Path, incomplete: list[str]) -> Merged:
        self._delete_boards(f"id IN (SELECT a.id FROM old.boards a JOIN main.boards b ON {_SAME['boards']})")
        renumbered = [table for table in self._tables if self._is_numbered(table) and self._renumber(table)]
        boards_left_out = []
        if {"workers", "turns", "messages"}.intersection(renumbered):  # These two hold ids where SQL cannot reach.
            boards_left_out = self._column("SELECT json_extract(record, '$.name') FROM old.boards")
            self._delete_boards("true")
            self._ledger.execute("DELETE FROM old.calls")
        stopped = self._stop_displaced_workers()
        for thread in self._column("SELECT DISTINCT thread FROM old.messages WHERE thread NOTNULL"):
            self._make_room_for_posts(thread)
        self._queue_unsent_mail_last()
        added = {table: self._copy(table) for table in self._tables if table not in _NOT_COPIED}
        return Merged(backup, added, incomplete, stopped, boards_left_out)

    def _column(self, sql: str, *values: object) -> list[Any]:
        return [row[0] for row in self._ledger.execute(sql, values)]

    def _number(self, sql: str, *values: object) -> int:
        return int(self._ledger.execute(f"SELECT coalesce(({sql}), 0)", values).fetchone()[0])

    def _columns(self, table: str) -> list[str]:
        return self._column("SELECT name FROM pragma_table_info(?)", table)

    def _is_numbered(self, table: str) -> bool:
        return self._column("SELECT name || ' ' || type FROM pragma_table_info(?) WHERE pk", table) == ["id INTEGER"]

    def _references_to(self, parent: str) -> list[tuple[str, str]]:
        sql = 'SELECT "from" FROM pragma_foreign_key_list(?) WHERE "table" = ?'
        declared = [(table, column) for table in self._tables for column in self._column(sql, table, parent)]
        return declared + _REFERENCES.get(parent, [])

    def _delete_boards(self, condition: str) -> None:
        self._ledger.execute(f"DELETE FROM old.boards WHERE {condition}")
        for table, column in self._references_to("boards"):
            self._ledger.execute(f"DELETE FROM old.{table} WHERE {column} NOT IN (SELECT id FROM old.boards)")

    def _renumber(self, table: str) -> bool:
        """Give each earlier row the id of its current equal, or one that is free. Return whether any id has changed."""
        run = self._ledger.execute
        columns = [column for column in self._columns(table) if column != "id"]
        same = _SAME.get(table) or " AND ".join(f'a."{column}" IS b."{column}"' for column in columns)
        run("DROP TABLE IF EXISTS temp.ids")
        run("CREATE TEMP TABLE ids (before INTEGER PRIMARY KEY, after INTEGER)")
        equals = f"SELECT a.id, b.id FROM old.{table} a JOIN main.{table} b ON {same}"
        run(f"INSERT OR IGNORE INTO ids {equals} ORDER BY a.id != b.id")
        others = f"FROM old.{table} WHERE id NOT IN (SELECT before FROM ids)"
        clashes = self._number(f"SELECT count(*) {others} AND id IN (SELECT id FROM main.{table})")
        # All of them move or none does, which keeps them in order.
        offset = opening.highest_id(self._ledger, table) if clashes else 0
        run(f"INSERT INTO ids SELECT id, id + ? {others}", [offset])
        run("DELETE FROM ids WHERE before = after")
        for referrer, column in [(table, "id"), *self._references_to(table)]:
            # By way of negative numbers, so that no row meets one that has yet to move.
            moved = f"(SELECT -after FROM ids WHERE before = {referrer}.{column})"
            run(f"UPDATE OR REPLACE old.{referrer} SET {column} = {moved} WHERE {column} IN (SELECT before FROM ids)")
            run(f"UPDATE OR REPLACE old.{referrer} SET {column} = -{column} WHERE {column} < 0")
        return bool(self._number("SELECT count(*) FROM ids"))

    def _stop_displaced_workers(self) -> list[str]:
        """Stop the earlier workers whose name or conversation is now another's. Their turns and worktrees stay."""
        displaced = """
            FROM old.workers WHERE state != 'stopped' AND id NOT IN (SELECT id FROM main.workers) AND (
                name IN (SELECT name FROM main.identities)
                OR conversation IN (SELECT conversation FROM main.workers WHERE state != 'stopped')
            )
        """
        names, now, run = self._column(f"SELECT name {displaced}"), time.time(), self._ledger.execute
        worktrees = f"SELECT folder, name, json_extract(setup, '$.worktree'), 1 {displaced} AND json_valid(setup)"
        run(f"INSERT OR IGNORE INTO old.loose_worktrees (folder, worker, worktree, kept) {worktrees}")
        cancel = "UPDATE old.turns SET state = 'failed', reason = 'cancelled', ended_at = ?"
        run(f"{cancel} WHERE ended_at IS NULL AND worker_id IN (SELECT id {displaced})", [now])
        stop = "UPDATE old.workers SET state = 'stopped', run = NULL, at = ?, parting_note = ?"
        run(f"{stop} WHERE id IN (SELECT id {displaced})", [now, _STOPPED_NOTE])
        return names

    def _make_room_for_posts(self, thread: str) -> None:
        """Move the thread's newer posts up behind its earlier ones, and each member's place with them."""
        shared = self._number(
            "SELECT max(seq) FROM main.messages WHERE thread = ? AND id IN (SELECT id FROM old.messages)", thread
        )
        last = self._number(
            "SELECT max(seq) FROM old.messages WHERE thread = ? AND id NOT IN (SELECT id FROM main.messages)", thread
        )
        if last <= shared:
            return
        run, values = self._ledger.execute, {"thread": thread, "shared": shared, "last": last}
        run("UPDATE main.messages SET seq = :shared - :last - seq WHERE thread = :thread AND seq > :shared", values)
        run("UPDATE main.messages SET seq = -seq WHERE thread = :thread AND seq < 0", values)
        # A member who had earlier posts left to read goes back to them, and may then see a newer one twice.
        place_then = "SELECT cursor FROM old.members a WHERE a.thread = :thread AND a.name = members.name"
        run(
            f"""
            UPDATE main.members SET cursor = coalesce(({place_then} AND cursor < :last), cursor + :last - :shared)
            WHERE thread = :thread AND cursor >= :shared AND (cursor > :shared OR EXISTS ({place_then}))
            """,
            values,
        )

    def _queue_unsent_mail_last(self) -> None:
        """Number what still waits for another host above what was sent since, or it would pass for a repeat."""
        run = self._ledger.execute
        if not self._number("SELECT count(*) FROM old.messages WHERE id NOT IN (SELECT id FROM main.messages)"):
            run("DELETE FROM old.outbox")  # The current ledger has had all of it.
        for host in self._column("SELECT name FROM main.hosts WHERE name IN (SELECT host FROM old.outbox)"):
            last = self._number("SELECT last_number FROM main.hosts WHERE name = ?", host)
            items = self._column("SELECT item FROM old.outbox WHERE host = ? ORDER BY number", host)
            run("DELETE FROM old.outbox WHERE host = ?", [host])
            for number, item in enumerate(items, start=last + 1):
                run("INSERT INTO old.outbox (host, number, item) VALUES (?, ?, ?)", [host, number, item])
            run("UPDATE main.hosts SET last_number = ? WHERE name = ?", [last + len(items), host])

    def _copy(self, table: str) -> int:
        return self._ledger.execute(f"INSERT OR IGNORE INTO main.{table} SELECT * FROM old.{table}").rowcount
