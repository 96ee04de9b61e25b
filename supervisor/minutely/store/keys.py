"""Jobs with a key. Of one name and key, one job may have started, and one may wait to follow it.

A job has started once it has been claimed, and stays so while it waits for a retry. Since no claimed job
ever enters the unique index, putting one back in the queue cannot collide with its follow-up.
"""

import msgspec

from minutely.store.db.database import Database

# These are the conditions of two indexes, which are used only by a query that repeats them exactly.
HOLDS = """unique_key IS NOT NULL
    AND ((state = 'waiting' AND claim IS NULL)
        OR (once = 1 AND state <> 'failed' AND state <> 'cancelled'))"""
STARTED = "unique_key IS NOT NULL AND claim IS NOT NULL AND (state = 'waiting' OR state = 'running')"

_EARLIER = f"FROM jobs AS earlier WHERE unique_key = jobs.unique_key AND name = jobs.name AND {STARTED}"
FOLLOWS_NONE = f"(unique_key IS NULL OR claim IS NOT NULL OR NOT EXISTS (SELECT 1 {_EARLIER}))"
"""True of a row of `jobs` unless it is a follow-up whose turn has not come."""


BLOCKED_UNTIL = 99_999_999_999
"""The `run_at` of a job that waits for others. See waits.py."""

_FOLLOW_UP = f"unique_key = ? AND name = ? AND {HOLDS} AND claim IS NULL"
# A job with a checkpoint goes on from there, so other args would skip the part that it has done.
_GATHERS = "({unindexed:state = 'waiting'} AND (claim IS NULL OR checkpoint IS NULL))"


class Keyed(msgspec.Struct):
    id: int
    once: int
    priority: int
    run_at: float
    gathers: int
    """Whether it can stand for a further enqueue."""
    deadline: float | None
    """When it expires, if its time is running."""

    def is_too_late(self, now: float) -> bool:
        return self.deadline is not None and self.deadline <= now


def latest(db: Database, name: str, key: str) -> Keyed | None:
    """The job that holds the key, or else the one that has started."""
    sql = db.render(
        f"""SELECT id, once, priority, COALESCE(earliest_at, run_at) AS run_at,
        CASE WHEN {_GATHERS} THEN 1 ELSE 0 END AS gathers,
        CASE WHEN state = 'waiting' AND earliest_at IS NULL AND expires_at < {BLOCKED_UNTIL}
            THEN expires_at END AS deadline
        FROM jobs WHERE unique_key = ? AND name = ? AND """
    )
    return db.row(Keyed, sql + HOLDS, (key, name)) or db.row(Keyed, sql + STARTED, (key, name))


def gather(
    db: Database, job: Keyed, args: str, concurrency_key: str | None, expires_at: float | None
) -> bool:
    """Store these, and the job's priority and time. False if it no longer gathers."""
    sql = """UPDATE jobs SET args = ?, concurrency_key = COALESCE(?, concurrency_key), priority = ?,
        lane = '', run_at = CASE WHEN earliest_at IS NULL THEN ? ELSE run_at END,
        earliest_at = CASE WHEN earliest_at IS NOT NULL THEN CAST(? AS {time}) END,
        expires_at = CASE WHEN expires_at IS NOT NULL THEN CAST(? AS {time}) END
        WHERE id = ? AND """
    values = (args, concurrency_key, job.priority, job.run_at, job.run_at, expires_at, job.id)
    return db.execute(db.render(sql + _GATHERS), values) > 0


def put_off_follow_ups(db: Database, key: str | None = None) -> None:
    """Make none due before the retry that it follows, so that it does not seem ready or overdue meanwhile.

    A postponed job is left out, since it may be made ready long before its time.
    """
    retries = f"""SELECT id, run_at, unique_key, name FROM jobs
        WHERE {STARTED} AND {{unindexed:state = 'waiting'}} AND NOT EXISTS (
            SELECT 1 FROM attempts WHERE job_id = id AND claim = jobs.claim AND outcome = 'postponed')"""
    sql, params = (f"{retries} AND unique_key = ?", [key]) if key else (retries, [])
    for id, run_at, *which in db.query(db.render(sql), params):
        if run_at == BLOCKED_UNTIL:
            _block_follow_up(db, id, which)
        else:
            db.execute(
                f"UPDATE jobs SET run_at = ? WHERE {_FOLLOW_UP} AND run_at < ?", (run_at, *which, run_at)
            )


def _block_follow_up(db: Database, id: int, which: list[str]) -> None:
    """Nobody knows when a blocked job will be due, so its follow-up waits for it as a child would."""
    still_waits = f"SELECT 1 FROM jobs WHERE id = ? AND state = 'waiting' {db.words['hold_steady']}"
    follow_up = db.value(f"SELECT id FROM jobs WHERE {_FOLLOW_UP}", which)
    if follow_up and db.value(still_waits, (id,)):
        db.execute(
            """INSERT INTO job_waits (parent_id, job_id, place, even_if_failed, pending)
            VALUES (?, ?, -1, 1, 1) ON CONFLICT DO NOTHING""",
            (id, follow_up),
        )
        db.execute(
            """UPDATE jobs SET earliest_at = run_at, run_at = ?
            WHERE id = ? AND state = 'waiting' AND earliest_at IS NULL""",
            (BLOCKED_UNTIL, follow_up),
        )
