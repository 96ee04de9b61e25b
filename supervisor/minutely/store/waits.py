"""Jobs that wait for others. A row of `job_waits` ties a job to one parent, and is `pending` until that ends.

A job with a pending row is blocked: its `run_at` is the end of time, so no search for ready jobs meets it,
and its own time is kept in `earliest_at`. A row whose `place` is -1 ties a key's follow-up to the job that it
follows, which is none of the parents that it was given.

On a server, whoever adds a row holds a lock on the parent, and whoever clears one holds a lock on the child.
So a parent cannot end unseen as its child is added, and of two last parents the later sees the earlier.
"""

import time
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import msgspec

from minutely.errors import UsageError
from minutely.store import keys
from minutely.store.db.connection import Busy, Params
from minutely.store.db.database import Database, among

TABLES = [
    """ALTER TABLE jobs ADD COLUMN earliest_at {time}
    CONSTRAINT earliest_at_is_unix_seconds CHECK (earliest_at BETWEEN 0 AND 99999999999)""",
    "CREATE INDEX jobs_blocked ON jobs (id) WHERE earliest_at IS NOT NULL",
    """CREATE TABLE job_waits (
    parent_id BIGINT NOT NULL,
    job_id BIGINT NOT NULL,
    place INTEGER NOT NULL,
    even_if_failed INTEGER NOT NULL,
    pending INTEGER NOT NULL,
    PRIMARY KEY (parent_id, job_id)
) {clustered}""",
    "CREATE INDEX job_waits_of_job ON job_waits (job_id, pending, place)",
]

_IS_BLOCKED = "{unindexed:earliest_at IS NOT NULL AND state = 'waiting'}"
OWN_TIME = "run_at = COALESCE(earliest_at, run_at), earliest_at = NULL"
"""SQL to SET on a job that ends, and may have been blocked."""

_IDS_AT_ONCE = 5000
_DEADLOCK_SECONDS = 5
_PENDING = "SELECT 1 FROM job_waits WHERE job_id = jobs.id AND pending = 1"
_PARENT = "SELECT 1 FROM jobs WHERE id = parent_id"
_IS_MET = "state = 'done' OR (even_if_failed = 1 AND (state = 'failed' OR state = 'cancelled'))"
_IS_GIVEN_UP = "(state = 'cancelled' OR (state = 'failed' AND dismissed = 1))"


class After(NamedTuple):
    """What a new job is to wait for."""

    parents: Sequence[int]
    even_if_failed: bool


class Parent(msgspec.Struct):
    id: int
    name: str
    state: str


def lock_parents(db: Database, ids: Sequence[int]) -> dict[int, str]:
    """Their states, which hold until this transaction ends. An unknown id is refused."""
    began, states = time.monotonic(), None
    while states is None:
        try:
            with db.transaction():
                states = dict(_locked(db, ids, db.words["hold_steady"]))
        except Busy:  # A worker may lock the same rows in another order, and the server then ends one of us.
            if time.monotonic() - began > _DEADLOCK_SECONDS:
                raise
    for id in ids:
        if id not in states:
            raise UsageError(f"There is no job {id} to wait for. It was rolled back, or is no longer kept.")
    return states


def _locked(db: Database, ids: Sequence[int], lock: str) -> list[tuple[int, str]]:
    return [
        (id, state)
        for some, ends in _groups(ids)
        for id, state in db.query(f"SELECT id, state FROM jobs WHERE id {some} ORDER BY id {lock}", ends)
    ]


def add(db: Database, id: int, after: After, states: dict[int, str], now: float) -> None:
    """Have a waiting job wait for parents that `lock_parents` has found in `states`."""
    met = ("done", "failed", "cancelled") if after.even_if_failed else ("done",)
    first = db.value("SELECT count(*) FROM job_waits WHERE job_id = ?", (id,))
    db.execute_set(
        """INSERT INTO job_waits (parent_id, job_id, place, even_if_failed, pending) VALUES (?, ?, ?, ?, ?)
        ON CONFLICT (parent_id, job_id) DO UPDATE SET even_if_failed = excluded.even_if_failed,
        place = CASE WHEN job_waits.place < 0 THEN excluded.place ELSE job_waits.place END,
        pending = CASE WHEN excluded.pending = 1 THEN 1 ELSE job_waits.pending END""",
        (int,) * 5,
        [
            (parent, id, place, int(after.even_if_failed), int(states[parent] not in met))
            for place, parent in enumerate(after.parents, first)
        ],
    )
    _block(db, [id])
    if ended := [parent for parent, state in states.items() if state in ("failed", "cancelled")]:
        pass_on(db, ended, now, only=id)


def descendants(db: Database, id: int) -> set[int]:
    """The job, and all that wait for it, directly or not."""
    sql = """WITH RECURSIVE below (id) AS (SELECT CAST(? AS BIGINT)
        UNION SELECT job_id FROM job_waits JOIN below ON parent_id = below.id) SELECT id FROM below"""
    return set(db.values(sql, (id,)))


