"""Keeps messages and their deliveries in the ledger. Reading and sending cost no more for a longer backlog."""

import math
from collections.abc import Collection, Iterable, Iterator

import msgspec

from agyd.ledger import Ledger, Reader, as_json
from agyd.protocol.base import DAEMON, USER, Address
from agyd.protocol.mesh import Message

BATCH_CHARACTERS = 4 * 1024 * 1024
SOCKET = "socket"  # The door that takes mail without saying whether anyone has read it.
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
# Mail that was written to a socket has a receipt, although it stays unread until its reading is proven.
RECEIPT_DOOR = f"coalesce(door, CASE WHEN written_to IS NOT NULL THEN '{SOCKET}' END)"
AMONG = "IN (SELECT value FROM json_each(?))"  # Its parameter is a list, as JSON.
_UNREAD_PUSHES = (
    "recipient = ? AND door IS NULL AND EXISTS (SELECT 1 FROM messages WHERE id = message AND thread = ? AND seq <= ?)"
)
_Row = msgspec.defstruct("_Row", [(name, object, None) for name in Message.__struct_fields__])


class Written(msgspec.Struct):
    """Describes a message that another product's session was given, and is not yet known to have read."""

    message: int
    recipient: str
    written_to: str  # Which session that was, in the door's own words.
    door: str | None
    losses: int  # How many times it has gone missing after it was written.


def messages_in(reader: Reader, sql: str, *values: object) -> Iterator[Message]:
    """Yield the messages that a query selects.

    A row that is damaged is read as a notice that says so, and the rows behind it are read as ever.
    """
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
    """Return the first messages, up to a size.

    That bounds what a reader that has stopped reading can make the daemon hold.
    """
    batch, size = [], 0
    for message in messages:
        batch.append(message)
        size += len(message.text) + 200
        if size >= limit:
            break
    return batch


def _unread_by(index: str) -> str:
    """Return the SQL for unread mail. Its parameters are the recipient, and the threads to leave out."""
    return (
        f"FROM deliveries d INDEXED BY {index} JOIN messages m ON id = message WHERE d.recipient = ? AND door IS NULL"
        f" AND (thread IS NULL OR thread NOT {AMONG})"
    )


def _shown(later: bool) -> str:
    """Return the SQL for the unread mail that may be shown. Its parameters are those of `_unread_by`, and the time."""
    return f"{_unread_by('unread') if later else _unread_by('unread_in_turn') + ' AND NOT later'} AND show_at <= ?"


