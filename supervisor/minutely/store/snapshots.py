"""Whole SQLite databases, for backups. A live file is only ever read or written through SQLite."""

import sqlite3
import time
from contextlib import closing
from pathlib import Path

from minutely.errors import Unavailable
from minutely.store.db.connection import Busy
from minutely.store.db.database import Database

TIMEOUT = 60


def connect(path: Path, mode: str) -> sqlite3.Connection:
    return sqlite3.connect(f"{path.absolute().as_uri()}?mode={mode}", uri=True, timeout=5)


def copy(source: Path, target: Path) -> None:
    """As of one instant, and in one transaction on `target`, so that others may have either open."""
    deadline = time.monotonic() + TIMEOUT

    def watch(status: int, *_: int) -> None:
        if status == sqlite3.SQLITE_BUSY and time.monotonic() > deadline:
            raise Busy(f"Another program keeps {source} or {target} locked. End its transaction.")

    if not target.exists():
        target.touch(0o600)
    try:
        with closing(connect(source, "rw")) as origin, closing(connect(target, "rw")) as destination:
            origin.backup(destination, progress=watch)
    except sqlite3.Error as error:
        raise Unavailable(f"Cannot copy the database {source}: {error}.") from None


def damage(path: Path) -> str | None:
    """What is wrong with a copy that nobody else has open. It is left as one file, without a WAL."""
    try:
        with closing(connect(path, "rw")) as connection:
            connection.execute("PRAGMA journal_mode = delete")
            connection.execute("SELECT id FROM jobs LIMIT 0")
            (verdict,) = connection.execute("PRAGMA quick_check(1)").fetchone()
    except sqlite3.Error as error:
        return str(error)
    return None if verdict == "ok" else " ".join(verdict.split())


def waiting(db: Database) -> list[tuple[str, int, float]]:
    """For each name: how many jobs wait, and when the first may run."""
    sql = """SELECT name, count(*), min(COALESCE(earliest_at, run_at)) FROM jobs WHERE state = 'waiting'
        GROUP BY name ORDER BY 3, name"""
    return [(name, count, first) for name, count, first in db.query(sql)]
