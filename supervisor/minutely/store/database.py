"""A connection that opens when first used, is safe across threads and forks, and nests transactions."""

import os
from _thread import RLock
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, ClassVar
from weakref import WeakSet

from minutely.errors import MinutelyError, Unavailable, UsageError
from minutely.store.dialect import translate

Row = Any
"""Indexed by position or by column name."""
Params = Sequence[object]


class Busy(Unavailable):
    """Another writer has held the database for longer than we wait."""


class Down(Unavailable):
    """The database's server does not answer, or cannot serve."""


class Dawdled(Unavailable):
    """The server ended a transaction that stood still. In a job, that is the job's own fault."""


class Database(ABC):
    """Statements use `?` for parameters. What differs between databases is left to a subclass."""

    shared: ClassVar[bool]
    """Whether several hosts may use it."""
    words: ClassVar[Mapping[str, str]]
    """How it spells each `{word}` of the dialect."""

    def __init__(self) -> None:
        self.patience = 60.0
        """Seconds to wait for another writer."""
        self.refusal: str | None = None
        """Why nothing may be written, if so."""
        self.guard: Callable[[], object] | None = None
        """On a shared database, the first step of each transaction. It refuses one by raising."""
        self._spelled: dict[str, str] = {}
        self._synced = True
        self._connection: Any = None
        self._turn = RLock()
        self._depth = 0
        self._after_commit: dict[Callable[[], object], None] = {}
        self._writing = _Writing(self, synced=True)
        _OPEN.add(self)

    @abstractmethod
    def _connect(self) -> Any: ...

    @abstractmethod
    def _run(self, sql: str, params: Params = ()) -> Any:
        """A cursor. The database's own troubles are raised as Unavailable."""

    @abstractmethod
    def _run_many(self, sql: str, rows: Iterable[Params]) -> int: ...

    @abstractmethod
    def _begin(self) -> None: ...

    @abstractmethod
    def _commit(self) -> None: ...

    @abstractmethod
    def insert(self, sql: str, params: Params = ()) -> int:
        """Run an INSERT into a table with an `id`, and return the new id, or 0 if nothing was inserted."""

    @abstractmethod
    def insert_many(
        self, table: str, same: Mapping[str, object], column: str, values: Sequence[str]
    ) -> list[int]:
        """Insert one row for each of `values`, alike in all other columns, and return their ids."""

    @abstractmethod
    def stream(self, sql: str, params: Params = ()) -> Iterator[Row]:
        """The rows of a query, in bounded memory."""

    @abstractmethod
    def lock(self, name: str) -> None:
        """Until this transaction ends, hold back every other that takes the same lock."""

    @abstractmethod
    def applied_migrations(self) -> set[tuple[str, str]]: ...

    @abstractmethod
    def apply_migration(self, owner: str, name: str, statements: Sequence[str]) -> None: ...

    @abstractmethod
    def format_version(self) -> int:
        """How many of the engine's migrations the release that last opened it had."""

    @abstractmethod
    def prepare(self, version: int) -> None:
        """Set what is kept outside the tables, the format version included."""

    @abstractmethod
    def files(self) -> list[str]:
        """The files that every commit changes, if it is kept in files."""

    # What only a shared database has a use for.

    def prefer_indexes(self) -> None:  # noqa: B027
        """For this transaction, distrust statistics: a queue's change faster than they are gathered."""

    def announce(self) -> None:  # noqa: B027
        """Tell those who `hear`, on any host, to look at the queue."""

    def hear(self, seconds: float) -> bool:
        """Wait for an announcement. True if there was one, or if one may have been missed."""
        raise NotImplementedError

    def end_transactions_of(self, host: str, older_than: float) -> None:
        """Roll back what a frozen host has left open."""
        raise NotImplementedError

    def another_connection(self) -> Any:
        """The driver's own, for the caller to use and close."""
        return self._connect()

    def spell(self, sql: str) -> str:
        """A constant statement, with its `{words}` in this database's dialect."""
        if sql not in self._spelled:
            self._spelled[sql] = translate(sql, self.words)
        return self._spelled[sql]

    def query(self, sql: str, params: Params = ()) -> list[Row]:
        with self._turn:
            rows: list[Row] = self._run(sql, params).fetchall()
            return rows

    def query_one(self, sql: str, params: Params = ()) -> Row | None:
        with self._turn:
            cursor = self._run(sql, params)
            row = cursor.fetchone()
            cursor.close()
            return row

    def value(self, sql: str, params: Params = ()) -> Any:
        """The first column of the first row, or None."""
        row = self.query_one(sql, params)
        return None if row is None else row[0]

    def execute(self, sql: str, params: Params = ()) -> int:
        """Run a statement that writes, and return how many rows it changed."""
        with self._turn:
            if self._depth:
                return int(self._run(sql, params).rowcount)
            with self._writing:
                return int(self._run(sql, params).rowcount)

    def execute_many(self, sql: str, rows: Iterable[Params]) -> int:
        with self._turn:
            if self._depth:
                return self._run_many(sql, rows)
            with self._writing:
                return self._run_many(sql, rows)

    def execute_set(self, sql: str, kinds: Sequence[type], rows: Sequence[Params]) -> int:
        """`execute_many` for an UPDATE or INSERT whose rows do not bear on each other, so that a server can
        take them in one statement. `kinds` has the type of each parameter: int, float or str.
        """
        return self.execute_many(sql, rows)

    def transaction(self, synced: bool = True) -> "_Writing":
        """A context manager for a write transaction. Inside another it is a savepoint.

        One that is not `synced` may be undone by a power cut, until the next synced one commits.
        """
        return self._writing if synced else _Writing(self, synced=False)

    @property
    def in_transaction(self) -> bool:
        with self._turn:
            return self._depth > 0

    def after_commit(self, action: Callable[[], object]) -> None:
        """Call `action`, once, when the open transaction has committed."""
        self._after_commit[action] = None

    def close(self) -> None:
        """Disconnect until the next use."""
        with self._turn:
            connection, self._connection = self._connection, None
            if connection is not None:
                connection.close()


