"""What happened to processes and jobs."""

import msgspec

from minutely.store.database import Database, Row


class Event(msgspec.Struct, frozen=True):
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


def latest(db: Database, count: int) -> list[Row]:
    return db.query("SELECT * FROM events ORDER BY id DESC LIMIT ?", (count,))[::-1]


def prune(db: Database, before: float, limit: int) -> int:
    old = "SELECT id FROM events WHERE at < ? LIMIT ?"
    if not db.query_one(old, (before, 1)):
        return 0
    return db.execute(f"DELETE FROM events WHERE id IN ({old})", (before, limit))
