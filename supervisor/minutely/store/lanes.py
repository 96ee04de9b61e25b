"""Finding what may run next.

A lane is the waiting jobs of one queue and priority, oldest first. Each lane's head is one step in an
index, so neither future jobs nor a paused or full queue's backlog is ever read. Nor is a backlog under one
concurrency key, once it has been set aside in a lane of its own.
"""

from collections.abc import Iterator, Sequence
from typing import Any, Literal

import msgspec

from minutely.store import keys, strays
from minutely.store.db.database import Database, among, columns
from minutely.store.strays import ATTEMPTS, as_text

UNROUTED = ""
"""The queue of a row from a plain INSERT, until it is ready and is given its job's own."""
SMALL_ARGS = 4096
CROWD = 1000
"""A lane whose first so many jobs nearly all wait for a key has their keys set aside."""
FEW_LANES = 32
"""A batch takes several jobs from each of so many lanes, and from more only their heads."""

Locking = Literal["", "{for_update}", "{skip_locked}"]


class Head(msgspec.Struct, gc=False):
    """The first job of a lane."""

    queue: str
    priority: int
    lane: str
    """The concurrency key of a lane that was set aside. Any other has none."""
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
    expires_at: float | None


_FIRST = """FROM jobs WHERE state = 'waiting' AND {}
    ORDER BY queue, priority DESC, lane, run_at, id LIMIT 1"""
_HEAD = f"SELECT {columns(Head)} {_FIRST}"
_LEVEL = "queue = ? AND priority = ? AND lane"
# A step in the index for each lane, as with _HEAD, but in one statement.
_LATER_HEADS = f"""WITH RECURSIVE later (name) AS (SELECT CAST(? AS TEXT) UNION ALL
        SELECT (SELECT lane {_FIRST.format(f"{_LEVEL} > later.name")}) FROM later WHERE name IS NOT NULL)
    SELECT {columns(Head)} FROM jobs WHERE id <> ?
    AND id IN (SELECT (SELECT id {_FIRST.format(f"{_LEVEL} = later.name")}) FROM later)"""
_DUE = "FROM jobs WHERE state = 'waiting' AND queue = ? AND priority = ? AND lane = ? AND run_at <= ?"
_TAKEN = "SELECT concurrency_key FROM jobs WHERE state = 'running' AND concurrency_key IS NOT NULL"
_READY = f"""SELECT id, CAST(name AS TEXT) AS name,
    CASE WHEN error IS NULL AND length({{bytes:args}}) <= {SMALL_ARGS} THEN {{bytes:args}} END AS args,
    {ATTEMPTS} AS attempts, concurrency_key, queue, priority, run_at
    FROM jobs WHERE run_at <= ? AND (expires_at IS NULL OR expires_at > ?) AND {keys.FOLLOWS_NONE}
    AND (concurrency_key IS NULL OR concurrency_key NOT IN ({_TAKEN}))"""
_READY_IN_LANE = f"{_READY} AND state = 'waiting' AND {_LEVEL} = ? ORDER BY run_at, id LIMIT ?"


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
    for level in levels(db, first):
        yield from level


def levels(db: Database, first: Head) -> Iterator[list[Head]]:
    """The same, with those of one priority together."""
    head: Head | None = first
    while head:
        level, which = [head], (head.queue, head.priority)
        if beside := db.row(Head, _HEAD.format(f"{_LEVEL} > ?"), (*which, head.lane)):
            level += [beside, *db.rows(Head, _LATER_HEADS, (beside.lane, *which, beside.id, *which))]
        yield level
        head = db.row(Head, _HEAD.format("queue = ? AND priority < ?"), which)


def ready(
    db: Database, level: Sequence[Head], now: float, limit: int, in_a_row: bool = False, locking: Locking = ""
) -> list[ReadyJob]:
    """The oldest jobs of a level that are due, and whose keys are free.

    Only if they are to run `in_a_row` may several have the same key. `locking` keeps them for this
    transaction, and waits for or passes over those that another has locked.
    """

    def from_lane(head: Head, most: int) -> list[ReadyJob]:
        sql = db.render(f"{_READY_IN_LANE} {locking}")
        return db.rows(ReadyJob, sql, (now, now, head.queue, head.priority, head.lane, most))

    found = [] if level[0].lane else from_lane(level[0], limit)
    taken = taken_keys(db) if level[-1].lane else set()
    if aside := sorted((head for head in level if head.lane and head.lane not in taken), key=_by_age)[:limit]:
        # No job may overtake the backlog of its own key.
        backlogs = {head.lane: _by_age(head) for head in aside}
        found = [
            job for job in found if _by_age(job) <= backlogs.get(job.concurrency_key or "", _by_age(job))
        ]
        each = limit // len(aside) if in_a_row and len(aside) <= FEW_LANES else 1
        firsts = _ready_among(db, aside, now, locking) if each == 1 else {}
        for head in aside:
            found += [firsts[head.id]] if head.id in firsts else from_lane(head, each)
        # A job is met twice if its lane is a stray, or if another host has changed the lanes meanwhile.
        found = sorted({job.id: job for job in found}.values(), key=_by_age)[:limit]
    if in_a_row:
        return found
    first_of_key: dict[int | str, ReadyJob] = {}
    for job in found:
        first_of_key.setdefault(job.id if job.concurrency_key is None else job.concurrency_key, job)
    return list(first_of_key.values())


