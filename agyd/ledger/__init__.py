"""The one record: SQLite in WAL mode, with numbered migrations."""

from agyd.ledger.connection import Ledger
from agyd.ledger.reading import Reader, as_json

__all__ = ["Ledger", "Reader", "as_json"]
