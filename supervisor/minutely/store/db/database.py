"""A database that threads and asyncio tasks can share, because each transaction has an owner.

A transaction is bound to one connection, and belongs to the thread or task that opened it. Its owner's
statements join it. Everybody else's go through another connection.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext, suppress
from contextvars import ContextVar
from itertools import starmap
from queue import Empty, SimpleQueue
from threading import get_ident
from typing import Any, TypeVar
from weakref import WeakSet

from msgspec import Struct

from minutely.errors import Unavailable, UsageError
from minutely.store.db.connection import LOCK_TIMEOUT, Connection, MustQueue, Params, Row
from minutely.store.db.dialect import translate

T = TypeVar("T")
Typed = TypeVar("Typed", bound=Struct)

ENDED = "This transaction has ended. Use it only inside its `with` block."
USUAL_CONNECTIONS = 4
"""Threads take turns with so many. One that has waited for a second opens another."""


_Owner = tuple[int, object]
"""A thread's id, and the asyncio task that it is running, if any."""

_transaction: "ContextVar[OpenTransaction | None]" = ContextVar("transaction", default=None)
"""The last to be opened or joined here. A new task inherits it, so its owner is checked as well."""
_lock_timeout = ContextVar("lock_timeout", default=LOCK_TIMEOUT)
_writers: dict[str, _Owner] = {}
"""Who in this process has the write lock of each SQLite file."""


class WouldWaitForEver(UsageError):
    """Another task of the caller's thread has SQLite's write lock."""


@contextmanager
def lock_timeout(seconds: float) -> Iterator[None]:
    """In this block, wait only so long for another writer before raising Busy."""
    token = _lock_timeout.set(seconds)
    try:
        yield
    finally:
        _lock_timeout.reset(token)


def columns(kind: type[Struct]) -> str:
    """The list to SELECT for rows of that kind."""
    return ", ".join(kind.__struct_fields__)


def among(ids: Iterable[int]) -> str:
    """`IN` with these ids written out, since there may be more of them than a statement takes parameters."""
    return f"IN ({', '.join(map(str, ids))})"


