"""This module makes a ledger file fit to use: it checks, backs up and migrates it, or else keeps it aside."""

import contextlib
import logging
import os
import sqlite3
import time
from pathlib import Path

from agyd.core.paths import private_folder
from agyd.protocol.errors import StorageError
from agyd.system.files import sync_folder

log = logging.getLogger(__name__)

MIGRATIONS = sorted(Path(__file__).with_name("migrations").glob("*.sql"))
_COMPANIONS = ("-wal", "-shm")
_OLDEST_SQLITE = (3, 32)  # It brought `iif`. `RETURNING`, `->>` and `DROP COLUMN` came later, so do not use them.
_HIGHEST_SOUND_ID = 2**48  # Anything higher is damage, and going on from it could use up the ids.

Inodes = dict[str, int | None]


def connect(path: Path, mode: str) -> sqlite3.Connection:
    """Open the file as it is, in one of SQLite's modes: ro, rw or rwc."""
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=1,
        isolation_level=None,
        detect_types=sqlite3.PARSE_DECLTYPES,
        cached_statements=512,
    )


def open_damaged(path: Path) -> sqlite3.Connection:
    """Open a ledger that may be damaged, for reading only, and leave no new file beside it."""
    connection = connect(path, "ro" if Path(f"{path}-wal").exists() else "ro&immutable=1")
    connection.execute("PRAGMA writable_schema = ON")  # Or a file that was cut short cannot be read.
    return connection


def open_for_writing(path: Path) -> sqlite3.Connection:
    """Return a connection to a sound ledger in this release's format. A new one is begun if there is none."""
    if sqlite3.sqlite_version_info < _OLDEST_SQLITE:
        raise StorageError(
            f"this Python has SQLite {sqlite3.sqlite_version}, and agyd needs 3.32 or later. "
            "Install agyd with a newer Python, such as one from `uv python install`."
        )
    _set_aside_if_damaged(path)
    _create_if_missing(path)
    with contextlib.ExitStack() as on_failure:
        connection = on_failure.enter_context(contextlib.closing(connect(path, "rw")))
        connection.executescript(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON;"
            "PRAGMA journal_size_limit = 16777216; PRAGMA temp_store = MEMORY;"
            "PRAGMA checkpoint_fullfsync = ON;"  # Only macOS heeds it.
        )
        if format_of(connection) == 0:
            migrate(connection)
            _number_above_earlier_ledgers(connection, path)
        elif format_of(connection) < len(MIGRATIONS):
            _upgrade(connection, path)
        on_failure.pop_all()
    return connection


def _number_above_earlier_ledgers(connection: sqlite3.Connection, path: Path) -> None:
    """Have a new ledger use no id that a lost one used, so that an id still means the same after they are merged."""
    sql = "SELECT name FROM sqlite_master WHERE type = 'table' AND sql LIKE '%AUTOINCREMENT%'"
    highest = dict.fromkeys((name for (name,) in connection.execute(sql)), 0)
    for aside in _earlier_ledgers(path):
        with contextlib.suppress(sqlite3.Error), contextlib.closing(open_damaged(aside)) as earlier:
            highest = {table: max(id, highest_id(earlier, table)) for table, id in highest.items()}
    for table, id in highest.items():
        if id:
            connection.execute("DELETE FROM sqlite_sequence WHERE name = ?", [table])
            connection.execute("INSERT INTO sqlite_sequence VALUES (?, ?)", [table, id])


def highest_id(connection: sqlite3.Connection, table: str) -> int:
    """Return the highest id that the table has ever given out, as far as that can still be read."""
    found = [0]
    for sql in (f"SELECT max(id) FROM main.{table}", f"SELECT seq FROM main.sqlite_sequence WHERE name = '{table}'"):
        with contextlib.suppress(sqlite3.DatabaseError):
            found += [id for (id,) in connection.execute(sql) if isinstance(id, int) and id < _HIGHEST_SOUND_ID]
    return max(found)


