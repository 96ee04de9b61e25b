"""What is held back. The user pauses a trigger, a queue or a service, and the engine holds the clock
when it doubts it. A `backoff` holds a queue until a set time, as while the mail server is down.
A `snooze` does the same at a job's own request.
"""

import msgspec

from minutely.store.db.database import Database, columns

PAUSES = ("trigger", "queue", "service")


class Hold(msgspec.Struct):
    kind: str
    name: str
    since: float
    until_at: float | None = None
    reason: str = ""


_SELECT = f"SELECT {columns(Hold)} FROM holds"


def held(db: Database, kind: str) -> dict[str, float]:
    """Since when each name of that kind is held."""
    return {hold.name: hold.since for hold in every(db) if hold.kind == kind}


def every(db: Database) -> list[Hold]:
    return db.rows(Hold, f"{_SELECT} ORDER BY kind, name")


def find(db: Database, kind: str, name: str) -> Hold | None:
    return db.row(Hold, f"{_SELECT} WHERE kind = ? AND name = ?", (kind, name))


def hold(
    db: Database, kind: str, name: str, now: float, until: float | None = None, reason: str = ""
) -> None:
    """Begin a hold, or give one that stands a new end and reason."""
    db.execute(
        """INSERT INTO holds (kind, name, since, until_at, reason) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (kind, name) DO UPDATE SET until_at = excluded.until_at, reason = excluded.reason""",
        (kind, name, now, until, reason),
    )


def snooze_queue_of(db: Database, job_id: int, now: float, until: float, reason: str) -> None:
    """A snooze that ends later stands."""
    db.execute(
        """INSERT INTO holds (kind, name, since, until_at, reason)
        SELECT 'snooze', queue, ?, ?, ? FROM jobs WHERE id = ? ON CONFLICT (kind, name) DO UPDATE
        SET since = excluded.since, until_at = excluded.until_at, reason = excluded.reason
        WHERE holds.until_at < excluded.until_at""",
        (now, until, reason, job_id),
    )


def lift(db: Database, kind: str, name: str) -> bool:
    return db.execute("DELETE FROM holds WHERE kind = ? AND name = ?", (kind, name)) > 0
