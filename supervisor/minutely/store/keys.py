"""Jobs with a key. Of one name and key, one job may have started, and one may wait to follow it.

A job has started once it has been claimed, and stays so while it waits for a retry. Since no claimed job
ever enters the unique index, putting one back in the queue cannot collide with its follow-up.
"""

import msgspec

from minutely.store.db.database import Database, columns

# These are the conditions of two indexes, which are used only by a query that repeats them exactly.
HOLDS = """unique_key IS NOT NULL
    AND ((state = 'waiting' AND claim IS NULL)
        OR (once = 1 AND state <> 'failed' AND state <> 'cancelled'))"""
STARTED = "unique_key IS NOT NULL AND claim IS NOT NULL AND (state = 'waiting' OR state = 'running')"

_EARLIER = f"FROM jobs AS earlier WHERE unique_key = jobs.unique_key AND name = jobs.name AND {STARTED}"
FOLLOWS_NONE = f"(unique_key IS NULL OR claim IS NOT NULL OR NOT EXISTS (SELECT 1 {_EARLIER}))"
"""True of a row of `jobs` unless it is a follow-up whose turn has not come."""


class Keyed(msgspec.Struct):
    id: int
    state: str
    once: int
    priority: int
    run_at: float


def latest(db: Database, name: str, key: str) -> Keyed | None:
    """The job that holds the key, or else the one that has started."""
    sql = f"""SELECT {columns(Keyed).replace("run_at", "COALESCE(earliest_at, run_at) AS run_at")}
        FROM jobs WHERE unique_key = ? AND name = ? AND """
    return db.row(Keyed, sql + HOLDS, (key, name)) or db.row(Keyed, sql + STARTED, (key, name))


def gather(
    db: Database, job: Keyed, args: str, concurrency_key: str | None, expires_at: float | None
) -> bool:
    """Store these, and the job's priority and time. False if it no longer waits."""
    sql = """UPDATE jobs SET args = ?, concurrency_key = COALESCE(?, concurrency_key), priority = ?,
        lane = '', run_at = CASE WHEN earliest_at IS NULL THEN ? ELSE run_at END,
        earliest_at = CASE WHEN earliest_at IS NOT NULL THEN CAST(? AS {time}) END,
        expires_at = CASE WHEN expires_at IS NOT NULL THEN CAST(? AS {time}) END
        WHERE id = ? AND {unindexed:state = 'waiting'}"""
    values = (args, concurrency_key, job.priority, job.run_at, job.run_at, expires_at, job.id)
    return db.execute(db.render(sql), values) > 0


def put_off_follow_ups(db: Database, key: str | None = None) -> None:
    """Make none due before the retry that it follows, so that it does not seem ready or overdue meanwhile.

    A postponed job is left out, since it may be made ready long before its time.
    """
    retries = f"""SELECT run_at, unique_key, name FROM jobs
        WHERE {STARTED} AND {{unindexed:state = 'waiting'}} AND NOT EXISTS (
            SELECT 1 FROM attempts WHERE job_id = id AND claim = jobs.claim AND outcome = 'postponed')"""
    sql, params = (f"{retries} AND unique_key = ?", [key]) if key else (retries, [])
    for run_at, *which in db.query(db.render(sql), params):
        db.execute(
            f"""UPDATE jobs SET run_at = ? WHERE unique_key = ? AND name = ? AND {HOLDS}
            AND claim IS NULL AND run_at < ?""",
            (run_at, *which, run_at),
        )