def _create_if_missing(path: Path) -> None:
    """Make the file under another name first, so that an empty ledger is always one that has been emptied."""
    if path.exists():
        return
    for suffix in _COMPANIONS:  # SQLite would take the log of a deleted ledger for the new one's.
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    (draft := path.with_name(f"{path.name}.new")).unlink(missing_ok=True)
    with contextlib.closing(connect(draft, "rwc")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    draft.chmod(0o600)
    draft.rename(path)


def _set_aside_if_damaged(path: Path) -> None:
    """Refuse a newer release's ledger, and move a corrupt one out of the way. Neither is written to."""
    if path.exists() and not (path.stat().st_size and _is_sound(path)):
        _rename(path, path.with_name(f"{path.name}.corrupt-{time.time_ns()}"))


def _is_sound(path: Path) -> bool:
    try:
        with contextlib.closing(connect(path, "ro")) as connection:
            version = format_of(connection)
            if version > len(MIGRATIONS):
                raise StorageError(
                    f"{path} was written by a newer agyd (format {version}; this one reads up to "
                    f"{len(MIGRATIONS)}) and was left untouched. Upgrade agyd."
                )
            return bool(connection.execute("PRAGMA quick_check(1)").fetchone()[0] == "ok")
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode & 0xFF not in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            raise
    return False


def inodes(path: Path) -> Inodes:
    """Return the inodes that the names of the ledger and its companions have now. An emptied ledger counts as gone."""
    name, inodes = str(path), Inodes()
    for suffix in ("", *_COMPANIONS):
        try:
            found = os.stat(name + suffix)
            inodes[suffix] = found.st_ino if found.st_size or suffix else None
        except (FileNotFoundError, NotADirectoryError):
            inodes[suffix] = None
    return inodes


def rescue(connection: sqlite3.Connection, path: Path, opened: Inodes) -> None:
    """Copy out what only the open files still hold. A ledger that was put in its place is left for the next daemon."""
    now = inodes(path)
    if now[""] == opened[""]:
        return  # Only a companion has gone, and closing the connection moves all that it held into the ledger.
    aside = path.with_name(f"{path.name}.deleted-{time.time_ns()}")
    try:
        private_folder(path.parent)
        with contextlib.closing(connect(aside, "rwc")) as copy:
            connection.backup(copy)
    except (OSError, sqlite3.Error, StorageError) as error:
        log.error("cannot save a copy of the lost ledger: %s", error)
        with contextlib.suppress(OSError):
            aside.unlink()
    if now[""] is not None:
        for suffix in _COMPANIONS:  # Or SQLite would apply our log to that other ledger.
            if now[suffix] == opened[suffix]:
                Path(f"{path}{suffix}").unlink(missing_ok=True)


def _earlier_ledgers(path: Path) -> list[Path]:
    return sorted(aside for why in ("corrupt", "deleted") for aside in path.parent.glob(f"{path.name}.{why}-*[0-9]"))


def kept_aside(path: Path) -> list[str]:
    """Return what to tell the user about each lost ledger that is kept beside this one."""
    found = []
    for aside in _earlier_ledgers(path):
        remedy = "`agyctl daemon merge FILE` brings back what is in it"
        if ".deleted-" in aside.name:
            cause = "a ledger that was deleted while in use"
        elif aside.stat().st_size:
            cause = "a corrupt ledger"
        else:
            cause, remedy = "an emptied ledger", "If you have a backup, run `agyctl daemon merge BACKUP`"
        found.append(
            f"{cause} was kept aside as {aside}, and a new one begun. {remedy}. Remove the file to clear this."
        )
    return found


def mark_as_merged(earlier: Path, path: Path) -> Path:
    """Rename a ledger that was kept aside, so that it is no longer reported. Return where the file is now."""
    if earlier.resolve() not in [aside.resolve() for aside in _earlier_ledgers(path)]:
        return earlier
    merged = Path(f"{earlier}.merged")
    _rename(earlier, merged)
    return merged


def _rename(path: Path, to: Path) -> None:
    for suffix in (*_COMPANIONS, ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{to}{suffix}")


def format_of(connection: sqlite3.Connection) -> int:
    """Return how many migrations the ledger has had."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def _upgrade(connection: sqlite3.Connection, path: Path) -> None:
    """Copy the ledger aside, and then bring it to this release's format."""
    version = format_of(connection)
    backup = back_up(connection, path)
    try:
        migrate(connection)
    except sqlite3.Error:
        connection.rollback()
        if format_of(connection) == version:  # Nothing has changed, and each new start would leave one more copy.
            backup.unlink()
        raise
    log.info("the ledger was upgraded from format %d, and a copy of it as it was is at %s", version, backup)


def back_up(connection: sqlite3.Connection, path: Path) -> Path:
    """Copy the ledger to a new file beside it, and return that file once it is whole and on disk."""
    backup = path.with_name(f"{path.name}.backup-{time.time_ns()}")
    draft = path.with_name(f"{path.name}.new")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        with contextlib.closing(connect(draft, "rw")) as copy:
            connection.backup(copy)
        draft.rename(backup)
        sync_folder(path.parent)
    except (OSError, sqlite3.Error) as error:
        draft.unlink(missing_ok=True)
        raise StorageError(
            f"cannot back up the ledger {path}, so it was left as it is: {error}. "
            "Check that its disk has room for a copy, then try again."
        ) from error
    return backup


def backups_of(path: Path) -> list[Path]:
    """Return the files that `back_up` has made, oldest first."""
    return sorted(path.parent.glob(f"{path.name}.backup-*[0-9]"))


def migrate(connection: sqlite3.Connection, to: int | None = None) -> None:
    """Apply each missing migration, or those up to the format `to`, in a transaction of its own."""
    version = format_of(connection)
    for number, script in enumerate(MIGRATIONS[version:to], start=version + 1):
        connection.executescript(f"BEGIN;\n{script.read_text()}\nPRAGMA user_version = {number};\nCOMMIT;")
