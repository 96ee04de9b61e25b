"""What the status page reads. Each statement follows an index, and has a limit."""

from minutely.store.db.database import Database
from minutely.store.strays import Tolerant


class Run(Tolerant):
    name: str
    state: str
    attempts: int
    finished_at: float
    due_at: float | None
    trigger_name: str | None
    seconds: float | None
    """The length of its last attempt."""


_SELECT = """SELECT name, state, jobs.attempts, finished_at, due_at, trigger_name, seconds FROM jobs
    LEFT JOIN attempts AS last ON last.job_id = jobs.id AND last.claim = jobs.claim"""


def firings(db: Database, trigger: str, start: float, end: float, limit: int) -> list[Run]:
    """The trigger's jobs that were due in a span, latest first."""
    sql = f"{_SELECT} WHERE trigger_name = ? AND due_at >= ? AND due_at < ? ORDER BY due_at DESC LIMIT ?"
    return db.rows(Run, sql, (trigger, start, end, limit))


def skips(db: Database, trigger: str, start: float) -> list[tuple[float, float]]:
    sql = "SELECT first_at, last_at FROM trigger_skips WHERE name = ? AND last_at >= ?"
    return [(first, last) for first, last in db.query(sql, (trigger, start))]


def finished(db: Database, start: float, limit: int) -> list[Run]:
    """The jobs that have finished since `start`, latest first."""
    sql = f"{_SELECT} WHERE finished_at IS NOT NULL AND finished_at >= ? ORDER BY finished_at DESC LIMIT ?"
    return db.rows(Run, sql, (start, limit))
