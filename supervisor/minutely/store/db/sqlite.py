"""The database as a SQLite file: fair turns among writers, and checkpoints under the write lock."""

import os
import sqlite3
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, suppress
from functools import partial
from pathlib import Path
from typing import Any

from minutely.errors import MinutelyError, Unavailable
from minutely.store.db import dialect
from minutely.store.db.connection import (
    Busy,
    Connection,
    DatabaseUnavailable,
    MustQueue,
    Params,
    Row,
    T,
    lost,
)
from minutely.system.locks import Lock

OLDEST = (3, 26, 0)
# Other programs checkpoint at 1,000 pages, and without the write lock. We get there first.
CHECKPOINT_PAGES = 600
KEPT_WAL_BYTES = 750 * 4096
# Seconds between looks at the WAL, which grows faster while commits are not synced, and at the file.
MEASURE_EVERY, MEASURE_UNSYNCED_EVERY, IDENTIFY_EVERY = 0.004, 0.001, 0.01
# Handing the write lock over leaves it unused for a while, so a writer may keep it for so long.
TURN = 0.002
# A process that stands frozen at the turnstile is passed after this long.
TURNSTILE_TIMEOUT = 0.25
# A file up to this size is checked for damage in a few milliseconds, so it needs no suspicion.
SMALL_BYTES = 4 * 2**20

_TROUBLES = {
    sqlite3.SQLITE_FULL: "Free some disk space.",
    sqlite3.SQLITE_IOERR: "Check the disk and its quota.",
    sqlite3.SQLITE_CANTOPEN: "Check the folder, its permissions and the disk space.",
    sqlite3.SQLITE_READONLY: "Check its permissions.",
    sqlite3.SQLITE_PROTOCOL: "Check that the disk's locks work.",
}


