"""Adding jobs, and looking at and mending the queue."""

from collections.abc import Iterator, Sequence
from itertools import starmap
from typing import NamedTuple

import msgspec

from minutely.store import keys, waits
from minutely.store.db.database import Database, among, columns
from minutely.store.hosts import ANNOUNCEMENT
from minutely.store.strays import LAST_TIME, Tolerant, can_be_looked_up

STATES = ("waiting", "running", "done", "failed", "cancelled")
_EXPIRING = "expires_at IS NOT NULL AND state = 'waiting' AND earliest_at IS NULL"
UNFINISHED = "(state = 'waiting' OR state = 'running')"


class NewJob(msgspec.Struct, gc=False):
    name: str
    args: str
    queue: str
    priority: int
    run_at: float
    created_at: float
    concurrency_key: str | None
    expires_at: float | None


class KeyedJob(NewJob):
    unique_key: str
    once: int


class FiredJob(NewJob, kw_only=True):
    trigger_name: str
    due_at: float | None
    period_start: float
    period_end: float
    period_label: str


class Job(Tolerant):
    """A whole row of `jobs`. docs/database.md explains the columns."""

    id: int
    name: str
    args: str
    queue: str
    priority: int
    state: str
    run_at: float
    attempts: int
    unique_key: str | None
    once: int
    concurrency_key: str | None
    trigger_name: str | None
    due_at: float | None
    period_start: float | None
    period_end: float | None
    period_label: str | None
    created_at: float
    started_at: float | None
    finished_at: float | None
    result: str | None
    error: str | None
    host: str | None
    slot: str | None
    claim: int | None
    committed: int
    cancelling: int
    dismissed: int
    forgiven: int
    earliest_at: float | None
    expires_at: float | None
    checkpoint: str | None

    @property
    def is_blocked(self) -> bool:
        return self.state == "waiting" and self.earliest_at is not None


class Standing(Tolerant):
    """What a handle tells of a job."""

    id: int
    name: str
    state: str
    result: str | None
    error: str | None
    claim: int | None

    @property
    def has_ended(self) -> bool:
        return self.state not in ("waiting", "running")


class Attempt(msgspec.Struct):
    number: int
    outcome: str
    started_at: float | None
    seconds: float | None
    error: str | None
    output: str | None


class Failure(Tolerant):
    """The latest of `count` jobs of one name that something has gone wrong with."""

    name: str
    count: int
    id: int
    error: str | None
    finished_at: float | None


_SELECT = f"SELECT {columns(Job)} FROM jobs"
_INSERT, _INSERT_KEYED, _INSERT_FIRED = (
    f"INSERT INTO jobs ({columns(kind)}) VALUES ({', '.join('?' * len(kind.__struct_fields__))})"
    for kind in (NewJob, KeyedJob, FiredJob)
)
_INSERT_PLAIN = "INSERT INTO jobs (name, args, queue, priority, run_at, created_at) VALUES (?, ?, ?, ?, ?, ?)"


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


def insert(db: Database, job: NewJob) -> int:
    if job.concurrency_key is None and job.expires_at is None:  # Python's sqlite3 is slow to bind None.
        return db.insert(
            _INSERT_PLAIN, (job.name, job.args, job.queue, job.priority, job.run_at, job.created_at)
        )
    return db.insert(_INSERT, msgspec.structs.astuple(job))


def insert_and_announce(db: Database, job: NewJob) -> int:
    """On a server and outside a transaction, `insert` and `hosts.announce` in one round trip."""
    sql = f"{_INSERT} RETURNING id, {ANNOUNCEMENT}"
    return db.execute_returning(sql, msgspec.structs.astuple(job))


def insert_keyed(db: Database, job: KeyedJob) -> int:
    """The new job's id, or 0 if another holds its key."""
    return db.insert(f"{_INSERT_KEYED} ON CONFLICT DO NOTHING", msgspec.structs.astuple(job))


def insert_alike(db: Database, like: NewJob, args: Sequence[str]) -> list[int]:
    """One job for each of `args`, and otherwise as `like` is."""
    same = {column: value for column, value in msgspec.structs.asdict(like).items() if value is not None}
    del same["args"]
    return db.insert_many("jobs", same, "args", args)