def pass_on(db: Database, ids: Sequence[int], now: float, only: int | None = None) -> int:
    """Release or cancel the children of those of these jobs that have ended. Returns how many are released.

    `only` names the one child to see to, though its own children follow it.
    """
    released = 0
    todo = [(f"{some} AND job_id = {only}" if only else some, ends) for some, ends in _groups(ids)]
    while todo:
        some, ends = todo.pop()
        rows = f"parent_id {some} AND pending + 0 = 1"
        if not (children := db.values(f"SELECT DISTINCT job_id FROM job_waits WHERE {rows}", ends)):
            continue
        if db.shared:
            _locked(db, children, "FOR NO KEY UPDATE")
        met = f"EXISTS ({_PARENT} AND ({_IS_MET}))"
        db.execute(f"UPDATE job_waits SET pending = 0 WHERE {rows} AND {met}", ends)
        count = sum(_release(db, *group, now) for group in _groups(children))
        released += count
        if count < len(children):
            todo += _groups(_cancel_orphans(db, rows, ends, now))
    return released


def _release(db: Database, children: str, ends: Params, now: float) -> int:
    due = "CASE WHEN earliest_at > ? THEN earliest_at ELSE ? END"
    free = f"id {children} AND {db.render(_IS_BLOCKED)} AND NOT EXISTS ({_PENDING})"
    count = db.execute(
        f"""UPDATE jobs SET run_at = {due}, expires_at = expires_at - earliest_at + {due}, earliest_at = NULL
        WHERE {free}""",
        (now, now, now, now, *ends),
    )
    if count:
        for key in db.values(f"SELECT unique_key FROM jobs WHERE id {children} AND unique_key <> ''", ends):
            keys.put_off_follow_ups(db, key)
    return count


def _cancel_orphans(db: Database, rows: str, ends: Params, now: float) -> list[int]:
    cancelled = []
    for id, parent, state in db.query(
        f"""SELECT job_id, min(parent_id), state FROM job_waits CROSS JOIN jobs
        WHERE {rows} AND id = parent_id AND {_IS_GIVEN_UP} GROUP BY job_id, state ORDER BY 1""",
        ends,
    ):
        fate = "was cancelled" if state == "cancelled" else "failed and was dismissed"
        why = f"It waited for job {parent}, which {fate}."
        sql = f"UPDATE jobs SET state = 'cancelled', finished_at = ?, error = ?, {OWN_TIME} WHERE id = ?"
        if db.execute(f"{sql} AND {db.render(_IS_BLOCKED)}", (now, why, id)):
            cancelled.append(id)
    return cancelled


def revive(db: Database, ids: Sequence[int]) -> None:
    """Of these jobs, those that wait again are waited for again, and wait for their own parents.

    A child that was released, and is still in the queue, is blocked again.
    """
    children: list[int] = []
    for some, ends in _groups(ids):
        waits = f"EXISTS ({_PARENT} AND state = 'waiting')"
        db.execute(f"UPDATE job_waits SET pending = 1 WHERE parent_id {some} AND {waits}", ends)
        children += db.values(f"SELECT job_id FROM job_waits WHERE parent_id {some} AND {waits}", ends)
    _block(db, [*ids, *children])


def _block(db: Database, ids: Sequence[int]) -> None:
    unblocked = db.render("{unindexed:state = 'waiting' AND earliest_at IS NULL}")
    for some, ends in _groups(ids):
        db.execute(
            f"""UPDATE jobs SET earliest_at = run_at, run_at = {keys.BLOCKED_UNTIL}
            WHERE id {some} AND {unblocked} AND EXISTS ({_PENDING})""",
            ends,
        )


def tied(db: Database, where: str, params: Sequence[object]) -> list[int]:
    """The jobs that match, and have a parent or a child."""
    ties = (f"EXISTS (SELECT 1 FROM job_waits WHERE {end} = jobs.id)" for end in ("parent_id", "job_id"))
    return db.values(f"SELECT id FROM jobs WHERE {where} AND ({' OR '.join(ties)})", params)


def parents(db: Database, id: int) -> list[int]:
    return db.values("SELECT parent_id FROM job_waits WHERE job_id = ? AND place >= 0 ORDER BY place", (id,))


def awaited(db: Database, id: int, most: int) -> tuple[int, list[Parent]]:
    """For how many parents a job still waits, and the first of them. Any that went wrong come first."""
    count = db.value("SELECT count(*) FROM job_waits WHERE job_id = ? AND pending = 1", (id,))
    sql = """SELECT parent_id AS id, CAST(COALESCE(name, '?') AS TEXT) AS name,
        COALESCE(state, 'gone') AS state FROM job_waits LEFT JOIN jobs ON id = parent_id
        WHERE job_id = ? AND pending = 1
        ORDER BY CASE state WHEN 'waiting' THEN 2 WHEN 'running' THEN 1 ELSE 0 END, place LIMIT ?"""
    return int(count), db.rows(Parent, sql, (id, most))


def blocked(db: Database, most: int) -> list[tuple[int, str]]:
    """The ids and names of the oldest blocked jobs."""
    sql = f"""SELECT id, CAST(name AS TEXT) FROM jobs WHERE earliest_at IS NOT NULL AND {_IS_BLOCKED}
        ORDER BY id LIMIT ?"""
    return [(id, name) for id, name in db.query(db.render(sql), (most,))]


def _groups(ids: Sequence[int]) -> Iterator[tuple[str, Params]]:
    """Conditions on an id, with their parameters, that together match these. Most are one unbroken run."""
    ordered = sorted(set(ids))
    for start in range(0, len(ordered), _IDS_AT_ONCE):
        some = ordered[start : start + _IDS_AT_ONCE]
        if some[-1] - some[0] == len(some) - 1:
            yield "BETWEEN ? AND ?", (some[0], some[-1])
        else:
            yield among(some), ()
