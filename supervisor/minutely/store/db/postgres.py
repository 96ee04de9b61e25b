"""The database on a PostgreSQL server, which several hosts may share.

Behind a pooler, each transaction may run in another session, which other programs use too. There we keep
nothing in the session: no setting, cursor, prepared statement or LISTEN.
"""

import itertools
import selectors
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, suppress
from typing import Any

import psycopg
from psycopg.pq import TransactionStatus

from minutely.errors import ConfigError, MinutelyError, Unavailable
from minutely.store.db import dialect, postgres_values
from minutely.store.db.connection import (
    Busy,
    Connection,
    Down,
    Params,
    Refused,
    Row,
    T,
)
from minutely.store.db.postgres_url import Address

OLDEST = 12
FETCHED_AT_ONCE = 2000
INSERTED_AT_ONCE = 20_000
POLL_SECONDS = 1
TRUSTED_SECONDS = 1
"""A connection that has been idle for longer may have been dropped without a word."""
PLAN_SECONDS = 2
"""How long the plans of prepared statements are kept. One made for a small table may read all of it."""

# Sites in different schemas of one database share neither locks nor news.
_LOCK = "SELECT pg_advisory_xact_lock(hashtextextended(current_schema() || ' ' || ?, 0))"
_ABOUT = "SELECT current_schema(), pg_backend_pid(), current_setting('synchronous_commit')"
_SETTINGS = {"standard_conforming_strings": "on", "extra_float_digits": "3", "jit": "off"}

_BY_INDEX = "; ".join(
    f"SET LOCAL enable_{way} = off" for way in ("seqscan", "bitmapscan", "sort", "hashjoin", "mergejoin")
)

_REPEATABLE = ("SELECT", "BEGIN", "DECLARE", "LISTEN")
_OF_ONE_STATEMENT = {
    "42501": "Check this user's rights.",
    "53200": "Check how much memory it needs.",
    "53400": "Check the server's limits.",
    "57014": "Check `statement_timeout`.",
    "58P01": "Check the server's files.",
    "58P02": "Check the server's files.",
}

_cursor_numbers = itertools.count()
_shunned_until: dict[str, tuple[float, str]] = {}
"""Servers that turned us away, or let us wait. Each step of a pass must not ask them again."""


