"""Messages and their deliveries in the ledger. Nothing here costs more for a longer backlog."""

from collections.abc import Collection, Iterable, Iterator

import msgspec

from agyd.ledger import Ledger, Reader, as_json
from agyd.protocol.base import DAEMON, USER, Address
from agyd.protocol.mesh import Message

BATCH_CHARACTERS = 4 * 1024 * 1024
_COUNTED_ONE_BY_ONE = 100
_LAST_TIME = 2**37  # Still a date with four digits to its year.
# Texts come as bytes, since SQLite's driver fails the whole query for one that is not UTF-8.
_FACTS = (
    "id, at, seq, reply_to, is_prompt, CAST(priority AS BLOB) AS priority, CAST(sender AS BLOB) AS sender,"
    " CAST(sender_cwd AS BLOB) AS sender_cwd, CAST(text AS BLOB) AS text, m.thread"
)
# For `messages_in`. As a delivery, a pushed post gains the member as its recipient.
_DELIVERY = f"SELECT {_FACTS}, d.recipient, door"
DELIVERIES = f"{_DELIVERY} FROM deliveries d JOIN messages m ON id = message"
POSTS = f"SELECT {_FACTS} FROM messages m"
LOG = (
    f"SELECT {_FACTS}, m.recipient, door FROM messages m"
    " LEFT JOIN deliveries d ON d.recipient = m.recipient AND message = id"
)
_Row = msgspec.defstruct("_Row", [(name, object, None) for name in Message.__struct_fields__])


def messages_in(reader: Reader, sql: str, *values: object) -> Iterator[Message]:
    """A row that is damaged is read as a notice that says so, and the rows behind it are read as ever."""
    for row in reader.each(_Row, sql, *values):
        facts = msgspec.structs.asdict(row)
        try:
            texts = {name: value.decode() for name, value in facts.items() if isinstance(value, bytes)}
            message = msgspec.convert(facts | texts, Message, strict=False)
        except (UnicodeDecodeError, msgspec.ValidationError) as error:
            seq = facts["seq"] if isinstance(facts["seq"], int) else None
            message = Message(
                facts["id"], 0, DAEMON, f"Message {facts['id']} is damaged in the ledger: {error}.", seq=seq
            )
        yield message if 0 <= message.at < _LAST_TIME else msgspec.structs.replace(message, at=0)


def one_batch(messages: Iterable[Message], limit: int = BATCH_CHARACTERS) -> list[Message]:
    """Bounds what a reader that has stopped reading can make the daemon hold."""
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message.text) + 200
        if size >= limit:
            break
    return batch


def _unread_by(index: str) -> str:
    """Takes the recipient, and the threads to leave out."""
    return (
        f"FROM deliveries d INDEXED BY {index} JOIN messages m ON id = message WHERE d.recipient = ? AND door IS NULL"
        " AND (thread IS NULL OR thread NOT IN (SELECT value FROM json_each(?)))"
    )


def _shown(later: bool) -> str:
    """Takes the time too."""
    return f"{_unread_by('unread') if later else _unread_by('unread_in_turn') + ' AND NOT later'} AND show_at <= ?"


