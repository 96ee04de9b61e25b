"""Finding what may run next.

A lane is the waiting jobs of one queue and priority, oldest first. Each lane's head is one step in an
index, so neither future jobs nor a paused or full queue's backlog is ever read.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from minutely.store.database import Database, Row

UNROUTED = ""
"""The queue of a row from a plain INSERT, until it is ready and is given its job's own."""

_HEAD = """SELECT queue, priority, run_at, created_at, id FROM jobs WHERE state = 'waiting' AND {}
    ORDER BY queue, priority DESC, run_at, id LIMIT 1"""
_READY = """SELECT id, name, {bytes:args}, attempts, concurrency_key, priority, run_at, queue, trigger_name
    FROM jobs WHERE state = 'waiting' AND queue = ? AND priority = ? AND run_at <= ?
    AND (concurrency_key IS NULL OR concurrency_key NOT IN (
        SELECT concurrency_key FROM jobs WHERE state = 'running' AND concurrency_key IS NOT NULL))
    ORDER BY run_at, id LIMIT ?"""
_READY_AND_OURS = _READY + " {skip_locked}"


class Head(NamedTuple):
    queue: str
    priority: int
    run_at: float
    created_at: float
    id: int


def first_heads(db: Database) -> Iterator[Head]:
    """The head of each queue's most urgent lane."""
    seen = set()
    row = db.query_one(_HEAD.format("queue >= ''"))
    while row and row[0] not in seen:  # A name that is not UTF-8 reads back as another.
        seen.add(row[0])
        yield Head(*row)
        row = db.query_one(_HEAD.format("queue > ?"), (row[0],))


def heads(db: Database, first: Head) -> Iterator[Head]:
    """The heads of all lanes of one queue, most urgent first."""
    row: Row = first
    while row:
        yield Head(*row)
        row = db.query_one(_HEAD.format("queue = ? AND priority < ?"), (row[0], row[1]))


def ready(db: Database, lane: Head, now: float, limit: int, locking: bool = False) -> list[Row]:
    """The oldest jobs of a lane that are due, and whose concurrency key is free.

    `locking` keeps them for this transaction, and passes over those that another has locked.
    """
    return db.query(db.spell(_READY_AND_OURS if locking else _READY), (lane.queue, lane.priority, now, limit))


def unrouted(db: Database, lane: Head, horizon: float, limit: int) -> list[Row]:
    return db.query(
        """SELECT id, name, args, priority, concurrency_key, run_at, created_at FROM jobs
        WHERE state = 'waiting' AND queue = ? AND priority = ? AND run_at <= ? ORDER BY run_at, id LIMIT ?""",
        (UNROUTED, lane.priority, horizon, limit),
    )


def route(db: Database, rows: Sequence[Sequence[object]]) -> None:
    sql = """UPDATE jobs SET queue = ?, priority = ?, concurrency_key = ?, run_at = ?
        WHERE id = ? AND {provided:state = 'waiting' AND queue = ''}"""
    db.execute_set(db.spell(sql), (str, int, str, float, int), rows)


def running_in(db: Database, queue: str) -> int:
    return int(db.value("SELECT count(*) FROM jobs WHERE state = 'running' AND queue = ?", (queue,)))


def depth(db: Database, lane: Head, until: float, after: float = -1) -> int:
    return int(
        db.value(
            """SELECT count(*) FROM jobs WHERE state = 'waiting' AND queue = ? AND priority = ?
            AND run_at > ? AND run_at <= ?""",
            (lane.queue, lane.priority, after, until),
        )
    )
