"""What the status page reads. Each statement follows an index, and has a limit."""

from minutely.store.database import Database, Row


def firings(db: Database, trigger: str, start: float, end: float, limit: int) -> list[Row]:
    """Latest first."""
    return db.query(
        """SELECT due_at, state, attempts FROM jobs WHERE trigger_name = ? AND due_at >= ? AND due_at < ?
        ORDER BY due_at DESC LIMIT ?""",
        (trigger, start, end, limit),
    )


def skips(db: Database, trigger: str, start: float) -> list[Row]:
    return db.query(
        "SELECT first_at, last_at FROM trigger_skips WHERE name = ? AND last_at >= ?", (trigger, start)
    )


def finished(db: Database, start: float, limit: int) -> list[Row]:
    """Latest first, each with the length of its last attempt."""
    return db.query(
        """SELECT name, state, jobs.attempts, finished_at, due_at, trigger_name, seconds FROM jobs
        LEFT JOIN attempts AS last ON last.job_id = jobs.id AND last.claim = jobs.claim
        WHERE finished_at IS NOT NULL AND finished_at >= ? ORDER BY finished_at DESC LIMIT ?""",
        (start, limit),
    )
