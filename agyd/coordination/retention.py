"""This module drops the records that have outlived their retention."""

import logging
import time

import anyio

from agyd.core.settings import Settings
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


async def expire_old_records(ledger: Ledger, workers: Workers, mesh: Mesh, settings: Settings) -> None:
    """Drop old records now, and again every six hours."""
    while True:
        now = time.time()
        try:
            for table in ("events", "decisions", "polling", "workers"):
                await ledger.expire(table, now - settings.retention_days * _DAY)
            await ledger.expire("calls", now - _CALL_DAYS * _DAY)
            mesh.forget_the_dead(now - settings.retention_days * _DAY)
            if settings.message_retention_days:
                await expire_messages(ledger, now - settings.message_retention_days * _DAY)
            await workers.remove_old_journals(now - _JOURNAL_DAYS * _DAY)
            await workers.remove_unused_homes(keep_caches_for=settings.retention_days * _DAY)
        except (StorageError, OSError) as error:
            log.warning("housekeeping is put off: %s", error)
        await anyio.sleep(_EVERY)
