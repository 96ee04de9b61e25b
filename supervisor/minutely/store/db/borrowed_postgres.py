"""Another program's psycopg connection, as one of ours."""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any, Self

import psycopg
from psycopg.rows import tuple_row

from minutely.store.db import dialect, postgres_values
from minutely.store.db.connection import Connection, Params
from minutely.store.db.database import Database
from minutely.store.db.postgres import Postgres

# Host names and ports say little, since one server has many.
_DATABASE = "date_part('epoch', pg_postmaster_start_time())::text || current_database()"
_OURS = f"SELECT {_DATABASE}, quote_ident(current_schema()), 'jobs'::regclass::oid::bigint"
_THEIRS = f"""SELECT {_DATABASE}, quote_ident(current_schema()), current_setting('search_path'),
    has_table_privilege($1::bigint::oid, 'INSERT')"""
_SET_PATH = "SELECT set_config('search_path', ?, true)"


class BorrowedPostgres(Postgres):
    def __init__(self, name: str, lent: "psycopg.Connection[Any]", paths: tuple[str, str] | None) -> None:
        Connection.__init__(self, name)
        self._lent = lent
        self._paths = paths
        """Our search_path and the lender's, if they lead to different schemas."""

    @classmethod
    def of(cls, db: Database, lent: Any) -> Self | None:
        if not isinstance(lent, psycopg.Connection):
            return None
        ((ours, schema, table),) = db.query(_OURS)
        with psycopg.RawCursor(lent, row_factory=tuple_row) as cursor:
            ((theirs, their_schema, path, may_write),) = cursor.execute(_THEIRS, (table,), prepare=False)
        if ours != theirs or not may_write:
            return None
        return cls(db.name, lent, None if schema == their_schema else (schema, path))

    def run(self, sql: str, params: Params = ()) -> Any:
        cursor = psycopg.RawCursor(self._lent, row_factory=postgres_values.rows)
        plain = [int(each) if isinstance(each, bool) else each for each in params]
        return cursor.execute(dialect.numbered(sql) if params else sql, plain, prepare=False)

    def run_many(self, sql: str, rows: Iterable[Params]) -> int:
        return sum(self.run(sql, row).rowcount for row in rows)

    def begin(self, synced: bool) -> None:
        if self._paths:
            self.run(_SET_PATH, self._paths[:1])

    def commit(self) -> None:
        """That is the lender's to do."""

    def rollback(self) -> None:
        """Only the search_path is ours to put back."""
        if self._paths:
            with suppress(psycopg.Error):  # The transaction has failed, and its end does this.
                self.run(_SET_PATH, self._paths[1:])
