"""Drops the messages that are old, and that everyone they were for has read."""

import anyio

from agyd.ledger import Ledger, as_json
from agyd.mesh.mailboxes import AMONG, Mailboxes
from agyd.protocol.base import USER

_AT_ONCE = 200
# A thread's last post stays, since the next takes its number from it, and the members' cursors count on that.
_EXPIRED = f"""
    SELECT id FROM messages m WHERE at < ?
    AND NOT EXISTS (SELECT 1 FROM deliveries WHERE message = m.id AND door IS NULL)
    AND id NOT IN (SELECT message FROM questions WHERE is_open)
    AND NOT EXISTS (SELECT 1 FROM crossings WHERE message = m.id AND (is_news OR (is_ours AND fate IS NULL)))
    AND (thread IS NULL OR (
        coalesce(seq, 0) < (SELECT max(seq) FROM messages WHERE thread = m.thread)
        AND NOT EXISTS (
            SELECT 1 FROM members r WHERE r.thread = m.thread AND cursor < m.seq AND name != m.sender
            AND (name = '{USER}' OR instr(name, '@') OR name IN (SELECT name FROM identities))
        )
    ))
"""


async def expire_messages(ledger: Ledger, before: float) -> None:
    """Delete the expired messages, a few at a time so that nobody waits.

    Each is looked at again, as it may have become unread meanwhile.
    """
    found = await ledger.scan(lambda reader: reader.column(_EXPIRED, before))
    for start in range(0, len(found), _AT_ONCE):
        with ledger.transaction():
            batch = as_json(found[start : start + _AT_ONCE])
            Mailboxes(ledger).delete(ledger.column(f"{_EXPIRED} AND id {AMONG}", before, batch))
        await anyio.sleep(0.005)
