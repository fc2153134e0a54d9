"""The ledger is the daemon's one durable record: an SQLite file in WAL mode, with numbered migrations.

Start with `connection`, which has transactions and syncing, and `reading`, which turns rows into Structs. `opening`
checks, backs up and migrates the file. `salvage` and `merging` recover a damaged one, and `reserve` keeps room for it.
"""

from agyd.ledger.connection import Ledger
from agyd.ledger.reading import Reader, as_json

__all__ = ["Ledger", "Reader", "as_json"]
