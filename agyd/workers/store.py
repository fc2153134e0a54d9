"""Every write to the workers, their turns and their events."""

from agyd.ledger import as_json
from agyd.protocol.workers import Event
from agyd.workers.records import Records


class Store(Records):
    def rename_session(self, old: str, new: str) -> None:
        self._ledger.write("UPDATE workers SET launcher = ? WHERE launcher = ?", new, old)
        self._ledger.write("UPDATE turns SET sender = ? WHERE sender = ? AND ended_at IS NULL", new, old)

    def add_events(self, worker: int, events: list[Event]) -> None:
        for event in events:
            self._ledger.insert(
                "events", worker_id=worker, turn=event.turn, at=event.ts, type=event.event, event=as_json(event)
            )
