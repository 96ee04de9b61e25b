"""What a job records on its way: checkpoints and progress."""

from minutely.store.db.database import Database

# Progress has a table to itself, so that writing it never waits for a transaction of the job's own.
TABLES = [
    "ALTER TABLE jobs ADD COLUMN checkpoint TEXT",
    "ALTER TABLE jobs ADD COLUMN advanced_in BIGINT",
    "CREATE TABLE job_progress (job_id BIGINT PRIMARY KEY, version BIGINT NOT NULL, progress TEXT NOT NULL)",
]


def saved(db: Database, id: int) -> str | None:
    text: str | None = db.value("SELECT checkpoint FROM jobs WHERE id = ?", (id,))
    return text


def save(db: Database, id: int, claim: int, text: str, advanced: bool, not_final: bool) -> bool:
    """Store a checkpoint. False if the job was cancelled or taken over.

    `not_final` takes back the mark of a final transaction that is still open.
    """
    sql = f"""UPDATE jobs SET checkpoint = ?, advanced_in = ? {", committed = 0" if not_final else ""}
        WHERE id = ? AND {{unindexed:state = 'running'}} AND claim = ? AND cancelling = 0"""
    return db.execute(db.render(sql), (text, claim if advanced else None, id, claim)) > 0


def is_committed(db: Database, id: int) -> bool:
    return bool(db.value("SELECT committed FROM jobs WHERE id = ?", (id,)))


def progress(db: Database, id: int) -> str | None:
    text: str | None = db.value("SELECT progress FROM job_progress WHERE job_id = ?", (id,))
    return text


def note_progress(db: Database, id: int, version: int, text: str) -> None:
    """Store it, unless one of a later version has been."""
    db.execute(
        """INSERT INTO job_progress (job_id, version, progress) VALUES (?, ?, ?)
        ON CONFLICT (job_id) DO UPDATE SET version = excluded.version, progress = excluded.progress
        WHERE excluded.version >= job_progress.version""",
        (id, version, text),
    )
