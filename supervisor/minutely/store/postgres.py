"""The database on a PostgreSQL server, which several hosts may share."""

import itertools
import selectors
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from minutely.errors import ConfigError, MinutelyError, Unavailable, UsageError
from minutely.store import dialect, postgres_values
from minutely.store.database import Busy, Database, Dawdled, Down, Params, Row
from minutely.store.postgres_url import Address

OLDEST = 12
FETCHED_AT_ONCE = 2000
INSERTED_AT_ONCE = 20_000

# Sites in different schemas of one database share neither locks nor news.
_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ' ' || ?, 0))"
_SESSION = """SELECT current_schema(), set_config('idle_in_transaction_session_timeout', $1, false),
    set_config('default_transaction_isolation', 'read committed', false),
    set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), false),
    set_config('standard_conforming_strings', 'on', false), set_config('extra_float_digits', '3', false),
    set_config('jit', 'off', false)"""
_BY_INDEX = "; ".join(
    f"SET LOCAL enable_{way} = off" for way in ("seqscan", "bitmapscan", "sort", "hashjoin", "mergejoin")
)

_REPEATABLE = ("SELECT", "BEGIN", "DECLARE", "LISTEN")

_cursor_numbers = itertools.count()
_shunned_until: dict[str, tuple[float, str]] = {}
"""Servers that turned us away, or let us wait. Each step of a pass must not ask them again."""


