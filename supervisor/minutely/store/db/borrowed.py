"""Writing through another program's connection, inside the transaction that it has open."""

import os
import sqlite3
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from minutely.store.db.connection import Connection
from minutely.store.db.database import Database, OpenTransaction
from minutely.store.db.sqlite import Sqlite

T = TypeVar("T")


def borrow(db: Database, lent: Any) -> Connection | None:
    """`lent` as one of our connections, if it leads to `db`."""
    if db.shared:
        from minutely.store.db.borrowed_postgres import BorrowedPostgres

        return BorrowedPostgres.of(db, lent)
    if isinstance(lent, sqlite3.Connection):
        with suppress(OSError):
            if os.path.samefile(lent.execute("PRAGMA database_list").fetchall()[0][2], db.name):
                return _BorrowedSqlite(db.name, lent)
    return None


def join(db: Database, borrowed: Connection, act: Callable[[], T]) -> T:
    """Call `act` as part of the lender's transaction. What is to follow it is left in `after_commit`."""
    opened = OpenTransaction(db)
    opened.connection, borrowed.depth = borrowed, 1
    try:
        borrowed.begin(synced=True)
        result = opened.join(act)
        borrowed.commit()
        return result
    finally:
        borrowed.depth = 0
        borrowed.rollback()


class _BorrowedSqlite(Sqlite):
    def __init__(self, name: str, lent: sqlite3.Connection) -> None:
        super().__init__(Path(name), local=False)
        self._lent = lent
        self.timeout = 0  # The lender waits for as long as it likes, and a stale snapshot never recovers.

    def _usable(self) -> Any:
        cursor = self._lent.cursor()
        cursor.row_factory = sqlite3.Row
        return cursor

    def begin(self, synced: bool) -> None:
        # A transaction that reads first cannot wait for the write lock. This also opens an implicit one.
        self.run("DELETE FROM holds WHERE 0")

    def commit(self) -> None:
        """That is the lender's to do."""
