"""This module gives the ledger its transactions, its durability and its memory of retried calls.

A transaction runs on the daemon's loop and never awaits, so it needs no lock and costs microseconds: its
commit only writes the log. `synced` then flushes the log in a thread, once for all commits so far. Whoever
is about to acknowledge a write, or to act on one in a way that cannot be taken back, awaits it first.
"""

import asyncio
import contextlib
import dataclasses
import functools
import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar, cast

import anyio
import anyio.lowlevel
import anyio.to_thread
import msgspec

from agyd.ledger import opening
from agyd.ledger.reading import BadRows, Explained, Reader, as_json
from agyd.protocol.errors import StorageError
from agyd.system import os_api
from agyd.system.files import sync_folder

if TYPE_CHECKING:
    from typing_extensions import TypeForm

T = TypeVar("T")

_JOINED = contextlib.nullcontext()


@dataclasses.dataclass(eq=False)
class _Waiting:
    """A call that waits to join the next transaction, and then holds its outcome."""

    effect: Callable[[], object]
    result: object = None
    error: Exception | None = None
    changes: int = 0  # How far the log must be synced for it.


@functools.cache
def _insertion(table: str, *columns: str) -> str:
    return f"INSERT INTO {table} ({', '.join(columns)}) VALUES ({', '.join('?' * len(columns))})"


