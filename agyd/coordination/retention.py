"""Dropping what has outlived its retention. Unread mail and a live worker's turns are never dropped."""

import logging
import time

import anyio

from agyd.ledger import Ledger
from agyd.mesh.expiry import expire_messages
from agyd.mesh.service import Mesh
from agyd.protocol.errors import StorageError
from agyd.workers.service import Workers

log = logging.getLogger(__name__)

_DAY = 86_400
_EVERY = _DAY / 4
_CALL_DAYS = 30  # How long a retry is recognised as one.
_JOURNAL_DAYS = 1  # Once agy has ended, its journal says nothing that the events do not.


async def expire_old_records(ledger: Ledger, workers: Workers, mesh: Mesh, retention_days: int) -> None:
    while True:
        now = time.time()
        try:
            for table in ("events", "decisions", "polling", "workers"):
                await ledger.expire(table, now - retention_days * _DAY)
            await ledger.expire("calls", now - _CALL_DAYS * _DAY)
            mesh.forget_the_dead(now - retention_days * _DAY)
            await expire_messages(ledger, now - retention_days * _DAY)
            await workers.remove_old_journals(now - _JOURNAL_DAYS * _DAY)
        except (StorageError, OSError) as error:
            log.warning("housekeeping is put off: %s", error)
        await anyio.sleep(_EVERY)