def _ready_among(db: Database, heads: Sequence[Head], now: float, locking: Locking) -> dict[int, ReadyJob]:
    """Those of the heads themselves that are ready. On a server, one may have become unrouted meanwhile."""
    ready = db.render(f"{_READY} AND {{unindexed:state = 'waiting' AND queue <> ''}}")
    sql = f"{ready} AND id {among(head.id for head in heads)} {db.render(locking)}"
    return {job.id: job for job in db.rows(ReadyJob, sql, (now, now))}


def _by_age(job: Head | ReadyJob) -> tuple[float, int]:
    return job.run_at, job.id


def taken_keys(db: Database) -> set[str]:
    return set(db.values(_TAKEN))


def any_key_is_taken(db: Database) -> bool:
    return db.value(f"{_TAKEN} LIMIT 1") is not None


def crowding_keys(db: Database, lane: Head, now: float) -> list[str]:
    """The taken keys that each look at this lane has to read far past."""
    front = f"SELECT concurrency_key {_DUE} ORDER BY run_at, id LIMIT {CROWD}"
    sql = f"""SELECT concurrency_key, count(*) FROM ({front}) AS front
        WHERE concurrency_key IN ({_TAKEN}) AND length(concurrency_key) BETWEEN 1 AND 500 GROUP BY 1"""
    counts = db.query(sql, (lane.queue, lane.priority, "", now))
    is_crowded = sum(count for _, count in counts) > CROWD / 2
    return [key for key, count in counts if is_crowded and strays.can_be_looked_up(key)][:500]


def set_aside(db: Database, lane: Head, crowding: Sequence[str], now: float, most: int) -> int:
    """Move the oldest jobs with these keys to lanes of their own, and count them."""
    oldest = f"""SELECT id {_DUE} AND concurrency_key IN ({", ".join("?" * len(crowding))})
        ORDER BY run_at, id LIMIT ? {db.render("{skip_locked}")}"""
    sql = f"UPDATE jobs SET lane = concurrency_key WHERE id IN ({oldest})"
    return db.execute(sql, (lane.queue, lane.priority, "", now, *crowding, most))


def sizes_of_args(db: Database, ids: Sequence[int]) -> dict[int, int]:
    return _by_id(db, "length({bytes:args})", ids)


def args_of(db: Database, ids: Sequence[int]) -> dict[int, bytes]:
    return _by_id(db, "{bytes:args}", ids)


def _by_id(db: Database, value: str, ids: Sequence[int]) -> dict[int, Any]:
    sql = f"SELECT id, {db.render(value)} FROM jobs WHERE id {among(ids)}"
    return dict(map(tuple, db.query(sql)))


def unrouted(db: Database, lane: Head, horizon: float, limit: int) -> list[UnroutedJob]:
    selected = columns(UnroutedJob).replace("name", "CAST(name AS TEXT) AS name")
    sql = f"SELECT {selected} {_DUE} ORDER BY run_at, id LIMIT ?"
    return db.rows(UnroutedJob, sql, (UNROUTED, lane.priority, lane.lane, horizon, limit))


def route(db: Database, routed: Sequence[tuple[str, UnroutedJob]]) -> None:
    """Put each job in the queue that it is paired with, and store its other fields."""
    sql = """UPDATE jobs SET queue = ?, priority = ?, concurrency_key = ?, run_at = ?, expires_at = ?
        WHERE id = ? AND {unindexed:state = 'waiting' AND queue = ''}"""
    rows = [
        (queue, job.priority, _storable(job.concurrency_key), job.run_at, job.expires_at, job.id)
        for queue, job in routed
    ]
    db.execute_set(db.render(sql), (str, int, str, float, float, int), rows)
    keys.put_off_follow_ups(db)


def _storable(key: str | None) -> str | None:
    """A key may be made of any argument, and PostgreSQL's text holds no NUL."""
    return None if key is None else as_text(key).replace("\0", "\ufffd")


def mend_strays(db: Database, now: float) -> None:
    """Put right the rows of plain INSERTs that would wait for ever, or hold up others."""
    for head in list(first_heads(db)):
        strays.mend_queue(db, head.queue, head.id)
    while lost := [head.id for first in first_heads(db) for head in heads(db, first) if _is_stray(head)]:
        db.execute(f"UPDATE jobs SET lane = '' WHERE id {among(lost)}")
    strays.fail_unclaimed(db, now)
    strays.free_ids(db)


def _is_stray(head: Head) -> bool:
    """Whether its lane would read back as another. Only SQLite stores such values."""
    return head.lane != "" and (isinstance(head.lane, bytes) or "\ufffd" in head.lane)


def set_priority(db: Database, id: int, priority: int) -> None:
    db.execute("UPDATE jobs SET priority = ? WHERE id = ?", (priority, id))


def running_in(db: Database, queue: str) -> int:
    return int(db.value("SELECT count(*) FROM jobs WHERE state = 'running' AND queue = ?", (queue,)))


def depth(db: Database, lane: Head, until: float, after: float = -1) -> int:
    return int(
        db.value(
            f"SELECT count(*) {_DUE} AND run_at > ?", (lane.queue, lane.priority, lane.lane, until, after)
        )
    )