class Ledger(Reader):
    """The daemon's one connection for writing, which also reads."""

    def __init__(self, path: Path) -> None:
        with Explained(path):
            super().__init__(path, opening.open_for_writing(path), BadRows())
        self._log = os.open(f"{path}-wal", os.O_RDONLY)
        sync_folder(path.parent)
        self._inodes = opening.inodes(path)
        self.lost = False
        self.on_loss: list[Callable[[], None]] = []
        self._changes_synced = -1  # A daemon that was killed may have left commits unsynced.
        self.on_rollback: list[Callable[[], None]] = []  # For caches of what may have been taken back.
        self._waiting: list[_Waiting] = []
        self._syncing = asyncio.Lock()
        # Threads of their own, so that no other slow work can hold up a sync.
        self._sync_thread = ThreadPoolExecutor(1)  # anyio's way there and back takes two more trips round the loop.
        self._scan_threads = anyio.CapacityLimiter(2)

    def close(self) -> None:
        self._sync_thread.shutdown()
        os.close(self._log)
        self._connection.close()

    def problems(self) -> list[str]:
        """Return the ledger's standing problems, for `daemon status`."""
        return opening.kept_aside(self.path) + self._bad_rows.problems()

    def backups(self) -> list[Path]:
        """Return the copies of this ledger that were made before upgrades, oldest first."""
        return opening.backups_of(self.path)

    def check_not_lost(self) -> None:
        """Raise if the ledger has been deleted or replaced, since SQLite would go on writing to the deleted file."""
        if not self.lost and opening.inodes(self.path) != self._inodes:
            self.lost = True
            opening.rescue(self._connection, self.path, self._inodes)
            for tell in self.on_loss:
                tell()
        if self.lost:
            raise StorageError(
                f"the ledger {self.path} was deleted or replaced under the daemon, which is starting anew. "
                "Try again; `agyctl daemon status` says what was saved."
            )

    @property
    def is_in_transaction(self) -> bool:
        return self._connection.in_transaction

    def transaction(self) -> contextlib.AbstractContextManager[None]:
        """Make the writes inside it all or nothing. A transaction inside another joins that one."""
        return _JOINED if self._connection.in_transaction else self._outermost()

    @contextlib.contextmanager
    def _outermost(self) -> Iterator[None]:
        try:
            with self._explained, self._connection:
                self._connection.execute("BEGIN IMMEDIATE")
                yield
        except BaseException:
            self._rolled_back()
            raise

    @contextlib.contextmanager
    def savepoint(self) -> Iterator[None]:
        """Let an error take back only the writes inside it. A fault of the disk still ends the whole transaction."""
        self.write("SAVEPOINT part")
        try:
            yield
        except StorageError:
            raise
        except Exception:
            self.write("ROLLBACK TO part")
            self.write("RELEASE part")
            self._rolled_back()
            raise
        self.write("RELEASE part")

    def _rolled_back(self) -> None:
        for clear in self.on_rollback:
            clear()

    def write(self, sql: str, *values: object) -> int:
        """Run a statement, and return how many rows it changed."""
        return self._execute(sql, values).rowcount

    def insert(self, table: str, /, **columns: object) -> int:
        """Insert a row, and return its id."""
        return self._execute(_insertion(table, *columns), tuple(columns.values())).lastrowid or 0

    def update(self, table: str, id: int, /, **columns: object) -> None:
        """Set these columns of the row with this id."""
        assignments = ", ".join(f"{column} = ?" for column in columns)
        self.write(f"UPDATE {table} SET {assignments} WHERE id = ?", *columns.values(), id)

    def repair(self, kind: type[msgspec.Struct], table: str, condition: str, **blanks: object) -> dict[int, set[str]]:
        """Repair rows that cannot be passed over: a value that `kind` cannot take becomes its blank, or the default.

        Returns the columns that it changed, by row.
        """
        defaults = {name: default for _, name, _, _, default, _ in self._execute(f"PRAGMA table_info({table})", ())}
        damage = self.damage(kind, f"SELECT * FROM {table} WHERE {condition}")
        for id, columns in damage.items():
            for column in columns:
                blank = blanks[column] if column in blanks else self.value(f"SELECT {defaults[column] or 'NULL'}")
                self.update(table, id, **{column: blank})
        return damage

    def recall(self, call_id: bytes, kind: "TypeForm[T]") -> T | None:
        """Return what `once` returned for this call, or None if it has not run."""
        stored = self.value("SELECT result FROM calls WHERE id = ?", call_id)
        return None if stored is None else msgspec.msgpack.decode(stored, type=kind)

    def once(self, call_id: bytes, kind: "TypeForm[T]", effect: Callable[[], T]) -> T:
        """Commit an effect together with the call's id, so that a retry gets the first result instead."""
        if (result := self.recall(call_id, kind)) is not None:
            return result
        with self.transaction():
            result = effect()
            self.insert("calls", id=call_id, at=time.time(), result=msgspec.msgpack.encode(result))
        return result

    async def accept(self, call_id: bytes, kind: "TypeForm[T]", effect: Callable[[], T]) -> T:
        """Run `once`, and wait until it is on disk. Calls that come during one sync share the next one."""
        call = _Waiting(lambda: self.once(call_id, kind, effect))
        self._waiting.append(call)
        try:
            async with self._syncing:
                if call in self._waiting:
                    await anyio.lowlevel.checkpoint()  # Calls that have arrived but not yet run can join.
                    self._commit_waiting()
                if call.error:
                    raise call.error
                if self._changes_synced < call.changes:
                    await self._sync()
        finally:
            if call in self._waiting:
                self._waiting.remove(call)
        return cast(T, call.result)

    def _commit_waiting(self) -> None:
        """Commit the waiting calls. A refusal takes back only its own writes, and a fault of the disk fails all."""
        batch, self._waiting = self._waiting, []
        try:
            with self.transaction():
                for call in batch:
                    try:
                        with self.savepoint():
                            call.result, call.changes = call.effect(), self._connection.total_changes
                    except StorageError:
                        raise
                    except Exception as error:
                        call.error = error
        except Exception as error:
            for call in batch:
                call.error = call.error or error

    async def synced(self) -> None:
        """Wait until everything committed so far would survive a power cut."""
        wanted = self._connection.total_changes
        async with self._syncing:
            if self._changes_synced < wanted:
                await self._sync()

    async def _sync(self) -> None:
        covered = self._connection.total_changes
        try:
            with anyio.CancelScope(shield=True):
                await asyncio.get_running_loop().run_in_executor(self._sync_thread, os_api.sync_data, self._log)
        except OSError as error:
            raise StorageError(f"cannot sync {self.path}: {error.strerror}. Check its disk.") from error
        self.check_not_lost()
        self._changes_synced = covered

    async def scan(self, read: Callable[[Reader], T]) -> T:
        """Run a read that may be long in a thread, on a connection of its own."""

        def read_on_own_connection() -> T:
            with self._explained, contextlib.closing(opening.connect(self.path, "ro")) as connection:
                return read(Reader(self.path, connection, self._bad_rows))

        return await anyio.to_thread.run_sync(read_on_own_connection, limiter=self._scan_threads)

    async def expire(self, table: str, before: float) -> None:
        """Delete the rows whose `at` is older, a few at a time, so that nobody waits."""
        old = await self.scan(lambda reader: reader.column(f"SELECT rowid FROM {table} WHERE at < ?", before))
        for start in range(0, len(old), 200):
            self.write(
                f"DELETE FROM {table} WHERE rowid IN (SELECT value FROM json_each(?)) AND at < ?",
                as_json(old[start : start + 200]),
                before,
            )
            await anyio.sleep(0.005)
