"""One connection to a database: what a driver must supply, and keeping it from crossing a fork."""

import os
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from threading import RLock, get_ident
from typing import Any, ClassVar, TypeVar
from weakref import WeakSet

from minutely.errors import MinutelyError, Unavailable
from minutely.problems import DATABASE

T = TypeVar("T")
Row = Any
"""A row of a user's own query, indexed by position or by column name."""
Params = Sequence[object]

LOCK_TIMEOUT = 60.0
FORK_TIMEOUT = 10


class DatabaseUnavailable(Unavailable):
    problem_key = DATABASE


class Busy(DatabaseUnavailable):
    """Another writer has held the database for longer than we wait."""


class Down(DatabaseUnavailable):
    """The database's server does not answer, or cannot serve."""


class Refused(DatabaseUnavailable):
    """The server is well, but ended one statement or transaction. In a job, that is the job's own fault."""


class MustQueue(Exception):
    """Other writers are at work, and only a transaction can wait for its turn among them."""


def lost(name: str) -> DatabaseUnavailable:
    return DatabaseUnavailable(
        f"The database {name} has vanished or been emptied, and no new one is made in its place.",
        "Put it back, or run `tick restore --force BACKUP`. To begin again with no jobs and no history, "
        "run `tick stop` and move the folder state/ away.",
    )


class Connection(ABC):
    """It connects when first used. A Database lends it to one user at a time, who holds `mutex`."""

    shared: ClassVar[bool]
    """Whether several hosts may use the database."""
    words: ClassVar[Mapping[str, str]]
    """How it spells each `{word}` of the dialect."""

    def __init__(self, name: str) -> None:
        self.name = name
        """The database's path, or its URL without the password."""
        self.timeout = LOCK_TIMEOUT
        self.mutex = RLock()
        self.depth = 0
        """How many transactions are open, savepoints included."""
        self.thread = 0
        """The thread that opened the outermost."""
        self.streams = 0
        self.after_commit: dict[Callable[[], object], None] = {}
        self._driver: Any = None
        with _FORKING:
            _EVERY.add(self)

    @abstractmethod
    def connect(self) -> Any:
        """A new connection of the driver's own."""

    @abstractmethod
    def run(self, sql: str, params: Params = ()) -> Any:
        """A cursor. The database's own troubles are raised as DatabaseUnavailable."""

    @abstractmethod
    def run_many(self, sql: str, rows: Iterable[Params]) -> int: ...

    @abstractmethod
    def begin(self, synced: bool) -> None: ...

    @abstractmethod
    def commit(self) -> None: ...

    @abstractmethod
    def write_alone(self, act: "Callable[[Connection], T]") -> T:
        """Call `act`, which runs one statement, with no transaction around it. It may raise MustQueue."""

    @abstractmethod
    def insert(self, sql: str, params: Params) -> int: ...

    @abstractmethod
    def insert_many(
        self, table: str, same: Mapping[str, object], column: str, values: Sequence[str]
    ) -> list[int]: ...

    @abstractmethod
    def stream(self, sql: str, params: Params) -> Iterator[Row]: ...

    @abstractmethod
    def applied_migrations(self) -> set[tuple[str, str]]: ...

    @abstractmethod
    def apply_migration(self, owner: str, name: str, statements: Sequence[str]) -> None: ...

    def query(self, sql: str, params: Params) -> list[Row]:
        rows: list[Row] = self.run(sql, params).fetchall()
        return rows

    def check(self, thorough: bool) -> None:  # noqa: B027
        """Raise if the database is damaged, where that is ours to find out."""

    def run_set(self, sql: str, kinds: Sequence[type], rows: Sequence[Params]) -> int:
        return self.run_many(sql, rows)

    def lock(self, name: str) -> None:  # noqa: B027
        """Needless where a write transaction excludes all others."""

    def prefer_indexes(self) -> None:  # noqa: B027
        """Needless where no statistics are gathered."""

    def format_version(self) -> int:
        """How many of the engine's migrations the last release to open it had, if that is kept apart."""
        return 0

    def prepare(self, version: int) -> None:  # noqa: B027
        """Set what is kept outside the tables, the format version included."""

    def rollback(self) -> None:
        try:
            if self._driver is not None:
                self._driver.rollback()
        except Exception:
            self.close()

    def close(self) -> None:
        """Disconnect until the next use."""
        with self.mutex:
            driver, self._driver = self._driver, None
            if driver is not None:
                driver.close()

    def _reconnect(self) -> Any:
        if self in _INHERITED or any(not old.shared and old.name == self.name for old in _INHERITED):
            raise MinutelyError(
                "This process was forked inside a transaction or a stream, so it cannot use the database."
            )
        self._driver = self.connect()
        return self._driver

    def __del__(self) -> None:
        with suppress(AttributeError):
            self.close()


# A connection must not cross a fork, even unused: the child's SQLite would believe that it holds the
# parent's locks. So idle ones are closed first, and one that is in use is never touched by the child.
_EVERY: "WeakSet[Connection]" = WeakSet()
_FORKING = RLock()
_CLOSED_FOR_FORK: list[Connection] = []
_INHERITED: dict[Connection, object] = {}


def _before_fork() -> None:
    _FORKING.acquire()
    deadline = time.monotonic() + FORK_TIMEOUT
    for connection in list(_EVERY):
        while connection.mutex.acquire(timeout=max(0, deadline - time.monotonic())):
            if not (connection.depth or connection.streams):
                connection.close()
                _CLOSED_FOR_FORK.append(connection)
                break
            worth_waiting = connection.depth and connection.thread != get_ident()
            connection.mutex.release()
            if not worth_waiting or time.monotonic() > deadline:
                break
            time.sleep(0.001)


def _after_fork() -> None:
    while _CLOSED_FOR_FORK:
        _CLOSED_FOR_FORK.pop().mutex.release()
    _FORKING.release()


def _in_child() -> None:
    for connection in set(_EVERY) - {*_CLOSED_FOR_FORK, *_INHERITED}:
        _INHERITED[connection] = vars(connection).copy()
        connection._driver, connection.depth, connection.mutex = None, 0, RLock()
    _after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_in_child)