class Postgres(Database):
    shared = True
    words = dialect.POSTGRES

    def __init__(self, url: str, host: str, lease: float) -> None:
        super().__init__()
        self.address = Address(url)
        self._host = host
        self._lease = lease
        self._schema = ""
        self._lock_timeout: float | None = None
        self._answered_at = self._idle_for = 0.0
        self._listening = False
        self._abandoned_cursors: list[str] = []

    def _connect(self) -> Any:
        address, began = self.address, time.monotonic()
        until, cause = _shunned_until.get(address.conninfo, (0, ""))
        if began < until:
            raise Down(cause)
        try:
            connection = psycopg.connect(
                address.conninfo,
                application_name=_session_name(self._host),
                autocommit=True,
                context=postgres_values.ADAPTERS,
                cursor_factory=psycopg.RawCursor,
                row_factory=postgres_values.rows,
            )
        except psycopg.Error as error:
            down = self._down(error)
            if (waited := time.monotonic() - began) > 1 or "FATAL" in str(error):
                _shunned_until[address.conninfo] = (time.monotonic() + max(waited, 0.2), str(down))
            raise down from None
        try:
            info = connection.info
            if info.server_version < OLDEST * 10_000 or info.parameter_status("server_encoding") != "UTF8":
                raise ConfigError(f"{address.shown} must be a UTF8 database on PostgreSQL {OLDEST} or newer.")
            # A process that freezes inside a transaction gives up its locks after one lease.
            self._schema = connection.execute(_SESSION, (f"{self._lease * 1000:.0f}",)).fetchall()[0][0]
            if self._schema is None:
                raise ConfigError(f"{address.shown}: no schema of its search_path exists. Create one.")
        except BaseException:
            connection.close()
            raise
        return connection

    def _usable(self) -> Any:
        if self._connection is None:
            if self._depth:  # What followed would commit piecemeal.
                raise self._down("the connection was lost inside a transaction")
            self._connection = self._connect()
            self._lock_timeout, self._listening, self._abandoned_cursors = None, False, []
        if self._lock_timeout != self.patience and not self._depth:
            self._connection.execute(
                f"SET lock_timeout = {max(1, min(int(self.patience * 1000), 2**31 - 1))}"
            )
            self._lock_timeout = self.patience
        self._idle_for = time.monotonic() - self._answered_at
        return self._connection

    def _run(self, sql: str, params: Params = ()) -> Any:
        # The server may have restarted since the last use. What changes nothing can be sent again.
        repeatable = self._connection is not None and not self._depth and sql.startswith(_REPEATABLE)
        try:
            # Not prepared: a plan that was made while the queue was empty reads all of a full one.
            cursor = self._usable().execute(dialect.numbered(sql) if params else sql, params, prepare=False)
            self._answered_at = time.monotonic()
            return cursor
        except psycopg.Error as error:
            explained = self._explained(error)
        if repeatable and self._connection is None:
            return self._run(sql, params)
        raise explained

    def _run_many(self, sql: str, rows: Iterable[Params]) -> int:
        count, rows = 0, iter(rows)
        try:
            # The rows may come from a query, which cannot share the connection with a pipeline.
            while part := list(itertools.islice(rows, FETCHED_AT_ONCE)):
                cursor = self._usable().cursor()
                cursor.executemany(dialect.numbered(sql), part)
                count, self._answered_at = count + cursor.rowcount, time.monotonic()
        except psycopg.Error as error:
            raise self._explained(error) from None
        return count

    def execute(self, sql: str, params: Params = ()) -> int:
        """Alone, a statement commits by itself, so a process that freezes cannot be left with its locks."""
        if self.refusal and not self._depth:
            raise UsageError(self.refusal)
        with self._turn:
            return int(self._run(sql, params).rowcount)

    def execute_set(self, sql: str, kinds: Sequence[type], rows: Sequence[Params]) -> int:
        if len(rows) < 2:
            return self.execute(sql, rows[0]) if rows else 0
        columns = map(postgres_values.array, kinds, zip(*rows, strict=True))
        return self.execute(dialect.over_arrays(sql, tuple(kinds)), list(columns))

    def _explained(self, error: psycopg.Error) -> Exception:
        state, connection = error.sqlstate or "", self._connection
        if connection is None or connection.closed or state == "25006":  # It has become a standby.
            self.close()
            if self._depth and self._idle_for > self._lease:  # The server's last word does not always arrive.
                return Dawdled(
                    f"A transaction stood still for longer than the lease of {self._lease:g}s, and was "
                    "rolled back. Do slow work before it, or raise `lease` in tick.toml."
                )
            return self._down(error)
        if state in ("55P03", "40P01", "40001"):
            return Busy(
                f"Another transaction keeps rows of {self.address.shown} locked. "
                "End it, for instance in an open psql shell."
            )
        if state[:2] in ("53", "57", "58") or state in ("42501", "XX001", "XX002"):
            return self._down(error, "Check the server's disk space, its log and this user's rights.")
        return error

    def _down(self, cause: object, cure: str = "Check the server and the URL.") -> Down:
        words = self.address.without_password(str(cause)).strip().partition("\n")[0]
        words = words.rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
        return Down(f"Cannot use {self.address.shown}: {words}. {cure} Work then resumes by itself.")

    def _begin(self) -> None:
        self._close_abandoned_cursors()
        self._run("BEGIN")
        if self.guard:
            self._depth = 1  # So that a lost connection is not replaced.
            try:
                self.guard()
            finally:
                self._depth = 0

    def _commit(self) -> None:
        if self._connection and self._connection.info.transaction_status == TransactionStatus.INERROR:
            # COMMIT would roll back without a word.
            raise MinutelyError(
                "A statement of this transaction failed, so PostgreSQL commits none of it. To go on after "
                "an error, put the statement in a nested `with site.transaction()`."
            )
        self._run("COMMIT")

    def insert(self, sql: str, params: Params = ()) -> int:
        with self._turn:
            if not self._depth:
                with self._writing:
                    return self.insert(sql, params)
            rows = self.query(f"{sql.rstrip().rstrip(';')}\nRETURNING id", params)
            return int(rows[-1][0]) if rows else 0

    def insert_many(
        self, table: str, same: Mapping[str, object], column: str, values: Sequence[str]
    ) -> list[int]:
        ids: list[int] = []
        sql = f"""WITH added AS (INSERT INTO {table} ({", ".join(same)}, {column})
            SELECT {"?, " * len(same)} unnest(CAST(? AS TEXT[])) RETURNING id)
            SELECT array_agg(id ORDER BY id) FROM added"""
        with self._writing:
            for start in range(0, len(values), INSERTED_AT_ONCE):
                part = postgres_values.array(str, values[start : start + INSERTED_AT_ONCE])
                ids += self.value(sql, [*same.values(), part])
        return ids

    def copy_in(self, table: str, columns: Sequence[str], rows: Iterable[Params]) -> None:
        """The quickest way to load a table. The names are SQL."""
        sql = f"COPY {table} ({', '.join(columns)}) FROM STDIN"
        try:
            with self._writing, self._usable().cursor().copy(sql) as copy:
                for row in rows:
                    copy.write_row(row)
        except psycopg.Error as error:
            raise self._explained(error) from None

    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        """WITH HOLD keeps the rows on the server and no transaction open, so we can write meanwhile."""
        name = f"stream_{next(_cursor_numbers)}"
        with self._turn:
            self._close_abandoned_cursors()
            self._run(f"DECLARE {name} NO SCROLL CURSOR WITH HOLD FOR {sql}", params)
            connection = self._connection
        try:
            while True:
                with self._turn:
                    if self._connection is not connection:
                        raise self._down("the connection was lost while rows were being read")
                    rows = self.query(f"FETCH {FETCHED_AT_ONCE} FROM {name}")
                    if len(rows) < FETCHED_AT_ONCE:
                        self._run(f"CLOSE {name}")
                        name = ""
                yield from rows
                if not name:
                    return
        finally:
            # Not now: a rollback may have removed it, and the error would spoil an open transaction.
            self._abandoned_cursors += [name] if name else []

    def _close_abandoned_cursors(self) -> None:
        while self._abandoned_cursors and not self._depth:
            with suppress(psycopg.Error, Unavailable):
                self._run(f"CLOSE {self._abandoned_cursors.pop()}")

    def lock(self, name: str) -> None:
        self.query(_LOCK, (name,))

    def prefer_indexes(self) -> None:
        self.execute(_BY_INDEX)

    def announce(self) -> None:
        with suppress(Unavailable):  # The others also poll.
            self.query("SELECT pg_notify('minutely', current_schema())")

    def hear(self, seconds: float) -> bool:
        with self._turn:
            if self._connection is None or not self._listening:
                self._run("LISTEN minutely")
                self._listening = True
                return True
            connection = self._connection
            if self._take_news():
                return True
            selector = selectors.DefaultSelector()
            selector.register(connection.fileno(), selectors.EVENT_READ)
        with selector:  # Without the turn, which a fork would wait for.
            selector.select(seconds)
        with self._turn:
            return self._connection is not connection or self._take_news()

    def _take_news(self) -> bool:
        try:
            return self._schema in [news.payload for news in self._connection.notifies(timeout=0)]
        except psycopg.Error as error:
            raise self._explained(error) from None

    def end_transactions_of(self, host: str, older_than: float) -> None:
        self.query(
            """SELECT pg_terminate_backend(pid) FROM pg_stat_activity
            WHERE application_name = ? AND usename = current_user AND datname = current_database()
            AND xact_start < clock_timestamp() - make_interval(secs => ?)""",
            (_session_name(host), older_than),
        )

    def applied_migrations(self) -> set[tuple[str, str]]:
        # Not to_regclass, whose cache may not know of what another host has just committed.
        if not self.value(
            "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = '_migrations'"
        ):
            return set()
        return {(row[0], row[1]) for row in self.query("SELECT owner, name FROM _migrations")}

    def apply_migration(self, owner: str, name: str, statements: Sequence[str]) -> None:
        self._run("CREATE TABLE IF NOT EXISTS _migrations (owner TEXT, name TEXT, PRIMARY KEY (owner, name))")
        for statement in statements:
            self._run(dialect.translate(statement, self.words))
        self._run("INSERT INTO _migrations (owner, name) VALUES (?, ?)", (owner, name))

    def format_version(self) -> int:
        """The list of migrations tells it all."""
        return 0

    def prepare(self, version: int) -> None:
        """Nothing is kept outside the tables."""

    def files(self) -> list[str]:
        return []

    def __del__(self) -> None:
        with suppress(AttributeError):
            self.close()


def _session_name(host: str) -> str:
    """The server keeps 63 bytes of ASCII, and a host's name ends in what makes it unique."""
    return f"minutely {host.encode('ascii', 'replace').decode()[-54:]}"