class Database:
    """Statements take `?` for parameters, and `{words}` for what the two databases spell differently.

    Databases with the same `scope` join each other's transactions. With a `read_only_reason` every write
    is refused in those words. `guard` is the first step of each transaction, and refuses it by raising.
    """

    def __init__(
        self,
        new_connection: Callable[[], Connection],
        scope: object = None,
        read_only_reason: str | None = None,
        guard: Callable[["Database"], object] | None = None,
    ) -> None:
        first = new_connection()
        self.name, self.shared, self.words = first.name, first.shared, first.words
        self.new_connection, self.scope = new_connection, scope or object()
        self.read_only_reason, self.guard = read_only_reason, guard
        self._connections = WeakSet([first])
        self._idle: SimpleQueue[Connection] = SimpleQueue()
        self._idle.put(first)
        self._rendered: dict[str, str] = {}

    def render(self, sql: str) -> str:
        """A constant statement, with its `{words}` in this database's dialect."""
        if sql not in self._rendered:
            self._rendered[sql] = translate(sql, self.words)
        return self._rendered[sql]

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        return self.use(lambda connection: connection.query(sql, params))

    def query_one(self, sql: str, params: Params = ()) -> Row | None:
        def first(connection: Connection) -> Row | None:
            cursor = connection.run(sql, params)
            row = cursor.fetchone()
            cursor.close()
            return row

        return self.use(first)

    def value(self, sql: str, params: Params = ()) -> Any:
        """The one value that a query selects, or None."""
        (value,) = self.query_one(sql, params) or (None,)
        return value

    def values(self, sql: str, params: Params = ()) -> list[Any]:
        """The one column that a query selects."""
        return [value for (value,) in self.query(sql, params)]

    def rows(self, kind: type[Typed], sql: str, params: Params = ()) -> list[Typed]:
        """The rows of a query whose columns are named and ordered as the fields of `kind`."""
        rows = self.query(sql, params)
        assert not rows or tuple(rows[0].keys()) == kind.__struct_fields__, sql
        return list(starmap(kind, rows))

    def row(self, kind: type[Typed], sql: str, params: Params = ()) -> Typed | None:
        return next(iter(self.rows(kind, sql, params)), None)

    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        """The rows of a query, in bounded memory. The caller may write meanwhile."""
        joined = _joined(self.scope)

        def rows() -> Iterator[Row]:
            if joined and not joined.depth:
                raise UsageError(ENDED)
            connection = joined or self._borrow()
            connection.streams += 1
            try:
                yield from connection.stream(sql, params)
            finally:
                connection.streams -= 1
                if connection is not joined:
                    self._give_back(connection)

        return rows()

    def execute(self, sql: str, params: Params = ()) -> int:
        """Run a statement that writes, and return how many rows it changed."""
        return int(self._write(lambda connection: connection.run(sql, params).rowcount, True))

    def execute_many(self, sql: str, rows: Iterable[Params]) -> int:
        with self.any_transaction():  # The rows may come from a query.
            return self._write(lambda connection: connection.run_many(sql, rows))

    def execute_set(self, sql: str, kinds: Sequence[type], rows: Sequence[Params]) -> int:
        """`execute_many` for an UPDATE or INSERT whose rows do not bear on each other, so that a server can
        take them in one statement. `kinds` has the type of each parameter: int, float or str.
        """
        return self._write(lambda connection: connection.run_set(sql, kinds, rows), self.shared)

    def insert(self, sql: str, params: Params = ()) -> int:
        """Run an INSERT into a table with an `id`, and return the new id, or 0 if nothing was inserted."""
        return self._write(lambda connection: connection.insert(sql, params), not self.shared)

    def execute_returning(self, sql: str, params: Params) -> int:
        """On a server, run a write that commits by itself, and return the first value that it gives."""
        return int(self._write(lambda connection: connection.run(sql, params).fetchone()[0], True))

    def insert_many(
        self, table: str, same: Mapping[str, object], column: str, values: Sequence[str]
    ) -> list[int]:
        """Insert one row for each of `values`, alike in all other columns, and return their ids."""
        return self._write(lambda connection: connection.insert_many(table, same, column, values))

    def lock(self, name: str) -> None:
        """Until this transaction ends, hold back every other that takes the same lock."""
        self.use(lambda connection: connection.lock(name))

    def prefer_indexes(self) -> None:
        """For this transaction, distrust statistics: a queue's change faster than they are gathered."""
        self.use(lambda connection: connection.prefer_indexes())

    def transaction(self, synced: bool = True, patience: float | None = None) -> "OpenTransaction":
        """A context manager for a write transaction. Inside another of the caller's, it is a savepoint.

        On SQLite, one that is not `synced` may be undone by a power cut, until the next synced one commits.
        A server syncs each, because it can crash while we carry on. `patience` is its `lock_timeout`.
        """
        return OpenTransaction(self, synced, patience)

    def any_transaction(self) -> "AbstractContextManager[Database]":
        """The caller's transaction, without a savepoint, or else a new one."""
        return nullcontext(self) if _joined(self.scope) else self.transaction()

    def sync(self) -> None:
        """Make sure of all that has been committed so far, by anyone."""
        if not self.shared:
            with self.transaction():  # A commit is synced only if it has written a page.
                self.execute(f"PRAGMA user_version = {self.value('PRAGMA user_version')}")

    def after_commit(self, action: Callable[[], object]) -> None:
        """Call `action`, once, when the caller's transaction has committed."""
        self.use(lambda connection: connection.after_commit.setdefault(action))

    def close(self) -> None:
        """Disconnect what is not in use."""
        with suppress(Empty):
            while True:
                self._idle.get_nowait().close()

    def use(self, act: Callable[[Connection], T]) -> T:
        """Call `act` with the connection of the caller's transaction, or else with one that is free."""
        joined = _joined(self.scope)
        connection = joined or self._borrow()
        try:
            with connection.mutex:
                return act(connection)
        finally:
            if not joined:
                self._give_back(connection)

    def _write(self, act: Callable[[Connection], T], is_one_statement: bool = False) -> T:
        """One statement commits by itself. That is quick, and a process that freezes keeps no locks."""
        if not self.read_only_reason:
            if connection := _joined(self.scope):
                with connection.mutex:
                    return act(connection)
            if is_one_statement:
                connection = self._borrow()
                try:
                    with connection.mutex:
                        return connection.write_alone(act)
                except MustQueue:
                    pass
                finally:
                    self._give_back(connection)
        with self.transaction():
            return self.use(act)

    def _borrow(self) -> Connection:
        try:
            # An event loop must not wait, since its own tasks may hold the others.
            wait = self._idle.empty() and len(self._connections) >= USUAL_CONNECTIONS and not _task()
            connection = self._idle.get(wait, 1)
        except Empty:
            self._connections.add(connection := self.new_connection())
        connection.timeout = _lock_timeout.get()
        return connection

    def _give_back(self, connection: Connection) -> None:
        if self._idle.qsize() < USUAL_CONNECTIONS:
            self._idle.put(connection)
        else:
            connection.close()