class Mailboxes:
    """Reads and writes the tables `messages`, `deliveries` and `cleared`. No other class writes them.

    A delivery is unread while its `door` is NULL. It is shown from `show_at`, and may wake its recipient from
    `wake_at`. The argument `reading` names the threads in which the recipient has a reader, to whom their posts
    are left.
    """

    def __init__(self, ledger: Ledger) -> None:
        self._ledger = ledger

    def unread(self, name: str, reading: Collection[str], now: float, *, later: bool) -> Iterator[Message]:
        sql = f"{_DELIVERY} {_shown(later)} ORDER BY message"
        return messages_in(self._ledger, sql, name, as_json(list(reading)), now)

    def count_shown(self, name: str, reading: Collection[str], now: float, *, later: bool) -> int:
        """Count the mail that may be shown now. Past a hundred, the count includes the little that is not due yet."""
        sql = f"SELECT count(*) FROM (SELECT 1 {_shown(later)} LIMIT {_COUNTED_ONE_BY_ONE})"
        count: int = self._ledger.value(sql, name, as_json(list(reading)), now)
        return count if count < _COUNTED_ONE_BY_ONE else self.count(name)

    def next_wake(self, name: str, reading: Collection[str]) -> float | None:
        """Return when something unread is next allowed to wake the recipient, which may be long past."""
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
        """Return the recipient's next message after this one, read or not."""
        return self._first("d.recipient = ? AND message > ? ORDER BY message", name, message)

    def taken_in_mid_turn(self, name: str, since: float) -> list[Message]:
        """Return what a worker has taken during its turns since that time, newest first."""
        condition = "d.recipient = ? AND door IN ('hook', 'wait', 'await-reply') AND at >= ? ORDER BY message DESC"
        return one_batch(messages_in(self._ledger, f"{DELIVERIES} WHERE {condition} LIMIT 100", name, since))

    def _first(self, condition: str, *values: object) -> Message | None:
        return next(messages_in(self._ledger, f"{DELIVERIES} WHERE {condition} LIMIT 1", *values), None)

    def door_of(self, name: str, message: int) -> str | None:
        door: str | None = self._ledger.value(
            f"SELECT {RECEIPT_DOOR} FROM deliveries WHERE recipient = ? AND message = ?", name, message
        )
        return door

    def held_until(self, name: str, message: int) -> float:
        sql = "SELECT wake_at FROM deliveries WHERE recipient = ? AND message = ?"
        return float(self._ledger.value(sql, name, message) or 0)

    def unread_senders(self, name: str) -> list[str]:
        """Return who sent the direct messages that this recipient has not read."""
        return self._ledger.column(f"SELECT DISTINCT sender {_unread_by('unread')} AND thread IS NULL", name, "[]")

    def taken_by(self, name: str, door: str) -> list[Message]:
        return list(messages_in(self._ledger, f"{DELIVERIES} WHERE d.recipient = ? AND door = ?", name, door))

    def answers_a_call(self, name: str, post: int) -> bool:
        """Return whether the post was pushed to this member as the answer to a mention that it had made."""
        sql = "SELECT answers_call FROM deliveries WHERE recipient = ? AND message = ?"
        return bool(self._ledger.value(sql, name, post))

    def latest_from(self, sender: str, name: str, since: float) -> Message | None:
        """Return the sender's latest direct message since that time, among the recipient's last hundred."""
        latest = "SELECT message FROM deliveries WHERE recipient = ? ORDER BY message DESC LIMIT 100"
        condition = f"d.recipient = ? AND message IN ({latest}) AND m.sender = ? AND thread IS NULL AND at >= ?"
        return self._first(f"{condition} ORDER BY message DESC", name, name, sender, since)

    def written(self) -> list[Written]:
        sql = "SELECT * FROM deliveries INDEXED BY written WHERE written_to IS NOT NULL ORDER BY message"
        return self._ledger.all(Written, sql)

    def answer_to(self, question: int, asker: str, peer: str) -> Message | None:
        """Return the peer's reply to this message, or else its next message that is neither a reply nor for later."""
        return self._first(
            "d.recipient = ? AND message > ? AND (m.sender = ? OR (is_prompt AND ?)) AND thread IS NULL"
            " AND (reply_to = ? OR (reply_to IS NULL AND NOT later)) ORDER BY reply_to IS NULL, message",
            asker,
            question,
            peer,
            Address.of(peer).name == USER,
            question,
        )

    # Adding and removing

    def add_message(self, message: Message) -> int:
        """Store a message or a post under a new id, and return that id."""
        columns = msgspec.structs.asdict(message)
        del columns["id"], columns["door"]
        return self._ledger.insert("messages", **columns)

    def add_delivery(
        self,
        name: str,
        message: int,
        *,
        show_at: float = 0,
        wake_at: float | None = 0,
        urgent: bool = False,
        later: bool = False,
    ) -> None:
        """Put a message in a mailbox. If `wake_at` is None, it never wakes the recipient."""
        self._ledger.insert(
            "deliveries", message=message, recipient=name, show_at=show_at, wake_at=wake_at, urgent=urgent, later=later
        )

    def number_post(self, post: int, seq: int) -> None:
        """Give a post the number that its thread's own host gave it, unless another post has that number."""
        self._ledger.write("UPDATE OR IGNORE messages SET seq = ? WHERE id = ?", seq, post)

    def free_number(self, thread: str, seq: int) -> None:
        self._ledger.write("UPDATE messages SET seq = NULL WHERE thread = ? AND seq = ?", thread, seq)

    def rename(self, old: str, new: str) -> None:
        """Move a mailbox, with all that is in it, to another name."""
        theirs = "SELECT message FROM deliveries WHERE recipient = ?"
        self._ledger.write(f"UPDATE messages SET recipient = ? WHERE thread IS NULL AND id IN ({theirs})", new, old)
        for table in ("deliveries", "cleared"):
            self._ledger.write(f"UPDATE OR IGNORE {table} SET recipient = ? WHERE recipient = ?", new, old)

    def delete(self, messages: list[int]) -> None:
        for table in ("deliveries", "hop_chains", "shared_posts"):
            self._ledger.write(f"DELETE FROM {table} WHERE message {AMONG}", as_json(messages))
        self._ledger.write(f"DELETE FROM messages WHERE id {AMONG}", as_json(messages))

    # Recording what has become of a delivery

    def mark_read(self, name: str, messages: Iterable[int], door: str) -> None:
        sql = f"UPDATE deliveries SET door = ?, written_to = NULL WHERE recipient = ? AND message {AMONG}"
        self._ledger.write(sql, door, name, as_json(list(messages)))

    def mark_all_read(self, name: str, door: str) -> int:
        sql = "UPDATE deliveries INDEXED BY unread SET door = ?, written_to = NULL WHERE recipient = ? AND door IS NULL"
        return self._ledger.write(sql, door, name)

    def clear(self, name: str) -> int:
        """Empty the recipient's inbox, and return how many of its messages were unread."""
        self._ledger.write("INSERT OR REPLACE INTO cleared SELECT ?, coalesce(max(id), 0) FROM messages", name)
        return self.mark_all_read(name, "cleared")

    def mark_written(self, name: str, message: int, written_to: str) -> None:
        """Keep a message unread, but offer it to no door, while it lies in another product's queue."""
        # Setting `door` fires the trigger by which a sender on another host gets its receipt.
        changes = "door = NULL, written_to = ?, show_at = ?, wake_at = NULL, urgent = 0"
        sql = f"UPDATE deliveries SET {changes} WHERE recipient = ? AND message = ?"
        self._ledger.write(sql, written_to, math.inf, name, message)

    def set_door(self, name: str, message: int, door: str | None) -> None:
        """Record what another product or host says of a message, which may not be its last word."""
        self._ledger.write("UPDATE deliveries SET door = ? WHERE recipient = ? AND message = ?", door, name, message)

    def queue_again(self, name: str, message: int, *, was_lost: bool) -> None:
        changes = "door = NULL, written_to = NULL, show_at = 0, wake_at = 0, losses = losses + ?"
        sql = f"UPDATE deliveries SET {changes} WHERE recipient = ? AND message = ?"
        self._ledger.write(sql, was_lost, name, message)

    def give_back(self, name: str, door: str) -> None:
        """Make what this door took unread again. It wakes nobody, since the same would happen again."""
        sql = "UPDATE deliveries SET door = NULL, wake_at = NULL, urgent = 0 WHERE recipient = ? AND door = ?"
        self._ledger.write(sql, name, door)

    def refuse_from_other_hosts(self, name: str, door: str) -> None:
        unread = f"SELECT message {_unread_by('unread')} AND instr(sender, '@')"
        self.mark_read(name, self._ledger.column(unread, name, "[]"), door)

    def refuse_all_for_host(self, host: str, door: str) -> None:
        sql = "UPDATE deliveries SET door = ? WHERE door IS NULL AND lower(recipient) GLOB ?"
        self._ledger.write(sql, door, f"*@{host}")

    # Pushed posts

    def mark_as_answer(self, name: str, post: int) -> None:
        self._ledger.write("UPDATE deliveries SET answers_call = 1 WHERE recipient = ? AND message = ?", name, post)

    def show_pushes_at(self, name: str, thread: str, at: float) -> None:
        """Leave a thread's unread pushes to the member's own reader until this time. A `[stop]` does not wait."""
        change = "show_at = CASE WHEN urgent THEN 0 ELSE ? END"
        sql = f"UPDATE deliveries INDEXED BY unread SET {change} WHERE {_UNREAD_PUSHES} AND written_to IS NULL"
        self._ledger.write(sql, at, name, thread, 2**62)

    def mark_pushes_read(self, name: str, thread: str, through: int, *, keep_urgent: bool) -> None:
        change = "door = 'thread', written_to = NULL"
        sql = f"UPDATE deliveries INDEXED BY unread SET {change} WHERE {_UNREAD_PUSHES} AND NOT (urgent AND ?)"
        self._ledger.write(sql, name, thread, through, keep_urgent)