class Postgres(Connection):
    shared = True
    words = dialect.POSTGRES

    def __init__(self, url: str, session_name: str, lease: float) -> None:
        self.address = Address(url)
        super().__init__(self.address.shown)
        self._session_name = session_name
        self._lease = lease
        self._pooled = False
        self._schema = ""
        self._settings: dict[str, object] = {}
        self._lock_timeout: float | None = None
        self._answered_at = self._idle_for = self._replan_at = 0.0
        self._listening = self._by_index = False
        self._abandoned_cursors: list[str] = []

    def connect(self) -> Any:
        address, began = self.address, time.monotonic()
        until, cause = _shunned_until.get(address.conninfo, (0, ""))
        if began < until:
            raise Down(cause)
        try:
            connection = psycopg.connect(
                address.conninfo,
                application_name=self._session_name,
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
            self._schema, pid, syncing = connection.execute(_ABOUT).fetchall()[0]
            if self._schema is None:
                raise ConfigError(f"{address.shown}: no schema of its search_path exists. Create one.")
            self._pooled = pid != info.backend_pid  # A pooler makes one up.
            if self._pooled:
                connection.prepare_threshold = None
            self._settings = _SETTINGS | {
                # A process that freezes inside a transaction gives up its locks after one lease.
                "idle_in_transaction_session_timeout": round(self._lease * 1000),
                "synchronous_commit": syncing.replace("off", "on"),
            }
        except BaseException:
            connection.close()
            raise
        return connection

    def _usable(self) -> Any:
        if self._driver is None:
            if self.depth:  # What followed would commit piecemeal.
                raise self._down("the connection was lost inside a transaction")
            self._reconnect()
            self._lock_timeout, self._listening, self._abandoned_cursors = None, False, []
        if self._lock_timeout != self.timeout and not (self.depth or self._pooled):
            self._driver.execute(
                f"SET default_transaction_isolation = 'read committed'; {self._set('SESSION')}"
            )
            self._lock_timeout = self.timeout
        self._idle_for = time.monotonic() - self._answered_at
        return self._driver

    def _set(self, scope: str) -> str:
        settings = self._settings | {"lock_timeout": max(1, min(int(self.timeout * 1000), 2**31 - 1))}
        return "; ".join(f"SET {scope} {name} = '{value}'" for name, value in settings.items())

    @contextmanager
    def _own_transaction(self) -> Iterator[None]:
        """For what would commit by itself, since behind a pooler only a transaction has our settings."""
        self.run("BEGIN")
        self.depth += 1
        try:
            yield
            self.run("COMMIT")
        finally:
            self.depth -= 1
            self.rollback()

    def run(self, sql: str, params: Params = ()) -> Any:
        # The server may have restarted since the last use. What changes nothing can be sent again.
        repeatable = self._driver is not None and not self.depth and sql.startswith(_REPEATABLE)
        try:
            driver, text = self._usable(), dialect.numbered(sql) if params else sql
            if self._pooled and not self.depth:
                if sql != "BEGIN":
                    with self._own_transaction():
                        return self.run(sql, params)
                text = f"BEGIN ISOLATION LEVEL READ COMMITTED; {self._set('LOCAL')}"
            # Any other plan that was made while the queue was empty would read all of a full one.
            cursor = driver.execute(text, params, prepare=None if self.depth and self._by_index else False)
            self._answered_at = time.monotonic()
            return cursor
        except psycopg.Error as error:
            explained = self._explained(error)
        if repeatable and self._driver is None:
            return self.run(sql, params)
        raise explained

    def run_many(self, sql: str, rows: Iterable[Params]) -> int:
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

    def run_set(self, sql: str, kinds: Sequence[type], rows: Sequence[Params]) -> int:
        if len(rows) < 2:
            return int(self.run(sql, rows[0]).rowcount) if rows else 0
        columns = map(postgres_values.array, kinds, zip(*rows, strict=True))
        return int(self.run(dialect.over_arrays(sql, tuple(kinds)), list(columns)).rowcount)

    def _explained(self, error: psycopg.Error) -> Exception:
        state, connection = error.sqlstate or "", self._driver
        if connection is None or connection.closed or state == "25006":  # It has become a standby.
            self.close()
            # The server's last word does not always arrive, and it began to count a little before we did.
            if self.depth and (state == "25P03" or self._idle_for > 0.9 * self._lease):
                return Refused(
                    f"A transaction stood still for longer than the lease of {self._lease:g}s, and was "
                    "rolled back.",
                    "Do slow work before it, or raise `lease` in tick.toml.",
                )
            return self._down(error)
        if state in ("55P03", "40P01", "40001"):
            return Busy(
                f"Another transaction keeps rows of {self.name} locked.",
                "End it, for instance in an open psql shell.",
            )
        if state in _OF_ONE_STATEMENT:
            words = self.address.without_password(str(error)).strip().partition("\n")[0]
            return Refused(f"{self.address.shown} refused a statement: {words}.", _OF_ONE_STATEMENT[state])
        if state[:2] in ("53", "57", "58") or state in ("XX001", "XX002"):
            return self._down(error, "Check the server's disk space and its log.")
        return error

    def _down(self, cause: object, cure: str = "Check the server and the URL.") -> Down:
        words = self.address.without_password(str(cause)).strip().partition("\n")[0]
        words = words.rpartition("failed: ")[2].removeprefix("FATAL:").strip(" .")
        return Down(f"Cannot use {self.address.shown}: {words}.", f"{cure} Work then resumes by itself.")

    def begin(self, synced: bool) -> None:
        self._close_abandoned_cursors()
        self._by_index = False
        self.run("BEGIN")

    def prefer_indexes(self) -> None:
        if (now := time.monotonic()) < self._replan_at or self._pooled:
            self.run(_BY_INDEX)
        else:
            self.run(f"{_BY_INDEX}; DISCARD PLANS")
            self._replan_at = now + PLAN_SECONDS
        self._by_index = True

    def commit(self) -> None:
        if self._driver and self._driver.info.transaction_status == TransactionStatus.INERROR:
            # COMMIT would roll back without a word.
            raise MinutelyError(
                "A statement of this transaction failed, so PostgreSQL commits none of it. To go on after "
                "an error, put the statement in a nested `with site.transaction()`."
            )
        self.run("COMMIT")

    def write_alone(self, act: Callable[[Connection], T]) -> T:
        """It cannot be sent again, so a lost connection is replaced first."""
        if self._driver is not None and not self._pooled:
            with selectors.DefaultSelector() as selector:  # A server that ends a session says so unasked.
                selector.register(self._driver.fileno(), selectors.EVENT_READ)
                is_in_doubt = selector.select(0) or time.monotonic() - self._answered_at > TRUSTED_SECONDS
            if is_in_doubt:
                self.run("SELECT 1")
        return act(self)

    def insert(self, sql: str, params: Params) -> int:
        rows = self.run(f"{sql.rstrip().rstrip(';')}\nRETURNING id", params).fetchall()
        return int(rows[-1]["id"]) if rows else 0

    def insert_many(
        self, table: str, same: Mapping[str, object], column: str, values: Sequence[str]
    ) -> list[int]:
        ids: list[int] = []
        sql = f"""WITH added AS (INSERT INTO {table} ({", ".join(same)}, {column})
            SELECT {"?, " * len(same)} unnest(CAST(? AS TEXT[])) RETURNING id)
            SELECT array_agg(id ORDER BY id) AS ids FROM added"""
        for start in range(0, len(values), INSERTED_AT_ONCE):
            part = postgres_values.array(str, values[start : start + INSERTED_AT_ONCE])
            ids += self.run(sql, [*same.values(), part]).fetchone()["ids"]
        return ids

    def copy_in(self, table: str, columns: Sequence[str], rows: Iterable[Params | bytes]) -> None:
        """The quickest way to load a table. The names are SQL, and a row of bytes is in COPY's own form."""
        sql = f"COPY {table} ({', '.join(columns)}) FROM STDIN"
        try:
            with self._usable().cursor().copy(sql) as copy:
                for row in rows:
                    if isinstance(row, bytes):
                        copy.write(row)
                    else:
                        copy.write_row(row)
        except psycopg.Error as error:
            raise self._explained(error) from None

    def is_pooled(self) -> bool:
        with self.mutex:
            if self._driver is None:
                self.run("SELECT 1")
            return self._pooled

    def stream(self, sql: str, params: Params) -> Iterator[Row]:
        yield from (self._spooled if self.is_pooled() else self._held)(sql, params)

    def _spooled(self, sql: str, params: Params) -> Iterator[Row]:
        """By way of a file, so that a slow reader keeps none of the pool's sessions."""
        import pickle
        from tempfile import TemporaryFile

        kinds = []
        with TemporaryFile() as spool:
            with self.mutex, nullcontext() if self.depth else self._own_transaction():
                self.run(f"DECLARE spooled NO SCROLL CURSOR FOR {sql}", params)
                while rows := self.run(f"FETCH {FETCHED_AT_ONCE} FROM spooled").fetchall():
                    pickle.dump(list(map(tuple, rows)), spool)
                    kinds.append(type(rows[0]))
                self.run("CLOSE spooled")
            spool.seek(0)
            for kind in kinds:
                yield from map(kind, pickle.load(spool))

    def _held(self, sql: str, params: Params) -> Iterator[Row]:
        """WITH HOLD keeps the rows on the server and no transaction open, so we can write meanwhile."""
        name = f"stream_{next(_cursor_numbers)}"
        with self.mutex:
            self._close_abandoned_cursors()
            self.run(f"DECLARE {name} NO SCROLL CURSOR WITH HOLD FOR {sql}", params)
            connection = self._driver
        try:
            while True:
                with self.mutex:
                    if self._driver is not connection:
                        raise self._down("the connection was lost while rows were being read")
                    rows = self.run(f"FETCH {FETCHED_AT_ONCE} FROM {name}").fetchall()
                    if len(rows) < FETCHED_AT_ONCE:
                        self.run(f"CLOSE {name}")
                        name = ""
                yield from rows
                if not name:
                    return
        finally:
            # Not now: a rollback may have removed it, and the error would spoil an open transaction.
            self._abandoned_cursors += [name] if name else []

    def _close_abandoned_cursors(self) -> None:
        while self._abandoned_cursors and not self.depth:
            with suppress(psycopg.Error, Unavailable):
                self.run(f"CLOSE {self._abandoned_cursors.pop()}")

    def lock(self, name: str) -> None:
        self.run(_LOCK, (name,))

    def hear(self, seconds: float) -> bool:
        """Wait for an announcement. True if there was one, or if one may have been missed."""
        if self._pooled and self._driver is not None:
            time.sleep(min(seconds, POLL_SECONDS))
            return True
        with self.mutex:
            if self._driver is None or not self._listening:
                if not self.is_pooled():
                    self.run("LISTEN minutely")
                self._listening = True
                return True
            connection = self._driver
            if self._take_news():
                return True
            selector = selectors.DefaultSelector()
            selector.register(connection.fileno(), selectors.EVENT_READ)
        with selector:  # Without the mutex, which a fork would wait for.
            selector.select(seconds)
        with self.mutex:
            return self._driver is not connection or self._take_news()

    def _take_news(self) -> bool:
        try:
            return self._schema in [news.payload for news in self._driver.notifies(timeout=0)]
        except psycopg.Error as error:
            raise self._explained(error) from None

    def applied_migrations(self) -> set[tuple[str, str]]:
        # Not to_regclass, whose cache may not know of what another host has just committed.
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = current_schema() AND tablename = '_migrations'"
        if not self.run(sql).fetchall():
            return set()
        return set(map(tuple, self.run("SELECT owner, name FROM _migrations")))

    def apply_migration(self, owner: str, name: str, statements: Sequence[str]) -> None:
        self.run("CREATE TABLE IF NOT EXISTS _migrations (owner TEXT, name TEXT, PRIMARY KEY (owner, name))")
        for statement in statements:
            self.run(dialect.translate(statement, self.words))
        self.run("INSERT INTO _migrations (owner, name) VALUES (?, ?)", (owner, name))