class OpenTransaction:
    __slots__ = ("_nested", "_patience", "_synced", "connection", "db", "is_undone", "outer", "owner")

    def __init__(self, db: Database, synced: bool = True, patience: float | None = None) -> None:
        self.db, self._synced, self._patience, self.is_undone = db, synced, patience, False
        self.connection: Connection | None = None
        """None once it has ended."""

    def __enter__(self) -> Database:
        db, joined = self.db, _joined(self.db.scope)
        if db.read_only_reason:
            raise UsageError(db.read_only_reason)
        self.owner, self.outer, self._nested = _caller(), _transaction.get(), joined is not None
        connection = joined or self._begin()
        if joined:
            with connection.mutex:
                connection.run("SAVEPOINT nested")
                connection.depth += 1
        self.connection = connection
        _transaction.set(self)
        if db.guard and not joined:
            try:
                db.guard(db)
            except BaseException as error:
                self.__exit__(type(error))
                raise
        return db

    def _begin(self) -> Connection:
        db, (thread, task) = self.db, self.owner
        writer_thread, writer_task = _writers.get(db.name, (None, None))
        if writer_thread == thread and (writer_task or task or self.outer):
            raise WouldWaitForEver(
                "This would wait for ever, because a transaction that is not the caller's is open in the "
                "same thread. In a task, use `await site.aenqueue(...)` or `asyncio.to_thread`. To join a "
                "transaction, make the call on its `tx`."
            )
        connection = db._borrow()
        if self._patience is not None:
            connection.timeout = self._patience
        with connection.mutex:
            try:
                connection.begin(self._synced)
            except BaseException:
                connection.rollback()
                db._give_back(connection)
                raise
            connection.depth, connection.thread = 1, thread
        if not db.shared:
            _writers[db.name] = self.owner
        return connection

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        connection = self.connection
        assert connection
        if _transaction.get() is self:  # A framework may end it in another thread than it began it in.
            _transaction.set(self.outer)
        with connection.mutex:
            self.connection, self.is_undone = None, failure is not None
            if self._nested:
                return _end_savepoint(connection, failure)
            actions = self._end(connection, failure)
        for action in actions:
            action()

    def _end(self, connection: Connection, failure: object) -> Iterable[Callable[[], object]]:
        actions, connection.after_commit = connection.after_commit, {}
        _writers.pop(self.db.name, None)
        try:
            if not failure:
                connection.commit()
        except BaseException:
            self.is_undone = not self.db.shared  # A server may have committed, and only its reply been lost.
            raise
        finally:
            connection.depth = 0
            connection.rollback()
            self.db._give_back(connection)
        return () if failure else actions

    def join(self, act: Callable[[], T]) -> T:
        """Call `act` as if the caller were the owner. This is how a `tx` works in any thread or task."""
        if connection := self.connection:
            with connection.mutex:
                if self.connection:
                    guest = OpenTransaction(self.db)
                    guest.connection, guest.owner, guest.outer = connection, _caller(), _transaction.get()
                    token = _transaction.set(guest)
                    try:
                        return act()
                    finally:
                        _transaction.reset(token)
        raise UsageError(ENDED)


def _end_savepoint(connection: Connection, failure: object) -> None:
    try:
        if failure:
            connection.run("ROLLBACK TO SAVEPOINT nested")
        connection.run("RELEASE SAVEPOINT nested")
    except Unavailable:
        if not failure:
            raise
    finally:
        connection.depth -= 1


def in_transaction(scope: object) -> bool:
    return _joined(scope) is not None


def open_scopes() -> list[Any]:
    """The scopes in which the caller has a transaction open, the latest first."""
    return [each.db.scope for each in _callers_transactions()]


def open_transactions(db: Database) -> list[OpenTransaction]:
    """The caller's transaction on that database, and its savepoints."""
    return [each for each in _callers_transactions() if each.db.scope is db.scope]


def _callers_transactions() -> Iterator[OpenTransaction]:
    each = _transaction.get()
    while each:
        if each.connection and each.owner == _caller():
            yield each
        each = each.outer


def _joined(scope: object) -> Connection | None:
    """The connection of the caller's own transaction. Every statement asks, so it makes no generator."""
    each = _transaction.get()
    while each:
        if each.connection and each.db.scope is scope and each.owner == _caller():
            return each.connection
        each = each.outer
    return None


def _caller() -> _Owner:
    return get_ident(), _task()


def _task() -> object:
    try:
        return sys.modules["asyncio"].current_task() if "asyncio" in sys.modules else None
    except (RuntimeError, AttributeError):  # No loop runs here, or another thread is still importing asyncio.
        return None
