"""Finding what may run next.

A lane is the waiting jobs of one queue and priority, oldest first. Each lane's head is one step in an
index, so neither future jobs nor a paused or full queue's backlog is ever read.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from minutely.store import keys, strays
from minutely.store.db.database import Database, columns
from minutely.store.strays import ATTEMPTS, as_text

UNROUTED = ""
"""The queue of a row from a plain INSERT, until it is ready and is given its job's own."""
SMALL_ARGS = 4096


class Head(msgspec.Struct, gc=False):
    """The first job of a lane."""

    queue: str
    priority: int
    run_at: float
    created_at: float
    id: int


class ReadyJob(msgspec.Struct, gc=False):
    id: int
    name: str
    args: bytes | None
    """None if they are large, or the job has met with an error before."""
    attempts: int
    concurrency_key: str | None
    queue: str
    priority: int
    run_at: float


class UnroutedJob(msgspec.Struct, gc=False):
    id: int
    name: str
    args: str
    priority: int
    concurrency_key: str | None
    run_at: float
    created_at: float


_HEAD = f"""SELECT {columns(Head)} FROM jobs WHERE state = 'waiting' AND {{}}
    ORDER BY queue, priority DESC, run_at, id LIMIT 1"""
_DUE = "FROM jobs WHERE state = 'waiting' AND queue = ? AND priority = ? AND run_at <= ?"
_READY = f"""SELECT id, CAST(name AS TEXT) AS name,
    CASE WHEN error IS NULL AND length({{bytes:args}}) <= {SMALL_ARGS} THEN {{bytes:args}} END AS args,
    {ATTEMPTS} AS attempts, concurrency_key, queue, priority, run_at
    {_DUE} AND (concurrency_key IS NULL OR concurrency_key NOT IN (
        SELECT concurrency_key FROM jobs WHERE state = 'running' AND concurrency_key IS NOT NULL))
    AND {keys.FOLLOWS_NONE}
    ORDER BY run_at, id LIMIT ?"""
_READY_AND_OURS = _READY + " {skip_locked}"


def first_heads(db: Database) -> Iterator[Head]:
    """The head of each queue's most urgent lane."""
    seen = set()
    head = db.row(Head, _HEAD.format("queue >= ''"))
    while head and head.queue not in seen:  # A name that is not UTF-8 reads back as another.
        seen.add(head.queue)
        yield head
        head = db.row(Head, _HEAD.format("queue > ?"), (head.queue,))


def heads(db: Database, first: Head) -> Iterator[Head]:
    """The heads of all lanes of one queue, most urgent first."""
    head: Head | None = first
    while head:
        yield head
        head = db.row(Head, _HEAD.format("queue = ? AND priority < ?"), (head.queue, head.priority))


def ready(db: Database, lane: Head, now: float, limit: int, locking: bool = False) -> list[ReadyJob]:
    """The oldest jobs of a lane that are due, and whose keys are free.

    `locking` keeps them for this transaction, and passes over those that another has locked.
    """
    sql = db.render(_READY_AND_OURS if locking else _READY)
    return db.rows(ReadyJob, sql, (lane.queue, lane.priority, now, limit))


def sizes_of_args(db: Database, ids: Sequence[int]) -> dict[int, int]:
    return _by_id(db, "length({bytes:args})", ids)


def args_of(db: Database, ids: Sequence[int]) -> dict[int, bytes]:
    return _by_id(db, "{bytes:args}", ids)


def _by_id(db: Database, value: str, ids: Sequence[int]) -> dict[int, Any]:
    sql = f"SELECT id, {db.render(value)} FROM jobs WHERE id IN ({', '.join(map(str, ids))})"
    return dict(map(tuple, db.query(sql)))


def unrouted(db: Database, lane: Head, horizon: float, limit: int) -> list[UnroutedJob]:
    selected = columns(UnroutedJob).replace("name", "CAST(name AS TEXT) AS name")
    sql = f"SELECT {selected} {_DUE} ORDER BY run_at, id LIMIT ?"
    return db.rows(UnroutedJob, sql, (UNROUTED, lane.priority, horizon, limit))


def route(db: Database, routed: Sequence[tuple[str, UnroutedJob]]) -> None:
    """Put each job in the queue that it is paired with, and store its other fields."""
    sql = """UPDATE jobs SET queue = ?, priority = ?, concurrency_key = ?, run_at = ?
        WHERE id = ? AND {unindexed:state = 'waiting' AND queue = ''}"""
    rows = [
        (queue, job.priority, _storable(job.concurrency_key), job.run_at, job.id) for queue, job in routed
    ]
    db.execute_set(db.render(sql), (str, int, str, float, int), rows)
    keys.put_off_follow_ups(db)


def _storable(key: str | None) -> str | None:
    """A key may be made of any argument, and PostgreSQL's text holds no NUL."""
    return None if key is None else as_text(key).replace("\0", "\ufffd")


def mend_strays(db: Database, now: float) -> None:
    """Put right the rows of plain INSERTs that would wait for ever, or hold up others."""
    for head in list(first_heads(db)):
        strays.mend_queue(db, head.queue, head.id)
    strays.fail_unclaimed(db, now)
    strays.free_ids(db)


def set_priority(db: Database, id: int, priority: int) -> None:
    db.execute("UPDATE jobs SET priority = ? WHERE id = ?", (priority, id))


def running_in(db: Database, queue: str) -> int:
    return int(db.value("SELECT count(*) FROM jobs WHERE state = 'running' AND queue = ?", (queue,)))


def depth(db: Database, lane: Head, until: float, after: float = -1) -> int:
    return int(db.value(f"SELECT count(*) {_DUE} AND run_at > ?", (lane.queue, lane.priority, until, after)))
