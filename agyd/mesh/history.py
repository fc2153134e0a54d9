"""Shows mail without taking it, for `inbox`, `logs` and `watch`."""

import functools

from agyd.core.calls import Call
from agyd.core.wakeups import Wakeups
from agyd.ledger import Ledger, Reader
from agyd.mesh.direct import MESSAGES
from agyd.mesh.directory import Directory
from agyd.mesh.mailboxes import DELIVERIES, LOG, Mailboxes, messages_in, one_batch
from agyd.protocol.base import DAEMON, USER, check_safe
from agyd.protocol.errors import NotFound
from agyd.protocol.mesh import Cleared, ClearInbox, Inbox, Logs, Mail, Message
from agyd.text import did_you_mean

_NOT_CLEARED = "message > coalesce((SELECT message FROM cleared c WHERE c.recipient = d.recipient), 0)"
_PAGE_CHARACTERS = 256 * 1024


class History:
    """Answers the requests that look at past messages and posts, and clears an inbox."""

    def __init__(self, ledger: Ledger, wakeups: Wakeups, directory: Directory) -> None:
        self._ledger = ledger
        self._wakeups = wakeups
        self._directory = directory

    def _known(self, name: str) -> str:
        return name.lower() if name.lower() in (USER, DAEMON) else self._directory.find(name).name

    def latest(self, count: int) -> list[Message]:
        return list(messages_in(self._ledger, f"{LOG} ORDER BY id DESC LIMIT ?", count))[::-1]

    async def has_mail(self, name: str) -> bool:
        """Return whether any direct message was sent to or by this name."""
        sql = "SELECT 1 FROM messages WHERE thread IS NULL AND (sender = ?1 OR recipient = ?1) LIMIT 1"
        return bool(await self._ledger.scan(lambda reader: reader.value(sql, name)))

    async def inbox(self, request: Inbox, call: Call) -> Mail:
        visible, values = _visible_to(call)
        if request.id is not None:
            if found := list(messages_in(self._ledger, f"{LOG} WHERE {visible} AND id = ?", *values, request.id)):
                return Mail(found)
            raise NotFound(f"there is no message {request.id}. `agyctl inbox` shows the ids.")
        if request.name is None:
            sql = f"{LOG} WHERE {visible} AND {_NOT_CLEARED} ORDER BY id DESC LIMIT ?"
        else:
            sql = f"{DELIVERIES} WHERE {visible} AND d.recipient = ? AND {_NOT_CLEARED} ORDER BY message DESC LIMIT ?"
            values.append(self._known(request.name))
        values.append(request.limit)
        newest_first = await self._ledger.scan(lambda reader: one_batch(messages_in(reader, sql, *values)))
        return Mail(newest_first[::-1])

    async def clear(self, request: ClearInbox, call: Call) -> Cleared:
        name = self._directory.reader_name(call.caller, request.name)

        def clear() -> Cleared:
            return Cleared(Mailboxes(self._ledger).clear(self._known(name)))

        cleared = self._ledger.once(call.id, Cleared, clear)
        self._wakeups.notify()
        await self._ledger.synced()
        return cleared

    async def logs(self, request: Logs, call: Call) -> None:
        condition, values = self._selection(request, call)

        def start(reader: Reader) -> int:
            if request.last is None:
                return 1
            sql = f"SELECT id FROM messages m WHERE {condition} ORDER BY id DESC LIMIT ?"
            ids = reader.column(sql, *values, request.last)
            return int(ids[-1] if ids else _next_id(reader))

        def page(first: int, reader: Reader) -> tuple[list[Message], int]:
            end = _next_id(reader)
            sql = f"{LOG} WHERE id >= ? AND id < ? AND {condition} ORDER BY id"
            messages = one_batch(messages_in(reader, sql, first, end, *values), _PAGE_CHARACTERS)
            return messages, messages[-1].id + 1 if messages else end

        with self._wakeups.listen(MESSAGES) as wakeup:
            first = call.bookmark or await self._ledger.scan(start)
            await call.emit(Mail([]), bookmark=first)
            while True:
                messages, first = await self._ledger.scan(functools.partial(page, first))
                if messages:
                    await call.emit(Mail(messages), bookmark=first)
                elif request.follow:
                    await wakeup.wait()
                else:
                    return

    def _selection(self, request: Logs, call: Call) -> tuple[str, list[object]]:
        visible, values = _visible_to(call)
        conditions = [visible]
        if request.thread is not None:
            thread = check_safe(request.thread, "thread id")
            if not request.follow and not self._ledger.value("SELECT 1 FROM messages WHERE thread = ? LIMIT 1", thread):
                hint = did_you_mean(thread, self._ledger.column("SELECT DISTINCT thread FROM members"))
                raise NotFound(f"nobody has posted in {thread}.{hint or ' A thread exists from its first post.'}")
            conditions.append("thread = ?")
            values.append(thread)
        if request.session is not None:
            # A name that has been pruned still has its history.
            name = self._known(request.session) if request.session.isdigit() else request.session
            conditions.append("(m.sender = ? OR m.recipient = ?)")
            values += [name, name]
        if request.query:
            conditions.append(r"m.text LIKE ? ESCAPE '\'")
            values.append("%{}%".format(request.query.translate({ord(each): f"\\{each}" for each in "\\%_"})))
        return " AND ".join(conditions), values


def _visible_to(call: Call) -> tuple[str, list[object]]:
    """Return the SQL condition, and its values, that keeps a confined worker to its own mail and to threads."""
    if name := call.caller.confined_as:
        return "(m.thread IS NOT NULL OR m.sender = ? OR m.recipient = ?)", [name, name]
    return "1", []


def _next_id(reader: Reader) -> int:
    return int(reader.value("SELECT coalesce(max(id), 0) + 1 FROM messages"))
