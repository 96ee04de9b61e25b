"""Running a user's own query, with no way to change anything."""

import sqlite3
from collections.abc import Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from minutely.errors import MinutelyError, UsageError
from minutely.store import snapshots
from minutely.store.db.database import Database

_READING = {sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_FUNCTION, sqlite3.SQLITE_RECURSIVE}
_INSPECTING = {
    *("foreign_key_check", "foreign_key_list", "index_info", "index_list", "index_xinfo"),
    *("integrity_check", "quick_check", "table_info", "table_list", "table_xinfo"),
}
# These read only while they are given no value.
_SETTINGS = {
    *("compile_options", "database_list", "encoding", "freelist_count", "journal_mode"),
    *("page_count", "page_size", "schema_version", "user_version"),
}
ONLY_READS = "A query only reads here. Change jobs with the other commands, or use the database's own shell."


class Result(NamedTuple):
    columns: list[str]
    rows: Iterator[tuple[Any, ...]]


def read_only(db: Database, sql: str, zone: str | None = None) -> AbstractContextManager[Result]:
    """The result of one statement. Its rows are read as they are asked for. PostgreSQL reckons in `zone`."""
    return _from_postgres(db, sql, zone) if db.shared else _from_sqlite(Path(db.name), sql)


@contextmanager
def _from_postgres(db: Database, sql: str, zone: str | None) -> Iterator[Result]:
    """A cursor can only be declared for a query. In binary mode, no second statement can follow it."""
    import psycopg

    head = "DECLARE answer NO SCROLL CURSOR FOR "

    def rows() -> Iterator[tuple[Any, ...]]:
        while more := cursor.execute("FETCH 1000 FROM answer").fetchall():
            yield from map(tuple, more)

    try:
        with closing(db.new_connection().connect()) as connection:  # Closing it rolls back.
            cursor = connection.cursor()
            cursor.execute("BEGIN READ ONLY; SET LOCAL idle_in_transaction_session_timeout = 0")
            if zone:
                cursor.execute("SELECT set_config('TimeZone', $1, true)", (zone,))
            cursor.execute(head + sql, binary=True)
            yield Result(
                [column.name for column in cursor.execute("FETCH 0 FROM answer").description], rows()
            )
    except psycopg.Error as error:
        if error.sqlstate in ("25006", "0A000") or error.diag.statement_position == str(len(head) + 1):
            raise UsageError(ONLY_READS) from None
        kind = UsageError if isinstance(error, psycopg.ProgrammingError) else MinutelyError
        raise kind(f"The query failed: {(error.diag.message_primary or str(error)).rstrip('.')}.") from None


@contextmanager
def _from_sqlite(path: Path, sql: str) -> Iterator[Result]:
    """mode=ro guards the file. The authorizer guards all others, which ATTACH and VACUUM INTO could make."""
    import sqlite_utils

    denied = False

    def authorize(action: int, subject: str | None, value: str | None, *_: object) -> int:
        nonlocal denied
        if action == sqlite3.SQLITE_PRAGMA:
            name = str(subject).lower()
            allowed = name in _INSPECTING or (name in _SETTINGS and value is None)
        else:
            # SQLite asks this when it sets up a table-valued function, such as json_each.
            allowed = action in _READING or (action, subject) == (sqlite3.SQLITE_UPDATE, "sqlite_master")
        denied = denied or not allowed
        return sqlite3.SQLITE_OK if allowed else sqlite3.SQLITE_DENY

    try:
        with closing(snapshots.connect(path, "ro")) as connection:
            connection.text_factory = partial(str, encoding="utf-8", errors="replace")
            reader = sqlite_utils.Database(connection, execute_plugins=False, recursive_triggers=False)
            connection.set_authorizer(authorize)
            connection.set_progress_handler(lambda: 0, 100_000)  # Lets Ctrl-C into a long statement.
            cursor = reader.execute(sql)
            yield Result([column[0] for column in cursor.description or ()], cursor)
    except sqlite3.Error as error:
        code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
        if denied or code == sqlite3.SQLITE_READONLY:
            raise UsageError(ONLY_READS) from None
        if code == sqlite3.SQLITE_INTERRUPT:
            raise KeyboardInterrupt from None
        kind = UsageError if code == sqlite3.SQLITE_ERROR else MinutelyError
        raise kind(f"The query failed: {str(error).rstrip('.')}.") from None