class Sqlite(Connection):
    shared = False
    words = dialect.SQLITE

    def __init__(self, path: Path, local: bool) -> None:
        super().__init__(str(path))
        require_version()
        self.path = path
        self._local = local
        self._relaxed, self._waits = False, True
        self._wal = f"{path}-wal"
        self._salt, self._checkpoint_at = b"", CHECKPOINT_PAGES
        self._measure_at = self._identify_at = self._turn_ends = 0.0
        self._inode: int | None = None
        self._turnstile: Lock | None = None
        self._checkpointer: sqlite3.Connection | None = None

    def _open(self) -> sqlite3.Connection:
        # No busy handler: its long sleeps starve a writer, so `run` does the waiting.
        connection = sqlite3.connect(self.path, timeout=0, isolation_level=None, check_same_thread=False)
        connection.row_factory = sqlite3.Row
        connection.text_factory = partial(str, encoding="utf-8", errors="replace")
        return connection

    def connect(self) -> sqlite3.Connection:
        connection, self._relaxed = self._open(), False
        try:
            # EXTRA is FULL under WAL; with a rollback journal it also syncs the journal's deletion.
            connection.execute("PRAGMA synchronous = EXTRA")
            connection.execute("PRAGMA fullfsync = ON")  # On macOS, fsync leaves data in the drive's cache.
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA wal_autocheckpoint = 0")
            connection.execute(f"PRAGMA journal_size_limit = {KEPT_WAL_BYTES}")
        except BaseException:
            connection.close()
            raise
        return connection

    def run(self, sql: str, params: Params = (), waiting_since: float = 0) -> Any:
        while True:
            try:
                return self._usable().execute(sql, params)
            except sqlite3.DatabaseError as error:
                if _code(error) != sqlite3.SQLITE_BUSY:
                    raise self._explained(error) from None
            if not self._waits:
                raise MustQueue
            waiting_since = waiting_since or time.monotonic()
            if _pause(waiting_since) > self.timeout:
                raise Busy(
                    f"Another program keeps {self.path} locked.",
                    "End its transaction. It may be in an open sqlite3 shell, or in a job that has not "
                    "committed on a connection of its own.",
                )

    def query(self, sql: str, params: Params) -> list[Row]:
        try:
            rows: list[Row] = self.run(sql, params).fetchall()
        except sqlite3.DatabaseError as error:  # Any row may lie on a damaged page.
            raise self._explained(error) from None
        return rows

    def run_many(self, sql: str, rows: Iterable[Params]) -> int:
        try:
            return self._usable().executemany(sql, rows).rowcount
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None

    def _usable(self) -> sqlite3.Connection:
        if not (self.depth or self.streams) and (
            self._driver is None or time.monotonic() > self._identify_at
        ):
            self._follow_file()
        connection: sqlite3.Connection = self._driver or self._reconnect()
        if self.depth and not connection.in_transaction:
            # SQLite rolls back by itself on a full disk, and what followed would commit piecemeal.
            raise DatabaseUnavailable(
                f"A transaction on {self.path} was rolled back.", "Check the disk space."
            )
        return connection

    def _follow_file(self) -> None:
        """An open connection would go on working in a file that has been deleted or replaced."""
        try:
            status = os.stat(self.name)
            inode = status.st_ino if status.st_size else None
        except OSError:
            inode = None
        if self._inode not in (None, inode):
            self._disconnect()
            if inode is None:
                raise lost(self.name)
        self._inode, self._identify_at = inode, time.monotonic() + IDENTIFY_EVERY

    def check(self, thorough: bool) -> None:
        """Reading the whole file takes long, so a large one is read only once someone has met damage."""
        mark = damage_mark(self.name)
        if thorough or mark.exists() or self.path.stat().st_size <= SMALL_BYTES:
            if self.query("PRAGMA quick_check(1)", ())[0][0] != "ok":
                raise self._damaged()
            mark.unlink(missing_ok=True)

    def _damaged(self) -> DatabaseUnavailable:
        with suppress(OSError):
            damage_mark(self.name).touch(0o600, exist_ok=False)
        return DatabaseUnavailable(
            f"The database {self.path} is damaged.",
            "Run `tick restore --force BACKUP`, which keeps the damaged file aside. With no backup, run "
            "`tick stop` and save what is left with the `.recover` command of sqlite3.",
        )

    def _explained(self, error: sqlite3.DatabaseError) -> Exception:
        if _code(error) in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
            return self._damaged()
        cure = _TROUBLES.get(_code(error))
        return DatabaseUnavailable(f"Cannot use {self.path}: {error}.", cure) if cure else error

    def begin(self, synced: bool) -> None:
        """Whoever holds the turnstile writes next, so a writer whose turn is over must queue."""
        self._set_syncing(synced)
        if time.monotonic() < self._turn_ends:
            try:
                self._at_once(lambda _: self.run("BEGIN IMMEDIATE"))
                return
            except MustQueue:
                pass
        turnstile, waiting_since = self._own_turnstile(), 0.0
        while not turnstile.take():
            waiting_since = waiting_since or time.monotonic()
            if _pause(waiting_since) > min(TURNSTILE_TIMEOUT, self.timeout):
                break
        try:
            self.run("BEGIN IMMEDIATE", (), waiting_since)
        finally:
            turnstile.release()
        self._turn_ends = time.monotonic() + TURN

    def write_alone(self, act: Callable[[Connection], T]) -> T:
        self._set_syncing(True)
        if (now := time.monotonic()) >= self._turn_ends:
            turnstile = self._own_turnstile()
            if not turnstile.take():
                raise MustQueue
            turnstile.release()
            self._turn_ends = now + TURN
        done = self._at_once(act)
        self._checkpoint_if_due()
        return done

    def _at_once(self, act: Callable[[Connection], T]) -> T:
        self._waits = False
        try:
            return act(self)
        finally:
            self._waits = True

    def _set_syncing(self, synced: bool) -> None:
        # Without WAL, a commit that is not synced could corrupt the file.
        if (relaxed := self._local and not synced) != self._relaxed:
            self.run(f"PRAGMA synchronous = {'NORMAL' if relaxed else 'EXTRA'}")
            self._relaxed = relaxed

    def _own_turnstile(self) -> Lock:
        self._turnstile = self._turnstile or Lock(Path(f"{self.path}-turn"))
        return self._turnstile

    def commit(self) -> None:
        self.run("COMMIT")
        self._checkpoint_if_due()

    def _checkpoint_if_due(self) -> None:
        if (now := time.monotonic()) < self._measure_at:
            return
        self._measure_at = now + (MEASURE_UNSYNCED_EVERY if self._relaxed else MEASURE_EVERY)
        if (salt := _salt_if_past(self._wal, CHECKPOINT_PAGES)) != self._salt:  # It has begun anew.
            self._salt, self._checkpoint_at = salt, CHECKPOINT_PAGES
        if salt and _salt_if_past(self._wal, self._checkpoint_at):
            # A reader left open can make this futile, so wait for more before trying again.
            self._checkpoint_at = max(self._checkpoint_at, self._checkpoint()) + CHECKPOINT_PAGES // 8

    def _checkpoint(self) -> int:
        """Copy the WAL into the file, and return how many pages it held.

        In most SQLite releases, a checkpoint that overlaps a write can corrupt the file. No checkpoint mode
        insists on the write lock, so one connection holds it while another works.
        """
        timeout, self.timeout, self.depth = self.timeout, TURNSTILE_TIMEOUT, 0
        with suppress(Unavailable, sqlite3.Error):
            try:
                self.begin(synced=True)
                self._checkpointer = self._checkpointer or self._open()
                ((_, pages, _),) = self._checkpointer.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()
                return int(pages)
            finally:
                self.timeout = timeout
                self.rollback()
        return 0

    def insert(self, sql: str, params: Params) -> int:
        cursor = self.run(sql, params)
        return int(cursor.lastrowid) if cursor.rowcount else 0

    def insert_many(
        self, table: str, same: Mapping[str, object], column: str, values: Sequence[str]
    ) -> list[int]:
        ids: list[int] = []
        step = 900  # SQLite 3.26 takes 999 parameters.
        head = f"INSERT INTO {table} ({', '.join(same)}, {column}) SELECT {'?, ' * len(same)} column1 FROM"
        for start in range(0, len(values), step):
            part = values[start : start + step]
            last = self.insert(f"{head} (VALUES {'(?),' * (len(part) - 1)}(?))", [*same.values(), *part])
            ids += range(last - len(part) + 1, last + 1)
        return ids

    def stream(self, sql: str, params: Params) -> Iterator[Row]:
        with self.mutex:
            if not (self.depth or self._local):
                # Without WAL an open cursor holds up every writer, the caller too. One on a copy does not.
                self.run("DROP TABLE IF EXISTS temp.streamed")
                self.run(f"CREATE TEMP TABLE streamed AS {sql}", params)
                sql, params = "SELECT * FROM temp.streamed", ()
            cursor = self.run(sql, params)
        with closing(cursor):
            try:
                yield from cursor
            except sqlite3.DatabaseError as error:
                raise self._explained(error) from None

    def applied_migrations(self) -> set[tuple[str, str]]:
        if not self._value("SELECT count(*) FROM sqlite_master WHERE name = '_sqlite_migrations'"):
            return set()
        return set(map(tuple, self.run("SELECT migration_set, name FROM _sqlite_migrations")))

    def apply_migration(self, owner: str, name: str, statements: Sequence[str]) -> None:
        import sqlite_utils

        def step(_: object) -> None:
            for statement in statements:
                self.run(dialect.translate(statement, self.words))

        migrations = sqlite_utils.Migrations(owner)
        migrations(name=name)(step)
        connection = self._usable()
        connection.row_factory = None
        try:
            migrations.apply(
                sqlite_utils.Database(connection, execute_plugins=False, recursive_triggers=False)
            )
        except sqlite3.DatabaseError as error:
            raise self._explained(error) from None
        finally:
            connection.row_factory = sqlite3.Row

    def format_version(self) -> int:
        return int(self._value("PRAGMA user_version"))

    def prepare(self, version: int) -> None:
        """WAL needs shared memory, so it is used only on a disk known to be local."""
        mode = "wal" if self._local else "delete"
        if self._value("PRAGMA journal_mode") != mode:
            self._value(f"PRAGMA journal_mode = {mode}")
        if self.format_version() != version:
            self.path.chmod(0o600)
            self.run(f"PRAGMA user_version = {version}")

    def _value(self, sql: str) -> Any:
        ((value,),) = self.run(sql).fetchall()
        return value

    def close(self) -> None:
        with self.mutex:
            if self._turnstile:
                self._turnstile.close()
            self._turnstile = None
            self._disconnect()

    def _disconnect(self) -> None:
        if self._checkpointer:
            self._checkpointer.close()
        self._checkpointer = None
        super().close()