def insert_fired(db: Database, job: FiredJob) -> int:
    """The new job's id, or 0 if that firing has a job already."""
    unless_fired = "ON CONFLICT (trigger_name, due_at) WHERE trigger_name IS NOT NULL DO NOTHING"
    return db.insert(f"{_INSERT_FIRED} {unless_fired}", msgspec.structs.astuple(job))


def get(db: Database, id: int) -> Job | None:
    return db.row(Job, f"{_SELECT} WHERE id = ?", (id,))


def standing(db: Database, ids: Sequence[int]) -> list[Standing]:
    return db.rows(Standing, f"SELECT {columns(Standing)} FROM jobs WHERE {Filter(ids).where()[0]}")


def find(db: Database, which: Filter, limit: int | None = None) -> list[Job]:
    """The newest `limit` that match, oldest first."""
    where, params = which.where()
    # Most jobs are done. For other states, the sum keeps the planner from reading back through all of them.
    order = "id + 0" if len(which.states) == 1 and "done" not in which.states else "id"
    newest = f"SELECT id FROM jobs WHERE {where} ORDER BY {order} DESC LIMIT {min(limit or 2**62, 2**62)}"
    return db.rows(Job, f"{_SELECT} WHERE id IN ({newest}) ORDER BY id", params)


def stream(db: Database, which: Filter) -> Iterator[Job]:
    where, params = which.where()
    return starmap(Job, db.stream(f"{_SELECT} WHERE {where} ORDER BY id", params))


def history(db: Database, id: int) -> list[Attempt]:
    return db.rows(Attempt, f"SELECT {columns(Attempt)} FROM attempts WHERE job_id = ? ORDER BY claim", (id,))


def make_ready(db: Database, which: Filter, now: float) -> int:
    """Bring waiting jobs forward to `now`, unless they are blocked. Ready ones keep their places."""
    where, params = which.where()
    sql = "UPDATE jobs SET run_at = CASE WHEN run_at > ? THEN ? ELSE run_at END WHERE state = 'waiting'"
    return db.execute(f"{sql} AND earliest_at IS NULL AND {where}", [now, now, *params])


def retry(db: Database, which: Filter, now: float) -> int:
    """Make jobs ready now; finished ones with a full set of attempts. None may take a key that is in use."""
    where, params = which.where()
    again = """UPDATE jobs SET state = 'waiting', run_at = ?, finished_at = NULL, forgiven = attempts,
        queue = substr(CAST(queue AS TEXT), 1, 500),
        error = CASE WHEN state = 'failed' OR claim IS NOT NULL THEN error END,
        expires_at = NULL, cancelling = 0, dismissed = 0 WHERE (state = 'failed' OR state = 'cancelled')"""
    with db.transaction():
        too_late = f"{_EXPIRING} AND expires_at <= ?"  # No tick has cancelled it yet, but it would not start.
        db.execute(f"UPDATE jobs SET expires_at = NULL WHERE {too_late} AND {where}", [now, *params])
        count = make_ready(db, which, now)
        tied = waits.tied(db, f"(state = 'failed' OR state = 'cancelled') AND {where}", params)
        count += db.execute(f"{again} AND unique_key IS NULL AND {where}", [now, *params])
        ended = "(state = 'failed' OR state = 'cancelled') AND unique_key IS NOT NULL"
        newest_first = f"SELECT id, name, unique_key FROM jobs WHERE {ended} AND {where} ORDER BY id + 0 DESC"
        for id, name, key in db.query(newest_first, params):
            if can_be_looked_up(name, key) and not keys.latest(db, name, key):
                count += db.execute(f"{again} AND id = ?", (now, id))
        waits.revive(db, tied)
        keys.put_off_follow_ups(db)
        return count


def cancel(db: Database, which: Filter, now: float) -> tuple[int, int]:
    """How many waiting jobs were cancelled, and how many running ones the supervisor is to end."""
    where, params = which.where()
    with db.transaction():
        waiting = f"""UPDATE jobs SET state = 'cancelled', finished_at = ?, {waits.OWN_TIME}
            WHERE state = 'waiting' AND {where}"""
        running = f"UPDATE jobs SET cancelling = 1 WHERE state = 'running' AND {where}"
        counts = db.execute(waiting, [now, *params]), db.execute(running, params)
        where, params = which._replace(states=["cancelled"]).where()
        waits.pass_on(db, waits.tied(db, f"{where} AND finished_at = ?", [*params, now]), now)
        return counts


