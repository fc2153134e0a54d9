"""Making a ledger file fit to use: checked and migrated, or else kept aside."""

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

Inodes = dict[str, int | None]


def connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(
        f"{path.as_uri()}?mode={mode}",
        uri=True,
        timeout=1,
        isolation_level=None,
        detect_types=sqlite3.PARSE_DECLTYPES,
        cached_statements=512,
    )


def create_if_missing(path: Path) -> None:
    """Under another name first, so that an empty ledger is always one that has been emptied."""
    if path.exists():
        return
    for suffix in _COMPANIONS:  # SQLite would take the log of a deleted ledger for the new one's.
        Path(f"{path}{suffix}").unlink(missing_ok=True)
    (draft := path.with_name(f"{path.name}.new")).unlink(missing_ok=True)
    with contextlib.closing(connect(draft, "rwc")) as connection:
        connection.execute("PRAGMA journal_mode = WAL")
    draft.rename(path)


def set_aside_if_damaged(path: Path) -> None:
    """Refuse a newer release's ledger, and move a corrupt one out of the way. Neither is written to."""
    if not path.exists() or (path.stat().st_size and _is_sound(path)):
        return
    aside = path.with_name(f"{path.name}.corrupt-{time.time_ns()}")
    for suffix in (*_COMPANIONS, ""):
        with contextlib.suppress(FileNotFoundError):
            Path(f"{path}{suffix}").rename(f"{aside}{suffix}")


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
    """Of the files that now have the names of the ledger and its companions. An emptied ledger counts as gone."""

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


def kept_aside(path: Path) -> list[str]:
    """What to tell the user of each earlier ledger beside this one."""
    swap = f"run `agyctl daemon stop` and move it to {path}"
    found = []
    for aside in sorted(path.parent.glob(f"{path.name}.*-*[0-9]")):
        if ".deleted-" in aside.name:
            cause, remedy = "a ledger that was deleted while in use", f"To go back to it, {swap}"
        elif ".corrupt-" not in aside.name:
            continue
        elif aside.stat().st_size:
            cause = "a corrupt ledger"
            remedy = "`agyctl daemon salvage FILE` copies out what can still be read"
        else:
            cause, remedy = "an emptied ledger", f"If you have a backup, {swap}"
        found.append(
            f"{cause} was kept aside as {aside}, and a new one begun. {remedy}. Remove the file to clear this."
        )
    return found


def format_of(connection: sqlite3.Connection) -> int:
    """Return how many migrations the ledger has had."""
    return int(connection.execute("PRAGMA user_version").fetchone()[0])


def upgrade(connection: sqlite3.Connection, path: Path) -> None:
    """Bring the ledger to this release's format. One that holds anything is first copied aside."""
    version = format_of(connection)
    if version in (0, len(MIGRATIONS)):
        migrate(connection)
        return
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
