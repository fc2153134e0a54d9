"""This module runs statements and reads their rows, in such a way that a bad value costs only its row."""

import functools
import logging
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from agyd.protocol.errors import StorageError
from agyd.protocol.value_limits import fitted
from agyd.text import one_line, plural

log = logging.getLogger(__name__)

T = TypeVar("T")

_UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_NOT_JSON = object()  # It converts to no type, so its row is passed over.
_MOST_NOTED = 1000


def _from_json(stored: bytes) -> object:
    try:
        return msgspec.json.decode(stored)
    except _UNREADABLE:
        return _NOT_JSON


sqlite3.register_converter("JSON", _from_json)


def as_json(value: object) -> str:
    """Encode a value for a column that is declared `JSON TEXT`, which reads back decoded."""
    try:
        return msgspec.json.encode(value).decode()
    except UnicodeEncodeError:
        return msgspec.json.encode(fitted(msgspec.to_builtins(value))).decode()


class Explained:
    """Turns SQLite's faults into errors with a remedy, as a context manager or through `explain`."""

    def __init__(self, path: Path) -> None:
        self._path = path

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        if error:
            self.explain(error)

    def explain(self, error: BaseException) -> None:
        if isinstance(error, sqlite3.OperationalError):
            raise StorageError(
                f"cannot use the ledger {self._path}: {error}. Check that its disk has free space, then try again."
            ) from error
        if type(error) is sqlite3.DatabaseError:
            raise StorageError(
                f"the ledger {self._path} is damaged: {error}. `agyctl daemon restart` keeps it aside and starts anew."
            ) from error


class BadRows:
    """Remembers the rows that have been passed over, and logs each once."""

    def __init__(self) -> None:
        self._noted: set[str] = set()

    def note(self, kind: type, id: object, error: Exception) -> None:
        what = f"{kind.__name__}{'' if id is None else f' {id}'}: {one_line(str(error))}"
        if what not in self._noted and len(self._noted) < _MOST_NOTED:
            self._noted.add(what)
            log.warning("a damaged row of the ledger is passed over, %s", what)

    def problems(self) -> list[str]:
        if not self._noted:
            return []
        rows = plural(len(self._noted), "damaged row")
        return [f"passed over {rows} of the ledger, which the log names. The rest is in use."]


class Reader:
    """Reads rows over one connection, and passes over those that are damaged."""

    def __init__(self, path: Path, connection: sqlite3.Connection, bad_rows: BadRows) -> None:
        self.path = path
        self._connection = connection
        self._bad_rows = bad_rows
        self._explained = Explained(path)
        connection.text_factory = functools.partial(str, encoding="utf-8", errors="replace")

    def _execute(self, sql: str, values: Sequence[object]) -> sqlite3.Cursor:
        try:
            try:
                return self._connection.execute(sql, values)
            except (OverflowError, UnicodeEncodeError):  # Raised while the values are bound, so nothing has run.
                return self._connection.execute(sql, fitted(values))
        except sqlite3.DatabaseError as error:
            self._explained.explain(error)
            raise

    def _sound(self, kind: type[T], sql: str, values: Sequence[object], read: Callable[[Any], T]) -> Iterator[T]:
        with self._explained:
            rows, names = self._execute(sql, values), None
            for row in rows:
                names = names or [column[0] for column in rows.description]
                columns = dict(zip(names, row, strict=True))
                try:
                    found = read(columns)
                except _UNREADABLE as error:
                    self._bad_rows.note(kind, columns.get("id"), error)
                else:
                    yield found

    def each(self, kind: type[T], sql: str, *values: object) -> Iterator[T]:
        """Yield the rows as Structs, matched by column name. They are read only as far as they are wanted."""
        return self._sound(kind, sql, values, lambda columns: msgspec.convert(columns, kind, strict=False))

    def all(self, kind: type[T], sql: str, *values: object) -> list[T]:
        """Return every sound row as a Struct."""
        return list(self.each(kind, sql, *values))

    def one(self, kind: type[T], sql: str, *values: object) -> T | None:
        """Return the first sound row. Do not add `LIMIT 1`, or a bad row would hide the next."""
        return next(self.each(kind, sql, *values), None)

    def decoded(self, kind: type[T], sql: str, *values: object) -> Iterator[T]:
        """Yield the Struct that each row's first column holds as JSON, whether stored so or made by the query."""

        def read(columns: dict[str, Any]) -> T:
            first = next(iter(columns.values()))
            return msgspec.json.decode(first, type=kind) if isinstance(first, str) else msgspec.convert(first, kind)

        return self._sound(kind, sql, values, read)

    def damage(self, kind: type[msgspec.Struct], sql: str) -> dict[int, set[str]]:
        """Map the id of each damaged row to the columns whose values `kind` cannot take."""
        types, found = {field.encode_name: field.type for field in msgspec.structs.fields(kind)}, dict[int, set[str]]()
        for row in self._sound(dict, sql, (), dict):
            for name in row.keys() & types:
                try:
                    msgspec.convert(row[name], types[name], strict=False)
                except _UNREADABLE as error:
                    self._bad_rows.note(kind, f"{row['id']}, {name}", error)
                    found.setdefault(row["id"], set()).add(name)
        return found

    def column(self, sql: str, *values: object) -> list[Any]:
        """Return the first column of every row."""
        with self._explained:
            return [row[0] for row in self._execute(sql, values) if row[0] is not _NOT_JSON]

    def value(self, sql: str, *values: object) -> Any:
        """Return the first column of the first row, or None if there is no row."""
        try:
            for row in self._execute(sql, values):
                if row[0] is not _NOT_JSON:
                    return row[0]
        except sqlite3.DatabaseError as error:
            self._explained.explain(error)
            raise
        return None