class _Writing:
    def __init__(self, db: Database, synced: bool) -> None:
        self._db = db
        self._synced = synced

    def __enter__(self) -> Database:
        db = self._db
        if db.refusal:
            raise UsageError(db.refusal)
        db._turn.acquire()
        try:
            if db._depth:
                db._run("SAVEPOINT nested")
            else:
                db._synced = self._synced
                db._begin()
        except BaseException:
            self._abandon()
            raise
        db._depth += 1
        return db

    def __exit__(self, failure: type[BaseException] | None, *_: object) -> None:
        db = self._db
        if db._depth > 1:
            try:
                if failure is None:
                    db._run("RELEASE SAVEPOINT nested")
                else:
                    with suppress(Unavailable):
                        db._run("ROLLBACK TO SAVEPOINT nested")
                        db._run("RELEASE SAVEPOINT nested")
            finally:
                db._depth -= 1
                db._turn.release()
            return
        actions, db._after_commit = db._after_commit, {}
        try:
            if failure is None:
                db._commit()
        finally:
            db._depth = 0
            self._abandon()
        if failure is None:
            for action in actions:
                action()

    def _abandon(self) -> None:
        """Give up the turn, undoing an outermost transaction that is still open."""
        db = self._db
        try:
            if not db._depth and db._connection is not None:
                db._connection.rollback()
        except Exception:
            db.close()
        finally:
            db._turn.release()


# A connection must not cross a fork, even unused: the child's SQLite would believe that it holds the
# parent's locks. So idle ones are closed first, and one in mid-transaction is never touched by the child.
_OPEN: "WeakSet[Database]" = WeakSet()
_FORKING: list[Database] = []
_INHERITED: list[object] = []


def _before_fork() -> None:
    for db in list(_OPEN):
        db._turn.acquire()
        _FORKING.append(db)
        if not db._depth:
            db.close()


def _after_fork() -> None:
    while _FORKING:
        _FORKING.pop()._turn.release()


def _refuse(*_: object) -> Any:
    raise MinutelyError("This process was forked inside a transaction, so it cannot use the database.")


def _in_child() -> None:
    for db in _FORKING:
        db._turn = RLock()
        if db._depth:
            _INHERITED.append(db._connection)
            db._connection = None
            db._connect = _refuse  # type: ignore[method-assign]
    _FORKING.clear()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
