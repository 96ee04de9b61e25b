"""Jobs that were put off at no attempt. A postponement without `seconds` came before any of its code ran."""

from collections.abc import Collection, Set
from typing import NamedTuple

from minutely.store.db.database import Database, among

_PARKED = """FROM attempts CROSS JOIN jobs WHERE outcome = 'postponed' AND seconds IS NULL AND id = job_id
    AND jobs.claim = attempts.claim AND {unindexed:state = 'waiting'}
    AND run_at > ? AND earliest_at IS NULL"""


class Troubles(NamedTuple):
    """The ids of the jobs whose past bears on their next run."""

    postponed: Set[int] = frozenset()
    """The host has cut short the attempt that they are now to make."""
    suspected: Set[int] = frozenset()
    """They may have ended a worker."""
    stopped: Set[int] = frozenset()


def troubles(db: Database, ids: Collection[int]) -> Troubles:
    if not ids:
        return Troubles()
    found = db.query(
        f"""SELECT id, outcome FROM jobs JOIN attempts ON job_id = id WHERE id {among(ids)}
        AND ((outcome = 'postponed' AND seconds IS NOT NULL AND number > jobs.attempts)
            OR (outcome IN ('stopped', 'interrupted', 'killed') AND number > forgiven))"""
    )
    kinds = [("postponed",), ("interrupted", "killed"), ("stopped",)]
    return Troubles(*({id for id, outcome in found if outcome in kind} for kind in kinds))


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
        db.sync()  # Without WAL, only a changed page makes the commit wait for readers.
