"""Adding jobs, and looking at and mending the queue."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from minutely.store.database import Database, Row

STATES = ("waiting", "running", "done", "failed", "cancelled")
UNFINISHED = "(state = 'waiting' OR state = 'running')"

_INSERT = """INSERT INTO jobs (name, args, queue, priority, run_at, created_at, unique_key, concurrency_key)
    VALUES (?, ?, ?, ?, ?, ?, ?, ?)"""
_INSERT_FIRING = """INSERT INTO jobs (name, args, queue, priority, created_at, trigger_name, run_at, due_at,
    period_start, period_end, period_label, concurrency_key) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)
    ON CONFLICT (trigger_name, due_at) WHERE trigger_name IS NOT NULL DO NOTHING"""


class Filter(NamedTuple):
    """Which jobs. An empty part matches all."""

    ids: Sequence[int] = ()
    states: Sequence[str] = ()
    name: str | None = None
    queue: str | None = None
    trigger_name: str | None = None

    def where(self) -> tuple[str, list[object]]:
        # States are written out, because a parameter would hide the partial indexes from the planner.
        states = " OR ".join(f"state = '{state}'" for state in STATES if state in self.states)
        terms = [f"({states or '1 = 0'})"] if self.states else []
        if self.ids:
            terms.append(f"id IN ({', '.join(str(int(id)) for id in self.ids)})")
        equal = {key: value for key in self._fields[2:] if (value := getattr(self, key)) is not None}
        return " AND ".join([*terms, *(f"{key} = ?" for key in equal)]) or "1 = 1", [*equal.values()]


def insert(db: Database, values: Sequence[object], key: str | None) -> int:
    """The new job's id, or that of the unfinished job that has its unique key."""
    if key is None:
        return db.insert(_INSERT, values)
    keyed = f"unique_key IS NOT NULL AND {UNFINISHED}"
    while True:  # On PostgreSQL the other job may finish between the two statements.
        id = db.value(f"SELECT id FROM jobs WHERE unique_key = ? AND {keyed}", (key,))
        if id := id or db.insert(f"{_INSERT} ON CONFLICT (unique_key) WHERE {keyed} DO NOTHING", values):
            return int(id)


def insert_alike(db: Database, same: Mapping[str, object], args: Sequence[str]) -> list[int]:
    return db.insert_many("jobs", same, "args", args)


def insert_firing(db: Database, values: Sequence[object]) -> int:
    """0 if that firing has a job already."""
    return db.insert(_INSERT_FIRING, values)


def find(db: Database, which: Filter, limit: int | None = None) -> list[Row]:
    """The newest `limit` that match, oldest first."""
    where, params = which.where()
    # Most jobs are done. For other states, the sum keeps the planner from reading back through all of them.
    order = "id + 0" if len(which.states) == 1 and "done" not in which.states else "id"
    newest = f"SELECT id FROM jobs WHERE {where} ORDER BY {order} DESC LIMIT {min(limit or 2**62, 2**62)}"
    return db.query(f"SELECT * FROM jobs WHERE id IN ({newest}) ORDER BY id", params)


def stream(db: Database, which: Filter) -> Iterator[Row]:
    where, params = which.where()
    return db.stream(f"SELECT * FROM jobs WHERE {where} ORDER BY id", params)


def history(db: Database, id: int) -> list[Row]:
    return db.query("SELECT * FROM attempts WHERE job_id = ? ORDER BY claim", (id,))


def retry(db: Database, which: Filter, now: float) -> int:
    """Make jobs ready now; finished ones with a full set of attempts. None may take a key that is in use."""
    where, params = which.where()
    again = """UPDATE jobs SET state = 'waiting', run_at = ?, finished_at = NULL, forgiven = attempts,
        cancelling = 0, dismissed = 0 WHERE (state = 'failed' OR state = 'cancelled')"""
    free = f"NOT EXISTS (SELECT 1 FROM jobs WHERE unique_key = ? AND unique_key IS NOT NULL AND {UNFINISHED})"
    with db.transaction():
        count = db.execute(f"UPDATE jobs SET run_at = ? WHERE state = 'waiting' AND {where}", [now, *params])
        count += db.execute(f"{again} AND unique_key IS NULL AND {where}", [now, *params])
        keyed = db.query(f"SELECT id, unique_key FROM jobs WHERE unique_key IS NOT NULL AND {where}", params)
        return count + sum(db.execute(f"{again} AND id = ? AND {free}", (now, *row)) for row in keyed)


def cancel(db: Database, which: Filter, now: float) -> tuple[int, int]:
    """How many waiting jobs were cancelled, and how many running ones the supervisor is to end."""
    where, params = which.where()
    with db.transaction():
        waiting = f"UPDATE jobs SET state = 'cancelled', finished_at = ? WHERE state = 'waiting' AND {where}"
        running = f"UPDATE jobs SET cancelling = 1 WHERE state = 'running' AND {where}"
        return db.execute(waiting, [now, *params]), db.execute(running, params)


def dismiss(db: Database, which: Filter) -> int:
    where, params = which.where()
    return db.execute(
        f"UPDATE jobs SET dismissed = 1 WHERE state = 'failed' AND dismissed = 0 AND {where}", params
    )


def count(db: Database, which: Filter) -> int:
    where, params = which.where()
    return int(db.value(f"SELECT count(*) FROM jobs WHERE {where}", params))


def failures(db: Database) -> list[Row]:
    """For each name with failed jobs that were not dismissed: how many, and the latest."""
    return db.query(
        """SELECT jobs.name, failed.count, jobs.id, jobs.error, jobs.finished_at FROM jobs JOIN (
            SELECT count(*) AS count, max(id) AS id FROM jobs WHERE state = 'failed' AND dismissed = 0
            GROUP BY name) AS failed ON failed.id = jobs.id ORDER BY jobs.id DESC"""
    )


def postponed(db: Database) -> Row | None:
    """An unfinished job whose last try the host had no room for."""
    return db.query_one(
        f"""SELECT id, name, held.error FROM attempts AS held CROSS JOIN jobs
        WHERE outcome = 'postponed' AND id = held.job_id AND {UNFINISHED}
        AND NOT EXISTS (SELECT 1 FROM attempts WHERE job_id = id AND claim > held.claim) LIMIT 1"""
    )


def prune(db: Database, before: float, limit: int) -> int:
    """Remove jobs that finished before `before`, but no failure that is yet to be dealt with."""
    rows = db.query(
        """SELECT id FROM jobs WHERE finished_at IS NOT NULL AND finished_at < ?
        AND (state = 'done' OR state = 'cancelled' OR dismissed = 1) ORDER BY finished_at LIMIT ?""",
        (before, limit),
    )
    if not rows:
        return 0
    old = f"id IN ({', '.join(str(row[0]) for row in rows)}) AND NOT {UNFINISHED}"
    with db.transaction():
        db.execute(f"DELETE FROM attempts WHERE job_id IN (SELECT id FROM jobs WHERE {old})")
        return db.execute(f"DELETE FROM jobs WHERE {old}")