def damage_mark(database: str) -> Path:
    return Path(f"{database}-damaged")


def require_version() -> str:
    if sqlite3.sqlite_version_info < OLDEST:
        cause = f"This Python has SQLite {sqlite3.sqlite_version}, and Minutely needs 3.26 or newer."
        raise MinutelyError(cause, "Use a Python that is linked to a newer one.")
    return sqlite3.sqlite_version


def _salt_if_past(path: str, pages: int) -> bytes:
    """The WAL's salt, if it holds more than so many pages.

    Its size would not tell, since after each checkpoint it is written over from the start, with a new salt.
    A page is current if the 24 bytes before it repeat the salt of the file's header, which has 32.
    """
    with suppress(OSError):
        file = os.open(path, os.O_RDONLY | getattr(os, "O_BINARY", 0))  # `open` would slow the next write.
        try:
            header = os.read(file, 32)
            os.lseek(file, 32 + pages * (24 + int.from_bytes(header[8:12])), os.SEEK_SET)
            if os.read(file, 24)[8:16] == header[16:24]:
                return header[16:24]
        finally:
            os.close(file)
    return b""


def _code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF


def _pause(since: float) -> float:
    """Sleep briefly at first and longer as the wait goes on. Returns how long it has been."""
    waited = time.monotonic() - since
    time.sleep(min(0.02, 0.00005 + waited / 20))
    return waited