def next_expiry(db: Database) -> float | None:
    sql = f"SELECT min(expires_at) FROM jobs WHERE {_EXPIRING} AND expires_at < ?"
    at: float | None = db.value(sql, (LAST_TIME,))
    return at


def expire(db: Database, now: float, which: Filter) -> int:
    """Cancel those of these jobs that are too late to start."""
    where, params = which.where()
    error = "It expired: it had not started by its deadline."
    with db.transaction():
        count = db.execute(
            f"""UPDATE jobs SET state = 'cancelled', finished_at = ?, error = ?
            WHERE {_EXPIRING} AND expires_at <= ? AND {where}""",
            (now, error, now, *params),
        )
        expired = waits.tied(db, f"finished_at = ? AND error = ? AND {where}", (now, error, *params))
        waits.pass_on(db, expired, now)
        return count


def dismiss(db: Database, which: Filter, now: float) -> int:
    where, params = which.where()
    failed = f"state = 'failed' AND dismissed = 0 AND {where}"
    with db.transaction():
        ids = db.values(f"SELECT id FROM jobs WHERE {failed} {db.words['for_update']}", params)
        count = db.execute(f"UPDATE jobs SET dismissed = 1 WHERE {failed}", params)
        waits.pass_on(db, ids, now)
        return count


def count(db: Database, which: Filter) -> int:
    where, params = which.where()
    return int(db.value(f"SELECT count(*) FROM jobs WHERE {where}", params))


def failures(db: Database) -> list[Failure]:
    """For each name with failed jobs that were not dismissed: how many, and the latest."""
    return db.rows(
        Failure,
        """SELECT jobs.name, failed.count, jobs.id, jobs.error, jobs.finished_at FROM jobs JOIN (
            SELECT count(*) AS count, max(id) AS id FROM jobs WHERE state = 'failed' AND dismissed = 0
            GROUP BY name) AS failed ON failed.id = jobs.id ORDER BY jobs.id DESC""",
    )


def postponed(db: Database) -> Failure | None:
    """An unfinished job whose last try was put off by a fault of the host, or of a deploy."""
    return db.row(
        Failure,
        f"""SELECT name, 1 AS count, id, held.error, finished_at FROM attempts AS held CROSS JOIN jobs
        WHERE outcome = 'postponed' AND id = held.job_id AND {UNFINISHED}
        AND NOT EXISTS (SELECT 1 FROM attempts WHERE job_id = id AND claim > held.claim) LIMIT 1""",
    )


def last_output(db: Database, job_id: int) -> str | None:
    sql = "SELECT output FROM attempts WHERE job_id = ? ORDER BY claim DESC LIMIT 1"
    return next(iter(db.values(sql, (job_id,))), None)


def prune(db: Database, before: float, limit: int) -> int:
    """Remove jobs that finished before `before`, but no failure that is yet to be dealt with.

    A parent stays for as long as its child may still run.
    """
    spent = """finished_at IS NOT NULL AND finished_at < ?
        AND (state = 'done' OR state = 'cancelled' OR dismissed = 1)"""
    unneeded = f"""NOT EXISTS (SELECT 1 FROM job_waits CROSS JOIN jobs AS child
        WHERE parent_id = jobs.id AND child.id = job_id AND state <> 'done' AND NOT ({spent}))"""
    sql = f"SELECT id FROM jobs WHERE {spent} AND {unneeded} ORDER BY finished_at LIMIT ?"
    ids = db.values(sql, (before, before, limit))
    if not ids:
        return 0
    found = f"id {among(ids)}"
    old = f"FROM jobs WHERE {found} AND NOT {UNFINISHED} AND {unneeded}"
    with db.transaction():
        if db.shared:  # One of them may be gaining a child.
            db.query(f"SELECT 1 FROM jobs WHERE {found} ORDER BY id FOR UPDATE")
        for table in ("attempts", "job_progress", "job_waits"):
            db.execute(f"DELETE FROM {table} WHERE job_id IN (SELECT id {old})", (before,))
        return db.execute(f"DELETE {old}", (before,))
