"""What happened to processes and jobs."""

import msgspec

from minutely.store.db.database import Database, columns


class Event(msgspec.Struct, frozen=True):
    """Something that happened to a service's process or to a job. A `@hook` is called with one."""

    kind: str
    """process started, process timed out, process finished or job failed."""
    name: str
    """Of the service or the job."""
    at: float
    host: str
    pid: int | None = None
    job_id: int | None = None
    detail: str = ""


def add(db: Database, event: Event) -> None:
    db.execute(
        "INSERT INTO events (kind, name, at, host, pid, job_id, detail) VALUES (?, ?, ?, ?, ?, ?, ?)",
        msgspec.structs.astuple(event),
    )


class StoredEvent(Event, frozen=True):
    id: int = 0


def latest(db: Database, count: int) -> list[StoredEvent]:
    sql = f"SELECT {columns(StoredEvent)} FROM events ORDER BY id DESC LIMIT ?"
    return db.rows(StoredEvent, sql, (count,))[::-1]


def prune(db: Database, before: float, limit: int) -> int:
    old = "SELECT id FROM events WHERE at < ? LIMIT ?"
    if not db.query_one(old, (before, 1)):
        return 0
    return db.execute(f"DELETE FROM events WHERE id IN ({old})", (before, limit))
