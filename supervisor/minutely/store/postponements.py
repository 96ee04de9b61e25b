"""Jobs that were put off at no attempt. A postponement without `seconds` came before any of its code ran."""

from collections.abc import Collection

from minutely.store.db.database import Database

_PARKED = """FROM attempts CROSS JOIN jobs WHERE outcome = 'postponed' AND seconds IS NULL AND id = job_id
    AND jobs.claim = attempts.claim AND {unindexed:state = 'waiting'}
    AND run_at > ? AND earliest_at IS NULL"""


def troubles(db: Database, ids: Collection[int]) -> dict[int, str]:
    """What bears on the next run of these jobs: "suspected" of ending a worker, "postponed" in the attempt
    that it is now to make, or "stopped" before.
    """
    sql = f"""SELECT id, outcome FROM jobs JOIN attempts ON job_id = id
        WHERE id IN ({", ".join(map(str, ids))})
        AND ((outcome = 'postponed' AND seconds IS NOT NULL AND number > jobs.attempts)
            OR (outcome IN ('stopped', 'interrupted', 'killed') AND number > forgiven))"""
    found = db.query(sql) if ids else []
    named = [(id, outcome if outcome in ("stopped", "postponed") else "suspected") for id, outcome in found]
    return dict(sorted(named, key=lambda pair: ("stopped", "suspected", "postponed").index(pair[1])))


def parked_names(db: Database, beyond: float) -> list[str]:
    """The names of the jobs that were put off, unstarted, until after `beyond`."""
    return db.values(db.render(f"SELECT DISTINCT name {_PARKED}"), (beyond,))


def release(db: Database, beyond: float, now: float, but: Collection[str]) -> int:
    """Make those jobs ready, unless their name is among `but`."""
    others = f"AND name NOT IN ({', '.join('?' * len(but))})" if but else ""
    sql = f"UPDATE jobs SET run_at = ? WHERE id IN (SELECT id {db.render(_PARKED)} {others})"
    return db.execute(sql, (now, beyond, *but))


def try_writing(db: Database) -> None:
    """Commit a write that changes nothing, to see whether the queue can be written."""
    with db.transaction():
        db.execute("UPDATE jobs SET attempts = attempts WHERE id < 0")
        if not db.shared:  # Without WAL, only a changed page makes the commit wait for readers.
            db.execute(f"PRAGMA user_version = {db.value('PRAGMA user_version')}")