class Mailboxes:
    """`reading` names the threads in which the recipient has a reader, to whom their posts are left."""

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def unread(self, name: str, reading: Collection[str], now: float, *, later: bool) -> Iterator[Message]:
        sql = f"{_DELIVERY} {_shown(later)} ORDER BY message"
        return messages_in(self._ledger, sql, name, as_json(list(reading)), now)

    def count_shown(self, name: str, reading: Collection[str], now: float, *, later: bool) -> int:
        """Past a hundred it is all that is unread, with the little that is not due yet."""
        sql = f"SELECT count(*) FROM (SELECT 1 {_shown(later)} LIMIT {_COUNTED_ONE_BY_ONE})"
        count: int = self._ledger.value(sql, name, as_json(list(reading)), now)
        return count if count < _COUNTED_ONE_BY_ONE else self.count(name)

    def next_wake(self, name: str, reading: Collection[str]) -> float | None:
        """When something unread is next allowed to wake the recipient, which may be long past."""
        due = "max(show_at, wake_at)"
        sql = f"SELECT CAST({due} AS REAL) {_unread_by('unread_by_due')} AND wake_at IS NOT NULL ORDER BY {due} LIMIT 1"
        found: float | None = self._ledger.value(sql, name, as_json(list(reading)))
        return found

    def has_urgent(self, name: str) -> bool:
        sql = "SELECT 1 FROM deliveries INDEXED BY unread_urgent WHERE recipient = ? AND door IS NULL AND urgent"
        return bool(self._ledger.value(f"{sql} LIMIT 1", name))

    def count(self, name: str) -> int:
        return int(self._ledger.value("SELECT unread FROM backlogs WHERE recipient = ?", name) or 0)

    def with_unread(self) -> list[str]:
        return self._ledger.column("SELECT recipient FROM backlogs WHERE unread")

    def delivery(self, name: str, message: int) -> Message | None:
        return self._first("d.recipient = ? AND message = ?", name, message)

    def next_after(self, name: str, message: int) -> Message | None:
        """Read or not."""
        return self._first("d.recipient = ? AND message > ? ORDER BY message", name, message)

    def taken_in_mid_turn(self, name: str, since: float) -> list[Message]:
        """Newest first."""
        condition = "d.recipient = ? AND door IN ('hook', 'wait', 'await-reply') AND at >= ? ORDER BY message DESC"
        return one_batch(messages_in(self._ledger, f"{DELIVERIES} WHERE {condition} LIMIT 100", name, since))

    def _first(self, condition: str, *values: object) -> Message | None:
        return next(messages_in(self._ledger, f"{DELIVERIES} WHERE {condition} LIMIT 1", *values), None)

    def door_of(self, name: str, message: int) -> str | None:
        door: str | None = self._ledger.value(
            "SELECT door FROM deliveries WHERE recipient = ? AND message = ?", name, message
        )
        return door

    def held_until(self, name: str, message: int) -> float:
        sql = "SELECT wake_at FROM deliveries WHERE recipient = ? AND message = ?"
        return float(self._ledger.value(sql, name, message) or 0)

    def mark_read(self, name: str, messages: Iterable[int], door: str) -> None:
        self._ledger.write(
            "UPDATE deliveries SET door = ? WHERE recipient = ? AND message IN (SELECT value FROM json_each(?))",
            door,
            name,
            as_json(list(messages)),
        )

    def mark_unread(self, name: str, message: int) -> None:
        self._ledger.write("UPDATE deliveries SET door = NULL WHERE recipient = ? AND message = ?", name, message)

    def mark_all_read(self, name: str, door: str) -> int:
        sql = "UPDATE deliveries INDEXED BY unread SET door = ? WHERE recipient = ? AND door IS NULL"
        return self._ledger.write(sql, door, name)

    def unread_senders(self, name: str) -> list[str]:
        """Of direct messages."""
        return self._ledger.column(f"SELECT DISTINCT sender {_unread_by('unread')} AND thread IS NULL", name, "[]")

    def refuse_from_abroad(self, name: str, door: str) -> None:
        unread = f"SELECT message {_unread_by('unread')} AND instr(sender, '@')"
        self.mark_read(name, self._ledger.column(unread, name, "[]"), door)

    def give_back(self, name: str, door: str) -> None:
        """Unread again. It wakes nobody, since the same would happen; it goes along with the next wake-up."""
        sql = "UPDATE deliveries SET door = NULL, wake_at = NULL, urgent = 0 WHERE recipient = ? AND door = ?"
        self._ledger.write(sql, name, door)

    def answer_to(self, question: int, asker: str, peer: str) -> Message | None:
        """The peer's reply to this message, or else its next message that answers nothing else."""
        return self._first(
            "d.recipient = ? AND message > ? AND (m.sender = ? OR (is_prompt AND ?)) AND thread IS NULL"
            " AND coalesce(reply_to, ?) = ? ORDER BY reply_to IS NULL, message",
            asker,
            question,
            peer,
            Address.of(peer).name == USER,
            question,
            question,
        )
